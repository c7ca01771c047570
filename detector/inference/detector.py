"""The Python interface to a trained model."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from detector.inference.pipeline import detect_many
from detector.inference.postprocess import MAX_DET, NMS_IOU, Postprocess
from detector.inference.result import Result
from detector.inference.runtimes.base import Runtime
from detector.inference.sources import Picture, fail
from detector.model.spec import ModelSpec

if TYPE_CHECKING:
    import torch

    from detector.model.network import Network


class Detector:
    def __init__(self, spec: ModelSpec, runtime: Runtime) -> None:
        self.spec, self.runtime, self.classes = spec, runtime, spec.classes

    @classmethod
    def from_network(cls, network: Network, dtype: torch.dtype) -> Detector:
        from detector.inference.runtimes.pytorch import TorchRuntime

        return cls(network.spec, TorchRuntime(network, dtype))

    def predict(
        self, images: Iterable[Picture], conf: float | None = None, nms_iou: float = NMS_IOU, max_det: int = MAX_DET
    ) -> list[Result]:
        return list(self.stream(images, conf, nms_iou, max_det))

    def stream(
        self, images: Iterable[Picture], conf: float | None = None, nms_iou: float = NMS_IOU, max_det: int = MAX_DET
    ) -> Iterator[Result]:
        settings = Postprocess(self.spec.conf if conf is None else conf, nms_iou, max_det)
        return detect_many(images, self.spec, self.runtime, settings, fail)
