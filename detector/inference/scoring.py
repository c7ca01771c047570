"""Scoring a model on images that are shared out among the ranks."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from detector.datasets.records import Detections, Records
from detector.errors import UserError
from detector.inference.detector import Detector
from detector.inference.postprocess import NMS_IOU, Postprocess
from detector.inference.sources import warn_and_skip
from detector.metrics.scores import Scores, score


class Validation(NamedTuple):
    records: Records
    detections: list[Detections]
    scores: Scores


def for_scoring(
    records: Records, conf: float = 0.001, nms_iou: float = NMS_IOU, max_det: int | None = None
) -> Postprocess:
    """Average precision needs the unconfident detections too, and a cap that cannot cost a dense picture its recall."""
    enough = max(300, 3 * int(np.diff(records.starts).max(initial=0)))
    return Postprocess(conf, nms_iou, enough if max_det is None else max_det)


def detect(
    detector: Detector, records: Records, indices: Sequence[int], settings: Postprocess
) -> Iterator[tuple[int, Detections]]:
    """Each of these images' place in `records`, and its detections. One that turns out to be damaged is skipped."""
    paths = records.paths[list(indices)].tolist()
    waiting = zip(indices, paths, strict=True)
    for found in detector.stream(paths, settings.conf, settings.nms_iou, settings.max_det, on_error=warn_and_skip):
        yield next(index for index, path in waiting if path == found.picture), found


def scored(records: Records, shares: Iterable[dict[int, Detections]], classes: Sequence[str]) -> Validation:
    """Join the ranks' shares in the order of `records`, so that the result does not depend on how many there were."""
    found = {index: detections for share in shares for index, detections in share.items()}
    if not found:
        raise UserError(f"None of the images to score can be read, such as {records.paths[0]}.")
    records, detections = records.take(sorted(found)), [found[index] for index in sorted(found)]
    return Validation(records, detections, score(records, detections, classes))
