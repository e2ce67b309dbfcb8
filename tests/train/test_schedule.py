import pytest

from polyhead.launch.config import load_config


@pytest.mark.parametrize(("experiment", "width"), [("wmt14_en_de_base", 512), ("wmt14_en_de_big", 1024)])
@pytest.mark.parametrize("step", [1, 100, 4000, 4001, 100_000])
def test_the_default_schedule_is_the_papers(experiment, width, step):
    optim = load_config([f"experiment={experiment}"]).optim
    assert optim.learning_rate(step, 0.5, width) == pytest.approx(width**-0.5 * min(step**-0.5, step * 4000**-1.5))


def test_the_linear_schedule_fits_whichever_budget_is_further_along():
    config = load_config(["optim.lr=1", "optim.warmup_steps=10", "train.max_steps=1000", "train.max_minutes=10"])

    def rate(step, seconds):
        return config.optim.learning_rate(step + 1, config.train.budget_used(step, seconds), 128)

    assert [rate(4, 0), rate(300, 0), rate(700, 60), rate(50, 420), rate(50, 600)] == pytest.approx(
        [0.5, 1, 0.5, 0.5, 0]
    )
