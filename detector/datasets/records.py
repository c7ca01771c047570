"""The types that labels are read into, whatever their format, and that a model's detections come in."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np


@dataclass(frozen=True, slots=True)
class Record:
    """One labelled image. Sizes and boxes are in pixels of the image as displayed."""

    path: Path
    id: int | str  # COCO's image id, or else the file's stem
    width: int
    height: int
    boxes: np.ndarray  # [N, 4] float32 xyxy, inside the image, of positive area
    labels: np.ndarray  # [N] int64, indices into the data set's classes
    ignore: np.ndarray  # [N] bool: difficult or crowd, so neither a positive nor background


@dataclass(frozen=True)
class Records:
    """A split's records as a few flat arrays, which loader workers share instead of copying."""

    paths: np.ndarray  # [I] str
    ids: np.ndarray  # [I] int or str
    sizes: np.ndarray  # [I, 2] width, height
    starts: np.ndarray  # [I + 1]: image i owns rows starts[i]:starts[i + 1] of the arrays below
    boxes: np.ndarray  # [N, 4] float32 xyxy, in pixels
    labels: np.ndarray  # [N] int64
    ignore: np.ndarray  # [N] bool

    @classmethod
    def of(cls, records: Iterable[Record]) -> Records:
        """Gather single records into arrays."""
        rows = list(records)
        return cls(
            np.array([str(r.path) for r in rows]),
            np.array([r.id for r in rows]),
            np.array([(r.width, r.height) for r in rows], np.int64).reshape(-1, 2),
            np.cumsum([0, *(len(r.boxes) for r in rows)]),
            np.concatenate([np.empty((0, 4), np.float32), *(r.boxes for r in rows)], dtype=np.float32),
            np.concatenate([np.empty(0, np.int64), *(r.labels for r in rows)]),
            np.concatenate([np.empty(0, bool), *(r.ignore for r in rows)]),
        )

    @classmethod
    def merged(cls, images: Iterable[Record]) -> Records:
        """Make one split of images from several. Each file is taken once, and paths replace the ids if those clash."""
        by_path: dict[Path, Record] = {}
        for image in images:
            by_path.setdefault(image.path, image)
        records = cls.of(by_path.values())
        return records if len(set(records.ids.tolist())) == len(records) else replace(records, ids=records.paths)

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> Record:
        rows = slice(self.starts[index], self.starts[index + 1])
        width, height = self.sizes[index].tolist()
        path, id_ = Path(self.paths[index]), self.ids[index].item()
        return Record(path, id_, width, height, self.boxes[rows], self.labels[rows], self.ignore[rows])

    def __iter__(self) -> Iterator[Record]:
        return map(self.__getitem__, range(len(self)))

    def take(self, indices: Iterable[int]) -> Records:
        """Return the records at these positions, in that order."""
        chosen = np.fromiter(indices, np.int64)
        counts = np.diff(self.starts)[chosen]
        starts = np.concatenate([[0], counts.cumsum()])
        rows = np.arange(starts[-1]) + np.repeat(self.starts[:-1][chosen] - starts[:-1], counts)
        per_image = self.paths[chosen], self.ids[chosen], self.sizes[chosen]
        return Records(*per_image, starts, self.boxes[rows], self.labels[rows], self.ignore[rows])

    def listed_in(self, other: Records | None) -> np.ndarray:
        """Return [I] bool: whether `other` has each image's path too."""
        theirs = set() if other is None else set(other.paths.tolist())
        return np.array([path in theirs for path in self.paths.tolist()], bool)


@dataclass(frozen=True)
class Dataset:
    """A data set as it was read: its class names, and the records of each split, such as "train" and "val"."""

    classes: tuple[str, ...]
    splits: dict[str, Records]
    category_ids: dict[str, int] = field(default_factory=dict)  # COCO's own id for each class, where it has one
    skipped: dict[str, list[str]] = field(default_factory=dict)  # each split's images left out for having no labels


@dataclass(frozen=True)
class Detections:
    """What a model found in one image, best first, in pixels of the image as displayed."""

    boxes: np.ndarray  # [N, 4] float32 xyxy
    scores: np.ndarray  # [N] float32
    labels: np.ndarray  # [N] int64, indices into `classes`
    classes: Sequence[str]

    def __len__(self) -> int:
        return len(self.scores)

    @property
    def names(self) -> list[str]:
        """The class name of each detection."""
        return [self.classes[label] for label in self.labels]
