"""Open the model that a command's keys name."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from omegaconf import DictConfig

from detector.commands.config import typed
from detector.errors import UserError
from detector.inference.detector import Detector
from detector.inference.loading import Loading, load


def loading_options(cfg: DictConfig) -> Loading:
    """Read the keys of conf/weights.yaml and conf/loading.yaml, and check them."""
    if cfg.weights is None:
        raise UserError("Name the model with weights=, such as weights=runs/train-1/best.ckpt.")
    return typed(Loading, cfg)


def load_detector(cfg: DictConfig, device: object = None) -> Detector:
    """Open the model that the keys of conf/weights.yaml and conf/loading.yaml describe.

    Args:
        cfg: the command's settings.
        device: takes the place of the key `device`, if it is given.
    """
    options = loading_options(cfg)
    if device is not None:
        options = replace(options, device=str(device))
    with _without_collection():
        return Detector(load(options))


@contextmanager
def _without_collection() -> Iterator[None]:
    """Pause the garbage collector, which would walk the million lasting objects that importing torch makes."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
