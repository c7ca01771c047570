"""The interface between an assigner and the loss."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from torch import Tensor

from detector.boxes.anchors import Scale
from detector.boxes.padded import PaddedBoxes


class Positives(NamedTuple):
    """The N positive priors of a batch.

    Prior `prior[n]` of image `image[n]` is trained to predict that image's box `box[n]`. No prior has two boxes.
    """

    image: Tensor  # [N] int64
    prior: Tensor
    box: Tensor

    def lost(self, truth: PaddedBoxes) -> int:
        """Return the number of ground-truth boxes that have no prior."""
        unassigned = truth.valid
        unassigned[self.image, self.box] = False
        return int(unassigned.sum())


class Assigner(Protocol):
    """What the `assigner` group of the config builds."""

    def positives(self, truth: PaddedBoxes, scales: Sequence[Scale], height: int, width: int) -> Positives:
        """Choose the positive priors of a batch.

        Args:
            truth: The batch's ground-truth boxes, in pixels of the input.
            scales: The network's output layers.
            height, width: The size of the input in pixels.
        """
        ...
