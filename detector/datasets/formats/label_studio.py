"""Label Studio's JSON and JSON-MIN: one file for many tasks, with shapes in per cent of the image."""

import base64
import math
import re
from collections import defaultdict
from collections.abc import Iterable
from functools import partial
from typing import Any
from urllib.parse import parse_qs, unquote, urlsplit

import msgspec

from detector.datasets.formats.base import Format
from detector.datasets.labels import (
    UNREADABLE,
    Corners,
    ImageLabels,
    Labelling,
    class_name,
    declared_size,
    ellipse_extent,
    extent,
    number,
    rotated_extent,
)
from detector.datasets.layout.files import MAX_SET_BYTES, head_of, read_json
from detector.datasets.layout.per_set import FileKind, SetFile, read_set_files
from detector.datasets.layout.request import Request
from detector.datasets.problems import Problems
from detector.errors import UserError
from detector.media.images import IMAGE_SUFFIXES

Region = dict[str, Any]  # one shape: its coordinates, its labels, and the size of its image
LABEL_KEYS = ("rectanglelabels", "polygonlabels", "ellipselabels", "brushlabels", "labels")
OWN_KEYS = re.compile(rb'"(was_cancelled|from_name|lead_time|rectanglelabels|polygonlabels|ellipselabels)"\s*:')


def is_label_studio(path: str) -> bool:
    return bool(OWN_KEYS.search(head_of(path, 1 << 20)))


FILES = FileKind(".json", is_label_studio)


def read(request: Request) -> Labelling:
    files = FILES.all_in(request.tree)
    return read_set_files(request, "Label Studio", files, partial(_read_file, problems=request.problems))


def _read_file(path: str, problems: Problems) -> SetFile:
    # Tasks are decoded one by one, so that their predictions and drafts never pile up in memory.
    document: Any = read_json(path, list[msgspec.Raw] | dict[str, Any], "Label Studio", MAX_SET_BYTES)  # type: ignore[arg-type]
    entries: dict[object, ImageLabels] = {}
    try:
        tasks = [document] if isinstance(document, dict) else map(msgspec.json.decode, document)
        for at, task in enumerate(tasks):
            labels = _read_task(task, path, problems)
            key = task.get("id", ("position", at)), labels.image
            if key in entries and labels.file:  # JSON-MIN repeats a task for each of its annotations
                problems.add("Several annotations of one task: the last counts", path, f"({labels.image})")
            if key not in entries or labels.file:
                entries[key] = labels
    except (AttributeError, TypeError, KeyError, ValueError) as error:
        raise UserError(f"{path} is not a list of Label Studio tasks. Export it again as JSON.") from error
    return SetFile(path, list(entries.values()))


def _read_task(task: dict[str, Any], path: str, problems: Problems) -> ImageLabels:
    is_full = isinstance(task.get("data"), dict)
    labels = ImageLabels(_image_of(task["data"] if is_full else task, path), fractions=True)
    regions = _full_regions(task, labels.image, path, problems) if is_full else _minimal_regions(task)
    if regions is None:
        return labels
    labels.file = path
    for region in regions:
        if "keypointlabels" in region or ("x" in region and not {"height", "radiusX"} & region.keys()):
            problems.add("Shape left out: a point or a line has no box", path, f"({labels.image})")
            continue
        names = [class_name(name) for key in LABEL_KEYS for name in region.get(key) or ()]
        corners = _corners(region)
        if not names or not all(names) or not math.isfinite(sum(corners)):
            problems.add("Box skipped: it lacks a label or coordinates, or is a mask", path, f"({labels.image})")
            labels.add_unreadable()
            continue
        for name in names:
            labels.add(name, corners)
    return labels


def _full_regions(task: dict[str, Any], image: str, path: str, problems: Problems) -> list[Region] | None:
    """The shapes that a person submitted, or None if nobody has. A model's predictions are not labels."""
    annotations = task.get("annotations") or task.get("completions") or []
    submitted = [item for item in annotations if not item.get("was_cancelled") and not item.get("skipped")]
    if not submitted:
        return None
    if len(submitted) > 1 and not any(item.get("ground_truth") for item in submitted):
        problems.add("Several annotations of one task: the last counts", path, f"({image})")
    chosen = max(reversed(submitted), key=lambda item: (bool(item.get("ground_truth")), str(item.get("updated_at"))))
    # A shape and its labels may be separate results with one id.
    regions: dict[object, Region] = defaultdict(dict)
    for at, result in enumerate(chosen.get("result") or ()):
        value = result.get("value") or {}
        size = {key: result[key] for key in ("original_width", "original_height") if key in result}
        regions[result.get("id", at), str(value.get("x")), str(value.get("points"))] |= value | size
    return _shapes(regions.values())


def _minimal_regions(task: dict[str, Any]) -> list[Region] | None:
    """JSON-MIN puts a list of shapes under the name of each labelling tool."""
    lists = (value for value in task.values() if isinstance(value, list))
    regions = _shapes(item for items in lists for item in items if isinstance(item, dict))
    return regions if regions or task.get("annotation_id") else None


def _shapes(regions: Iterable[Region]) -> list[Region]:
    """Leave out choices, text and relations."""
    return [region for region in regions if region.keys() & {"x", "points", "rle"}]


def _corners(region: Region) -> Corners:
    """A shape's extent in fractions. Shapes turn in pixels, so that needs the image's aspect ratio."""
    degrees = number(region.get("rotation") or 0)
    size = declared_size(region.get("original_width"), region.get("original_height"))
    if degrees and not size:
        return UNREADABLE
    width, height = size or (1, 1)

    def pixels(x: object, y: object) -> tuple[float, float]:
        return number(x) * width / 100, number(y) * height / 100

    x, y = anchor = pixels(region.get("x"), region.get("y"))
    if "points" in region:
        x1, y1, x2, y2 = extent([pixels(*point) for point in region["points"]])
    elif "radiusX" in region:
        x1, y1, x2, y2 = ellipse_extent(anchor, *pixels(region["radiusX"], region.get("radiusY")), degrees)
    else:  # a rectangle turns about its top left corner
        box_width, box_height = pixels(region.get("width"), region.get("height"))
        x1, y1, x2, y2 = rotated_extent((x, y, x + box_width, y + box_height), degrees, pivot=anchor)
    return x1 / width, y1 / height, x2 / width, y2 / height


def _image_of(data: dict[str, Any], path: str) -> str:
    """The path of a task's picture. The project's config names its key, which is usually "image"."""
    paths = {key: _path_in(value) for key, value in data.items() if isinstance(value, str)}
    images = [text for text in paths.values() if text[text.rfind(".") :].lower() in IMAGE_SUFFIXES]
    if "image" not in paths and len({text.rpartition("/")[2] for text in images}) > 1:
        raise UserError(f"{path} has a task with several pictures, {images[0]} among them. Export it as COCO.")
    return paths.get("image") or next(iter(images), "")


def _path_in(address: str) -> str:
    """The file's path in an upload, a local-files address, a cloud address or a plain path. Nothing is fetched."""
    if not re.match(r"\w\w+://|/data/|/tasks/|/storage-data/", address):
        return address
    url = urlsplit(address)
    query = parse_qs(url.query.replace("+", "%2B"))
    if "fileuri" in query:  # a link that Label Studio resolves to cloud storage
        uri = query["fileuri"][0]
        return unquote(urlsplit(uri if "://" in uri else base64.urlsafe_b64decode(uri).decode()).path)
    return (query.get("d") or query.get("filepath") or [unquote(url.path)])[0]


FORMAT = Format("label_studio", "Label Studio", FILES.first_in, read, unlabelled="skip", opens=FILES.includes)
