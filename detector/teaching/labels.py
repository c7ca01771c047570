"""What a teacher found: adding it to a data set, and keeping it in a file."""

from __future__ import annotations

from dataclasses import dataclass, fields, replace
from pathlib import Path
from zipfile import BadZipFile

import numpy as np

from detector.console import warn
from detector.datasets.classes import relabelled
from detector.datasets.records import Dataset, Records
from detector.errors import UserError
from detector.files import atomic
from detector.teaching.boxes import with_regions
from detector.teaching.photos import Places, find_photos, fingerprints_of


@dataclass(frozen=True)
class TeacherLabels:
    """A teacher's labels for N images. Each image is known by its content, so the files may move."""

    classes: tuple[str, ...]  # the names that the labels index
    images: Records  # the unlabelled photos with boxes and ignored regions; the labelled images with boxes alone
    fingerprints: np.ndarray  # [N] of the images' files
    is_labelled: np.ndarray  # [N] bool: whether the image has the data set's own labels too
    origin: str = ""  # lets the caller note what the labels were made from

    def photos(self, dataset: Dataset, unlabelled: Places = None) -> Records:
        """Return the model-labelled photos at their present paths, with labels that index the data set's classes.

        A photo that is no longer where the teacher saw it is looked for in `unlabelled`.
        """
        photos, fingerprints = self._part(~self.is_labelled, dataset)
        paths = photos.paths.tolist()
        places = dict(zip(fingerprints_of(paths), paths, strict=True))
        if not places.keys() >= set(fingerprints):
            candidates = find_photos(unlabelled, dataset)
            places = dict(zip(fingerprints_of(candidates), candidates, strict=True)) | places
        present = [index for index, fingerprint in enumerate(fingerprints) if fingerprint in places]
        if lost := len(photos) - len(present):
            problem = f"{lost:,} of the {len(photos):,} photos that the teacher labelled are gone or have changed."
            if lost > len(present):
                raise UserError(f"{problem} Set unlabelled= to where they are now.")
            warn(f"{problem} They are left out.")
        return replace(photos.take(present), paths=np.array([places[fingerprints[index]] for index in present], str))

    def added_to(self, dataset: Dataset, photos: Records) -> Dataset:
        """Return the data set with `photos` in its "train" split, and with its probably missed objects ignored.

        Args:
            photos: The result of `self.photos`.
        """
        seen, fingerprints = self._part(self.is_labelled, dataset)
        found = dict(zip(fingerprints, seen, strict=True))
        train, images = dataset.splits["train"], []
        for image, fingerprint in zip(train, fingerprints_of(train.paths.tolist()), strict=True):
            teachers = found.get(fingerprint)
            images.append(with_regions(image, teachers.boxes, teachers.labels) if teachers else image)
        return replace(dataset, splits=dataset.splits | {"train": Records.merged([*images, *photos])})

    def save(self, path: str | Path) -> None:
        """Write an .npz file, which replaces an earlier one atomically."""
        arrays = vars(self) | vars(self.images)
        del arrays["images"]
        with atomic(Path(path)) as file:
            np.savez_compressed(file, **arrays)

    @classmethod
    def load(cls, path: str | Path) -> TeacherLabels:
        """Read a file that `save` wrote."""
        try:
            with Path(path).open("rb") as file, np.load(file) as arrays:
                images = Records(*(arrays[field.name] for field in fields(Records)))
                classes, origin = tuple(arrays["classes"].tolist()), arrays["origin"].item()
                return cls(classes, images, arrays["fingerprints"], arrays["is_labelled"], origin)
        except (OSError, ValueError, KeyError, EOFError, BadZipFile) as error:
            raise UserError(
                f"{path} is missing or damaged, so the teacher's labels are unknown. "
                "Restore it, or start a new run from this one's model with weights=."
            ) from error

    def _part(self, chosen: np.ndarray, dataset: Dataset) -> tuple[Records, list[float]]:
        images = relabelled(self.images.take(np.flatnonzero(chosen)), self.classes, dataset.classes)
        return images, self.fingerprints[chosen].tolist()
