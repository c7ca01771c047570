"""What `detector train` prints while it trains."""

import math
from datetime import timedelta
from typing import Any

from lightning.pytorch import Callback, Trainer
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

from detector.console import console, say
from detector.training.callbacks import History

SLOW_BATCHES = 2  # the first ones are left out of the speed
ESTIMATE_AFTER = 8  # batches
LINE_EVERY = 30  # seconds between two lines, where there is no terminal for a bar


class Status(Callback):
    """Announces the run, and shows one progress bar for all of it, unless the user has added one of Lightning's.

    Args:
        history: The source of the loss and the scores to show.
        minutes: The run's time budget, if it has one.
    """

    def __init__(self, history: History, minutes: float | None) -> None:
        self.history, self.minutes = history, minutes
        self.batches = 0
        self.timed_seconds = self.timed_pixels = 0.0
        self.last_batch_at = self.printed_at = 0.0
        columns = BarColumn(20), TaskProgressColumn(), TextColumn("{task.description}")
        is_shown = not console.quiet and (console.is_terminal or console.is_jupyter)
        self.bar = Progress(*columns, console=console, transient=True, refresh_per_second=2, disable=not is_shown)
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
        self.printed_at = module.progress.seconds
        if trainer.progress_bar_callback:
            self.bar.disable = True
        self.bar.start()

    def on_train_batch_end(self, trainer: Trainer, module: Any, outputs: Any, batch: Any, batch_idx: int) -> None:
        self.batches += 1
        if self.batches > SLOW_BATCHES:
            self.timed_seconds += module.progress.seconds - self.last_batch_at
            self.timed_pixels += math.prod(batch.micro_batches[0].images.shape[1:3])
        self.last_batch_at = module.progress.seconds
        if self.batches == ESTIMATE_AFTER and not self.minutes and math.isfinite(module.progress.total_steps):
            left = self._time_left(trainer, module)
            say(f"At this speed, training takes about {left} (h:mm:ss). Ctrl-C saves and stops.")
        if not self.bar.disable:
            done = module.progress.at(trainer.global_step)
            self.bar.update(self.task, completed=done, description=self._describe(trainer, module))
        elif module.progress.seconds - self.printed_at >= LINE_EVERY and not trainer.progress_bar_callback:
            self._print_line(trainer, module)

    def on_validation_end(self, trainer: Trainer, module: Any) -> None:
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
        """A step's time is taken to grow with its pixels, which the size schedule knows ahead."""
        progress, estimates = module.progress, []
        if self.minutes:
            estimates.append(60 * self.minutes - progress.seconds)
        if math.isfinite(progress.total_steps) and self.timed_pixels:
            batches = (progress.total_steps - trainer.global_step) * trainer.accumulate_grad_batches
            pixels = batches * module.data.sizes.mean_pixels(progress.at(trainer.global_step))
            estimates.append(pixels * self.timed_seconds / self.timed_pixels)
        return timedelta(seconds=round(max(min(estimates, default=0), 0)))
