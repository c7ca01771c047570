"""Which samples each training step sees, and at what size. A run is one endless stream, cut off when it is done."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import count
from typing import NamedTuple

import numpy as np

from detector.model.spec import GRID

ORDER, SIZE, AUGMENT = range(3)  # keep the random streams of one seed apart
SMALLEST_SIDE = 2 * GRID  # BatchNorm needs more than one value per channel, even from one image


class Plan(NamedTuple):
    """One rank's share of one step. It alone decides the batch, so workers and restarts change nothing."""

    indices: np.ndarray
    positions: np.ndarray  # of each sample in the stream, which seed its augmentation
    height: int
    width: int
    calm: bool


@dataclass(frozen=True)
class SizeSchedule:
    """The input size over a run: random within `scales`, growing into them, and nominal in the calm last part."""

    height: int
    width: int
    scales: tuple[float, float] = (1.0, 1.0)
    grow_from: float = 1.0
    calm_share: float = 0.0

    @property
    def varies(self) -> bool:
        return self.scales != (1, 1) or self.grow_from < 1

    def is_calm(self, progress: float) -> bool:
        return self.calm_share > 0 and progress >= 1 - self.calm_share

    def at(self, progress: float, draw: float) -> tuple[int, int]:
        """Height and width for a uniform `draw` from 0 to 1."""
        if self.is_calm(progress):
            return self.height, self.width
        long_side = max(self.height, self.width)
        growth = self.grow_from + (1 - self.grow_from) * min(1, progress / (1 - self.calm_share))
        low, high = (round(long_side * growth * scale / GRID) for scale in self.scales)
        zoom = min(high, low + int(draw * (high - low + 1))) * GRID / long_side
        height, width = (
            max(min(side, SMALLEST_SIDE), GRID * round(side * zoom / GRID)) for side in (self.height, self.width)
        )
        return height, width

    def largest(self) -> tuple[int, int]:
        return max(self.at(0.999 - self.calm_share, 1), (self.height, self.width))

    def mean_pixels(self, start: float) -> float:
        """The mean size of an input from progress `start` to the end."""
        return float(np.mean([np.prod(self.at(p, d)) for p in np.linspace(start, 1, 20) for d in (1 / 6, 0.5, 5 / 6)]))


@dataclass
class StepSampler:
    """Epoch after epoch, each shuffled anew; a batch may span two. All ranks agree on each step's samples and size."""

    length: int
    batch_size: int  # over all ranks
    sizes: SizeSchedule
    seed: int
    progress: Callable[[int], float]  # of the run, from 0 to 1, at a step
    first_step: int = 0
    rank: int = 0
    ranks: int = 1

    def __iter__(self) -> Iterator[Plan]:
        orders: dict[int, np.ndarray] = {}
        for step in count(self.first_step):
            positions = step * self.batch_size + np.arange(self.rank, self.batch_size, self.ranks)
            epochs, places = np.divmod(positions, self.length)
            orders = {e: orders[e] if e in orders else self._order(e) for e in {*epochs.tolist()}}
            indices = np.array([orders[epoch][place] for epoch, place in zip(epochs, places, strict=True)])
            progress, draw = self.progress(step), np.random.default_rng((self.seed, SIZE, step)).random()
            yield Plan(indices, positions, *self.sizes.at(progress, draw), self.sizes.is_calm(progress))

    def _order(self, epoch: int) -> np.ndarray:
        return np.random.default_rng((self.seed, ORDER, epoch)).permutation(self.length)
