"""Every figure for one set of detections."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from statistics import fmean
from typing import Any

import numpy as np

from detector.datasets.records import Detections, Record, Records
from detector.datasets.splits.likeness import dependent_groups
from detector.errors import UserError
from detector.metrics.curves import best_confidence
from detector.metrics.intervals import interval, resampled_ap
from detector.metrics.matching import Matches, match
from detector.metrics.precision import (
    AT_50,
    AT_75,
    STANDARD_CAP,
    Outcomes,
    coco_ap,
    coco_outcomes,
    detection_cap,
    ranks_within_image,
    voc_ap,
)

RARE_BELOW = 5  # boxes: the AP of a class with fewer is mostly luck


@dataclass(frozen=True)
class ClassScores:
    """One class's figures. `Scores` explains them."""

    boxes: int  # difficult and crowd boxes are not counted
    ap: float
    ap_50: float
    ap_75: float
    voc07_ap: float
    voc_ap: float
    precision: float
    recall: float
    f1: float


@dataclass(frozen=True)
class Scores:
    """The figures of metrics.json. They are fractions from 0 to 1, and a mean covers the classes that have boxes.

    Attributes:
        map, map_50, map_75: COCO's mean AP over the IoU thresholds from 0.5 to 0.95, at 0.5, and at 0.75.
        voc07_map, voc_map: VOC's mean AP by 11 points, and by the area under the curve.
        common_map_50: `map_50` without the `rare_classes`. The report's verdict goes by it.
        intervals: for each of the six means above, the two ends of its 95% interval over images.
        precision, recall, f1: of all classes together, at IoU 0.5, for scores of at least `threshold`.
        threshold: the model's own confidence threshold, or else `best_conf`.
        best_conf: the confidence threshold with the best F1 on these images.
        per_class: the figures of each class that has boxes.
        rare_classes: the classes with too few boxes to judge. It is empty if they hold most of the boxes.
        unscored_classes: the classes with no boxes.
        coco_cap: COCO AP counted at most this many detections for each image and class.
        hits_over_cap: how many correct detections that left out.
    """

    map: float
    map_50: float
    map_75: float
    voc07_map: float
    voc_map: float
    common_map_50: float
    intervals: dict[str, list[float]]
    precision: float
    recall: float
    f1: float
    threshold: float
    best_conf: float
    per_class: dict[str, ClassScores]
    rare_classes: list[str]
    unscored_classes: list[str]
    coco_cap: int
    hits_over_cap: int

    @property
    def cap_note(self) -> str:
        """A sentence on COCO's cap on detections, or "" where the standard cap lost nothing."""
        counted = f"COCO AP counts {self.coco_cap:,} detections for each image and class"
        if self.hits_over_cap:
            return f"{counted}, which left out {self.hits_over_cap:,} correct ones. VOC AP counts them all."
        return f"{counted}, not {STANDARD_CAP}, as the images are dense." if self.coco_cap > STANDARD_CAP else ""

    def as_dict(self) -> dict[str, Any]:
        """Return the figures as plain values, ready for JSON."""
        return asdict(self)


def paired(split: Records, found: Mapping[int, Detections]) -> tuple[Records, list[Detections]]:
    """Return the images that could be read and their detections, both in the order of the split.

    Args:
        found: the detections of each readable image, by its index in `split`.
    """
    if not found:
        raise UserError(f"None of the images to score can be read, such as {split.paths[0]}.")
    indices = sorted(found)
    return split.take(indices), [found[index] for index in indices]


def score(
    records: Sequence[Record] | Records,
    detections: Sequence[Detections],
    classes: Sequence[str],
    threshold: float | None = None,
    groups: np.ndarray | None = None,
    with_intervals: bool = True,
) -> Scores:
    """Score detections against labels. It runs in this process alone, even within a distributed job.

    Args:
        records: the labelled images.
        detections: what was found in each, down to a low confidence.
        classes: the names that the labels of both index.
        threshold: the confidence at which precision, recall and F1 are measured. By default, the best one.
        groups: [N] a number for each image, from 0 upwards, which copies of one photo share. The intervals count a
            group as one sample. By default, groups are found from the images' names and content.
        with_intervals: false leaves `intervals` empty, which saves almost half of the time on a large split.
    """
    matches = match(records, detections)
    cap, boxes = detection_cap(matches), matches.box_counts(len(classes))
    outcomes = coco_outcomes(matches, cap)
    coco = coco_ap(matches, outcomes, len(classes))
    points, area = voc_ap(matches, len(classes))
    aps = np.column_stack([coco.mean(axis=1), coco[:, AT_50], coco[:, AT_75], points, area])

    best_conf = best_confidence(matches)
    threshold = best_conf if threshold is None else threshold
    confident = matches.scores >= threshold
    hits = np.bincount(matches.labels[matches.hit & confident], minlength=len(classes))
    wrong = np.bincount(matches.labels[matches.wrong & confident], minlength=len(classes))
    per_class = {}
    for label in np.flatnonzero(boxes).tolist():
        figures = [*aps[label].tolist(), *_precision_recall_f1(hits[label], wrong[label], boxes[label])]
        per_class[classes[label]] = ClassScores(int(boxes[label]), *figures)

    is_scored, is_rare = boxes > 0, (boxes > 0) & (boxes < RARE_BELOW)
    if boxes[is_rare].sum() > boxes.sum() / 2:  # the few other classes could not speak for the set
        is_rare[:] = False
    names = ("map", "map_50", "map_75", "voc07_map", "voc_map")
    means = {name: fmean(column[is_scored].tolist() or [0]) for name, column in zip(names, aps.T, strict=True)}
    means["common_map_50"] = fmean(coco[is_scored & ~is_rare, AT_50].tolist() or [0])
    precision, recall, f1 = _precision_recall_f1(hits.sum(), wrong.sum(), boxes.sum())
    intervals = {}
    if with_intervals:
        samples = dependent_groups(matches.truth) if groups is None else groups
        intervals = _intervals(means, matches, outcomes, is_rare, samples)
    return Scores(
        **means,
        intervals=intervals,
        precision=precision,
        recall=recall,
        f1=f1,
        threshold=threshold,
        best_conf=best_conf,
        per_class=per_class,
        rare_classes=[classes[label] for label in np.flatnonzero(is_rare).tolist()],
        unscored_classes=[classes[label] for label in np.flatnonzero(~is_scored).tolist()],
        coco_cap=cap,
        hits_over_cap=int(matches.hit[ranks_within_image(matches) >= cap].sum()),
    )


def _precision_recall_f1(hits: int | np.integer, wrong: int | np.integer, boxes: int) -> tuple[float, float, float]:
    """Return the three figures from the counts of right and wrong detections, and of boxes to find."""
    if not hits:
        return 0.0, 0.0, 0.0
    return float(hits / (hits + wrong)), float(hits / boxes), float(2 * hits / (hits + wrong + boxes))


def _intervals(
    means: dict[str, float], matches: Matches, coco: Outcomes, is_rare: np.ndarray, samples: np.ndarray
) -> dict[str, list[float]]:
    labelled_samples = len(np.unique(samples[matches.box_images[coco.wanted]]))
    if not labelled_samples:
        return {name: [0.0, 1.0] for name in means}
    # VOC's outcomes ride along as one more threshold.
    hits = np.vstack([coco.hits, matches.hit])
    false_alarms = np.vstack([coco.false_alarms, ~(matches.hit | matches.excused)])
    ap = resampled_ap(matches, Outcomes(hits, false_alarms, coco.wanted), len(is_rare), samples)
    resampled = {
        "map": ap[..., :-1].mean(axis=2),
        "map_50": ap[..., AT_50],
        "map_75": ap[..., AT_75],
        "voc07_map": ap[..., -1],
        "voc_map": ap[..., -1],
        "common_map_50": ap[:, ~is_rare, AT_50],
    }
    return {name: interval(value, resampled[name], labelled_samples) for name, value in means.items()}
