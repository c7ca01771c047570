"""COCO's results file: one JSON list of detections."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

import msgspec
import numpy as np

from detector.datasets.formats.coco import category_ids, image_ids
from detector.datasets.records import Dataset, Detections, Records
from detector.errors import UserError
from detector.files import atomic
from detector.media.images import IMAGE_SUFFIXES
from detector.metrics.matching import match
from detector.metrics.results.lookup import Id, ImageLookup
from detector.metrics.results.rows import DECIMALS, Row, by_image, is_sound, positions


class CocoResult(msgspec.Struct, gc=False, omit_defaults=True, kw_only=True):
    """One entry of a COCO results file. It names its image by `file_name`, or else by `image_id`."""

    image_id: int | str = ""
    category_id: int
    bbox: tuple[float, float, float, float]  # x, y, width, height
    score: float
    file_name: str | None = None


def write_coco(path: Path, records: Records, detections: Sequence[Detections], dataset: Dataset) -> None:
    """Write one `Detections` for each record. Entries get a `file_name` where their ids could be taken for stems."""
    categories, ids, lookup = category_ids(dataset), image_ids(records), ImageLookup(records)
    ids_overlap_stems = any(lookup.by_stem.get(id_, index) != index for index, id_ in enumerate(ids))
    results = []
    for image_id, image_path, found in zip(ids, lookup.paths, detections, strict=True):
        corners = found.boxes.astype(np.float64).round(DECIMALS)
        bboxes = np.hstack([corners[:, :2], corners[:, 2:] - corners[:, :2]]).round(DECIMALS)
        scores = found.scores.astype(str).astype(float)  # the shortest decimals that give the same fp32
        file_name = image_path if ids_overlap_stems else None
        for label, bbox, score in zip(found.labels.tolist(), bboxes.tolist(), scores.tolist(), strict=True):
            results.append(
                CocoResult(
                    image_id=image_id, category_id=categories[label], bbox=bbox, score=score, file_name=file_name
                )
            )
    with atomic(path) as file:
        file.write(msgspec.json.encode(results))


def read_coco(path: Path, text: str, records: Records, dataset: Dataset) -> list[Detections]:
    """Return one `Detections` for each record, from the `text` of the file at `path`."""
    results = msgspec.json.decode(text, type=list[CocoResult], strict=False)
    lookup = ImageLookup(records)
    for result in results:
        if result.file_name or not isinstance(name := result.image_id, str):
            continue
        if not name:
            raise UserError(f"{path} has an entry with neither an image_id nor a file_name.")
        is_an_id = name in lookup.by_id or name in lookup.by_stem
        if not is_an_id and os.path.splitext(name)[1].lower() in IMAGE_SUFFIXES:
            result.file_name = name
    ids = list(dict.fromkeys(result.image_id for result in results if not result.file_name))
    readings = lookup.readings(ids)
    if not readings:
        known = max(lookup.by_id, lookup.by_stem, key=lambda table: len(table.keys() & ids))
        readings = [known]  # reading the rows names the first entry that it lacks
    answers = [by_image(_coco_rows(path, results, lookup, by_id, dataset), records, dataset) for by_id in readings]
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
    labels = positions(category_ids(dataset))
    named = {name: lookup.with_file_name(name).images for name in {result.file_name for result in results} if name}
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
        if not is_sound(values := (result.score, x, y, x + width, y + height)):
            raise UserError(f"{path}, entry {number}: a number is out of range. bbox is [x, y, width, height].")
        yield image, labels[result.category_id], *values
