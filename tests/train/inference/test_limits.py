"""Each limit on the inputs of inference: what is refused, what is bounded, and that no other line suffers."""

import math

import pytest
from learner import SOURCES
from support import ROOT
from texts import run, untrained

from polyhead.data_pipeline.errors import InputError
from polyhead.launch.cli import main
from polyhead.train.inference import limits
from polyhead.train.inference.lines import Line
from polyhead.train.inference.text_to_text import TextToText
from polyhead.train.models.seq2seq import Seq2Seq

TOO_LONG = "a cat " * 200_000


@pytest.fixture
def batches(monkeypatch):
    """The number of sources in each batch that is decoded."""
    sizes, start = [], Seq2Seq.start
    monkeypatch.setattr(Seq2Seq, "start", lambda self, sources: sizes.append(len(sources)) or start(self, sources))
    return sizes


def test_the_docs_state_every_limit():
    table = (ROOT / "docs/translating.md").read_text().partition("## Limits")[2].partition("\n## ")[0]
    assert not [name for name, value in vars(limits).items() if name.isupper() and f" {value:,} " not in table]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"beam": 10_000}, "the beam can be at most 1,024, and is 10,000"),
        ({"n": 1025}, "the n-best list can be at most 1,024"),
        ({"n": 10_001, "sample": True}, "samples can be at most 10,000"),
        ({"min_length": 10**9}, "the min length can be at most 4,096"),
        ({"beam": 1000, "min_length": 100}, "the beam times the min length can be at most 65,536"),
        ({"n": 5000, "sample": True, "min_length": 300}, "samples times the min length can be at most 1,000,000"),
        ({"glossary": {"cat": TOO_LONG}}, "a glossary's term can be at most 1,000,000"),
        ({"text": TOO_LONG}, "line 2 has over 1,000,000 characters"),
        ({"text": TOO_LONG[:30_000], "n": 1000}, "line 2 has over 20,000 characters"),
        ({"prefixes": ["", TOO_LONG]}, "line 2 has a prefix or terms of over 1,000,000 characters"),
        ({"prefixes": ["", "Hund " * 5000]}, "line 2 has a prefix of over 4,096 tokens"),
        ({"prefixes": ["", "Hund " * 100], "beam": 1000}, "line 2 has a prefix of over 65 tokens"),
        ({"terms": [[], [f"x{n}" for n in range(200)]]}, "line 2 has terms of over 200 tokens"),
        ({"terms": [[], ["Hund " * 100]], "min_length": 1000}, "line 2 has terms that widen the beam"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_input_past_a_limit_is_refused_before_anything_is_decoded(translator, batches, options, message):
    options = dict(options)
    with pytest.raises(InputError, match=message):
        translator.nbest([SOURCES[0], options.pop("text", SOURCES[1])], options.pop("n", 1), **options)
    assert not batches


def test_generous_values_are_served(translator):
    expected = translator.translate(SOURCES[:2])
    assert (
        translator.translate(SOURCES[:2], max_length=10**30, batch_tokens=10**30, max_source_length=10**30) == expected
    )
    assert len(translator.nbest(["A cat."], 1000, beam=1024, max_length=3)[0]) > 500
    assert translator.translate(SOURCES[:2], temperature=1e-320) == translator.translate(SOURCES[:2], beam=1)


def test_a_command_answers_the_other_lines_and_fails_at_the_end(folder, translator, tmp_path, capsys):
    (tmp_path / "in").write_text("\n".join([SOURCES[0], TOO_LONG, SOURCES[1], TOO_LONG]))
    assert main(["translate", str(folder), "-i", str(tmp_path / "in"), "-o", str(tmp_path / "out")]) == 2
    first, second = translator.translate(SOURCES[:2])
    assert (tmp_path / "out").read_text() == f"{first}\n\n{second}\n\n"
    *warnings, error = capsys.readouterr().err.splitlines()
    assert len(warnings) == 2 and error.startswith("error: line 2 has over 1,000,000 characters") and "1 more" in error


@pytest.mark.parametrize(("command", "task"), [("correct", "grammar_correction"), ("chat", "dialogue")])
def test_the_other_commands_do_so_too(tmp_path, capsys, command, task):
    model = untrained(tmp_path / "model", task)
    first, second = run(capsys, command, model, stdin="A dog.\nA cat.\n")
    (tmp_path / "in").write_text(f"A dog.\n{TOO_LONG}\nA cat.\n")
    with (tmp_path / "in").open() as file, pytest.MonkeyPatch.context() as patch:
        patch.setattr("sys.stdin", file)
        assert main([command, str(model)]) == 2
    assert capsys.readouterr().out == f"{first}\n\n{second}\n"


def test_a_summarizer_takes_the_beginning_of_a_document_of_any_length(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(limits, "LONGEST_LINE", 3000)
    model = untrained(tmp_path / "model", "summarization", max_source_length=20)
    assert len({*run(capsys, "summarize", model, stdin=f"{TOO_LONG}\n{TOO_LONG[:600]}\n")}) == 1


def test_a_stream_yields_what_came_before_a_refusal_and_can_be_taken_up_after_it(translator):
    texts, found = iter([*SOURCES[:2], TOO_LONG, SOURCES[2]]), []
    with pytest.raises(InputError, match="line 3 has over"):
        found.extend(translator.stream(texts))
    assert [*found, *translator.stream(texts)] == translator.translate(SOURCES[:3])


def test_a_pair_with_too_many_characters_scores_nan(translator, monkeypatch):
    monkeypatch.setattr(limits, "LONGEST_LINE", 100)
    scores = translator.score(["A cat.", "A cat." + " " * 100 + "A dog.", "A cat."], ["Katze", "Katze", "Katze " * 20])
    assert [*map(math.isnan, scores)] == [False, True, True]


def test_a_model_that_never_ends_is_stopped_whatever_the_max_length(tmp_path, monkeypatch):
    model = TextToText.load([untrained(tmp_path / "model", "summarization")], "cpu")
    monkeypatch.setattr(limits, "LONGEST_OUTPUT", 70)
    monkeypatch.setattr(limits, "MOST_CACHE", 160)
    for beam, longest in ((1, 70), (8, 20)):
        options = model.options(beam=beam, max_length=10**9, alpha=5)
        (request,) = model._requests(answer := next(model.answers([Line(1, "A cat.")], options)), options)
        assert request.goal.max_length == longest and "cut off" in answer.warnings[0]


def test_batches_shrink_with_long_outputs_many_samples_and_a_wide_beam(translator, batches):
    translator.translate(["A cat."] * 20, beam=8, min_length=128)
    assert max(batches) * 8 * 128 <= 8192 and sum(batches) == 20
    batches.clear()
    samples = translator.nbest(["A cat."], 2500, sample=True, max_length=2)[0]
    assert sorted(batches) == [452, 1024, 1024] and len(samples) == 2500
    assert [t.text for t in samples[:5]] == [
        t.text for t in translator.nbest(["A cat."], 5, sample=True, max_length=2)[0]
    ]
    batches.clear()
    translator.translate(["A cat."] * 40, beam=256, max_length=1, batch_tokens=10**9)
    assert max(batches) * 256 * 8 == 65_536


def test_a_sentence_with_too_many_glossary_terms_gets_the_first_and_a_warning(folder, monkeypatch):
    monkeypatch.setattr(limits, "MOST_TERM_TOKENS", 5)
    model, glossary = TextToText.load([folder], "cpu"), {"dog": "Ziege", "cat": "Xylophonquark"}
    (answer,) = model.answers([Line(1, "The dog sees the cat.")], model.options(protect=False, glossary=glossary))
    assert "Ziege" in answer.translations[0].text and "over 5 tokens of terms" in answer.warnings[0]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["generate", "--max-tokens", "1000001"], "at most 1,000,000"),
        (["generate", "--prompt", TOO_LONG], "at most 1,000,000 characters"),
        (["attention", "--text", TOO_LONG, "-o", "page.html"], "at most 1,000,000 characters"),
        (["translate", "--require", "Hund " * 300], "every line has terms of over 200 tokens"),
    ],
    ids=["max tokens", "prompt", "attention", "require"],
)
def test_a_flag_past_its_limit_is_refused(folder, capsys, arguments, message):
    assert main([*arguments, str(folder)]) == 2 and message in capsys.readouterr().err
