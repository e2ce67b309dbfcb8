"""Translate SubRip subtitles. Their numbers and times stay as they are."""

from polyhead.data_pipeline.errors import InputError
from polyhead.data_pipeline.imports import require
from polyhead.train.documents.cues import Cue, translated_cues
from polyhead.train.documents.segments import Translation


def translated(job: Translation) -> bytes:
    srt, text = require("srt", "documents"), job.text()
    try:
        subtitles = list(srt.parse(text))
    except srt.SRTParseError as error:
        line = text.count("\n", 0, error.expected_start) + 1
        raise InputError(
            f"{job.file.name}, line {line:,}: this is no SubRip cue, with a number and two times."
        ) from None
    except (ValueError, OverflowError):
        raise InputError(f"{job.file.name} has a cue whose times cannot be read.") from None
    for subtitle in subtitles:  # The library takes a cue whose times are damaged for more text of the one before.
        if "-->" in subtitle.content:
            raise InputError(f"{job.file.name}: the cue after number {subtitle.index} has damaged times.")
    cues = [
        Cue(s.start.total_seconds(), s.end.total_seconds(), [*filter(None, s.content.split("\n"))]) for s in subtitles
    ]
    for subtitle, lines in zip(subtitles, translated_cues(cues, job, escaped=False), strict=True):
        subtitle.content = "\n".join(lines).replace("-->", "->")
    return str(srt.compose(subtitles, reindex=False, eol="\r\n" if "\r\n" in text else "\n")).encode()
