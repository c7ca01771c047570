"""From the config of `train` to a job."""

from pathlib import Path

import numpy as np
import torch
from omegaconf import DictConfig

from detector.boxes.anchors import fit_anchors
from detector.commands.augmentation import pipelines
from detector.commands.config import instantiated, typed
from detector.console import say, warn
from detector.data.framing import TOO_SMALL, input_shapes, too_small
from detector.datasets.records import Dataset, Records
from detector.datasets.splits import with_classes as records_with_classes
from detector.errors import UserError
from detector.inference.loading import Loading
from detector.loss import LossConfig, YoloLoss
from detector.model.architectures import ModelConfig, describe
from detector.model.checkpoint import load_network
from detector.model.finetune import class_changes, with_classes
from detector.model.network import Network
from detector.model.pretrained import start_backbone
from detector.model.spec import height_and_width
from detector.training.datamodule import LoaderConfig
from detector.training.job import Job
from detector.training.optim import OptimConfig, rates_by_rule
from detector.training.recipe import LoopLimits, Recipe

ANCHORS_PER_SCALE = 3


def make_job(cfg: DictConfig, dataset: Dataset, train: Records, val: Records, last: Path | None) -> Job:
    """`last` is the checkpoint to resume from, if there is one."""
    recipe, model = typed(Recipe, cfg), typed(ModelConfig, cfg.model, "model")
    pretrained, optim = bool(cfg.weights or model.pretrained), cfg.optim.copy()
    for key, value in rates_by_rule(model.width, pretrained, bool(cfg.weights)).items():
        optim[key] = value if optim[key] is None else optim[key]
    parts = {
        "limits": typed(LoopLimits, cfg.trainer, "trainer"),
        "loader": typed(LoaderConfig, cfg.data, "data"),
        "optim": typed(OptimConfig, optim, "optim"),
        "loss": YoloLoss(typed(LossConfig, cfg.loss, "loss")),
        "assigner": instantiated(cfg.assigner, "assigner"),
        "pipelines": pipelines(cfg.augment),
    }
    if train.ignore.all():
        raise UserError(
            f"The training images in {cfg.data.root} have no boxes. `detector inspect` shows what was read."
        )
    torch.default_generator.manual_seed(recipe.seed)
    if last:
        network = load_network(last)
        train, val = (records_with_classes(records, dataset.classes, network.spec.classes) for records in (train, val))
    else:
        network = _starting_network(cfg, model, dataset, train)
        _suggest_tiles(network, train)
    return Job(network, pretrained, train, val, recipe, **parts)


def _starting_network(cfg: DictConfig, model: ModelConfig, dataset: Dataset, train: Records) -> Network:
    options = typed(
        Loading, {**cfg, "weights": cfg.weights or ""}
    )  # size, letterbox and tile apply with no weights too
    if cfg.weights:
        trained = options.network()
        say(f"Fine-tuning {cfg.weights}. {class_changes(trained.spec.classes, dataset.classes)}")
        network = with_classes(trained, dataset.classes)
    else:
        sides = height_and_width(options.size or model.size)
        shapes = input_shapes(train, sides, options.tile, options.letterbox is not False) / max(sides)
        anchors = model.anchors or fit_anchors(shapes, ANCHORS_PER_SCALE * len(model.strides)).tolist()
        network = Network(describe(model, dataset.classes, options.size or model.size, anchors))
        say(start_backbone(network, model))
    network.spec = options.adjusted(network.spec)
    return network


def _suggest_tiles(network: Network, train: Records) -> None:
    spec = network.spec
    long_side = max(height_and_width(spec.size))
    small = too_small(input_shapes(train, height_and_width(spec.size), spec.tile, spec.letterbox)).mean()
    if small > 0.1 and not spec.tile and np.median(train.sizes.max(axis=1)) > 1.5 * long_side:
        warn(
            f"{small:.0%} of the boxes are under {TOO_SMALL} pixels at size {long_side}, too small to find. "
            f"Try tile={long_side}, which cuts the pictures up instead of shrinking them, or a larger size."
        )
