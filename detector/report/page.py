"""report.html: one page that says how good a model is and what to fix."""

from base64 import b64encode
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from detector.datasets.records import Detections, Record, Records
from detector.datasets.splits.likeness import Overlap
from detector.datasets.splits.recording import overlap_with_training
from detector.files import atomic
from detector.metrics.curves import class_curves
from detector.metrics.errors import Error, confusion_matrix, error_costs
from detector.metrics.matching import Matches, match
from detector.metrics.scores import Scores
from detector.report import plots
from detector.report.advice import ERRORS, advice, verdict
from detector.report.galleries import miss_tiles, unlabelled_tiles
from detector.report.spreadsheet import write_csv
from detector.report.suspects import write_suspects
from detector.report.tables import HEADINGS, interval_text

MAX_CLASS_ROWS = 100
MAX_MATRIX_CLASSES = 20


def write_report(
    out: Path,
    title: str,
    records: Sequence[Record] | Records,
    detections: Sequence[Detections],
    classes: Sequence[str],
    scores: Scores,
    history: plots.History = (),
    overlap: Overlap | None = None,
) -> None:
    """Write report.html, per_class.csv and suspects.csv into the folder `out`.

    Args:
        title: the page's heading.
        records, detections, classes: the labelled images, what was found in each, and the names that labels index.
        scores: what `score` returned for those three.
        history: the training log. A row has `minutes`, and either `loss`, `box`, `objectness` and `class`,
            or `map` and `map_50`.
        overlap: which of the images repeat training images. By default it is looked up if `out` is a run's folder.
    """
    write_csv(out / "per_class.csv", [{"class": name, **asdict(row)} for name, row in scores.per_class.items()])
    matches = match(records, detections)
    overlap = overlap or overlap_with_training(out, matches.truth)
    faults = write_suspects(out, matches, classes)
    costs = error_costs(matches, len(classes))
    if len(classes) == 1:
        del costs[Error.WRONG_CLASS], costs[Error.WRONG_CLASS_AND_POOR_BOX]
    confusion = confusion_matrix(matches, len(classes), scores.threshold)
    precisions = _precisions(matches, classes, scores)

    templates = Environment(
        loader=PackageLoader("detector.report", "."), autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    templates.filters["base64"] = lambda data: b64encode(data).decode()
    templates.filters["interval"] = interval_text
    page = templates.get_template("page.html").render(
        title=title,
        images=len(records),
        scores=scores,
        verdict=verdict(scores, confusion),
        overlap=overlap.describe("scored") if overlap else "",
        suspects=Counter(fault.value for fault in faults),
        advice=advice(scores, costs, confusion, classes, history),
        costs=sorted(((cost, ERRORS[kind]) for kind, cost in costs.items()), reverse=True),
        loss_plot=plots.loss_plot(history),
        validation_plot=plots.validation_plot(history),
        precision_plot=plots.precision_recall_plot(np.array([*precisions.values()])) if precisions else None,
        colours=plots.COLOURS,
        headings=HEADINGS,
        class_rows=[(name, _percentages(curve[::2])) for name, curve in [*precisions.items()][:MAX_CLASS_ROWS]],
        unscored=scores.unscored_classes,
        matrix=_matrix(confusion, classes),
        misses=miss_tiles(matches, classes, scores.threshold),
        unlabelled=unlabelled_tiles(matches, classes, scores.threshold),
    )
    with atomic(out / "report.html") as file:
        file.write(page.encode(errors="replace"))  # a file's name need not be valid Unicode


def _precisions(matches: Matches, classes: Sequence[str], scores: Scores) -> dict[str, np.ndarray]:
    """Return each scored class's precision at 101 recalls, the weakest class first."""
    judged = matches.hit | matches.wrong
    curves = class_curves(matches.labels[judged], matches.hit[judged], matches.box_counts(len(classes)))
    order = sorted(curves, key=lambda label: scores.per_class[classes[label]].ap_50)
    return {classes[label]: curves[label].at(101) for label in order}


def _percentages(fractions: np.ndarray) -> list[int]:
    return np.rint(100 * fractions).astype(int).tolist()


def _matrix(confusion: np.ndarray, classes: Sequence[str]) -> dict[str, Any]:
    """Shrink the confusion matrix to a readable size: the most confused classes singly, and the rest as one."""
    between = confusion[:-1, :-1]
    mixed_up = between.sum(axis=0) + between.sum(axis=1) - 2 * between.diagonal()
    seen = (confusion.sum(axis=0) + confusion.sum(axis=1))[:-1]
    ranked = [label for label in np.lexsort((-seen, -mixed_up)).tolist() if seen[label]]
    shown, rest = sorted(ranked[:MAX_MATRIX_CLASSES]), ranked[MAX_MATRIX_CLASSES:]
    parts = [[label] for label in shown]
    if rest:
        parts.append(rest)
    parts.append([len(classes)])  # the false alarms and the misses
    return {
        "names": [classes[label] for label in shown],
        "folded": len(rest),
        "counts": [[int(confusion[np.ix_(rows, columns)].sum()) for columns in parts] for rows in parts],
    }
