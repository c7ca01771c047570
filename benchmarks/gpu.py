"""Every figure of training on one GPU, beside Ultralytics. Its runs are sized to take under ten minutes on an H100.

    python benchmarks/gpu.py --voc VOCdevkit --small bccd

`--smoke` runs each part for a few steps on any device, which only shows that the script works.
"""

import argparse
import json
import os
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from statistics import median

import numpy as np
from peers import peers_python
from shared import DETECTOR, print_table, run, scratch
from throughput import contender

Rows = Iterator[tuple[str, str]]
FIXED_SIZE = "data.multi_scale=false", "data.rectangular=false", "data.calm_share=0", "optim.thaw_steps=0"


def train(out: Path, *arguments: str, wait_every: int = 1) -> list:
    """Run `detector train` on one device, and return the rows of `StepTimes`."""
    file = out.with_suffix(".json")
    timer = f"+callbacks.times={{_target_:step_times.StepTimes,path:'{file}',every:{wait_every}}}"
    run(*DETECTOR, "train", *arguments, "trainer.devices=1", timer, f"out={out}")
    return json.loads(file.read_text())


def steady_step(out: Path, warm_up: int, steps: int, *arguments: str) -> float:
    """Return the seconds of a step at a fixed size, loading included. `steps` is a multiple of `warm_up`."""
    length = (
        f"trainer.max_steps={warm_up + steps}",
        "trainer.check_val_every_n_epoch=100000",
        "trainer.limit_val_batches=1",
    )
    rows = train(out, *arguments, *FIXED_SIZE, *length, wait_every=warm_up)
    return (rows[-1][0] - rows[warm_up - 1][0]) / steps


def stalls(rows: list) -> float:
    """Return the seconds that steps took beyond three times the median of their kind. Validations count too."""
    seconds, by_kind = np.diff([0, *(row[0] for row in rows)]), defaultdict(list)
    for took, (_, *kind) in zip(seconds, rows, strict=True):
        by_kind[tuple(kind)].append(took)
    return sum(took - median(own) for own in by_kind.values() for took in own if took > 3 * median(own))


def resnet18(folder: Path, small: Path, smoke: bool) -> Rows:
    for graphs in ("true", "false"):
        out, name = folder / f"default-{graphs}", f"ResNet-18, cuda_graphs={graphs}"
        keys = "model=resnet18", f"data.root={small}", f"cuda_graphs={graphs}"
        rows = train(out, *keys, *(["trainer.max_steps=4"] if smoke else []))
        yield f"{name}: a whole run, seconds", f"{rows[-1][0]:.1f}"
        yield f"{name}: stalls in it, seconds", f"{stalls(rows):.1f}"
        yield f"{name}: validation AP", f"{100 * json.loads((out / 'metrics.json').read_text())['map']:.1f}"
        step = steady_step(folder / f"step-{graphs}", *((1, 2) if smoke else (200, 600)), *keys, "batch_size=8")
        yield f"{name}: a step at 320 in batches of 8, ms", f"{1000 * step:.1f}"


def darknet53(folder: Path, voc: Path, smoke: bool) -> Rows:
    batch = 2 if smoke else 32
    keys = "+experiment=voc", "model.pretrained=false", f"data.root={voc}", f"batch_size={batch}"
    for compiled in ("false",) if smoke else ("false", "true"):
        step = steady_step(folder / f"big-{compiled}", *((1, 1) if smoke else (160, 320)), *keys, f"compile={compiled}")
        yield f"Darknet-53 at 416, compile={compiled}: images a second", f"{batch / step:.0f}"


def ultralytics(peers: Path) -> Rows:
    steps = {"warm_up": 20, "steps": 100}
    rate, _ = contender(peers, "ultralytics", steps | {"model": "yolo11n.yaml", "size": 320, "batch": 8})
    yield "Ultralytics' YOLO11n, without loading: a step at 320 in batches of 8, ms", f"{8000 / rate:.1f}"
    rate, _ = contender(peers, "ultralytics", steps | {"size": 416, "batch": 32})
    yield "Ultralytics' YOLOv3 at 416, without loading: images a second", f"{rate:.0f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--voc", type=Path, required=True)
    parser.add_argument("--small", type=Path, required=True, help="a set of a few hundred images")
    parser.add_argument("--peers", type=Path, help="the peers' Python; by default they are installed in .peers")
    parser.add_argument("--smoke", action="store_true")
    options = parser.parse_args()
    os.environ["PYTHONPATH"] = os.pathsep.join([str(Path(__file__).parent), *filter(None, [os.getenv("PYTHONPATH")])])
    with scratch() as folder:
        rows = [*resnet18(folder, options.small, options.smoke), *darknet53(folder, options.voc, options.smoke)]
    if not options.smoke:
        rows += ultralytics(options.peers or peers_python())
    print_table(("", "Figure"), rows)


if __name__ == "__main__":
    main()
