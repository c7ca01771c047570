"""Pascal VOC: one XML file for each image."""

import re
from math import isnan
from xml.etree import ElementTree

from detector.datasets.formats.sheet import (
    UNREADABLE,
    Sheet,
    class_name,
    declared_size,
    flag,
    head_of,
    number,
    read_bytes,
)
from detector.datasets.problems import Problems


class NotVocError(ValueError):
    """Says why a file cannot be read."""


def is_voc(path: str) -> bool:
    return bool(re.search(rb"<annotation[\s>/]", head_of(path, 2048).replace(b"\0", b""), re.IGNORECASE))


def named_image(path: str) -> str:
    """The image that a file names, which counts only when the file's own name leads to none."""
    try:
        return _parse(path).findtext("filename", "").strip()
    except NotVocError:
        return ""


def read_sheet(image: str, path: str, problems: Problems) -> Sheet | None:
    try:
        root = _parse(path)
    except NotVocError as error:
        problems.add(f"Image skipped: {error.args[0]}", path, *error.args[1:])
        return None
    size = root.find("size")
    sheet = Sheet(image, path, None if size is None else declared_size(size.findtext("width"), size.findtext("height")))
    for item in root.iter("object"):  # a <part> of an object has a name and a box too, and is not looked at
        name, corners = class_name(item.findtext("name", "")), _corners(item)
        if not name or corners is UNREADABLE:
            problems.add("Box skipped: it lacks a name or four numbers in <bndbox>", path)
        sheet.add(name, corners if name else UNREADABLE, flag(item.findtext("difficult")))
    return sheet


def _corners(item: ElementTree.Element) -> tuple[float, float, float, float]:
    if (box := item.find("bndbox")) is None:
        return UNREADABLE
    x1, y1, x2, y2 = [number(box.findtext(tag)) for tag in ("xmin", "ymin", "xmax", "ymax")]
    if isnan(x1 + y1 + x2 + y2):
        return UNREADABLE
    if x1 == x2 or y1 == y2 or max(x1, y1, x2, y2) <= 1:  # a stray click, or fractions: the box check tells which
        return x1, y1, x2, y2
    return min(x1, x2) - 1, min(y1, y2) - 1, max(x1, x2), max(y1, y2)  # from 1-based, inclusive pixels


def _parse(path: str) -> ElementTree.Element:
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
