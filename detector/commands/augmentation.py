"""Builds the augmentation pipelines from the `augment.*` keys."""

import warnings

import albumentations as A
import numpy as np
from omegaconf import DictConfig

from detector.commands.config import instantiated, plain
from detector.data.augment.base import LABEL, ignored
from detector.data.augment.pipeline import Pipeline, Transform
from detector.data.batches import augmented
from detector.data.samples import Samples
from detector.datasets.records import Records
from detector.errors import UserError
from detector.model.spec import height_and_width


def pipelines(augment: DictConfig) -> tuple[Pipeline, Pipeline]:
    """Return the full pipeline, and the one for the end of training, which leaves out the `heavy` transforms."""
    full, light = [], []
    for name, node in plain(augment).items():
        key = f"augment.{name}"
        if not node:  # false, null or 0 turns a transform off
            continue
        if not isinstance(node, dict):
            raise UserError(f"{key} cannot be {node}. Set its probability with {key}.p=, or remove it with false.")
        heavy = node.pop("heavy", False)
        if heavy not in (True, False, None):
            raise UserError(f"{key}.heavy must be true or false, not {heavy}.")
        full.append(transform := _transform(node, key))
        if not heavy:
            light.append(transform)
    return Pipeline(full), Pipeline(light)


def _transform(node: dict[str, object], key: str) -> Transform:
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "Argument.* not valid")  # albumentations only warns of a misspelt argument
        transform = instantiated(node, key)
    if not isinstance(transform, A.BasicTransform | A.BaseCompose):
        raise UserError(f"{key}._target_ must be an albumentations transform, and {node['_target_']} is not one.")
    if not isinstance(transform.p, int | float) or not 0 <= transform.p <= 1:
        raise UserError(f"{key}.p must be a probability from 0 to 1, not {transform.p}.")
    return transform


def augmented_samples(cfg: DictConfig, records: Records, count: int) -> list[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Return `count` samples as training would see them: each as its image, [N, 4] xyxy pixels and [N] labels."""
    height, width = size = height_and_width(cfg.size if isinstance(cfg.size, int) else tuple(cfg.size))
    samples, pipeline, rng = Samples(records, 2 * max(size)), pipelines(cfg.augment)[0], np.random.default_rng(0)
    shown = []
    for index in np.resize(rng.permutation(len(samples)), count).tolist():
        image, rows = augmented(samples, index, pipeline, size, True, rng)
        rows = rows[~ignored(rows)]
        shown.append((image, rows[:, :4] * (width, height, width, height), rows[:, LABEL].astype(int)))
    return shown
