"""Zooms, shifts and mirrors feature maps. data/warps.py says why, and moves the boxes to match."""

import torch
from torch import Tensor


def warped(maps: Tensor, warps: Tensor) -> Tensor:
    """Move each point of [B, C, rows, columns] maps to `point * scale + offset`, and fill the rest with zeros.

    It interpolates linearly along each axis in turn.

    Args:
        maps: The features of B images.
        warps: [B, 2, 2] each image's x and y scales, and its x and y offsets as fractions of the map.
    """
    _, _, rows, columns = maps.shape
    x = maps.permute(0, 2, 3, 1)
    x = (_interpolation(rows, *warps[..., 1].T).to(x) @ x.flatten(2)).unflatten(2, (columns, -1))
    return (_interpolation(columns, *warps[..., 0].T).to(x)[:, None] @ x).permute(0, 3, 1, 2)


def _interpolation(cells: int, scales: Tensor, offsets: Tensor) -> Tensor:
    """Return [B, cells, cells]: along one axis, the weight of each old cell in each new one."""
    indices = torch.arange(cells, device=scales.device)
    sources = (indices + 0.5 - cells * offsets[:, None]) / scales[:, None] - 0.5
    is_inside = (sources >= -0.5) & (sources <= cells - 0.5)
    distances = (sources.clamp(0, cells - 1)[..., None] - indices).abs()
    return (1 - distances).relu() * is_inside[..., None]
