"""Intersection over union (IoU) and its variants, for xyxy boxes.

The `pairwise_` functions compare every box with every other, and have no gradient. The `matched_` functions compare
boxes row by row, and are differentiable.
"""

import math

import torch
from torch import Tensor

EPS = 1e-7


def area(boxes: Tensor) -> Tensor:
    """Return the [...] areas of [..., 4] boxes."""
    return (boxes[..., 2] - boxes[..., 0]) * (boxes[..., 3] - boxes[..., 1])


def centre_and_size(boxes: Tensor) -> tuple[Tensor, Tensor]:
    """Return the [..., 2] centres and the [..., 2] widths and heights of [..., 4] boxes."""
    return (boxes[..., :2] + boxes[..., 2:]) / 2, boxes[..., 2:] - boxes[..., :2]


def _intersection(a: Tensor, b: Tensor) -> Tensor:
    """Return the [...] areas of intersection of two [..., 4] tensors that broadcast."""
    # Working on one coordinate at a time, in place, avoids [..., 2] temporaries and keeps memory access contiguous.
    ax1, ay1, ax2, ay2 = a.movedim(-1, 0).contiguous()
    bx1, by1, bx2, by2 = b.movedim(-1, 0).contiguous()
    width = torch.minimum(ax2, bx2).sub_(torch.maximum(ax1, bx1)).clamp_(min=0)
    return width.mul_(torch.minimum(ay2, by2).sub_(torch.maximum(ay1, by1)).clamp_(min=0))


@torch.no_grad()
def broadcast_iou(a: Tensor, b: Tensor) -> Tensor:
    """Return the [...] IoUs of two [..., 4] tensors that broadcast, with no gradient. An empty box gives 0."""
    intersection = _intersection(a, b)
    return intersection.div_((area(a) + area(b)).sub_(intersection).clamp_(min=EPS))


def pairwise_iou(a: Tensor, b: Tensor) -> Tensor:
    """Return the [..., N, M] IoUs of [..., N, 4] and [..., M, 4] boxes."""
    return broadcast_iou(a.unsqueeze(-2), b.unsqueeze(-3))


@torch.no_grad()
def pairwise_iof(a: Tensor, b: Tensor) -> Tensor:
    """Return [..., N, M]: the fraction of each of the N boxes in `a` that lies inside each of the M in `b`."""
    return _intersection(a.unsqueeze(-2), b.unsqueeze(-3)).div_(area(a).clamp(min=EPS).unsqueeze(-1))


def _matched_iou_and_union(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    sides = (torch.minimum(a[..., 2:], b[..., 2:]) - torch.maximum(a[..., :2], b[..., :2])).clamp(min=0)
    intersection = sides[..., 0] * sides[..., 1]
    union = area(a) + area(b) - intersection
    return intersection / (union + EPS), union


def _enclosing_box(a: Tensor, b: Tensor) -> Tensor:
    return torch.cat([torch.minimum(a[..., :2], b[..., :2]), torch.maximum(a[..., 2:], b[..., 2:])], dim=-1)


def matched_iou(a: Tensor, b: Tensor) -> Tensor:
    """Return the [...] IoUs of two [..., 4] tensors, row by row."""
    return _matched_iou_and_union(a, b)[0]


def matched_giou(a: Tensor, b: Tensor) -> Tensor:
    """Return the [...] GIoUs of two [..., 4] tensors (Rezatofighi et al., "Generalized Intersection over Union").

    GIoU is the IoU minus the fraction of the smallest enclosing box that neither box covers.
    """
    iou, union = _matched_iou_and_union(a, b)
    enclosing = area(_enclosing_box(a, b))
    return iou - (enclosing - union) / (enclosing + EPS)


def _distance_penalty(a: Tensor, b: Tensor) -> Tensor:
    diagonal = centre_and_size(_enclosing_box(a, b))[1].square().sum(dim=-1)
    return (centre_and_size(a)[0] - centre_and_size(b)[0]).square().sum(dim=-1) / (diagonal + EPS)


def matched_diou(a: Tensor, b: Tensor) -> Tensor:
    """Return the [...] DIoUs of two [..., 4] tensors (Zheng et al., "Distance-IoU Loss").

    DIoU is the IoU minus the squared distance between the centres, divided by the enclosing box's squared diagonal.
    """
    return matched_iou(a, b) - _distance_penalty(a, b)


def matched_ciou(a: Tensor, b: Tensor) -> Tensor:
    """Return the [...] CIoUs of two [..., 4] tensors (Zheng et al., "Distance-IoU Loss").

    CIoU is the DIoU minus a penalty for different aspect ratios. The weight of that penalty has no gradient.
    """
    iou = matched_iou(a, b)
    mismatch = (2 / math.pi * (_diagonal_angle(a) - _diagonal_angle(b))).square()
    weight = (mismatch / (1 - iou + mismatch + EPS)).detach()
    return iou - _distance_penalty(a, b) - weight * mismatch


def _diagonal_angle(boxes: Tensor) -> Tensor:
    width, height = centre_and_size(boxes)[1].unbind(dim=-1)
    return torch.atan2(width, height + EPS)
