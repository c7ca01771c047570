"""suspects.csv: the images whose labels are probably wrong, as a list to work through in a labelling tool."""

import os
from collections.abc import Sequence
from pathlib import Path

from detector.errors import some
from detector.metrics.matching import Matches
from detector.metrics.suspects import Fault, Suspect, find_suspects, suspect_images
from detector.report.spreadsheet import write_csv

COLUMNS = ("image", "suspicion", "problem", "label", "detected", "x1", "y1", "x2", "y2", "reason", "also")
MAX_OTHERS = 50  # a spreadsheet's cell holds only so much


def write_suspects(out: Path, matches: Matches, classes: Sequence[str]) -> list[Fault]:
    """Write `out/suspects.csv`, and return the fault in each of its rows.

    A row is one image. It describes the likeliest mistake in full, and lists the image's others briefly.
    """
    ranked = suspect_images(find_suspects(matches, len(classes)), matches)
    rows = []
    for suspicion, (worst, *others) in ranked:
        image = os.path.abspath(matches.truth.paths[worst.image])
        briefs = [
            "{problem} at ({x1} {y1} {x2} {y2})".format_map(_described(other, matches, classes)) for other in others
        ]
        cells = {"image": image, "suspicion": round(suspicion, 3), "also": some(briefs, MAX_OTHERS)}
        rows.append(cells | _described(worst, matches, classes))
    write_csv(out / "suspects.csv", rows, COLUMNS)
    return [suspects[0].fault for _, suspects in ranked]


def _described(suspect: Suspect, matches: Matches, classes: Sequence[str]) -> dict[str, object]:
    """Return the cells for one suspect. Its box is the label's, or else the detection's."""
    label = detected = ""
    confidence = iou = 0.0
    if suspect.detection is not None:
        detected, box = classes[matches.labels[suspect.detection]], matches.boxes[suspect.detection]
        confidence, iou = matches.scores[suspect.detection], matches.own_iou[suspect.detection]
    if suspect.box is not None:
        label, box = classes[matches.truth.labels[suspect.box]], matches.truth.boxes[suspect.box]
    seen = f"{detected} with confidence {confidence:.2f}"
    reasons = {
        Fault.MISSING_BOX: f"The model finds {seen} where nothing is labelled.",
        Fault.WRONG_CLASS: f"Labelled {label}, but the model finds {seen}.",
        Fault.SHIFTED_BOX: f"The model finds {seen} beside the label, at an IoU of only {iou:.2f}.",
        Fault.BOX_ON_NOTHING: f"Labelled {label}, but the model finds next to nothing there.",
    }
    cells = {"problem": suspect.fault.value, "label": label, "detected": detected, "reason": reasons[suspect.fault]}
    return {**cells, **dict(zip(("x1", "y1", "x2", "y2"), map(round, box.tolist()), strict=True))}
