"""What tracking and writing the annotated video add to the time of `predict`, from process start to exit.

Without --video, the clip is a slow pan over the picture in --image, with a camera's noise. The variants take turns.
"""

import argparse
import sys
import time
from collections import defaultdict
from importlib.util import find_spec
from pathlib import Path
from statistics import median

import cv2
import numpy as np
from shared import DETECTOR, print_table, run, scratch

WITHOUT_PYAV = [
    sys.executable,
    "-c",
    "import runpy, sys; sys.modules['av'] = None; runpy.run_module('detector', None, '__main__')",
]
BASELINE = "`pictures=false`"


def panned(image: Path) -> list[np.ndarray]:
    still = cv2.resize(cv2.imread(str(image)), (720, 480))
    noise = np.random.default_rng(0).normal(0, 2, (7, 480, 640, 3))
    return [(still[:, left : left + 640] + noise[left % 7]).clip(0, 255).astype(np.uint8) for left in range(80)]


def write_clip(path: Path, args: argparse.Namespace) -> tuple[int, int]:
    """Write --frames frames, going back and forth through the source's, and return their width and height."""
    if args.video:
        capture = cv2.VideoCapture(str(args.video))
        frames = [frame for _ in range(args.frames) if (frame := capture.read()[1]) is not None]
    else:
        frames = panned(args.image)
    frames += frames[::-1]
    height, width = frames[0].shape[:2]
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"mp4v"), 25, (width, height))
    for number in range(args.frames):
        writer.write(frames[number % len(frames)])
    writer.release()
    return width, height


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--weights", required=True, type=Path)
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("--video", type=Path)
    source.add_argument("--image", type=Path, help="a picture in which the model finds objects")
    parser.add_argument("--frames", type=int, default=1000)
    parser.add_argument("--rounds", type=int, default=2)
    args = parser.parse_args()

    variants = {
        BASELINE: (DETECTOR, ["pictures=false"]),
        "With `track=true`": (DETECTOR, ["pictures=false", "track=true"]),
        "With the video, as WebM": (WITHOUT_PYAV, []),
    }
    if find_spec("av"):
        variants["With the video, as MP4"] = (DETECTOR, [])
    times = defaultdict(list)
    with scratch() as folder:
        width, height = write_clip(clip := folder / "clip.mp4", args)
        predict = ["predict", f"weights={args.weights}", f"source={clip}"]
        run(*DETECTOR, *predict, "every=100", "runtime=openvino", f"out={folder / 'converting'}")
        for turn in range(args.rounds):
            for number, (name, (program, keys)) in enumerate(variants.items()):
                started = time.perf_counter()
                run(*program, *predict, *keys, f"out={folder / f'{number}-{turn}'}")
                times[name].append(time.perf_counter() - started)

    seconds = {name: median(values) for name, values in times.items()}
    print(f"{args.weights.name} on {args.frames} frames of {width}x{height}, the median of {args.rounds} runs.")
    rows = [[name, f"{value:.1f}", f"{value / seconds[BASELINE]:.2f}"] for name, value in seconds.items()]
    print_table(["", "Seconds", "Ratio"], rows)


if __name__ == "__main__":
    main()
