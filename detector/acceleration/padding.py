"""Pads a batch's targets to a few fixed shapes, which is what a CUDA graph needs. It changes no loss or gradient."""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

from detector.assign.positives import Positives
from detector.boxes.padded import NO_LABEL, PaddedBoxes
from detector.loss import Targets

HEADROOM = 1.25  # so that a slightly fuller batch does not need a new shape at once


class Padder:
    """Pads to capacities that are powers of two and only ever grow. A run therefore soon stops meeting new shapes."""

    def __init__(self) -> None:
        self.capacities = {"boxes": 16, "regions": 8, "positives": 256}

    def __call__(self, targets: Targets) -> Targets:
        """Return `targets` with empty boxes added, and with copies of the first positive whose weight is 0."""
        truth, regions, positives, _ = targets
        more_boxes = self._missing("boxes", truth.labels.shape[1])
        truth = PaddedBoxes(_with_rows(truth.boxes, more_boxes), F.pad(truth.labels, (0, more_boxes), value=NO_LABEL))
        regions = _with_rows(regions, self._missing("regions", regions.shape[1]))

        count = len(positives.prior)
        copies = self._missing("positives", count) if count else 0  # a batch of backgrounds has none to copy
        indices = torch.stack(list(positives))
        indices = torch.cat([indices, indices[:, :1].expand(-1, copies)], dim=1)
        weights = F.pad(regions.new_ones(count), (0, copies))
        return Targets(truth, regions, Positives(*indices), weights)

    def _missing(self, name: str, count: int) -> int:
        if count > self.capacities[name]:
            self.capacities[name] = 2 ** math.ceil(math.log2(HEADROOM * count))
        return self.capacities[name] - count


def _with_rows(boxes: Tensor, count: int) -> Tensor:
    return F.pad(boxes, (0, 0, 0, count))
