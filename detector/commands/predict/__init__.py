"""Find objects in pictures, videos and streams.

detector predict weights=runs/train-1/best.ckpt source=new_photos
detector predict weights=model.onnx source='photos/**/*.jpg' conf=0.5 labels=yolo
detector predict weights=model.onnx source=street.mp4 track=true classes=[car,bus]
detector predict weights=model.onnx source=0      (a camera; Ctrl-C ends it)

weights    a checkpoint, an export, or Darknet .weights
source     a picture, video, folder, glob, camera number or stream address
conf       the lowest score to report (default: the model's own)
classes    report only these classes
track      true gives each object in a video an id, and counts it once
every      read only one frame in so many from each video
out        a new folder for the results (default: runs/predict-N)
pictures   false writes no annotated pictures or videos, which is faster
labels     yolo, voc, coco or labelme makes out a data set, for a person to correct
size       the long side of the network's input (default: the model's own)
tile       cut large pictures into squares of this many pixels, to find small objects
nms_iou    of two boxes of one class that overlap more, only the better is kept
device     cpu, cuda, cuda:1 or mps (default: the best there is)
"""

import sys
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from pathlib import Path

from omegaconf import DictConfig
from rich.progress import MofNCompleteColumn, Progress

from detector.commands.config import typed
from detector.commands.loading import load_detector
from detector.commands.predict.stopping import Stopper
from detector.commands.predict.summary import Summary
from detector.commands.predict.writing import LabelFormat, Writer
from detector.console import console, say, warn
from detector.errors import UserError
from detector.files import new_folder
from detector.inference.postprocess import Postprocess
from detector.inference.result import Result
from detector.inference.sources import Source, fail

SIGNAL_STATUS = 128  # by convention, a program that signal N ended exits with this plus N


@dataclass(frozen=True)
class PredictOptions:
    """The keys of conf/predict.yaml that describe neither the model nor its thresholds."""

    source: str | None
    out: Path | None
    pictures: bool | None
    labels: LabelFormat | None
    classes: list[str | int] | str | int | None
    track: bool
    every: int


def run(cfg: DictConfig) -> None:
    """Run the command with the keys of conf/predict.yaml."""
    options, settings = typed(PredictOptions, cfg), typed(Postprocess, cfg)
    if not options.source:
        raise UserError("Name the pictures with source=: a file, folder, glob, camera number or stream address.")
    source = Source.find(options.source, options.every)
    if not source.videos and (options.track or options.every > 1):
        warn(f"track= and every= apply to videos, and {options.source} has none.")
    detector = load_detector(cfg)
    spec = detector.spec
    conf = spec.conf if settings.conf is None else settings.conf
    summary = Summary(conf, max_det=None if spec.tile else settings.max_det)
    track = options.track and bool(source.videos)
    results = detector.stream(
        source,
        **asdict(settings),
        on_error=summary.skip if len(source.names) > 1 else fail,
        classes=_class_names(options.classes),
        track=track,
    )

    out = new_folder(options.out, "predict")
    tiles = f", tiles of {spec.tile}" if spec.tile else ""
    say(f"{detector.runtime.name}; size {spec.size}{tiles}, conf {conf:.3g}.")
    if source.live:
        say("Ctrl-C ends the run and keeps its results.")
    reported = [name for name in spec.classes if name in (_class_names(options.classes) or spec.classes)]
    pictures = options.labels is None if options.pictures is None else options.pictures
    writer = Writer(out, source, reported, pictures, options.labels, track)
    with Stopper() as stopper, writer:
        _count(writer.write(stopper.until_signal(results)), source.length, summary)

    if summary.total:
        summary.report(writer.counts.totals, track)
        names = sorted(f"{path.name}/" if path.is_dir() else path.name for path in out.iterdir())
        say(f"Wrote {', '.join(names)} to {out}")
    if stopper.signal and not source.live:
        say(f"Stopped early, after {summary.total:,} pictures or frames.")
        sys.exit(SIGNAL_STATUS + stopper.signal)
    if not summary.total:
        raise UserError("No picture could be read.")


def _class_names(classes: list[str | int] | str | int | None) -> list[str] | None:
    """Hydra reads a name made of digits as a number, and a single name needs no brackets."""
    if classes is None:
        return None
    return [str(name) for name in classes] if isinstance(classes, list) else [str(classes)]


def _count(results: Iterable[Result], total: int | None, summary: Summary) -> None:
    columns = *Progress.get_default_columns(), MofNCompleteColumn()
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as progress:
        task = progress.add_task("Predicting", total=total)
        for result in results:
            summary.add(result)
            progress.advance(task)
