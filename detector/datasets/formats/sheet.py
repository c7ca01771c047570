"""What every parser produces, and the limits that they share."""

import os
import re
import sys
import unicodedata
from array import array
from collections.abc import Iterable
from dataclasses import dataclass, field
from math import nan

from detector.errors import UserError

MAX_LABEL_BYTES = 32 << 20  # one image's labels, or a list of images
MAX_CONFIG_BYTES = 2 << 20  # a config, or a list of classes
MAX_COCO_BYTES = 4 << 30
MAX_BOXES = 50_000  # in one image
INVISIBLE = re.compile(r"[\x00-\x1f\x7f\ufeff]")
UNREADABLE = (nan, nan, nan, nan)  # stands for a box that a parser has skipped and reported


@dataclass(slots=True)
class Sheet:
    """One image's labels as a file gives them, not yet compared with the image."""

    image: str
    file: str = ""  # where the labels are; empty if the image has none
    size: tuple[float, float] | None = None  # the width and height that the file declares
    id: int | str | None = None
    fractions: bool = False  # the corners are fractions of the image, not pixels
    corners: array = field(default_factory=lambda: array("d"))  # x1, y1, x2, y2 of each box in turn
    names: list[str] = field(default_factory=list)
    ignore: bytearray = field(default_factory=bytearray)

    def add(self, name: str, corners: Iterable[float], ignore: bool = False) -> None:
        if len(self.names) == MAX_BOXES:
            raise UserError(f"{self.file} passes the limit of {MAX_BOXES:,} boxes in one image. Tile {self.image}.")
        self.names.append(name)
        self.corners.extend(corners)
        self.ignore.append(ignore)


def read_bytes(path: str, limit: int = MAX_LABEL_BYTES) -> bytes:
    if (size := os.path.getsize(path)) > limit:
        raise UserError(f"{path} passes the limit of {limit >> 20:,} MB for such a file. Split or remove it.")
    if not size:  # also what a pipe reports, which would never end
        return b""
    with open(path, "rb", buffering=0) as file:
        return file.readall()


def read_text(path: str, limit: int = MAX_LABEL_BYTES) -> str:
    try:
        return read_bytes(path, limit).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise UserError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error


def head_of(path: str, length: int) -> bytes:
    """The start of a file, for telling what kind it is."""
    if not os.path.isfile(path):
        return b""
    with open(path, "rb") as file:
        return file.read(length)


def number(value: object) -> float:
    """A number however it was spelt, or NaN."""
    try:
        return float(value)  # type: ignore[arg-type]
    except (TypeError, ValueError, OverflowError):
        return nan


def declared_size(width: object, height: object) -> tuple[float, float] | None:
    size = number(width), number(height)
    return size if size[0] > 0 and size[1] > 0 else None


def flag(value: object) -> bool:
    return bool(value) and (number(value) > 0 or str(value).strip().lower() in ("true", "yes"))


def class_name(text: object) -> str:
    """One spelling for names that look the same."""
    return sys.intern(unicodedata.normalize("NFC", " ".join(INVISIBLE.sub(" ", str(text)).split())))
