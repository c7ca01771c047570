"""Writing pictures and their boxes as a data set that labelling tools import and `read_dataset` reads."""

import re
import shutil
import threading
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Self

import numpy as np

from detector.console import say
from detector.datasets.formats import all_formats
from detector.datasets.formats.base import LabelWriter
from detector.datasets.layout.names import folded
from detector.datasets.records import Dataset, Record
from detector.errors import UserError, nearest

MAX_STEM_BYTES = 200  # file systems allow 255, and a number and a suffix may follow


def check_writable(format_name: str) -> type[LabelWriter]:
    """Return a format's writer, and refuse a format that has none."""
    writers = {name: format_.writer for name, format_ in all_formats().items() if format_.writer}
    if format_name not in writers:
        raise UserError(f"labels cannot be {format_name}. {nearest(format_name, writers)}")
    return writers[format_name]


class DatasetWriter:
    """Writes a data set one picture at a time. Use it in a `with` block, or call `close` at the end.

    The set is whole even if the block ends in an exception. Several threads may add pictures.

    Args:
        format_name: "yolo", "voc", "coco" or "labelme".
        folder: the set's root.
        classes: the class names.
    """

    def __init__(self, format_name: str, folder: Path, classes: Sequence[str]) -> None:
        self._labels = check_writable(format_name)(folder.absolute(), tuple(classes))
        self._stem_uses = Counter({"classes": 1})  # YOLO's classes.txt lies among the label files
        self._splits: dict[str, None] = {}
        self._lost_boxes = 0
        self._lock = threading.Lock()

    def add(
        self,
        name: str,
        picture: Path | bytes,
        size: tuple[int, int],
        boxes: np.ndarray,
        labels: np.ndarray,
        *,
        ignore: np.ndarray | None = None,
        split: str = "",
    ) -> Path:
        """Add one picture, and return its path in the set.

        Args:
            name: the file name to give it. Folders become part of the name, and a name that is taken gets a number.
            picture: a file, which is copied unchanged, or the content of one.
            size: its width and height as displayed.
            boxes: [N, 4] x1, y1, x2, y2 in pixels.
            labels: [N] indices into the classes.
            ignore: [N] bool, true for difficult objects and crowds.
            split: "train", "val" or "test", or "" in a set without splits.
        """
        ignore = np.zeros(len(labels), bool) if ignore is None else ignore
        with self._lock, self._explained():
            path = self._labels.image_folder(split) / self._free_name(name)
            path.parent.mkdir(parents=True, exist_ok=True)
            corners = np.asarray(boxes, np.float32).reshape(-1, 4)
            record = Record(path, path.stem, int(size[0]), int(size[1]), corners, np.asarray(labels, np.int64), ignore)
            try:
                if isinstance(picture, bytes):
                    path.write_bytes(picture)
                else:
                    shutil.copyfile(picture, path)
                self._labels.add(record, split)
            except BaseException:
                path.unlink(missing_ok=True)  # without its labels, it would be read as a background
                raise
            self._splits[split] = None
            if not self._labels.keeps_ignored:
                self._lost_boxes += int(ignore.sum())
        return path

    def close(self) -> None:
        """Write the files that describe the whole set."""
        with self._lock, self._explained():
            if self._splits:
                self._labels.finish(list(self._splits))
        if self._lost_boxes:
            say(f"Left out {self._lost_boxes:,} difficult or crowd boxes, which this format cannot mark.")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _free_name(self, name: str) -> str:
        """A plain file name whose stem no other picture has, since label files are named after the stem."""
        path = Path(re.sub(r"[\\/]+", "_", name).lstrip(". ") or "picture")
        stem = wanted = path.stem.encode(errors="replace")[-MAX_STEM_BYTES:].decode(errors="ignore")
        while self._stem_uses[folded(stem)]:
            self._stem_uses[folded(wanted)] += 1
            stem = f"{wanted}_{self._stem_uses[folded(wanted)]}"
        self._stem_uses[folded(stem)] = 1
        return stem + path.suffix.lower()  # Label Studio's converter passes over .JPG

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise UserError(f"Cannot write the data set in {self._labels.folder}: {error}.") from error


def write_dataset(dataset: Dataset, format_name: str, folder: Path) -> None:
    """Copy a set's images into `folder`, and write their labels in a format that `DatasetWriter` takes.

    An image that is in several splits is written once: to test, or else to val. "trainval" becomes "train".
    """
    written: set[Path] = set()
    with DatasetWriter(format_name, folder, dataset.classes) as writer:
        for split in ("test", "val", "train", "trainval"):
            if split not in dataset.splits or _repeats_training_images(dataset, split):
                continue
            target: str = "train" if split == "trainval" else split
            if dataset.splits.keys() == {"train"}:
                target = ""
            for record in dataset.splits[split]:
                if record.path not in written:
                    name, size = record.path.name, (record.width, record.height)
                    writer.add(name, record.path, size, record.boxes, record.labels, ignore=record.ignore, split=target)
                    written.add(record.path)


def _repeats_training_images(dataset: Dataset, split: str) -> bool:
    """Whether a split is only another name for the training images, as in a data.yaml with one folder for both."""
    if split == "train" or not {split, "train"} <= dataset.splits.keys():
        return False
    return set(dataset.splits[split].paths.tolist()) == set(dataset.splits["train"].paths.tolist())
