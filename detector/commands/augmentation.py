"""From the `augment.*` keys to pipelines."""

import warnings

import numpy as np
from omegaconf import DictConfig

from detector.commands.config import instantiated
from detector.data.augment.base import LABEL, ignored
from detector.data.augment.pipeline import Pipeline
from detector.data.batches import augmented
from detector.data.samples import Samples
from detector.datasets.records import Records
from detector.model.spec import height_and_width


def pipelines(augment: DictConfig) -> tuple[Pipeline, Pipeline]:
    """The full pipeline, and the calm one without the heavy transforms."""
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "Argument.* not valid")  # albumentations only warns of a misspelt argument
        steps = [
            (instantiated({k: v for k, v in node.items() if k != "heavy"}, f"augment.{name!s}"), node.get("heavy"))
            for name, node in augment.items()
            if isinstance(node, DictConfig)  # augment.NAME=false turns one off too
        ]
    return Pipeline([step for step, _ in steps]), Pipeline([step for step, heavy in steps if not heavy])


def augmented_samples(cfg: DictConfig, records: Records, count: int) -> list[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Image, xyxy boxes and labels of `count` samples, as training would see them."""
    height, width = size = height_and_width(cfg.size if isinstance(cfg.size, int) else tuple(cfg.size))
    samples, pipeline, rng = Samples(records, 2 * max(size)), pipelines(cfg.augment)[0], np.random.default_rng(0)
    shown = []
    for index in np.resize(rng.permutation(len(samples)), count).tolist():
        image, rows = augmented(samples, index, pipeline, size, True, rng)
        rows = rows[~ignored(rows)]
        shown.append((image, rows[:, :4] * (width, height, width, height), rows[:, LABEL].astype(int)))
    return shown
