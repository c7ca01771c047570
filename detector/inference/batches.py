"""A split as batches of pictures that are ready for the network, for validating during training."""

import math
from concurrent.futures import ThreadPoolExecutor

from detector.datasets.records import Records
from detector.errors import UserError
from detector.hardware import cores
from detector.inference.preprocess import Prepared, prepare
from detector.inference.sources import warn_and_skip
from detector.model.spec import ModelSpec

BATCH_SIZE = 32  # enough for pictures of one shape to find each other, and to share a forward pass


class PictureBatch:
    """Pictures that were decoded and resized exactly as `Detector.predict` would do it.

    Their shapes can differ, so they stay on the host until the runtime stacks those of one shape.

    Attributes:
        indices: Each picture's place in its split.
        pictures: Each one's path, size and resized pixels.
        records: Each one's labels.
    """

    def __init__(self, indices: list[int], pictures: list[Prepared], records: Records) -> None:
        self.indices, self.pictures, self.records = indices, pictures, records


class PictureBatches:
    """A data set whose items are whole batches. Each image is in exactly one of them.

    The number of batches is a multiple of `world_size`, even if that leaves some empty. So a `DistributedSampler`
    has no need to repeat any, which would change the mAP.

    Args:
        records: The split.
        spec: Gives the input size, the letterboxing and the tiles.
        world_size: The number of ranks.
        use_threads: Whether to decode a batch's pictures side by side, for a loader without workers.
    """

    def __init__(self, records: Records, spec: ModelSpec, world_size: int, use_threads: bool) -> None:
        self.records, self.spec, self.world_size = records, spec, world_size
        self.threads = cores() if use_threads else 1
        # A picture that is cut into tiles may be all that fits in memory.
        self.batch_size = 1 if spec.tile else min(BATCH_SIZE, math.ceil(len(records) / world_size))

    def __len__(self) -> int:
        return self.world_size * math.ceil(len(self.records) / self.batch_size / self.world_size)

    def __getitem__(self, number: int) -> PictureBatch:
        indices = range(len(self.records))[number * self.batch_size :][: self.batch_size]
        with ThreadPoolExecutor(self.threads) as pool:
            attempts = zip(indices, pool.map(self._prepared, indices), strict=True)
            readable = {index: picture for index, picture in attempts if picture is not None}
        return PictureBatch(list(readable), list(readable.values()), self.records.take(readable))

    def _prepared(self, index: int) -> Prepared | None:
        try:
            return prepare(str(self.records.paths[index]), self.spec)
        except UserError as error:
            warn_and_skip(error)
            return None
