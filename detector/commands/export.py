"""Write a model for another runtime, and check what was written against it.

detector export weights=runs/train-1/best.ckpt out=model.onnx
detector export weights=runs/train-1/best.ckpt out=model.onnx nms=true conf=0.4
detector export weights=runs/train-1/best.ckpt out=model.onnx shape=[256,320]      (for OpenCV)
detector export weights=runs/train-1/best.ckpt out=model.xml int8=true data.root=my_photos
detector export weights=runs/train-1/best.ckpt format=ncnn fp16=true

weights     a checkpoint, Darknet .weights, or the name of a published model
format      onnx, openvino, ncnn, litert or darknet (default: the one that out names, or else onnx)
out         a .onnx, .xml, .param, .tflite or .weights file, or a new folder (default: runs/export-N)
shape       [height,width] fixes the input to one picture of that shape
size        the input size to record in the model (default: its own)
tile        the tile size to record in the model (default: its own)
nms         true adds NMS to an ONNX graph
conf        the lowest score that this NMS keeps; nms_iou and max_det also apply to it
fp16        true stores an ONNX, OpenVINO or ncnn model in half precision
int8        true quantises an ONNX or OpenVINO model
data.root   the data set whose training pictures calibrate int8
source      or else a folder or glob of pictures for that; they need no labels
"""

import random
from dataclasses import dataclass, replace
from pathlib import Path

from omegaconf import DictConfig

from detector.commands.config import typed
from detector.commands.loading import loading_options
from detector.commands.runs import command_line
from detector.console import say
from detector.datasets.reading import read_dataset
from detector.datasets.source import DataSource
from detector.datasets.splits import training_splits
from detector.errors import UserError
from detector.export.exporting import ExportOptions, FormatName, export
from detector.inference.postprocess import Postprocess
from detector.inference.sources import Source, warn_and_skip


@dataclass(frozen=True)
class ExportKeys:
    """The keys of conf/export.yaml that belong to this command alone."""

    format: FormatName | None
    out: Path | None
    shape: int | tuple[int, int] | None
    nms: bool
    fp16: bool
    int8: bool
    source: str | None


def run(cfg: DictConfig) -> None:
    """Export the model that `cfg` names, and print the result of the check."""
    keys, loading = typed(ExportKeys, cfg), loading_options(cfg)
    if keys.shape is not None and loading.size is not None:
        raise UserError("shape= also sets the input size. Give either shape= or size=.")
    nms = typed(Postprocess, cfg) if keys.nms else None
    options = ExportOptions(keys.out, keys.format, nms, keys.int8, keys.fp16, keys.shape)
    network = loading.network()
    source = _pictures(keys.source, typed(DataSource, cfg.data, "data"))
    # Only the first pictures are used, and files in the order of their names often show one scene after another.
    shuffled = replace(source, names=random.Random(0).sample(source.names, len(source.names)))
    exported = export(network, loading.adjusted(network.spec), options, shuffled.pictures(warn_and_skip))
    say(f"Checked against {loading.weights}: {exported.check}.")
    say(f"Wrote {exported.path}. Next:\n  {command_line('predict', f'weights={exported.path}', 'source=PICTURES')}")


def _pictures(source: str | None, data: DataSource) -> Source:
    if source:
        return Source.find(source)
    if data.root or data.given_splits:
        train = training_splits(read_dataset(data, ["train", "val"]), data)[0]
        return Source(train.paths.tolist())
    return Source([])
