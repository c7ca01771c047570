"""Which samples each training batch holds, and at what input size.

Training draws from one endless sequence of batches. A batch follows from the seed and its number alone, so the number
of workers or ranks changes nothing, and a run resumes by starting the sequence at a later batch.
"""

import math
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import count
from statistics import fmean
from typing import NamedTuple

import numpy as np

from detector.model.spec import GRID

ORDER, SIZE, AUGMENT, REPEAT, WARP = range(5)  # each purpose gets a random stream of its own from the one seed
SMALLEST_SIDE = 2 * GRID  # BatchNorm needs more than one value per channel, even from one image


class BatchPlan(NamedTuple):
    """Everything that decides one rank's shard of one batch."""

    indices: np.ndarray  # of the samples
    positions: np.ndarray  # of each sample in the endless sequence; they seed its augmentation
    height: int
    width: int
    final_phase: bool  # whether the heavy augmentations are off
    repeat: int | None = None  # in a repeated batch, its number in the run, which seeds its warps


@dataclass(frozen=True)
class SizeSchedule:
    """The input size over a run. It starts small, grows, and stays at `height` x `width` in the final phase.

    Args:
        height, width: The nominal size, in pixels.
        scales: Each batch's size is drawn from this range, as multiples of the nominal size.
        grow_from: The range starts at this fraction of itself, and is whole when the final phase begins.
        final_fraction: The length of the final phase, as a fraction of the run.
        most_sizes: Limits the sizes before the final phase to so many, evenly spaced. None allows every multiple of 32.
    """

    height: int
    width: int
    scales: tuple[float, float] = (1.0, 1.0)
    grow_from: float = 1.0
    final_fraction: float = 0.0
    most_sizes: int | None = None

    def is_final(self, progress: float | None) -> bool:
        return progress is not None and self.final_fraction > 0 and progress >= 1 - self.final_fraction

    def at(self, progress: float | None, draw: float) -> tuple[int, int]:
        """Return the height and width for a uniform random `draw` from 0 to 1.

        `progress` runs from 0 to 1. It is None in a run with no known end, which has the full size throughout.
        """
        if self.is_final(progress):
            return self.height, self.width
        long_side = max(self.height, self.width)
        grown = 1 if progress is None else min(1, progress / (1 - self.final_fraction))
        growth = self.grow_from + (1 - self.grow_from) * grown
        fewest_cells, most_cells = (round(long_side * growth * scale / GRID) for scale in self.scales)
        cells = min(fewest_cells + int(draw * (most_cells - fewest_cells + 1)), most_cells)
        if self.most_sizes:
            smallest, largest = self.grow_from * self.scales[0], self.scales[1]
            allowed = (np.linspace(smallest, largest, self.most_sizes) * long_side / GRID).round()
            cells = int(allowed[np.abs(allowed - cells).argmin()])
        zoom = cells * GRID / long_side
        return _zoomed(self.height, zoom), _zoomed(self.width, zoom)

    def largest(self) -> tuple[int, int]:
        """Return the height and width of the run's largest input."""
        return max(self.at(None, draw=1), (self.height, self.width))

    def mean_pixels(self, progress: float) -> float:
        """Return the mean number of pixels in an input at this progress."""
        return fmean(math.prod(self.at(progress, draw)) for draw in (0.1, 0.3, 0.5, 0.7, 0.9))


def _zoomed(side: int, zoom: float) -> int:
    return max(GRID * round(side * zoom / GRID), min(side, SMALLEST_SIDE))


@dataclass
class PlanSampler:
    """Yields plans without end. It passes through the samples again and again, each time in a new order.

    Every batch is full, so the one at the end of a pass takes its remaining samples from the next.

    Args:
        length: The number of samples.
        batch_size: The total over all ranks.
        sizes: The input sizes.
        seed: The same on all ranks.
        progress: Gives the run's progress, from 0 to 1, at a batch's number.
        first_batch: The number of the batch to start at.
        rank, world_size: This process takes every `world_size`-th sample of a batch.
        repeats: One batch in so many is new. The others repeat its pixels, whose frozen features can be cached.
        window: A repeat is drawn from so many of the latest new batches.
    """

    length: int
    batch_size: int
    sizes: SizeSchedule
    seed: int
    progress: Callable[[int], float | None]
    rank: int = 0
    world_size: int = 1
    first_batch: int = 0
    repeats: int = 1
    window: int = 1

    def __iter__(self) -> Iterator[BatchPlan]:
        new_plans = self._new_plans(first := max(self.first_batch // self.repeats - self.window + 1, 0))
        recent: deque[BatchPlan] = deque(maxlen=self.window)
        for batch in count(first * self.repeats):  # a resumed run first fills its window again
            if batch % self.repeats == 0:
                plan = next(new_plans)
                if recent and plan.final_phase != recent[-1].final_phase:
                    recent.clear()  # the final phase repeats nothing that was heavily augmented
                recent.append(plan)
            else:
                # Later batches have had fewer chances so far, so they are preferred.
                place = np.random.default_rng((self.seed, REPEAT, batch)).triangular(0, 1, 1)
                plan = recent[int(place * len(recent))]._replace(repeat=batch)
            if batch >= self.first_batch:
                yield plan

    def _new_plans(self, first: int) -> Iterator[BatchPlan]:
        orders: dict[int, np.ndarray] = {}  # those of the passes that the current batch draws from
        for number in count(first):
            positions = number * self.batch_size + np.arange(self.rank, self.batch_size, self.world_size)
            passes, places = np.divmod(positions, self.length)
            orders = {n: orders[n] if n in orders else self._order(n) for n in set(passes.tolist())}
            indices = np.array([orders[n][place] for n, place in zip(passes, places, strict=True)])
            progress = self.progress(number * self.repeats)
            draw = np.random.default_rng((self.seed, SIZE, number)).random()
            yield BatchPlan(indices, positions, *self.sizes.at(progress, draw), self.sizes.is_final(progress))

    def _order(self, pass_number: int) -> np.ndarray:
        return np.random.default_rng((self.seed, ORDER, pass_number)).permutation(self.length)


def batches_per_epoch(samples: int, batch_size: int, repeats: int = 1) -> int:
    """Return the batches that it takes to show each sample once, together with their repeats."""
    return math.ceil(samples / batch_size) * repeats
