"""The report's plain words: is it good, and what should be fixed?"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from detector.metrics.curves import MIN_BOXES
from detector.metrics.errors import Error
from detector.metrics.scores import Scores
from detector.report.plots import History

NOTICEABLE = 0.01  # of mAP; less is not worth anybody's afternoon


class Wording(NamedTuple):
    name: str
    meaning: str
    remedy: str


class Advice(NamedTuple):
    finding: str
    remedy: str


GRADES = {  # the least mAP50 that earns each
    0.9: "Very good: it finds nearly everything, with few mistakes.",
    0.7: "Good: it finds most objects, and makes some mistakes.",
    0.4: "Fair: it finds the clear cases, and often errs on the rest.",
    0.1: "Weak: it has begun to learn, but cannot be relied on.",
    0.0: "Not working yet: it finds almost nothing.",
}
ERRORS = {
    Error.WRONG_CLASS: Wording(
        "Wrong class",
        "a good box with another class's name",
        "Check that classes which look alike are labelled consistently. Add photos of them, or merge them.",
    ),
    Error.POOR_BOX: Wording(
        "Poor box",
        "the right class, but an IoU of only 0.1 to 0.5",
        "Train for longer or at a larger input size, and check that the labels are tight and consistent.",
    ),
    Error.WRONG_CLASS_AND_POOR_BOX: Wording(
        "Wrong class and poor box",
        "a loose box on an object of another class",
        "Train for longer, or try a larger model.",
    ),
    Error.DUPLICATE: Wording(
        "Duplicate",
        "a second box on an object already found",
        "Lower nms_iou, which needs no retraining.",
    ),
    Error.BACKGROUND: Wording(
        "Background",
        "a box where nothing is labelled",
        "Look through the detections with no label, below. Label those that are real, and add photos like the rest.",
    ),
    Error.MISSED: Wording(
        "Missed",
        "an object that no detection comes near",
        "Look through the worst misses, below. Add photos like them, or raise the input size if the objects are small.",
    ),
}


def verdict(scores: Scores, confusion: np.ndarray) -> list[str]:
    """A headline, then the sentences that back it."""
    boxes, detections, hits = confusion[:-1].sum(), confusion[:, :-1].sum(), confusion.trace()
    if not boxes:
        return ["Nothing to judge by: these images have no labelled objects."]
    sentences = [next(grade for least, grade in GRADES.items() if scores.map_50 >= least)]
    if detections:
        sentences.append(
            f"At a confidence of {scores.best_conf:.2g} or more, it finds {hits / boxes:.0%} of the objects "
            f"({hits:,} of {boxes:,}), and {hits / detections:.0%} of its detections are right."
        )
    else:
        sentences.append(f"No detection reaches a confidence of {scores.best_conf:.2g}.")
    if boxes < MIN_BOXES:
        sentences.append("So few labelled objects make every figure here rough.")
    return sentences


def advice(
    scores: Scores, costs: Mapping[Error, float], confusion: np.ndarray, classes: Sequence[str], history: History
) -> list[Advice]:
    """What to try, most promising first."""
    if not scores.per_class:
        return []
    if scores.map_50 < 0.1:  # mending one kind of error gains nothing while the others remain
        remedy = "Train for longer, from pretrained weights. Check the labels and class names with detector inspect."
        return [Advice("Too little is right for the kinds of error to tell much.", remedy)]
    found = _from_history(history)
    for kind in sorted(costs, key=costs.__getitem__, reverse=True)[:3]:
        if costs[kind] >= NOTICEABLE:
            name, _, remedy = ERRORS[kind]
            if kind is Error.WRONG_CLASS:
                remedy = f"{_commonest_confusion(confusion, classes)} {remedy}".strip()
            found.append(Advice(f"{name}: mending these would add {costs[kind]:.3f} to mAP50.", remedy))
    return found + _from_classes(scores)


def _from_history(history: History) -> list[Advice]:
    curve = [row["map"] for row in history if "map" in row]
    if len(curve) < 3:
        return []
    if curve[-1] < max(curve) - 3 * NOTICEABLE:
        finding = f"Validation mAP peaked at {max(curve):.3f} and ended at {curve[-1]:.3f}."
        return [Advice(finding, "More photos should help more than more training. best.ckpt holds the peak.")]
    if curve[-1] > max(curve[: len(curve) * 3 // 4]) + NOTICEABLE:
        return [Advice("Validation mAP was still rising at the end.", "Train for longer, with more epochs or minutes.")]
    return []


def _from_classes(scores: Scores) -> list[Advice]:
    ranked = sorted(scores.per_class.items(), key=lambda item: item[1].ap_50)[:3]
    weak = [
        f"{name} (AP50 {c.ap_50:.2f} on {c.boxes:,} labelled)" for name, c in ranked if c.ap_50 < 0.75 * scores.map_50
    ]
    remedy = "Check the labels there first, and add examples."
    return [Advice(f"Well below the other classes: {', '.join(weak)}.", remedy)] if weak else []


def _commonest_confusion(confusion: np.ndarray, classes: Sequence[str]) -> str:
    mistakes = confusion[:-1, :-1] - np.diag(confusion.diagonal()[:-1])
    true, called = divmod(int(mistakes.argmax()), len(classes))
    if mistakes.max() < 2:
        return ""
    return f"Most often, {classes[true]} is taken for {classes[called]} ({mistakes.max():,} times)."
