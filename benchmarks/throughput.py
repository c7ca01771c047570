"""Training images a second and peak memory, beside the bare network and the peers. It uses a GPU if there is one.

    python benchmarks/throughput.py --voc VOCdevkit --small bccd

Ours is timed through `detector train` on real images, with augmentation. The peers are spared their data loading.
"""

import argparse
import csv
import json
import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import torch
from accuracy import prepare
from inference_contenders import pytorchyolo_cfg
from peers import peers_python
from shared import DETECTOR, print_table, run, scratch

from detector.hardware import cores

Rows = Iterator[tuple[str, tuple[float, float]]]
PARTS = ["darknet53", "default", "loaders"]
GPU = torch.cuda.is_available()
# Darknet-53's. A GPU's warm-up also covers compiling, and filling the cache of images.
STEPS = {"batch": 32, "warm_up": 100, "steps": 200} if GPU else {"batch": 4, "warm_up": 3, "steps": 6}


def measured(*command: object, threads: int = cores()) -> tuple[str, float]:
    """A command's last line, and its peak memory in MB."""
    environment = os.environ | {"OMP_NUM_THREADS": str(threads)}
    process = subprocess.Popen([*map(str, command)], stdout=subprocess.PIPE, text=True, env=environment)
    output, (_, status, usage) = process.stdout.read(), os.wait4(process.pid, 0)
    if status:
        sys.exit(output)
    return output.splitlines()[-1], usage.ru_maxrss / 1e3


def contender(python: object, name: str, job: dict, threads: int = cores()) -> tuple[float, float]:
    script = Path(__file__).with_name("throughput_contenders.py")
    line, memory = measured(python, script, name, json.dumps(job), threads=threads)
    return float(line), memory


def trained(job: dict, *arguments: str) -> tuple[float, float]:
    """`steps` is a multiple of `warm_up`, so that the log has a row where timing begins and where it ends."""
    out = Path(job["weights"]).parent
    steps = f"trainer.max_steps={job['warm_up'] + job['steps']}", f"trainer.log_every_n_steps={job['warm_up']}"
    shape = f"size={job['size']}", f"batch_size={job['batch']}", "data.multi_scale=false", "data.rectangular=false"
    whole = "data.calm_share=0", "data.train_split=trainval", "optim.thaw_steps=0", "trainer.devices=1"
    unscored = "data.val_share=0.002", "trainer.check_val_every_n_epoch=1000"
    _, memory = measured(*DETECTOR, "train", *arguments, *steps, *shape, *whole, *unscored, f"out={out}")
    with (out / "logs/version_0/metrics.csv").open() as file:
        minutes = {int(row["step"]): float(row["minutes"]) for row in csv.DictReader(file) if row["loss"]}
    return job["steps"] * job["batch"] / (60 * (minutes[max(minutes)] - minutes[job["warm_up"]])), memory


def darknet53(folder: Path, data: str, peers: Path) -> Rows:
    job = STEPS | {"size": 416, "freeze": 0}
    for compiled in (True, False) if GPU else (False,):
        job["weights"] = str(folder / f"big-{compiled}/best.ckpt")
        voc = "+experiment=voc", "model.pretrained=false", data, f"compile={compiled}"
        yield f"Darknet-53: detector train{', compiled' * compiled}", trained(job, *voc)
    run(*DETECTOR, "export", f"weights={job['weights']}", f"out={folder / 'big.weights'}")
    job["cfg"] = str(pytorchyolo_cfg(folder / "big.weights"))
    job |= {"warm_up": 10, "steps": 60} if GPU else {}
    yield "Darknet-53: PyTorch-YOLOv3", contender(peers, "pytorchyolo", job)
    yield "Darknet-53: the bare network", contender(sys.executable, "bare", job)
    if GPU:
        yield "Ultralytics' YOLOv3", contender(peers, "ultralytics", job)


def resnet18(folder: Path, data: str) -> Rows:
    job = {"size": 320, "batch": 8, "freeze": 2, "weights": str(folder / "light/best.ckpt")}
    job |= {"warm_up": 300, "steps": 600} if GPU else {"warm_up": 10, "steps": 60}
    yield "ResNet-18: detector train", trained(job, data, "model=resnet18")
    yield "ResNet-18: the bare network", contender(sys.executable, "bare", job)
    yield "ResNet-18: the loss alone, 300 boxes an image", contender(sys.executable, "loss_alone", job)


def loaders(folder: Path, small: Path, peers: Path) -> Rows:
    prepare(small, folder / "small")
    job = {"size": 320, "batch": 8, "warm_up": 10, "steps": 200, "data": str(folder / "small")}
    yield "Input pipeline, one core: detector", contender(sys.executable, "our_loader", job, threads=1)
    yield "Input pipeline, one core: Ultralytics", contender(peers, "ultralytics_loader", job, threads=1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--voc", type=Path, required=True)
    parser.add_argument("--small", type=Path, required=True, help="a small set with a test split, for the loaders")
    parser.add_argument("--peers", type=Path, help="the peers' Python; by default they are installed in .peers")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    options = parser.parse_args()
    peers, data, cells = options.peers or peers_python(), f"data.root={options.voc}", []
    with scratch() as folder:
        parts = darknet53(folder, data, peers), resnet18(folder, data), loaders(folder, options.small, peers)
        for part in options.parts:
            for name, (rate, memory) in parts[PARTS.index(part)]:
                cells.append((name, f"{rate:.2f}", f"{memory:.0f}"))
                print(*cells[-1], file=sys.stderr)
    print_table(("", "Images a second", "Peak MB of RAM"), cells)


if __name__ == "__main__":
    main()
