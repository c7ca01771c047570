"""The detector as a `LightningModule`."""

from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any, Self

import msgspec
import torch
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.callbacks import StochasticWeightAveraging, Timer
from lightning.pytorch.strategies import DDPStrategy, SingleDeviceStrategy
from torch import Tensor, nn
from torch.optim import Optimizer

from detector.acceleration.callback import Acceleration
from detector.boxes.priors import Priors, cached_priors
from detector.data.batches import MicroBatch, TrainBatch
from detector.errors import DivergedError, UserError
from detector.hardware import best_device, keep_freed_memory, memory_format
from detector.loss import YoloLoss, named_terms, with_defaults
from detector.metrics.detection import DetectionScores
from detector.model.checkpoint import model_entries
from detector.model.folding import refolded_state
from detector.model.network import Network
from detector.model.spec import ModelSpec
from detector.model.trainable import backbone_names, training_copy
from detector.settings import checked, preset
from detector.training.callbacks import EMA, TimeBudget
from detector.training.choosing import trains_backbone
from detector.training.datamodule import DetectionDataModule
from detector.training.evaluation import EvaluationHooks
from detector.training.optim import MuonAdamW, lr_factors, parameter_groups
from detector.training.resuming import set_loop_counters
from detector.training.schedules import OptimConfig, Progress, Schedule
from detector.training.starting import Start, model_config, starting_network

MIN_POSITIVES = 8  # the loss is divided by at least this, so that a batch of backgrounds makes no huge step
SYNC_BATCHNORM_BELOW = 16  # images in one device's forward pass


class DetectorModule(EvaluationHooks):
    """Trains a YOLOv3 network. Make one with `for_data` or `load_from_checkpoint`.

    Args:
        network: The network to start from, or its spec as plain data, for random weights.
        optim: Any `optim.*` keys, such as `{"lr": 1e-3}`.
        loss: A module that is called like `YoloLoss`, or any `loss.*` keys.
        freeze: The number of backbone stages that are not trained, from 0 to 5.
        compile: Whether to train through `torch.compile`.
        cuda_graphs: Whether to replay each step as a CUDA graph, on an NVIDIA GPU.
        int8_vit: Whether a frozen ViT runs in int8 while a CPU trains. The saved weights stay exact.
        sync_batchnorm: By default it is on where each of several GPUs sees fewer than 16 images at once.

    Attributes:
        network: The weights that are trained. The BatchNorm of its frozen stages is folded into their convolutions.
        ema: A moving average of them. This is the model that is validated, and that `Detector.load` opens.
        progress: How far the run has come. The learning rates, input sizes and augmentation follow it.
    """

    def __init__(
        self,
        network: Network | Mapping[str, Any],
        *,
        optim: Mapping[str, Any] | None = None,
        loss: nn.Module | Mapping[str, Any] | None = None,
        freeze: int = 0,
        compile: bool = False,
        cuda_graphs: bool = True,
        int8_vit: bool = True,
        sync_batchnorm: bool | None = None,
    ) -> None:
        super().__init__()
        if not isinstance(network, Network):
            network = Network(msgspec.convert(network, ModelSpec))
        self.optim = checked(OptimConfig, preset("optim") | Start().optim() | dict(optim or {}), "optim")
        self.loss = loss if isinstance(loss, nn.Module) else YoloLoss(**with_defaults(loss or {}, network.spec.layers))
        loss_keys = asdict(self.loss.config) if isinstance(self.loss, YoloLoss) else None  # a checkpoint holds no code
        self.save_hyperparameters({"optim": asdict(self.optim), "loss": loss_keys, "freeze": freeze})
        self.compiles, self.cuda_graphs, self.sync_batchnorm = compile, cuda_graphs, sync_batchnorm
        self.int8_vit = int8_vit

        self.network = training_copy(network, freeze)
        # Only copies of it run, in eval mode. Left in train mode itself, it draws no warning from Lightning.
        self.ema = network.requires_grad_(False).train()
        self.metric = DetectionScores()
        self.progress = Progress()
        self.batches_done = 0  # those that an optimiser step has used, over all epochs
        self.data: Any = None  # the trainer's data module, while the trainer runs
        self.recorded_loss: Any = None  # `loss_of` as a CUDA graph, while `Acceleration` provides one
        self._backbone_names = backbone_names(network)
        self.backbone: dict[str, nn.Parameter] = {}  # during `fit`, its parameters that are held back until the thaw

    @classmethod
    def for_data(
        cls,
        data: DetectionDataModule,
        model: str | Mapping[str, Any] = "auto",
        *,
        weights: str | Path | None = None,
        cfg: str | Path | None = None,
        names: str | Path | None = None,
        optim: Mapping[str, Any] | None = None,
        freeze: int | None = None,
        device_type: str | None = None,
        **options: Any,
    ) -> Self:
        """Make a module with the classes of `data`, anchors that fit its boxes, and the recipe of `detector train`.

        Args:
            data: The data to train on.
            model: A name from conf/model/, or `model.*` keys that change the default model, such as `{"width": 128}`.
            weights: A checkpoint or Darknet weights to fine-tune, in place of `model`.
            cfg, names: Darknet's files, if they do not lie beside its weights.
            optim, freeze: As in the constructor. What is left out is chosen to suit the model.
            device_type: "cpu", "cuda" or "mps": where it will train, which those choices follow. By default, the best.
            options: The constructor's other arguments.
        """
        device_type = device_type or best_device().type
        convolutional = trains_backbone(freeze, optim or {})
        config, data.framing = model_config(model, data.dataset, data.framing, device_type, not weights, convolutional)
        network = starting_network(data.dataset, config, data.framing, weights, cfg, names)
        data.spec = network.spec
        start = Start.of(config, network.spec.backbone, fine_tuning=bool(weights))
        return cls(network, **start.completed(optim, freeze, device_type), **options)

    def forward(self, images: Tensor, warps: Tensor | None = None) -> Tensor:
        """Run the trained weights on [B, H, W, 3] uint8 RGB images, and return [B, priors, 5 + classes] logits."""
        return self.network(images, warps)

    # Setting up

    def configure_callbacks(self) -> list[Callback]:
        """Add the callbacks that the recipe needs, unless the trainer has them."""
        present = self.trainer.callbacks  # type: ignore[attr-defined]
        if any(isinstance(callback, StochasticWeightAveraging) for callback in present):
            raise UserError("StochasticWeightAveraging would spoil the EMA, which already averages the weights.")
        timers = [callback.time_remaining() for callback in present if isinstance(callback, Timer)]  # from `max_time`
        needed = TimeBudget(minutes=timers[0] / 60 if timers and timers[0] else None), EMA(), Acceleration()
        return [callback for callback in needed if not any(isinstance(other, type(callback)) for other in present)]

    def setup(self, stage: str) -> None:
        trainer, self.data = self.trainer, getattr(self.trainer, "datamodule", None)
        if not isinstance(trainer.strategy, SingleDeviceStrategy | DDPStrategy):
            raise UserError(f"{type(trainer.strategy).__name__} is not supported. Train on one device, or with DDP.")
        if stage != "fit":
            return
        if not isinstance(self.data, DetectionDataModule):
            raise UserError("Pass the data as trainer.fit(module, datamodule=DetectionDataModule(...)).")
        if trainer.overfit_batches:  # type: ignore[attr-defined]
            raise UserError("overfit_batches is not supported. Train on a few images with data.val_share=0 instead.")
        keep_freed_memory()
        self.progress = Progress()
        self.to(memory_format=memory_format(self.data.device))
        self.batches_done = trainer.fit_loop.total_batch_idx + 1
        # DDP and compiled code need the same parameters to get a gradient in every step.
        self.skips_frozen_backward = not (self.compiles or isinstance(trainer.strategy, DDPStrategy))
        self._release_backbone()  # in case an earlier `fit` failed before the thaw
        images_at_once = self.data.batch_size / trainer.world_size / self.data.micro_batches
        if syncs_batchnorm(self.sync_batchnorm, images_at_once, trainer):
            from timm.layers import convert_sync_batchnorm  # PyTorch's own drops the activation inside timm's norms

            self.network = convert_sync_batchnorm(self.network)

    def teardown(self, stage: str) -> None:
        self._release_backbone()
        self.data = None

    def configure_optimizers(self) -> Any:
        if any(isinstance(layer, nn.SyncBatchNorm) for layer in self.ema.modules()):
            raise UserError("Give sync_batchnorm=True to DetectorModule. The Trainer's would break timm's backbones.")
        parameters = [parameter for parameter in self.parameters() if parameter.requires_grad]
        trained = {name: weight for name, weight in self.network.named_parameters() if weight.requires_grad}
        self.backbone = {name: trained[name] for name in self._backbone_names & trained.keys()}
        hidden = {conv.weight for conv in self.network.modules() if isinstance(conv, nn.Conv2d)}
        hidden -= {*self.backbone.values(), *(head.weight for head in self.network.heads())}
        for_muon = {weight for weight in hidden if self.optim.muon and weight.shape[1] > 1}  # not the depthwise ones
        factors = lr_factors(self.network, self.optim.layer_decay)
        groups = parameter_groups(parameters, {*self.backbone.values()}, for_muon, self.optim.weight_decay, factors)
        optimizer = MuonAdamW(groups, torch.bfloat16 if self.trainer.precision == "bf16-mixed" else torch.float32)
        self.trainer.fit_loop.setup_data()  # this counts the batches of an epoch
        self.progress.plan(self.trainer, steps_done=0, batches_done=0)
        schedule = Schedule(optimizer, self.optim, self._now)
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}

    def _now(self) -> tuple[int, float]:
        return self.global_step, self.progress.at(self.global_step)

    def _release_backbone(self) -> None:
        while self.backbone:
            self.backbone.popitem()[1].requires_grad_()

    # One training step, in the order in which Lightning calls the hooks

    def on_train_batch_start(self, batch: TrainBatch, batch_idx: int) -> None:
        self.progress.plan(self.trainer, self.global_step, self.batches_done)  # accumulation may have been changed
        if batch_idx % self.trainer.accumulate_grad_batches == 0:
            self.trainer.optimizers[0].zero_grad()
        # Dropout is seeded by the batch, so that a resumed run draws what an unbroken one would.
        seed = hash((self.data.seed, self.trainer.fit_loop.total_batch_idx, self.global_rank))
        (torch.cuda if self.device.type == "cuda" else torch.default_generator).manual_seed(seed)
        # Before its thaw, the backbone needs no backward pass. Where it gets one, its gradients are thrown away.
        self._thawed = self.optim.backbone_lr(*self._now()) > 0
        if self.skips_frozen_backward:
            for parameter in self.backbone.values():
                parameter.requires_grad_(self._thawed)

    def training_step(self, batch: TrainBatch, batch_idx: int) -> dict[str, Any]:
        """Return the loss of this rank's shard, divided by the number of positives on all ranks."""
        positives, lost_boxes = self._summed_over_ranks(batch.counts)
        # DDP averages the ranks' gradients, and multiplying by their number turns that into the sum.
        factor = self.trainer.world_size / positives.clamp(min=MIN_POSITIVES)
        _, height, width, _ = batch.micro_batches[0].images.shape
        priors = cached_priors(self.ema.spec.scales, height, width, self.device)
        total = torch.zeros((), device=self.device)
        for micro_batch in batch.micro_batches:
            loss, terms = (self.recorded_loss or self.loss_of)(micro_batch, priors, factor)
            total = total + torch.stack(list(terms.values()))
            # Lightning runs the last backward pass. Running the others here frees their memory, and DDP does not
            # sync in them, because it starts to watch the gradients only once `training_step` has returned.
            if micro_batch is not batch.micro_batches[-1]:
                with torch.autocast(self.device.type, enabled=False):
                    self.trainer.strategy.backward(loss / self.trainer.accumulate_grad_batches, None)

        total = self._summed_over_ranks(total) / self.trainer.world_size
        logged = dict(zip(terms, total, strict=True)) | {"loss": total.sum()}
        self.log_dict(logged, prog_bar=self.device.type == "cpu")  # a progress bar would wait for a GPU in every step
        return {"loss": loss, "logged": logged, "lost_boxes": lost_boxes}  # `loss` is the last micro-batch's alone

    def loss_of(self, micro_batch: MicroBatch, priors: Priors, factor: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        """Run the network and the loss. Return the loss times `factor`, and its terms by name, without gradients."""
        _, height, width, _ = micro_batch.images.shape
        logits = self(micro_batch.images) if micro_batch.warps is None else self(micro_batch.images, micro_batch.warps)
        with torch.autocast(self.device.type, enabled=False):
            terms = named_terms(self.loss(logits, priors, micro_batch.targets, height * width))
        values = torch.stack(list(terms.values())) * factor
        return values.sum(), dict(zip(terms, values.detach(), strict=True))

    def optimizer_zero_grad(self, *args: Any) -> None:
        """Do nothing. Lightning calls this after `training_step`, and would lose the earlier micro-batches."""

    def on_before_optimizer_step(self, optimizer: Optimizer) -> None:
        if not self._thawed:
            for parameter in self.backbone.values():
                parameter.grad = None

    def configure_gradient_clipping(
        self, optimizer: Optimizer, gradient_clip_val: float | None = None, gradient_clip_algorithm: str | None = None
    ) -> None:
        """Unscale fp16's gradients, and clip. Lightning itself refuses to clip for a fused optimiser."""
        if not gradient_clip_val:
            return
        plugin = self.trainer.precision_plugin
        if scaler := getattr(plugin, "scaler", None):
            scaler.unscale_(optimizer)
        clip = plugin.clip_grad_by_value if gradient_clip_algorithm == "value" else plugin.clip_grad_by_norm
        clip(optimizer, gradient_clip_val)

    def optimizer_step(self, *args: Any, **kwargs: Any) -> None:
        super().optimizer_step(*args, **kwargs)
        self.batches_done = self.trainer.fit_loop.total_batch_idx + 1

    def _summed_over_ranks(self, tensor: Tensor) -> Tensor:
        """Sum on the device. `strategy.reduce` would also make the host wait, at a barrier."""
        if self.trainer.world_size > 1:
            torch.distributed.all_reduce(tensor := tensor.clone())
        return tensor

    # Checkpoints

    def require_finite_weights(self) -> None:
        """Raise a `DivergedError` if a weight is NaN or infinite. It must never replace a good checkpoint."""
        sums = [tensor.sum() for tensor in self.network.state_dict().values() if tensor.is_floating_point()]
        if not torch.stack(sums).isfinite().all():
            raise DivergedError(self.global_step, self.optim.lr)

    def constructor_arguments(self) -> dict[str, Any]:
        """Return what `load_from_checkpoint` needs to build this module again, as plain data."""
        return {**self.hparams, "network": msgspec.to_builtins(self.ema.spec)}

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """Add the entries that `Detector.load` reads, and the position in the training data."""
        self.require_finite_weights()
        checkpoint.update(model_entries(self.ema), batches_done=self.batches_done)
        checkpoint["batch_size"] = getattr(self.trainer.datamodule, "batch_size", None)  # type: ignore[attr-defined]
        checkpoint["hyper_parameters"] = self.constructor_arguments()

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.ema.spec = msgspec.convert(checkpoint["spec"], ModelSpec)
        saved = checkpoint.get("state_dict", {})
        # best.ckpt has only the EMA weights, and release 0.1.0 folded some backbones in other places.
        if saved.keys() != self.state_dict().keys():
            self.ema.load_state_dict(checkpoint["weights"])
            trained = {key.removeprefix("network."): saved[key] for key in saved if key.startswith("network.")}
            self.network.load_state_dict(refolded_state(trained or checkpoint["weights"], self.ema, self.network))
            checkpoint["state_dict"] = self.state_dict() | {key: saved[key] for key in saved if key.startswith("loss.")}
        if self.data is None:  # no trainer is running
            return
        self.data.setup(self.trainer.state.fn or "fit")  # again, for the checkpoint's classes, anchors and size
        if self.trainer.state.fn == "fit" and "batches_done" in checkpoint:
            if checkpoint["batches_done"] and (size := checkpoint.get("batch_size")) not in (
                None,
                self.data.batch_size,
            ):
                raise UserError(f"A resumed run keeps its batch_size={size}. To change it, use for_data(weights=...).")
            self.batches_done = checkpoint["batches_done"]
            self.trainer.fit_loop.setup_data()  # this counts the batches of an epoch
            set_loop_counters(checkpoint, int(self.trainer.num_training_batches))


def syncs_batchnorm(wanted: bool | None, images_at_once: float, trainer: Trainer) -> bool:
    """Return whether the ranks pool their BatchNorm statistics, which only several GPUs can."""
    if trainer.world_size == 1 or trainer.strategy.root_device.type != "cuda":
        return False
    return images_at_once < SYNC_BATCHNORM_BELOW if wanted is None else wanted
