"""Scoring a model on images that are shared out among the ranks."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from detector.data.records import Detections, Records
from detector.metrics.scores import Scores, score

EVALUATION_CONF = 0.001  # average precision needs the whole precision-recall curve
EVALUATION_NMS_IOU = 0.6


class Validation(NamedTuple):
    records: Records
    detections: list[Detections]
    scores: Scores


def enough_detections(records: Records) -> int:
    """A cap per image that cannot cost a dense picture its recall."""
    return max(300, 3 * int((records.starts[1:] - records.starts[:-1]).max(initial=0)))


def in_order(shares: Iterable[dict[int, Detections]]) -> dict[int, Detections]:
    """Join each rank's detections, which are keyed by their image's place in the split."""
    return dict(sorted((item for share in shares for item in share.items()), key=lambda item: item[0]))


def scored(records: Records, shares: Iterable[dict[int, Detections]], classes: Sequence[str]) -> Validation:
    found = in_order(shares)
    records = records if len(found) == len(records) else records.take(found)
    detections = list(found.values())
    return Validation(records, detections, score(records, detections, classes))
