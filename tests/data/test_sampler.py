from itertools import islice

import numpy as np
import pytest

from detector.data.sampler import PlanSampler, SizeSchedule

SIZES = SizeSchedule(416, 416, scales=(0.77, 1.46))


def plans(steps, **changes):
    options = {"length": 10, "batch_size": 4, "sizes": SIZES, "seed": 0, "progress": lambda step: 0} | changes
    return list(islice(PlanSampler(**options), steps))


def test_each_epoch_shows_every_sample_once_in_a_new_order():
    first, second = np.concatenate([plan.indices for plan in plans(5)]).reshape(2, 10)
    assert sorted(first) == sorted(second) == list(range(10))
    assert first.tolist() != second.tolist()


def test_ranks_share_out_the_same_batch_at_the_same_size():
    for whole, *shares in zip(plans(6), *(plans(6, rank=rank, world_size=3) for rank in range(3)), strict=True):
        joined = sorted(pair for share in shares for pair in zip(share.positions, share.indices, strict=True))
        assert joined == list(zip(whole.positions, whole.indices, strict=True))
        assert {(share.height, share.width) for share in shares} == {(whole.height, whole.width)}


def test_starting_later_gives_the_rest_of_the_stream():
    assert str(plans(4, first_batch=3)) == str(plans(7)[3:])


def test_sizes_cover_320_to_608_in_steps_of_32():
    assert {plan.height for plan in plans(200)} == set(range(320, 609, 32))
    assert SIZES.largest() == (608, 608)


def test_sizes_grow_and_end_at_the_nominal_one():
    sizes = SizeSchedule(256, 320, grow_from=0.5, final_fraction=0.2)
    assert [sizes.at(progress, 0.5) for progress in (0, 0.5, 0.9)] == [(128, 160), (192, 256), (256, 320)]
    assert [sizes.is_final(progress) for progress in (0.79, 0.81)] == [False, True]


def test_a_gpu_gets_few_sizes():
    few = SizeSchedule(416, 416, scales=(0.77, 1.46), most_sizes=4)
    assert {plan.height for plan in plans(100, sizes=few)} == {320, 416, 512, 608}
    growing = SizeSchedule(640, 640, grow_from=0.6, final_fraction=0.2, most_sizes=4)
    assert {growing.at(progress / 50, 0.5)[0] for progress in range(50)} == {384, 480, 544, 640}


def repeating(first_batch=0, **options):
    sizes = SizeSchedule(128, 128, grow_from=0.5, final_fraction=0.2)
    sampler = PlanSampler(50, 4, sizes, 0, lambda batch: batch / 120, first_batch=first_batch, **options)
    plans = islice(sampler, 120 - first_batch)
    return [(plan.positions.tolist(), plan.indices.tolist(), *plan[2:]) for plan in plans]


def test_repeats_are_recent_batches_of_the_same_phase():
    plans = repeating(repeats=3, window=5)
    new = [plan[:-1] for plan in plans[::3]]
    assert [plan[:2] for plan in new] == [plan[:2] for plan in repeating()[:40]]
    for number, (*plan, repeat) in enumerate(plans):
        assert repeat == (number if number % 3 else None)
        assert tuple(plan) in new[max(number // 3 - 4, 0) : number // 3 + 1]
        assert plan[-1] == (number >= 96)
    assert sum(plan[:-1] != new[number // 3] for number, plan in enumerate(plans)) > 30


@pytest.mark.parametrize("first_batch", [1, 3, 50, 98])
def test_repeats_carry_on_exactly_from_any_batch(first_batch):
    assert repeating(first_batch, repeats=3, window=5) == repeating(repeats=3, window=5)[first_batch:]
