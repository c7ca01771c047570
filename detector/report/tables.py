"""Scores as a table for the terminal."""

from __future__ import annotations

from typing import TYPE_CHECKING

from rich.box import SIMPLE
from rich.table import Table
from rich.text import Text

from detector.errors import some

if TYPE_CHECKING:
    from detector.metrics.scores import Scores

HEADINGS = {"ap": "AP", "ap_50": "AP50", "ap_75": "AP75", "voc07_ap": "VOC07 AP", "voc_ap": "VOC AP"}
MAX_ROWS = 30


def summary_table(scores: Scores) -> Table:
    """Return a table with a row for each class, or for the weakest where there are many, and one for their mean."""
    rows = list(scores.per_class.items())
    if len(rows) > MAX_ROWS:
        rows = sorted(rows, key=lambda row: row[1].ap, reverse=True)[-MAX_ROWS:]
    table = Table(box=SIMPLE, caption=Text("\n".join(_notes(scores))), caption_justify="left")
    table.add_column("class", overflow="fold")
    for heading in ("boxes", *HEADINGS.values()):
        table.add_column(heading, justify="right", no_wrap=True)
    for name, figures in rows:
        table.add_row(Text(name), f"{figures.boxes:,}", *(f"{getattr(figures, key):.3f}" for key in HEADINGS))
    for name in scores.unscored_classes[: MAX_ROWS - len(rows)]:
        table.add_row(Text(name), "0", *("-" for _ in HEADINGS))
    table.add_section()
    boxes = sum(figures.boxes for figures in scores.per_class.values())
    means = (scores.map, scores.map_50, scores.map_75, scores.voc07_map, scores.voc_map)
    table.add_row("all", f"{boxes:,}", *(f"{mean:.3f}" for mean in means), style="bold")
    return table


def interval_text(ends: list[float]) -> str:
    """Write an interval as "0.41 to 0.43"."""
    return f"{ends[0]:.2f} to {ends[1]:.2f}"


def _notes(scores: Scores) -> list[str]:
    notes = [
        f"95% interval: AP {interval_text(scores.intervals['map'])}, AP50 {interval_text(scores.intervals['map_50'])}.",
        f"At conf={scores.threshold:.2g}: "
        f"precision {scores.precision:.2f}, recall {scores.recall:.2f}, F1 {scores.f1:.2f}.",
    ]
    if scores.unscored_classes:
        notes.append(f"Not scored, having no boxes in these images: {some(scores.unscored_classes)}.")
    if len(scores.per_class) > MAX_ROWS:
        notes.append(f"The {MAX_ROWS} weakest of {len(scores.per_class)} classes; per_class.csv has them all.")
    if scores.cap_note:
        notes.append(scores.cap_note)
    return notes
