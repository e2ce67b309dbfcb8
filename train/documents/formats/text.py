"""Translate a plain text as a document: its blank lines, indentation and line ends stay as they are."""

import re

from polyhead.train.documents.segments import Code, Translation, joined, masked


def translated(job: Translation) -> bytes:
    segment = masked(job.text(), re.compile(r"[\r\n]+"), lambda end: Code("break", end[0]))
    return joined(job.segments([segment])[0]).encode()
