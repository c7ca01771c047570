"""Train a detector on a folder of labelled photos.

  detector train data.root=my_photos
  detector train data.root=my_photos minutes=10 out=runs/first
  detector train resume=runs/first
  detector train data.root=my_photos teacher=runs/first unlabelled=new_photos model=resnet18
  detector train +experiment=voc data.root=VOCdevkit trainer.devices=8
  detector train -m data.root=my_photos minutes=5 optim.lr=1e-3,3e-3 out=runs/sweep

data.root        a labelled data set as it lies on disk, or several as [a,b]
minutes, epochs  how long to train; by default, what suits the size of the data
out              the run's folder; by default a new one under runs/
size             the long side of the input (416), or [height,width]; by default, what suits the boxes
model            auto (the default), dinov2_small, dinov2_base, resnet18_aligned, resnet18, resnet34, resnet50,
                 convnext_tiny, mobilenetv2, mobilenetv3, yolov3, yolov3_spp, yolov3_tiny
weights          a checkpoint or Darknet .weights to fine-tune
teacher          a larger model's run, which labels photos for this one to learn from
unlabelled       those photos: a folder, a list of them, or several as [a,b]
batch_size       the total over all devices
optim.lr         the learning rate
trainer.devices  how many devices; by default as many GPUs as make the run faster
resume           a run's folder to carry on in
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from omegaconf import DictConfig

from detector.commands import runs
from detector.commands.config import compose, literal, typed
from detector.commands.processes import Devices, Processes
from detector.commands.processes.copies import bring_to_first_machine, readable_everywhere
from detector.commands.saved_config import chosen_values, write_config
from detector.commands.teaching import RunImages, Teaching
from detector.console import console, say, warn
from detector.datasets.reading import read_dataset
from detector.datasets.records import Dataset, Records
from detector.datasets.source import DataSource
from detector.datasets.splits import recorded_splits, training_splits
from detector.errors import UserError
from detector.files import BEST, LAST, METRICS, write_json
from detector.hardware import return_freed_memory

if TYPE_CHECKING:
    import torch
    from lightning.pytorch import Trainer

    from detector.inference.scoring import Validation
    from detector.inference.trained import TrainedDetector

MULTIRUN = {"-m", "--multirun"}
TIMED_PICTURES = 3


def train(*arguments: str) -> TrainedDetector:
    """Run `detector train` with these `key=value` arguments.

    Returns:
        The best model. Its `folder` is the run's, and its `scores` are those of metrics.json.
    """
    from detector.inference.trained import TrainedDetector

    return TrainedDetector.of_run(run(arguments, from_python=True))


def run_arguments(arguments: Sequence[str]) -> None:
    """Run the command line: one run, or a sweep."""
    if MULTIRUN & {*arguments}:
        from detector.commands.sweep import sweep

        sweep([argument for argument in arguments if argument not in MULTIRUN])
    else:
        run(arguments)


def run(arguments: Sequence[str], from_python: bool = False) -> Path:
    """Read the data, train, and return the run's folder. With several devices, every rank runs this function.

    The first rank takes all decisions, and it alone writes. So the others need not see its folder.
    """
    own = compose("train", arguments)
    with typed(Devices, own.trainer, "trainer").processes() as processes:
        cfg = _config(own, arguments, processes)
        folder = processes.run_on_first(lambda: runs.unfinished_run(cfg))
        with readable_everywhere(processes, folder) as stopped_run:
            teaching = Teaching.of(cfg)
            images = teaching.images(_read_data(cfg, stopped_run), stopped_run, processes)
            dataset = images.dataset
            resume_from = stopped_run / LAST if stopped_run and (stopped_run / LAST).exists() else None

            # Lightning takes seconds to import, which a mistake in the data should not have to wait for.
            from detector.commands.assembly.scaling import scaled_to_devices
            from detector.commands.assembly.trainer import placement, quiet_lightning

            with quiet_lightning():
                scaled_cfg = scaled_to_devices(cfg, dataset, resume_from.parent if resume_from else None, processes)
                probe = placement(scaled_cfg)
                if from_python and probe.world_size > processes.count:
                    # Lightning would run the caller's script again for each rank.
                    return _train_apart(cfg, images, stopped_run)
                processes.require_same_images(dataset.splits["train"], dataset.splits["val"])
                return _fit(cfg, scaled_cfg, images, probe, resume_from, processes)


def _fit(
    user_cfg: DictConfig,
    cfg: DictConfig,
    images: RunImages,
    probe: Trainer,
    resume_from: Path | None,
    processes: Processes,
) -> Path:
    """Build the parts of a Lightning run, and fit.

    Args:
        user_cfg: The config as the user gave it.
        cfg: The same, with the devices and with what rules chose when a resumed run began.
        probe: A bare trainer on those devices. It never runs, and only tells the device, the rank and their number.
        resume_from: The checkpoint to resume from, if any.
    """
    from lightning.pytorch.callbacks import LambdaCallback

    from detector.commands.assembly import parts
    from detector.commands.assembly.length import Length
    from detector.commands.assembly.loggers import open_loggers
    from detector.commands.assembly.recording import RecordConfig
    from detector.commands.assembly.status import Status
    from detector.commands.assembly.trainer import explained_failures, make_trainer
    from detector.training.callbacks import BestModel, History

    data = parts.make_datamodule(cfg, images.dataset)
    device = probe.strategy.root_device
    module = parts.make_module(cfg, data, resume_from, device.type)
    data.repeats = data.repeats_for(module.network, device)
    length = Length.of(cfg, data, probe.world_size, parts.is_pretrained(cfg))
    data.batch_size = length.batch_size
    module.compiles = parts.should_compile(cfg, module, length, probe)

    with ExitStack() as stack:
        out = processes.run_on_first(lambda: stack.enter_context(runs.working_in(user_cfg)))
        user_cfg.out = cfg.out = literal(str(out))
        if probe.is_global_zero:
            images.record(out)
        callbacks = parts.make_callbacks(cfg)
        history, best = parts.find(History, callbacks), parts.find(BestModel, callbacks)
        is_monitored = any(getattr(callback, "monitor", None) for callback in callbacks)
        validate_every = length.epochs_between_validations(is_monitored, device.type == "cuda")
        callbacks += [RecordConfig(user_cfg, cfg, length, validate_every), Status(history, cfg.minutes)]
        callbacks.insert(0, LambdaCallback(setup=lambda *args, **kwargs: processes.join()))
        with open_loggers(cfg, probe.is_global_zero) as loggers:
            trainer = make_trainer(cfg, probe, length.trainer_arguments(validate_every), callbacks, loggers)
            resume_command = runs.command_line("train", f"resume={out}")
            with processes.started_by_trainer(probe.num_devices), explained_failures(trainer, data, resume_command):
                trainer.fit(module, datamodule=data, ckpt_path=resume_from)
        if trainer.is_global_zero:
            assert best.validation is not None
            return_freed_memory()
            _report(out, best.validation, history.rows)
            _say_speed(out, best.validation.records, device)
            _suggest_commands(out, images.dataset)
    return processes.run_on_first(lambda: out)  # the other ranks wait here until the run's files are whole


def _config(own: DictConfig, arguments: Sequence[str], processes: Processes) -> DictConfig:
    """Return the run's config, which is that of the first rank. `own` is what this rank's arguments compose to."""
    folder = runs.folder_to_resume(own) if own.resume else runs.wanted_folder(runs.with_absolute_paths(own))
    bring_to_first_machine(processes, folder)
    cfg = processes.run_on_first(lambda: runs.with_absolute_paths(runs.resumed(own, arguments) if own.resume else own))
    return runs.with_own_paths(cfg, own) if processes.layout.node > 0 else cfg


def _train_apart(cfg: DictConfig, images: RunImages, stopped_run: Path | None) -> Path:
    out = runs.claim_folder(cfg)
    write_config(cfg, out, chosen_values(stopped_run))
    if images.labels:  # so that the other process does not label again
        with runs.locked(out):
            images.record(out)
    status, _ = runs.run_apart(out)
    if status:
        raise UserError(f"Training in {out} did not finish; its output says why.")
    return out


def _read_data(cfg: DictConfig, stopped_run: Path | None) -> Dataset:
    """Return the data set, with the images to train and to validate on as its "train" and "val" splits."""
    source = typed(DataSource, cfg.data, "data")
    source.keep_clear_of(cfg.out)
    dataset = read_dataset(source)
    # A run that failed before its first checkpoint has learnt nothing, and may start again on other images.
    recorded = (
        recorded_splits(stopped_run, dataset, source) if stopped_run and any(stopped_run.glob("*.ckpt")) else None
    )
    train, val = recorded or training_splits(dataset, source)
    say(f"{len(train):,} images to train on and {len(val):,} to validate on; classes: {len(dataset.classes)}.")
    return replace(dataset, splits=dataset.splits | {"train": train, "val": val})


def _report(out: Path, best: Validation, history: Sequence[dict[str, float]]) -> None:
    from detector.inference.scoring import scored
    from detector.report.page import write_report
    from detector.report.tables import summary_table

    classes = best.detections[0].classes
    best = scored(best.records, [dict(enumerate(best.detections))], classes)  # now with the intervals
    console.print(summary_table(best.scores), soft_wrap=False)
    write_report(out, f"{out.name}: validation", best.records, best.detections, classes, best.scores, history)
    write_json(out / METRICS, best.scores.as_dict(), indent=1)  # last, because it marks the run as finished


def _say_speed(out: Path, val: Records, device: torch.device) -> None:
    """Time the model as `predict` runs it. That also converts it, so the first `predict` starts quickly."""
    from detector.inference.detector import Detector
    from detector.inference.timing import seconds_per_picture

    try:
        detector = Detector.load(out / BEST, device=str(device))
        seconds = seconds_per_picture(detector, val.paths[:TIMED_PICTURES].tolist())
    except UserError as error:  # the run is finished, and must not look like a failure
        warn(f"The model could not be timed: {error}")
    else:
        say(f"The model takes {1000 * seconds:.3g} ms a picture, from file to boxes ({detector.runtime.name}).")


def _suggest_commands(out: Path, dataset: Dataset) -> None:
    weights = f"weights={out / BEST}"
    say(f"These are validation scores. The model is {out / BEST}; {out / 'report.html'} shows its errors. Next:")
    example = dataset.splits["val"].paths[0]
    say(f"  {runs.command_line('predict', weights, f'source={example}')}")
    if "test" in dataset.splits:
        say(f"  {runs.command_line('evaluate', weights, 'split=test')}")
