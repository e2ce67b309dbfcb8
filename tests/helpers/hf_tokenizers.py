"""Tiny tokenizers of `transformers`, learnt from generated text, to save beside a tiny model."""

import json

import tokenizers
import transformers

from polyhead.data_pipeline.readers.generated import generate


def _texts():
    return [source for source, _ in generate()["valid"]]


def _byte_pairs(specials):
    learner = tokenizers.ByteLevelBPETokenizer()
    learner.train_from_iterator(_texts(), 400, special_tokens=specials, show_progress=False)
    model = json.loads(learner.to_str())["model"]
    return {"vocab": model["vocab"], "merges": [tuple(merge) for merge in model["merges"]]}


def gpt2():
    return transformers.GPT2Tokenizer(**_byte_pairs(["<|endoftext|>"]))


def bart():
    return transformers.BartTokenizer(**_byte_pairs(["<s>", "<pad>", "</s>", "<unk>", "<mask>"]))


def bert():
    words = sorted({word for text in _texts() for word in text.lower().replace(".", " ").split()})
    letters = [*"abcdefghijklmnopqrstuvwxyz[].,"]
    pieces = dict.fromkeys(
        ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *letters, *(f"##{c}" for c in letters), *words]
    )
    return transformers.BertTokenizer(vocab={piece: number for number, piece in enumerate(pieces)})
