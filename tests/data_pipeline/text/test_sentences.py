"""The sample sentences are generated, and `¦` marks each boundary. Where it has no space, neither has the text."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from polyhead.data_pipeline.text import sentences


def check(language, text):
    assert sentences.split(text.replace("¦", ""), language) == [part.strip() for part in text.split("¦")]


@pytest.mark.parametrize(
    ("language", "text"),
    [
        ("en", "Two dogs play in the snow.¦ 3 men ride bikes.¦ It was years ago.¦ 2019 ended in 2020.¦ $5 is enough."),
        ("en", "I like it.¦ iPhones are good.¦ eBay sells them!¦ macOS runs?¦ npm is a tool.¦ von Neumann agreed."),
        ("en", "She works for Acme Inc.¦ The firm is in the U.S.¦ It opens at 9 a.m.¦ Tickets, maps etc.¦ Bob came."),
        ("en", "I don't.¦ Bob is at 20 °C.¦ Ann pressed Ctrl+S.¦ Tom met Jan.¦ Sue left.¦Then I slept."),
        ("en", "<b>Stop.</b>¦ It is so.[12]¦ **Go.**¦ (It is.)¦ Wait . . .¦ Yes?!¦ 2. Buy eggs."),
        ("en", "MR. SMITH RUNS.¦ A DOG SLEEPS."),
        ("en", "mr. smith runs.¦ a dog sleeps .¦ it snores"),
        ("de_DE", "Zwei Hunde sind da.¦ 3 Männer fahren Rad.¦ Er wurde 3.¦ Das war 2019.¦ 20 Leute kamen."),
        ("ht", "a. Li rete nan peyi a.¦ Chak moun vini."),
        ("fr", "Il dit : « Oui. »¦ Pourquoi ?¦ 3 hommes partent."),
        ("ru", "Это было в 2018 г.¦ Он ушёл.¦ Это я.¦ Нажмите ОК.¦ 3 человека пришли."),
        ("ur", "وہ گھر گیا۔¦ کیا تم آؤ گے؟¦ میں نے کھانا کھایا۔¦بارش ہو رہی ہے۔"),
        ("ar", "ذهب إلى البيت.¦ هل تأتي؟¦ 3 رجال وصلوا."),
        ("km", "គាត់ទៅផ្ទះ។¦ ខ្ញុំញ៉ាំបាយ\u200b ។\u200b¦ភ្លៀងធ្លាក់៕¦ ល្អ"),
        ("my", "မိုးရွာတယ်၊ သူ အိမ်ပြန်တယ်။¦ ကျွန်တော် ထမင်းစားတယ်။¦ကောင်းတယ်၊၊¦ ဟုတ်ကဲ့။"),
        ("hy", "Նա տուն գնաց։¦ Ժամը 15:00-ին եկա:¦ Ինչպե՞ս ես:¦ Նա գրեց CNN:¦ 3 մարդ եկավ։"),
        ("bo", "ང་འགྲོ་གི་ཡིན།¦ ཁོ་ཡོང་བ་དང་། མོ་བསྡད་འདུག¦ ཡག་པོ་རེད། །¦ཐུགས་རྗེ་ཆེ།"),
        ("am", "እሱ መጣ።¦ እኔ ሄድኩ፡፡¦ ዝናብ ዘነበ::¦ ደህና ነህ፧¦ አዎ።¦ጥሩ ነው።"),
        ("si", "ඔහු ගෙදර ගියේ ය.¦ එය හොඳ වේ.¦ මම පෙ.ව. 7 ට ආවෙමි.¦ වැස්ස ඇත."),
        ("lo", "ລາວກັບບ້ານແລ້ວ.¦ ຂ້ອຍກິນເຂົ້າຢູ່.¦ ຝົນຕົກບໍ່?¦ ດີ."),
        ("ka", "ის სახლში წავიდა.¦ მე მოვედი!¦ წვიმს?¦ კარგია."),
        ("el", "Τι κάνεις;¦ Είμαι καλά.¦ Πού είσαι\u037e¦ Εδώ."),
        ("hi", "वह घर गया।¦ मैं आया हूँ॥¦ यह अच्छा है.¦ बारिश हुई |¦ ठीक है।¦हाँ।"),
        ("bn", "সে বাড়ি গেল।¦ আমি এলাম৷¦ ভালো।"),
        ("ml", "അവൻ വീട്ടിൽ പോയി.¦ ഞാൻ വന്നു.¦ മഴ പെയ്യുന്നു."),
        ("ko", "그는 집에 갔다.¦ 네.¦ 3명이 왔다."),
        ("sat", "ᱤᱧ ᱥᱮᱱᱚᱜᱼᱟ᱾¦ ᱟᱢ ᱦᱤᱡᱩᱜ ᱢᱮ᱾"),
        ("th", "สวัสดีครับ¦ วันนี้อากาศดี ฝนไม่ตก"),
        ("ja", "「はい。」¦「いいえ。」¦とても良い。¦「行こう。」¦ところが雨だ．¦本当?¦はい｡¦終わり"),
        ("zh", '你好。¦“真的吗？”¦好!¦他说："走。"¦我们走了。¦"好。"'),
    ],
)
def test_each_script_ends_its_sentences_in_its_own_way(language, text):
    check(language, text)


@pytest.mark.parametrize(
    ("language", "text"),
    [
        ("ja", "「はい。」と彼は言った。"),
        ("ja", "「はい。そうです。」って言った。"),
        ("ja", "法律（以下「法」という。）の規定は３．５倍だ。"),
        ("zh", "“你好！”他笑着说。"),
        ("ko", '"네." 라고 그가 말했다.'),
        ("hi", "डॉ. शर्मा और प्रो. ए. पी. सिंह आए।"),
        ("mr", "श्री. पाटील आले."),
        ("ta", "திரு. குமார் வந்தார்."),
        ("bn", "ড. ইউনূস এলেন।"),
        ("ar", "وصل د. أحمد اليوم."),
        ("ur", "میں نے بی۔بی۔سی سنا۔"),
        ("th", "เขาพบดร. สมชายเมื่อ พ.ศ. 2562"),
        ("bo", "ང་འགྲོ་གི་ཡིན། ཞེས་བཤད།"),
        ("hy", "Նա ծնվել է 2005թ. մայիսին:"),
        ("en", "Acme Inc. Europe and Foo Ltd. Asia hired Bob Lee Jr. Associates at Mt. Fuji."),
        ("en", "See Fig. 3, No. 5, pp. 10 and vol. 2 of Jan. 5, e.g. The Times, at 3 p.m. Tuesday."),
        ("en", "It weighs approx. three lbs. and holds pens etc. for J.-P. Lee, Ph.D. at Yahoo! today."),
        ("en", '"Why?" he asked, and "Stop!" Tom said.'),
        ("en", "Open example.com/a?b=c or System.Out or v1.2.3 and see: this; That."),
        ("de", "Am 3. 10. 2020 kam er bspw. mit 3 Mio. Euro inkl. Steuern zum 25. Geburtstag."),
        ("hr", "Rođen je 5. svibnja 2018. godine."),
        ("ru", "«Почему?» — спросил А. С. Пушкин на ул. Ленина за 5 тыс. руб. в год."),
        ("es", "La Sra. García vive en EE. UU. desde el 50 a. C. aproximadamente."),
    ],
)
def test_quotations_abbreviations_and_addresses_stay_in_their_sentence(language, text):
    assert sentences.split(text, language) == [text]


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.text("aB3 .!?…\"'“”»)「」。好と।፡:;|።ག།աά\u0301\u200b\n") | st.text(), st.sampled_from(["en", "de", "", "?"]))
def test_no_text_disappears(text, language):
    parts = sentences.split(text, language)
    assert "".join("".join(parts).split()) == "".join(text.split())
    assert len(parts) == 1 or all(any(map(str.isalnum, part)) for part in parts)


@pytest.mark.parametrize("unit", ["a dog runs. ", "1. ", ". , ", "Mr. ", '好。"', "a"])
def test_a_line_is_read_a_fixed_number_of_times(unit, monkeypatch):
    """This counts the characters that the unbounded searches pass over, since a test cannot rely on a clock."""
    read = []

    class Counted:
        def __init__(self, pattern):
            self.pattern = pattern

        def search(self, text, start=0):
            found = self.pattern.search(text, start)
            read.append((found.end() if found else len(text)) - start)
            return found

    class Line(str):
        def islower(self):
            read.append(len(self))
            return super().islower()

    for name in ("_LETTER", "_WORD_START"):
        monkeypatch.setattr(sentences, name, Counted(getattr(sentences, name)))
    line = Line(unit * 1000 + "end")
    sentences.split(line, "en")
    assert len(line) <= sum(read) <= 4 * len(line)


@pytest.mark.parametrize(
    ("language", "parts", "between"),
    [
        ("th", ["ฝนตก", "ฉันอยู่บ้าน"], " "),
        ("", ["ฝนตก", "ฉันอยู่บ้าน"], " "),
        ("lo", ["ຝົນຕົກ", "ດີ"], " "),
        ("km", ["ល្អ។", "ភ្លៀងធ្លាក់។"], " "),
        ("my", ["ကောင်းတယ်။", "ဟုတ်ကဲ့။"], " "),
        ("ko", ["갔다.", "왔다."], " "),
        ("", ["好。", "OK"], ""),
        ("zh-Hans", ["好!", "走吧"], ""),
        ("ja", ["It is.", "So it is."], " "),
    ],
)
def test_only_chinese_and_japanese_are_joined_without_a_space(language, parts, between):
    assert sentences.join([parts[0], "", parts[1]], language) == between.join(parts)
