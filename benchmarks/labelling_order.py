"""Does labelling the pictures that a model doubts, and that are unlike each other, teach more than random ones?

    python benchmarks/labelling_order.py raccoon cones

For each data set and seed, a model is trained on 25 random photos. It ranks the other training photos, whose labels it
has not seen. Two more models are then trained for the same number of steps: one with the 25 photos that rank first
added, and one with 25 random ones. All are scored once, after their last step, on the set's validation images.
Finished runs are kept in --out, so the same command resumes.
"""

import argparse
import json
import random
from collections.abc import Iterable, Sequence
from pathlib import Path
from statistics import mean

import numpy as np
from shared import print_table

from detector import Detector, train
from detector.console import console
from detector.datasets.reading import read_dataset
from detector.datasets.source import DataSource
from detector.datasets.splits import training_splits
from detector.inference.result import Result
from detector.inference.sources import decoded
from detector.media.resizing import resize

ROUND = 25  # photos that are labelled at a time
POOL = 400  # the most photos to choose from
THUMBNAIL_SIDE = 4
VAL_SHARE = 0.35  # for a set with no validation split


def summary(result: Result) -> tuple[float, np.ndarray, np.ndarray]:
    """Return the model's doubt from 0 to 1, a tiny thumbnail, and the boxes' mean size, number and classes."""
    pixels, _ = decoded(result.picture, long_side=8 * THUMBNAIL_SIDE)
    thumbnail = resize(pixels, THUMBNAIL_SIDE, THUMBNAIL_SIDE).ravel().astype(np.float32)
    if not (total := result.scores.sum()):
        return 1.0, thumbnail, np.zeros(3 + len(result.classes), np.float32)
    weights = result.scores / total
    width, height = weights @ ((result.boxes[:, 2:] - result.boxes[:, :2]) / result.size)
    classes = np.bincount(result.labels, weights, len(result.classes))
    content = np.array([width, height, total / (1 + total), *classes], np.float32)
    return float(1 - weights @ result.scores), thumbnail, content


def first_ranked(results: Iterable[Result]) -> list[int]:
    """Choose `ROUND` results. Each has the highest product of its doubt and its distance from those chosen before."""
    doubts, *descriptions = map(np.array, zip(*map(summary, results), strict=True))
    features = np.hstack([part / max(float(np.sqrt(part.var(axis=0).sum())), 1e-6) for part in descriptions])
    distances = np.full(len(doubts), 2.0)  # capped, so that odd pictures do not win by their oddness alone
    chosen: list[int] = []
    for _ in range(ROUND):
        worth = doubts * distances
        worth[chosen] = -1
        chosen.append(best := int(worth.argmax()))
        distances = np.minimum(distances, np.linalg.norm(features - features[best], axis=1))
    return chosen


def trained(root: Path, photos: Sequence[Path], val: Sequence[Path], out: Path, arguments: Sequence[str]) -> float:
    """Train on `photos` unless `out` holds that run already, and return the validation AP in percent."""
    if not (out / "metrics.json").exists():
        out.parent.mkdir(parents=True, exist_ok=True)
        lists = {"train": out.with_suffix(".train.txt"), "val": out.with_suffix(".val.txt")}
        for file, paths in zip(lists.values(), (photos, val), strict=True):
            file.write_text("".join(f"{path}\n" for path in paths), encoding="utf-8")
        data = [f"data.root={root}", *(f"data.{split}={file}" for split, file in lists.items()), "data.workers=0"]
        train("model=resnet18", *data, *arguments, "trainer.check_val_every_n_epoch=1000000", "logger=[]", f"out={out}")
    return 100 * json.loads((out / "metrics.json").read_bytes())["map"]


def compare(root: Path, seed: int, options: argparse.Namespace) -> list[float]:
    """Return the AP from the first photos alone, with random photos added, and with the first-ranked added."""
    source = DataSource(root=root, val_share=VAL_SHARE)
    pool, val = ([Path(path) for path in split.paths] for split in training_splits(read_dataset(source), source))
    random.Random(seed).shuffle(pool)
    first, unlabelled = pool[:ROUND], pool[ROUND : ROUND + POOL]
    folder = options.out.resolve() / f"{root.name}-{seed}"
    arguments = [f"seed={seed}", f"size={options.size}", f"trainer.max_steps={options.steps}"]

    scores = [trained(root, first, val, folder / "first", arguments)]
    order = first_ranked(Detector.load(folder / "first/best.ckpt").stream(unlabelled))
    ranked = [unlabelled[index] for index in order]
    for name, added in (("random", unlabelled), ("ranked", ranked)):
        scores.append(trained(root, first + added[:ROUND], val, folder / name, arguments))
    print(root.name, seed, *(f"{ap:.1f}" for ap in scores), flush=True)
    return scores


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sets", type=Path, nargs="+")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--size", type=int, default=192)
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--out", type=Path, default=Path("runs/labelling-order"))
    options = parser.parse_args()
    console.quiet = True
    rows = []
    for root in options.sets:
        runs = [compare(root.resolve(), seed, options) for seed in options.seeds]
        means = [f"{mean(column):.1f}" for column in zip(*runs, strict=True)]
        gains = ", ".join(f"{ranked - at_random:+.1f}" for _, at_random, ranked in runs)
        rows.append((root.name, *means, gains))
    print_table(("Set", "25 photos", "25 more, at random", "25 more, ranked first", "Gain for each seed"), rows)


if __name__ == "__main__":
    main()
