"""The loaders."""

import gc
import signal
from dataclasses import dataclass
from typing import Annotated, Any

import cv2
import numpy as np
from lightning.pytorch import LightningDataModule
from msgspec import Meta
from torch import Generator
from torch.utils.data import DataLoader

from detector.data.batches import Batches
from detector.data.framing import seen_sizes
from detector.data.sampler import SizeSchedule, StepSampler
from detector.datasets.records import Records
from detector.hardware import cores, shared_memory
from detector.model.spec import GRID, ModelSpec, height_and_width

Scale = Annotated[float, Meta(gt=0, le=4)]
# sbatch --signal=USR1 and submitit's USR2 announce that a job's time is nearly up.
STOP_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGUSR1", "SIGUSR2") if hasattr(signal, name)]
VALIDATION_CHUNK = 64  # images between two looks at the progress bar and at Ctrl-C


@dataclass(frozen=True)
class LoaderConfig:
    """The `data.*` keys about loading; conf/data/loading.yaml explains them."""

    multi_scale: bool
    scales: tuple[Scale, Scale]
    grow_from: Annotated[float, Meta(gt=0, le=1)]
    calm_share: Annotated[float, Meta(ge=0, lt=1)]
    rectangular: bool
    workers: Annotated[int, Meta(ge=0)] | None
    cache_gb: Annotated[float, Meta(ge=0)]

    def size_schedule(self, spec: ModelSpec, records: Records) -> SizeSchedule:
        height, width = height_and_width(spec.size)
        if self.rectangular and spec.letterbox and isinstance(spec.size, int):
            sizes = seen_sizes(records, spec.tile)
            typical = np.quantile(sizes / sizes.max(axis=1, keepdims=True), 0.75, axis=0)
            width, height = (np.ceil(typical * spec.size / GRID - 1e-6).astype(int) * GRID).clip(min=2 * GRID).tolist()
        if not self.multi_scale:
            return SizeSchedule(height, width, calm_share=self.calm_share)
        return SizeSchedule(height, width, (min(self.scales), max(self.scales)), self.grow_from, self.calm_share)

    def workers_for(self, device_type: str, local_ranks: int) -> int:
        """On a CPU the network needs the cores far more than loading does. A GPU needs one core, and feeding."""
        if self.workers is not None:
            return self.workers
        own = cores() // local_ranks
        return own // 8 if device_type == "cpu" else min(max(own - 1, 1), 12)


def workers_that_fit(batch_bytes: int, local_ranks: int) -> int:
    """Each keeps two batches ready in shared memory, and two more are on their way. One that finds no room dies."""
    return max(shared_memory() // local_ranks // batch_bytes // 2 - 1, 0)


class DetectionData(LightningDataModule):
    def __init__(self, batches: Batches, sampler: StepSampler, val: Records, workers: int) -> None:
        super().__init__()
        self.batches, self.sampler, self.val, self.workers = batches, sampler, val, workers

    def train_dataloader(self) -> DataLoader[Any]:
        assert self.trainer is not None
        return DataLoader(
            self.batches,  # type: ignore[arg-type]
            batch_size=None,
            sampler=self.sampler,
            num_workers=self.workers,
            pin_memory=self.trainer.strategy.root_device.type == "cuda",
            persistent_workers=self.workers > 0,  # only these does Lightning shut down after an error
            worker_init_fn=_start_worker,
            generator=Generator(),  # or else starting the loader would draw from the global one
        )

    def val_dataloader(self) -> DataLoader[Any]:
        """Indices into `val`. Each image goes to one rank, and all ranks get as many chunks, even if empty."""
        rank, ranks = self.sampler.rank, self.sampler.ranks
        starts = range(0, len(self.val), length := VALIDATION_CHUNK * ranks)
        chunks = [list(range(start + rank, min(start + length, len(self.val)), ranks)) for start in starts]
        return DataLoader(chunks, batch_size=None, generator=Generator())  # type: ignore[arg-type]


def _start_worker(_: int) -> None:
    gc.freeze()  # a forked process must not free the GPU tensors that it inherits
    cv2.setNumThreads(0)
    for number in STOP_SIGNALS:  # these reach the whole group, and the run must live to save itself
        signal.signal(number, signal.SIG_IGN)
