"""`Translator`, on a model that has learnt the generated corpus."""

import json
import math
import re
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import count, islice

import learner
import pytest
import sacrebleu
import torch
from learner import REFERENCES, SOURCES
from safetensors.torch import load_file, save_file
from support import ROOT

from polyhead.data_pipeline.errors import InputError
from polyhead.data_pipeline.examples import Examples
from polyhead.data_pipeline.text import sentences
from polyhead.data_pipeline.vocab import Vocabulary
from polyhead.train import Translator
from polyhead.train.inference.batching import parallel_map
from polyhead.train.storage.model_folder import StoredModel
from polyhead.train.tasks.translation import TranslationTask


def pieces(text):
    return learner.vocabulary().encode([text])[0][:-1]


@pytest.mark.parametrize("beam", [1, 4])
def test_batches_of_1_and_of_64_give_the_same_lines_in_order(translator, beam, warnings):
    together = translator.translate(SOURCES, beam=beam, batch_tokens=10_000)
    assert together == translator.translate(SOURCES, beam=beam, batch_tokens=1)
    assert sacrebleu.corpus_bleu(together, [REFERENCES]).score > 30 and not warnings


def test_batches_run_side_by_side_on_a_share_of_the_threads_each(translator):
    before, meeting = torch.get_num_threads(), threading.Barrier(2, timeout=60)
    try:
        torch.set_num_threads(2)
        assert parallel_map(lambda job: (meeting.wait() < 2, job, torch.get_num_threads()), "ab") == [
            (True, "a", 1),
            (True, "b", 1),
        ]
        with ThreadPoolExecutor() as later:
            assert later.submit(torch.get_num_threads).result() == torch.get_num_threads() == 2
        together = translator.translate(SOURCES[:12], batch_tokens=40)
        torch.set_num_threads(1)
        assert together == translator.translate(SOURCES[:12], batch_tokens=40)
    finally:
        torch.set_num_threads(before)


def test_a_blank_line_gets_an_empty_one(translator):
    first, second = translator.translate(SOURCES[:2])
    assert translator.translate([f"\ufeff{SOURCES[0]}\r", " \t", SOURCES[1], ""]) == [first, "", second, ""]
    assert translator.translate([]) == []


@pytest.mark.parametrize(
    "line", ["the dog sees a cat " * 1000, "The dog sees a cat. " * 850], ids=["words", "sentences"]
)
def test_a_line_of_5000_tokens_costs_the_others_nothing(translator, warnings, line):
    assert len(pieces(line)) >= 5000
    first, long, last = translator.translate([SOURCES[0], line, SOURCES[1]], beam=1)
    assert [first, last] == translator.translate(SOURCES[:2], beam=1) and len(long.split()) >= 20
    assert warnings[0].startswith("line 2 has 5,") and "parts" in warnings[0]


@pytest.mark.parametrize("number", [2, 6])
def test_no_sentence_of_a_line_is_lost(translator, number):
    line, apart = " ".join(SOURCES[:number]), " ".join(translator.translate(SOURCES[:number]))
    assert translator.translate([line]) == [apart] != translator.translate([line], split_sentences=False)
    (listed,) = translator.nbest([line], 3)
    assert listed[0].text == apart and len({t.text for t in listed}) == 3
    assert listed[0].score == pytest.approx(sum(some[0].score for some in translator.nbest(SOURCES[:number], 3)))


@pytest.mark.parametrize(
    ("language", "text"),
    [
        ("en", "Mr. Smith met Dr. J.P. Morgan in the U.S. Army on Jan. 5 at 3.5 km.|He left!|Why?|“Go.”|No... really."),
        ("de", "Am 3. Oktober kam z.B. Prof. Braun.|Er warf den Ball.|„Gut!“|Ende"),
        ("zh", "你好。|“真的吗？”|好！"),
        ("en", "a dog runs .|a cat sleeps ."),
        ("en", "1. Buy milk. :-)"),
    ],
)
def test_sentences_end_where_a_reader_would_end_them(language, text):
    line = text.replace("|", "" if language == "zh" else " ")
    assert sentences.split(line, language) == text.split("|") and sentences.join(text.split("|")) == line


def test_a_long_sentence_is_cut_evenly_between_words():
    words, tokens = learner.vocabulary(), pieces("the unknown 你好 animal " * 9 + "sleeps")
    parts = sentences.cut(tokens, 50, words.pieces())
    assert sum(parts, []) == tokens and 25 < min(map(len, parts)) <= max(map(len, parts)) <= 50
    assert " ".join(map(words.decode, parts)) == words.decode(tokens)


def test_text_that_is_not_unicode_spoils_only_its_own_line(translator, warnings):
    first, odd, last = translator.translate([SOURCES[0], "The \udcff\0 dog.", SOURCES[1]])
    assert odd and [first, last] == translator.translate(SOURCES[:2]) and warnings[0].startswith("line 2 holds bytes")


def test_a_stream_reads_a_bounded_stretch_ahead(translator):
    read = count()
    endless = (SOURCES[0] if number % 1000 == 0 else "" for number in read)
    assert list(islice(translator.stream(endless), 2)) == [*translator.translate(SOURCES[:1]), ""]
    assert next(read) == 2000


def test_a_score_is_the_negative_of_the_training_loss(folder, translator):
    stored = StoredModel.load(folder)
    task, encode = TranslationTask(stored.metadata.model, len(stored.vocabulary)), stored.vocabulary.encode
    pairs = [*zip(SOURCES[:5], REFERENCES, strict=False), (SOURCES[0], "")]
    batches = (task.collate(Examples.of(source=encode([s]), target=encode([t]))) for s, t in pairs)
    with torch.no_grad():
        losses = [-float(stored.model(batch, 0.0)[1]) for batch in batches]
    assert translator.score(*zip(*pairs, strict=True)) == pytest.approx(losses, abs=1e-3)


@pytest.mark.parametrize("options", [{"alpha": 0.6}, {"alpha": 1.0, "penalty": "fairseq"}])
@pytest.mark.parametrize("trained", [True, False], ids=["learnt", "in odd pieces"])
def test_scoring_a_hypothesis_of_the_list_gives_the_score_of_the_search(translator, tmp_path, options, trained):
    translator = translator if trained else Translator.load(learner.untrained(tmp_path))
    search = {**options, "max_length": 30 if trained else 4}
    for source, listed in zip(SOURCES, translator.nbest(SOURCES[:6], 5, **search), strict=False):
        texts, scores = [t.text for t in listed], [t.score for t in listed]
        assert len(set(texts)) == len(texts) >= (5 if trained else 1) and scores == sorted(scores, reverse=True)
        assert translator.translate([source], beam=5, **search)[0] in texts
        sources = [source] * len(texts)
        assert translator.score(sources, texts, **options) == pytest.approx(scores, abs=1e-3)
        assert translator.score(sources, texts) == pytest.approx([t.log_probability for t in listed], abs=1e-3)


def test_a_pair_too_long_to_score_gets_nan(translator, warnings):
    scores = translator.score([SOURCES[0], "cat " * 9000], REFERENCES[:2])
    assert scores[0] < 0 and math.isnan(scores[1]) and warnings[0].startswith("line 2 has over")


def test_samples_follow_the_seed_and_not_the_batch(translator):
    def draw(**options):
        return translator.translate([SOURCES[0]] * 12, temperature=1.3, **options)

    assert draw(seed=5) == draw(seed=5, batch_tokens=1) != draw(seed=6) and len(set(draw())) > 6
    assert len({t.text for t in translator.nbest(SOURCES[:1], 8, sample=True, temperature=1.3)[0]}) > 4
    greedy = translator.translate(SOURCES[:8], beam=1)
    for options in ({"temperature": 0}, {"top_k": 1}, {"top_p": 1e-6}):
        assert translator.translate(SOURCES[:8], **options) == greedy


def test_prefixes_terms_and_a_glossary_shape_the_output(translator, warnings):
    text = "The dog sees the cat."
    plain, prefixed, termed, chinese = translator.translate(
        [text] * 4, prefixes=["", "Heute sieht", "", ""], terms=[[], [], ["die Eule"], ["猫"]]
    )
    assert prefixed.startswith("Heute sieht ") and not plain.startswith("Heute") and "Eule" not in plain
    assert "die Eule" in termed and "猫" in chinese and " 猫" not in chinese
    (both,) = translator.translate([f"{text} The fox sees the dog."], glossary={"CAT": "Ziege", "at": "Pferd"})
    assert ["Ziege" in part for part in sentences.split(both, "de")] == [True, False] and "Pferd" not in both
    assert not warnings


def test_terms_that_cannot_fit_cost_a_warning_and_not_the_line(translator, warnings):
    (output,) = translator.translate(SOURCES[:1], terms=[["eine kleine kluge Eule"]], max_length=2)
    assert 1 <= len(pieces(output)) <= 2 and "without its terms" in warnings[0]


def test_an_output_at_the_default_bound_is_warned_of(tmp_path, warnings):
    Translator.load(learner.untrained(tmp_path)).translate(["A cat."] * 25, beam=1)
    assert "line 1 has a translation that was cut off" in warnings[0] and warnings[20:] == ["5 more lines had warnings"]


def test_an_ensemble_averages_probabilities_and_needs_one_vocabulary(folder, translator, tmp_path):
    other = learner.untrained(tmp_path / "other", width=16, norm="post")
    assert Translator.load(folder, folder).translate(SOURCES[:8]) == translator.translate(SOURCES[:8])
    ends = [Translator.load(*paths).score(SOURCES[:1], [""])[0] for paths in ([folder], [other], [folder, other])]
    assert math.exp(ends[2]) == pytest.approx((math.exp(ends[0]) + math.exp(ends[1])) / 2, rel=1e-4)

    shuffled = learner.vocabulary().pieces()
    shuffled[-2:] = shuffled[:-3:-1]
    foreign = Vocabulary.of_models(*learner.vocabulary().models, shuffled)
    with pytest.raises(InputError, match="foreign has another vocabulary"):
        Translator.load(folder, learner.save(tmp_path / "foreign", StoredModel.load(other).model, foreign))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"beam": 0}, "beam cannot be 0"),
        ({"alpha": math.nan}, "alpha cannot be nan"),
        ({"top_p": 1.5}, "top p cannot be 1.5"),
        ({"bean": 2}, "Did you mean beam"),
        ({"beam": 3, "top_k": 5}, "sampling takes no beam"),
        ({"min_length": 9, "max_length": 3}, "above the max length"),
        ({"terms": [["Hund"]], "sample": True}, "cannot be combined with sampling"),
        ({"prefixes": []}, "one entry for each text, but has fewer"),
    ],
)
def test_a_wrong_option_is_named(translator, options, message):
    with pytest.raises(InputError, match=message):
        translator.translate(SOURCES[:1], **options)


def test_a_missing_damaged_or_newer_model_is_refused(folder, tmp_path):
    with pytest.raises(InputError, match="there is no folder"):
        Translator.load(tmp_path / "absent")
    with pytest.raises(InputError, match="holds no model"):
        Translator.load(tmp_path)
    copy = shutil.copytree(folder, tmp_path / "copy")
    (copy / "checksums.json").unlink()
    weights, config = load_file(folder / "model.safetensors"), json.loads((copy / "config.json").read_text())
    save_file(weights | {"embedding": weights["embedding"] / 0}, copy / "model.safetensors")
    with pytest.raises(InputError, match="embedding holds numbers that are not finite"):
        Translator.load(copy)
    for change, message in (({"version": 99}, "format version 99"), ({"vocab_size": 9}, "does not belong")):
        (copy / "config.json").write_text(json.dumps(config | change))
        with pytest.raises(InputError, match=message):
            Translator.load(copy)


def test_the_example_in_the_docs_runs(folder, capsys):
    (code,) = re.findall("```python\n(.*?)```", (ROOT / "docs/translating.md").read_text(), re.S)
    exec(code.replace("runs/quickstart", str(folder)), {})
    assert len(capsys.readouterr().out.splitlines()) == 3 + 2
