"""The training loader, its settings, and its worker processes."""

import gc
import signal
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Annotated, Any

import cv2
import numpy as np
import torch
from msgspec import Meta
from torch.utils.data import DataLoader

from detector.data.batches import TrainBatch, TrainBatches
from detector.data.framing import seen_sizes
from detector.data.packing import Packed
from detector.data.sampler import PlanSampler, SizeSchedule, batches_per_epoch
from detector.datasets.records import Records
from detector.errors import UserError
from detector.hardware import available_memory, cores_per_rank, shared_memory
from detector.model.spec import GRID, ModelSpec, height_and_width

Scale = Annotated[float, Meta(gt=0, le=4)]
# sbatch --signal=USR1 and submitit's USR2 announce that a job's time is nearly up.
STOP_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGUSR1", "SIGUSR2") if hasattr(signal, name)]
MAX_WORKERS = 12
CPU_CACHE_GB, GPU_CACHE_GB = 1, 4  # beside a CPU's step, decoding an image again costs little
CORES_PER_CPU_WORKER = 8  # on a CPU, the network needs the cores far more than loading does


@dataclass(frozen=True)
class LoaderConfig:
    """The `data.*` keys about loading; conf/data/loading.yaml explains them."""

    multi_scale: bool
    scales: tuple[Scale, Scale]
    grow_from: Annotated[float, Meta(gt=0, le=1)]
    calm_share: Annotated[float, Meta(ge=0, lt=1)]
    rectangular: bool
    micro_batches: Annotated[int, Meta(ge=1)] | None
    workers: Annotated[int, Meta(ge=0)] | None
    cache_gb: Annotated[float, Meta(ge=0)] | None
    repeats: Annotated[int, Meta(ge=1)] | None = None
    warp: Annotated[float, Meta(ge=0, le=1)] = 0.0

    def size_schedule(self, spec: ModelSpec, records: Records) -> SizeSchedule:
        """Return the input sizes for training a model of `spec` on `records`."""
        height, width = height_and_width(spec.size)
        if self.rectangular and spec.letterbox and isinstance(spec.size, int):
            sizes = seen_sizes(records, spec.tile)
            typical_shape = np.quantile(sizes / sizes.max(axis=1, keepdims=True), 0.75, axis=0)
            cells = np.ceil(typical_shape * spec.size / GRID - 1e-6).astype(int)
            width, height = (cells.clip(min=2) * GRID).tolist()
        if not self.multi_scale:
            return SizeSchedule(height, width, final_fraction=self.calm_share)
        return SizeSchedule(height, width, (min(self.scales), max(self.scales)), self.grow_from, self.calm_share)

    def cache_bytes_for(self, device_type: str, local_ranks: int, repeats: int) -> int:
        """Return the memory for decoded images, for one of this machine's `local_ranks`."""
        on_cpu = CPU_CACHE_GB if repeats == 1 else CPU_CACHE_GB / 2  # the features of repeated batches need the rest
        default = on_cpu if device_type == "cpu" else GPU_CACHE_GB
        gigabytes = default if self.cache_gb is None else self.cache_gb
        return int(min(gigabytes * 2**30, available_memory() / 4 / local_ranks))

    def workers_for(self, device_type: str, local_ranks: int, batch_bytes: int) -> int:
        """Return the number of workers for one of this machine's `local_ranks`, whose batches have `batch_bytes`."""
        if self.workers is not None:
            return self.workers
        own_cores = cores_per_rank(local_ranks)
        wanted = own_cores // CORES_PER_CPU_WORKER if device_type == "cpu" else min(max(own_cores - 1, 1), MAX_WORKERS)
        # Each worker keeps two batches ready in shared memory, and two more are on their way. Without room, it dies.
        batches_that_fit = shared_memory() // local_ranks // batch_bytes
        return max(min(wanted, (batches_that_fit - 2) // 2), 0)


class TrainLoader:
    """Cuts the sampler's endless sequence of batches into epochs.

    One `DataLoader` iterator serves all epochs, so its workers keep loading ahead across an epoch's end.

    Args:
        batches: Makes a batch from its plan.
        sampler: Makes the plans.
        workers: The number of loader processes.
        pin_memory: As in `DataLoader`.
        batches_done: Gives the number of batches that the run has trained on, which is where loading starts. It is
            asked when the first batch is needed, by which time Lightning has restored any checkpoint.
    """

    def __init__(
        self,
        batches: TrainBatches,
        sampler: PlanSampler,
        workers: int,
        pin_memory: bool,
        batches_done: Callable[[], int],
    ) -> None:
        self.batches, self.sampler, self.batches_done = batches, sampler, batches_done
        self.workers, self.pin_memory = workers, pin_memory
        self._iterator: Iterator[TrainBatch | UserError | Packed] | None = None

    def __len__(self) -> int:
        return batches_per_epoch(self.sampler.length, self.sampler.batch_size, self.sampler.repeats)

    def __iter__(self) -> Iterator[TrainBatch]:
        return (self._next_batch() for _ in range(len(self)))

    def close(self) -> None:
        """Shut the workers down, which a `DataLoader` iterator does when it is freed."""
        self._iterator = None

    def state_dict(self) -> dict[str, Any]:
        """Tell Lightning that this loader can resume in mid-epoch. All that it needs for that is `batches_done`."""
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.close()

    def _next_batch(self) -> TrainBatch:
        if self._iterator is None:
            self.sampler.first_batch = self.batches_done()
            self._iterator = iter(batch_loader(self.batches, self.sampler, self.workers, self.pin_memory, pack=True))
        batch = next(self._iterator)
        made: TrainBatch | UserError = batch.unpacked() if isinstance(batch, Packed) else batch
        if isinstance(made, UserError):
            raise made
        return made


def batch_loader(
    batches: Any, sampler: Any, workers: int, pin_memory: bool = False, pack: bool = False
) -> DataLoader[Any]:
    """Return a `DataLoader` over a data set whose items are whole batches.

    With `pack`, what comes from a worker is a `Packed` batch.
    """
    return DataLoader(
        batches,
        batch_size=None,
        sampler=sampler,
        collate_fn=Packed.of if pack and workers else _unchanged,
        num_workers=workers,
        pin_memory=pin_memory,
        persistent_workers=workers > 0,
        worker_init_fn=_start_worker,
        generator=torch.Generator(),  # otherwise starting the loader would draw from the global generator
    )


def _unchanged(batch: Any) -> Any:
    return batch


def _start_worker(worker_id: int) -> None:
    gc.freeze()  # a forked process must not free the GPU tensors that it inherits
    cv2.setNumThreads(0)
    # These signals reach every process of a job. A worker that died of one would end the run before it could save.
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
