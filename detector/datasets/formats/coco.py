"""COCO: one JSON file for many images. A box is x, y, width and height in pixels."""

import json
import math
import os
import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from detector.datasets.formats.base import Format, LabelWriter
from detector.datasets.labels import (
    UNREADABLE,
    Corners,
    ImageLabels,
    Labelling,
    class_name,
    declared_size,
    extent,
    flag,
    number,
    rotated_extent,
)
from detector.datasets.layout.files import MAX_SET_BYTES, head_of, name_of, read_json
from detector.datasets.layout.per_set import FileKind, SetFile, read_set_files
from detector.datasets.layout.request import Request
from detector.datasets.problems import Problems
from detector.datasets.records import Dataset, Record, Records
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
    segmentation: msgspec.Raw = msgspec.Raw(b"null")
    attributes: msgspec.Raw = msgspec.Raw(b"null")


class _Category(msgspec.Struct):
    id: Id
    name: Id
    supercategory: Any = None


class _Document(msgspec.Struct):
    images: list[_Image]
    annotations: list[_Annotation] | None = None
    categories: list[_Category] | None = None


def is_coco(path: str) -> bool:
    """Whether a file holds COCO boxes, or is named as if it did: a damaged one must not be passed over."""
    name = name_of(path).lower()
    if name.startswith(("captions_", "image_info_", "stuff_", "panoptic_")):
        return False
    head = head_of(path, 1 << 20)
    if re.match(rb"[^\[{]*\[", head):  # a list holds detections, or is another tool's format
        return False
    if re.search(rb'"caption"\s*:', head) and not re.search(rb'"(bbox|categories)"', head):
        return False
    if re.search(rb'"images"\s*:\s*\[\s*\{|"image_id"', head):
        return True
    is_labelme = b'"shapes"' in head
    return not is_labelme and bool(re.match(r"instances|.*\.coco\.json|(train|val|valid|test)\d*\.json", name))


FILES = FileKind(".json", is_coco)


def read(request: Request) -> Labelling:
    files = FILES.all_in(request.tree)
    files = [path for path in files if not name_of(path).startswith("person_keypoints")] or files
    return read_set_files(request, "COCO", files, partial(_read_file, problems=request.problems))


def _read_file(path: str, problems: Problems) -> SetFile:
    document = read_json(path, _Document, "COCO", MAX_SET_BYTES)
    listed = {(_id(c.id), class_name(c.name) or str(c.id)) for c in document.categories or []}
    categories = dict(listed)
    if len(categories) < len(listed):
        raise UserError(f"{path} gives one category id to several names. Give each category its own id.")
    images: dict[int | str, ImageLabels] = {}
    for image in document.images:
        if (id_ := _id(image.id)) in images:
            raise UserError(f"{path} gives the id {id_} to several images, so its boxes could belong to any of them.")
        name = image.file_name.strip() or image.coco_url or image.path or ""
        # COCO cannot tell an empty image from an unlabelled one, so only an annotation fills in the label file.
        images[id_] = ImageLabels(name, "", declared_size(image.width, image.height), id_)
    used = set()
    for annotation in document.annotations or []:
        labels, category = images.get(_id(annotation.image_id)), _id(annotation.category_id)
        if labels is None:
            problems.add("Box skipped: no image has its image_id", path, f"(id {annotation.image_id})")
            continue
        corners = UNREADABLE if annotation.category_id is None else _corners(annotation)
        if corners is UNREADABLE:
            problems.add("Box skipped: it lacks a category_id or four numbers in bbox", path, f"({labels.image})")
        elif category not in categories:
            raise UserError(f"{path} uses category_id {category} for {labels.image}, but does not list it. Add it.")
        used.add(category)
        labels.file = path
        # An `ignore` key has no effect, because pycocotools overwrites it with `iscrowd`.
        labels.add(categories.get(category, ""), corners, flag(annotation.iscrowd))
    classes: dict[str, int | str | None] = {}
    ids = categories.keys() - (_project_categories(document.categories or []) - used)
    for id_ in sorted(ids, key=lambda id_: (isinstance(id_, str), id_)):
        classes.setdefault(categories[id_], id_)
    return SetFile(path, list(images.values()), classes, [image.path for image in document.images])


def _id(value: Id | None) -> int | str:
    """7, 7.0 and "7" are one id."""
    if isinstance(value, int):
        return value
    text = str(value).strip()
    whole = re.fullmatch(r"(-?\d{1,18})(\.0*)?", text)
    return int(whole[1]) if whole else text


def _corners(annotation: _Annotation) -> Corners:
    with suppress(TypeError, ValueError):
        if not annotation.bbox:
            polygons = msgspec.json.decode(annotation.segmentation, type=list[list[float]])
            return extent([point for polygon in polygons for point in zip(polygon[::2], polygon[1::2], strict=False)])
        x, y, width, height = map(number, annotation.bbox)
        if isinstance(annotation.bbox, list) and not math.isnan(x + y + width + height):
            return rotated_extent((x, y, x + width, y + height), _rotation(annotation))
    return UNREADABLE


def _rotation(annotation: _Annotation) -> float:
    """CVAT writes a turned box as if it were upright, and its angle in degrees as an attribute."""
    attributes = msgspec.json.decode(annotation.attributes)
    return number(attributes.get("rotation", 0)) if isinstance(attributes, dict) else 0


def _project_categories(categories: list[_Category]) -> set[int | str]:
    """Roboflow lists the project itself as a category, with all real ones beneath it."""
    parents = {str(category.supercategory) for category in categories}
    return {_id(c.id) for c in categories if c.supercategory == "none" and c.name in parents and c.name != "none"}


def coco_document(dataset: Dataset, split: str, root: Path | None) -> dict[str, Any]:
    """One split as a COCO document. Difficult objects become crowds, which COCO counts as neither right nor wrong.

    Args:
        dataset: the set.
        split: the name of the split.
        root: the folder that `file_name` is relative to, or a file in it. Each image also gets its full `path`, which
            lets the document be read from anywhere on this computer.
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
    """A number for each image: COCO's own id, or a stem such as VOC's 2008_000123, or else a count from 1."""
    ids = records.ids.tolist() if isinstance(records, Records) else [record.id for record in records]
    texts = [str(id_).replace("_", "") for id_ in ids]
    numbers = [int(text) for text in texts if text.isdecimal() and len(text) < 19]
    return numbers if len(set(numbers)) == len(ids) else list(range(1, len(ids) + 1))


def category_ids(dataset: Dataset) -> list[int]:
    """The id of each class: COCO's own, or else the next free one from 1."""
    free = count(max(dataset.category_ids.values(), default=0) + 1)
    return [dataset.category_ids[name] if name in dataset.category_ids else next(free) for name in dataset.classes]


class CocoWriter(LabelWriter):
    """Writes annotations/instances_SPLIT.json at the end, and keeps the boxes until then."""

    def __init__(self, folder: Path, classes: Sequence[str]) -> None:
        super().__init__(folder, classes)
        self._records: dict[str, list[Record]] = defaultdict(list)

    def add(self, record: Record, split: str) -> None:
        self._records[split].append(record)

    def finish(self, splits: Sequence[str]) -> None:
        for split in splits:
            dataset = Dataset(tuple(self.classes), {split: Records.of(self._records[split])})
            document = coco_document(dataset, split, self.image_folder(split))
            for image in document["images"]:
                del image["path"]  # the set holds its pictures, and may be moved
            for annotation in document["annotations"]:
                annotation["segmentation"] = []  # some importers expect the key
            # "default" is CVAT's word for no split.
            self.write(self.folder / "annotations" / f"instances_{split or 'default'}.json", json.dumps(document))


FORMAT = Format(
    "coco", "COCO", FILES.first_in, read, unlabelled="background", opens=FILES.includes, preference=1, writer=CocoWriter
)
