"""Find objects in pictures, videos and streams.

detector predict weights=runs/train-1/best.ckpt source=new_photos
detector predict weights=model.onnx source='photos/**/*.jpg' conf=0.5 labels=yolo
detector predict weights=model.onnx source=0      (a camera; Ctrl-C ends it)
detector predict weights=yolov3.weights names=coco.names source=street.mp4

weights    a checkpoint, a .onnx or .xml export, or Darknet .weights
source     a picture, video, folder, glob, camera number or stream address
conf       the lowest score to report (default: the model's own)
out        a new folder for predictions.json and the pictures (default: runs/predict-N)
pictures   false writes no annotated pictures or video, which is faster
labels     yolo or voc also writes label files, for a person to correct
size       the long side of the network's input (default: the model's own)
tile       cut large pictures into squares of this many pixels, to find small objects
nms_iou    of two boxes of one class that overlap more, only the better is kept
device     cpu, cuda, cuda:1 or mps (default: the best there is)
"""

import time
from collections import Counter
from collections.abc import Iterable
from contextlib import closing
from dataclasses import asdict, dataclass
from pathlib import Path

from omegaconf import DictConfig
from rich.progress import MofNCompleteColumn, Progress

from detector.commands.config import typed
from detector.commands.loading import load_detector
from detector.console import console, say, warn
from detector.errors import UserError
from detector.files import new_folder
from detector.inference.detector import MANY
from detector.inference.postprocess import Postprocess
from detector.inference.result import Result
from detector.inference.sources import Source, fail, warn_and_skip
from detector.inference.writing import LabelFormat, Writer

NAMED_CLASSES = 10


@dataclass(frozen=True)
class Job:
    source: str | None
    out: Path | None
    pictures: bool
    labels: LabelFormat | None


def run(cfg: DictConfig) -> None:
    job, settings = typed(Job, cfg), typed(Postprocess, cfg)
    if not job.source:
        raise UserError("Name the pictures with source=: a file, folder, glob, camera number or stream address.")
    source = Source.find(job.source)
    detector = load_detector(cfg, quick_start=source.length is not None and source.length < MANY)
    out = new_folder(job.out, "predict")
    conf = detector.spec.conf if settings.conf is None else settings.conf
    tiles = f", tiles of {detector.spec.tile}" if detector.spec.tile else ""
    say(f"{detector.runtime.name}; size {detector.spec.size}{tiles}, conf {conf:.3g}.")
    if source.live:
        say("Ctrl-C ends the run and keeps its results.")

    tally = Tally(None if detector.spec.tile else settings.max_det)
    results = detector.stream(source, **asdict(settings), on_error=tally.skip if source.names[1:] else fail)
    try:
        with closing(Writer(out, source, job.pictures, job.labels).write(results)) as written:
            tally.count(written, source.length)
    except KeyboardInterrupt:
        if not source.live:
            say(f"Stopped. {out} holds the results for the first {tally.pictures:,}.")
            raise
    finally:
        if not tally.pictures:  # leave `out` free for the next attempt
            (out / "predictions.json").unlink(missing_ok=True)
    if not tally.pictures:
        raise UserError("No picture could be read.")
    tally.report(conf)
    say(f"Wrote {', '.join(sorted(path.name + '/' * path.is_dir() for path in out.iterdir()))} to {out}")


class Tally:
    def __init__(self, max_det: int | None) -> None:
        self.max_det, self.started = max_det, time.perf_counter()
        self.pictures = self.skipped = self.full = 0
        self.names: Counter[str] = Counter()

    def skip(self, error: UserError) -> None:
        self.skipped += 1
        warn_and_skip(error)

    def count(self, results: Iterable[Result], total: int | None) -> None:
        columns = *Progress.get_default_columns(), MofNCompleteColumn()
        with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as progress:
            task = progress.add_task("Predicting", total=total)
            for result in results:
                self.pictures += 1
                self.full += len(result) == self.max_det
                self.names.update(result.names)
                progress.advance(task)

    def report(self, conf: float) -> None:
        seconds = time.perf_counter() - self.started
        found = ", ".join(f"{count:,} {name}" for name, count in self.names.most_common(NAMED_CLASSES))
        if others := self.names.most_common()[NAMED_CLASSES:]:
            found += f" and {sum(count for _, count in others):,} more"
        where = (
            "1 picture"
            if self.pictures == 1
            else f"{self.pictures:,} pictures ({self.pictures / seconds:.1f} a second)"
        )
        say(f"Found {found} in {where}." if found else f"Found nothing above conf={conf:.3g} in {where}.")
        if self.skipped:
            warn(f"{self.skipped:,} of the files could not be read; they are named above.")
        if self.full:
            warn(f"{self.full:,} of the pictures reached max_det={self.max_det}. Raise it to see every box.")
