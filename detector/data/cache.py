"""A cache of decoded training images, in one block of memory that all loader workers share."""

import numpy as np
import torch

from detector.datasets.records import Records
from detector.hardware import shared_memory
from detector.media.images import read_image
from detector.media.resizing import resize


class ImageCache:
    """The images of a split, shrunk for training. Those that fit in the budget are decoded only once.

    Args:
        records: The split.
        zooms: [I] the factor to shrink each image by. No image is enlarged.
        budget: The most bytes to keep. The first images of the split that fit are kept.
        shared: Whether loader workers will use the cache, which then lives in shared memory.
    """

    def __init__(self, records: Records, zooms: np.ndarray, budget: int, shared: bool) -> None:
        if shared:  # the workers' batches need shared memory too
            budget = min(budget, shared_memory() // 4)
        self.paths = records.paths
        self.sizes = (records.sizes * zooms.clip(max=1)[:, None]).round().astype(int).clip(min=1)
        ends = np.cumsum(3 * self.sizes.prod(axis=1))
        self.starts = np.append(0, ends[ends <= budget])
        self.pixels = torch.empty(int(self.starts[-1]), dtype=torch.uint8)
        self.filled = torch.zeros(len(self.starts) - 1, dtype=torch.bool)
        if shared:
            self.pixels.share_memory_()
            self.filled.share_memory_()

    def __getitem__(self, index: int) -> np.ndarray:
        """Return an image as [H, W, 3] uint8 RGB. It must not be written to."""
        width, height = self.sizes[index].tolist()
        if index >= len(self.filled):
            return self._decode(index, width, height)
        image = self.pixels.numpy()[self.starts[index] : self.starts[index + 1]].reshape(height, width, 3)
        if not self.filled.numpy()[index]:  # two workers may both get here, and then write the same bytes
            image[:] = self._decode(index, width, height)
            self.filled[index] = True
        image.flags.writeable = False
        return image

    def _decode(self, index: int, width: int, height: int) -> np.ndarray:
        return resize(read_image(self.paths[index], max(width, height))[0], width, height)
