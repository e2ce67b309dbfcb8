"""Write the Python example of an exported encoder-decoder's card, which defines `translate(texts)`.

For a model with directions, that function also takes `source_lang` and `target_lang`, and looks them up in a file.
"""

from pathlib import Path
from string import Template

from polyhead.data_pipeline.atomic import write_record
from polyhead.data_pipeline.directions import Directions
from polyhead.data_pipeline.vocab.sentence_pieces import SentencePieces
from polyhead.train.config import DecodeConfig
from polyhead.train.inference.goals import EXTRA_LENGTH
from polyhead.train.storage.model_folder import ModelMetadata, StoredModel

DIRECTIONS, DIRECTIONS_VERSION = "directions.json", 1

_READ = f'directions = json.loads(pathlib.Path("{DIRECTIONS}").read_text("utf-8"))\n'
_TAGS = 'tags = {(one["source"], one["target"]): one["tag"] for one in directions["listed"]}\n'
_TAGGING = '    texts = [f"{tags[source_lang, target_lang]} {text}".strip() for text in texts]\n'
_CODES = '    source_code, target_code = directions["codes"][source_lang], directions["codes"][target_lang]\n'

_STRIP = "    given = texts = [text.strip() for text in texts]\n    if not texts:\n        return []\n"
_BLANKS = "    return [text and line for text, line in zip(given, lines)]\n"
_TYPICAL_LENGTH = 20  # tokens

_TRANSFORMERS = Template(
    """\
${imports}from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

tokenizer = AutoTokenizer.from_pretrained("."$remote)
model = AutoModelForSeq2SeqLM.from_pretrained("."$remote)
$tables

def translate(texts, $parameters):
    if len(texts) > 32:
        return [line for start in range(0, len(texts), 32) for line in translate(texts[start : start + 32], $arguments)]
$_STRIP$marking$body$_BLANKS""".replace("$_STRIP", _STRIP).replace("$_BLANKS", _BLANKS)
)
_GENERATE = Template("""\
    inputs = tokenizer(texts, return_tensors="pt", padding=True$cut)
    outputs = model.generate(**inputs, num_beams=beam$bound)
    lines = tokenizer.batch_decode(outputs, skip_special_tokens=True)
""")
_GENERATE_WITH_CODES = Template("""\
    code, start, end = tokenizer.convert_tokens_to_ids([source_code, target_code, tokenizer.eos_token])
    rows = [$row for ids in tokenizer(texts, add_special_tokens=False$cut).input_ids]
    inputs = tokenizer.pad({"input_ids": rows}, return_tensors="pt")
    outputs = model.generate(**inputs, $start=start, num_beams=beam$bound)
    lines = tokenizer.batch_decode(outputs[:, $skipped:], skip_special_tokens=True)
""")

_CTRANSLATE2 = Template(
    """\
${imports}import ctranslate2
import $library

translator = ctranslate2.Translator(".")
$tokenizer$tables

def translate(texts, $parameters):
$_STRIP$marking    sources = [$row for pieces in $split]
    search = {"beam_size": beam, "length_penalty": $penalty, "max_decoding_length": $longest}
    results = translator.translate_batch(sources, ${prefix}max_batch_size=32, disable_unk=True, **search)
    outputs = [result.hypotheses[0]$skipped for result in results]
    lines = $joined
$_BLANKS""".replace("$_STRIP", _STRIP).replace("$_BLANKS", _BLANKS)
)
_SENTENCEPIECE = {
    "library": "sentencepiece",
    "tokenizer": "".join(
        f'{side} = sentencepiece.SentencePieceProcessor("{side}.spm")\n' for side in ("source", "target")
    ),
    "split": "source.encode(texts, out_type=str)",
    "joined": "[target.decode(pieces) for pieces in outputs]",
}
_TOKENIZERS = {
    "library": "tokenizers",
    "tokenizer": 'tokenizer = tokenizers.Tokenizer.from_file("tokenizer.json")\n',
    "split": "(tokenizer.encode(text, add_special_tokens=False).tokens for text in texts)",
    "joined": "[tokenizer.decode([tokenizer.token_to_id(piece) or 0 for piece in pieces]) for pieces in outputs]",
}


def directions_of(metadata: ModelMetadata) -> Directions | None:
    """Return the model's directions, unless it has none to choose from."""
    found = metadata.directions
    return found if found and (found.listed or found.codes) else None


def write_directions(folder: Path, metadata: ModelMetadata) -> None:
    """Write the model's directions and default languages, which the example and `polyhead import` read."""
    if found := directions_of(metadata):
        record = found.model_dump() | {"default": [metadata.source_lang, metadata.target_lang]}
        write_record(folder / DIRECTIONS, "directions", DIRECTIONS_VERSION, record)


def parameters(metadata: ModelMetadata) -> dict[str, object]:
    """Return the parameters of `translate` after the texts, with their defaults."""
    found: dict[str, object] = {"beam": metadata.decode.beam}
    if directions := directions_of(metadata):
        codes = [*directions.codes] * 2
        first = (codes[0], codes[1]) if codes else (directions.listed[0].source, directions.listed[0].target)
        chosen = directions.choose(None, None, (metadata.source_lang, metadata.target_lang))
        found["source_lang"], found["target_lang"] = (chosen.source, chosen.target) if chosen else first
    return found


def length_exponent(decode: DecodeConfig) -> float:
    """Return the A of the penalty length^A that the other libraries have, which rises like ours at a usual length."""
    slope = _TYPICAL_LENGTH / (5 + _TYPICAL_LENGTH) if decode.penalty == "gnmt" else 1
    return round(decode.alpha * slope, 3)


def signature(metadata: ModelMetadata) -> str:
    return ", ".join(f"{name}={default!r}".replace("'", '"') for name, default in parameters(metadata).items())


def _shared(metadata: ModelMetadata) -> dict[str, str]:
    """Return the parts of an example that choose its direction."""
    parts = {"parameters": signature(metadata), "imports": "", "tables": "", "marking": ""}
    if directions := directions_of(metadata):
        parts |= {"imports": "import json\nimport pathlib\n\n", "tables": _READ + _TAGS * (not directions.codes)}
        parts |= {"marking": _CODES if directions.codes else _TAGGING}
    return parts


def of_transformers(stored: StoredModel, *, own_code: bool = False) -> str:
    """Return the example for an export to Hugging Face, which with `own_code` has a modelling file."""
    metadata = stored.metadata
    max_length = metadata.decode.max_source_length + len(stored.vocabulary.opening) + 1
    cut = f", truncation=True, max_length={max_length}" if metadata.task == "summarization" else ""
    grows = not metadata.decode.max_length and metadata.model.positions != "learned"
    given = {"cut": cut, "bound": f", max_length=inputs.input_ids.shape[1] + {EXTRA_LENGTH + 1}" * grows}
    body = _GENERATE.substitute(given)
    if (directions := directions_of(metadata)) and directions.marking == "code_first":
        body = _GENERATE_WITH_CODES.substitute(given, row="[code, *ids, end]", start="forced_bos_token_id", skipped=2)
    elif directions and directions.marking == "code_last":
        body = _GENERATE_WITH_CODES.substitute(
            given, row="[*ids, end, code]", start="decoder_start_token_id", skipped=1
        )
    return _TRANSFORMERS.substitute(
        _shared(metadata),
        body=body,
        remote=", trust_remote_code=True" * own_code,
        arguments=", ".join(parameters(metadata)),
    )


def of_ctranslate2(stored: StoredModel) -> str:
    """Return the example for an export to CTranslate2, which adds EOS to a source itself unless a code follows that."""
    vocabulary, directions = stored.vocabulary, directions_of(stored.metadata)
    pieces = vocabulary.pieces()
    row, first = "pieces", None
    if directions and directions.codes:
        end = pieces[vocabulary.specials.end]
        row = "[source_code, *pieces]" if directions.marking == "code_first" else f'[*pieces, "{end}", source_code]'
        first = "target_code"
    elif vocabulary.opening:
        first = f'"{pieces[vocabulary.opening[0]]}"'
        row = f"[{first}, *pieces]"
    is_ours = isinstance(vocabulary.tokenizer, SentencePieces)
    parts = _shared(stored.metadata) | (_SENTENCEPIECE if is_ours else _TOKENIZERS)
    if directions and any(one.tag.startswith(">>") and one.tag in pieces for one in directions.listed):
        row, parts["marking"] = "[tags[source_lang, target_lang], *pieces]", ""  # SentencePiece would split such a tag.
    prefix = f"[[{first}]] * len(texts), " if first else ""
    # The first mBART's prefix is the decoder's start token, which the results do not include.
    skipped = "[1:]" if first and not (directions and directions.marking == "code_last") else ""
    decode = stored.metadata.decode
    parts["penalty"] = str(length_exponent(decode))
    parts["longest"] = str(decode.max_length or f"max(map(len, sources)) + {EXTRA_LENGTH}")
    return _CTRANSLATE2.substitute(parts, row=row, prefix=prefix, skipped=skipped)
