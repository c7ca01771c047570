"""Count the objects that cross a line in a video. It needs the examples extra: pip install ".[examples]"

    python examples/counting_line.py best.ckpt traffic.mp4 --line 0 0.5 1 0.5 --out counted.webm

The line's two ends are in fractions of the frame's width and height. For a line drawn from left to right, "in" is
upwards and "out" is downwards. The source may also be a camera's number or a stream's address; stop it with Ctrl-C.
"""

import argparse
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import supervision as sv

from detector import Detector, UserError
from detector.inference.result import Result
from detector.media.recording import WebmWriter
from detector.media.videos import Frame


def with_line(results: Iterable[Result], ends: Sequence[float]) -> Iterator[tuple[Result, sv.LineZone]]:
    """Yield each tracked frame with the line, whose counts include that frame."""
    line = None
    for found in results:
        if not isinstance(found.picture, Frame):
            raise UserError(f"{found.origin} is a still picture. Counting needs a video, a camera or a stream.")
        if line is None:
            (width, height), (x1, y1, x2, y2) = found.size, ends
            start, end = sv.Point(x1 * width, y1 * height), sv.Point(x2 * width, y2 * height)
            # An object counts once its centre has stayed across for two frames, so a jittering box is not counted.
            line = sv.LineZone(start, end, triggering_anchors=[sv.Position.CENTER], minimum_crossing_threshold=2)
        line.trigger(found.to_supervision())
        yield found, line


def count(detector: Detector, source: str, ends: Sequence[float], out: Path | None = None) -> dict[str, Counter]:
    """Return how many objects of each class went "in" and "out". With `out`, also write an annotated video."""
    line, video, annotator = None, None, sv.LineZoneAnnotator()
    with ExitStack() as cleanup, suppress(KeyboardInterrupt):
        for found, line in with_line(detector.stream(source, track=True), ends):
            if out:
                video = video or cleanup.enter_context(closing(WebmWriter(out, found.picture.fps, found.size)))
                video.write(annotator.annotate(found.annotated(), line))
    by_label = {"in": line.in_count_per_class, "out": line.out_count_per_class} if line else {"in": {}, "out": {}}
    return {
        direction: Counter({detector.classes[label]: number for label, number in numbers.items()})
        for direction, numbers in by_label.items()
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("weights", help="a checkpoint, an export or Darknet weights")
    parser.add_argument("source", help="a video, a camera's number or a stream's address")
    parser.add_argument("--line", type=float, nargs=4, default=[0, 0.5, 1, 0.5], metavar=("X1", "Y1", "X2", "Y2"))
    parser.add_argument("--out", type=Path, help="a new .webm file for the annotated video")
    options = parser.parse_args()
    if options.out and (options.out.exists() or options.out.suffix != ".webm"):
        parser.error("--out must name a .webm file that does not exist yet.")
    if options.line[:2] == options.line[2:] or not all(0 <= value <= 1 for value in options.line):
        parser.error("--line takes two different points, in fractions of the frame from 0 to 1.")
    try:
        counts = count(Detector.load(options.weights), options.source, options.line, options.out)
    except UserError as error:
        parser.exit(1, f"Error: {error}\n")
    for direction, numbers in counts.items():
        print(f"{direction}: {', '.join(f'{number} {name}' for name, number in numbers.most_common()) or 'nothing'}")


if __name__ == "__main__":
    main()
