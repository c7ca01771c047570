"""Puts the parts of a run together, and runs it."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil
import torch
from lightning.pytorch import Trainer

from detector.assign.positives import Assigner
from detector.console import say
from detector.data.augment.pipeline import Pipeline
from detector.data.batches import Batches
from detector.data.sampler import StepSampler
from detector.data.samples import Samples
from detector.datasets.records import Records
from detector.errors import UserError
from detector.files import BEST
from detector.inference.detector import Detector
from detector.inference.scoring import Validation, detect, for_scoring, scored
from detector.loss import YoloLoss
from detector.model.checkpoint import load_network
from detector.model.network import Network
from detector.training.checkpoints import Checkpoints
from detector.training.compiling import can_compile_for_gpu, compiled
from detector.training.datamodule import DetectionData, LoaderConfig, workers_that_fit
from detector.training.logs import Logs
from detector.training.memory import free_memory, images_that_fit
from detector.training.module import DetectorModule, StepSettings
from detector.training.optim import OptimConfig
from detector.training.ranks import Ranks
from detector.training.recipe import LoopLimits, Recipe, validation_period
from detector.training.trainer import autocast_dtype

NO_MEMORY = "out of memory|allocate memory|not enough memory"  # the other allocators raise plain RuntimeErrors
CACHE_DETAIL = 1.25  # cached images are this much larger than the largest input, for crops to zoom into
SYNC_BATCHNORM_BELOW = 16  # images on a device
COMPILE_FROM_IMAGES, COMPILE_FROM_MINUTES = 500_000, 20  # compiling takes minutes, which a shorter run never wins back


@dataclass
class Job:
    network: Network
    pretrained: bool
    train: Records
    val: Records
    recipe: Recipe
    limits: LoopLimits
    loader: LoaderConfig
    optim: OptimConfig
    loss: YoloLoss
    assigner: Assigner
    pipelines: tuple[Pipeline, Pipeline]

    def run(
        self, trainer: Trainer, ranks: Ranks, out: Path, resume_command: str, state: dict[str, Any]
    ) -> tuple[Validation, Sequence[dict[str, float]]] | None:
        """Train, on from a checkpoint's `state` if any. The first rank gets `best.ckpt`'s scores and the log."""
        module, data = self.assemble(trainer, ranks)
        logs = Logs(module, data.sampler.sizes)
        checkpoints = Checkpoints(module, logs, out, self.recipe.save_minutes, resume_command, state)
        data.sampler.first_step = module.clock.step
        trainer.callbacks += [logs, checkpoints]  # type: ignore[attr-defined]
        self._announce(trainer, module, data)
        if not state.get("done"):
            try:
                trainer.fit(module, datamodule=data)
            except (RuntimeError, MemoryError) as error:
                if not isinstance(error, MemoryError | torch.OutOfMemoryError) and not re.search(NO_MEMORY, str(error)):
                    raise
                raise UserError(
                    "Out of memory; any checkpoint saved before is intact. Split each batch further with:\n"
                    f"  {resume_command} trainer.accumulate_grad_batches={2 * data.batches.pieces}"
                ) from error
            finally:
                torch.backends.cudnn.benchmark = False  # whatever runs next sees pictures of too many shapes
            checkpoints.save_last()
        if not ranks.is_first:
            return None
        return checkpoints.best or self._validate_best(trainer, out), logs.history

    def assemble(self, trainer: Trainer, ranks: Ranks) -> tuple[DetectorModule, DetectionData]:
        recipe, limits, spec, device = self.recipe, self.limits, self.network.spec, trainer.strategy.root_device
        sizes = self.loader.size_schedule(spec, self.train)
        cache_bytes = int(
            min(self.loader.cache_gb * 2**30, psutil.virtual_memory().available / 4 / trainer.num_devices)
        )
        workers = self.loader.workers_for(device.type, trainer.num_devices)
        samples = Samples(self.train, CACHE_DETAIL * max(sizes.largest()), spec.tile, cache_bytes, shared=workers > 0)
        batch_size = recipe.batch_size_for(len(samples), ranks.count)
        if batch_size < ranks.count:
            raise UserError(
                f"batch_size={batch_size} is the total over all devices, so it must be {ranks.count} or more."
            )
        clock = recipe.clock(len(samples), batch_size, self.pretrained, limits)

        period = limits.check_val_every_n_epoch or validation_period(clock, batch_size, len(self.val))
        frozen = recipe.frozen_stages(self.pretrained)
        settings = StepSettings(frozen, recipe.seed, limits.gradient_clip_val, period, len(self.val) / batch_size)
        module = DetectorModule(self.network, self.loss, self.optim, clock, ranks, self.val, settings)

        share = math.ceil(batch_size / ranks.count)
        if self.loader.workers is None:
            workers = min(workers, workers_that_fit(3 * share * math.prod(sizes.largest()), trainer.num_devices))
        free = free_memory(device, trainer.num_devices)
        fit = images_that_fit(module.network, math.prod(sizes.largest()), autocast_dtype(trainer), free)
        # Equal on all ranks, and no more than the smallest share: SyncBatchNorm pairs up their forward passes.
        pieces = ranks.on_first(lambda: limits.accumulate_grad_batches or math.ceil(share / fit))
        pieces = min(pieces, batch_size // ranks.count)
        if device.type == "cuda":
            self._share_batch_statistics(module, share // pieces)

        batches = Batches(samples, spec, self.assigner, *self.pipelines, recipe.seed, pieces)
        sampler = StepSampler(len(samples), batch_size, sizes, recipe.seed, clock.progress, 0, ranks.rank, ranks.count)
        if self._worth_compiling(module, device, batch_size) if recipe.compile is None else recipe.compile:
            module.compiled = compiled(module.network, many_sizes=sizes.varies)
        return module, DetectionData(batches, sampler, self.val, workers)

    def _share_batch_statistics(self, module: DetectorModule, images_at_once: int) -> None:
        from timm.layers import convert_sync_batchnorm  # torch's own would drop the activations inside timm's norms

        wanted = self.limits.sync_batchnorm
        if module.ranks.count > 1 and (images_at_once < SYNC_BATCHNORM_BELOW if wanted is None else wanted):
            module.network = convert_sync_batchnorm(module.network)

    def _worth_compiling(self, module: DetectorModule, device: torch.device, batch_size: int) -> bool:
        images = (module.clock.total_steps or 0) * batch_size
        is_long = images >= COMPILE_FROM_IMAGES or (self.recipe.minutes or 0) >= COMPILE_FROM_MINUTES
        synced = any(isinstance(layer, torch.nn.SyncBatchNorm) for layer in module.network.modules())  # breaks graphs
        return device.type == "cuda" and is_long and not synced and can_compile_for_gpu()

    def _announce(self, trainer: Trainer, module: DetectorModule, data: DetectionData) -> None:
        clock, sampler, pieces = module.clock, data.sampler, data.batches.pieces
        lengths = [f"{round(clock.total_steps / clock.steps_per_epoch, 1):g} epochs"] if clock.total_steps else []
        lengths += [f"{self.recipe.minutes:g} minutes"] if self.recipe.minutes else []
        say(
            f"Training for {' or '.join(lengths)} at {sampler.sizes.height}x{sampler.sizes.width}, "
            f"in batches of {sampler.batch_size}{f' (accumulated over {pieces} passes)' * (pieces > 1)}, "
            f"at a rate of {self.optim.lr:.2g}, "
            f"on {sampler.ranks} x {trainer.strategy.root_device.type} ({trainer.precision})."
        )
        if clock.step:
            say(f"Carrying on after step {clock.step}, {clock.progress():.0%} of the way.")

    def _validate_best(self, trainer: Trainer, out: Path) -> Validation:
        """For a resumed run whose best weights came before the break."""
        network = load_network(out / BEST).to(trainer.strategy.root_device)
        detector = Detector.from_network(network, autocast_dtype(trainer))
        found = dict(detect(detector, self.val, range(len(self.val)), for_scoring(self.val)))
        return scored(self.val, [found], network.spec.classes)
