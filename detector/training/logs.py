"""What a run tells its loggers and its user as it goes."""

import math
from datetime import timedelta
from typing import Any

import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

from detector.console import console, say
from detector.data.batches import Batch
from detector.data.sampler import SizeSchedule
from detector.errors import UserError
from detector.training.module import DetectorModule

ESTIMATE_AFTER = 8  # steps; the first ones are slow
LINE_EVERY = 30  # seconds between progress lines, where there is no terminal for a bar


class Logs(Callback):
    """Writes a row every `trainer.log_every_n_steps` and after each validation, and draws the progress bar."""

    def __init__(self, module: DetectorModule, sizes: SizeSchedule) -> None:
        self.module, self.sizes = module, sizes
        self.history: list[dict[str, float]] = []
        self.shown = {"loss": "-", "mAP": "-"}
        self.terms: list[torch.Tensor] = []
        self.lost = self.steps = 0
        self.pace: tuple[float, float] = (0, 0)  # seconds and pixels of the steps timed so far
        self.ticked_at = self.printed_at = 0.0
        self.bar = Progress(
            BarColumn(20),
            TaskProgressColumn(),
            TextColumn("{task.description}"),
            console=console,
            transient=True,
            refresh_per_second=2,
            disable=console.quiet or not (console.is_terminal or console.is_jupyter),
        )
        self.task = self.bar.add_task("starting", total=1)

    def on_train_start(self, *_: Any) -> None:
        self.bar.start()
        self.module.clock.start()

    def on_train_batch_end(self, trainer: Trainer, _: LightningModule, outputs: Any, batch: Batch, __: int) -> None:
        clock, (height, width) = self.module.clock, batch.pieces[0].images.shape[1:3]
        self.terms.append(outputs["terms"])
        self.lost += batch.lost
        self.steps += 1
        if self.steps > 2:
            self.pace = self.pace[0] + clock.seconds - self.ticked_at, self.pace[1] + height * width
        self.ticked_at = clock.seconds
        if self.steps == ESTIMATE_AFTER and not clock.budget:
            say(f"At this speed, training takes about {self._time_left()} (h:mm:ss). Ctrl-C saves and stops.")
        if clock.step % trainer.log_every_n_steps == 0 or clock.done or self.steps == 1:  # type: ignore[attr-defined]
            # The only place where the host waits for the device.
            *terms, lost = self.module.ranks.sum(*torch.stack(self.terms).mean(dim=0).tolist(), self.lost)
            self.terms, self.lost = [], 0
            if not math.isfinite(loss := sum(terms)):
                self.module.ranks.on_first(self._diverge)
            row = dict(zip(("box", "objectness", "class"), terms, strict=True))
            self._log({"loss": loss, **row, "lr": outputs["lr"], "size": max(height, width), "lost_boxes": lost})
            self.shown["loss"] = f"{loss:.3f}"
        if not self.bar.disable:
            self.bar.update(self.task, completed=clock.progress(), description=self._status())
        elif clock.seconds - self.printed_at >= LINE_EVERY:
            self._print_status()

    def on_validation_end(self, trainer: Trainer, _: LightningModule) -> None:
        if (validation := self.module.validation) and not trainer.sanity_checking:
            scores = validation.scores
            self._log({"map": scores.map, "map_50": scores.map_50, "voc07_map": scores.voc07_map})
            self.shown["mAP"] = f"{scores.map:.3f}  mAP50 {scores.map_50:.3f}"
            self._print_status()

    def on_train_end(self, *_: Any) -> None:
        self.bar.stop()

    def on_exception(self, *_: Any) -> None:
        self.bar.stop()

    def _log(self, values: dict[str, float]) -> None:
        clock = self.module.clock
        row = {"epoch": clock.epochs, "minutes": clock.now() / 60, **values}
        self.history.append({"step": clock.step, **row})
        for logger in self.module.trainer.loggers:
            logger.log_metrics(row, clock.step)
            if "map" in row or len(self.history) % 10 == 0:
                logger.save()

    def _diverge(self) -> None:
        raise diverged(self.module)

    def _print_status(self) -> None:
        self.printed_at = self.module.clock.seconds
        say(f"{self.module.clock.progress():4.0%}  {self._status()}")

    def _status(self) -> str:
        figures = "  ".join(f"{name} {value}" for name, value in self.shown.items())
        return f"epoch {self.module.clock.epochs:.1f}  {figures}  {self._time_left()} left"

    def _time_left(self) -> timedelta:
        clock, (seconds, pixels) = self.module.clock, self.pace
        left = [clock.budget - clock.now()] if clock.budget else []
        if clock.total_steps and pixels:
            left.append((clock.total_steps - clock.step) * self.sizes.mean_pixels(clock.progress()) * seconds / pixels)
        return timedelta(seconds=round(max(min(left, default=0), 0)))


def diverged(module: DetectorModule) -> UserError:
    return UserError(
        f"The loss is no longer finite at step {module.clock.step}; any checkpoint saved before is intact. "
        f"Try a lower rate, such as optim.lr={module.optim.lr / 4:g}, or trainer.precision=32."
    )
