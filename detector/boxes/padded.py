"""The true boxes of a batch."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

NO_LABEL = -1


class PaddedBoxes(NamedTuple):
    """Each image's boxes, padded to one length with boxes of no area, which overlap nothing."""

    boxes: Tensor  # [B, G, 4] xyxy pixels
    labels: Tensor  # [B, G] int64, NO_LABEL on padding

    @classmethod
    def of(cls, boxes: Sequence[Tensor], labels: Sequence[Tensor]) -> PaddedBoxes:
        return cls(pad_sequence([*boxes], True), pad_sequence([*labels], True, NO_LABEL))

    @property
    def valid(self) -> Tensor:
        return self.labels != NO_LABEL

    def canonical_order(self) -> Tensor:
        """[B, G] indices that sort each image's boxes by (x1, y1, x2, y2, label), so that file order breaks no tie."""
        order = self.labels.argsort(dim=1, stable=True)
        for key in reversed(self.boxes.unbind(dim=-1)):
            order = order.gather(1, key.gather(1, order).argsort(dim=1, stable=True))
        return order

    def take(self, order: Tensor) -> PaddedBoxes:
        return PaddedBoxes(torch.take_along_dim(self.boxes, order[..., None], 1), self.labels.gather(1, order))
