"""The ground-truth boxes of a batch, as padded tensors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

NO_LABEL = -1


class PaddedBoxes(NamedTuple):
    """The boxes of B images. Each image's are padded to G with empty boxes, which overlap nothing."""

    boxes: Tensor  # [B, G, 4] xyxy pixels
    labels: Tensor  # [B, G] int64, NO_LABEL on padding

    @classmethod
    def of(cls, boxes: Sequence[Tensor], labels: Sequence[Tensor]) -> PaddedBoxes:
        """Pad a list of [N, 4] boxes and a list of [N] labels, which have one entry for each image."""
        padded_labels = pad_sequence(list(labels), batch_first=True, padding_value=NO_LABEL)
        return cls(pad_sequence(list(boxes), batch_first=True), padded_labels)

    @property
    def valid(self) -> Tensor:
        """[B, G] bool, which is false on the padding."""
        return self.labels != NO_LABEL

    def canonical_order(self) -> Tensor:
        """Return [B, G] indices that sort each image's boxes by (x1, y1, x2, y2, label).

        Ties are broken in this order, so that the order of the boxes in a label file changes nothing.
        """
        order = self.labels.argsort(dim=1, stable=True)
        for key in reversed(self.boxes.unbind(dim=-1)):
            order = order.gather(1, key.gather(1, order).argsort(dim=1, stable=True))
        return order

    def take(self, order: Tensor) -> PaddedBoxes:
        """Return each image's boxes in the order of the [B, G] indices."""
        return PaddedBoxes(torch.take_along_dim(self.boxes, order[..., None], 1), self.labels.gather(1, order))
