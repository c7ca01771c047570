"""COCO: one JSON file for many images."""

import codecs
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from math import isnan
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from detector.datasets.formats.sheet import (
    MAX_COCO_BYTES,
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
from detector.datasets.records import Dataset, Record, Records
from detector.datasets.tree import name_of
from detector.errors import UserError

Id = int | float | str


# Only these fields are ever built, so the polygons that make up most of a COCO file cost no memory.
class _Image(msgspec.Struct, gc=False):
    id: Id
    file_name: str = ""
    coco_url: str | None = None
    path: str | None = None
    width: Any = None
    height: Any = None


class _Annotation(msgspec.Struct, gc=False):
    image_id: Id | None = None
    category_id: Id | None = None
    bbox: Any = None
    iscrowd: Any = 0
    ignore: Any = 0
    segmentation: msgspec.Raw = msgspec.Raw(b"null")


class _Category(msgspec.Struct):
    id: Id
    name: Id
    supercategory: Any = None


class _Document(msgspec.Struct):
    images: list[_Image]
    annotations: list[_Annotation] | None = None
    categories: list[_Category] | None = None


@dataclass(frozen=True)
class CocoFile:
    path: str
    sheets: list[Sheet]  # each `image` is still the name as written
    full_paths: list[str | None]  # where some tools also say each image is
    categories: dict[int | str, str]


def is_coco(path: str) -> bool:
    """Whether a file holds COCO boxes, or is named as if it did: a damaged one must not be passed over."""
    name = name_of(path).lower()
    if name.startswith(("captions_", "image_info_", "stuff_", "panoptic_")):
        return False
    head = head_of(path, 1 << 20).replace(b"\0", b"")
    if re.match(rb"[^\[{]*\[", head):  # a list: detections, or another tool's format
        return False
    if re.search(rb'"caption"\s*:', head) and not re.search(rb'"(bbox|categories)"', head):
        return False
    named = re.match(r"instances|.*\.coco\.json|(train|val|valid|test)\d*\.json", name)
    return bool(named or re.search(rb'"images"\s*:\s*\[\s*\{|"image_id"', head))


def read_file(path: str, problems: Problems) -> CocoFile:
    document = _parse(path)
    listed = {(_id(c.id), class_name(c.name) or str(c.id)) for c in document.categories or []}
    if len(categories := dict(listed)) < len(listed):
        raise UserError(f"{path} gives one category id to several names. Give each category its own id.")
    sheets: dict[int | str, Sheet] = {}
    for image in document.images:
        if (id_ := _id(image.id)) in sheets:
            raise UserError(f"{path} gives the id {id_} to several images, so its boxes could belong to any of them.")
        name = image.file_name.strip() or image.coco_url or image.path or ""
        sheets[id_] = Sheet(name, path, declared_size(image.width, image.height), id_)
    used = set()
    for annotation in document.annotations or []:
        sheet, category = sheets.get(_id(annotation.image_id)), _id(annotation.category_id)
        if sheet is None:
            problems.add("Box skipped: no image has its image_id", path, f"(id {annotation.image_id})")
            continue
        corners = UNREADABLE if annotation.category_id is None else _corners(annotation)
        if corners is UNREADABLE:
            problems.add("Box skipped: it lacks a category_id or four numbers in bbox", path, f"({sheet.image})")
        elif category not in categories:
            raise UserError(
                f"{path} uses category_id {category} for {sheet.image}, but does not list it. Add it there."
            )
        used.add(category)
        sheet.add(categories.get(category, ""), corners, flag(annotation.iscrowd) or flag(annotation.ignore))
    for root in _roots(document.categories or []) - used:
        del categories[root]
    return CocoFile(path, list(sheets.values()), [image.path for image in document.images], categories)


def coco_document(dataset: Dataset, split: str, root: Path | None) -> dict[str, Any]:
    """Exactly what was read. Difficult objects become crowds, which is how COCO says "neither right nor wrong".

    `file_name` is relative to `root`, and `path` lets the file be read from anywhere on this computer.
    """
    records = dataset.splits[split]
    images, categories = image_ids(records), category_ids(dataset)
    prefix = os.path.join(os.path.abspath(root if root.is_dir() else root.parent), "") if root else ""
    corners = records.boxes.astype(float)
    boxes = np.hstack([corners[:, :2], corners[:, 2:] - corners[:, :2]]).round(3)
    rows = zip(
        np.repeat(images, np.diff(records.starts)).tolist(),
        np.array(categories)[records.labels].tolist(),
        boxes.tolist(),
        boxes[:, 2:].prod(axis=1).round(3).tolist(),
        records.ignore.astype(int).tolist(),
        strict=True,
    )
    return {
        "info": {},
        "categories": [{"id": id_, "name": name} for id_, name in zip(categories, dataset.classes, strict=True)],
        "images": [
            {"id": id_, "file_name": path.removeprefix(prefix).replace(os.sep, "/"), "path": path}
            | {"width": width, "height": height}
            for id_, path, (width, height) in zip(images, records.paths.tolist(), records.sizes.tolist(), strict=True)
        ],
        "annotations": [
            {"id": id_, "image_id": image, "category_id": category, "bbox": box, "area": area, "iscrowd": crowd}
            for id_, (image, category, box, area, crowd) in enumerate(rows, 1)
        ],
    }


def image_ids(records: Records | Sequence[Record]) -> list[int]:
    """Most tools want numbers: COCO's own, or stems such as VOC's 2008_000123, or else a count from 1."""
    ids = records.ids.tolist() if isinstance(records, Records) else [record.id for record in records]
    numbers = [int(text) for id_ in ids if (text := str(id_).replace("_", "")).isdecimal() and len(text) < 19]
    return numbers if len({*numbers}) == len(ids) else list(range(1, len(ids) + 1))


def category_ids(dataset: Dataset) -> list[int]:
    """The id of each class: COCO's own, or else the next free one from 1."""
    free = count(max(dataset.category_ids.values(), default=0) + 1)
    return [dataset.category_ids[name] if name in dataset.category_ids else next(free) for name in dataset.classes]


def _parse(path: str) -> _Document:
    content = read_bytes(path, MAX_COCO_BYTES).removeprefix(codecs.BOM_UTF8)
    if b"NaN" in content or b"Infinity" in content:  # Python writes these, and one bad box must not lose the file
        content = re.sub(rb"(?<=[\[,:\s])(NaN|-?Infinity)(?=\s*[,\]}])", b"null", content)
    try:
        return msgspec.json.decode(content, type=_Document)
    except msgspec.ValidationError as error:
        raise UserError(f"{path} is not a COCO file: {error}.") from error
    except (ValueError, RecursionError) as error:
        raise UserError(f"{path} is cut short, damaged or not UTF-8 ({error}). Export or copy it again.") from error


def _id(value: Id | None) -> int | str:
    """7, 7.0 and "7" are one id."""
    if isinstance(value, int):
        return value
    whole = re.fullmatch(r"(-?\d{1,18})(\.0*)?", text := str(value).strip())
    return int(whole[1]) if whole else text


def _corners(annotation: _Annotation) -> tuple[float, float, float, float]:
    with suppress(TypeError, ValueError):
        if not annotation.bbox:  # the extent of its polygons
            polygons = msgspec.json.decode(annotation.segmentation, type=list[list[float]])
            xs, ys = ([value for polygon in polygons for value in polygon[axis::2]] for axis in (0, 1))
            return min(xs), min(ys), max(xs), max(ys)
        x, y, width, height = map(number, annotation.bbox)
        if isinstance(annotation.bbox, list) and not isnan(x + y + width + height):
            return x, y, x + width, y + height
    return UNREADABLE


def _roots(categories: list[_Category]) -> set[int | str]:
    """Roboflow lists the project itself as a category, with all real ones beneath it."""
    parents = {str(category.supercategory) for category in categories}
    return {_id(c.id) for c in categories if c.supercategory == "none" and c.name in parents and c.name != "none"}
