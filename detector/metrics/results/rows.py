"""What the readers of results files share: each turns its file into rows, one for each detection."""

from collections.abc import Iterable, Sequence

import numpy as np

from detector.datasets.records import Dataset, Detections, Records
from detector.metrics.matching import groups

Row = tuple[int, int, float, float, float, float, float]  # image, label, score, x1, y1, x2, y2


DECIMALS = 6  # of a pixel: all that fp32 holds from 16 upwards
LARGEST = 1e15  # an area must fit in fp32
SLACK = 0.01  # rounding can turn a box of no width slightly inside out


def by_image(rows: Iterable[Row], records: Records, dataset: Dataset) -> list[Detections]:
    """Return one `Detections` for each record, sorted by falling score."""
    table = np.fromiter(rows, (np.float64, 7))
    table = table[np.argsort(-table[:, 2], kind="stable")]
    images, labels = table[:, :2].T.astype(np.int64)
    scores, boxes = table[:, 2].astype(np.float32), table[:, 3:].astype(np.float32)
    return [Detections(boxes[own], scores[own], labels[own], dataset.classes) for own in groups(images, len(records))]


def is_sound(values: tuple[float, float, float, float, float]) -> bool:
    """Return whether a score and its xyxy corners are finite, and the corners in order."""
    _, x1, y1, x2, y2 = values
    return sum(map(abs, values)) < LARGEST and x2 - x1 > -SLACK and y2 - y1 > -SLACK  # NaN fails the first test


def positions(*spellings: Sequence[int | str]) -> dict[int | str, int]:
    """Map each spelling of a list's items to their position. Where two clash, the later spelling wins."""
    return {item: position for items in spellings for position, item in enumerate(items)}
