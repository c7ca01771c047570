from unittest.mock import patch

import pytest
import torch

from detector.training.clock import Clock
from detector.training.datamodule import workers_that_fit
from detector.training.optim import Average
from detector.training.trainer import make_trainer


def test_the_clock_follows_whichever_limit_comes_first_and_keeps_time_for_validation():
    clock = Clock(steps_per_epoch=2.5, total_steps=100, budget=60, step=10, seconds=25, reserve=10)
    assert (clock.progress(), clock.progress(step=80)) == (0.5, 0.8)
    assert [step for step in range(1, 11) if Clock(2.5, step=step).just_passed(1)] == [3, 5, 8, 10]


def test_the_average_weighs_new_weights_by_the_length_of_the_run():
    live, average = torch.nn.Linear(1, 1), Average(torch.nn.Linear(1, 1), share=0.1)
    live.weight.data.fill_(1)
    average.network.weight.zero_()
    average.update(live, step=120, last=False)  # 4 new steps against the 12 that the average spans
    assert average.network.weight.item() == pytest.approx(4 / 16)


def test_apples_gpu_is_chosen_where_there_is_one():
    with (
        patch("torch.cuda.is_available", return_value=False),
        patch("torch.backends.mps.is_available", return_value=True),
        patch("detector.training.trainer.Trainer") as trainer,
        patch("inspect.signature") as signature,
    ):
        signature.return_value.parameters = {"accelerator": None, "precision": None}
        make_trainer({"accelerator": "auto", "precision": "auto"})
    assert trainer.call_args.kwargs | {"accelerator": "mps", "precision": "32-true"} == trainer.call_args.kwargs


@pytest.mark.parametrize(("megabytes", "workers"), [(64, 6), (8, 0), (4096, 492)])
def test_workers_batches_fit_into_shared_memory(megabytes, workers):
    with patch("detector.training.datamodule.shared_memory", return_value=megabytes * 10**6):
        assert workers_that_fit(8 * 416 * 416 * 3, local_ranks=1) == workers
