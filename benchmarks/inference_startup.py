"""`predict` on one picture, from process start to exit, against Ultralytics' `yolo predict`.

Both write an annotated picture. Ultralytics runs YOLO11n, its smallest model, with random weights.
"""

import argparse
import os
import time
from collections import defaultdict
from pathlib import Path
from statistics import median

from shared import DETECTOR, print_table, run, scratch

PEER = "yolo predict"
CACHED = "Checkpoint, converted before"
MAKE_PEER_MODEL = """
import sys, ultralytics
ultralytics.settings.update(sync=False)
ultralytics.YOLO("yolo11n.yaml").save(sys.argv[1])
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", required=True, type=Path, help="a Python with ultralytics")
    parser.add_argument("--weights", required=True, type=Path, help="a checkpoint")
    parser.add_argument("--image", required=True, type=Path)
    parser.add_argument("--size", type=int, default=320)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()

    with scratch() as folder:
        run(args.peers, "-c", MAKE_PEER_MODEL, folder / "peer.pt")
        models = {"ONNX": folder / "model.onnx", "OpenVINO": folder / "model.xml"}
        for path in models.values():
            run(*DETECTOR, "export", f"weights={args.weights}", f"out={path}")
        models |= {"Checkpoint, on its first use": args.weights, CACHED: args.weights}
        ours = [*DETECTOR, "predict", f"source={args.image}", f"size={args.size}"]
        peer = [args.peers.with_name("yolo"), "predict", f"source={args.image}", f"imgsz={args.size}"]
        os.environ["DETECTOR_CACHE"] = str(folder / CACHED)
        run(*ours, f"weights={args.weights}", "runtime=openvino", f"out={folder / 'converting'}")

        times = defaultdict(list)
        for turn in range(args.rounds):
            commands = {PEER: [*peer, f"model={folder / 'peer.pt'}", f"project={folder}"]}
            commands |= {n: [*ours, f"weights={path}", f"out={folder / f'{n} {turn}'}"] for n, path in models.items()}
            for name, command in commands.items():
                cache = CACHED if name == CACHED else f"empty cache {turn}"
                os.environ["DETECTOR_CACHE"] = str(folder / cache)
                started = time.perf_counter()
                run(*command)
                times[name].append(time.perf_counter() - started)

    seconds = {name: median(values) for name, values in times.items()}
    print(f"{args.weights.name} at {args.size}, the median of {args.rounds} runs.")
    rows = [[name, f"{value:.2f}", f"{value / seconds[PEER]:.2f}"] for name, value in seconds.items()]
    print_table(["", "Seconds", f"Fraction of `{PEER}`'s"], rows)


if __name__ == "__main__":
    main()
