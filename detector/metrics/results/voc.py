"""The VOC devkit's results: a folder with one `comp4_det_SPLIT_CLASS.txt` for each class."""

import re
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from detector.datasets.records import Dataset, Detections, Records
from detector.errors import UserError, nearest
from detector.files import atomic
from detector.metrics.results.rows import DECIMALS, Row, is_sound, positions

VOC_ORIGIN = np.array([1, 1, 0, 0])  # VOC counts pixels from 1, and includes the far corner
UNSAFE = re.compile(r'[<>:"/\\|?*\x00-\x1f]')


def write_voc(
    folder: Path, split_name: str, records: Records, detections: Sequence[Detections], classes: Sequence[str]
) -> None:
    """Write one `Detections` for each record into `folder`, with a file for every class."""
    lines: list[list[str]] = [[] for _ in classes]
    for name, found in zip(_image_names(records), detections, strict=True):
        corners = (found.boxes.astype(np.float64) + VOC_ORIGIN).round(DECIMALS).tolist()
        scores = found.scores.astype(str).tolist()
        for label, score, (x1, y1, x2, y2) in zip(found.labels.tolist(), scores, corners, strict=True):
            lines[label].append(f"{name} {score} {x1} {y1} {x2} {y2}\n")
    folder.mkdir(exist_ok=True)
    for name, text in zip(_file_names(classes), lines, strict=True):
        with atomic(folder / f"comp4_det_{split_name}_{name}.txt") as file:
            file.write("".join(text).encode(errors="surrogateescape"))


def read_voc(folder: Path, records: Records, dataset: Dataset) -> Iterator[Row]:
    """Yield the detections in the files of `folder`."""
    images = positions(_image_names(records))
    for path, label in _voc_files(folder, dataset.classes):
        for number, line in enumerate(path.read_text("utf-8-sig", "surrogateescape").split("\n"), 1):
            if not line.strip():
                continue
            name, *fields = line.rsplit(maxsplit=5)  # the name may hold spaces
            try:
                score, x1, y1, x2, y2 = map(float, fields)
            except ValueError:
                score = x1 = y1 = x2 = y2 = np.nan
            if not is_sound(values := (score, x1 - 1, y1 - 1, x2, y2)):
                raise UserError(f"{path}, line {number} is damaged. Each line is: image score xmin ymin xmax ymax.")
            if name not in images:
                raise UserError(f"{path}, line {number}: the split has no image {name!r}. Check split= and data.root=.")
            yield images[name], label, *values


def _voc_files(folder: Path, classes: Sequence[str]) -> list[tuple[Path, int]]:
    """Return each results file with its label. Both the split and the class in its name may hold underscores."""
    labels = positions(classes, _file_names(classes))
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


def _image_names(records: Records) -> list[str]:
    """Return what a VOC file calls each image: its file's stem, or its id where stems do not tell images apart."""
    stems = [record.path.stem.strip() for record in records]
    return stems if len({*stems} - {""}) == len(stems) else [str(record.id) for record in records]


def _file_names(classes: Sequence[str]) -> list[str]:
    """Spell each class so that it is safe in a file name on any system. A checksum keeps changed names distinct."""
    spellings = Counter(name.casefold() for name in classes)
    safe = [UNSAFE.sub("-", name)[:40] for name in classes]
    return [
        name if name == plain and spellings[name.casefold()] == 1 else f"{plain}-{zlib.crc32(name.encode()):08x}"
        for name, plain in zip(classes, safe, strict=True)
    ]
