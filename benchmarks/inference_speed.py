"""The time from image file to final boxes, against PyTorch-YOLOv3 and OpenCV 4 dnn on the same Darknet files.

The contenders take turns. The first round warms them up, and the median of the others counts. For a folder, a peer gets
the better of its two ways. The peers take square inputs, so one row of ours does too.
"""

import argparse
import json
import shutil
import sys
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path
from statistics import median
from subprocess import PIPE, Popen

from shared import DETECTOR, print_table, run, scratch

from detector.inference.runtimes.ov import SMALL_MODEL_BYTES
from detector.model.darknet_cfg import parse_cfg
from detector.model.layers import Conv
from detector.model.spec import height_and_width

WORKER = Path(__file__).with_name("inference_contenders.py")
PEERS = {"PyTorch-YOLOv3": "pytorchyolo", "OpenCV 4 dnn": "opencv"}
OURS = {
    "detector": {},
    "detector, with voting": {"voting": True},
    "detector, fp32": {"precision": "fp32"},
    "detector, square input": {"letterbox": False},
}
WAYS = ("one", "folder")
LARGE_MODEL_BYTES = 100_000_000


def compare(source: Path, folder: Path, args: argparse.Namespace) -> None:
    weights = folder / "model.weights"
    if source.suffix == ".weights":
        for suffix in (".weights", ".cfg"):
            shutil.copyfile(source.with_suffix(suffix), weights.with_suffix(suffix))
    else:
        run(*DETECTOR, "export", f"weights={source}", f"size={args.size}", f"out={weights}")
    cfg = weights.with_suffix(".cfg")
    spec = parse_cfg(cfg.read_text(errors="replace"), cfg)
    size = max(height_and_width(spec.size))
    count = args.count * (1 if weights.stat().st_size > LARGE_MODEL_BYTES else 3)
    files = sorted(map(str, args.images.glob("*.jpg")))[:count]

    commands = {name: [args.peers, WORKER, key, "{}"] for name, key in PEERS.items()}
    if any(isinstance(layer, Conv) and layer.groups > 1 for layer in spec.layers):
        del commands["PyTorch-YOLOv3"]  # it has no grouped convolutions
    peers = list(commands)
    ours = dict(OURS)
    if weights.stat().st_size < SMALL_MODEL_BYTES:  # its default is fp32
        ours["detector, bf16"] = {"precision": "bf16"}
    commands |= {name: [sys.executable, WORKER, "ours", json.dumps(options)] for name, options in ours.items()}
    times, boxes = defaultdict(list), {}
    with ExitStack() as stack:
        workers = {
            name: stack.enter_context(Popen([*command, weights, str(size), *files], stdin=PIPE, stdout=PIPE, text=True))
            for name, command in commands.items()
        }
        for _ in range(1 + args.rounds):
            for way in WAYS:
                for name, worker in workers.items():
                    print(way, file=worker.stdin, flush=True)
                    seconds, boxes[name] = map(float, worker.stdout.readline().split())
                    times[name, way].append(1000 * seconds / len(files))

    ms = {key: median(values[1:]) for key, values in times.items()}
    ms |= {(peer, "folder"): min(ms[peer, way] for way in WAYS) for peer in peers}
    print(f"{source.name} at {size}, {len(files)} pictures. Each cell is one at a time / a folder.")
    print_table(
        ["", "ms a picture", *(f"Speed against {peer}" for peer in peers), "Boxes found"],
        [
            [
                name,
                " / ".join(f"{ms[name, way]:.1f}" for way in WAYS),
                *(" / ".join(f"{ms[peer, way] / ms[name, way]:.2f}x" for way in WAYS) for peer in peers),
                int(boxes[name]),
            ]
            for name in commands
        ],
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", required=True, help="a Python with pytorchyolo and opencv-python-headless<5")
    parser.add_argument("--weights", required=True, type=Path, nargs="+", help="checkpoints, or Darknet weights")
    parser.add_argument("--images", required=True, type=Path, help="a folder of JPEG files")
    parser.add_argument("--size", type=int, default=416, help="for checkpoints; Darknet weights keep their own")
    parser.add_argument("--count", type=int, default=8, help="pictures a round; three times as many for small models")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    for source in args.weights:
        with scratch() as folder:
            compare(source, folder, args)


if __name__ == "__main__":
    main()
