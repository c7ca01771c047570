"""Works out how long a run is and how often it validates, in the terms of Lightning's `Trainer`."""

import math
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from msgspec import Meta
from omegaconf import DictConfig

from detector.commands.assembly import rules
from detector.commands.config import typed
from detector.data.sampler import batches_per_epoch
from detector.training.datamodule import DetectionDataModule

Count = Annotated[int, Meta(ge=1)]
Batches = Count | Annotated[float, Meta(gt=0, le=1)]
Limit = Annotated[int, Meta(ge=-1)]  # -1 is Lightning's "no limit"


@dataclass(frozen=True)
class LoopConfig:
    """The `trainer.*` keys that decide the length, and others whose bad values Lightning would notice too late."""

    max_epochs: Limit | None = None
    max_steps: Limit | None = None
    max_time: str | dict[str, float] | None = None
    min_epochs: int | None = None
    min_steps: int | None = None
    limit_train_batches: Batches | None = None
    limit_val_batches: Batches | None = None
    val_check_interval: Batches | str | dict[str, float] | None = None
    check_val_every_n_epoch: Count | None = None
    accumulate_grad_batches: Count = 1
    gradient_clip_val: Annotated[float, Meta(ge=0)] | None = None
    gradient_clip_algorithm: Literal["norm", "value"] | None = None
    log_every_n_steps: Annotated[int, Meta(ge=0)] | None = None
    num_sanity_val_steps: Limit | None = None
    logger: bool | dict[str, Any] | list[dict[str, Any]] | None = None
    sync_batchnorm: bool | None = None
    fast_dev_run: bool | Count = False


@dataclass(frozen=True)
class Length:
    """A run's length. `epochs` and `steps` are infinite where they set no limit."""

    loop: LoopConfig
    batch_size: int
    batches_per_epoch: int
    epochs: float
    steps: float  # of the optimiser, by `epochs` or `trainer.max_steps`, whichever is fewer
    val_images: int
    repeats: int = 1  # see `data.repeats`

    @classmethod
    def of(cls, cfg: DictConfig, data: DetectionDataModule, world_size: int, pretrained: bool) -> "Length":
        """Read the length from the config, and choose by rule what that leaves open."""
        val_images = len(data.dataset.splits["val"])
        return cls.for_samples(cfg, data.count_samples(), val_images, world_size, pretrained, data.repeats)

    @classmethod
    def for_samples(
        cls, cfg: DictConfig, samples: int, val_images: int, world_size: int, pretrained: bool, repeats: int = 1
    ) -> "Length":
        """Do as `of` does, from the numbers of training samples and of validation images."""
        run, loop = typed(rules.RunConfig, cfg), typed(LoopConfig, cfg.trainer, "trainer")
        is_timed = bool(run.minutes or loop.max_time)
        batch_size = run.batch_size or rules.batch_size_by_rule(samples, world_size, is_timed)
        batches = batches_per_epoch(samples, batch_size, repeats)
        if (limit := loop.limit_train_batches) is not None:
            batches = min(batches, limit) if isinstance(limit, int) else max(int(batches * limit), 1)

        epochs, max_steps = _limit(loop.max_epochs or run.epochs), _limit(loop.max_steps)
        if is_length_left_open(run, loop):
            epochs = rules.epochs_by_rule(samples, pretrained)
        steps = min(epochs * math.ceil(batches / loop.accumulate_grad_batches), max_steps)
        return cls(loop, batch_size, batches, epochs, steps, val_images, repeats)

    @property
    def total_images(self) -> float:
        return self.steps * self.loop.accumulate_grad_batches * self.batch_size

    def epochs_between_validations(self, is_monitored: bool, on_gpu: bool) -> int:
        """A callback that monitors a score, such as `EarlyStopping`, expects one after every epoch."""
        if self.loop.check_val_every_n_epoch or self.loop.val_check_interval or is_monitored:
            return self.loop.check_val_every_n_epoch or 1
        total_batches = self.total_images / self.batch_size
        return rules.epochs_between_validations(
            self.batches_per_epoch, total_batches, self.batch_size, self.val_images, on_gpu, self.repeats
        )

    def trainer_arguments(self, epochs_between_validations: int) -> dict[str, Any]:
        arguments: dict[str, Any] = {"max_epochs": math.ceil(self.epochs) if math.isfinite(self.epochs) else -1}
        if math.isfinite(self.epochs) and self.epochs % 1:
            arguments["max_steps"] = math.ceil(self.steps)
        if self.loop.val_check_interval is None:
            # Counted in batches, the interval lets Lightning also validate a run that ends between two validations.
            interval = epochs_between_validations * self.batches_per_epoch
            return arguments | {"val_check_interval": interval, "check_val_every_n_epoch": None}
        spans_epochs = self.loop.check_val_every_n_epoch is None and not isinstance(self.loop.val_check_interval, float)
        return arguments | {"check_val_every_n_epoch": None if spans_epochs else epochs_between_validations}


def is_length_left_open(run: rules.RunConfig, loop: LoopConfig) -> bool:
    """Return whether no key limits the run, so that a rule chooses its epochs."""
    limits = loop.max_epochs, run.epochs, run.minutes, loop.max_time, loop.fast_dev_run
    return not any(limits) and _limit(loop.max_steps) == math.inf


def _limit(value: float | None) -> float:
    return math.inf if value is None or value < 0 else value
