"""No text of a line goes missing in silence, and what remains is joined as its language joins sentences."""

from functools import partial
from itertools import product

import pytest
from hypothesis import given
from hypothesis import strategies as st
from learner import SOURCES
from texts import run, untrained

from polyhead.data_pipeline.text import sentences
from polyhead.train.inference.joining import best_joined, samples_joined
from polyhead.train.inference.lines import Answer, Line, Translation, log_warnings
from polyhead.train.inference.omissions import is_far_shorter
from polyhead.train.inference.text_to_text import TextToText

# These generated texts all say the same, in three sentences.
STORY = {
    "en": ["Two dogs play in the snow.", "Three men are riding bicycles in the park.", "It is very cold today."],
    "de": ["Zwei Hunde spielen im Schnee.", "Drei Männer fahren im Park Fahrrad.", "Heute ist es sehr kalt."],
    "zh": ["两只狗在雪地里玩。", "三个男人在公园骑车。", "今天很冷。"],
    "ja": ["二匹の犬が雪で遊ぶ。", "三人の男が公園で自転車に乗る。", "今日はとても寒い。"],
    "ko": ["개 두 마리가 눈에서 논다.", "세 남자가 공원에서 자전거를 탄다.", "오늘은 매우 춥다."],
    "hi": ["दो कुत्ते बर्फ़ में खेलते हैं।", "तीन आदमी पार्क में साइकिल चला रहे हैं।", "आज बहुत ठंड है।"],
    "ar": ["كلبان يلعبان في الثلج.", "ثلاثة رجال يركبون الدراجات في الحديقة.", "الجو بارد جدا اليوم."],
}


@pytest.fixture(scope="module")
def translator(folder):
    return TextToText.load([folder], "cpu")


def answer(translator, text, **options):
    return next(translator.answers([Line(1, text)], translator.options(**options)))


def test_a_whole_translation_passes_and_a_third_of_one_does_not_between_any_two_scripts():
    for (a, source), (b, target) in product(STORY.items(), repeat=2):
        assert not any(is_far_shorter(*pair, a, b) for pair in zip(source, target, strict=True)), (a, b)
        assert not is_far_shorter(" ".join(source), " ".join(target), a, b), (a, b)
        assert is_far_shorter(" ".join(source), target[0], a, b), (a, b)


@pytest.mark.parametrize(("source", "output"), [("Of course!", "Ja"), ("Contents" + "." * 60 + " 5", "Inhalt ... 5")])
def test_a_short_text_or_padding_raises_no_alarm(source, output):
    assert not is_far_shorter(source, output, "en", "de")


def test_sentences_that_the_model_drops_are_warned_of(translator):
    line = " ".join(SOURCES[:6])
    assert not answer(translator, line).warnings
    (warning,) = answer(translator, line, split_sentences=False).warnings
    assert "far shorter than its source" in warning


def test_a_translation_that_the_max_length_cuts_off_is_warned_of(translator):
    assert answer(translator, SOURCES[0], max_length=3).warnings == [
        "has a translation that was cut off at the length bound"
    ]


@pytest.mark.parametrize("options", [{}, {"top_k": 1}])
def test_one_empty_sentence_of_many_is_warned_of(translator, monkeypatch, options):
    lost, text = answer(translator, SOURCES[2], **options).translations[0].text, translator._text
    monkeypatch.setattr(translator, "_text", lambda hypothesis: "" if text(hypothesis) == lost else text(hypothesis))
    found = answer(translator, " ".join(SOURCES[:6]), **options)
    assert "has a sentence whose translation is empty" in found.warnings and lost not in found.translations[0].text


@pytest.mark.parametrize("task", ["summarization", "dialogue"])
def test_a_short_summary_is_fine_but_a_truncated_source_is_warned_of_in_scoring_too(tmp_path, warnings, task):
    model = TextToText.load([untrained(tmp_path / "model", task, max_source_length=60)], "cpu")
    short, long = " ".join(SOURCES[:3]), " ".join(SOURCES[:30])
    assert not answer(model, short).warnings and "was cut" in answer(model, long).warnings[0]
    assert max(model.scores([(short, "A dog."), (long, "A dog.")], model.options())) < 0
    assert warnings == ["line 2 was scored on a source cut to the model's 60 tokens"]


def test_a_chat_says_once_that_it_forgets_and_always_when_it_cuts_what_was_just_said(tmp_path, capsys, monkeypatch):
    model, said = untrained(tmp_path / "model", "dialogue", max_source_length=20), []
    monkeypatch.setattr("polyhead.train.inference.lines.log.warning", said.append)
    assert len(run(capsys, "chat", model, stdin="A dog.\n" * 6 + ("A cat sees a dog. " * 9 + "\n") * 2)) == 8
    assert ["newest turns" in warning for warning in said] == [True, False, False]
    assert said[1].startswith("line 7 has a last turn that was cut") and said[2].startswith("line 8")


def test_a_frequent_warning_does_not_hide_a_rare_one(warnings):
    answers = [Answer(Line(n, ""), [], [f"has {n * 100:,} tokens"]) for n in range(1, 31)]
    list(log_warnings([*answers, Answer(Line(31, ""), [], ["is empty"])]))
    assert warnings[20:] == ["line 31 is empty", "10 more lines had warnings"]


@pytest.mark.parametrize(
    ("language", "joined"),
    [("th", "สุนัขวิ่ง| |แมวนอน"), ("lo", "ໝາແລ່ນ| |ແມວນອນ"), ("zh", "狗在跑。||猫在睡。"), ("de", "Er rennt.| |Sie ruht.")],
)
def test_sentences_are_joined_as_the_target_language_parts_them(language, joined):
    first, _, second = joined.split("|")
    lists = [[Translation(first, -1.0, -0.5)], [Translation(second, -2.0, -1.5)]]
    expected = [Translation(joined.replace("|", ""), -3.0, -2.0)]
    join = partial(sentences.join, language=language)
    assert best_joined(lists, 1, join) == samples_joined(lists, join) == expected


@given(st.lists(st.lists(st.integers(-30, 0), min_size=1, max_size=6), min_size=1, max_size=4), st.integers(1, 9))
def test_a_lines_list_holds_the_best_of_all_combinations(scores, count):
    lists = [[Translation(str(score), 2 * score, score) for score in some] for some in scores]
    found = best_joined(lists, count, " ".join)
    assert [t.score for t in found] == sorted(map(sum, product(*scores)), reverse=True)[:count]
    assert all(sum(map(int, t.text.split())) == t.score == t.log_probability / 2 for t in found)
