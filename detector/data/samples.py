"""A split as the pictures that augmentation starts from."""

import numpy as np

from detector.console import warn
from detector.data.augment.base import Sample, cut
from detector.data.cache import ImageCache
from detector.data.framing import seen_sizes
from detector.data.tiles import windows
from detector.datasets.records import Records
from detector.errors import UserError
from detector.media.resizing import PAD

TILE_JITTER = 0.25  # of a tile


class Samples:
    """One sample per image or, with `tile`, per window of it, whose long side has at most `long_side` pixels."""

    def __init__(
        self, records: Records, long_side: float, tile: int | None = None, cache_bytes: int = 0, shared: bool = False
    ) -> None:
        self.records, self.tile = records, tile
        self.images = ImageCache(records, long_side / seen_sizes(records, tile).max(axis=1), cache_bytes, shared)
        sizes = np.tile(records.sizes, 2).repeat(np.diff(records.starts), axis=0)
        self.rows = np.column_stack([records.boxes / sizes, records.labels, records.ignore]).astype(np.float32)
        self.owners = np.arange(len(records))
        self.unreadable: set[int] = set()
        if tile:
            each = [windows(width, height, tile) for width, height in records.sizes.tolist()]
            self.owners, self.windows = self.owners.repeat([len(w) for w in each]), np.concatenate(each)

    def __len__(self) -> int:
        return len(self.owners)

    def get(self, index: int, rng: np.random.Generator) -> Sample:
        owner = int(self.owners[index])
        try:
            image = self.images[owner]
        except UserError as error:
            return self._blank(owner, error)
        sample = Sample(image, self.rows[self.records.starts[owner] : self.records.starts[owner + 1]].copy())
        if not self.tile:
            return sample
        corners, size = self.windows[index].reshape(2, 2), self.records.sizes[owner]
        shift = (rng.uniform(-TILE_JITTER, TILE_JITTER, 2) * self.tile).clip(-corners[0], size - corners[1])
        return cut(sample, *((corners + shift) * image.shape[1::-1] / size).round().astype(int).ravel().tolist())

    def _blank(self, owner: int, error: UserError) -> Sample:
        """One image that turns out to be damaged must not end a run. A folder that has vanished must."""
        if owner not in self.unreadable:
            self.unreadable.add(owner)
            if len(self.unreadable) > 1 + len(self.records) // 10:
                raise UserError(f"Too many training images cannot be read any more. The last: {error}")
            warn(f"{error} Training goes on without it.")
        return Sample(np.full((32, 32, 3), PAD, np.uint8), np.empty((0, 6), np.float32))
