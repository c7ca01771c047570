"""Chooses the number of GPUs together with the batch size and the learning rate. rules.py has the rules themselves."""

import math
from pathlib import Path
from typing import Any

from omegaconf import DictConfig

from detector.cluster import Layout
from detector.commands.assembly import rules
from detector.commands.assembly.choosing import model_choices
from detector.commands.assembly.length import Length, is_length_left_open
from detector.commands.assembly.parts import is_pretrained
from detector.commands.config import typed
from detector.commands.processes import Devices, Processes
from detector.commands.saved_config import chosen_values, fill_open_keys, with_earlier_choices
from detector.console import say
from detector.data.samples import Samples
from detector.datasets.records import Dataset, Records
from detector.hardware import cpu_has_bf16
from detector.inference.loading import Loading
from detector.model.architectures import ModelConfig
from detector.settings import checked
from detector.training.choosing import boxes_per_class
from detector.training.starting import Start


def scaled_to_devices(asked: DictConfig, dataset: Dataset, resumed: Path | None, processes: Processes) -> DictConfig:
    """Return `asked` with its model, its devices and a recipe that suits them. Values that the user gave stay.

    Args:
        resumed: The folder of the run that is being resumed, if any. It keeps what was chosen when it began.
    """
    cfg = with_earlier_choices(asked, resumed) if resumed else asked.copy()
    fill_open_keys(cfg, processes.run_on_first(lambda: model_choices(cfg, dataset, is_resumed=resumed is not None)))
    fill_open_keys(cfg, processes.run_on_first(lambda: _choices(cfg, dataset, processes.layout, resumed)))
    cfg.trainer.num_nodes = processes.layout.nodes
    return cfg


def _choices(cfg: DictConfig, dataset: Dataset, layout: Layout, resumed: Path | None) -> dict[str, Any]:
    wanted = typed(Devices, cfg.trainer, "trainer")
    if wanted.device_type == "cuda":
        return _gpu_choices(cfg, dataset, layout, chosen_values(resumed).get("trainer.devices"))
    devices = len(wanted.indices(layout) or [0])
    choices = {"trainer.devices": devices}
    is_one_slow_cpu = wanted.device_type == "cpu" and devices * layout.nodes == 1 and not cpu_has_bf16()
    if is_one_slow_cpu and not resumed and _gains_from_small_batches(cfg, dataset.splits["train"]):
        choices["batch_size"] = rules.SHORT_RUN_BATCH
    return choices


def _gains_from_small_batches(cfg: DictConfig, train: Records) -> bool:
    """A short run needs more steps for a new neck behind a pretrained CNN, unless most batches would miss a class."""
    minutes, model = typed(rules.RunConfig, cfg).minutes, typed(ModelConfig, cfg.model, "model")
    start = Start.of(model, model.backbone, fine_tuning=bool(cfg.weights))
    is_short = minutes is not None and minutes <= rules.SHORT_RUN_MINUTES
    shows_the_classes = rules.SHORT_RUN_BATCH * boxes_per_class(train) >= len(train)
    return is_short and shows_the_classes and start.pretrained and not (start.fine_tuning or start.is_vit)


def _gpu_choices(cfg: DictConfig, dataset: Dataset, layout: Layout, devices_before: int | None) -> dict[str, Any]:
    wanted, run = typed(Devices, cfg.trainer, "trainer"), typed(rules.RunConfig, cfg)
    fixed = wanted.indices(layout)
    tile = checked(Loading, {"weights": "", "tile": cfg.tile}).tile
    samples, pretrained = len(Samples(dataset.splits["train"], long_side=1, tile=tile)), is_pretrained(cfg)
    on_one_gpu = Length.for_samples(cfg, samples, len(dataset.splits["val"]), 1, pretrained)
    if fixed:
        gpus = len(fixed)
    elif devices_before:
        gpus = min(devices_before, wanted.available)
    else:
        minutes = run.minutes or math.inf
        gpus = rules.gpus_by_rule(wanted.available, samples, run.batch_size, on_one_gpu.total_images, minutes)
    if not fixed and gpus < wanted.available:
        say(f"Using {gpus} of the {wanted.available} GPUs, which suits this run. trainer.devices= overrides that.")

    choices: dict[str, Any] = {"trainer.devices": gpus}
    if run.batch_size is None and (world_size := layout.nodes * gpus) > 1:
        batch_size = choices["batch_size"] = rules.batch_size_by_rule(samples, world_size, False, on_gpus=True)
        model = typed(ModelConfig, cfg.model, "model")
        optim = Start.of(model, model.backbone, fine_tuning=bool(cfg.weights)).optim()
        choices |= {f"optim.{key}": value for key, value in rules.optim_for_batch(optim, batch_size).items()}
        if is_length_left_open(run, on_one_gpu.loop):
            choices["epochs"] = rules.epochs_for_batch(int(on_one_gpu.epochs), samples, batch_size)
    return choices
