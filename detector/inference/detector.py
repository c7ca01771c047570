"""The Python interface to a trained model."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from detector.inference.loading import Loaded, Loading, RuntimeName, load
from detector.inference.pipeline import detect_each, detect_many
from detector.inference.postprocess import MAX_DET, NMS_IOU, Postprocess
from detector.inference.result import Result
from detector.inference.runtimes.base import Precision
from detector.inference.sources import OnError, Picture, Source, fail, listed, warn_and_skip
from detector.model.spec import height_and_width

if TYPE_CHECKING:
    import torch

    from detector.export.exporting import Exported, FormatName
    from detector.model.network import Network

Pictures = Picture | Iterable[Picture] | Source | int
MANY = 32  # from this many pictures on, the time that a faster set-up takes is won back


class Detector:
    """Finds objects in pictures.

    >>> [found] = Detector.load("best.ckpt").predict(["dog.jpg"])
    >>> found.boxes, found.scores, found.names
    """

    def __init__(self, loaded: Loaded) -> None:
        self.spec, self.runtime, self._network = loaded

    @classmethod
    def load(
        cls,
        path: str | PathLike[str],
        *,
        cfg: str | Path | None = None,
        names: str | Path | None = None,
        size: int | Sequence[int] | None = None,
        letterbox: bool | None = None,
        tile: int | None = None,
        runtime: RuntimeName = "auto",
        device: str | torch.device | None = None,
        precision: Precision = "auto",
    ) -> Detector:
        """Open a checkpoint, an ONNX or OpenVINO export, or Darknet weights. None is the model's own setting.

        Args:
            cfg, names: Darknet's files, if they do not lie beside the weights.
            size: the long side of the network's input, or its height and width.
            letterbox: keep the aspect ratio and pad, or else stretch.
            tile: cut pictures into squares of this many pixels first; 0 for none.
        """
        weights = Path(path).expanduser()
        cfg, names = (Path(file).expanduser() if file else None for file in (cfg, names))
        sides = (size[0], size[-1]) if isinstance(size, Sequence) else size
        place = None if device is None else str(device)
        return cls(load(Loading(weights, cfg, names, sides, letterbox, tile, runtime, place, precision)))

    @classmethod
    def from_network(cls, network: Network, dtype: torch.dtype) -> Detector:
        """Run a network's present weights on its own device, in `dtype`, with no set-up and no change to it."""
        from detector.inference.runtimes.pytorch import TorchRuntime

        return cls(Loaded(network.spec, TorchRuntime(network, dtype), lambda: network))

    @property
    def classes(self) -> tuple[str, ...]:
        return self.spec.classes

    def optimise(self) -> Detector:
        """Compile the model now, as a server would before its first request. No answer changes by it."""
        self.predict(np.zeros((*height_and_width(self.spec.size), 3), np.uint8))
        return self

    def predict(
        self,
        images: Pictures,
        conf: float | None = None,
        nms_iou: float = NMS_IOU,
        max_det: int = MAX_DET,
        multi_label: bool | None = None,
    ) -> list[Result]:
        """One result for each picture or frame, in order.

        Args:
            images: paths, RGB arrays or PIL images, or one of them; or a folder, a glob or a video.
            conf: the lowest score to report. None is the model's own.
            nms_iou: of two boxes of one class that overlap more, only the better is kept.
            max_det: the most boxes for a picture, or for each of its tiles.
            multi_label: whether a box may come with several classes. By default only if `conf` is below 0.05.
        """
        return list(self.stream(images, conf, nms_iou, max_det, multi_label))

    def stream(
        self,
        images: Pictures,
        conf: float | None = None,
        nms_iou: float = NMS_IOU,
        max_det: int = MAX_DET,
        multi_label: bool | None = None,
        on_error: OnError = fail,
    ) -> Iterator[Result]:
        """`predict`, lazily and in constant memory. It also takes a camera's number or a stream's address.

        Args:
            on_error: gets the error of each unreadable file, which is then skipped. By default it is raised.
        """
        settings = Postprocess(self.spec.conf if conf is None else conf, nms_iou, max_det, multi_label)
        pictures, count, live = _opened(images, on_error)
        many = count is None or count >= MANY
        if live or count == 1:
            return detect_each(pictures, self.spec, self.runtime, settings, on_error)
        return detect_many(pictures, self.spec, self.runtime.for_many() if many else self.runtime, settings, on_error)

    def export(
        self,
        out: str | Path | None = None,
        format: FormatName | None = None,
        *,
        nms: bool | Postprocess = False,
        int8: bool = False,
        fp16: bool = False,
        shape: int | Sequence[int] | None = None,
        images: Pictures = (),
    ) -> Exported:
        """Write the model with this detector's size, letterbox and tile, and check it against its source.

        Args:
            out: a .onnx, .xml, .param, .tflite or .weights file, or a folder. By default a new folder under runs/.
            format: onnx, openvino, ncnn, litert or darknet. By default the one that `out` names, or else onnx.
            nms: add NMS to an ONNX graph, with the default thresholds or with these.
            int8: quantise an ONNX or OpenVINO model, calibrated on `images`.
            fp16: store the weights of an ONNX, OpenVINO or ncnn model in half precision.
            shape: fix the input to one picture of this height and width, as OpenCV 4 needs.
            images: pictures like those that the model will see. The check uses them too.
        """
        from detector.export.exporting import ExportOptions, export

        pictures = _opened(images, warn_and_skip)[0]
        inside = Postprocess() if nms is True else nms or None
        out = Path(out).expanduser() if out else None
        sides = tuple(shape) if isinstance(shape, Sequence) else shape
        return export(self._network(), self.spec, ExportOptions(out, format, inside, int8, fp16, sides), pictures)

    def __repr__(self) -> str:
        return f"<Detector: {len(self.classes)} classes at size {self.spec.size}; {self.runtime.name}>"


def _opened(images: Pictures, on_error: OnError) -> tuple[Iterable[Picture], int | None, bool]:
    """The pictures, their number if it is known, and whether they are being taken as we go."""
    if isinstance(images, str | Path | int):
        images = Source.find(images)
    if isinstance(images, Source):
        return images.pictures(on_error), images.length, images.live
    return *listed(images), False
