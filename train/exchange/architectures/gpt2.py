"""Convert GPT-2, which is a pre-norm decoder with learned positions."""

import re
from collections.abc import Iterator

import torch

from polyhead.train.exchange import shapes
from polyhead.train.exchange.architectures import Exported, Unsupported, expect
from polyhead.train.exchange.hub import Repository
from polyhead.train.storage.model_folder import ModelMetadata, StoredModel

MODEL_TYPES = ("gpt2",)

_SETTINGS: shapes.Keys = {
    "decoder_layers": ("n_layer", 12),
    "width": ("n_embd", 768),
    "ffn_width": ("n_inner", None),
    "activation": ("activation_function", "gelu_new"),
    "heads": ("n_head", 12),
    "max_positions": ("n_positions", 1024),
    "norm_epsilon": ("layer_norm_epsilon", 1e-5),
    "dropout": ("resid_pdrop", 0.1),
    "attention_dropout": ("attn_pdrop", 0.1),
}
_FIXED = {"encoder_layers": 0, "norm": "pre", "positions": "learned", "scale_embeddings": False}
_MASKS = re.compile(r"h\.\d+\.attn\.(masked_)?bias")  # Older files store the causal mask under these names.
_USAGE = """\
from transformers import AutoModelForCausalLM, AutoTokenizer

tokenizer = AutoTokenizer.from_pretrained(".")
model = AutoModelForCausalLM.from_pretrained(".")


def generate(prompt, tokens=50):
    output = model.generate(**tokenizer(prompt, return_tensors="pt"), max_new_tokens=tokens)
    return tokenizer.decode(output[0], skip_special_tokens=True)
"""


def _names(layers: int) -> Iterator[tuple[str, str, bool]]:
    """Yield each weight's name in our model and in theirs, and whether theirs is transposed."""
    yield from (("embedding", "wte.weight", False), ("inputs.positions", "wpe.weight", False))
    for part, letter in (("weight", "w"), ("bias", "b")):
        yield f"norm.{part}", f"ln_f.{part}", False
        for depth in range(layers):
            for ours, theirs in (
                (f"self_attention_norm.{part}", "ln_1"),
                (f"self_attention.query_key_value.{part}", "attn.c_attn"),
                (f"self_attention.output.{part}", "attn.c_proj"),
                (f"feed_forward_norm.{part}", "ln_2"),
                (f"feed_forward.{letter}1", "mlp.c_fc"),
                (f"feed_forward.{letter}2", "mlp.c_proj"),
            ):
                yield f"layers.{depth}.{ours}", f"h.{depth}.{theirs}.{part}", part == "weight" and "ln" not in theirs


def read(repository: Repository) -> StoredModel:
    config = repository.record("config.json")
    expect(config, scale_attn_weights=True, scale_attn_by_inverse_layer_idx=False, add_cross_attention=False)
    shape = shapes.read(
        config, _SETTINGS, _FIXED | {"ffn_width": config.get("n_inner") or 4 * config.get("n_embd", 768)}
    )
    theirs = {name.removeprefix("transformer."): weight for name, weight in repository.weights().items()}
    if (head := theirs.pop("lm_head.weight", None)) is not None and not head.equal(
        theirs.setdefault("wte.weight", head)
    ):
        raise Unsupported("its output layer is not its embedding, and Polyhead's model has one matrix for both")
    weights = {}
    for ours, name, transposed in _names(shape.decoder_layers):
        weights[ours] = theirs.pop(name).t().contiguous() if transposed else theirs.pop(name)
    if spare := sorted(name for name in theirs if not _MASKS.fullmatch(name)):
        raise Unsupported(f"it holds {spare[0]}, for which a language model has no place")
    metadata = ModelMetadata(
        task="gpt",
        facts={"context": shape.max_positions},
        model=shape,
        vocab_size=len(weights["embedding"]),
        imported_from=repository.title,
    )
    vocabulary = repository.vocabulary(metadata.vocab_size)
    return StoredModel(metadata, metadata.build(weights, torch.device("cpu")), vocabulary)


def fits(stored: StoredModel) -> bool:
    return stored.metadata.task == "gpt"


def write(stored: StoredModel) -> Exported:
    shape, ours, end = stored.metadata.model, stored.model.state_dict(), stored.vocabulary.specials.end
    token_ids = {"bos_token_id": end, "eos_token_id": end}
    config = {
        "model_type": "gpt2",
        "architectures": ["GPT2LMHeadModel"],
        **shapes.write(shape, "GPT-2", _SETTINGS, _FIXED),
        "embd_pdrop": shape.dropout,
        "vocab_size": stored.metadata.vocab_size,
        **token_ids,
    }
    weights = {
        f"transformer.{theirs}": ours[name].t() if transposed else ours[name]
        for name, theirs, transposed in _names(shape.decoder_layers)
    }
    files = {"generation_config.json": token_ids | {"pad_token_id": end}}
    return Exported(config, weights, "text-generation", _USAGE, {**files})
