"""Tiny multilingual models that `transformers` builds, with the real tokenizer classes and generated text."""

import io
import json
import re
from contextlib import chdir
from dataclasses import dataclass
from functools import cache

import sentencepiece
import tokenizers
import torch
import transformers
from transformers.models.mbart.tokenization_mbart import FAIRSEQ_LANGUAGE_CODES as MBART_CODES

from polyhead.data_pipeline.readers.generated import generate

PAIRS = generate()["valid"]
_FAIRSEQ = ["<s>", "<pad>", "</s>", "<unk>"]
_SIZES = {"d_model": 16, "encoder_layers": 2, "decoder_layers": 2, "max_position_embeddings": 200}
_SIZES |= {
    f"{stack}_{key}": size
    for stack in ("encoder", "decoder")
    for key, size in (("ffn_dim", 32), ("attention_heads", 2))
}
_T5 = {"d_model": 16, "d_ff": 32, "num_layers": 2, "num_heads": 2, "decoder_start_token_id": 0}
_T5 |= {"relative_attention_num_buckets": 8, "relative_attention_max_distance": 10}
_PROMPTS = {"de": "translate English to German: ", "fr": "translate English to French: "}


@dataclass(frozen=True)
class Kind:
    """How `transformers` is told to translate English to German."""

    languages: tuple = ()  # `src_lang` and `tgt_lang`
    prompt: str = ""


KINDS = {
    "nllb": Kind(("eng_Latn", "deu_Latn")),
    "m2m": Kind(("en", "de")),
    "mbart": Kind(("en_XX", "de_DE")),
    "mbart50": Kind(("en_XX", "de_DE")),
    "t5": Kind(prompt=_PROMPTS["de"]),
    "flan": Kind(prompt=_PROMPTS["de"]),
    "mt5": Kind(prompt=_PROMPTS["de"]),
    "marian": Kind(),
}


def _texts():
    return [text for pair in PAIRS for text in pair] + [
        *_PROMPTS.values(),
        "summarize: reply: Fix spelling grammar",
    ] * 9


@cache
def _spm(kind, side=None):
    model, texts = io.BytesIO(), _texts() if side is None else [pair[side] for pair in PAIRS]
    options = {
        "vocab_size": 300,
        "hard_vocab_limit": False,
        "minloglevel": 2,
        "num_threads": 1,
        "character_coverage": 1,
    }
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(texts), model_writer=model, model_type=kind, **options
    )
    return model.getvalue()


def _scored(kind="unigram", side=None):
    model = sentencepiece.SentencePieceProcessor(model_proto=_spm(kind, side))
    return [(model.id_to_piece(number), model.get_score(number)) for number in range(3, len(model))]


def _table(folder, name, pieces):
    (folder / name).write_text(json.dumps({piece: number for number, piece in enumerate(pieces)}))
    return str(folder / name)


def _tokenizer(name, scratch):
    if name == "nllb":
        learner = tokenizers.SentencePieceBPETokenizer()
        learner.train_from_iterator(_texts(), 300, special_tokens=_FAIRSEQ, show_progress=False)
        model = json.loads(learner.to_str())["model"]
        return transformers.NllbTokenizer(vocab=model["vocab"], merges=[tuple(merge) for merge in model["merges"]])
    if name == "m2m":
        (scratch / "spm").write_bytes(_spm("bpe"))
        table = _table(scratch, "table", [*_FAIRSEQ, *sorted(piece for piece, _ in _scored("bpe"))])
        return transformers.M2M100Tokenizer(table, str(scratch / "spm"))
    if name == "mbart":
        last = [(token, 0.0) for token in (*MBART_CODES, "<mask>")]
        return transformers.MBartTokenizer(vocab=[*((token, 0.0) for token in _FAIRSEQ), *_scored(), *last])
    if name == "mbart50":
        return transformers.MBart50Tokenizer(vocab=[*((token, 0.0) for token in ("<unk>", "<s>", "</s>")), *_scored()])
    if name == "marian":
        tables = []
        for side in (0, 1):
            (scratch / f"{side}.spm").write_bytes(_spm("unigram", side))
            tables.append(_table(scratch, f"{side}", ["</s>", "<unk>", *(p for p, _ in _scored(side=side)), "<pad>"]))
        models = (str(scratch / f"{side}.spm") for side in (0, 1))
        return transformers.MarianTokenizer(*models, *tables, "en", "de", separate_vocabs=True)
    sentinels = [(f"<extra_id_{number}>", 0.0) for number in (2, 1, 0)]
    return transformers.T5Tokenizer(
        [("<pad>", 0.0), ("</s>", 0.0), ("<unk>", 0.0), *_scored(), *sentinels], extra_ids=3
    )


def _model(name, tokenizer):
    size = len(tokenizer)
    if name in ("nllb", "m2m"):
        size = size + 2 if name == "nllb" else len(tokenizer.encoder) + 108  # The published ones have spare rows too.
        return transformers.M2M100ForConditionalGeneration(transformers.M2M100Config(vocab_size=size, **_SIZES))
    if name.startswith("mbart"):
        config = transformers.MBartConfig(vocab_size=size, scale_embedding=True, **_SIZES)
        return transformers.MBartForConditionalGeneration(config)
    if name == "marian":
        targets = len(tokenizer.target_encoder)
        ids = {"pad_token_id": min(size, targets) - 1, "decoder_start_token_id": targets - 1, "eos_token_id": 0}
        config = transformers.MarianConfig(
            vocab_size=size,
            decoder_vocab_size=targets,
            share_encoder_decoder_embeddings=False,
            scale_embedding=True,
            **ids,
            **_SIZES,
        )
        return transformers.MarianMTModel(config)
    tasks = {f"translation_en_to_{code}": {"prefix": prompt} for code, prompt in _PROMPTS.items()}
    options = _T5 | {"vocab_size": size + 5, "task_specific_params": tasks}
    if name == "t5":
        return transformers.T5ForConditionalGeneration(transformers.T5Config(d_kv=8, **options))
    if name == "mt5":
        model = transformers.MT5ForConditionalGeneration(transformers.MT5Config(d_kv=6, **options))
    else:
        config = transformers.T5Config(d_kv=6, feed_forward_proj="gated-gelu", tie_word_embeddings=False, **options)
        model = transformers.T5ForConditionalGeneration(config)
    model.lm_head.weight = torch.nn.Parameter(0.2 * torch.randn_like(model.shared.weight))
    return model


def save(name, folder):
    """Write a model of this kind with random weights, and return its folder."""
    (scratch := folder.with_name(f"{folder.name}-parts")).mkdir(parents=True)
    torch.manual_seed(0)
    tokenizer = _tokenizer(name, scratch)
    model = _model(name, tokenizer)
    for key, weight in model.named_parameters():
        if not (name == "marian" and "positions" in key):
            weight.data += 0.2 * torch.randn_like(weight)
    for part in (model, tokenizer):
        part.save_pretrained(folder)
    return folder


def load(name, folder):
    languages = dict(zip(("src_lang", "tgt_lang"), KINDS[name].languages, strict=False))
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder, **languages)
    return tokenizer, transformers.AutoModelForSeq2SeqLM.from_pretrained(folder).eval()


@torch.no_grad()
def log_probabilities(name, folder, pairs):
    """Each target token's log-probability by `transformers`, with the inputs that its own tokenizer makes."""
    tokenizer, model = load(name, folder)
    found = []
    for source, target in pairs:
        batch = tokenizer(KINDS[name].prompt + source, text_target=target, return_tensors="pt")
        own = model(**batch).logits[0].log_softmax(1).gather(1, batch["labels"].T)[:, 0]
        found.append(own[:-1] if name == "mbart" else own)  # No search writes the code that follows EOS.
    return torch.cat(found)


def card_code(folder):
    """The `translate` that an export's card defines."""
    names = {}
    with chdir(folder):
        exec(re.search("```python\n(.*?)```", (folder / "README.md").read_text(), re.S)[1], names)
    return names["translate"]
