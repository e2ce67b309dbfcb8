"""Data that release b2dcdea prepared is prepared alike again. The expected values are what that release gave."""

from polyhead.data_pipeline.text import first_edition
from polyhead.launch.config import load_config

TEXT = "Two dogs play. 3 men ride. iPhones ring. Acme Inc. Europe sells. वह गया। मैं आया।"
RELEASED = ["Two dogs play. 3 men ride. iPhones ring.", "Acme Inc.", "Europe sells.", "वह गया।", "मैं आया।"]


def editions(folder, experiment, text, *overrides):
    """Return the data's config as it is for a run of the release, and for a new one."""
    (folder / "a.txt").write_text(text + "\n")
    config = load_config([f"experiment={experiment}", f"data.train={folder / 'a.txt'}", *overrides]).data
    return config.in_edition_of({}), config


def test_released_passages_keep_their_sentences(tmp_path):
    old, new = editions(tmp_path, "bert", TEXT)
    assert list(old.texts()) == first_edition.split(TEXT) == RELEASED
    assert list(new.texts())[:4] == ["Two dogs play.", "3 men ride.", "iPhones ring.", "Acme Inc. Europe sells."]


def test_released_corrections_keep_their_noise(tmp_path):
    clean = "वह किताबें पढ़ती है और पानी पीती है"
    old, new = (
        [
            source
            for _, pairs in config.groups(config.corpus(config.corpora("train")[0], "train"))
            for source, _ in pairs
        ]
        for config in editions(tmp_path, "grammar_correction", clean, "data.noise=0.5", "data.noise_seed=0")
    )
    assert old == [
        "वह the किताबें पढ़ती है और पानी पीती है",
        "वह किताबें पढ़ती पढ़ती है और पानी पीती है",
        "वह किताबें पढ़ती है और पानी पीती है",
        "वह किताबें पढ़ती है और पानी पीती है",
    ]
    assert new != old
