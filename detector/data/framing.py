"""How large objects are once their pictures have become the network's input."""

import numpy as np

from detector.datasets.records import Records

TOO_SMALL = 4  # pixels on a box's shorter side: half a cell of the finest grid


def seen_sizes(records: Records, tile: int | None) -> np.ndarray:
    """[I, 2] width and height of what the network is shown of each image at once."""
    return records.sizes.clip(max=tile) if tile else records.sizes


def input_shapes(
    records: Records, input_size: tuple[int, int], tile: int | None = None, letterbox: bool = True
) -> np.ndarray:
    """[N, 2] width and height of the boxes that are not ignored, in pixels of a (height, width) input."""
    zooms = np.array(input_size[::-1]) / seen_sizes(records, tile)
    zooms = np.repeat(zooms.min(axis=1, keepdims=True) if letterbox else zooms, np.diff(records.starts), axis=0)
    return ((records.boxes[:, 2:] - records.boxes[:, :2]) * zooms)[~records.ignore].clip(max=input_size[::-1])


def too_small(shapes: np.ndarray) -> np.ndarray:
    return shapes.min(axis=1) < TOO_SMALL
