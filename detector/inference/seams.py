"""Joining the detections of a picture's tiles.

Two rules do it. A box that a seam cuts is dropped if another tile has all of it in view, away from its own seams.
And boxes from two tiles are one object if they agree on the strip that both tiles see.
"""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from detector.boxes.nms import overlaps
from detector.inference.postprocess import Found

MARGIN = 0.015  # a box that ends within this share of a tile from a seam counts as cut
OUTWARDS = np.array([-1, -1, 1, 1])


def merge_tiles(parts: Sequence[Found], windows: np.ndarray, iou: float) -> Found:
    """One picture's detections, from those of its [T, 4] `windows`. All boxes are in pixels of the picture."""
    interiors = _interiors(windows)
    neighbours = overlaps(windows, windows) > 0
    np.fill_diagonal(neighbours, False)
    trusted, cut = [], []
    for tile, part in enumerate(parts):
        is_cut = ~_inside(part.boxes, interiors[[tile]])
        keep = ~(is_cut & _inside(part.boxes, interiors[neighbours[tile]]))
        trusted.append(part.take(keep))
        cut.append(is_cut[keep])

    found = Found(*map(np.concatenate, zip(*trusted, strict=True)))
    tiles = np.repeat(np.arange(len(parts)), [len(part.scores) for part in trusted])
    return _join(found, tiles, np.concatenate(cut), _twins(found, tiles, windows, neighbours, iou))


def _interiors(windows: np.ndarray) -> np.ndarray:
    """Each window less a margin at its seams. The picture's own border is no seam."""
    border = np.concatenate([windows[:, :2].min(axis=0), windows[:, 2:].max(axis=0)])
    margin = MARGIN * (windows[0, 2:] - windows[0, :2]).max()
    return windows - OUTWARDS * np.where(windows == border, 0, margin)


def _inside(boxes: np.ndarray, regions: np.ndarray) -> np.ndarray:
    """[N] whether each box lies within one of the regions."""
    return ((regions - boxes[:, None]) * OUTWARDS >= 0).all(axis=2).any(axis=1)


def _twins(
    found: Found, tiles: np.ndarray, windows: np.ndarray, neighbours: np.ndarray, iou: float
) -> dict[int, list[int]]:
    """For each box, the boxes of its class in other tiles that match it on the strip that both tiles see."""
    twins = defaultdict(list)
    starts = np.searchsorted(tiles, np.arange(len(windows) + 1))
    for pair in np.argwhere(np.triu(neighbours)):
        low, high = np.tile(windows[pair, :2].max(axis=0), 2), np.tile(windows[pair, 2:].min(axis=0), 2)
        ours, theirs = (np.arange(starts[tile], starts[tile + 1]) for tile in pair)
        agree = overlaps(found.boxes[ours].clip(low, high), found.boxes[theirs].clip(low, high)) > iou
        rows, columns = np.nonzero(agree & (found.labels[ours, None] == found.labels[theirs]))
        for a, b in zip(ours[rows].tolist(), theirs[columns].tolist(), strict=True):
            twins[a].append(b)
            twins[b].append(a)
    return twins


def _join(found: Found, tiles: np.ndarray, cut: np.ndarray, twins: dict[int, list[int]]) -> Found:
    """NMS over twins, in which a cut box also grows by the best twin from each further tile."""
    boxes, taken, leaders = found.boxes.copy(), np.zeros(len(cut), bool), []
    for leader in np.argsort(-found.scores, kind="stable").tolist():
        if taken[leader]:
            continue
        leaders.append(leader)
        taken[leader] = True
        pieces = [leader]
        for piece in pieces:  # the list grows while we follow an object from tile to tile
            for twin in sorted(twins.get(piece, ()), key=lambda twin: -found.scores[twin]):
                if not taken[twin] and cut[piece] and tiles[twin] not in tiles[pieces]:
                    pieces.append(twin)
                taken[twin] = True
        if len(pieces) > 1:
            boxes[leader] = *found.boxes[pieces, :2].min(axis=0), *found.boxes[pieces, 2:].max(axis=0)
    return found._replace(boxes=boxes).take(np.array(leaders, np.int64))
