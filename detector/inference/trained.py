"""What `train()` returns."""

import json
from pathlib import Path
from typing import Any, Self

from detector.files import BEST, METRICS
from detector.inference.detector import Detector


class TrainedDetector(Detector):
    """The best model of a finished run.

    Attributes:
        folder: The run's folder.
        scores: The content of its metrics.json, such as `scores["map"]`. These are validation scores.
    """

    folder: Path
    scores: dict[str, Any]

    @classmethod
    def of_run(cls, folder: Path) -> Self:
        detector: Any = cls.load(folder / BEST)
        detector.folder, detector.scores = folder, json.loads((folder / METRICS).read_bytes())
        return detector
