"""Settings for a chain of toy runs."""

from support import toy_overrides

from polyhead.data_pipeline.readers.generated import generate

GERMAN = [target for _, target in generate()["train"][1000:1060]]


def settings(folder):
    """Back-translation whose backward model trains just long enough to end some of its sentences."""
    (folder / "mono.de").write_text("".join(line + "\n" for line in GERMAN))
    kept = [one for one in toy_overrides(folder) if not one.startswith(("data.dir", "train.max_steps"))]
    return [*kept, "train.max_steps=40", f"data.monolingual.target={folder / 'mono.de'}"]
