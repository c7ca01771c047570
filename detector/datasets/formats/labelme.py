"""LabelMe, AnyLabeling and X-AnyLabeling: one JSON file for each image, with shapes in pixels."""

import json
import math
import re
from functools import partial
from typing import Any

import msgspec

from detector.datasets.formats.base import Format, LabelWriter
from detector.datasets.labels import (
    UNREADABLE,
    Corners,
    ImageLabels,
    Labelling,
    Point,
    Shape,
    class_name,
    declared_size,
    extent,
    flag,
    number,
)
from detector.datasets.layout.files import checked_size, head_of, read_json
from detector.datasets.layout.per_image import read_self_describing
from detector.datasets.layout.request import Request
from detector.datasets.layout.tree import Tree
from detector.datasets.problems import Problems
from detector.datasets.records import Record
from detector.errors import UserError

MAX_BYTES = 512 << 20  # a file may hold a copy of its image
WITHOUT_AREA = ("point", "points", "line", "linestrip")
NOT_CLASSES = ("__ignore__", "_background_")  # LabelMe's names for regions that are not objects


class _Shape(msgspec.Struct, gc=False):
    label: Any = None
    points: Any = None
    shape_type: str | None = None  # files from before this key hold polygons
    group_id: int | float | str | None = None
    difficult: Any = None
    flags: Any = None


class _Document(msgspec.Struct, rename="camel"):
    shapes: list[_Shape]
    image_path: str | None = None
    image_width: Any = None
    image_height: Any = None


def is_labelme(path: str) -> bool:
    head = head_of(path, 8192)
    return bool(re.search(rb'"(shapes"\s*:\s*\[|image(Path|Data)"\s*:)', head))


def find(tree: Tree) -> str | None:
    return next(filter(is_labelme, tree.files(".json")), None)


def read(request: Request) -> Labelling:
    parse = partial(_read_file, problems=request.problems)
    files = request.tree.files(".json")
    return read_self_describing(
        request, "LabelMe", files, is_label_file=is_labelme, named_image=_named_image, parse=parse
    )


def _named_image(path: str) -> str:
    if not is_labelme(path):
        return ""
    try:
        return (read_json(path, _Document, "LabelMe", MAX_BYTES).image_path or "").strip()
    except UserError:
        return ""


def _read_file(image: str, path: str, problems: Problems) -> ImageLabels | None:
    try:
        document = read_json(path, _Document, "LabelMe", MAX_BYTES)
    except UserError:
        checked_size(path, MAX_BYTES)  # a file past the limit is refused, and a damaged one only skipped
        problems.add("Image skipped: its JSON is damaged, not UTF-8 or not LabelMe's", path)
        return None
    labels = ImageLabels(image, path, declared_size(document.image_width, document.image_height))
    shapes = []
    for shape in document.shapes:
        name = "" if shape.label is None else class_name(shape.label)
        if name in NOT_CLASSES:
            continue
        if shape.shape_type in WITHOUT_AREA:
            problems.add("Shape left out: a point or a line has no box", path)
        elif not name or (corners := _corners(shape)) is UNREADABLE:
            problems.add("Box skipped: it lacks a label or its points", path)
            labels.add_unreadable()
        else:
            # A rectangle's group ties it to keypoints or to a track, and not to other parts of its object.
            group = shape.group_id if shape.shape_type in (None, "polygon") else None
            shapes.append(Shape(name, corners, _is_difficult(shape), group))
    labels.add_shapes(shapes)
    return labels


def _corners(shape: _Shape) -> Corners:
    try:
        points: list[Point] = [(number(x), number(y)) for x, y in shape.points]
    except (TypeError, ValueError):
        return UNREADABLE
    if shape.shape_type == "circle" and len(points) == 2:  # the centre, and a point on the rim
        (x, y), radius = points[0], math.dist(*points)
        points = [(x - radius, y - radius), (x + radius, y + radius)]
    return extent(points)


def _is_difficult(shape: _Shape) -> bool:
    """X-AnyLabeling has a key for this. In LabelMe it is a flag."""
    return flag(shape.difficult) or (isinstance(shape.flags, dict) and flag(shape.flags.get("difficult")))


class LabelMeWriter(LabelWriter):
    """Writes each JSON file beside its picture, where the tools look for it."""

    def add(self, record: Record, split: str) -> None:
        boxes = record.boxes.astype(float).round(2).tolist()
        shapes = [
            {"label": self.classes[label], "points": [box[:2], box[2:]], "group_id": None, "description": ""}
            | {"shape_type": "rectangle", "flags": {"difficult": True} if ignore else {}}
            for box, label, ignore in zip(boxes, record.labels, record.ignore, strict=True)
        ]
        document: dict[str, object] = {
            "version": "5.0.0",
            "flags": {},
            "shapes": shapes,
            "imagePath": record.path.name,
            "imageData": None,
            "imageHeight": record.height,
            "imageWidth": record.width,
        }
        self.write(record.path.with_suffix(".json"), json.dumps(document, indent=2))


FORMAT = Format("labelme", "LabelMe", find, read, unlabelled="skip", writer=LabelMeWriter)
