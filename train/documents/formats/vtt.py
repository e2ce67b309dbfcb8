"""Translate WebVTT subtitles. The header, notes, styles, regions, identifiers and cue settings stay byte for byte."""

import re

from polyhead.data_pipeline.errors import InputError
from polyhead.train.documents.cues import Cue, translated_cues
from polyhead.train.documents.segments import Translation

_TIME = r"(?:(\d+):)?([0-5]\d):([0-5]\d\.\d{3})"
_TIMING = re.compile(rf"\s*{_TIME}\s*-->\s*{_TIME}(?:\s.*)?")


def translated(job: Translation) -> bytes:
    text, name = job.text(), job.file.name
    if not re.match(r"WEBVTT(\s|$)", text):
        raise InputError(f"{name} does not start with WEBVTT.")
    parts = re.split(r"(\n{2,}|\n$)", re.sub(r"\r\n?", "\n", text))  # Blocks and the gaps between them alternate.
    heads, cues = {}, []
    for place in range(0, len(parts), 2):
        lines = parts[place].split("\n")
        timed = [number for number, line in enumerate(lines) if "-->" in line]
        if not timed and (not place or not parts[place].strip() or re.match(r"(NOTE|STYLE|REGION)\b", lines[0])):
            continue
        if not place or timed not in ([0], [1]) or not (times := _TIMING.fullmatch(lines[timed[0]])):
            line = "".join(parts[:place]).count("\n") + 1
            raise InputError(
                f"{name}, line {line:,}: this is no WebVTT cue, with two times and a blank line before it."
            )
        start, end = (3600 * int(times[at] or 0) + 60 * int(times[at + 1]) + float(times[at + 2]) for at in (1, 4))
        heads[place] = lines[: timed[0] + 1]
        cues.append(Cue(start, end, lines[timed[0] + 1 :]))
    for (place, head), lines in zip(heads.items(), translated_cues(cues, job, escaped=True), strict=True):
        parts[place] = "\n".join([*head, *lines])
    if job.target_tag:
        parts[0] = re.sub(r"(?m)^Language: *\S+$", f"Language: {job.target_tag}", parts[0])
    return "".join(parts).replace("\n", "\r\n" if "\r\n" in text else "\n").encode()
