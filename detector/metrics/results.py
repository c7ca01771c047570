"""Detections on disk, as other programs read and write them: a COCO results file, or VOC's `comp4` files."""

import re
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

import msgspec
import numpy as np

from detector.datasets.formats.coco import category_ids, image_ids
from detector.datasets.records import Dataset, Detections, Record, Records
from detector.errors import UserError, nearest
from detector.files import atomic
from detector.metrics.matching import groups

Row = tuple[int, int, float, float, float, float, float]  # image, label, score, x1, y1, x2, y2

VOC_ORIGIN = np.array([1, 1, 0, 0])  # VOC counts pixels from 1, and includes the far corner
DECIMALS = 6  # of a pixel: all that fp32 holds from 16 upwards
LARGEST = 1e15  # an area must fit in fp32
SLACK = 0.01  # rounding can turn a box of no width slightly inside out
UNSAFE = re.compile(r'[<>:"/\\|?*\x00-\x1f]')


class CocoResult(msgspec.Struct, gc=False):
    image_id: int | str
    category_id: int
    bbox: tuple[float, float, float, float]
    score: float


def read_detections(path: Path, records: Sequence[Record] | Records, dataset: Dataset) -> list[Detections]:
    """One `Detections` for each record, from a COCO results file or a folder of VOC `comp4_det_*` files."""
    if not path.exists():
        raise UserError(f"There is no {path}. Give detections= a COCO results file or a folder of comp4_det_* files.")
    rows = np.fromiter((_read_voc if path.is_dir() else _read_coco)(path, records, dataset), (np.float64, 7))
    rows = rows[np.argsort(-rows[:, 2], kind="stable")]
    images, labels = rows[:, :2].T.astype(np.int64)
    scores, boxes = rows[:, 2].astype(np.float32), rows[:, 3:].astype(np.float32)
    return [Detections(boxes[own], scores[own], labels[own], dataset.classes) for own in groups(images, len(records))]


def write_detections(
    out: Path, split_name: str, records: Sequence[Record] | Records, detections: Sequence[Detections], dataset: Dataset
) -> None:
    """Write `out/detections.json`, in COCO's form, and `out/detections/comp4_det_SPLIT_CLASS.txt`, in VOC's."""
    categories = category_ids(dataset)
    results = []
    lines: list[list[str]] = [[] for _ in dataset.classes]
    for image_id, name, found in zip(image_ids(records), _image_names(records), detections, strict=True):
        corners = found.boxes.astype(np.float64).round(DECIMALS)
        bboxes = np.hstack([corners[:, :2], corners[:, 2:] - corners[:, :2]]).round(DECIMALS)
        columns = (found.labels, found.scores.astype(str), bboxes, (corners + VOC_ORIGIN).round(DECIMALS))
        for label, score, bbox, (x1, y1, x2, y2) in zip(*(column.tolist() for column in columns), strict=True):
            results.append(CocoResult(image_id, categories[label], bbox, float(score)))
            lines[label].append(f"{name} {score} {x1} {y1} {x2} {y2}\n")
    (out / "detections").mkdir(exist_ok=True)
    with atomic(out / "detections.json") as file:
        file.write(msgspec.json.encode(results))
    for name, text in zip(_file_names(dataset.classes), lines, strict=True):
        with atomic(out / "detections" / f"comp4_det_{split_name}_{name}.txt") as file:
            file.write("".join(text).encode(errors="surrogateescape"))


def _read_coco(path: Path, records: Sequence[Record] | Records, dataset: Dataset) -> Iterator[Row]:
    try:
        results = msgspec.json.decode(path.read_text("utf-8-sig", "replace"), type=list[CocoResult], strict=False)
    except msgspec.DecodeError as error:
        raise UserError(
            f"{path} is not a COCO results file: {error}.\n"
            "It should list objects with image_id, category_id, bbox and score. For VOC files, give their folder."
        ) from error
    images = _positions(_image_names(records), [str(record.id) for record in records], image_ids(records))
    labels = _positions(category_ids(dataset))
    way_out = "Check split=, and use the ids that detector inspect writes to annotations/."
    for number, result in enumerate(results, 1):
        if result.image_id not in images:
            raise UserError(f"{path}, entry {number}: the split has no image_id {result.image_id!r}. {way_out}")
        if result.category_id not in labels:
            raise UserError(f"{path}, entry {number}: the data has no category_id {result.category_id}. {way_out}")
        x, y, width, height = result.bbox
        if not _sound(values := (result.score, x, y, x + width, y + height)):
            raise UserError(f"{path}, entry {number}: a number is out of range. bbox is [x, y, width, height].")
        yield images[result.image_id], labels[result.category_id], *values


def _read_voc(folder: Path, records: Sequence[Record] | Records, dataset: Dataset) -> Iterator[Row]:
    images = _positions(_image_names(records))
    for path, label in _voc_files(folder, dataset.classes):
        for number, line in enumerate(path.read_text("utf-8-sig", "surrogateescape").split("\n"), 1):
            if not line.strip():
                continue
            name, *fields = line.rsplit(maxsplit=5)  # the name may hold spaces
            try:
                score, x1, y1, x2, y2 = map(float, fields)
            except ValueError:
                score = x1 = y1 = x2 = y2 = np.nan
            if not _sound(values := (score, x1 - 1, y1 - 1, x2, y2)):
                raise UserError(f"{path}, line {number} is damaged. Each line is: image score xmin ymin xmax ymax.")
            if name not in images:
                raise UserError(f"{path}, line {number}: the split has no image {name!r}. Check split= and data.root=.")
            yield images[name], label, *values


def _voc_files(folder: Path, classes: Sequence[str]) -> list[tuple[Path, int]]:
    """Each results file with its label. Both the split and the class in its name may hold underscores."""
    labels = _positions(classes, _file_names(classes))
    files, prefixes = [], set()
    for path in sorted(folder.glob("comp*_det_*.txt")):
        words = path.stem.partition("_det_")[2].split("_")
        endings = ["_".join(words[start:]) for start in range(1, len(words))] or words
        if not (name := next((ending for ending in endings if ending in labels), None)):
            raise UserError(f"{path}: the data has no class {endings[0]}. {nearest(endings[0], classes)}")
        files.append((path, labels[name]))
        prefixes.add(f"{path.stem.removesuffix(name)}*")
    if not files:
        raise UserError(f"{folder} holds no comp4_det_SPLIT_CLASS.txt files. For COCO results, name the .json file.")
    if len(prefixes) > 1:
        raise UserError(f"{folder} mixes {' and '.join(sorted(prefixes)[:2])}. Keep one set of results in a folder.")
    return files


def _sound(values: tuple[float, float, float, float, float]) -> bool:
    _, x1, y1, x2, y2 = values
    return sum(map(abs, values)) < LARGEST and x2 - x1 > -SLACK and y2 - y1 > -SLACK  # NaN fails the first


def _positions(*spellings: Sequence[int | str]) -> dict[int | str, int]:
    """From each spelling of a list's items to their position. Where two clash, the later spelling wins."""
    return {item: position for items in spellings for position, item in enumerate(items)}


def _image_names(records: Sequence[Record] | Records) -> list[str]:
    """What a VOC file calls each image: its file's stem, or its id where stems do not tell the images apart."""
    stems = [record.path.stem.strip() for record in records]
    return stems if len({*stems} - {""}) == len(stems) else [str(record.id) for record in records]


def _file_names(classes: Sequence[str]) -> list[str]:
    """Each class as part of a file name on any system. One that has to change is kept distinct by a checksum."""
    spellings = Counter(name.casefold() for name in classes)
    safe = [UNSAFE.sub("-", name)[:40] for name in classes]
    return [
        name if name == plain and spellings[name.casefold()] == 1 else f"{plain}-{zlib.crc32(name.encode()):08x}"
        for name, plain in zip(classes, safe, strict=True)
    ]
