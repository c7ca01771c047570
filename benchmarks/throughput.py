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
from pathlib import Path

from accuracy import prepare
from inference_contenders import pytorchyolo_cfg
from peers import peers_python
from shared import DETECTOR, print_table, run, scratch

from detector.hardware import cores

WARM_UP = 3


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
    out = Path(job["weights"]).parent
    steps = f"trainer.max_steps={WARM_UP + job['steps']}", "trainer.log_every_n_steps=1", "data.val_share=0.002"
    shape = f"size={job['size']}", f"batch_size={job['batch']}", "data.multi_scale=false", "data.rectangular=false"
    whole = "data.calm_share=0", "data.train_split=trainval", "optim.thaw_steps=0", "trainer.devices=1"
    _, memory = measured(*DETECTOR, "train", *arguments, *steps, *shape, *whole, f"out={out}")
    with (out / "logs/version_0/metrics.csv").open() as file:
        minutes = [float(row["minutes"]) for row in csv.DictReader(file) if row["loss"]]
    return job["steps"] * job["batch"] / (60 * (minutes[-1] - minutes[WARM_UP - 1])), memory


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--voc", type=Path, required=True)
    parser.add_argument("--small", type=Path, required=True, help="a small set with a test split, for the loaders")
    parser.add_argument("--peers", type=Path, help="the peers' Python; by default they are installed in .peers")
    parser.add_argument("--batch", type=int, default=4, help="for Darknet-53; 32 suits a GPU")
    parser.add_argument("--steps", type=int, default=8, help="for Darknet-53; 200 suit a GPU")
    parser.add_argument("--ultralytics", action="store_true", help="also time Ultralytics' own YOLOv3")
    options = parser.parse_args()
    peers, ours, data = options.peers or peers_python(), sys.executable, f"data.root={options.voc}"
    with scratch() as folder:
        big = {"size": 416, "batch": options.batch, "steps": options.steps, "freeze": 0}
        big["weights"] = str(folder / "big/best.ckpt")
        rows = {"Darknet-53: detector train": trained(big, "+experiment=voc", "model.pretrained=false", data)}
        run(*DETECTOR, "export", f"weights={big['weights']}", f"out={folder / 'big.weights'}")
        big["cfg"] = str(pytorchyolo_cfg(folder / "big.weights"))
        rows["Darknet-53: PyTorch-YOLOv3"] = contender(peers, "pytorchyolo", big)
        rows["Darknet-53: the bare network"] = contender(ours, "bare", big)
        if options.ultralytics:
            rows["Ultralytics' YOLOv3"] = contender(peers, "ultralytics", big)

        light = {"size": 320, "batch": 8, "steps": 40, "freeze": 2, "weights": str(folder / "light/best.ckpt")}
        rows["Default model: detector train"] = trained(light, data)
        rows["Default model: the bare network"] = contender(ours, "bare", light)
        rows["Default model: the loss alone, 300 boxes an image"] = contender(ours, "loss_alone", light)

        prepare(options.small, folder / "small")
        light |= {"data": str(folder / "small"), "steps": 150}
        rows["Input pipeline, one core: detector"] = contender(ours, "our_loader", light, threads=1)
        rows["Input pipeline, one core: Ultralytics"] = contender(peers, "ultralytics_loader", light, threads=1)
    cells = [(name, f"{rate:.2f}", f"{memory:.0f}") for name, (rate, memory) in rows.items()]
    print_table(("", "Images a second", "Peak MB"), cells)


if __name__ == "__main__":
    main()
