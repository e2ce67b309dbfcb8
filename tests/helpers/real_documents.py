"""Translate real documents, and check the results with other tools than ours.

    python tests/helpers/real_documents.py MODEL FILE...

MODEL is from English to German. Each file is translated by it, and by a model that copies. A compiled catalogue, `.mo`,
is first turned into an empty `.po` by gettext's tools, with the format flags that its own translations obey.
"""

import logging
import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

import polib
from lxml import etree, html
from markdown_it import MarkdownIt

from polyhead.data_pipeline.inputs.file import File
from polyhead.train import Translator
from polyhead.train.documents import format_of, translate_document

DIRECTIVE = re.compile(r"%[-#0-9.*]*[lz]*[sduxc]")


def emptied(path):
    catalogue = polib.pofile(subprocess.run(["msgunfmt", path], capture_output=True, check=True).stdout.decode())
    for entry in catalogue:
        texts = [entry.msgid, entry.msgstr or entry.msgstr_plural[0]]
        is_plain = "%" not in DIRECTIVE.sub("", entry.msgid + entry.msgid_plural).replace("%%", "")
        if is_plain and DIRECTIVE.search(entry.msgid) and len({tuple(DIRECTIVE.findall(text)) for text in texts}) == 1:
            entry.flags = ["c-format"]
        entry.msgstr, entry.msgstr_plural = "", dict.fromkeys(entry.msgstr_plural, "")
    catalogue.metadata["Content-Type"] = "text/plain; charset=UTF-8"
    return str(catalogue).encode()


def elements(tree):
    return Counter((e.tag, e.get("id"), e.get("href"), e.get("src")) for e in tree.iter() if isinstance(e.tag, str))


def problem(kind, source, output, is_copy):
    if kind == "po":
        checked = subprocess.run(["msgfmt", "-cf", "-o/dev/null", "-"], input=output, capture_output=True, check=False)
        differing = [e.msgid for e in polib.pofile(output.decode()) if is_copy and e.msgid != (e.msgstr or e.msgid)]
        return checked.stderr.decode()[-300:] if checked.returncode else differing[:1]
    if kind == "xliff":
        pairs = [(t.getprevious(), t) for t in etree.fromstring(output).iter("{*}target") if t.get("state-qualifier")]
        for one, other in pairs:
            if sum(map(elements, one), Counter()) != sum(map(elements, other), Counter()):
                return f"other codes in line {one.sourceline}"
            if is_copy and [*one.itertext()] != [*other.itertext()]:
                return f"other text in line {one.sourceline}"
        return None if pairs else "nothing was translated"
    trees = [
        html.fromstring(MarkdownIt().enable("table").render(t.decode()) if kind != "html" else t)
        for t in (source, output)
    ]
    if is_copy and trees[0].text_content() != trees[1].text_content():
        return "other text"
    return elements(trees[0]) != elements(trees[1]) and (elements(trees[0]) - elements(trees[1]), "other elements")


def main(model, *names):
    logging.disable(logging.WARNING)
    models, outcomes = {"copy": list, "model": Translator.load(model).translate}, Counter()
    for path in map(Path, names):
        source, kind = (emptied(path), "po") if path.suffix == ".mo" else (path.read_bytes(), format_of(path.name))
        if kind == "xliff":  # Its own translations are into another language.
            source = re.sub(rb"<target\b.*?</target>| target-language=\"[^\"]*\"", b"", source, flags=re.S)
        for name, translate in models.items():
            output = translate_document(File.of_bytes(source, path.name), kind, translate, ("en", "de"))
            if found := problem(kind, source, output, name == "copy"):
                print(path, name, found)
            outcomes[kind, name, "wrong" if found else "right"] += 1
    print(*(f"{' '.join(key)}: {count}" for key, count in sorted(outcomes.items())), sep="\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
