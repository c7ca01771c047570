"""Score a model, or another program's detections, explain the errors, and list the labels that look wrong.

  detector evaluate weights=runs/first
  detector evaluate weights=model.onnx data.root=my_photos split=test
  detector evaluate weights=runs/first split=train
  detector evaluate detections=results/ data.root=VOCdevkit split=test out=scores

weights          a run's folder, a checkpoint, an exported model, or Darknet .weights
detections       in place of weights: a COCO results file, a predictions.json, or a folder of VOC comp4_det_* files
data.root        a data set, as it lies on disk; by default the one that the run was trained on
split            train, val, trainval or test; by default test where the set has one, else val
out              where metrics.json, report.html, suspects.csv and the detections go
size             the input size; by default the model's own
conf             the lowest score that counts towards AP; the model's own threshold does not limit it
nms_iou          of two boxes of one class that overlap by more, only the better is kept
max_det          the most boxes for an image
trainer.devices  how many devices divide the images among them; by default a GPU for each 2,500 images
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from omegaconf import DictConfig

from detector.commands.config import typed
from detector.commands.loading import load_detector, loading_options
from detector.commands.processes import Devices, Processes, start_evaluating
from detector.console import console, say, warn
from detector.datasets.source import DataSource
from detector.datasets.splits.evaluating import ScoredSplit, completed_from_run, split_to_score
from detector.datasets.splits.recording import overlap_with_training
from detector.datasets.splits.settings import run_folder_of
from detector.errors import UserError
from detector.files import METRICS, new_folder, write_json

if TYPE_CHECKING:
    from detector.inference.scoring import Validation


@dataclass(frozen=True)
class Options:
    """The keys of conf/evaluate.yaml that are neither about the data nor about loading the model."""

    weights: Path | None
    detections: Path | None
    split: str | None
    out: Path | None
    conf: float | None
    nms_iou: float | None
    max_det: int | None


def run(cfg: DictConfig) -> None:
    """Carry out `detector evaluate`."""
    devices = typed(Devices, cfg.trainer, "trainer")
    with devices.processes() as processes:
        _evaluate(cfg, replace(devices, devices=1) if cfg.device else devices, processes)


def _evaluate(cfg: DictConfig, devices: Devices, processes: Processes) -> None:
    options = typed(Options, cfg)
    if (options.weights is None) == (options.detections is None):
        raise UserError(
            "Give one thing to score: a model with weights=, or another program's results with detections=."
        )
    run_folder = run_folder_of(loading_options(cfg).file()) if options.weights else None
    source = completed_from_run(typed(DataSource, cfg.data, "data"), run_folder)
    source.keep_clear_of(options.out)
    split = split_to_score(source, options.split, run_folder)
    if options.detections:
        _score_file(options.detections, options.out, split)
    else:
        device = start_evaluating(processes, devices, len(split.records))
        _score_model(cfg, options, split, run_folder, processes, device)


def _score_file(path: Path, out: Path | None, split: ScoredSplit) -> None:
    # These import torch, which takes seconds. A mistake in the data should not have to wait for that.
    from detector.inference.scoring import scored
    from detector.metrics.results import read_detections

    detections = read_detections(path, split.records, split.dataset)
    out = new_folder(out, "evaluate")
    _write(out, path, split, scored(split.records, [dict(enumerate(detections))], split.dataset.classes), {}, None)


def _score_model(
    cfg: DictConfig,
    options: Options,
    split: ScoredSplit,
    run_folder: Path | None,
    processes: Processes,
    device: str | None,
) -> None:
    from rich.progress import track

    from detector.inference.scoring import detect_classes, for_scoring, scored

    records, classes = split.records, split.dataset.classes
    settings = for_scoring(records, options.conf, options.nms_iou, options.max_det)
    processes.require_same_images(records)
    out = processes.run_on_first(lambda: new_folder(options.out, "evaluate"))
    detector = load_detector(cfg, None if cfg.device else device)

    shard = range(processes.rank, len(records), processes.count)
    stream = detect_classes(detector, records, shard, settings, classes)
    found = dict(track(stream, "", len(shard), console=console, transient=True, disable=not console.is_terminal))
    shards = processes.gather(found)
    if processes.rank == 0:
        result = scored(records, shards, classes, max(detector.spec.conf, options.conf or 0))
        used = {key: getattr(settings, key) for key in ("conf", "nms_iou", "max_det")} | {"size": detector.spec.size}
        _write(out, loading_options(cfg).file(), split, result, used, run_folder)


def _write(
    out: Path, subject: Path, split: ScoredSplit, result: Validation, settings: dict[str, Any], run_folder: Path | None
) -> None:
    """Print the scores of `subject`, which is a model or a results file, and write every file."""
    from detector.metrics.results import write_detections
    from detector.model.checkpoint import training_history
    from detector.report.page import write_report
    from detector.report.tables import summary_table

    records, detections, scores = result
    console.print(summary_table(scores), soft_wrap=False)
    facts: dict[str, Any] = {"split": split.name, "images": len(records)}
    if overlap := overlap_with_training(run_folder, records) if run_folder else None:
        facts |= {"trained_on": int(overlap.copies.sum()), "near_copies": int(overlap.near_copies.sum())}
        if warning := overlap.describe(split.name):
            warn(warning)
    write_json(out / METRICS, scores.as_dict() | facts | settings, indent=1)
    write_detections(out, split.name, records, detections, split.dataset)
    title, history = f"{subject.name}: {split.name}", training_history(subject)
    write_report(out, title, records, detections, split.dataset.classes, scores, history, overlap)
    say(f"The results are in {out}. report.html shows the errors, and suspects.csv lists labels that look wrong.")
