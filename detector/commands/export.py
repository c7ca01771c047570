"""Write a model as ONNX, OpenVINO or Darknet files, and check them against it.

detector export weights=runs/train-1/best.ckpt out=model.onnx
detector export weights=runs/train-1/best.ckpt out=model.onnx nms=true conf=0.4
detector export weights=runs/train-1/best.ckpt format=openvino int8=true data.root=my_photos
detector export weights=runs/train-1/best.ckpt out=model.weights

weights     a checkpoint, or Darknet .weights
format      onnx, openvino or darknet (default: the one that out names, or else onnx)
out         a .onnx, .xml or .weights file, or a new folder (default: runs/export-N)
size        the input size to record in the model (default: its own)
tile        the tile size to record in the model (default: its own)
nms         true adds NMS to an ONNX graph
conf        the lowest score that this NMS keeps; nms_iou and max_det go with it
int8        true quantises an OpenVINO model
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
from detector.export.exporting import Format, export
from detector.inference.postprocess import Postprocess
from detector.inference.sources import Source, warn_and_skip


@dataclass(frozen=True)
class Job:
    format: Format | None
    out: Path | None
    nms: bool
    int8: bool
    source: str | None


def run(cfg: DictConfig) -> None:
    job, options, settings = typed(Job, cfg), loading_options(cfg), typed(Postprocess, cfg)
    network = options.network()
    source = _pictures(job, typed(DataSource, cfg.data, "data"))
    shuffled = replace(source, names=random.Random(0).sample(source.names, len(source.names)))  # files sort by scene
    inside = settings if job.nms else None
    spec = options.adjusted(network.spec)
    exported = export(network, spec, job.out, job.format, inside, job.int8, shuffled.pictures(warn_and_skip))
    say(f"Checked against {options.weights}: {exported.check}.")
    say(f"Wrote {exported.path}. Next:\n  {command_line('predict', f'weights={exported.path}', 'source=PICTURES')}")


def _pictures(job: Job, data: DataSource) -> Source:
    if job.source:
        return Source.find(job.source)
    if data.root or data.given_splits:
        return Source(training_splits(read_dataset(data, ["train", "val"]), data)[0].paths.tolist())
    return Source([])
