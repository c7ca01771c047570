"""The Python interface to a trained model."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from importlib import import_module
from itertools import chain, islice
from os import PathLike
from os.path import expanduser
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from detector.errors import UserError, nearest
from detector.inference.loading import Loaded, Loading, RuntimeName, load
from detector.inference.pipeline import detect_each, detect_many
from detector.inference.postprocess import MAX_DET, NMS_IOU, Postprocess
from detector.inference.result import Result
from detector.inference.runtimes.base import Precision
from detector.inference.sources import OnError, Picture, Source, fail, listed, warn_and_skip
from detector.model.spec import height_and_width

if TYPE_CHECKING:
    import torch

    from detector.datasets.source import DataSource
    from detector.export.exporting import Exported, FormatName
    from detector.metrics.scores import Scores
    from detector.model.network import Network

Pictures = Picture | Iterable[Picture] | Source | int
MANY = 32  # from this many pictures on, the runtime works on several at once, which changes no answer


class Detector:
    """Finds objects in pictures and videos. Make one with `Detector.load`; threads may share it.

    >>> [found] = Detector.load("best.ckpt").predict(["dog.jpg"])
    >>> found.boxes, found.scores, found.names
    """

    def __init__(self, loaded: Loaded) -> None:
        self.spec, self.runtime, self._network = loaded
        self._file: Path | None = None  # `evaluate` looks beside it for the run that trained the model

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
        """Read a model into memory and choose its runtime. Neither changes afterwards.

        Args:
            path: a checkpoint, a run's folder, an export, or Darknet weights.
            cfg: Darknet's .cfg file, if it does not lie beside the weights.
            names: Darknet's .names file, likewise.
            size: the long side of the network's input in pixels, or its height and width. None is the model's own.
            letterbox: whether to keep the aspect ratio and pad, or else stretch. None is the model's own.
            tile: cut pictures into squares of this many pixels first, or 0 for none. None is the model's own.
            runtime: the library that runs the network. "auto" takes the fastest.
            device: cpu, cuda, cuda:N or mps. None takes the best there is.
            precision: fp32, bf16 or fp16. "auto" takes the fastest that the hardware has.
        """
        weights = Path(expanduser(path))
        cfg, names = (Path(expanduser(file)) if file else None for file in (cfg, names))
        sides = (size[0], size[-1]) if isinstance(size, Sequence) else size
        place = None if device is None else str(device)
        options = Loading(weights, cfg, names, sides, letterbox, tile, runtime, place, precision)
        detector = cls(load(options))
        detector._file = options.file().absolute()
        return detector

    @classmethod
    def from_network(cls, network: Network, dtype: torch.dtype) -> Detector:
        """Run a copy of a network's present weights in PyTorch, on the network's device and in `dtype`."""
        from detector.inference.runtimes.pytorch import TorchRuntime

        return cls(Loaded(network.spec, TorchRuntime(network, dtype), lambda: network))

    @property
    def classes(self) -> tuple[str, ...]:
        """The class names, in the order of the results' `labels`."""
        return self.spec.classes

    @property
    def file(self) -> Path | None:
        """The file that the model was loaded from, if any."""
        return self._file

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
        *,
        classes: str | Iterable[str] | None = None,
        track: bool = False,
        every: int = 1,
        bgr: bool = False,
    ) -> list[Result]:
        """Return one result for each picture or frame, in order.

        Args:
            images: paths, the bytes of image files, [H, W, 3] arrays or PIL images, or one of them; or a folder, a
                glob or a video.
            conf: the lowest score to report. None is the model's own.
            nms_iou: of two boxes of one class that overlap more, only the better is kept.
            max_det: the most boxes for a picture, or for each of its tiles.
            multi_label: whether a box may come with several classes. By default only if `conf` is below 0.05.
            classes: report only the classes with these names.
            track: give each object in a video an id, in `Result.tracks`. Pictures that you pass yourself are taken
                as the frames of one video.
            every: read only one frame in so many from each video.
            bgr: whether arrays are in OpenCV's channel order instead of RGB.
        """
        results = self.stream(
            images, conf, nms_iou, max_det, multi_label, classes=classes, track=track, every=every, bgr=bgr
        )
        return list(results)

    def stream(
        self,
        images: Pictures,
        conf: float | None = None,
        nms_iou: float = NMS_IOU,
        max_det: int = MAX_DET,
        multi_label: bool | None = None,
        on_error: OnError = fail,
        *,
        classes: str | Iterable[str] | None = None,
        track: bool = False,
        every: int = 1,
        bgr: bool = False,
    ) -> Iterator[Result]:
        """Yield the results of `predict` one by one, in constant memory.

        `images` may also be a camera's number or a stream's address. Its frames are dropped if they come too fast.

        Args:
            on_error: gets the error of each unreadable file, which is then skipped. By default the error is raised.
        """
        settings = Postprocess(self.spec.conf if conf is None else conf, nms_iou, max_det, multi_label)
        wanted = None if classes is None else self._labels_of(classes)
        if wanted is not None and not self.spec.tile:  # the other classes' boxes must not use up max_det
            settings = replace(settings, max_det=max(max_det, MAX_DET))
        source = _source(images, every)
        pictures, count = (source.pictures(on_error), source.length) if source else listed(images, bgr)  # type: ignore[arg-type]

        if count == 1 or (source and source.live):
            results = detect_each(pictures, self.spec, self.runtime, settings, on_error)
        else:
            runtime = self.runtime.for_many() if count is None or count >= MANY else self.runtime
            results = detect_many(pictures, self.spec, runtime, settings, on_error)
        if wanted is not None:
            limit = None if self.spec.tile else max_det
            results = (result[np.flatnonzero(np.isin(result.labels, wanted))[:limit]] for result in results)
        return _tracked(results, one_video=source is None) if track else results

    def evaluate(self, data: str | PathLike[str] | DataSource | None = None, split: str | None = None) -> Scores:
        """Score the model on labelled images as `detector evaluate` does, without writing any file.

        Args:
            data: a data set's folder, or a `DataSource`. None is the set that the model's run was trained on.
            split: train, val, trainval or test. None is test where the set has one, or else val.
        """
        from detector.inference.scoring import evaluate

        return evaluate(self, self._file, data, split)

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

        source = _source(images)
        pictures = source.pictures(warn_and_skip) if source else listed(images)[0]  # type: ignore[arg-type]
        inside = Postprocess() if nms is True else nms or None
        out = Path(expanduser(out)) if out else None
        sides = tuple(shape) if isinstance(shape, Sequence) else shape
        return export(self._network(), self.spec, ExportOptions(out, format, inside, int8, fp16, sides), pictures)

    def _labels_of(self, classes: str | Iterable[str]) -> list[int]:
        names = [classes] if isinstance(classes, str) else list(map(str, classes))
        if not names:
            raise UserError("classes is empty, so nothing would be reported. Name a class, or leave it out for all.")
        for name in names:
            if name not in self.classes:
                raise UserError(f"The model has no class {name}. {nearest(name, self.classes)}")
        return [label for label, name in enumerate(self.classes) if name in names]

    def __repr__(self) -> str:
        return f"<Detector: {len(self.classes)} classes at size {self.spec.size}; {self.runtime.name}>"


def _tracked(results: Iterator[Result], one_video: bool) -> Iterator[Result]:
    """Track objects. Importing the tracker takes half a second, so the model compiles and starts meanwhile."""
    with ThreadPoolExecutor(1) as pool:
        tracking = pool.submit(import_module, "detector.inference.tracking")
        first = list(islice(results, 1))
    yield from tracking.result().tracked(chain(first, results), one_video)


def _source(images: Pictures, every: int = 1) -> Source | None:
    """Return the files, camera or stream that `images` names, or None if the caller passes the pictures."""
    if isinstance(images, str | Path | int):
        return Source.find(images, every)
    if every != 1:
        raise UserError("every= is for a video, a camera or a stream. Leave out the unwanted pictures yourself.")
    return images if isinstance(images, Source) else None
