"""What an assigner hands to the loss."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from torch import Tensor

from detector.boxes.anchors import Scale
from detector.boxes.padded import PaddedBoxes


class Positives(NamedTuple):
    """Prior `prior[n]` of image `image[n]` answers for that image's box `box[n]`. No prior answers twice."""

    image: Tensor  # [N] int64
    prior: Tensor
    box: Tensor

    def lost(self, truth: PaddedBoxes) -> int:
        """How many boxes have no prior."""
        waiting = truth.valid
        waiting[self.image, self.box] = False
        return int(waiting.sum())


class Assigner(Protocol):
    def positives(self, truth: PaddedBoxes, scales: Sequence[Scale], height: int, width: int) -> Positives: ...
