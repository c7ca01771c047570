"""What a format's parser produces, and the helpers that parsers share for numbers, names and shapes."""

from __future__ import annotations

import math
import re
import sys
import unicodedata
from array import array
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from detector.errors import UserError

Corners = tuple[float, float, float, float]  # x1, y1, x2, y2
Point = tuple[float, float]

MAX_BOXES = 50_000  # in one image
INVISIBLE = re.compile(r"[\x00-\x1f\x7f\ufeff]")
UNREADABLE: Corners = (math.nan,) * 4  # stands for a box that a parser has skipped and reported


class Shape(NamedTuple):
    """A labelled shape's box. Shapes of one name that share a `group` are the visible parts of one object."""

    name: str
    corners: Corners
    ignore: bool = False
    group: object = None


@dataclass(slots=True)
class ImageLabels:
    """One image's labels as a file gives them, not yet compared with the image.

    Attributes:
        image: the image's path.
        file: the file that holds the labels, or "" if the image has none.
        size: the width and height that the file declares.
        id: the image's id, in formats that have one.
        fractions: whether the corners are fractions of the image, and not pixels.
        split: the split that the file states for this image, if it does.
        corners: x1, y1, x2, y2 of each box in turn.
        names: the class of each box.
        ignore: for each box, whether it is a difficult object or a crowd.
    """

    image: str
    file: str = ""
    size: tuple[float, float] | None = None
    id: int | str | None = None
    fractions: bool = False
    split: str | None = None
    corners: array = field(default_factory=lambda: array("d"))
    names: list[str] = field(default_factory=list)
    ignore: bytearray = field(default_factory=bytearray)

    def add(self, name: str, corners: Iterable[float], ignore: bool = False) -> None:
        if len(self.names) == MAX_BOXES:
            raise UserError(f"{self.file} passes the limit of {MAX_BOXES:,} boxes in one image. Tile {self.image}.")
        self.names.append(name)
        self.corners.extend(corners)
        self.ignore.append(ignore)

    def add_shapes(self, shapes: Iterable[Shape]) -> None:
        """Add a box for each shape, and one for each group of shapes."""
        groups: dict[tuple[str, bool, object], list[Point]] = {}
        for shape in shapes:
            if shape.group is None:
                self.add(shape.name, shape.corners, shape.ignore)
            else:
                points = groups.setdefault((shape.name, shape.ignore, shape.group), [])
                points += [shape.corners[:2], shape.corners[2:]]
        for (name, ignore, _), points in groups.items():
            self.add(name, extent(points), ignore)

    def add_unreadable(self) -> None:
        """Count a box that cannot be read, so that its image does not pass for a background."""
        self.add("", UNREADABLE)

    def extend(self, other: ImageLabels) -> None:
        """Add the boxes of another entry for the same image."""
        self.file = self.file or other.file
        for at, name in enumerate(other.names):
            self.add(name, other.corners[4 * at : 4 * at + 4], bool(other.ignore[at]))


@dataclass(frozen=True)
class Labelling:
    """What a set's label files say, before any image is opened.

    Attributes:
        members: the images of every split, whether that split was read or not.
        splits: the labels of the splits that were read.
        classes: the class names, in order.
        category_ids: COCO's own id for each class that has one.
    """

    members: dict[str, list[str]]
    splits: dict[str, list[ImageLabels]]
    classes: list[str]
    category_ids: dict[str, int] = field(default_factory=dict)


def classes_in(images: Iterable[ImageLabels]) -> set[str]:
    return {name for labels in images for name in labels.names if name}


def number(value: object) -> float:
    """A number however it was spelt, or NaN."""
    try:
        return float(value)  # type: ignore[arg-type]
    except (TypeError, ValueError, OverflowError):
        return math.nan


def flag(value: object) -> bool:
    """Whether a value means yes: a positive number, `true` or `yes`."""
    return bool(value) and (number(value) > 0 or str(value).strip().lower() in ("true", "yes"))


def declared_size(width: object, height: object) -> tuple[float, float] | None:
    """A width and a height as numbers, or None unless both are positive."""
    size = number(width), number(height)
    return size if size[0] > 0 and size[1] > 0 else None


def class_name(text: object) -> str:
    """One spelling for names that look the same."""
    return sys.intern(unicodedata.normalize("NFC", " ".join(INVISIBLE.sub(" ", str(text)).split())))


def extent(points: Sequence[Point]) -> Corners:
    """The smallest upright box around some points, or UNREADABLE if there are none or one is not a number."""
    xs, ys = [x for x, _ in points], [y for _, y in points]
    if not points or not math.isfinite(sum(xs) + sum(ys)):
        return UNREADABLE
    return min(xs), min(ys), max(xs), max(ys)


def ellipse_extent(centre: Point, radius_x: float, radius_y: float, degrees: float) -> Corners:
    """The extent of an ellipse that is turned about its centre."""
    angle = math.radians(degrees) if math.isfinite(degrees) else 0
    half_width = math.hypot(radius_x * math.cos(angle), radius_y * math.sin(angle))
    half_height = math.hypot(radius_x * math.sin(angle), radius_y * math.cos(angle))
    return centre[0] - half_width, centre[1] - half_height, centre[0] + half_width, centre[1] + half_height


def rotated_extent(corners: Corners, degrees: float, pivot: Point | None = None) -> Corners:
    """The extent of a box that is turned clockwise on the screen, about `pivot` or else its centre."""
    if not degrees or not math.isfinite(degrees):
        return corners
    x1, y1, x2, y2 = corners
    pivot_x, pivot_y = pivot or ((x1 + x2) / 2, (y1 + y2) / 2)
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    offsets = [(x - pivot_x, y - pivot_y) for x in (x1, x2) for y in (y1, y2)]
    return extent([(pivot_x + dx * cos - dy * sin, pivot_y + dx * sin + dy * cos) for dx, dy in offsets])
