"""The keys `teacher` and `unlabelled` of a run: labelling once for all ranks, and never again on resuming."""

from __future__ import annotations

import gc
import os
from dataclasses import dataclass, replace
from hashlib import sha256
from pathlib import Path
from typing import TYPE_CHECKING

from omegaconf import DictConfig

from detector.commands.config import plain, typed
from detector.commands.processes import Processes
from detector.console import say
from detector.datasets.records import Dataset, Records
from detector.datasets.splits import record_splits
from detector.errors import UserError

if TYPE_CHECKING:
    from detector.teaching import TeacherLabels

TEACHER_LABELS = "teacher_labels.npz"  # in a run's folder
RULES = ("auto", "skip", "background")  # the values of data.unlabelled, which is easily mistaken for unlabelled


@dataclass(frozen=True)
class RunImages:
    """The images of a run.

    Attributes:
        dataset: What the run trains and validates on, including any model-labelled photos.
        labelled: The same, as it was before a teacher added to it.
        labels: What the teacher found, if there is one.
        photos: The photos that only the teacher has labelled.
    """

    dataset: Dataset
    labelled: Dataset
    labels: TeacherLabels | None = None
    photos: Records | None = None

    def record(self, out: Path) -> None:
        """Write the lists of images, and the teacher's labels, into the run's folder."""
        if self.labels:
            self.labels.save(out / TEACHER_LABELS)
        else:  # a run that failed before its first checkpoint may have had a teacher
            (out / TEACHER_LABELS).unlink(missing_ok=True)
        record_splits(out, self.labelled.splits["train"], self.labelled.splits["val"], self.photos)


@dataclass(frozen=True)
class Teaching:
    """The keys that say which model teaches, and on which photos. conf/train.yaml explains them."""

    teacher: str | None = None
    unlabelled: str | list[str] | None = None
    resume: str | None = None

    @classmethod
    def of(cls, cfg: DictConfig) -> Teaching:
        """Read and check the keys. A config that was saved before they existed has no teacher."""
        keys, rule = typed(cls, cfg), plain(cfg.data.unlabelled)
        if rule not in RULES and (isinstance(rule, list) or "/" in str(rule) or os.path.exists(str(rule))):
            raise UserError(
                "data.unlabelled is auto, skip or background. "
                f"To learn from more photos, write unlabelled={rule}, without `data.`, and add teacher=RUN."
            )
        if keys.unlabelled in RULES and not os.path.exists(str(keys.unlabelled)):
            raise UserError(f"unlabelled= names photos for a teacher. Did you mean data.unlabelled={keys.unlabelled}?")
        if keys.unlabelled and not keys.teacher:
            raise UserError("unlabelled= needs a model to label the photos. Add teacher=RUN.")
        return keys

    def images(self, dataset: Dataset, stopped_run: Path | None, processes: Processes) -> RunImages:
        """Add the teacher's labels, if there is a teacher. The first rank makes or reads them for all."""
        if not self.teacher:
            return RunImages(dataset, dataset)
        labels = processes.run_on_first(lambda: self._stored(dataset, stopped_run) or self._label(dataset))
        photos = labels.photos(dataset, self.unlabelled)
        say(f"Training on {len(dataset.splits['train']):,} labelled and {len(photos):,} model-labelled images.")
        return RunImages(labels.added_to(dataset, photos), dataset, labels, photos)

    def _stored(self, dataset: Dataset, stopped_run: Path | None) -> TeacherLabels | None:
        """Return the labels of a stopped run. Before its first checkpoint, it may start again on other images."""
        from detector.teaching import TeacherLabels

        if stopped_run is None:
            return None
        file = stopped_run / TEACHER_LABELS
        if any(stopped_run.glob("*.ckpt")):
            return TeacherLabels.load(file)
        if self.resume and file.is_file() and (labels := TeacherLabels.load(file)).origin == self._origin(dataset):
            return labels
        return None

    def _label(self, dataset: Dataset) -> TeacherLabels:
        import torch

        from detector.teaching import label_photos

        assert self.teacher is not None
        labels = label_photos(dataset, self.teacher, self.unlabelled)
        gc.collect()  # the student's micro-batches are sized by the memory that is free, so the teacher must be gone
        torch.cuda.empty_cache()
        return replace(labels, origin=self._origin(dataset))

    def _origin(self, dataset: Dataset) -> str:
        """Return a hash of the settings and the splits that the labels depend on."""
        splits = {name: records.paths.tolist() for name, records in dataset.splits.items()}
        return sha256(ascii((self.teacher, self.unlabelled, dataset.classes, splits)).encode()).hexdigest()
