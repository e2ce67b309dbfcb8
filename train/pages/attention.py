"""Render one sentence pair's attention weights as a page, by kind of attention, layer and head."""

import base64
import codecs
import re
import unicodedata
from collections.abc import Sequence

import torch
from torch import Tensor

from polyhead.data_pipeline.vocab import BOS, UNK, Vocabulary
from polyhead.train.models.seq2seq import Seq2Seq
from polyhead.train.pages import render

LONGEST = 256  # tokens on each side, since a page's size grows quadratically


@torch.inference_mode()
def attention_page(model: Seq2Seq, vocabulary: Vocabulary, source_text: str, target_text: str) -> str:
    """Run the model on the pair with teacher forcing, and return the page's HTML."""
    (source,), (target,) = vocabulary.encode([source_text], "source"), vocabulary.encode([target_text], "target")
    pieces = vocabulary.pieces()
    source_labels, target_labels, input_labels = (labels(ids, pieces) for ids in (source, target, [BOS, *target[:-1]]))
    weights = model.attention(source, target)
    # In the decoder, a row is labelled with the token being predicted, and a column with the decoder input.
    axes = {
        "cross": (target_labels, source_labels),
        "encoder": (source_labels, source_labels),
        "decoder": (target_labels, input_labels),
    }
    kinds = {
        kind: {
            "rows": [label for label, _ in rows],
            "columns": [label for label, _ in columns],
            "layers": [[_encode(head) for head in _merge(layer, rows, columns)] for layer in weights[kind]],
        }
        for kind, (rows, columns) in axes.items()
        if weights.get(kind)
    }
    return render("attention.html", source=source_text, target=target_text, kinds=kinds, order=list(kinds))


def labels(ids: Sequence[int], pieces: Sequence[str]) -> list[tuple[str, int]]:
    """Return readable labels, each with the number of ids that it covers. One that starts a word starts with a space.

    The byte tokens of a character make one label, and a combining mark or a bare space joins its neighbour.
    """
    decoder = codecs.getincrementaldecoder("utf-8")("replace")
    found: list[tuple[str, int]] = []
    held, count = "", 0
    for token in ids:
        byte = re.fullmatch("<0x(..)>", pieces[token])
        special = token <= 3 and token != UNK
        text = " " + pieces[token] if special else pieces[token].replace("▁", " ")
        held, count = held + decoder.decode(bytes.fromhex(byte[1]) if byte else text.encode()), count + 1
        if held.strip() and not decoder.getstate()[0]:
            if found and unicodedata.category(held[0]) in ("Mn", "Mc", "Me", "Cf"):
                before, covered = found.pop()
                held, count = before + held, covered + count
            found.append((held, count))
            held, count = "", 0
    return found + [(held + decoder.decode(b"", True), count)] * bool(count)


def _merge(weights: Tensor, rows: Sequence[tuple[str, int]], columns: Sequence[tuple[str, int]]) -> Tensor:
    """Reduce [heads, ids, ids] to [heads, labels, labels]. Rows are averaged and columns added, so rows sum to 1."""
    counts = (torch.tensor([count for _, count in axis]) for axis in (rows, columns))
    over_rows, over_columns = (torch.eye(len(each)).repeat_interleave(each, 1) for each in counts)
    return (over_rows / over_rows.sum(1, keepdim=True)) @ weights.float().cpu() @ over_columns.T


def _encode(weights: Tensor) -> str:
    """Quantise the weights to one byte each, and return them in base64."""
    return base64.b64encode((255 * weights.nan_to_num()).round().to(torch.uint8).numpy().tobytes()).decode()
