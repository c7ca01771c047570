"""CSV files that a spreadsheet opens without running anything."""

import csv
import io
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from detector.files import atomic

FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")


def write_csv(path: Path, rows: Sequence[Mapping[str, Any]], columns: Sequence[str] = ()) -> None:
    """Write rows as a CSV file, atomically. Text that would run as a formula gets a leading apostrophe.

    Args:
        columns: the first headings, written even without rows. Every other key of any row gets a column after them.
    """
    columns = list(dict.fromkeys([*columns, *(key for row in rows for key in row)]))
    table: list[Sequence[Any]] = [columns, *([row.get(key) for key in columns] for row in rows)]
    text = io.StringIO()
    csv.writer(text).writerows(map(inert, line) for line in table)
    with atomic(path) as file:
        file.write(text.getvalue().encode(errors="replace"))  # a file's name need not be valid Unicode


def inert(cell: Any) -> str:
    """Return a cell as text, with a leading apostrophe if a spreadsheet would run it as a formula."""
    text = "" if cell is None else str(cell)
    return f"'{text}" if FORMULA.match(text) and not NUMBER.fullmatch(text) else text
