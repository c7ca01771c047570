"""How far a run has come. Every schedule reads this, so all of them follow steps or minutes alike."""

import math
import time
from dataclasses import dataclass, field


@dataclass
class Clock:
    steps_per_epoch: float
    total_steps: int | None = None
    budget: float | None = None  # seconds; with `total_steps` too, whichever ends first
    step: int = 0  # how many are done
    seconds: float = 0.0  # as agreed by all ranks after the last step
    reserve: float = 0.0  # seconds kept back for the last validation
    _origin: float = field(default=0.0, repr=False)

    def start(self) -> None:
        self._origin = time.monotonic() - self.seconds

    def now(self) -> float:
        return time.monotonic() - self._origin

    def progress(self, step: int | None = None) -> float:
        """From 0 to 1, now or at a step that is about to be loaded."""
        by_steps = (self.step if step is None else step) / self.total_steps if self.total_steps else 0
        by_time = self.seconds / max(self.budget - self.reserve, self.budget / 2) if self.budget else 0
        return min(max(by_steps, by_time), 1.0)

    @property
    def done(self) -> bool:
        return self.progress() == 1

    @property
    def epochs(self) -> float:
        return self.step / self.steps_per_epoch

    def just_passed(self, epochs: int) -> bool:
        """Whether the last step ended an epoch whose number is a multiple of `epochs`."""
        period = epochs * self.steps_per_epoch
        return math.floor(self.step / period) > math.floor((self.step - 1) / period)

    def state_dict(self) -> dict[str, float]:
        return {"step": self.step, "seconds": self.seconds}

    def load_state_dict(self, state: dict[str, float]) -> None:
        self.step, self.seconds = int(state["step"]), state["seconds"]
