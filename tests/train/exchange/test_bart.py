"""An imported BART is the same function as in `transformers`, and writes the same summaries."""

import json

import hf_tokenizers
import pytest
import torch
import transformers
from jobs import train_many
from texts import jsonl, run, sentences

from polyhead.data_pipeline.examples import Examples
from polyhead.launch.cli import main
from polyhead.train import Translator
from polyhead.train.storage.model_folder import StoredModel

DOCUMENTS = [" ".join(sentences(12)[at : at + 1 + at % 3]) for at in range(8)]
SUMMARIES = sentences(8)
CNN = {"num_beams": 4, "length_penalty": 2.0, "early_stopping": True, "no_repeat_ngram_size": 3}
CNN |= {"min_length": 6, "max_length": 16, "forced_bos_token_id": 0, "forced_eos_token_id": 2}


def bart(folder, search=CNN, **changes):
    tokenizer = hf_tokenizers.bart()
    sizes = {"d_model": 16, "encoder_layers": 2, "decoder_layers": 1, "max_position_embeddings": 40}
    for stack in ("encoder", "decoder"):
        sizes |= {f"{stack}_ffn_dim": 24, f"{stack}_attention_heads": 2}
    torch.manual_seed(0)
    model = transformers.BartForConditionalGeneration(
        transformers.BartConfig(vocab_size=len(tokenizer), **sizes | changes)
    ).eval()
    for weight in model.parameters():
        weight.data += 0.5 * torch.randn_like(weight)
    model.final_logits_bias[0, 2] = 4.0  # so that outputs end at many lengths
    symbols = {"decoder_start_token_id": 2, "bos_token_id": 0, "eos_token_id": 2, "pad_token_id": 1}
    model.generation_config = transformers.GenerationConfig(**symbols, **search)
    for part in (model, tokenizer):
        part.save_pretrained(folder)
    return folder


def imported(source, folder):
    assert main(["import", str(source), "-o", str(folder)]) == 0
    return folder


def loaded(name, documents):
    tokenizer, model = (
        kind.from_pretrained(name) for kind in (transformers.AutoTokenizer, transformers.AutoModelForSeq2SeqLM)
    )
    most = model.config.max_position_embeddings
    return tokenizer, model, tokenizer(documents, return_tensors="pt", padding=True, truncation=True, max_length=most)


def their_summaries(name, documents=DOCUMENTS):
    tokenizer, model, padded = loaded(name, documents)
    texts = tokenizer.batch_decode(model.generate(**padded), skip_special_tokens=True)
    return [" ".join(text.splitlines()).strip() for text in texts]


@torch.no_grad()
def assert_same_logits(ours, theirs, documents=DOCUMENTS[:2], summaries=SUMMARIES[:2]):
    tokenizer, model, padded = loaded(theirs, documents)
    labels = tokenizer(summaries, return_tensors="pt", padding=True)
    expected = model(**padded, labels=labels.input_ids).logits[labels.attention_mask.bool()]

    stored = StoredModel.load(ours, tasks=None)
    examples = Examples.of(source=stored.vocabulary.encode(documents), target=stored.vocabulary.encode(summaries))
    batch, model = stored.metadata.make_task(stored.vocabulary).collate(examples), stored.model
    memory = model.encode(batch.tensors["source"], batch.layouts["source"])
    x = model.decode(batch.tensors["decoder_input"], batch.layouts["decoder_input"], memory, batch.layouts["source"])
    logits = torch.nn.functional.linear(x, model.embedding, model.output_bias)
    torch.testing.assert_close(logits, expected, rtol=0, atol=1e-4)


@pytest.mark.parametrize("changes", [{}, {"scale_embedding": True, "activation_function": "gelu_new"}])
def test_the_logits_are_those_of_transformers_there_and_back(tmp_path, changes):
    model = imported(bart(tmp_path / "hf", **changes), tmp_path / "model")
    assert_same_logits(model, tmp_path / "hf")
    assert main(["export", str(model), "--format", "huggingface", "-o", str(tmp_path / "back")]) == 0
    assert_same_logits(model, tmp_path / "back")
    assert their_summaries(tmp_path / "back") == their_summaries(tmp_path / "hf")


@pytest.mark.parametrize(
    "search",
    [
        CNN,
        CNN | {"early_stopping": False, "length_penalty": 1.0, "min_length": 0},
        CNN | {"early_stopping": "never", "forced_eos_token_id": None, "num_beams": 3},
        {"num_beams": 2, "max_new_tokens": 9, "min_new_tokens": 3, "forced_eos_token_id": 2},
        {"min_length": 30},
    ],
)
def test_the_summaries_are_those_of_transformers(tmp_path, capsys, search):
    model = imported(bart(tmp_path / "hf", search), tmp_path / "model")
    assert run(capsys, "summarize", model, stdin="\n".join(DOCUMENTS)) == their_summaries(tmp_path / "hf")


@pytest.mark.slow
def test_it_is_fine_tuned_for_any_task_from_text_to_text_and_exported_back(tmp_path):
    model = imported(bart(tmp_path / "hf"), tmp_path / "model")
    records = [{"text": a, "summary": b, "turns": [a, b]} for a, b in zip(DOCUMENTS, SUMMARIES, strict=True)]
    common = [f"train.init_from={model}", f"data.train={jsonl(tmp_path / 'a.jsonl', records)}", "wandb.mode=disabled"]
    common += ["train.max_steps=4", "optim.warmup_steps=1", "train.batch_tokens=256", "decode.max_length=4"]
    tasks = ("summarization", "dialogue")
    train_many(1, [[f"experiment={task}", f"run.dir={tmp_path / task}", *common] for task in tasks])
    before, after = (sum(Translator.load(tmp_path / name).score(DOCUMENTS, SUMMARIES)) for name in ("model", tasks[0]))
    assert after > before
    for task in tasks:
        assert (
            main(["export", str(tmp_path / task), "--format", "huggingface", "-o", str(tmp_path / f"{task}.hf")]) == 0
        )
        assert_same_logits(tmp_path / task, tmp_path / f"{task}.hf")


@pytest.mark.parametrize(
    ("file", "edited", "message"),
    [
        ("config.json", {"tie_word_embeddings": False}, "its tie_word_embeddings is False"),
        ("config.json", {"model_type": "led"}, "its architecture is led, and Polyhead imports bart"),
        ("config.json", {"max_position_embeddings": 30}, "do not belong together"),
        ("generation_config.json", {"decoder_start_token_id": 0}, "its decoder_start_token_id is 0"),
        ("tokenizer.json", None, "it has no tokenizer"),
    ],
)
def test_what_we_cannot_express_is_refused_by_name(tmp_path, capsys, file, edited, message):
    path = bart(tmp_path / "hf") / file
    path.write_text(json.dumps(json.loads(path.read_text()) | edited)) if edited else path.unlink()
    assert main(["import", str(tmp_path / "hf"), "-o", str(tmp_path / "model")]) == 2
    assert message in capsys.readouterr().err and not (tmp_path / "model").exists()


@pytest.mark.large
def test_bart_large_cnn_gives_its_logits_and_its_summaries(tmp_path, capsys):
    name = "facebook/bart-large-cnn"
    documents = [  # model-written
        "The town council voted on Tuesday to close the old bridge over the river after engineers found cracks in "
        "two of its piers. Repairs will take about eighteen months and cost four million pounds. Buses will run by "
        "way of the northern ring road, and a ferry will carry walkers and cyclists free of charge. Shop owners on "
        "both banks said that they feared for their trade, and asked for relief from local taxes.",
        "Astronomers have found a planet about twice the size of Earth that circles a small red star every nine "
        "days. The planet lies forty light years away, close enough for telescopes to study its atmosphere. The "
        "team cautioned that flares from the star may have stripped its air away long ago.",
    ]
    model = imported(name, tmp_path / "model")
    assert_same_logits(model, name, documents, ["The bridge will close.", "A new planet was found nearby."])
    assert run(capsys, "summarize", model, stdin="\n".join(documents)) == their_summaries(name, documents)
