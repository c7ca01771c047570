"""What the pipeline asks of a runtime."""

from abc import ABC, abstractmethod
from typing import Literal

import numpy as np

from detector.inference.postprocess import Candidates

Precision = Literal["auto", "fp32", "bf16", "fp16"]
OUTPUTS = ["boxes", "scores"]  # of an exported graph. Its own NMS is never used, so the caller's thresholds hold.


class Runtime(ABC):
    name: str  # for people: the library, the device and the precision
    batch = 1  # the most views that it wants in one call
    lanes = 1  # the number of threads that should call it at once

    @abstractmethod
    def __call__(self, images: np.ndarray, conf: float) -> list[Candidates]:
        """Run on [B, H, W, 3] uint8 RGB. Any thread may call."""

    def for_many(self) -> "Runtime":
        """The same model, set up for the most pictures a second rather than the shortest wait for one."""
        return self
