"""Every figure for one set of detections."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from statistics import fmean
from typing import Any

import numpy as np

from detector.datasets.formats.coco import image_ids
from detector.datasets.records import Detections, Record, Records
from detector.metrics.coco import STANDARD_CAP, CocoAP, detection_cap
from detector.metrics.curves import best_confidence
from detector.metrics.matching import Matches, match
from detector.metrics.voc import VocAP


@dataclass(frozen=True)
class ClassScores:
    boxes: int  # difficult and crowd boxes are not counted
    ap: float
    ap_50: float
    ap_75: float
    voc07_ap: float
    voc_ap: float


@dataclass(frozen=True)
class Scores:
    """Fractions from 0 to 1, averaged over the classes that have boxes."""

    map: float  # COCO: IoU 0.5 to 0.95
    map_50: float
    map_75: float
    voc07_map: float  # VOC: 11 points
    voc_map: float  # VOC: area
    per_class: dict[str, ClassScores]  # the classes that have boxes
    best_conf: float  # the confidence threshold with the best F1
    coco_cap: int  # COCO AP counted at most this many detections for each image and class
    hits_over_cap: int  # the correct detections that it left out

    @property
    def cap_note(self) -> str:
        """What a reader must know about COCO's cap on detections; empty where the standard one lost nothing."""
        counted = f"COCO AP counts {self.coco_cap:,} detections for each image and class"
        if self.hits_over_cap:
            return f"{counted}, which left out {self.hits_over_cap:,} correct ones. VOC AP counts them all."
        return f"{counted}, not {STANDARD_CAP}, as the images are dense." if self.coco_cap > STANDARD_CAP else ""

    def as_dict(self) -> dict[str, Any]:
        return asdict(self)


def score(records: Sequence[Record] | Records, detections: Sequence[Detections], classes: Sequence[str]) -> Scores:
    """Score one `Detections` for each record, labelled by index into `classes`. No other process takes part."""
    matches = match(records, detections)
    voc = VocAP(len(classes), sync_on_compute=False)
    voc.update(matches)
    cap = detection_cap(matches.truth, detections)
    coco = CocoAP(len(classes), cap, sync_on_compute=False)
    coco.update([], [])  # torchmetrics warns of a metric that was never updated
    for image in np.argsort(image_ids(records)):  # COCO ranks equal scores by image id
        coco.add(matches.truth[image], detections[image])

    # torchmetrics turns the figures of a single class into scalars.
    figures = {key: values.reshape(-1).tolist() for key, values in (coco.compute() | voc.compute()).items()}
    per_class = {
        classes[label]: ClassScores(boxes, **{key: values[label] for key, values in figures.items()})
        for label, boxes in enumerate(matches.box_counts(len(classes)).tolist())
        if boxes
    }
    means = {key.replace("ap", "map"): fmean([getattr(c, key) for c in per_class.values()] or [0]) for key in figures}
    return Scores(
        **means,
        per_class=per_class,
        best_conf=best_confidence(matches),
        coco_cap=cap,
        hits_over_cap=_hits_over_cap(matches, cap, len(classes)),
    )


def _hits_over_cap(matches: Matches, cap: int, num_classes: int) -> int:
    keys = matches.images * num_classes + matches.labels
    order = np.argsort(keys, kind="stable")
    over = order[cap:][keys[order[cap:]] == keys[order[:-cap]]]  # `cap` better ones share their image and class
    return int(matches.hit[over].sum())
