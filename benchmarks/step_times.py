"""A Lightning callback for the benchmarks, which writes when each training step ended."""

import json
import time
from pathlib import Path

import torch
from lightning.pytorch import Callback


class StepTimes(Callback):
    """Writes rows of seconds, input height and whether the backbone trains. It waits for a GPU every `every` steps."""

    def __init__(self, path: str, every: int = 1) -> None:
        self.path, self.every, self.rows = Path(path), every, []

    def on_train_start(self, trainer, module) -> None:
        self.began = time.perf_counter()

    def on_train_batch_end(self, trainer, module, outputs, batch, batch_idx) -> None:
        if trainer.global_step % self.every == 0:
            torch.get_device_module(module.device).synchronize()
        is_thawed = module.optim.backbone_lr(trainer.global_step, module.progress.at(trainer.global_step)) > 0
        self.rows.append((time.perf_counter() - self.began, batch.micro_batches[0].images.shape[1], is_thawed))

    def on_train_end(self, trainer, module) -> None:
        self.path.write_text(json.dumps(self.rows))
