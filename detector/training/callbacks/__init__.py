"""The callbacks of `detector train`; conf/callbacks/default.yaml lists them. Each also works in any other `Trainer`."""

from detector.training.callbacks.best_model import BestModel
from detector.training.callbacks.ema import EMA
from detector.training.callbacks.history import History
from detector.training.callbacks.last_checkpoint import LastCheckpoint, StopOnSignal
from detector.training.callbacks.time_budget import TimeBudget

__all__ = ["EMA", "BestModel", "History", "LastCheckpoint", "StopOnSignal", "TimeBudget"]
