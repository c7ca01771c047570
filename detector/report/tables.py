"""Scores as a table for the terminal."""

from __future__ import annotations

from typing import TYPE_CHECKING

from rich.box import SIMPLE
from rich.table import Table
from rich.text import Text

if TYPE_CHECKING:
    from detector.metrics.scores import Scores

HEADINGS = {"ap": "AP", "ap_50": "AP50", "ap_75": "AP75", "voc07_ap": "VOC07 AP", "voc_ap": "VOC AP"}
MAX_ROWS = 30


def summary_table(scores: Scores) -> Table:
    """A row for each class, or for the weakest where there are many, and one for their mean."""
    rows, notes = list(scores.per_class.items()), [scores.cap_note]
    if len(rows) > MAX_ROWS:
        notes.append(f"The {MAX_ROWS} weakest of {len(rows)} classes; per_class.csv has them all.")
        rows = sorted(rows, key=lambda row: row[1].ap, reverse=True)[-MAX_ROWS:]
    table = Table(box=SIMPLE, caption=" ".join(notes).strip(), caption_justify="left")
    table.add_column("class", overflow="fold")
    for heading in ("boxes", *HEADINGS.values()):
        table.add_column(heading, justify="right", no_wrap=True)
    for name, figures in rows:
        table.add_row(Text(name), f"{figures.boxes:,}", *(f"{getattr(figures, key):.3f}" for key in HEADINGS))
    table.add_section()
    boxes = sum(figures.boxes for figures in scores.per_class.values())
    means = (scores.map, scores.map_50, scores.map_75, scores.voc07_map, scores.voc_map)
    table.add_row("all", f"{boxes:,}", *(f"{mean:.3f}" for mean in means), style="bold")
    return table
