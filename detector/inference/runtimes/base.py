"""The interface that every runtime offers to the prediction pipeline."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from pathlib import Path
from typing import Literal

import numpy as np

from detector.inference.postprocess import Candidates
from detector.model.spec import not_finite

Precision = Literal["auto", "fp32", "bf16", "fp16"]
# The names of an exported graph's tensors. Any NMS inside it is never used, so that the caller's thresholds hold.
INPUT, OUTPUTS = "images", ["boxes", "scores"]


class Runtime(ABC):
    """A network that is ready to run in one library, on one device."""

    name: str  # the library, the device and the precision, as shown to users
    batch = 1  # the best number of images for one call
    streams = 1  # the best number of threads to call it at the same time

    @abstractmethod
    def __call__(self, images: np.ndarray, conf: float) -> list[Candidates]:
        """Return each image's boxes and scores before NMS. Several threads may call this at once.

        Args:
            images: [B, H, W, 3] uint8 RGB. Both sides are multiples of 32.
            conf: the runtime may leave out the priors that have no score above this.
        """

    def for_many(self) -> "Runtime":
        """Return the same model, set up for throughput instead of latency."""
        return self


def require_finite(constants: Iterable[np.ndarray], path: Path) -> None:
    """Refuse the export at `path` if its constants hold NaN or infinity. A lone infinity may be a padding value."""
    for array in constants:
        if array.dtype.kind == "f" and array.size > 1 and not np.isfinite(array).all():
            raise not_finite(path)
