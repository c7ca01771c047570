"""Pascal VOC: one XML file for each image. Its corners are whole pixels, counted from 1 and both inside the box."""

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from detector.datasets.formats.base import Format, LabelWriter
from detector.datasets.labels import (
    UNREADABLE,
    Corners,
    ImageLabels,
    Labelling,
    class_name,
    declared_size,
    flag,
    number,
    rotated_extent,
)
from detector.datasets.layout.files import head_of, read_bytes
from detector.datasets.layout.per_image import read_self_describing
from detector.datasets.layout.request import Request
from detector.datasets.layout.tree import Tree
from detector.datasets.problems import Problems
from detector.datasets.records import Record


class NotVocError(ValueError):
    """Says why a file cannot be read. A second argument may add detail."""


def is_voc(path: str) -> bool:
    return bool(re.search(rb"<annotation[\s>/]", head_of(path, 2048), re.IGNORECASE))


def find(tree: Tree) -> str | None:
    return next(filter(is_voc, tree.files(".xml")), None)


def read(request: Request) -> Labelling:
    parse = partial(_read_file, problems=request.problems)
    files = request.tree.files(".xml")
    return read_self_describing(request, "VOC", files, is_label_file=is_voc, named_image=_named_image, parse=parse)


def _named_image(path: str) -> str:
    try:
        return _parse(path).findtext("filename", "").strip()
    except NotVocError:
        return ""


def _read_file(image: str, path: str, problems: Problems) -> ImageLabels | None:
    try:
        root = _parse(path)
    except NotVocError as error:
        problems.add(f"Image skipped: {error.args[0]}", path, *error.args[1:])
        return None
    labels = ImageLabels(image, path)
    if (size := root.find("size")) is not None:
        labels.size = declared_size(size.findtext("width"), size.findtext("height"))
    for item in root.iter("object"):  # a <part> of an object has a name and a box too, and is not looked at
        name, corners = class_name(item.findtext("name", "")), _corners(item)
        if not name or corners is UNREADABLE:
            problems.add("Box skipped: it lacks a name or four numbers in <bndbox>", path)
            corners = UNREADABLE
        labels.add(name, corners, flag(item.findtext("difficult")))
    return labels


def _corners(item: Element) -> Corners:
    if (box := item.find("bndbox")) is None:
        return UNREADABLE
    x1, y1, x2, y2 = [number(box.findtext(tag)) for tag in ("xmin", "ymin", "xmax", "ymax")]
    if math.isnan(x1 + y1 + x2 + y2):
        return UNREADABLE
    if x1 == x2 or y1 == y2 or max(x1, y1, x2, y2) <= 1:  # a stray click, or fractions: the box check tells which
        return x1, y1, x2, y2
    return rotated_extent((min(x1, x2) - 1, min(y1, y2) - 1, max(x1, x2), max(y1, y2)), _rotation(item))


def _rotation(item: Element) -> float:
    """CVAT writes a turned box as if it were upright, and its angle in degrees as an attribute."""
    attributes = item.find("attributes")
    for attribute in () if attributes is None else attributes:
        if attribute.findtext("name") == "rotation":
            return number(attribute.findtext("value"))
    return 0


def _parse(path: str) -> Element:
    content = read_bytes(path)
    if b"<!ENTITY" in content.replace(b"\0", b""):  # without the zeros, UTF-16 cannot hide one
        raise NotVocError("its XML declares entities, which are never expanded")
    try:
        root = ElementTree.fromstring(content.lstrip())
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise NotVocError("its XML is damaged", f"({error})") from error
    if root.tag.lower() != "annotation":
        raise NotVocError("its XML is not a VOC <annotation>")
    return root


class VocWriter(LabelWriter):
    """Writes the VOCdevkit's layout, with the labelmap.txt that CVAT needs."""

    def __init__(self, folder: Path, classes: Sequence[str]) -> None:
        super().__init__(folder, classes)
        self._stems: dict[str, list[str]] = defaultdict(list)

    def image_folder(self, split: str) -> Path:
        return self.folder / "JPEGImages"

    def add(self, record: Record, split: str) -> None:
        root = _element("annotation", folder=record.path.parent.name, filename=record.path.name)
        root.append(_element("size", width=record.width, height=record.height, depth=3))
        for box, label, ignore in zip(record.boxes.round().astype(int), record.labels, record.ignore, strict=True):
            item = _element("object", name=self.classes[label], pose="Unspecified", truncated=0, difficult=int(ignore))
            xmin, xmax = _pixel_range(box[0], box[2], record.width)
            ymin, ymax = _pixel_range(box[1], box[3], record.height)
            item.append(_element("bndbox", xmin=xmin, ymin=ymin, xmax=xmax, ymax=ymax))
            root.append(item)
        ElementTree.indent(root)
        self.write(self.folder / "Annotations" / f"{record.path.stem}.xml", ElementTree.tostring(root, "unicode"))
        self._stems[split].append(record.path.stem)

    def finish(self, splits: Sequence[str]) -> None:
        self.write(self.folder / "labelmap.txt", "".join(f"{name}:::\n" for name in self.classes))
        for split in splits:  # "default" is CVAT's word for no split
            lines = "".join(f"{stem}\n" for stem in self._stems[split])
            self.write(self.folder / "ImageSets" / "Main" / f"{split or 'default'}.txt", lines)


def _pixel_range(start: int, end: int, side: int) -> tuple[int, int]:
    """The first and last pixel, from 1. They differ, because a box of one pixel is read as a stray click."""
    first = max(min(start + 1, side - 1), 1)
    return first, max(end, first + 1)


def _element(tag: str, /, **children: object) -> Element:
    element = Element(tag)
    for name, value in children.items():
        ElementTree.SubElement(element, name).text = str(value)
    return element


FORMAT = Format("voc", "VOC", find, read, unlabelled="skip", preference=2, writer=VocWriter)
