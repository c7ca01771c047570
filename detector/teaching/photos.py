"""Finding the unlabelled photos, and keeping the data set's own images out of them."""

import os
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import numpy as np

from detector.console import say
from detector.datasets.layout.files import stem_of
from detector.datasets.layout.members import list_entries
from detector.datasets.records import Dataset, Record, Records
from detector.datasets.splits.likeness import find_overlap
from detector.datasets.splits.signatures import Signatures
from detector.datasets.splits.thumbnails import read_thumbnails
from detector.errors import UserError
from detector.inference.listing import in_folder
from detector.media.images import IMAGE_SUFFIXES
from detector.media.videos import suffix_of
from detector.teaching.boxes import without_regions

Places = str | os.PathLike[str] | Sequence[str | os.PathLike[str]] | None  # folders of photos, or lists of them


def find_photos(unlabelled: Places, dataset: Dataset) -> list[str]:
    """Return the absolute paths of the photos in `unlabelled`, or else of the images that the data set skipped."""
    places = [unlabelled] if isinstance(unlabelled, str | os.PathLike) else unlabelled
    if places:
        paths = [path for place in places for path in _photos_in(os.path.expanduser(place), dataset)]
    else:
        paths = [path for split, images in dataset.skipped.items() if split != "test" for path in images]
    return list(dict.fromkeys(map(os.path.abspath, paths)))


def fingerprints_of(paths: Sequence[str]) -> list[float]:
    """Return a number for each file that identical files share. A missing file has NaN, which equals nothing."""
    return read_thumbnails([os.path.abspath(path) for path in paths])[0].tolist()


def new_files(paths: Sequence[str], dataset: Dataset) -> list[str]:
    """Return the photos whose files differ from each other, and from the training, validation and test images."""
    own = [*dataset.splits["train"].paths.tolist(), *_held_out(dataset).paths.tolist()]
    seen, new = set(fingerprints_of(own)), []
    for path, fingerprint in zip(paths, fingerprints_of(paths), strict=True):
        if fingerprint not in seen:
            seen.add(fingerprint)
            new.append(path)
    return new


def without_near_copies(photos: Records, dataset: Dataset) -> Records:
    """Leave out the copies of training images, and the copies and near-copies of validation and test images.

    The photos must have the teacher's boxes already, since it takes boxes to tell a fixed camera's photos apart.
    """
    if not len(photos):
        return photos
    signatures = Signatures.of(Records.of(map(without_regions, photos)))
    unwanted = find_overlap(signatures, Signatures.of(dataset.splits["train"])).copies
    if len(held_out := _held_out(dataset)):
        overlap = find_overlap(signatures, Signatures.of(held_out))
        unwanted |= overlap.copies | overlap.near_copies
    return photos.take(np.flatnonzero(~unwanted))


def scored_splits(dataset: Dataset) -> dict[str, Records]:
    """Return the validation and test splits, except one that consists of training images by the user's choice."""
    splits = {name: dataset.splits[name] for name in ("val", "test") if name in dataset.splits}
    return {name: records for name, records in splits.items() if not records.listed_in(dataset.splits["train"]).all()}


def _held_out(dataset: Dataset) -> Records:
    """Return all the images that must not be trained on, including test images whose labels are withheld."""
    no_boxes = np.empty((0, 4), np.float32), np.empty(0, np.int64), np.empty(0, bool)
    withheld = [Record(Path(path), path, 1, 1, *no_boxes) for path in dataset.skipped.get("test", ())]
    return Records.merged([*(image for records in scored_splits(dataset).values() for image in records), *withheld])


def _photos_in(place: str, dataset: Dataset) -> list[str]:
    if os.path.isdir(place):
        media = in_folder(place)
        photos = list(filter(_is_image, media))
        if videos := len(media) - len(photos):
            say(f"Left out {videos:,} videos in {place}. To teach with their frames, save those as pictures.")
    elif not os.path.isfile(place):
        raise UserError(f"There is no folder or list of photos at {place}. Check unlabelled=.")
    elif _is_image(place):
        photos = [place]
    elif suffix_of(place) in (".txt", ".lst", ".list", ""):
        photos = _listed_in(place, dataset)
    else:
        raise UserError(f"unlabelled= takes a folder of photos or a .txt list of them, and {place} is neither.")
    if not any(map(os.path.isfile, photos)):
        raise UserError(f"{place} leads to no photos. Check unlabelled=.")
    return photos


def _listed_in(file: str, dataset: Dataset) -> list[str]:
    """Read a list of paths. As in VOC's lists, a bare name may stand for a photo beside the training images."""

    @cache
    def by_stem() -> dict[str, str]:
        folders = sorted(set(map(os.path.dirname, dataset.splits["train"].paths.tolist())))
        paths = (os.path.join(folder, name) for folder in folders for name in sorted(os.listdir(folder)))
        return {stem_of(path): path for path in paths if _is_image(path)}

    def located(entry: str) -> str:
        beside_list = os.path.join(os.path.dirname(file), entry)
        return next(filter(os.path.isfile, (beside_list, entry)), None) or by_stem().get(entry, beside_list)

    return [located(entry) for entry in list_entries(file)]


def _is_image(path: str) -> bool:
    return suffix_of(path) in IMAGE_SUFFIXES
