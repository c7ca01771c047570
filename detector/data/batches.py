"""Turns the plan of a training batch into augmented images and their targets."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from detector.assign.positives import Assigner
from detector.boxes.padded import NO_LABEL, PaddedBoxes
from detector.data.augment.base import LABEL, Context, Sample, ignored
from detector.data.augment.pipeline import Pipeline
from detector.data.sampler import AUGMENT, WARP, BatchPlan
from detector.data.samples import Samples
from detector.data.warps import random_warp, warped_boxes
from detector.errors import UserError
from detector.loss import Targets
from detector.model.spec import ModelSpec


class MicroBatch(NamedTuple):
    """The images of one forward and backward pass."""

    images: Tensor  # [B, H, W, 3] uint8 RGB
    targets: Targets
    warps: Tensor | None = None  # [B, 2, 2] for the backbone's features; the targets have been warped already


class TrainBatch(NamedTuple):
    """One rank's shard of a batch. It has several micro-batches only if it would not fit in memory whole."""

    micro_batches: list[MicroBatch]
    counts: Tensor  # [2] float32: the positives, and the boxes that were left without a prior


@dataclass
class TrainBatches:
    """The data set that a `DataLoader` indexes with plans. Each item is a whole `TrainBatch`.

    Args:
        samples: The training images.
        spec: Gives the anchors, and says whether images are letterboxed.
        assigner: Chooses the positives.
        augment, final_augment: The augmentation before and during the final phase of training.
        seed: Seeds each sample's augmentation, together with its position.
        micro_batches: The number of parts to split a batch into.
        warp: The strength of the warps of a repeated batch; see data/warps.py. The final phase has none.
        remembered: How many of the latest new batches to keep, so that a repeat need not be augmented again.
    """

    samples: Samples
    spec: ModelSpec
    assigner: Assigner
    augment: Pipeline
    final_augment: Pipeline
    seed: int
    micro_batches: int = 1
    warp: float = 0.0
    remembered: int = 0
    _recent: dict[tuple[int, ...], list[Sample]] = field(default_factory=dict, init=False)

    def __getitem__(self, plan: BatchPlan) -> TrainBatch | UserError:
        try:
            samples = self._samples_of(plan)
        except UserError as error:
            return error  # `TrainLoader` raises it; raised in a worker, it would come back wrapped in a traceback
        count = min(self.micro_batches, len(samples))
        warps = self._warps(plan)
        parts = [self._collated(samples[n::count], warps[n::count]) for n in range(count)]
        positives = sum(len(part.targets.positives.prior) for part in parts)
        lost = sum(part.targets.positives.lost(part.targets.truth) for part in parts)
        return TrainBatch(parts, torch.tensor([positives, lost], dtype=torch.float32))

    def _samples_of(self, plan: BatchPlan) -> list[Sample]:
        key = (*plan.positions, plan.height, plan.width, plan.final_phase)
        samples = self._recent.get(key) or [self._augmented(plan, n) for n in range(len(plan.indices))]
        self._recent[key] = samples
        if len(self._recent) > self.remembered:
            del self._recent[next(iter(self._recent))]
        return samples

    def _augmented(self, plan: BatchPlan, n: int) -> Sample:
        rng = np.random.default_rng((self.seed, AUGMENT, plan.positions[n]))
        pipeline = self.final_augment if plan.final_phase else self.augment
        return augmented(self.samples, plan.indices[n], pipeline, (plan.height, plan.width), self.spec.letterbox, rng)

    def _warps(self, plan: BatchPlan) -> list[np.ndarray]:
        """Return a warp for each sample, or none at all."""
        if plan.repeat is None or plan.final_phase or not self.warp:
            return []
        generators = (np.random.default_rng((self.seed, WARP, plan.repeat, place)) for place in plan.positions)
        return [random_warp(self.warp, self.augment.mirrors, rng) for rng in generators]

    def _collated(self, samples: Sequence[Sample], warps: Sequence[np.ndarray]) -> MicroBatch:
        if warps:
            samples = [
                Sample(image, warped_boxes(boxes, warp)) for (image, boxes), warp in zip(samples, warps, strict=True)
            ]
        images = torch.from_numpy(np.stack([sample.image for sample in samples]))
        height, width = images.shape[1:3]
        rows = np.concatenate([sample.boxes for sample in samples]) * (width, height, width, height, 1, 1)
        owners = np.arange(len(samples)).repeat([len(sample.boxes) for sample in samples])
        is_ignored = ignored(rows)
        truth = _padded(rows[~is_ignored], owners[~is_ignored], len(samples))
        regions = _padded(rows[is_ignored], owners[is_ignored], len(samples))
        positives = self.assigner.positives(truth, self.spec.scales, height, width)
        targets = Targets(truth, regions.boxes, positives)
        return MicroBatch(images, targets, torch.from_numpy(np.stack(warps)) if warps else None)


def augmented(
    samples: Samples, index: int, pipeline: Pipeline, size: tuple[int, int], letterbox: bool, rng: np.random.Generator
) -> Sample:
    """Return sample `index` after `pipeline`, at `size` (height, width). A mosaic draws its other images at random."""
    context = Context(*size, letterbox, another=lambda: samples.get(int(rng.integers(len(samples))), rng))
    return pipeline(samples.get(index, rng), context, rng)


def _padded(rows: np.ndarray, owners: np.ndarray, images: int) -> PaddedBoxes:
    """Sort box rows into one padded list for each image. `owners` gives each row's image, in rising order."""
    places = np.arange(len(rows)) - np.searchsorted(owners, owners)
    shape = images, places.max(initial=-1) + 1
    boxes, labels = np.zeros((*shape, 4), np.float32), np.full(shape, NO_LABEL)
    boxes[owners, places], labels[owners, places] = rows[:, :4], rows[:, LABEL]
    return PaddedBoxes(torch.from_numpy(boxes), torch.from_numpy(labels))
