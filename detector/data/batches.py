"""From a step's plan to tensors."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from detector.assign.positives import Assigner
from detector.boxes.padded import NO_LABEL, PaddedBoxes
from detector.data.augment.base import LABEL, Context, Sample, ignored
from detector.data.augment.pipeline import Pipeline
from detector.data.sampler import AUGMENT, Plan
from detector.data.samples import Samples
from detector.errors import UserError
from detector.loss import Targets
from detector.model.spec import ModelSpec


class Piece(NamedTuple):
    """As many images as a device holds at once."""

    images: Tensor  # [B, H, W, 3] uint8 RGB
    targets: Targets


class Batch(NamedTuple):
    """One rank's share of a step. The gradients of its pieces add up."""

    pieces: list[Piece]
    lost: int  # boxes left with no prior


@dataclass
class Batches:
    """The data set that a `DataLoader` indexes with plans."""

    samples: Samples
    spec: ModelSpec
    assigner: Assigner
    full: Pipeline
    calm: Pipeline
    seed: int
    pieces: int = 1

    def __getitem__(self, plan: Plan) -> Batch | UserError:
        try:
            samples = [self._augmented(plan, n) for n in range(len(plan.indices))]
        except UserError as error:
            return error  # raised in a worker, it would come back wrapped in a traceback
        count = min(self.pieces, len(samples))
        pieces = [self._piece(samples[n::count]) for n in range(count)]
        return Batch(pieces, sum(piece.targets.positives.lost(piece.targets.truth) for piece in pieces))

    def _augmented(self, plan: Plan, n: int) -> Sample:
        rng = np.random.default_rng((self.seed, AUGMENT, plan.positions[n]))
        pipeline = self.calm if plan.calm else self.full
        return augmented(self.samples, plan.indices[n], pipeline, (plan.height, plan.width), self.spec.letterbox, rng)

    def _piece(self, samples: Sequence[Sample]) -> Piece:
        images = torch.from_numpy(np.stack([sample.image for sample in samples]))
        height, width = images.shape[1:3]
        rows = np.concatenate([sample.boxes for sample in samples]) * (width, height, width, height, 1, 1)
        owners = np.arange(len(samples)).repeat([len(sample.boxes) for sample in samples])
        truth, regions = (_padded(rows[kept], owners[kept], len(samples)) for kept in (~ignored(rows), ignored(rows)))
        positives = self.assigner.positives(truth, self.spec.scales, height, width)
        return Piece(images, Targets(truth, regions.boxes, positives))


def augmented(
    samples: Samples, index: int, pipeline: Pipeline, size: tuple[int, int], letterbox: bool, rng: np.random.Generator
) -> Sample:
    context = Context(*size, letterbox, another=lambda: samples.get(int(rng.integers(len(samples))), rng))
    return pipeline(samples.get(index, rng), context, rng)


def _padded(rows: np.ndarray, owners: np.ndarray, images: int) -> PaddedBoxes:
    """`owners` gives each row's image, in rising order."""
    places = np.arange(len(rows)) - np.searchsorted(owners, owners)
    shape = images, places.max(initial=-1) + 1
    boxes, labels = np.zeros((*shape, 4), np.float32), np.full(shape, NO_LABEL)
    boxes[owners, places], labels[owners, places] = rows[:, :4], rows[:, LABEL]
    return PaddedBoxes(torch.from_numpy(boxes), torch.from_numpy(labels))
