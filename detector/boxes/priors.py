"""Priors, and how YOLOv3 encodes a box relative to one (Redmon and Farhadi, "YOLOv3", section 2.1)."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import torch
from torch import Tensor

from detector.boxes.anchors import Scale
from detector.boxes.iou import centre_and_size

MAX_LOG_SIZE = 8.0  # keeps exp and log finite: a box is at most 3,000 times larger or smaller than its anchor


class Priors(NamedTuple):
    """All P priors. A prior is one anchor in one cell. They are ordered by scale, row, column and anchor."""

    centres: Tensor  # [P, 2] the centre of the cell, in pixels
    anchors: Tensor  # [P, 2] width and height in pixels
    spans: Tensor  # [P, 1] width in pixels of the range that the predicted centre can reach

    @classmethod
    def of(cls, scales: Sequence[Scale], height: int, width: int, device: torch.device | None = None) -> Priors:
        """Return the priors of a network with these output layers, for an input of this size in pixels."""
        parts = []
        for scale in scales:
            rows, columns = (torch.arange(side // scale.stride, device=device) + 0.5 for side in (height, width))
            y, x = torch.meshgrid(rows * scale.stride, columns * scale.stride, indexing="ij")
            centres = torch.stack([x, y], dim=-1).reshape(-1, 1, 2)
            shapes = torch.tensor(
                [(*anchor, scale.stride * scale.scale_x_y) for anchor in scale.anchors], device=device
            )
            grid = [centres.expand(-1, len(scale.anchors), -1), shapes.expand(centres.shape[0], -1, -1)]
            parts.append(torch.cat(grid, dim=-1).flatten(0, 1))
        return cls(*torch.cat(parts).split([2, 2, 1], dim=-1))

    def take(self, indices: Tensor) -> Priors:
        """Return the priors at these indices."""
        return Priors(*(part[indices] for part in self))

    def boxes(self) -> Tensor:
        """Return [P, 4] xyxy pixels: each anchor, centred on its cell."""
        return _corners(self.centres, self.anchors)

    def decode(self, offsets: Tensor) -> Tensor:
        """Turn the network's [..., P, 4] outputs tx, ty, tw, th into xyxy pixels.

        The result is always fp32, since bf16 would be off by up to 4 pixels.
        """
        offsets = offsets.float()
        centres = self.centres + (offsets[..., :2].sigmoid() - 0.5) * self.spans
        return _corners(centres, self.anchors * offsets[..., 2:].clamp(-MAX_LOG_SIZE, MAX_LOG_SIZE).exp())

    def encode(self, boxes: Tensor) -> Tensor:
        """Turn [..., P, 4] xyxy pixels into the targets sigmoid(tx), sigmoid(ty), tw, th.

        The first two lie outside 0 to 1 if the prior cannot reach the box's centre.
        """
        centres, sizes = centre_and_size(boxes)
        log_sizes = (sizes / self.anchors).clamp(min=1e-9).log().clamp(-MAX_LOG_SIZE, MAX_LOG_SIZE)
        return torch.cat([(centres - self.centres) / self.spans + 0.5, log_sizes], dim=-1)


def _corners(centres: Tensor, sizes: Tensor) -> Tensor:
    return torch.cat([centres - sizes / 2, centres + sizes / 2], dim=-1)


# Training and inference share the cache, and autograd cannot use a tensor that was made in inference mode.
cached_priors = lru_cache(maxsize=64)(torch.inference_mode(False)(Priors.of))
