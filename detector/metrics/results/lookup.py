"""Working out which image of a split an entry in a results file means."""

import os
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from pathlib import PurePath
from typing import NamedTuple

from detector.datasets.formats.coco import image_ids
from detector.datasets.records import Records

Id = int | str


class NameMatch(NamedTuple):
    """The images that a file name fits best, and how many parts of their paths it shares."""

    images: list[int]
    depth: int


class ImageLookup:
    """The ways to name the images of one split. Each leads to an index into `records`.

    Attributes:
        by_id: the reading of `image_id` that COCO tools use: the set's own ids, or those that `inspect` writes.
        by_stem: the reading that YOLO tools use: the file's stem, as a number if it is made of digits.
    """

    def __init__(self, records: Records) -> None:
        self.paths = [os.path.abspath(path) for path in records.paths.tolist()]
        with_stem: dict[Id, list[int]] = defaultdict(list)
        for index, path in enumerate(self.paths):
            stem = PurePath(path).stem.strip()
            with_stem[stem].append(index)
            if stem.isdecimal():
                with_stem[int(stem)].append(index)
        self.by_stem = {stem: indices[0] for stem, indices in with_stem.items() if len(indices) == 1}
        self.by_id: dict[Id, int] = {}
        for index, (number, own) in enumerate(zip(image_ids(records), records.ids.tolist(), strict=True)):
            self.by_id[number] = self.by_id[str(own)] = index

    def with_file_name(self, name: str) -> NameMatch:
        """Find the images whose paths end most like `name`. It may come from another computer, or another format."""
        path = PurePath(name.replace("\\", "/"))
        for depth in range(len(path.parts), 0, -1):
            for last in (path.name, path.stem):
                if images := self._by_ending.get((*path.parts[-depth:-1], last)):
                    return NameMatch(images, depth)
        return NameMatch([], 0)

    @cached_property
    def _by_ending(self) -> dict[tuple[str, ...], list[int]]:
        """The images under each ending of their paths, with and without the extension."""
        endings = defaultdict(list)
        for index, path in enumerate(map(PurePath, self.paths)):
            for depth in range(1, len(path.parts) + 1):
                for last in {path.name, path.stem}:
                    endings[(*path.parts[-depth:-1], last)].append(index)
        return endings

    def readings(self, ids: Sequence[Id]) -> list[dict[Id, int]]:
        """Return each distinct way to read all of these ids, the documented one first. None may fit, or two."""
        has_stems = any(isinstance(id_, str) for id_ in ids)
        stems = {stem: index for stem, index in self.by_stem.items() if isinstance(stem, str)}
        tables = [self.by_stem, stems | self.by_id] if has_stems else [self.by_id, self.by_stem]
        readings = [{id_: table[id_] for id_ in ids} for table in tables if table.keys() >= set(ids)]
        return readings[:1] if readings[:1] == readings[1:] else readings
