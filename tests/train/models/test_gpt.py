"""The causal language model: its cache, its scores, and GPT-2 against `transformers`."""

import json
import math

import pytest
import tokenizers
import torch
import transformers
from contract.gpt import overrides
from jobs import train_many
from learner import untrained

from polyhead.data_pipeline.batch import Layout
from polyhead.data_pipeline.errors import InputError
from polyhead.data_pipeline.readers.generated import generate
from polyhead.launch.cli import main
from polyhead.launch.config import groups, load_config
from polyhead.train.inference.generate import continuation
from polyhead.train.models.gpt import GPT, CachedReader
from polyhead.train.storage.model_folder import StoredModel

PROMPTS = ["The capital of France is", "def f(x):\n    ", "Grüße, 世界! It's"]
TEXT = "".join(english + "\n" for english, _ in generate()["test"][:12]) + "Grüße, 世界!\n"


@pytest.fixture(scope="module")
def theirs(tmp_path_factory):
    folder, end = tmp_path_factory.mktemp("gpt2"), "<|endoftext|>"
    pieces = tokenizers.ByteLevelBPETokenizer()
    pieces.train_from_iterator([TEXT], vocab_size=300, special_tokens=[end], show_progress=False)
    pieces.save(str(folder / "tokenizer.json"))
    symbols = dict.fromkeys(("bos_token", "eos_token", "unk_token"), end)
    transformers.PreTrainedTokenizerFast(tokenizer_file=str(folder / "tokenizer.json"), **symbols).save_pretrained(
        folder
    )
    torch.manual_seed(0)
    sizes = {"n_layer": 2, "n_embd": 16, "n_head": 2, "n_inner": 23, "n_positions": 48, "vocab_size": 300}
    model = transformers.GPT2LMHeadModel(transformers.GPT2Config(**sizes, bos_token_id=0, eos_token_id=0))
    for parameter in model.parameters():
        parameter.data += 0.3 * torch.randn_like(parameter)
    model.save_pretrained(folder)
    return folder


@pytest.fixture(scope="module")
def imported(theirs, tmp_path_factory):
    folder = tmp_path_factory.mktemp("imported") / "model"
    assert main(["import", str(theirs), "-o", str(folder)]) == 0
    return folder


def written(model, capsys, prompt, *more):
    capsys.readouterr()
    assert main(["generate", str(model), "--prompt", prompt, "--max-tokens", "16", *more]) == 0
    return capsys.readouterr().out.removesuffix("\n")


@torch.no_grad()
def agree(ours, name, capsys, prompts=PROMPTS):
    stored, tokenizer = StoredModel.load(ours, tasks=["gpt"]), transformers.AutoTokenizer.from_pretrained(name)
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32).eval()
    for prompt in prompts:
        ids = tokenizer(prompt, return_tensors="pt").input_ids
        assert stored.vocabulary.tokenize([prompt]) == ids.tolist()
        logits = stored.model.logits(stored.model.decode(ids[0], Layout.of([ids.shape[1]])))
        torch.testing.assert_close(logits, model(ids).logits[0], atol=1e-4, rtol=1e-6)
        greedy = model.generate(ids, max_new_tokens=16, do_sample=False, pad_token_id=tokenizer.eos_token_id)[0]
        expected = tokenizer.decode(greedy, skip_special_tokens=True, clean_up_tokenization_spaces=False)
        assert written(ours, capsys, prompt, "--temperature", "0") == expected


def test_a_tiny_gpt2_has_the_logits_and_the_greedy_text_of_transformers(imported, theirs, capsys):
    agree(imported, theirs, capsys)


@pytest.mark.parametrize(
    "name", ["distilbert/distilgpt2", pytest.param("openai-community/gpt2", marks=pytest.mark.large)]
)
@pytest.mark.slow
def test_a_published_gpt2_has_the_logits_and_the_greedy_text_of_transformers(name, tmp_path, capsys):
    assert main(["import", name, "-o", str(tmp_path / "model")]) == 0
    agree(tmp_path / "model", name, capsys, PROMPTS[: 1 if "distil" in name else None])


@pytest.mark.slow
def test_an_imported_model_is_fine_tuned_and_exported_back(imported, tmp_path, capsys):
    settings = [*overrides(tmp_path), f"train.init_from={imported}", "train.max_steps=3", "wandb.mode=disabled"]
    train_many(1, [[*settings, f"run.dir={tmp_path / 'run'}"]])
    before, after = (StoredModel.load(path, tasks=["gpt"]).model.embedding for path in (imported, tmp_path / "run"))
    assert 0 < (before - after).abs().max() < 0.01
    assert main(["export", str(tmp_path / "run"), "--format", "huggingface", "-o", str(tmp_path / "back")]) == 0
    agree(tmp_path / "run", tmp_path / "back", capsys)
    assert "whose licence applies" in (tmp_path / "back/README.md").read_text()
    assert [load_config([*settings, *more]).optim.kind for more in ([], ["optim=muon"])] == ["adam", "muon"]
    with pytest.raises(InputError, match="data.context=64 is more than model.max_positions=48"):
        load_config([*settings, "data.context=64"])


def test_perplexity_and_bits_a_byte_are_those_of_transformers_losses(imported, theirs, tmp_path, capsys):
    (tmp_path / "text").write_text(TEXT, "utf-8")
    capsys.readouterr()
    assert main(["perplexity", str(imported), str(tmp_path / "text"), "--json"]) == 0
    scores, model = json.loads(capsys.readouterr().out), transformers.GPT2LMHeadModel.from_pretrained(theirs).eval()
    ids, nats = torch.tensor([0, *transformers.AutoTokenizer.from_pretrained(theirs).encode(TEXT), 0]), 0.0
    for start in range(0, len(ids) - 1, 48):
        window = ids[start : start + 49]
        nats += torch.nn.functional.cross_entropy(
            model(window[None, :-1]).logits[0], window[1:], reduction="sum"
        ).item()
    assert len(ids) > 100 and scores["perplexity"] == pytest.approx(math.exp(nats / (len(ids) - 1)), rel=1e-5)
    assert scores["bits_per_byte"] == pytest.approx(nats / math.log(2) / len(TEXT.encode()), rel=1e-5)


@pytest.mark.parametrize("variant", groups()["variant"])
@torch.no_grad()
def test_the_cache_gives_what_a_whole_pass_does(variant):
    sizes = ["model.width=16", "model.ffn_width=24", "model.heads=2", "model.decoder_layers=2"]
    try:
        shape = load_config(["experiment=gpt", f"variant={variant}", *sizes]).model
    except InputError as error:
        assert "does not fit this model" in str(error)
        return
    torch.manual_seed(0)
    model, ids = GPT(shape, 30).double().eval(), torch.randint(30, (41,))

    def whole(start, stop):
        return model.logits(model.decode(ids[start:stop], Layout.of([stop - start]))[-1])

    read = CachedReader(model, 30).read
    for first, start, stop in ((0, 0, 25), (0, 25, 26), (0, 26, 30), (16, 30, 31), (16, 31, 32)):
        torch.testing.assert_close(read(ids[start:stop].tolist()), whole(first, stop))
    torch.testing.assert_close(CachedReader(model, 30).read(ids.tolist()), whole(11, 41))


def test_text_is_written_in_whole_characters_up_to_the_end_mark(tmp_path):
    vocabulary = StoredModel.load(untrained(tmp_path)).vocabulary
    prompt, text = vocabulary.tokenize(["The cat", "The cat sees 世界.\n A dog"])
    script = iter([*text[len(prompt) :], vocabulary.specials.end, 9])

    def read(_):
        logits = torch.nn.functional.one_hot(torch.tensor(next(script)), len(vocabulary)).float()
        return logits.index_fill(0, torch.tensor(vocabulary.specials.unknown), 2)

    parts = list(continuation(read, vocabulary, prompt, 99))
    assert "".join(parts) == " sees 世界.\n A dog" and "世" in parts


def test_sampling_follows_its_seed_and_goes_past_the_context(imported, capsys):
    first, again, other = (written(imported, capsys, "A", "--seed", seed, "--max-tokens", "70") for seed in "112")
    assert first == again != other
    greedy = written(imported, capsys, "", "--temperature", "0")
    assert (
        greedy
        == written(imported, capsys, "", "--top-k", "1")
        == written(imported, capsys, "", "--temperature", "1e-320")
    )


def test_a_model_of_another_task_is_named(imported, tmp_path, capsys):
    translator = untrained(tmp_path)
    for command, message in (
        (["generate", translator], "for the task translation, and this needs gpt or transformer_xl"),
        (["translate", imported, "-i", __file__], "for the task gpt, and this needs"),
        (["prepare", f"train.init_from={imported}"], "for the task gpt, and translation starts from"),
        (["export", imported, "--format", "ctranslate2", "-o", tmp_path / "out"], "gpt"),
        (["generate", imported, "--temperature", "nan"], "--temperature must be 0 or more"),
        (["prepare", "experiment=gpt", "eval.metric=bleu"], "gpt has perplexity, bits_per_byte, loss"),
        (["prepare", "experiment=gpt", "data.max_ratio=2"], "data.max_ratio belongs to another task"),
    ):
        assert main([*map(str, command)]) == 2 and message in capsys.readouterr().err
