"""The training samples of a split, before augmentation."""

import numpy as np

from detector.console import warn
from detector.data.augment.base import Sample, cut
from detector.data.cache import ImageCache
from detector.data.framing import seen_sizes
from detector.data.tiles import windows
from detector.datasets.records import Records
from detector.errors import UserError
from detector.media.resizing import PAD

TILE_JITTER = 0.25  # the furthest that a tile is moved, as a fraction of its side


class Samples:
    """One sample for each image of a split or, with `tile`, for each tile of an image.

    Args:
        records: The split.
        long_side: Samples are shrunk until their long side has at most this many pixels.
        tile: The side of a tile, in pixels of the original image.
        cache_bytes: How much memory to keep decoded images in.
        shared: Whether loader workers will share that memory.
    """

    def __init__(
        self, records: Records, long_side: float, tile: int | None = None, cache_bytes: int = 0, shared: bool = False
    ) -> None:
        self.records, self.tile = records, tile
        self.images = ImageCache(records, long_side / seen_sizes(records, tile).max(axis=1), cache_bytes, shared)
        sizes = np.tile(records.sizes, 2).repeat(np.diff(records.starts), axis=0)
        self.rows = np.column_stack([records.boxes / sizes, records.labels, records.ignore]).astype(np.float32)
        self.owners = np.arange(len(records))  # the image of each sample
        self.unreadable: set[int] = set()
        if tile:
            per_image = [windows(width, height, tile) for width, height in records.sizes.tolist()]
            self.owners = self.owners.repeat([len(tiles) for tiles in per_image])
            self.windows = np.concatenate(per_image)

    def __len__(self) -> int:
        return len(self.owners)

    def get(self, index: int, rng: np.random.Generator) -> Sample:
        """Return a sample. `rng` moves a tile a little, so that its edges do not always cut the same objects."""
        image_index = int(self.owners[index])
        try:
            image = self.images[image_index]
        except UserError as error:
            return self._blank(image_index, error)
        first_box, end_box = self.records.starts[image_index : image_index + 2]
        sample = Sample(image, self.rows[first_box:end_box].copy())
        if not self.tile:
            return sample
        corners, size = self.windows[index].reshape(2, 2), self.records.sizes[image_index]
        shift = (rng.uniform(-TILE_JITTER, TILE_JITTER, 2) * self.tile).clip(-corners[0], size - corners[1])
        shrunk_height, shrunk_width = image.shape[:2]
        window = (corners + shift) * (shrunk_width, shrunk_height) / size
        return cut(sample, *window.round().astype(int).ravel().tolist())

    def _blank(self, image_index: int, error: UserError) -> Sample:
        """Return a grey sample in place of an unreadable image. One such image must not end a run, but many must."""
        if image_index not in self.unreadable:
            self.unreadable.add(image_index)
            if len(self.unreadable) > 1 + len(self.records) // 10:
                raise UserError(f"Too many training images cannot be read any more. The last: {error}")
            warn(f"{error} Training continues without it.")
        return Sample(np.full((32, 32, 3), PAD, np.uint8), np.empty((0, 6), np.float32))
