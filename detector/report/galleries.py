"""Close-ups of the mistakes that are most worth a look."""

import io
import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from detector.datasets.records import Record
from detector.media.drawing import draw
from detector.media.images import UnreadableImageError, read_image
from detector.metrics.errors import BACKGROUND_IOU, unlabelled, worst_misses
from detector.metrics.matching import HIT_IOU, Matches

TILES = 12
TILE_SIZE = np.array([348, 261])
SURROUNDINGS = 2.5  # a close-up spans this many times its subject
MAX_ZOOM = 2.5
LABEL, DETECTION = 0, 1  # `draw` makes these green and red

Mark = tuple[np.ndarray, int, str]  # box, LABEL or DETECTION, caption


@dataclass(frozen=True)
class Tile:
    """One picture of a gallery, with its caption."""

    path: Path
    name: str  # of the class
    note: str
    jpeg: bytes | None  # None if the image cannot be read, which must not cost a finished run its report


def miss_tiles(matches: Matches, classes: Sequence[str], conf: float) -> list[Tile]:
    """Return close-ups of the worst of the labelled objects that are not found at the confidence `conf`."""
    tiles = []
    for image, row in worst_misses(matches, conf, TILES):
        record, name = matches.truth[image], classes[matches.truth.labels[row]]
        marks = [(matches.truth.boxes[row], LABEL, "")]
        note, nearest = _what_came_instead(matches, row, conf)
        if nearest is not None:
            marks.append(_detection_mark(matches, nearest, classes))
        tiles.append(Tile(record.path, name, note, _close_up(record, marks)))
    return tiles


def unlabelled_tiles(matches: Matches, classes: Sequence[str], conf: float) -> list[Tile]:
    """Return close-ups of the most confident detections, of at least `conf`, that lie where nothing is labelled."""
    tiles = []
    for row in unlabelled(matches, conf, TILES):
        record = matches.truth[matches.images[row]]
        marks = [_detection_mark(matches, row, classes), *((box, LABEL, "") for box in record.boxes)]
        note = f"confidence {matches.scores[row]:.2g}"
        tiles.append(Tile(record.path, classes[matches.labels[row]], note, _close_up(record, marks)))
    return tiles


def _what_came_instead(matches: Matches, row: int, conf: float) -> tuple[str, int | None]:
    """Return why a box counts as missed, and the row of the detection that shows it, if any does."""
    own, other = matches.own == row, matches.wrong & (matches.other == row)
    reasons = {
        "taken for another class": other & (matches.other_iou > HIT_IOU) & (matches.scores >= conf),
        "found, with too little confidence": own & matches.hit,
        "poor box": own & (matches.own_iou >= BACKGROUND_IOU),
    }
    for note, rows in reasons.items():
        if rows.any():
            return note, int(rows.argmax())
    return "not found", None


def _detection_mark(matches: Matches, row: int, classes: Sequence[str]) -> Mark:
    return matches.boxes[row], DETECTION, f"{classes[matches.labels[row]]} {matches.scores[row]:.2g}"


def _close_up(record: Record, marks: Sequence[Mark]) -> bytes | None:
    """Return a JPEG of the first mark's surroundings with all marks drawn, or None if the image cannot be read."""
    subject, size = marks[0][0], np.array([record.width, record.height])
    span = TILE_SIZE * max(*(SURROUNDINGS * (subject[2:] - subject[:2]) / TILE_SIZE), 1 / MAX_ZOOM)
    span = np.minimum(span, size)
    corner = np.clip((subject[:2] + subject[2:] - span) / 2, 0, size - span)
    zoom = (TILE_SIZE / span).min()
    try:
        pixels, _ = read_image(record.path, math.ceil(size.max() * zoom))
    except UnreadableImageError:
        return None
    picture = Image.fromarray(pixels)
    window = (np.array([corner, corner + span]) / size).clip(0, 1) * picture.size
    width, height = np.rint(span * zoom).clip(1).astype(int).tolist()
    picture = picture.resize((width, height), box=tuple(window.ravel().tolist()), reducing_gap=2)

    inset = np.array([1, 1, -1, -1]) / zoom  # a second outline, as `draw`'s own is a hairline at this size
    boxes, roles, captions = zip(*marks, *((box + inset, role, "") for box, role, _ in marks), strict=True)
    moved = (np.array(boxes) - np.tile(corner, 2)) * zoom
    seen = (moved[:, 2:] > 0).all(axis=1) & (moved[:, :2] < (width, height)).all(axis=1)
    drawn = draw(np.asarray(picture), moved[seen], np.array(roles)[seen], np.array(captions)[seen].tolist())
    file = io.BytesIO()
    Image.fromarray(drawn).save(file, "JPEG", quality=80, subsampling=0)  # subsampling would smear the thin lines
    return file.getvalue()
