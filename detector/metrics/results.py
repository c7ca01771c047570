"""Detections on disk: a COCO results file, VOC's `comp4` files, or the predictions.json of `detector predict`."""

import filecmp
import os
import re
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import msgspec
import numpy as np

from detector.console import say, warn
from detector.datasets.formats.coco import category_ids, image_ids
from detector.datasets.records import Dataset, Detections, Record, Records
from detector.datasets.splits import labels_by_name
from detector.datasets.splits.names import shared_ending
from detector.errors import UserError, nearest
from detector.files import atomic
from detector.metrics.image_lookup import Id, ImageLookup
from detector.metrics.matching import groups, match

Row = tuple[int, int, float, float, float, float, float]  # image, label, score, x1, y1, x2, y2

VOC_ORIGIN = np.array([1, 1, 0, 0])  # VOC counts pixels from 1, and includes the far corner
DECIMALS = 6  # of a pixel: all that fp32 holds from 16 upwards
LARGEST = 1e15  # an area must fit in fp32
SLACK = 0.01  # rounding can turn a box of no width slightly inside out
CUT_OFF = 0.05  # a file with no lower score was written with a threshold meant for use, not for measuring AP
UNSAFE = re.compile(r'[<>:"/\\|?*\x00-\x1f]')


class CocoResult(msgspec.Struct, gc=False, omit_defaults=True):
    """One entry of a COCO results file."""

    image_id: int | str
    category_id: int
    bbox: tuple[float, float, float, float]  # x, y, width, height
    score: float
    file_name: str | None = None


class PredictedBox(msgspec.Struct, gc=False):
    """One detection in a predictions.json."""

    box: tuple[float, float, float, float]  # xyxy
    score: float
    name: str


class Prediction(msgspec.Struct):
    """One image's entry in a predictions.json."""

    image: str
    detections: list[PredictedBox]
    frame: int | None = None


def read_detections(path: Path, records: Sequence[Record] | Records, dataset: Dataset) -> list[Detections]:
    """Read one `Detections` for each record, with labels that index the data set's classes.

    Args:
        path: a COCO results file, a predictions.json, or a folder of VOC `comp4_det_*` files.
    """
    if not path.exists():
        raise UserError(f"There is no {path}. Give detections= a COCO results file or a folder of comp4_det_* files.")
    records = records if isinstance(records, Records) else Records.of(records)
    if path.is_dir():
        return _by_image(_read_voc(path, records, dataset), records, dataset)
    text = path.read_text("utf-8-sig", "replace")
    try:
        if re.match(r'\s*\[\s*\{[^{}]*"detections"\s*:', text):
            predictions = msgspec.json.decode(text, type=list[Prediction])
            return _by_image(_from_predictions(path, predictions, records, dataset), records, dataset)
        results = msgspec.json.decode(text, type=list[CocoResult], strict=False)
    except msgspec.DecodeError as error:
        raise UserError(
            f"{path} is not a COCO results file, nor a predictions.json: {error}.\n"
            "It should list objects with image_id, category_id, bbox and score. For VOC files, give their folder."
        ) from error
    return _from_coco(path, results, records, dataset)


def write_detections(
    out: Path, split_name: str, records: Sequence[Record] | Records, detections: Sequence[Detections], dataset: Dataset
) -> None:
    """Write `out/detections.json`, in COCO's form, and `out/detections/comp4_det_SPLIT_CLASS.txt`, in VOC's."""
    records = records if isinstance(records, Records) else Records.of(records)
    categories, ids, lookup = category_ids(dataset), image_ids(records), ImageLookup(records)
    ids_overlap_stems = any(lookup.by_stem.get(id_, index) != index for index, id_ in enumerate(ids))
    files = [path if ids_overlap_stems else None for path in lookup.paths]
    results = []
    lines: list[list[str]] = [[] for _ in dataset.classes]
    for image_id, file_name, name, found in zip(ids, files, _image_names(records), detections, strict=True):
        corners = found.boxes.astype(np.float64).round(DECIMALS)
        bboxes = np.hstack([corners[:, :2], corners[:, 2:] - corners[:, :2]]).round(DECIMALS)
        columns = (found.labels, found.scores.astype(str), bboxes, (corners + VOC_ORIGIN).round(DECIMALS))
        for label, score, bbox, (x1, y1, x2, y2) in zip(*(column.tolist() for column in columns), strict=True):
            results.append(CocoResult(image_id, categories[label], bbox, float(score), file_name))
            lines[label].append(f"{name} {score} {x1} {y1} {x2} {y2}\n")
    (out / "detections").mkdir(exist_ok=True)
    with atomic(out / "detections.json") as file:
        file.write(msgspec.json.encode(results))
    for name, text in zip(_file_names(dataset.classes), lines, strict=True):
        with atomic(out / "detections" / f"comp4_det_{split_name}_{name}.txt") as file:
            file.write("".join(text).encode(errors="surrogateescape"))


def _by_image(rows: Iterable[Row], records: Records, dataset: Dataset) -> list[Detections]:
    table = np.fromiter(rows, (np.float64, 7))
    table = table[np.argsort(-table[:, 2], kind="stable")]
    images, labels = table[:, :2].T.astype(np.int64)
    scores, boxes = table[:, 2].astype(np.float32), table[:, 3:].astype(np.float32)
    return [Detections(boxes[own], scores[own], labels[own], dataset.classes) for own in groups(images, len(records))]


def _from_coco(path: Path, results: list[CocoResult], records: Records, dataset: Dataset) -> list[Detections]:
    lookup = ImageLookup(records)
    ids = list(dict.fromkeys(result.image_id for result in results if not result.file_name))
    readings = lookup.readings(ids)
    if not readings:
        known = max(lookup.by_id, lookup.by_stem, key=lambda table: len(table.keys() & ids))
        readings = [known]  # reading the rows names the first entry that it lacks
    answers = [_by_image(_coco_rows(path, results, lookup, by_id, dataset), records, dataset) for by_id in readings]
    if len(answers) == 1:
        return answers[0]

    # The ids could be the set's or the files' stems. The documented reading stands unless the boxes speak against it.
    documented_hits, other_hits = (match(records, detections).hit.sum() for detections in answers)
    ids_are_given = records.ids.dtype.kind == "i" or any(isinstance(id_, str) for id_ in ids)
    if documented_hits > other_hits or (documented_hits == other_hits and ids_are_given):
        return answers[0]
    example = next(id_ for id_ in ids if readings[0][id_] != readings[1][id_])
    either = " or ".join(os.path.basename(lookup.paths[reading[example]]) for reading in readings)
    raise UserError(
        f"{path} is ambiguous: image_id {example!r} could mean {either}, as the split's ids overlap its file names. "
        "Give each entry a file_name."
    )


def _coco_rows(
    path: Path, results: list[CocoResult], lookup: ImageLookup, by_id: dict[Id, int], dataset: Dataset
) -> Iterator[Row]:
    labels = _positions(category_ids(dataset))
    named = {name: lookup.with_file_name(name) for name in {result.file_name for result in results} if name}
    way_out = "Check split=, and use the ids that detector inspect writes to annotations/."
    for number, result in enumerate(results, 1):
        if not result.file_name:
            if (image := by_id.get(result.image_id)) is None:
                raise UserError(f"{path}, entry {number}: the split has no image_id {result.image_id!r}. {way_out}")
        elif len(candidates := named[result.file_name]) == 1:
            [image] = candidates
        elif (image := lookup.by_id.get(result.image_id)) is None or image not in candidates:
            problem = "several images named" if candidates else "no image named"
            remedy = "Give its folder too." if candidates else "Check split= and data.root=."
            raise UserError(f"{path}, entry {number}: the split has {problem} {result.file_name}. {remedy}")
        if result.category_id not in labels:
            raise UserError(f"{path}, entry {number}: the data has no category_id {result.category_id}. {way_out}")
        x, y, width, height = result.bbox
        if not _is_sound(values := (result.score, x, y, x + width, y + height)):
            raise UserError(f"{path}, entry {number}: a number is out of range. bbox is [x, y, width, height].")
        yield image, labels[result.category_id], *values


def _from_predictions(path: Path, predictions: list[Prediction], records: Records, dataset: Dataset) -> Iterator[Row]:
    """`predict` may have run on a folder that holds other splits too, so entries for other images are passed over."""
    own = _own_predictions(path, predictions, ImageLookup(records))
    if not own:
        raise UserError(f"{path} has none of the split's images, such as {records.paths[0]}. Check split=.")
    if len(own) < len(predictions):
        say(f"Left out {len(predictions) - len(own):,} entries of {path.name} that are not images of this split.")
    if len(own) < len(records):
        warn(f"{path.name} lacks {len(records) - len(own):,} of the {len(records):,} images. Their boxes are missed.")
    detections = [(image, found) for image, prediction in own.items() for found in prediction.detections]
    if not detections:
        return
    if (lowest := min(found.score for _, found in detections)) > CUT_OFF:
        say(f"The lowest score is {lowest:.2g}. AP needs the unconfident detections too: predict with conf=0.001.")
    names = sorted({found.name for _, found in detections})
    labels = dict(zip(names, labels_by_name(names, dataset.classes).tolist(), strict=True))
    for image, found in detections:
        if not _is_sound(values := (found.score, *found.box)):
            raise UserError(f"{path}: a box of {own[image].image} is out of range. box is [x1, y1, x2, y2].")
        if labels[found.name] >= 0:
            yield image, labels[found.name], *values


def _own_predictions(path: Path, predictions: list[Prediction], lookup: ImageLookup) -> dict[int, Prediction]:
    """Return the entry for each image of the split that has one, by the image's index."""
    claims = defaultdict(list)
    for prediction in predictions:
        images = lookup.with_file_name(prediction.image) if prediction.frame is None else []
        if os.path.isfile(prediction.image):  # an image of another split may have the same name
            images = [image for image in images if filecmp.cmp(prediction.image, lookup.paths[image])]
        if len(images) > 1:
            raise UserError(f"{path}: the split has several images that {prediction.image} could be. Predict again.")
        for image in images:
            claims[image].append(prediction)
    return {
        image: max(entries, key=lambda entry: shared_ending(entry.image.replace("\\", "/"), lookup.paths[image]))
        for image, entries in claims.items()
    }


def _read_voc(folder: Path, records: Records, dataset: Dataset) -> Iterator[Row]:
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
            if not _is_sound(values := (score, x1 - 1, y1 - 1, x2, y2)):
                raise UserError(f"{path}, line {number} is damaged. Each line is: image score xmin ymin xmax ymax.")
            if name not in images:
                raise UserError(f"{path}, line {number}: the split has no image {name!r}. Check split= and data.root=.")
            yield images[name], label, *values


def _voc_files(folder: Path, classes: Sequence[str]) -> list[tuple[Path, int]]:
    """Return each results file with its label. Both the split and the class in its name may hold underscores."""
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


def _is_sound(values: tuple[float, float, float, float, float]) -> bool:
    _, x1, y1, x2, y2 = values
    return sum(map(abs, values)) < LARGEST and x2 - x1 > -SLACK and y2 - y1 > -SLACK  # NaN fails the first test


def _positions(*spellings: Sequence[int | str]) -> dict[int | str, int]:
    """Map each spelling of a list's items to their position. Where two clash, the later spelling wins."""
    return {item: position for items in spellings for position, item in enumerate(items)}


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
