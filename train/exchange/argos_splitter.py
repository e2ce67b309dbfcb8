"""Build the sentence splitter of an Argos package, without which Argos would download one.

Its library, MiniSBD, runs an ONNX graph that labels each character. Ours is not trained. It is one convolution whose
filters each match a pattern of characters: those that end a sentence, and those that forbid it, such as "Dr.".
"""

import json
import string
from collections.abc import Iterator

import numpy as np

from polyhead.data_pipeline.imports import require
from polyhead.data_pipeline.text import abbreviations

_BEFORE, _AFTER = 8, 2  # A pattern sees this many characters before the one that it labels, and after it.
_SPACED, _UNSPACED, _CLOSING = ".!?…؟۔।॥։።", "。！？", "\"'”’»)」』"
_LOWER = "".join(filter(str.islower, map(chr, range(0x530))))
_UPPER = string.ascii_uppercase + "".join(map(chr, range(0x410, 0x430)))

Pattern = dict[int, str]  # It has the characters that may stand at each offset. A NUL stands for the text's edge.


def _patterns(language: str) -> Iterator[tuple[Pattern, int]]:
    """Yield each pattern with its vote for the end of a sentence."""
    yield from (({0: _SPACED, 1: " "}, 1), ({-1: _SPACED, 0: _CLOSING, 1: " "}, 1))
    yield from (({0: _UNSPACED}, 1), ({-1: _UNSPACED, 0: _CLOSING}, 1), ({1: _CLOSING + _UNSPACED}, -9))
    yield from (({1: " ", 2: _LOWER + string.digits}, -9), ({-2: " .\0", -1: _UPPER, 0: "."}, -9))
    for word in abbreviations.before_names(language):
        if len(word) < _BEFORE:
            yield {-len(word) - 1: " (\0", **dict(enumerate(f"{word}.", -len(word)))}, -9


def graph(language: str) -> bytes:
    """Return the splitter for a language as an ONNX file."""
    onnx, patterns = require("onnx", "argos"), list(_patterns(language))
    characters = {character for pattern, _ in patterns for allowed in pattern.values() for character in allowed}
    units = ["\0", "<UNK>", *sorted(characters - {"\0"})]
    ids = {unit: number for number, unit in enumerate(units)}
    filters = np.zeros((len(patterns), len(units), _BEFORE + 1 + _AFTER), np.int8)
    for number, (pattern, _) in enumerate(patterns):
        for offset, allowed in pattern.items():
            filters[number, [ids[character] for character in allowed], _BEFORE + offset] = 1
    votes = np.zeros((len(patterns), 3), np.float32)  # The labels are nothing, a word's end and a sentence's end.
    votes[:, 2] = [vote for _, vote in patterns]
    constants = {
        "edges": np.array([0, _BEFORE, 0, _AFTER]),
        "depth": np.array(len(units)),
        "levels": np.array([0, 1], np.float32),
        "filters": filters.astype(np.float32),
        "misses": np.array([1 - len(pattern) for pattern, _ in patterns], np.float32),
        "votes": votes,
        "prior": np.array([0.5, 0, 0], np.float32),
    }
    node, tensor = onnx.helper.make_node, onnx.helper.make_tensor_value_info
    nodes = [
        node("Pad", ["units", "edges"], ["padded"]),
        node("OneHot", ["padded", "depth", "levels"], ["hot"], axis=1),
        node("Conv", ["hot", "filters", "misses"], ["counts"]),
        node("Relu", ["counts"], ["matches"]),
        node("Transpose", ["matches"], ["rows"], perm=[0, 2, 1]),
        node("MatMul", ["rows", "votes"], ["sums"]),
        node("Add", ["sums", "prior"], ["labels"]),
    ]
    whole, real = onnx.TensorProto.INT64, onnx.TensorProto.FLOAT
    inputs = [tensor("units", whole, ["texts", "length"]), tensor("features", real, ["texts", "length", "kinds"])]
    given = [onnx.numpy_helper.from_array(array, name) for name, array in constants.items()]
    made = onnx.helper.make_graph(nodes, "splitter", inputs, [tensor("labels", real, ["texts", "length", 3])], given)
    model = onnx.helper.make_model(made, opset_imports=[onnx.helper.make_opsetid("", 13)], ir_version=8)
    names = ["<PAD>", *units[1:]]
    table = {"lang": "", "_id2unit": names, "_unit2id": {name: number for number, name in enumerate(names)}}
    config = {"feat_funcs": ["capitalized"]}
    onnx.helper.set_model_props(
        model, {"lang_code": language, "config": json.dumps(config), "vocab": json.dumps(table)}
    )
    return bytes(model.SerializeToString())
