"""Train, evaluate and ship YOLOv3 object detectors."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from detector.assign.max_iou import MaxIoUAssigner
    from detector.commands.train import train
    from detector.data.augment.crops import IoUConstrainedCrop
    from detector.errors import UserError
    from detector.inference.detector import Detector
    from detector.teaching import teach
    from detector.training.datamodule import DetectionDataModule
    from detector.training.module import DetectorModule

# These libraries call home on import unless told otherwise.
os.environ.setdefault("NO_ALBUMENTATIONS_UPDATE", "1")
os.environ.setdefault("OPENVINO_TELEMETRY_OPTOUT", "1")
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")

__all__ = [
    "DetectionDataModule",
    "Detector",
    "DetectorModule",
    "IoUConstrainedCrop",
    "MaxIoUAssigner",
    "UserError",
    "teach",
    "train",
]
_HOMES = {
    "DetectionDataModule": "training.datamodule",
    "Detector": "inference.detector",
    "DetectorModule": "training.module",
    "IoUConstrainedCrop": "data.augment.crops",
    "MaxIoUAssigner": "assign.max_iou",
    "UserError": "errors",
    "teach": "teaching",
    "train": "commands.train",
}


def __getattr__(name: str) -> Any:
    """Import on first use, so that predicting does not wait for Lightning, nor reading labels for torch."""
    if name not in _HOMES:
        raise AttributeError(f"module 'detector' has no attribute {name!r}")
    return getattr(import_module(f"detector.{_HOMES[name]}"), name)
