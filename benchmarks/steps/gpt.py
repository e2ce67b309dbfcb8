"""Benchmark GPT-2 with 4 layers of width 256, on 8 windows of 256 tokens."""

from typing import Any

WINDOWS, CONTEXT, VOCAB_SIZE = 8, 256, 8000
FACTS = {"context": CONTEXT}
OVERRIDES = ["experiment=gpt", "model=small", "model.decoder_layers=4", f"data.context={CONTEXT}"]


def batch(task: Any) -> Any:
    return task.synthetic(WINDOWS, CONTEXT)


def theirs(config: Any) -> Any:
    from transformers import GPT2Config, GPT2LMHeadModel

    m = config.model
    sizes = {"n_layer": m.decoder_layers, "n_embd": m.width, "n_head": m.heads, "n_inner": m.ffn_width}
    rates = {"resid_pdrop": m.dropout, "embd_pdrop": m.dropout, "attn_pdrop": m.attention_dropout}
    # The fused form of GPT-2's activation, which is faster than the default.
    fast = {"activation_function": "gelu_pytorch_tanh", "attn_implementation": "sdpa", "use_cache": False}
    return GPT2LMHeadModel(GPT2Config(vocab_size=VOCAB_SIZE, n_positions=m.max_positions, **sizes, **rates, **fast))


def inputs(batch: Any) -> dict[str, Any]:
    ids = batch.tensors["decoder_input"].view(WINDOWS, CONTEXT)
    return {"input_ids": ids, "labels": ids}
