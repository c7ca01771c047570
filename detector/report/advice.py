"""The sentences of the report: how good the model is, and what to try next."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from detector.errors import some
from detector.metrics.errors import Error
from detector.metrics.scores import RARE_BELOW, Scores
from detector.report.plots import History
from detector.report.tables import interval_text

NOTICEABLE = 0.01  # of mAP; a smaller gain is not worth advising on
WORKING = 0.1  # the mAP50 below which a model has learnt almost nothing
WEAK_CLASS = 0.75  # of the mean AP50; a class below it is named


class Wording(NamedTuple):
    """How the report names and explains a kind of error."""

    name: str
    meaning: str
    remedy: str


class Advice(NamedTuple):
    """One entry in the list of what to fix."""

    finding: str
    remedy: str


GRADES = {  # the least mAP50 that earns each grade
    0.9: ("Very good", "it finds nearly everything, with few mistakes."),
    0.7: ("Good", "it finds most objects, and makes some mistakes."),
    0.4: ("Fair", "it finds the clear cases, and often gets the rest wrong."),
    WORKING: ("Weak", "it has begun to learn, but cannot be relied on."),
    0.0: ("Not working yet", "it finds almost nothing."),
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
        "Label the objects that were overlooked, and add photos of the things that the model mistakes for objects.",
    ),
    Error.MISSED: Wording(
        "Missed",
        "an object that no detection comes near",
        "Add photos of objects like those that are missed, or raise the input size if they are small.",
    ),
}


def verdict(scores: Scores, confusion: np.ndarray) -> list[str]:
    """Return a headline, and then the sentences that back it.

    Args:
        confusion: the confusion matrix at `scores.threshold`.
    """
    boxes, detections, hits = confusion[:-1].sum(), confusion[:, :-1].sum(), confusion.trace()
    if not boxes:
        return ["Nothing to judge by: these images have no labelled objects."]
    interval = scores.intervals["common_map_50"]
    sentences = [
        _headline(scores.common_map_50, *interval),
        f"Its mAP50 is {scores.common_map_50:.2f}, with a 95% interval from {interval_text(interval)}.",
    ]
    if scores.rare_classes:
        rare = some(scores.rare_classes, 5)
        sentences.append(f"That leaves out the classes with fewer than {RARE_BELOW} boxes here: {rare}.")
    if detections:
        sentences.append(
            f"At a confidence of {scores.threshold:.2g} or more, it finds {hits / boxes:.0%} of the objects "
            f"({hits:,} of {boxes:,}), and {hits / detections:.0%} of its detections are right."
        )
    else:
        sentences.append(f"No detection reaches a confidence of {scores.threshold:.2g}.")
    return sentences


def _headline(map_50: float, low: float, high: float) -> str:
    """Name one grade only where the whole interval earns it."""
    worst, best = (_grade(value)[0].lower() for value in (low, high))
    if worst == best or map_50 < WORKING:
        return ": ".join(_grade(map_50))
    return f"Between {worst} and {best}: it would take more labelled images to tell which."


def _grade(map_50: float) -> tuple[str, str]:
    return next(grade for least, grade in GRADES.items() if map_50 >= least)


def advice(
    scores: Scores, costs: Mapping[Error, float], confusion: np.ndarray, classes: Sequence[str], history: History
) -> list[Advice]:
    """Return what to try, the most promising first.

    Args:
        costs: how much mAP50 each kind of error costs.
        confusion: the confusion matrix of `classes` at `scores.threshold`.
        history: the training log, which may be empty.
    """
    if not scores.per_class:
        return []
    if scores.common_map_50 < WORKING:  # fixing one kind of error gains nothing while the others remain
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
    found = []
    ranked = sorted(scores.per_class.items(), key=lambda item: item[1].ap_50)
    weak = [
        f"{name} (AP50 {figures.ap_50:.2f} on {figures.boxes:,} labelled)"
        for name, figures in ranked
        if name not in scores.rare_classes and figures.ap_50 < WEAK_CLASS * scores.common_map_50
    ]
    if weak:
        remedy = "Check the labels there first, and add examples."
        found.append(Advice(f"Well below the other classes: {some(weak, 3)}.", remedy))
    if scores.rare_classes:
        remedy = "Label more of them. If one is another class misspelt, merge the two with data.rename."
        found.append(Advice(f"Too few boxes to judge: {some(scores.rare_classes, 5)}.", remedy))
    return found


def _commonest_confusion(confusion: np.ndarray, classes: Sequence[str]) -> str:
    mistakes = confusion[:-1, :-1] - np.diag(confusion.diagonal()[:-1])
    true, called = divmod(int(mistakes.argmax()), len(classes))
    if mistakes.max() < 2:
        return ""
    return f"Most often, {classes[true]} is taken for {classes[called]} ({mistakes.max():,} times)."
