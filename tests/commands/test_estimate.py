import pytest
from torch import nn

from detector.commands.assembly.estimate import Pace, thaw_factor


def test_one_off_costs_are_left_out_and_only_the_growing_part_is_scaled():
    pace = Pace()
    for work, stall in ((100, 90), (100, 5), (100, 0), (100, 0), (200, 30), (200, 0), (200, 0)):
        pace.add(work, fixed_seconds=0.1, growing_seconds=work / 1000 + stall)
    assert pace.seconds_for(batches=100, mean_work=400) == pytest.approx(1.03 * 100 * (0.1 + 0.4))


def test_the_thaw_adds_the_backbones_backward_pass():
    network = nn.Sequential(*(nn.Linear(3, 3) for _ in range(4)))
    network[0].requires_grad_(False)
    assert thaw_factor(network, {"1.weight", "2.weight"}) == pytest.approx((1 + 3 + 3 + 3) / (1 + 1 + 1 + 3))
