"""The rules that choose the GPUs, the batch and the learning rate together."""

import math
from unittest.mock import patch

import numpy as np
import pytest
import torch

from detector.cluster import Layout
from detector.commands.assembly import rules
from detector.commands.assembly.scaling import scaled_to_devices
from detector.commands.config import compose
from detector.commands.processes import Processes
from detector.commands.saved_config import write_config
from detector.datasets.reading import read_dataset
from detector.datasets.source import DataSource
from detector.training.module import SYNC_BATCHNORM_BELOW


@pytest.fixture(scope="module")
def choose(shapes):
    dataset = read_dataset(DataSource(shapes))
    train = dataset.splits["train"]

    def choose(images, gpus, keys="", layout=Layout(), resumed=None):  # noqa: B008
        dataset.splits["train"] = train.take(np.arange(images) % len(train))
        with (
            patch("detector.commands.processes.devices.best_device", return_value=torch.device("cuda")),
            patch("detector.commands.processes.devices.gpu_count", return_value=gpus),
        ):
            cfg = scaled_to_devices(
                compose("train", ["model=resnet18", *keys.split()]), dataset, resumed, Processes(layout)
            )
        return cfg.trainer.devices, cfg.batch_size, cfg.optim.lr, cfg.optim.thaw_steps, cfg.epochs

    return choose


@pytest.mark.parametrize(
    ("images", "gpus", "keys", "expected"),
    [
        (200, 8, "", (1, None, None, None, None)),
        (40_000, 1, "", (1, None, None, None, None)),
        (40_000, 8, "", (4, 128, 0.024, 100, 12)),
        (40_000, 2, "", (2, 64, 0.012 * math.sqrt(2), 200, 12)),
        (40_000, 8, "epochs=100", (8, 256, 0.024, 50, 100)),
        (40_000, 8, "minutes=2", (1, None, None, None, None)),
        (40_000, 8, "minutes=30 optim.lr=1e-3", (8, 256, 1e-3, 50, None)),
        (40_000, 8, "batch_size=8", (1, 8, None, None, None)),
        (40_000, 8, "+experiment=coco", (4, 64, 1e-3, None, 120)),
        (200, 8, "trainer.devices=2", (2, 32, 0.012, 400, 143)),
        (200, 8, "trainer.devices=[1,3] epochs=5", ([1, 3], 32, 0.012, 400, 5)),
        (200, 8, "trainer.devices=8 batch_size=8", (8, 8, None, None, None)),
        (200, 8, "trainer.accelerator=cpu trainer.devices=2", (2, None, None, None, None)),
    ],
)
def test_devices_batch_and_learning_rate_are_chosen_together(choose, images, gpus, keys, expected):
    assert choose(images, gpus, keys) == expected


@pytest.mark.parametrize(
    ("keys", "has_bf16", "expected"),
    [
        ("minutes=3", False, 4),
        ("minutes=3", True, None),
        ("minutes=4", False, None),
        ("minutes=3 batch_size=16", False, 16),
        ("minutes=3 model=dinov2_small", False, None),
        ("minutes=3 trainer.devices=2", False, None),
    ],
)
def test_a_short_run_on_a_slow_cpu_takes_small_batches(choose, keys, has_bf16, expected):
    with patch("detector.commands.assembly.scaling.cpu_has_bf16", return_value=has_bf16):
        assert choose(200, 0, f"trainer.accelerator=cpu {keys}")[1] == expected


def test_batches_stay_large_where_a_small_one_would_miss_most_classes(choose):
    with patch("detector.commands.assembly.scaling.cpu_has_bf16", return_value=False):
        for boxes, expected in ((49, None), (50, 4)):
            with patch("detector.commands.assembly.scaling.boxes_per_class", return_value=boxes):
                assert choose(200, 0, "trainer.accelerator=cpu minutes=3")[1] == expected


def test_the_batch_is_for_all_ranks_that_a_launcher_has_started(choose):
    assert choose(200, 8, "epochs=5", Layout("srun", nodes=2, per_node=4))[:2] == (4, 128)


def test_a_resumed_run_keeps_its_choices_as_far_as_the_machine_allows(choose, tmp_path):
    chosen = {"trainer.devices": 2, "batch_size": 64, "optim.lr": 0.017, "optim.thaw_steps": 200, "epochs": 12}
    write_config(compose("train", []), tmp_path, chosen)
    assert choose(40_000, 8, resumed=tmp_path) == (2, 64, 0.017, 200, 12)
    assert choose(40_000, 1, resumed=tmp_path) == (1, 64, 0.017, 200, 12)


@pytest.mark.parametrize("batch_size", [None, 8, 24, 40, 100])
@pytest.mark.parametrize("samples", [50, 20_000, 1_000_000])
def test_gpus_that_a_rule_chose_never_need_syncbatchnorm(samples, batch_size):
    for available in range(1, 17):
        gpus = rules.gpus_by_rule(available, samples, batch_size, 50 * samples, math.inf)
        batch = batch_size or rules.batch_size_by_rule(samples, gpus, is_timed=False, on_gpus=True)
        assert gpus == 1 or (gpus <= available and batch // gpus >= SYNC_BATCHNORM_BELOW)


def test_a_gpu_validates_coco_less_often_than_a_cpu_but_several_times():
    batches = 3700  # of 32 images, in an epoch
    assert rules.epochs_between_validations(batches, 12 * batches, 32, 5000) == 1
    assert rules.epochs_between_validations(batches, 12 * batches, 32, 5000, on_gpu=True) == 3
    assert rules.epochs_between_validations(batches, 120 * batches, 32, 5000, on_gpu=True) == 13
