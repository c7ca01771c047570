"""A folder of labelled photos as a `LightningDataModule`."""

import math
import os
import traceback
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import LightningDataModule
from torch.utils.data import DataLoader, DistributedSampler

from detector.acceleration.callback import has_built_in_step
from detector.acceleration.frozen import has_frozen_vit_on_cpu, images_cached
from detector.acceleration.memory import images_that_fit
from detector.assign.encoder import LabelEncoder
from detector.assign.positives import Assigner
from detector.data.augment.pipeline import Pipeline, Transform, default_pipelines
from detector.data.batches import TrainBatches
from detector.data.loader import LoaderConfig, TrainLoader, batch_loader
from detector.data.sampler import PlanSampler
from detector.data.samples import Samples
from detector.datasets.reading import read_dataset
from detector.datasets.records import Dataset, Records
from detector.datasets.source import DataSource
from detector.datasets.splits import training_splits, with_classes
from detector.errors import UserError
from detector.hardware import autocast_dtype
from detector.inference.batches import PictureBatches
from detector.inference.loading import Loading
from detector.model.network import Network
from detector.model.spec import ModelSpec, Size
from detector.settings import checked, field_names, preset

GPU_SIZES = 4  # each new input size makes a GPU wait while kernels are chosen and a graph is recorded
VIT_REPEATS = 4  # a frozen ViT costs a CPU several times as much as training the layers behind it
CACHE_DETAIL = 1.25  # cached images are this much larger than the largest input, so that crops have detail to zoom into


class DetectionDataModule(LightningDataModule):
    """Reads a data set, splits it, and loads it for a `DetectorModule`.

    Args:
        root: The data set, in any format that `detector train` reads; or a `Dataset` with "train" and "val" splits.
        size: The long side of the network's input, or its height and width. None keeps the model's own.
        batch_size: The total over all devices.
        letterbox: True keeps the aspect ratio and pads, and False stretches. None keeps the model's own.
        tile: Cuts pictures into squares of this many pixels before any resizing. None keeps the model's own.
        augment: Albumentations transforms, in place of the default augmentation.
        final_augment: The transforms for the final 20% of training (`calm_share`), if they differ from `augment`.
        assigner: Chooses the positives, in place of the label encoder.
        seed: Decides the order, sizes and augmentation of the batches. By default that of `seed_everything`, or 0.
        keys: Any other `data.*` keys of `detector train`, such as `val_share=0.2` or `workers=4`.
    """

    def __init__(
        self,
        root: str | Path | Sequence[str | Path] | Dataset | None = None,
        *,
        size: Size | None = None,
        batch_size: int = 8,
        letterbox: bool | None = None,
        tile: int | None = None,
        augment: Sequence[Transform] | None = None,
        final_augment: Sequence[Transform] | None = None,
        assigner: Assigner | None = None,
        seed: int | None = None,
        **keys: Any,
    ) -> None:
        super().__init__()
        reading = {key: keys.pop(key) for key in field_names(DataSource) & keys.keys()}
        self.config = checked(LoaderConfig, preset("data", "loading") | keys, "data")
        self.framing = checked(Loading, {"weights": "", "size": size, "letterbox": letterbox, "tile": tile})  # no file
        self.batch_size = batch_size
        self.seed = int(os.environ.get("PL_GLOBAL_SEED", 0)) if seed is None else seed
        self.assigner = assigner or LabelEncoder(preset("assigner")["extra_iou"])
        self.augment, self.final_augment = default_pipelines() if augment is None else (Pipeline(augment),) * 2
        if final_augment is not None:
            self.final_augment = Pipeline(final_augment)
        if not isinstance(root, Dataset):
            source = checked(DataSource, reading | {"root": root}, "data")
            dataset = read_dataset(source)
            train, val = training_splits(dataset, source)
            root = replace(dataset, splits=dataset.splits | {"train": train, "val": val})
        self.dataset = root
        self.spec: ModelSpec | None = None  # of the model to load for; `DetectorModule.for_data` and `setup` set it
        self._loader: TrainLoader | None = None
        self.rank, self.world_size, self.local_ranks, self.device = 0, 1, 1, torch.device("cpu")  # see `setup`
        self.workers, self.micro_batches, self.repeats = 0, 1, 1

    @property
    def classes(self) -> tuple[str, ...]:
        """The data set's class names."""
        return self.dataset.classes

    def split(self, name: str) -> Records:
        """Return the "train", "val" or "test" images, with labels that index the model's classes."""
        if self.spec is None:
            raise UserError("The batches depend on the model. First call DetectorModule.for_data(data).")
        if name not in self.dataset.splits:
            raise UserError(f"The data set has no {name} split. Name one with {name}=PATH.")
        return with_classes(self.dataset.splits[name], self.classes, self.spec.classes)

    def count_samples(self) -> int:
        """Return the number of training samples in an epoch: the images, or their tiles."""
        return len(Samples(self.dataset.splits["train"], long_side=1, tile=self.spec.tile if self.spec else None))

    def repeats_for(self, network: Network, device: torch.device) -> int:
        """Return `data.repeats`, or its default for training this network on this device."""
        return self.config.repeats or (VIT_REPEATS if has_frozen_vit_on_cpu(network, device) else 1)

    def setup(self, stage: str) -> None:
        """Take the model's spec, and decide the input sizes, the number of workers and the micro-batches."""
        trainer = self.trainer
        if trainer:
            module: Any = trainer.lightning_module
            self.spec = module.ema.spec = self.framing.adjusted(module.ema.spec)
            self.rank, self.world_size, self.local_ranks = trainer.global_rank, trainer.world_size, trainer.num_devices
            self.device = trainer.strategy.root_device
        train = self.split("train")
        assert self.spec is not None
        most_sizes = GPU_SIZES if self.device.type == "cuda" else None
        self.sizes = replace(self.config.size_schedule(self.spec, train), most_sizes=most_sizes)
        pixels, shard = math.prod(self.sizes.largest()), math.ceil(self.batch_size / self.world_size)
        if stage == "fit" and self.batch_size < self.world_size:
            raise UserError(f"batch_size is the total over all devices, so it must be {self.world_size} or more.")

        self.workers = self.config.workers_for(self.device.type, self.local_ranks, batch_bytes=3 * shard * pixels)
        dtype = autocast_dtype(trainer.precision) if trainer else torch.float32
        if trainer and stage == "fit":
            self.repeats = self.repeats_for(module.network, self.device)
            self.max_images = images_that_fit(module.network, pixels, dtype, self.device, self.local_ranks)
            # SyncBatchNorm pairs up the ranks' forward passes, so all must make the same number.
            needed = trainer.strategy.broadcast(math.ceil(shard / self.max_images))
            self.micro_batches = min(self.config.micro_batches or needed, self.batch_size // self.world_size)

    def train_dataloader(self) -> TrainLoader:
        """Return the loader of `TrainBatch`es. An epoch has as many as it takes to show every image once."""
        self.teardown("fit")
        train = self.split("train")
        assert self.spec is not None
        cache_bytes = self.config.cache_bytes_for(self.device.type, self.local_ranks, self.repeats)
        samples = Samples(
            train, CACHE_DETAIL * max(self.sizes.largest()), self.spec.tile, cache_bytes, self.workers > 0
        )
        batches = TrainBatches(
            samples, self.spec, self.assigner, self.augment, self.final_augment, self.seed, self.micro_batches
        )
        module: Any = self.trainer.lightning_module if self.trainer else None
        # A user's own forward pass would not warp the features, which would then no longer match the boxes.
        if module and has_frozen_vit_on_cpu(module.network, self.device) and has_built_in_step(module):
            batches.warp = self.config.warp
        progress = module.progress.at_batch if module else lambda batch: None
        sampler = PlanSampler(
            len(samples), self.batch_size, self.sizes, self.seed, progress, self.rank, self.world_size
        )
        if self.repeats > 1:  # the window does not depend on the number of ranks, so all draw the same repeats
            window = images_cached(self.spec, math.prod(self.sizes.largest())) // self.batch_size
            sampler = replace(sampler, repeats=self.repeats, window=max(window, 1))
            if self.workers == 0:  # a worker seldom gets the repeats of its own batches
                batches.remembered = sampler.window
        batches_done = (lambda: module.batches_done) if module else lambda: 0
        self._loader = TrainLoader(batches, sampler, self.workers, self.device.type == "cuda", batches_done)
        return self._loader

    def val_dataloader(self) -> DataLoader[Any]:
        """Return the loader of the validation split's `PictureBatch`es."""
        return self._picture_loader("val")

    def test_dataloader(self) -> DataLoader[Any]:
        """Return the loader of the test split's `PictureBatch`es."""
        return self._picture_loader("test")

    def predict_dataloader(self) -> DataLoader[Any]:
        """Return the test split's loader, or the validation split's if there is no test split."""
        return self._picture_loader("test" if "test" in self.dataset.splits else "val")

    def teardown(self, stage: str) -> None:
        if self._loader is not None:
            self._loader.close()
        self._loader = None

    def on_exception(self, exception: BaseException) -> None:
        traceback.clear_frames(exception.__traceback__)  # a finished frame that held the loader would keep its workers
        self.teardown("fit")

    def _picture_loader(self, name: str) -> DataLoader[Any]:
        records = self.split(name)
        assert self.spec is not None
        batches: Any = PictureBatches(records, self.spec, self.world_size, use_threads=self.workers == 0)
        workers = min(self.workers, len(batches) // self.world_size)
        return batch_loader(batches, DistributedSampler(batches, self.world_size, self.rank, shuffle=False), workers)
