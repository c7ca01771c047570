"""Train a detector on a folder of labelled photos.

  detector train data.root=my_photos
  detector train data.root=my_photos minutes=10 out=runs/first
  detector train resume=runs/first
  detector train +experiment=voc data.root=VOCdevkit trainer.devices=8
  detector train -m data.root=my_photos minutes=5 optim.lr=1e-3,3e-3 out=runs/sweep

data.root        a VOC, COCO or YOLO data set, as it lies on disk
minutes, epochs  how long to train; by default, what suits the size of the data
out              the run's folder; by default a new one under runs/
size             the long side of the input (416), or [height,width]
model            resnet18, resnet34, resnet50, convnext_tiny, mobilenetv2, mobilenetv3, yolov3, yolov3_spp, yolov3_tiny
weights          a checkpoint or Darknet .weights to fine-tune
batch_size       the total over all devices
optim.lr         the learning rate
trainer.devices  how many devices; by default every GPU
resume           a run's folder to carry on in
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING

from filelock import FileLock, Timeout
from omegaconf import DictConfig

from detector.commands import runs
from detector.commands.config import compose, plain, typed
from detector.console import console, say
from detector.datasets.reading import read_dataset
from detector.datasets.source import DataSource
from detector.datasets.splits import record_splits, recorded_splits, training_splits
from detector.errors import UserError
from detector.files import BEST, LAST, write_json

if TYPE_CHECKING:
    from detector.inference.detector import Detector
    from detector.inference.scoring import Validation

MULTIRUN = {"-m", "--multirun"}


def train(*arguments: str) -> Detector:
    """Run `detector train` with these `key=value` arguments, and return the best model."""
    from detector.inference.detector import Detector

    return Detector.load(run(_config(arguments), interactive=True) / BEST)


def run_arguments(arguments: Sequence[str]) -> None:
    if MULTIRUN & {*arguments}:
        from detector.commands.sweep import sweep

        sweep([argument for argument in arguments if argument not in MULTIRUN])
    else:
        run(_config(arguments))


def run(cfg: DictConfig, interactive: bool = False) -> Path:
    """Train, and return the run's folder. `interactive` says that this process's command line is not the job's."""
    earlier = runs.unfinished_run(cfg)
    source = typed(DataSource, cfg.data, "data")
    source.keep_clear_of(cfg.out)
    dataset = read_dataset(source)
    # A run that failed before its first checkpoint has learnt nothing, and may start again on other images.
    recorded = recorded_splits(earlier, dataset, source) if earlier and any(earlier.glob("*.ckpt")) else None
    splits = recorded or training_splits(dataset, source)
    say(
        f"{len(splits[0]):,} images to train on and {len(splits[1]):,} to validate on; classes: {len(dataset.classes)}."
    )

    # These take seconds to import, which a mistake in the data should not have to wait for.
    from detector.commands.jobs import make_job
    from detector.commands.loggers import make_loggers
    from detector.model.checkpoint import read_checkpoint
    from detector.training.recipe import LoopLimits
    from detector.training.trainer import join_ranks, make_trainer

    last = earlier / LAST if earlier and (earlier / LAST).exists() else None
    own = {field.name for field in fields(LoopLimits)}
    trainer = make_trainer({key: value for key, value in plain(cfg.trainer).items() if key not in own})
    if interactive and trainer.world_size > 1:
        runs.write_config(cfg, out := runs.claim_folder(cfg))
        if runs.run_apart(out)[0]:
            raise UserError(f"Training in {out} did not finish; its output says why.")
        return out
    job = make_job(cfg, dataset, *splits, last)
    ranks = join_ranks(trainer)
    out = ranks.on_first(lambda: runs.claim_folder(cfg))
    lock = FileLock(out / ".lock", blocking=False)
    try:
        ranks.on_first(lambda: _begin(cfg, out, lock))
        ranks.on_first(lambda: record_splits(out, *splits))
        trainer.loggers = make_loggers(cfg, out) if ranks.is_first else []
        resume = runs.command_line("train", f"resume={out}")
        if result := job.run(trainer, ranks, out, resume, read_checkpoint(last)["training"] if last else {}):
            _finish(out, *result, source, has_test="test" in dataset.splits)
    finally:
        lock.release()
    return out


def _config(arguments: Sequence[str]) -> DictConfig:
    cfg = compose("train", arguments)
    return runs.with_absolute_paths(runs.resumed(cfg, arguments) if cfg.resume else cfg)


def _begin(cfg: DictConfig, out: Path, lock: FileLock) -> None:
    try:
        lock.acquire()
    except Timeout:
        raise UserError(f"Another process is training in {out}. Stop it, or choose another out=.") from None
    runs.write_config(cfg, out)


def _finish(
    out: Path, best: Validation, history: Sequence[dict[str, float]], source: DataSource, has_test: bool
) -> None:
    from detector.report.page import write_report
    from detector.report.tables import summary_table

    classes, weights = best.detections[0].classes, f"weights={out / BEST}"
    console.print(summary_table(best.scores), soft_wrap=False)
    write_report(out, f"{out.name}: validation", best.records, best.detections, classes, best.scores, history)
    write_json(out / runs.METRICS, best.scores.as_dict(), indent=1)
    say(f"These are validation scores. The model is {out / BEST}; {out / 'report.html'} shows its errors. Next:")
    say(f"  {runs.command_line('predict', weights, f'source={best.records.paths[0]}')}")
    if has_test:
        given = {key: value for key, value in vars(source).items() if value != getattr(DataSource, key)}
        data = (f"data.{key}={value}" for key, value in given.items() if key != "download" or not source.root)
        say(f"  {runs.command_line('evaluate', weights, *data, 'split=test')}")
