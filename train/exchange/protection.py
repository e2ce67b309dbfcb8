"""Give the export of a model that was trained with augmentation what it needs around it.

That is a file of patterns and word lists, and the part of the card's example that applies them.
"""

import json
from pathlib import Path

from polyhead.data_pipeline.robustness import normalisation, truecasing
from polyhead.data_pipeline.robustness.placeholders import OPEN_MARKS, WORD_MARKS
from polyhead.data_pipeline.robustness.spans import Spans
from polyhead.train.exchange.usage import parameters, signature
from polyhead.train.storage.model_folder import StoredModel

FILE = "protection.json"

ABOUT = (
    "The model reads control characters in place of numbers, URLs, placeholders and tags, and writes them where these "
    f"belong. `protect` makes that exchange by the patterns in `{FILE}`, and needs `pip install regex`.\n"
)

_CODE = '''

rules = json.loads(pathlib.Path("FILE").read_text("utf-8"))


def protect(text):
    """Return the model's input for a text, and the span that each mark in it stands for."""
    text = " ".join(unicodedata.normalize(rules["form"], regex.sub(rules["invisible"], r"\\1", text)).split())
    spans, words, pairs, closing = {}, [*rules["word_marks"]], [*rules["open_marks"]], {}

    def hide(found):
        mark, end = found[0], f"</{found['name']}>"
        if closing.get(mark):
            mark = closing[mark].pop()
        elif pairs and not (found["slash"] or found["empty"]) and end in text[found.end() :]:
            closing.setdefault(end, []).append(chr(ord(mark := pairs.pop(0)) + 1))
        elif words:
            mark = words.pop(0)
        return spans.setdefault(mark, found[0]) and mark

    text = regex.sub(rules["spans"], hide, text) if words else text
    # The marks of paired tags go before any space.
    return regex.sub("(?:^| )([\\x0e-\\x1b]+) ?", r"\\1 ", text).strip(" "), spans


def truecase(text):
    """Respell a text in capitals or title case in the way that takes the fewest subwords."""
    def usual(found):
        word = found[0].lower()
        word = rules["cased_words"].get(word) or min(word, word.capitalize(), found[0], key=lambda w: len(SPLIT(w)))
        return word if found.start() else word[0].upper() + word[1:]

    recased = regex.sub(rules["word"], usual, text)
    is_title = sum(word[0].isupper() for word in text.split()) > max(2, text.count(" ") / 2)
    is_shorter = len(SPLIT(recased)) <= rules["shorter"] * len(SPLIT(text))
    return recased if is_shorter and (is_title or text.isupper()) else text


def translate(texts, PARAMETERS):
    protected = [protect(text) for text in texts]
    inputs, results = [truecase(text) for text, _ in protected], []
    for original, (text, spans), read, output in zip(texts, protected, inputs, generate(inputs, ARGUMENTS)):
        output = output.replace("ß", "ẞ").upper() if text.isupper() and read != text else output
        output = regex.sub("([\\x0e\\x10\\x12\\x14\\x16\\x18\\x1a]+) ", r" \\1", output)  # These open a pair.
        output = regex.sub("[\\x01-\\x08\\x0e-\\x1b]", lambda found: spans.pop(found[0], ""), output)
        output = " ".join([output, *spans.values()])  # Any span that the model has lost goes last.
        results.append((output if regex.search(r"\\p{L}", text) else original).strip())
    return results
'''


def protected_usage(folder: Path, stored: StoredModel, usage: str) -> str:
    """Write the rules into `folder`, and return the card's example with `translate` wrapped in their use."""
    learnt, vocabulary = stored.metadata.protection, stored.vocabulary
    assert learnt
    rules = {
        "format": "protection",
        "version": 1,
        "form": normalisation.form_of(vocabulary.pieces()),
        "invisible": normalisation.INVISIBLE.pattern,
        "spans": Spans.of(vocabulary, learnt.translated_numbers).pattern.pattern,
        "word_marks": WORD_MARKS * learnt.placeholders,
        "open_marks": OPEN_MARKS * learnt.placeholders,
        "word": truecasing.WORD.pattern,
        "shorter": 1 - truecasing.SAVING,
        "cased_words": {word.lower(): word for word in learnt.cased_words},
    }
    (folder / FILE).write_text(json.dumps(rules, indent=1) + "\n")
    split = "source.encode" if "source.encode" in usage else "tokenizer.tokenize"
    code = (
        _CODE.replace("FILE", FILE).replace("SPLIT", split).replace("ARGUMENTS", ", ".join(parameters(stored.metadata)))
    )
    code = code.replace("PARAMETERS", signature(stored.metadata))
    imports = "import json\nimport pathlib\nimport unicodedata\n\nimport regex\n"
    return imports + usage.removeprefix("import json\nimport pathlib\n\n").replace(" translate(", " generate(") + code
