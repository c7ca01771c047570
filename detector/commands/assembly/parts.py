"""Builds the data module, the module and the callbacks from the config."""

import inspect
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import Callback, Trainer
from omegaconf import DictConfig
from torch import nn

from detector.acceleration.compiling import can_compile_for_gpu
from detector.commands.assembly.length import Length
from detector.commands.assembly.rules import RunConfig, is_long_enough_to_compile
from detector.commands.augmentation import pipelines
from detector.commands.config import instantiated, plain, typed
from detector.commands.config.building import target_of
from detector.data.loader import LoaderConfig
from detector.datasets.records import Dataset
from detector.errors import UserError
from detector.loss import YoloLoss, with_defaults
from detector.model.architectures import ModelConfig
from detector.model.checkpoint import read_checkpoint
from detector.settings import field_names, preset
from detector.training.callbacks import BestModel, History, TimeBudget
from detector.training.datamodule import DetectionDataModule
from detector.training.module import DetectorModule, syncs_batchnorm
from detector.training.schedules import OptimConfig
from detector.training.starting import Start


def make_datamodule(cfg: DictConfig, dataset: Dataset) -> DetectionDataModule:
    """Build the data module for a data set that has been read and split."""
    augment, final_augment = pipelines(cfg.augment)
    return DetectionDataModule(
        dataset,
        size=plain(cfg.size),
        letterbox=cfg.letterbox,
        tile=cfg.tile,
        augment=augment.transforms,
        final_augment=final_augment.transforms,
        assigner=instantiated(cfg.assigner, "assigner"),
        seed=typed(RunConfig, cfg).seed,
        **_given(cfg.data, LoaderConfig),
    )


def make_module(
    cfg: DictConfig, data: DetectionDataModule, resume_from: Path | None, device_type: str
) -> DetectorModule:
    """Build a new module, or one with the layers of the checkpoint that the trainer is going to restore."""
    run, model = typed(RunConfig, cfg), typed(ModelConfig, cfg.model, "model")
    options: dict[str, Any] = {"optim": _given(cfg.optim, OptimConfig), "freeze": run.freeze}
    options |= {"cuda_graphs": run.cuda_graphs, "int8_vit": run.int8_vit}
    options |= {"loss": _loss(cfg.loss), "sync_batchnorm": cfg.trainer.get("sync_batchnorm")}
    torch.default_generator.manual_seed(run.seed)
    if resume_from is None:
        files = {key: cfg[key] for key in ("weights", "cfg", "names")}
        return DetectorModule.for_data(data, vars(model), **files, device_type=device_type, **options)
    spec = read_checkpoint(resume_from, lazily=True)["spec"]
    start = Start.of(model, spec.get("backbone"), fine_tuning=bool(cfg.weights))
    module = DetectorModule(spec, **options | start.completed(options["optim"], run.freeze, device_type))
    data.spec = module.ema.spec
    return module


def make_callbacks(cfg: DictConfig) -> list[Callback]:
    """Build the entries of `callbacks`, and any in `trainer.callbacks`. An entry that is null or false is off."""
    nodes = {f"callbacks.{name}": node for name, node in (cfg.get("callbacks") or {}).items() if node}
    listed = plain(cfg.trainer.get("callbacks")) or []
    nodes |= {f"trainer.callbacks.{n}": node for n, node in enumerate(listed if isinstance(listed, list) else [listed])}
    callbacks = []
    for key, node in nodes.items():
        callbacks.append(callback := instantiated(node, key))
        if not isinstance(callback, Callback):
            raise UserError(f"{key} is a {type(callback).__name__}, which is not a lightning.pytorch Callback.")
    for name, kind in (("time_budget", TimeBudget), ("history", History), ("best_model", BestModel)):
        if not any(isinstance(callback, kind) for callback in callbacks):
            raise UserError(f"A run needs callbacks.{name}. Keep it, or name a subclass of {kind.__name__} there.")
    return callbacks


def find[T](kind: type[T], callbacks: list[Callback]) -> T:
    """Return the first callback of this class."""
    return next(callback for callback in callbacks if isinstance(callback, kind))


def should_compile(cfg: DictConfig, module: DetectorModule, length: Length, probe: Trainer) -> bool:
    """By default, compile only where that wins its time back: in a long run on a GPU, of blocks that it can fuse."""
    if cfg.compile is not None:
        return cfg.compile
    on_gpu = probe.strategy.root_device.type == "cuda"
    is_long = is_long_enough_to_compile(length.total_images, cfg.minutes)
    syncs = syncs_batchnorm(cfg.trainer.get("sync_batchnorm"), length.batch_size / probe.world_size, probe)
    return on_gpu and is_long and module.ema.backbone is None and not syncs and can_compile_for_gpu()


def is_pretrained(cfg: DictConfig) -> bool:
    """Return whether the backbone starts from trained weights."""
    return bool(cfg.weights or cfg.model.pretrained)


def _given(node: DictConfig, kind: type) -> dict[str, Any]:
    """Return the values that `node` has for a dataclass's fields, without those that are left to a rule."""
    return {key: plain(node[key]) for key in field_names(kind) if node.get(key) is not None}


def _loss(node: DictConfig) -> nn.Module | dict[str, Any]:
    """Build `loss._target_`. A user's class need not accept the built-in loss's keys, unless they were changed.

    For the built-in loss itself, return its keys, since the module chooses those that depend on the network.
    """
    target = target_of(keys := plain(node), "loss")
    if target is YoloLoss:
        return {key: value for key, value in keys.items() if key != "_target_"}
    keys, defaults = with_defaults(keys), with_defaults(preset("loss"))
    parameters = inspect.signature(target).parameters
    if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        unwanted = {key for key, value in defaults.items() if key not in parameters and keys.get(key) == value}
        keys = {key: value for key, value in keys.items() if key not in unwanted - {"_target_"}}
    loss = instantiated(keys, "loss")
    if not isinstance(loss, nn.Module):
        raise UserError(f"loss._target_ is a {type(loss).__name__}, which is not a torch.nn.Module.")
    return loss
