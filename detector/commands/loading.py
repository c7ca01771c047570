"""Opening the model that a command's keys name."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from omegaconf import DictConfig

from detector.commands.config import typed
from detector.errors import UserError
from detector.inference.detector import Detector
from detector.inference.loading import Loading


def loading_options(cfg: DictConfig) -> Loading:
    if cfg.weights is None:
        raise UserError("Name the model with weights=, such as weights=runs/train-1/best.ckpt.")
    return typed(Loading, cfg)


def load_detector(cfg: DictConfig, device: object = None, optimised: bool = True) -> Detector:
    """The keys are those of conf/weights.yaml and conf/loading.yaml; `device` takes the place of the key.

    Args:
        optimised: settle on the fastest runtime at once, so that no result depends on the number of pictures.
    """
    options = loading_options(cfg)
    with _without_collection():
        return Detector.open(options if device is None else replace(options, device=str(device)), optimised)


@contextmanager
def _without_collection() -> Iterator[None]:
    """Importing torch and timm makes a million objects that live to the end. Spare the collector walking them."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
