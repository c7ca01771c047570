"""YOLO: one text file for each image, with a row `class x y width height` for each box, in fractions of the image."""

import re
from collections.abc import Sequence
from math import isfinite

from detector.datasets.formats.sheet import UNREADABLE, Sheet, head_of, number, read_bytes
from detector.datasets.problems import Problems
from detector.errors import UserError

MAX_FRACTION = 2  # a box may hang over the edge, but more than this is pixels or per cent
NUMBERED = tuple(map(str, range(10_000)))  # the classes of a set that has no names


def is_yolo(path: str) -> bool:
    return bool(re.match(rb"\W*\d[\d.eE+-]*([ \t,;]+[\d.,eE+-]+){4}", head_of(path, 256)))


def read_sheet(image: str, path: str, names: Sequence[str], keypoints: bool, problems: Problems) -> Sheet | None:
    """Rows may also be polygons, whose box is their extent, and may end in keypoints or a confidence."""
    sheet = Sheet(image, path, fractions=True)
    for line, row in enumerate(read_bytes(path).decode("utf-8-sig", "replace").splitlines(), 1):
        if not (values := _numbers(row)):
            continue
        if keypoints or len(values) == 6 or (len(values) > 7 and _has_visibility_flags(values)):
            del values[5:]
        if len(values) < 5 or not isfinite(sum(values)) or values[0] < 0 or values[0] % 1 or _joined(values):
            problems.add("Box skipped: the row is not `class x y width height`", path, f"line {line}")
            sheet.add("", UNREADABLE)
            continue
        label, *values = values
        if max(values) > MAX_FRACTION:
            problems.add("Box skipped: YOLO rows hold fractions of the image, not pixels", path, f"line {line}")
            sheet.add("", UNREADABLE)
        elif label >= len(names):
            raise UserError(
                f"{path} line {line} has class {label:.0f}, but there are only {len(names)} class names, from 0. "
                "Mend the row, or give the right names with data.names=FILE."
            )
        elif len(values) == 4:
            x, y, width, height = values
            sheet.add(names[int(label)], (x - width / 2, y - height / 2, x + width / 2, y + height / 2))
        else:
            xs, ys = values[:-1:2], values[1::2]  # this leaves out an odd one at the end, which is a confidence
            sheet.add(names[int(label)], (min(xs), min(ys), max(xs), max(ys)))
    return sheet


def _numbers(row: str) -> list[float]:
    try:
        return list(map(float, row.split()))
    except ValueError:
        row = row.partition("#")[0].strip(" \t\ufeff\x1a,;")
    # Commas part the numbers, unless something else does: then they are decimal commas.
    words = re.split(r"\s*;\s*|,?\s+", row) if re.search(r"[\s;]", row) else row.split(",")
    return [number(word.replace(",", ".")) for word in words if row]


def _has_visibility_flags(values: list[float]) -> bool:
    """Whether a box is followed by keypoints `x y visibility`. No polygon has a 2, or ends in nothing but 0."""
    flags = values[7::3]
    return len(values) % 3 == 2 and (2 in flags or not any(values[5:])) and {*flags} <= {0, 1, 2}


def _joined(values: list[float]) -> bool:
    """Whether several rows have lost the line ends between them, which must not pass for a polygon."""
    return len(values) > 5 and len(values) % 5 == 0 and not any(label % 1 for label in values[::5])
