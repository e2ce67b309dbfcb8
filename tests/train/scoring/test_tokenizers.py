"""BLEU's and TER's tokenizers fit the script of the references. Expected scores are sacreBLEU's."""

import random

import pytest
from hypothesis import given
from hypothesis import strategies as st
from sacrebleu.metrics import BLEU, TER
from sacrebleu.metrics.lib_ter import translation_edit_rate

from polyhead.train.scoring import ter
from polyhead.train.scoring.languages import JAPANESE, KOREAN, Writing
from polyhead.train.scoring.metrics import Scorer, in_columns
from polyhead.train.scoring.paper import paper_bleu

# Each is a reference and a hypothesis that differs from it in one word.
TEXTS = {
    "chinese": ("我们明天去北京看朋友。", "我们今天去北京看朋友。"),
    "japanese": ("私は明日京都の友達に会います。", "私は今日京都の友達に会います。"),
    "kanji": ("京都府京都市左京区の臨済宗寺院。", "京都府京都市右京区の臨済宗寺院。"),
    "korean": ("나는 내일 서울에서 친구를 만난다.", "나는 오늘 서울에서 친구를 만난다."),
    "thai": ("พรุ่งนี้ฉันจะไปหาเพื่อนที่กรุงเทพ", "วันนี้ฉันจะไปหาเพื่อนที่กรุงเทพ"),
    "lao": ("ມື້ອື່ນຂ້ອຍຈະໄປຫາໝູ່ຢູ່ວຽງຈັນ", "ມື້ນີ້ຂ້ອຍຈະໄປຫາໝູ່ຢູ່ວຽງຈັນ"),
    "khmer": ("ថ្ងៃស្អែកខ្ញុំនឹងទៅលេងមិត្តភក្តិ។", "ថ្ងៃនេះខ្ញុំនឹងទៅលេងមិត្តភក្តិ។"),
    "burmese": ("မနက်ဖြန်ကျွန်တော်ရန်ကုန်ကိုသွားမယ်။", "ဒီနေ့ကျွန်တော်ရန်ကုန်ကိုသွားမယ်။"),
    "tibetan": ("ང་སང་ཉིན་ལྷ་སར་འགྲོ་གི་ཡིན།", "ང་དེ་རིང་ལྷ་སར་འགྲོ་གི་ཡིན།"),
    "yi": ("ꉢꃅꑍꆹꇁꌠꐯꇯꅉꁧ", "ꉢꀃꑍꆹꇁꌠꐯꇯꅉꁧ"),
    "wordspace": ("እኔ፡ነገ፡ወደ፡አዲስ፡አበባ፡እሄዳለሁ።", "እኔ፡ዛሬ፡ወደ፡አዲስ፡አበባ፡እሄዳለሁ።"),
    "amharic": ("እኔ ነገ ወደ አዲስ አበባ እሄዳለሁ።", "እኔ ዛሬ ወደ አዲስ አበባ እሄዳለሁ።"),
    "hindi": ("मैं कल अपने दोस्त से मिलने जाऊँगा।", "मैं आज अपने दोस्त से मिलने जाऊँगा।"),
    "pinyin": ("women mingtian qu Beijing kan pengyou.", "women jintian qu Beijing kan pengyou."),
    "code": ("Run pip install polyhead --upgrade 即可安装", "Run pip install polyhead --upgrade 即可更新"),
}
JA, KO = Writing(JAPANESE).tokenizer, Writing(KOREAN).tokenizer  # char, unless MeCab is installed


@pytest.mark.parametrize(
    ("text", "languages", "tokenizer"),
    [
        ("chinese", [None, "zh", "zho_simpl", "cmn_Hans", "zh-TW", "yue_Hant", "lzh", "tgt", "de", "th"], "zh"),
        ("code", ["zh", "zho_Hans"], "zh"),
        ("japanese", [None, "ja", "jpn_Jpan", "zh", "de"], JA),
        ("kanji", [None, "jpn"], JA),
        ("korean", [None, "ko", "kor_Hang"], KO),
        *((name, [None, "de", "zh"], "char") for name in ("thai", "lao", "khmer", "burmese", "yi")),
        ("tibetan", [None, "bo", "dzo_Tibt"], "char"),
        ("wordspace", [None, "am"], "intl"),
        ("amharic", [None, "am"], "13a"),
        ("hindi", [None, "hin_Deva"], "13a"),
        ("pinyin", [None, "zh-Latn", "zh", "th", "ja"], "13a"),
    ],
)
def test_bleu_has_the_tokenizer_of_the_script_whatever_the_code(text, languages, tokenizer):
    reference, hypothesis = TEXTS[text]
    expected = BLEU(tokenize=tokenizer).corpus_score([hypothesis], [[reference]]).score
    for language in languages:
        scores = Scorer([[reference]], language, ["bleu", "ter"]).summary([hypothesis])
        assert f"tok:{tokenizer}" in scores["signature"], language
        assert scores["bleu"] == pytest.approx(expected) and expected > 20 and 0 < scores["ter"] < 40
        assert (paper_bleu([hypothesis], [[reference]], language or "und") is None) == (tokenizer != "13a")


@pytest.mark.parametrize("tokenize", [None, "13a"])
@pytest.mark.parametrize("text", ["thai", "tibetan", "khmer"])
def test_ter_without_spaces_is_sacrebleus_on_characters(text, tokenize):
    reference, hypothesis = TEXTS[text]
    expected = TER().corpus_score([" ".join(hypothesis)], [[" ".join(reference)], [" ".join(reference[3:])]]).score
    scores = Scorer([[reference], [reference[3:]]], None, ["ter"], tokenize).summary([hypothesis])
    assert scores["ter"] == pytest.approx(expected) and "tok:char" in scores["ter_signature"]


@given(*[st.lists(st.sampled_from("abcde"), max_size=14)] * 2)
def test_the_quick_search_for_shifts_counts_sacrebleus_edits(tokens, reference):
    assert ter.edits(tokens, reference) == translation_edit_rate(tokens, reference)[0]


def test_it_does_so_too_where_the_best_alignment_leaves_sacrebleus_beam():
    for seed in range(3):
        reference = [str(number) for number in random.Random(seed).sample(range(500), 70)]
        tokens = [*reference[32:40], *reference[44:], *reference[40:44], *"x" * 32]
        assert ter.edits(tokens, reference) == translation_edit_rate(tokens, reference)[0]


@pytest.mark.parametrize(
    ("lines", "language", "tokenize", "warning"),
    [
        ([TEXTS["thai"][0]], "de", None, "not in the usual script of de, so BLEU's tokenizer is char"),
        ([TEXTS["pinyin"][0]], "zh", None, "not in the usual script of zh, so BLEU's tokenizer is 13a"),
        ([TEXTS["chinese"][0]], "zh", "13a", "13a does not split them. zh does"),
        ([TEXTS["thai"][0]], None, "zh", "zh does not split them. char does"),
        ([TEXTS["pinyin"][0]] * 9 + [TEXTS["thai"][0]], None, None, "of a script without spaces"),
        ([TEXTS["chinese"][0]], "zho_simpl", None, None),
        ([TEXTS["hindi"][0]], "hi", "char", None),
    ],
)
def test_a_tokenizer_that_may_not_fit_gets_a_warning(lines, language, tokenize, warning):
    warnings = Scorer([lines], language, ["bleu"], tokenize).warnings
    assert [warning in one for one in warnings] == [True] * bool(warning)


def test_a_segment_with_fewer_references_is_scored_on_those_that_it_has():
    rows, outputs = [["a b c d e", "a b", "a b c x y z w"], ["f g h i j k", "f g"]], ["a b c d", "f g h i x k"]
    expected = TER().corpus_score(outputs, [[rows[0][0], rows[1][0]], [rows[0][1], rows[1][1]], [rows[0][2], None]])
    scores = Scorer(in_columns(rows), "en", ["ter"]).summary(outputs)
    assert scores["ter"] == pytest.approx(expected.score) and "nrefs:var" in scores["ter_signature"]
