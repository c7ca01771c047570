"""One training step, and one validation."""

import sys
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any, NamedTuple

import torch
from lightning.pytorch import LightningModule
from lightning.pytorch.strategies import DDPStrategy
from torch import Tensor, nn
from torch.optim import Optimizer

from detector.boxes.priors import cached_priors
from detector.data.batches import Batch, Piece
from detector.datasets.records import Detections, Records
from detector.errors import UserError
from detector.inference.detector import Detector
from detector.inference.scoring import Validation, detect, for_scoring, scored
from detector.loss import YoloLoss
from detector.model.finetune import freeze
from detector.model.folding import folded
from detector.model.network import Network
from detector.training.clock import Clock
from detector.training.optim import Average, OptimConfig, make_optimizers
from detector.training.ranks import Ranks
from detector.training.trainer import autocast_dtype


class StepSettings(NamedTuple):
    frozen_stages: int
    seed: int
    clip: float | None  # the largest norm of the gradients
    validate_every: int  # epochs
    val_batches: float  # the size of the validation split


class DetectorModule(LightningModule):
    """Trains `network`, and validates and saves `average.network`."""

    def __init__(
        self,
        network: Network,
        loss: YoloLoss,
        optim: OptimConfig,
        clock: Clock,
        ranks: Ranks,
        val: Records,
        settings: StepSettings,
    ) -> None:
        super().__init__()
        self.automatic_optimization = False  # the loss is normalised over all pieces and ranks before any backward
        self.loss, self.optim, self.settings = loss, optim, settings
        self.clock, self.ranks, self.val = clock, ranks, val
        freeze(network.to(memory_format=torch.channels_last), 5)
        self.backbone = {name for name, parameter in network.named_parameters() if not parameter.requires_grad}
        freeze(network.requires_grad_(), settings.frozen_stages)
        self.network = folded(network, only=_is_frozen).train()
        for norm in self.network.modules():
            if isinstance(norm, nn.BatchNorm2d) and _is_frozen(norm):  # one that could not be folded
                norm.eval()
        self.average = Average(network, optim.ema_share)
        self.compiled: Callable[[Tensor], Tensor] | None = None  # `network`, if the job compiles it
        self.signal = 0  # the number of a signal that asks this rank to stop
        self.stop_signal = 0  # the same, once all ranks know of it
        self.validation: Validation | None = None  # the latest; only the first rank has it
        self._validated = False
        self._found: dict[int, Detections] = {}

    def configure_optimizers(self) -> list[Optimizer]:
        self.average.network.to(self.device)
        dtype = torch.bfloat16 if autocast_dtype(self.trainer) == torch.bfloat16 else torch.float32
        return make_optimizers(self.network, self.backbone, self.optim, dtype)

    def training_step(self, batch: Batch | UserError, index: int) -> dict[str, Any]:
        if isinstance(batch, UserError):
            raise batch
        clock, ranks = self.clock, self.ranks
        self._seed_dropout()
        rate = self._set_rates()
        [positives] = ranks.sum(sum(len(piece.targets.positives.prior) for piece in batch.pieces))
        terms = torch.zeros(3, device=self.device)
        for piece in batch.pieces:
            with nullcontext() if piece is batch.pieces[-1] else self._without_sync():
                share = self._loss(piece) / max(positives, 8)  # a few backgrounds alone must not make a huge step
                with torch.autocast(self.device.type, enabled=False):
                    self.manual_backward(share.sum() * ranks.count)  # DDP divides by the ranks again
            terms += share.detach()

        with torch.autocast(self.device.type, enabled=False):
            self._descend()

        if index == 0:  # starting workers, choosing kernels and compiling are start-up, which the clock leaves out
            clock.start()
        clock.step += 1
        clock.seconds, signals, signalled = ranks.sum(clock.now() * ranks.is_first, self.signal, self.signal > 0)
        self.stop_signal = round(signals / max(signalled, 1))
        if not self._validated:  # a guess until one has been timed: a validation image costs about half a training one
            clock.reserve = self.settings.val_batches * clock.seconds / clock.step / 2 + 1
        self.average.update(self.network, clock.step, last=clock.done)
        due = clock.just_passed(self.settings.validate_every) and clock.progress() < 0.9
        self.trainer.val_check_batch = 1 if due else sys.maxsize
        self.trainer.should_stop = clock.done  # Lightning then validates once more
        return {"terms": terms, "lr": rate}

    def _set_rates(self) -> float:
        """Returns the neck's."""
        when = self.clock.step, self.clock.progress()
        rate, factor = self.optim.rate(*when), self.optim.backbone_factor(*when)
        # A waiting backbone needs no backward pass. But DDP and a compiled graph want the same gradients at every step.
        may_skip = not (self.compiled or isinstance(self.trainer.strategy, DDPStrategy))
        for group in (group for optimizer in self.trainer.optimizers for group in optimizer.param_groups):
            group["lr"] = rate * factor if group["backbone"] else rate
            if group["backbone"] and may_skip:
                for parameter in group["params"]:
                    parameter.requires_grad_(factor > 0)
        return rate

    def _descend(self) -> None:
        """Lightning's own `step` would update fp16's loss scale between one optimiser and the next."""
        scaler = getattr(self.trainer.precision_plugin, "scaler", None) or torch.GradScaler(enabled=False)
        if self.settings.clip:
            for optimizer in self.trainer.optimizers:
                scaler.unscale_(optimizer)
            for parameter in self.network.parameters() if scaler.is_enabled() else ():
                if parameter.grad is not None:  # one optimiser's overflow must not reach the other through the norm
                    parameter.grad.nan_to_num_(0, 0, 0)
            nn.utils.clip_grad_norm_(self.network.parameters(), self.settings.clip)
        for optimizer in self.trainer.optimizers:
            scaler.step(optimizer)
            optimizer.zero_grad()
        scaler.update()

    def _loss(self, piece: Piece) -> Tensor:
        """[3] box, objectness and class terms, summed over the piece."""
        _, height, width, _ = piece.images.shape
        logits = (self.compiled or self.network)(piece.images)
        priors = cached_priors(self.network.spec.scales, height, width, self.device)
        with torch.autocast(self.device.type, enabled=False):
            return torch.stack(self.loss(logits, priors, piece.targets, height * width))

    def _without_sync(self) -> Any:
        strategy = self.trainer.strategy
        return strategy.block_backward_sync() if isinstance(strategy, DDPStrategy) else nullcontext()

    def _seed_dropout(self) -> None:
        """By the step, so that a resumed run draws what an unbroken one would."""
        seed = hash((self.settings.seed, self.clock.step, self.ranks.rank))
        (torch.cuda if self.device.type == "cuda" else torch.default_generator).manual_seed(seed)

    def on_validation_start(self) -> None:
        self._began = self.clock.now()
        # Validation images come in too many shapes for cuDNN to try its kernels on each.
        self._benchmark, torch.backends.cudnn.benchmark = torch.backends.cudnn.benchmark, False
        if self.ranks.count > 1:  # each rank has its own BatchNorm statistics, and the first rank's are saved
            for buffer in self.average.network.buffers():
                if buffer.device == self.device and buffer.is_floating_point():
                    torch.distributed.broadcast(buffer, 0)
        self._detector = Detector.from_network(self.average.network, autocast_dtype(self.trainer))

    def validation_step(self, indices: list[int], _: int) -> None:
        if self.signal and not self.clock.done:
            return
        with torch.autocast(self.device.type, enabled=False):
            self._found.update(detect(self._detector, self.val, indices, for_scoring(self.val)))

    def on_validation_epoch_end(self) -> None:
        shares, self._found = self.ranks.gather(self._found), {}
        del self._detector
        torch.backends.cudnn.benchmark = self._benchmark
        [cut_short] = self.ranks.sum(self.signal and not self.clock.done)
        complete = self.ranks.is_first and not cut_short
        self.validation = scored(self.val, shares, self.network.spec.classes) if complete else None
        if not self.clock.done:
            self._validated = True
            [self.clock.reserve] = self.ranks.sum((self.clock.now() - self._began) * self.ranks.is_first)


def _is_frozen(norm: nn.BatchNorm2d) -> bool:
    return not norm.weight.requires_grad
