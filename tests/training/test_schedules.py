import pytest

from detector.settings import preset
from detector.training.schedules import OptimConfig, Progress

OPTIM = OptimConfig(**preset("optim") | {"lr": 1.0, "backbone_share": 0.1, "thaw_steps": 100})


def test_progress_follows_whichever_limit_comes_first():
    progress = Progress(total_steps=100, seconds=25, time_limit=50)
    assert [progress.at(step) for step in (10, 80, 120)] == [0.5, 0.8, 1]
    assert Progress().at(10**6) == 0


@pytest.mark.parametrize(
    ("step", "neck", "backbone"),
    [
        (0, 1 / 11, 0),  # the warm-up has 10 steps
        (10, 1, 0),
        (100, 1, 0),  # the thaw begins, and takes a fifth as long as the wait
        (110, 1, 0.05),
        (400, 1, 0.1),  # the decay takes the final 60%
        (700, 0.5, 0.05),
        (1000, 0.01, 0.001),
    ],
)
def test_the_learning_rates_of_a_run_of_1000_steps(step, neck, backbone):
    assert (OPTIM.neck_lr(step, step / 1000), OPTIM.backbone_lr(step, step / 1000)) == pytest.approx((neck, backbone))


def test_a_short_run_still_warms_up_and_thaws():
    assert OPTIM.neck_lr(step=2, progress=0.1) == 1
    assert OPTIM.backbone_lr(step=7, progress=0.35) == 0
    assert OPTIM.backbone_lr(step=8, progress=0.385) == pytest.approx(0.05)
