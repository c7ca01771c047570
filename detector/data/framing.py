"""The sizes that objects have once their images are resized to the network's input."""

import numpy as np

from detector.console import warn
from detector.datasets.records import Records
from detector.model.spec import ModelSpec, height_and_width

TOO_SMALL = 4  # pixels on a box's shorter side: half a cell of the finest grid


def seen_sizes(records: Records, tile: int | None) -> np.ndarray:
    """Return the [I, 2] width and height of what the network sees at once: each image, or one `tile` of it."""
    return records.sizes.clip(max=tile) if tile else records.sizes


def input_shapes(
    records: Records, input_size: tuple[int, int], tile: int | None = None, letterbox: bool = True
) -> np.ndarray:
    """Return the [N, 2] width and height, in input pixels, of each box that is not ignored.

    Args:
        records: The split.
        input_size: The height and width of the network's input.
        tile: The side of the tiles that images are cut into, if they are.
        letterbox: Whether resizing keeps the aspect ratio.
    """
    height, width = input_size
    zooms = np.array([width, height]) / seen_sizes(records, tile)
    if letterbox:
        zooms = zooms.min(axis=1, keepdims=True)
    boxes_per_image = np.diff(records.starts)
    shapes = (records.boxes[:, 2:] - records.boxes[:, :2]) * zooms.repeat(boxes_per_image, axis=0)
    return shapes[~records.ignore].clip(max=(width, height))


def too_small(shapes: np.ndarray) -> np.ndarray:
    """Return [N] bool: which of the [N, 2] `input_shapes` are too small to be detected."""
    return shapes.min(axis=1) < TOO_SMALL


def are_worth_tiling(records: Records, tile: int) -> bool:
    """Return whether a typical image is clearly larger than one tile."""
    return bool(np.median(records.sizes.max(axis=1)) >= 1.5 * tile)


def suggest_tiles(spec: ModelSpec, train: Records) -> None:
    """Warn if shrinking large images to the input size makes many of their objects too small to find."""
    sides = height_and_width(spec.size)
    small = too_small(input_shapes(train, sides, spec.tile, spec.letterbox)).mean()
    if small > 0.1 and not spec.tile and are_worth_tiling(train, max(sides)):
        warn(
            f"{small:.0%} of the boxes are under {TOO_SMALL} pixels at size {max(sides)}, too small to find. "
            f"Try tile={max(sides)}, which cuts the pictures up instead of shrinking them, or a larger size."
        )
