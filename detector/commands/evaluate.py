"""Score a model, or another program's detections, and explain the errors.

  detector evaluate weights=runs/first/best.ckpt data.root=my_photos split=test
  detector evaluate weights=model.onnx data.root=my_photos
  detector evaluate detections=results/ data.root=VOCdevkit split=test out=scores

weights          a checkpoint, an exported model, or Darknet .weights
detections       in place of weights: a COCO results file, or a folder of VOC comp4_det_* files
data.root        a VOC, COCO or YOLO data set, as it lies on disk
split            train, val, trainval or test; by default test where the set has one, else val
out              where metrics.json, report.html and the detections go
size             the input size; by default the model's own
conf             the lowest score that counts; the model's own threshold never applies here
nms_iou          of two boxes of one class that overlap more, only the better is kept
max_det          the most boxes for an image
trainer.devices  how many devices share the images; by default every GPU
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from omegaconf import DictConfig

from detector.commands.config import typed
from detector.commands.loading import load_detector, loading_options
from detector.commands.processes import Devices, start_processes
from detector.console import console, say, warn
from detector.datasets.reading import read_dataset
from detector.datasets.records import Dataset, Detections, Records
from detector.datasets.source import DataSource
from detector.datasets.splits import labels_by_name, named_split
from detector.errors import UserError, some
from detector.files import new_folder, write_json

if TYPE_CHECKING:
    from detector.metrics.scores import Scores


@dataclass(frozen=True)
class Options:
    weights: Path | None
    detections: Path | None
    split: str | None
    out: Path | None
    conf: float
    nms_iou: float
    max_det: int | None


def run(cfg: DictConfig) -> None:
    options, source = typed(Options, cfg), typed(DataSource, cfg.data, "data")
    if (options.weights is None) == (options.detections is None):
        raise UserError(
            "Give one thing to score: a model with weights=, or another program's results with detections=."
        )
    source.keep_clear_of(options.out)
    dataset = read_dataset(source, [options.split] if options.split else None)
    split = options.split or ("test" if "test" in dataset.splits else "val")
    records = named_split(dataset, source, split)
    if records.ignore.all():
        raise UserError(f"The {split} split of {source.root} has no boxes to score against. Choose another split=.")
    say(f"Scoring {len(records):,} {split} images.")

    if options.detections:
        from detector.metrics.results import read_detections  # torchmetrics takes seconds to import
        from detector.metrics.scores import score

        detections = read_detections(options.detections, records, dataset)
        out, scores = new_folder(options.out, "evaluate"), score(records, detections, dataset.classes)
        _write(out, options.detections, split, dataset, records, detections, scores, {})
    else:
        _evaluate_model(cfg, options, split, dataset, records)


def _evaluate_model(cfg: DictConfig, options: Options, split: str, dataset: Dataset, records: Records) -> None:
    from rich.progress import track

    from detector.inference.scoring import detect, for_scoring, scored

    settings, file = for_scoring(records, options.conf, options.nms_iou, options.max_det), loading_options(cfg).file()
    devices = typed(Devices, cfg.trainer, "trainer")
    processes = start_processes(replace(devices, devices=1) if cfg.device else devices)
    out = processes.run_on_first(lambda: new_folder(options.out, "evaluate"))
    detector = load_detector(cfg, None if cfg.device else processes.device)
    labels = labels_by_name(detector.classes, dataset.classes)
    if unknown := [name for name in dataset.classes if name not in detector.classes]:
        warn(f"The model has no class {some(unknown)}; such boxes count as missed.")

    share = range(processes.rank, len(records), processes.count)
    stream = detect(detector, records, share, settings)
    shown = track(stream, "", len(share), console=console, transient=True, disable=not console.is_terminal)
    shares = processes.gather({index: _relabelled(found, labels, dataset.classes) for index, found in shown})
    if processes.rank == 0:
        used = {key: getattr(settings, key) for key in ("conf", "nms_iou", "max_det")} | {"size": detector.spec.size}
        _write(out, file, split, dataset, *scored(records, shares, dataset.classes), used)


def _relabelled(found: Detections, labels: np.ndarray, classes: tuple[str, ...]) -> Detections:
    known = labels[found.labels] >= 0
    return Detections(found.boxes[known], found.scores[known], labels[found.labels[known]], classes)


def _write(
    out: Path,
    scored: Path,
    split: str,
    dataset: Dataset,
    records: Records,
    detections: list[Detections],
    scores: Scores,
    settings: dict[str, Any],
) -> None:
    from detector.metrics.results import write_detections
    from detector.model.checkpoint import training_history
    from detector.report.page import write_report
    from detector.report.tables import summary_table

    console.print(summary_table(scores), soft_wrap=False)
    write_json(out / "metrics.json", scores.as_dict() | {"split": split, "images": len(records)} | settings, indent=1)
    write_detections(out, split, records, detections, dataset)
    write_report(out, f"{scored.name}: {split}", records, detections, dataset.classes, scores, training_history(scored))
    say(f"Scores and detections are in {out}; {out / 'report.html'} shows the errors.")
