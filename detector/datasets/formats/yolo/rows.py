"""The rows of YOLO's label files: boxes, polygons, and boxes that are followed by keypoints or a confidence."""

import math
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from itertools import combinations, islice

from detector.datasets.labels import ImageLabels, Point, extent, number
from detector.datasets.layout.files import read_bytes
from detector.datasets.problems import Problems
from detector.errors import UserError

MAX_FRACTION = 2  # a box may hang over the edge, but a larger value is in pixels or per cent
SAMPLE_ROWS = 200  # how many rows are examined to tell what a set's long rows are
KEYPOINT_REACH = 0.75  # how far from its box's centre a keypoint may lie, as a fraction of the box's side
MAX_KEYPOINTS = 150


class RowReader:
    """Reads the label files of one set.

    Args:
        files: all of the set's label files. Together they show whether long rows are polygons or keypoints.
        problems: collects the rows that are skipped.
    """

    def __init__(self, files: Sequence[str], problems: Problems) -> None:
        self._files, self._problems = files, problems

    def read(self, image: str, path: str, names: Mapping[int, str], has_keypoints: bool) -> ImageLabels:
        """Read one file. `has_keypoints` says that a config declares keypoints after each box."""
        labels = ImageLabels(image, path, fractions=True)
        for line, values in _rows(path):
            if len(values) > 5 and (has_keypoints or self._starts_with_box(values)):
                del values[5:]
            if not _is_shape(values):
                self._problems.add("Box skipped: the row is not `class x y width height`", path, f"line {line}")
                labels.add_unreadable()
                continue
            label, *values = values
            if max(values) > MAX_FRACTION:
                what = "Box skipped: YOLO rows hold fractions of the image, not pixels"
                self._problems.add(what, path, f"line {line}")
                labels.add_unreadable()
            elif (name := names.get(int(label))) is None:
                raise UserError(
                    f"{path} line {line} has class {label:.0f}, which is not among the {len(names)} named classes. "
                    "Mend the row, or give the right names with data.names=FILE."
                )
            elif len(values) == 4:
                x, y, width, height = values
                labels.add(name, (x - width / 2, y - height / 2, x + width / 2, y + height / 2))
            else:
                labels.add(name, extent(_points(values)))
        return labels

    def _starts_with_box(self, values: list[float]) -> bool:
        """Whether a row of more than five numbers is a box with something after it, and not a polygon."""
        return len(values) == 6 or _has_keypoint_marks(values) or len(values) == self._keypoint_row_length

    @cached_property
    def _keypoint_row_length(self) -> int | None:
        """The length of the set's rows of keypoints, or None if its long rows are polygons.

        One row can look like both. A set has keypoints if its long rows have one length, nearly all of their points
        lie in the box that the row starts with, and a good part of them trace that box or would be absurd as polygons.
        """
        long_rows = (values for file in self._files for _, values in _rows(file) if len(values) > 6)
        sample = list(islice((row for row in long_rows if _is_shape(row) or _has_keypoint_marks(row)), SAMPLE_ROWS))
        if not sample:
            return None
        [(length, _)] = Counter(map(len, sample)).most_common(1)
        fitting = [row for row in sample if len(row) == length and (_has_keypoint_marks(row) or _points_in_box(row))]
        if len(fitting) < 0.8 * len(sample) or length > 5 + 3 * MAX_KEYPOINTS:
            return None
        telling = [row for row in fitting if _has_keypoint_marks(row) or _spans_box(row) or _is_absurd_polygon(row)]
        return length if len(telling) >= 0.3 * len(fitting) else None


def holds_fractions(files: Sequence[str]) -> bool | None:
    """Whether most of the first rows in some files could be YOLO's. None if the files are empty."""
    sample = list(islice((values for file in files for _, values in _rows(file)), 20))
    if not sample:
        return None
    plausible = [row for row in sample if _is_shape(row[:5]) and max(row[1:5]) <= MAX_FRACTION]
    return len(plausible) > len(sample) / 2


def _rows(path: str) -> Iterator[tuple[int, list[float]]]:
    """The line number and the numbers of each row that is not blank. A word that is no number becomes NaN."""
    for line, row in enumerate(read_bytes(path).decode("utf-8-sig", "replace").splitlines(), 1):
        try:
            values = list(map(float, row.split()))
        except ValueError:
            values = _numbers_with_punctuation(row)
        if values:
            yield line, values


def _numbers_with_punctuation(row: str) -> list[float]:
    row = row.partition("#")[0].strip(" \t\ufeff\x1a,;")
    if not row:
        return []
    # Commas separate the numbers, unless something else does: then they are decimal commas.
    words = re.split(r"\s*;\s*|,?\s+", row) if re.search(r"[\s;]", row) else row.split(",")
    return [number(word.replace(",", ".")) for word in words]


def _is_shape(values: list[float]) -> bool:
    """Whether a row is a class number followed by a box or a polygon."""
    if len(values) < 5 or not math.isfinite(sum(values)) or values[0] < 0 or not values[0].is_integer():
        return False
    # Several rows that have lost the line ends between them must not pass for a polygon.
    return not (len(values) > 5 and len(values) % 5 == 0 and all(label.is_integer() for label in values[::5]))


def _points(values: Sequence[float], stride: int = 2) -> list[Point]:
    """The x and y at the start of every `stride` values. An odd value at the end is a confidence, and is left out."""
    return list(zip(values[::stride], values[1::stride], strict=False))


def _has_keypoint_marks(row: list[float]) -> bool:
    """Whether a row has what no polygon has: -1 or 0 for missing points, or the visibility flag 2."""
    rest = row[5:]
    if -1 in rest or (len(rest) > 2 and not any(rest)):
        return True
    flags = rest[2::3]
    return len(rest) % 3 == 0 and 2 in flags and set(flags) <= {0, 1, 2}


def _points_in_box(row: list[float]) -> bool:
    """Whether the row makes sense as a box and its keypoints, written as `x y` or as `x y visibility`."""
    x, y, width, height = row[1:5]

    def fits(point: Point) -> bool:
        missing = point[0] <= 0 and point[1] <= 0
        return missing or (abs(point[0] - x) <= KEYPOINT_REACH * width and abs(point[1] - y) <= KEYPOINT_REACH * height)

    strides = (2, 3) if len(row[5:]) % 3 == 0 else (2,)
    return any(all(map(fits, _points(row[5:], stride))) for stride in strides)


def _spans_box(row: list[float]) -> bool:
    """Whether the points after a box reach all four of its sides, as the corners of a number plate do."""
    x, y, width, height = row[1:5]
    box = (x - width / 2, y - height / 2, x + width / 2, y + height / 2)
    gaps = zip(extent(_points(row[5:])), box, (width, height, width, height), strict=True)
    return len(row) >= 13 and all(abs(reached - side) <= 0.1 * length for reached, side, length in gaps)


def _is_absurd_polygon(row: list[float]) -> bool:
    """Whether a row's outline would cross itself, or shoot far out to its second vertex, which is the box's size."""
    first, second, *others = points = _points(row[1:])
    x1, y1, x2, y2 = extent([first, *others])
    distance = math.hypot(max(x1 - second[0], second[0] - x2, 0), max(y1 - second[1], second[1] - y2, 0))
    if distance > math.hypot(x2 - x1, y2 - y1):
        return True
    edges = list(zip(points, [*points[1:], first], strict=True))
    return any(_separates(*one, *other) and _separates(*other, *one) for one, other in combinations(edges, 2))


def _separates(start: Point, end: Point, one: Point, other: Point) -> bool:
    """Whether two points lie on opposite sides of the line from `start` to `end`."""
    dx, dy = end[0] - start[0], end[1] - start[1]
    sides = [dx * (y - start[1]) - dy * (x - start[0]) for x, y in (one, other)]
    return sides[0] * sides[1] < -1e-14
