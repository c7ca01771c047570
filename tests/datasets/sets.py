"""Writes tiny data sets. Unless a test says otherwise, an image is 100x50 and holds one cat at BOX."""

import io
import json
from functools import cache

from PIL import ExifTags, Image

from detector.datasets.reading import read_dataset
from detector.datasets.source import DataSource

BOX = (10, 5, 50, 25)
CAT = [("cat", *BOX)]
ROW = "0 0.3 0.3 0.4 0.4\n"


@cache
def picture(size=(100, 50), orientation=None, shade=0, kind="JPEG"):
    exif, content = Image.Exif(), io.BytesIO()
    exif[ExifTags.Base.Orientation] = orientation
    Image.new("RGB", size, (shade, 90, 200)).save(content, kind, **({"exif": exif} if orientation else {}))
    return content.getvalue()


def write(root, files):
    """`files` maps paths to text, bytes, a JSON document, or None for the usual picture."""
    for name, content in files.items():
        (path := root / name).parent.mkdir(parents=True, exist_ok=True)
        content = json.dumps(content) if isinstance(content, dict | list) else content
        path.write_bytes(picture() if content is None else content.encode() if isinstance(content, str) else content)
    return root


def xml(boxes=CAT, size=(100, 50), head="", inside=""):
    objects = "".join(
        f"<object><name>{name}</name>{inside}<bndbox>"
        f"<xmin>{x1 + 1}</xmin><ymin>{y1 + 1}</ymin><xmax>{x2}</xmax><ymax>{y2}</ymax></bndbox></object>\n"
        for name, x1, y1, x2, y2 in boxes
    )
    declared = f"<size><width>{size[0]}</width><height>{size[1]}</height></size>" if size else ""
    return f"<annotation>\n{head}{declared}\n{objects}</annotation>\n"


def coco(images, categories=None, size=(100, 50)):
    """`images` maps file names to boxes, or is a list of file names."""
    images = images if isinstance(images, dict) else dict.fromkeys(images, CAT)
    categories = categories or {"cat": 1}
    return {
        "images": [{"id": n, "file_name": f, "width": size[0], "height": size[1]} for n, f in enumerate(images, 1)],
        "categories": [{"id": id_, "name": name} for name, id_ in categories.items()],
        "annotations": [
            {"image_id": n, "category_id": categories[name], "bbox": [x1, y1, x2 - x1, y2 - y1]}
            for n, boxes in enumerate(images.values(), 1)
            for name, x1, y1, x2, y2 in boxes
        ],
    }


def voc_files(stems, images="", labels=""):
    return {f"{images}{stem}.jpg": None for stem in stems} | {f"{labels}{stem}.xml": xml() for stem in stems}


def yolo_files(stems, images="", labels=""):
    return {f"{images}{stem}.jpg": None for stem in stems} | {f"{labels}{stem}.txt": ROW for stem in stems}


def read(root, files, **keys):
    return read_dataset(DataSource(write(root, files), **keys))


def boxes_of(dataset, digits=2):
    """Stem -> (class, x1, y1, x2, y2) rows, over all splits."""
    return {
        record.path.stem: [
            (dataset.classes[label], *(round(value, digits) for value in box))
            for label, box in zip(record.labels, record.boxes.tolist(), strict=True)
        ]
        for records in dataset.splits.values()
        for record in records
    }


def stems_of(dataset):
    """Split -> its stems, joined."""
    return {split: "".join(record.path.stem for record in records) for split, records in dataset.splits.items()}
