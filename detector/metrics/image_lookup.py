"""Working out which image of a split an entry in a results file means."""

import os
from collections import defaultdict
from collections.abc import Sequence
from pathlib import PurePath

from detector.datasets.formats.coco import image_ids
from detector.datasets.records import Records
from detector.datasets.splits.names import shared_ending

Id = int | str


class ImageLookup:
    """The ways to name the images of one split. Each leads to an index into `records`.

    Attributes:
        by_id: the reading of `image_id` that COCO tools use: the set's own ids, or those that `inspect` writes.
        by_stem: the reading that YOLO tools use: the file's stem, as a number if it is made of digits.
    """

    def __init__(self, records: Records) -> None:
        self.paths = [os.path.abspath(path) for path in records.paths.tolist()]
        self._with_stem: dict[Id, list[int]] = defaultdict(list)
        for index, path in enumerate(self.paths):
            stem = PurePath(path).stem.strip()
            self._with_stem[stem].append(index)
            if stem.isdecimal():
                self._with_stem[int(stem)].append(index)
        self.by_stem = {stem: indices[0] for stem, indices in self._with_stem.items() if len(indices) == 1}
        self.by_id: dict[Id, int] = {}
        for index, (number, own) in enumerate(zip(image_ids(records), records.ids.tolist(), strict=True)):
            self.by_id[number] = self.by_id[str(own)] = index

    def with_file_name(self, name: str) -> list[int]:
        """Return the images whose paths end most like `name`. It may come from another computer, or another format."""
        name = name.replace("\\", "/")
        candidates = self._with_stem.get(PurePath(name).stem.strip()) or self._with_stem.get(PurePath(name).name, [])
        endings = [shared_ending(self.paths[index], name) for index in candidates]
        longest = max(endings, default=0)
        return [index for index, ending in zip(candidates, endings, strict=True) if ending == longest]

    def readings(self, ids: Sequence[Id]) -> list[dict[Id, int]]:
        """Return each distinct way to read all of these ids, the documented one first. None may fit, or two."""
        has_stems = any(isinstance(id_, str) for id_ in ids)
        stems = {stem: index for stem, index in self.by_stem.items() if isinstance(stem, str)}
        tables = [self.by_stem, stems | self.by_id] if has_stems else [self.by_id, self.by_stem]
        readings = [{id_: table[id_] for id_ in ids} for table in tables if table.keys() >= set(ids)]
        return readings[:1] if readings[:1] == readings[1:] else readings
