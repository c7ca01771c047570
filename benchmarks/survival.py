"""Whether runs survive `kill -9`, and what their memory does. Uses made-up data and a small network.

python benchmarks/survival.py
"""

import argparse
import random
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import psutil
from shared import DETECTOR, print_table, run, scratch

from detector.datasets.shapes import write_shapes
from detector.model.checkpoint import load_network, read_checkpoint

SMALL = ["model.backbone=test_resnet", "model.pretrained=false", "model.width=16"]


def kills(data: Path, out: Path, count: int) -> None:
    """Saving after every step makes it likely that a kill lands in the middle of a write."""
    command = [*DETECTOR, "train", f"data.root={data}", *SMALL, "size=96", "epochs=60", "save_minutes=0", f"out={out}"]
    steps, last, torn = [], out / "last.ckpt", 0
    for _ in range(count):
        before = last.exists() and last.stat().st_mtime_ns
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
            while not last.exists() or last.stat().st_mtime_ns == before:
                assert process.poll() is None, "the run ended by itself"
                time.sleep(0.01)
            time.sleep(random.uniform(0, 0.5))
            process.kill()
        torn += any(out.glob(".*.partial"))
        load_network(last)
        steps.append(read_checkpoint(last)["global_step"])
    run(*command)
    assert steps == sorted({*steps})
    print(f"{count} kills, {torn} of them during a write. Each last.ckpt opened and resumed, at steps {steps}.")


def memory(*arguments: str) -> list[float]:
    """MB of the whole process tree while it trains, ten times a second, with shared pages counted once."""
    series, out = [], Path(arguments[-1].removeprefix("out="))
    with psutil.Popen([*DETECTOR, "train", *SMALL, *arguments], stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            with suppress(psutil.NoSuchProcess):
                if (out / "config.yaml").exists():
                    series.append(sum(p.memory_full_info().pss for p in (process, *process.children())) / 1e6)
            time.sleep(0.1)
    assert process.returncode == 0
    return series


def relabel(data: Path, classes: int, boxes: int) -> Path:
    write_shapes(data, {"train": 48, "val": 16}, side=320)
    for file in data.glob("labels/*/*.txt"):
        rows = ((random.randrange(classes), *(random.uniform(0.05, 0.95) for _ in "xy")) for _ in range(boxes))
        file.write_text("".join(f"{label} {x} {y} 0.04 0.05\n" for label, x, y in rows))
    names = [f"class{n}" for n in range(classes)]
    (data / "data.yaml").write_text(f"train: images/train\nval: images/val\nnames: {names}\n")
    return data


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=20)
    options = parser.parse_args()
    with scratch() as folder:
        write_shapes(data := folder / "shapes", {"train": 120, "val": 30})
        if options.kills:
            kills(data, folder / "killed", options.kills)
        cases = {f"50 epochs, {n} workers": (data, "size=128", "epochs=50", f"data.workers={n}") for n in (0, 2)}
        cases["600 classes"] = (relabel(folder / "classes", 600, 40), "epochs=3")
        cases["1,000 boxes an image"] = (relabel(folder / "boxes", 3, 1000), "epochs=3")
        rows = []
        for number, (name, (root, *rest)) in enumerate(cases.items()):
            series = memory(f"data.root={root}", "data.multi_scale=false", *rest, f"out={folder / str(number)}")
            rows.append((name, *(f"{series[len(series) * n // 4]:.0f}" for n in (1, 2, 3)), f"{max(series):.0f}"))
        print_table(("MB", "A quarter through", "Half", "Three quarters", "Peak"), rows)


if __name__ == "__main__":
    main()
