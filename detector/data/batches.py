"""From a step's plan to tensors."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from detector.assign.positives import Assigner
from detector.boxes.padded import PaddedBoxes
from detector.data.augment.base import IGNORE, LABEL, Context, Sample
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
        rows = [sample.boxes * np.array([width, height, width, height, 1, 1], np.float32) for sample in samples]
        truth, regions = (_padded([own[own[:, IGNORE] == flag] for own in rows]) for flag in (0, 1))
        positives = self.assigner.positives(truth, self.spec.scales, height, width)
        return Piece(images, Targets(truth, regions.boxes, positives))


def augmented(
    samples: Samples, index: int, pipeline: Pipeline, size: tuple[int, int], letterbox: bool, rng: np.random.Generator
) -> Sample:
    context = Context(*size, letterbox, another=lambda: samples.get(int(rng.integers(len(samples))), rng))
    return pipeline(samples.get(index, rng), context, rng)


def _padded(rows: Sequence[np.ndarray]) -> PaddedBoxes:
    tensors = [torch.from_numpy(own).float() for own in rows]
    return PaddedBoxes.of([own[:, :4] for own in tensors], [own[:, LABEL].long() for own in tensors])
