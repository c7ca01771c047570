"""Join the detections of a picture's overlapping tiles. A seam is a tile's edge that lies inside the picture.

A box that a seam cuts is dropped if another tile has all of it in view, away from its own seams. Boxes from two
tiles are duplicates of one object if they agree on the strip that both tiles see.
"""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from detector.boxes.nms import overlaps
from detector.inference.postprocess import Found

MARGIN = 0.015  # a box that ends within this fraction of a tile from a seam counts as cut
OUTWARDS = np.array([-1, -1, 1, 1])  # the direction in which x1, y1, x2 and y2 make a box larger


def merge_tiles(parts: Sequence[Found], windows: np.ndarray, iou: float) -> Found:
    """Merge the detections of a picture's tiles. All boxes are xyxy, in pixels of the picture.

    Args:
        parts: each tile's detections.
        windows: [T, 4] the part of the picture that each tile shows.
        iou: the overlap, within the strip that two tiles see, above which their boxes are one object.
    """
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
    return _join(found, tiles, np.concatenate(cut), _duplicates(found, tiles, windows, neighbours, iou))


def _interiors(windows: np.ndarray) -> np.ndarray:
    """Return each window without a margin along its seams."""
    border = np.concatenate([windows[:, :2].min(axis=0), windows[:, 2:].max(axis=0)])
    margin = MARGIN * (windows[0, 2:] - windows[0, :2]).max()
    return windows - OUTWARDS * np.where(windows == border, 0, margin)


def _inside(boxes: np.ndarray, regions: np.ndarray) -> np.ndarray:
    """Return an [N] mask of the boxes that lie within one of the regions."""
    return ((regions - boxes[:, None]) * OUTWARDS >= 0).all(axis=2).any(axis=1)


def _duplicates(
    found: Found, tiles: np.ndarray, windows: np.ndarray, neighbours: np.ndarray, iou: float
) -> dict[int, list[int]]:
    """Map each box to the boxes of its class in other tiles that match it on the strip that both tiles see."""
    duplicates = defaultdict(list)
    starts = np.searchsorted(tiles, np.arange(len(windows) + 1))
    for pair in np.argwhere(np.triu(neighbours)):
        low, high = np.tile(windows[pair, :2].max(axis=0), 2), np.tile(windows[pair, 2:].min(axis=0), 2)
        ours, theirs = (np.arange(starts[tile], starts[tile + 1]) for tile in pair)
        agree = overlaps(found.boxes[ours].clip(low, high), found.boxes[theirs].clip(low, high)) > iou
        rows, columns = np.nonzero(agree & (found.labels[ours, None] == found.labels[theirs]))
        for a, b in zip(ours[rows].tolist(), theirs[columns].tolist(), strict=True):
            duplicates[a].append(b)
            duplicates[b].append(a)
    return duplicates


def _join(found: Found, tiles: np.ndarray, cut: np.ndarray, duplicates: dict[int, list[int]]) -> Found:
    """Keep the best box of each object. If a seam cuts it, extend it by its best duplicate in each further tile."""
    boxes, taken, kept = found.boxes.copy(), np.zeros(len(cut), bool), []
    for best in np.argsort(-found.scores, kind="stable").tolist():
        if taken[best]:
            continue
        kept.append(best)
        taken[best] = True
        fragments = [best]
        for fragment in fragments:  # the list grows while we follow an object from tile to tile
            for duplicate in sorted(duplicates.get(fragment, ()), key=lambda duplicate: -found.scores[duplicate]):
                if not taken[duplicate] and cut[fragment] and tiles[duplicate] not in tiles[fragments]:
                    fragments.append(duplicate)
                taken[duplicate] = True
        if len(fragments) > 1:
            boxes[best] = *found.boxes[fragments, :2].min(axis=0), *found.boxes[fragments, 2:].max(axis=0)
    return found._replace(boxes=boxes).take(np.array(kept, np.int64))
