"""Time Eole's inference engine on the weights of a Polyhead model, which must be pre-norm as Eole's decoder is.

Eole splits its input at white space, which a subword may hold, so it gets each subword as its id.
"""

import json
from pathlib import Path
from typing import Any

import sentencepiece
from eole.config.run import PredictConfig
from eole.inference_engine import InferenceEnginePY
from safetensors.torch import load_file, save_file
from timed_translation import read_job, time_it
from torch import Tensor

SPECIALS = ["<unk>", "<s>", "</s>", "<blank>"]
# Each of our modules in a block, and Eole's that it is made of.
MODULES = {
    "self_attention.query_key_value": [f"self_attn.linear_{part}" for part in ("query", "keys", "values")],
    "self_attention.output": ["self_attn.final_linear"],
    "self_attention_norm": ["input_layernorm"],
    "cross_attention.query": ["context_attn.linear_query"],
    "cross_attention.key_value": ["context_attn.linear_keys", "context_attn.linear_values"],
    "cross_attention.output": ["context_attn.final_linear"],
    "cross_attention_norm": ["precontext_layernorm"],
    "feed_forward_norm": ["post_attention_layernorm"],
}
FEED_FORWARD = {
    "w1": "gate_up_proj.weight",
    "b1": "gate_up_proj.bias",
    "w2": "down_proj.weight",
    "b2": "down_proj.bias",
}


def rename(ours: dict[str, Tensor]) -> dict[str, Tensor]:
    theirs = {f"{side}_emb.embeddings.weight": ours["embedding"] for side in ("src", "tgt")}
    if "output_bias" in ours:
        theirs["generator.bias"] = ours["output_bias"]
    for name, weight in ours.items():
        stack, *path = name.split(".")
        if stack.endswith("_norm"):
            theirs[f"{stack.removesuffix('_norm')}.layer_norm.{path[0]}"] = weight
        elif path:
            layer, module, kind = f"{stack}.transformer_layers.{path[0]}", ".".join(path[1:-1]), path[-1]
            parts = [f"mlp.{FEED_FORWARD[kind]}"] if kind in FEED_FORWARD else [f"{m}.{kind}" for m in MODULES[module]]
            theirs |= {f"{layer}.{part}": value for part, value in zip(parts, weight.chunk(len(parts)), strict=True)}
    return {name: weight.clone() for name, weight in theirs.items()}


def convert(model: Path, folder: Path) -> None:
    about = json.loads((model / "config.json").read_text(encoding="utf-8"))
    shape, vocabulary = about["model"], [*SPECIALS, *map(str, range(len(SPECIALS), about["vocab_size"]))]
    config: dict[str, Any] = {
        "src_vocab": "",
        "share_vocab": True,
        "model": {
            "architecture": "transformer",
            "hidden_size": shape["width"],
            "transformer_ff": shape["ffn_width"],
            "heads": shape["heads"],
            "mlp_activation_fn": "relu",
            **dict.fromkeys(("add_qkvbias", "add_final_linear_bias", "add_ffnbias"), True),
            **dict.fromkeys(("share_embeddings", "share_decoder_embeddings"), True),
            "generator_bias": shape["output_bias"],
            "embeddings": {"word_vec_size": shape["width"], "position_encoding_type": "SinusoidalInterleaved"},
            **{stack: {"layers": shape[f"{stack}_layers"]} for stack in ("encoder", "decoder")},
        },
    }
    folder.mkdir(exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "vocab.json").write_text(json.dumps({"src": vocabulary, "tgt": vocabulary}))
    save_file(rename(load_file(model / "model.safetensors")), folder / "model.00.safetensors")


def main() -> None:
    job = read_job()
    folder = Path(job["workdir"]) / "eole"
    convert(Path(job["model"]), folder)
    config = PredictConfig(
        model_path=str(folder),
        src="",
        gpu_ranks=[0] if job["device"] == "cuda" else [],
        compute_dtype="fp32",
        self_attn_backend="pytorch",
        beam_size=job["beam"],
        length_penalty="wu",
        alpha=job["alpha"],
        batch_size=job["batch"],
        fuse_kvq=True,
    )
    engine = InferenceEnginePY(config)
    pieces = sentencepiece.SentencePieceProcessor(f"{job['export']}/source.spm")

    def translate(texts: list[str]) -> list[str]:
        _, _, outputs = engine.infer_list([" ".join([*map(str, ids), "</s>"]) for ids in pieces.encode(texts)])
        return [pieces.decode([int(word) for word in best.split() if word.isdecimal()]) for best, *_ in outputs]

    time_it(job, translate)


if __name__ == "__main__":
    main()
