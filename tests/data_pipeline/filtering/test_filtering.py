"""`data.filter` on corpora whose noise is known."""

import random

import numpy as np
import pytest
from corpora import aligned, data_config, put

from polyhead.data_pipeline.filtering import scores
from polyhead.data_pipeline.filtering.alignment import posterior
from polyhead.data_pipeline.loading.dataset import Dataset
from polyhead.data_pipeline.prepare.preparation import Preparation
from polyhead.data_pipeline.prepare.summary import summary
from polyhead.data_pipeline.readers.generated import generate

CLEAN = list(dict(generate()["train"][:2600]).items())
FRENCH = "Aujourd'hui les enfants jouent dans le jardin pendant que leur mère prépare le déjeuner numéro {}."


def noisy(seed):
    """Exchange 30% of the targets among pairs of like length."""
    rows = sorted(random.Random(seed).sample(range(len(CLEAN)), 750), key=lambda row: len(CLEAN[row][1]))
    wrong = {row: CLEAN[other][1] for row, other in zip(rows, rows[1:] + rows[:1], strict=True)}
    return [(source, wrong.get(row, target)) for row, (source, target) in enumerate(CLEAN)]


def prepared(folder, pairs, name="shards", languages=("en", "de"), **keys):
    put(folder, aligned(pairs, "t", languages) | aligned([("Good day.", "Guten Tag.")], "v", languages))
    keys |= {"source_lang": languages[0], "target_lang": languages[1], "cache_dir": str(folder / "cache")}
    config = data_config(train=folder / "t", valid=folder / "v", dir=folder / name, filter=True, max_ratio=None, **keys)
    Preparation(config).run()
    return Dataset.open(config)


@pytest.mark.parametrize("sample", [200_000, 1500])
def test_mismatches_go_and_translations_stay_in_and_beyond_the_sample(tmp_path, monkeypatch, sample):
    monkeypatch.setattr(scores, "_SAMPLE", sample)
    pairs = noisy(sample)
    data = prepared(tmp_path, pairs)
    kept, good = set(data.pairs("train")), set(pairs) & set(CLEAN)
    assert len(kept & good) > 0.95 * len(good) and len(kept - good) < 0.1 * 750
    assert data.manifest.dropped == {"mismatched": len(pairs) - len(kept)}
    assert dict(data.manifest.filter_shares)[0.5] == pytest.approx(1 - len(kept) / len(pairs))
    assert [(pair[1:] in kept) for pair in data.manifest.borderline] == [False] * 3 + [True] * 3
    assert "filter      threshold 0.5" in "\n".join(summary(data.manifest, ""))


@pytest.mark.parametrize("language", ["de", "qaa"])
def test_another_language_goes_even_where_nobody_knows_the_right_one(tmp_path, language):
    letters = str.maketrans("aeinrst", "ouyklmp") if language == "qaa" else {}
    own = [(source, target.translate(letters)) for source, target in CLEAN]
    french = [(f"The children play in garden {n}.", FRENCH.format(n)) for n in range(200)]
    data = prepared(tmp_path, own + french, languages=("en", language))
    kept = set(data.pairs("train"))
    assert data.manifest.dropped["wrong language"] >= 200 and len(kept) > 0.99 * len(own) and kept <= set(own)


def test_another_threshold_uses_the_kept_scores_unless_they_are_damaged(tmp_path, monkeypatch):
    first = set(prepared(tmp_path, noisy(1)).pairs("train"))
    with monkeypatch.context() as patch:
        patch.delattr(scores, "_score")
        assert set(prepared(tmp_path, noisy(1), "strict", filter_threshold=0.999).pairs("train")) < first
    (path,) = tmp_path.glob("cache/filter/*.npz")
    path.write_bytes(path.read_bytes()[:500] + bytes(500) + path.read_bytes()[1000:])
    assert set(prepared(tmp_path, noisy(1), "again").pairs("train")) == first


def test_a_corpus_too_small_to_judge_is_kept_with_a_warning(tmp_path):
    data = prepared(tmp_path, noisy(1)[:300])
    assert data.manifest.splits["train"].pairs == 300 and "is not filtered" in " ".join(data.manifest.warnings)


def test_the_posterior_is_that_of_bayes_rule_with_the_true_share():
    draws = np.random.default_rng(0)
    x = np.concatenate([draws.normal(1.5, 1, 8000), draws.normal(-1.5, 1, 2000)])
    assert posterior(3 * x) == pytest.approx(1 / (1 + 0.25 * np.exp(-3 * x)), abs=0.02)
