"""What `detector train` prints while it trains."""

import math
from datetime import timedelta
from statistics import fmean
from time import monotonic
from typing import Any

import numpy as np
from lightning.pytorch import Callback, Trainer
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

from detector.commands.assembly.estimate import Pace, thaw_factor
from detector.console import console, say
from detector.training.callbacks import History

ESTIMATE_AFTER_BATCHES, ESTIMATE_AFTER_SECONDS = 8, 3  # of steady training
REFRESHES = 2  # of the bar, each second
LINE_EVERY = 30  # seconds between two lines, where there is no terminal for a bar


class Status(Callback):
    """Announces the run, and shows one progress bar for all of it, unless the user has added one of Lightning's.

    Args:
        history: The source of the loss and the scores to show.
        minutes: The run's time budget, if it has one.
    """

    def __init__(self, history: History, minutes: float | None) -> None:
        self.history, self.minutes = history, minutes
        self.pace = Pace()
        self.is_estimated = False
        self.printed_at = self.drawn_at = 0.0
        columns = BarColumn(20), TaskProgressColumn(), TextColumn("{task.description}")
        is_shown = not console.quiet and (console.is_terminal or console.is_jupyter)
        self.bar = Progress(
            *columns, console=console, transient=True, refresh_per_second=REFRESHES, disable=not is_shown
        )
        self.task = self.bar.add_task("starting", total=1)

    def on_train_start(self, trainer: Trainer, module: Any) -> None:
        data, lengths = module.data, []
        self.steps_per_epoch = math.ceil(trainer.num_training_batches / trainer.accumulate_grad_batches)
        if math.isfinite(module.progress.total_steps):
            lengths.append(f"{round(module.progress.total_steps / self.steps_per_epoch, 1):g} epochs")
        if self.minutes:
            lengths.append(f"{self.minutes:g} minutes")
        split = f" (in {data.micro_batches} micro-batches)" if data.micro_batches > 1 else ""
        say(
            f"Training for {' or '.join(lengths) or 'as long as it takes'} at {data.sizes.height}x{data.sizes.width}, "
            f"in batches of {data.batch_size}{split}, at a learning rate of {module.optim.lr:.2g}, "
            f"on {trainer.world_size} x {data.device.type} ({trainer.precision})."
        )
        if trainer.global_step:
            done = module.progress.at(trainer.global_step)
            say(f"Carrying on after step {trainer.global_step}, {done:.0%} of the way.")
        self.printed_at, self.last_batch_at = module.progress.seconds, monotonic()
        will_thaw = module.skips_frozen_backward and not self._is_thawed(module, trainer.global_step)
        is_counted = math.isfinite(module.progress.total_steps)
        self.thaw_factor = thaw_factor(module.network, module.backbone) if will_thaw and is_counted else 1.0
        if trainer.progress_bar_callback:
            self.bar.disable = True
        self.bar.start()

    def on_train_batch_start(self, *args: Any) -> None:
        self.passes_began = self.passes_ended = monotonic()

    def on_after_backward(self, *args: Any) -> None:
        self.passes_ended = monotonic()

    def on_train_batch_end(self, trainer: Trainer, module: Any, outputs: Any, batch: Any, batch_idx: int) -> None:
        seconds, self.last_batch_at = monotonic() - self.last_batch_at, monotonic()
        # The passes grow with the input, and the rest hardly does. A GPU runs behind the host, which hides that split.
        growing = self.passes_ended - self.passes_began if module.device.type == "cpu" else seconds
        pixels = math.prod(batch.micro_batches[0].images.shape[1:3])
        self.pace.add(self._work(module, trainer.global_step - 1, pixels), seconds - growing, growing)
        is_steady = (
            len(self.pace.recent) >= ESTIMATE_AFTER_BATCHES and self.pace.steady_seconds >= ESTIMATE_AFTER_SECONDS
        )
        if is_steady and not (self.is_estimated or self.minutes) and math.isfinite(module.progress.total_steps):
            self.is_estimated = True
            left = self._time_left(trainer, module)
            say(f"At this speed, training takes about {left} (h:mm:ss). Ctrl-C saves and stops.")
        if not self.bar.disable and monotonic() - self.drawn_at >= 1 / REFRESHES:
            self.drawn_at = monotonic()
            done = module.progress.at(trainer.global_step)
            self.bar.update(self.task, completed=done, description=self._describe(trainer, module))
        has_bar = trainer.progress_bar_callback or not self.bar.disable
        if not has_bar and module.progress.seconds - self.printed_at >= LINE_EVERY:
            self._print_line(trainer, module)

    def on_validation_end(self, trainer: Trainer, module: Any) -> None:
        self.last_batch_at = monotonic()
        if not trainer.sanity_checking:
            self._print_line(trainer, module)

    def on_train_end(self, *args: Any) -> None:
        self._close_bar()

    def on_exception(self, *args: Any) -> None:
        self._close_bar()

    def _close_bar(self) -> None:
        if not self.bar.disable:
            self.bar.stop()

    def _print_line(self, trainer: Trainer, module: Any) -> None:
        self.printed_at = module.progress.seconds
        say(f"{module.progress.at(trainer.global_step):4.0%}  {self._describe(trainer, module)}")

    def _describe(self, trainer: Trainer, module: Any) -> str:
        def latest(key: str) -> str:
            return next((f"{row[key]:.3f}" for row in reversed(self.history.rows) if key in row), "-")

        epochs, left = trainer.global_step / self.steps_per_epoch, self._time_left(trainer, module)
        return f"epoch {epochs:.1f}  loss {latest('loss')}  mAP {latest('map')}  mAP50 {latest('map_50')}  {left} left"

    def _time_left(self, trainer: Trainer, module: Any) -> timedelta:
        progress, seconds = module.progress, math.inf
        if math.isfinite(progress.total_steps):
            steps = np.linspace(trainer.global_step, progress.total_steps, 20)
            work = [self._work(module, step, module.data.sizes.mean_pixels(progress.at(step))) for step in steps]
            batches = (progress.total_steps - trainer.global_step) * trainer.accumulate_grad_batches
            seconds = self.pace.seconds_for(batches, fmean(work))
        if self.minutes:
            seconds = min(seconds, 60 * self.minutes - progress.seconds)
        return timedelta(seconds=round(max(seconds, 0)) if math.isfinite(seconds) else 0)

    def _work(self, module: Any, step: float, pixels: float) -> float:
        return pixels * self.thaw_factor if self._is_thawed(module, step) else pixels

    @staticmethod
    def _is_thawed(module: Any, step: float) -> bool:
        return module.optim.backbone_lr(step, module.progress.at(step)) > 0
