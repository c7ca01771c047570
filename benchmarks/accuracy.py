"""Accuracy for the time spent: train detector and its peers in turns, and score them all with pycocotools.

    python benchmarks/accuracy.py bccd cones --out runs/accuracy

Each set needs a test split. A peer runs with each of its settings, and the one that does best on validation is
reported. Finished runs are kept in --out, so the same command resumes, and more sets or times can be added.

A peer's setting is MODEL:LEARNING_RATE:FROZEN_STAGES:SIZE. Five frozen stages are the whole backbone.

    yolo11n    Ultralytics from random weights. SIZE is the long side.
    resnet18   Ultralytics' head on an ImageNet ResNet-18. SIZE is the long side.
    detr       DETR-R50, trained on COCO. SIZE is the short side.

Without SIZE, Ultralytics takes --size or else 320, and DETR takes 480, the smallest that it was trained at.
"""

import argparse
import contextlib
import io
import json
import re
import sys
import time
from collections.abc import Sequence
from itertools import product, zip_longest
from pathlib import Path
from typing import NamedTuple

from matplotlib.figure import Figure
from peers import peers_python
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from shared import DETECTOR, print_table, run, scratch

from detector.commands.config import compose, typed
from detector.datasets.formats.coco import coco_document
from detector.datasets.reading import read_dataset
from detector.datasets.records import Dataset
from detector.datasets.source import DataSource
from detector.datasets.splits import training_splits
from detector.inference.loading import Loading

OURS, ULTRALYTICS, DETR = "detector", "Ultralytics", "DETR-R50"
TOOL_OF_MODEL = {"yolo11n": ULTRALYTICS, "resnet18": ULTRALYTICS, "detr": DETR}
PEER_SETTINGS = ["yolo11n:1e-3:0", "yolo11n:3e-3:0", "resnet18:1e-3:0", "resnet18:1e-3:2", "resnet18:3e-4:2"]
PEER_SETTINGS += ["detr:1e-4:5:320", "detr:1e-4:2:320", "detr:1e-5:5:480"]
ULTRALYTICS_SIZE, DETR_SHORT_SIDE = 320, 480


class PeerSetting(NamedTuple):
    """How a peer is trained. `text` is the setting as it was written."""

    text: str
    model: str
    lr: float
    freeze: int
    size: int | None


class Contender(NamedTuple):
    """One training run. `minutes` is None where detector chooses the length, and `peer` is None for detector."""

    tool: str
    setting: str
    minutes: float | None
    peer: PeerSetting | None = None


def peer_setting(text: str) -> PeerSetting:
    """Parse MODEL:LEARNING_RATE:FROZEN_STAGES, with or without :SIZE."""
    model, lr, freeze, *size = text.split(":")
    if model not in TOOL_OF_MODEL or len(size) > 1:
        raise ValueError(text)
    return PeerSetting(text, model, float(lr), int(freeze), int(size[0]) if size else None)


def minutes_or_auto(text: str) -> float | None:
    return None if text == "auto" else float(text)


def contenders(options: argparse.Namespace) -> list[Contender]:
    """Return the runs for one data set. The tools take turns, so that a drift in the machine's speed hits them all."""
    own_setting = " ".join([options.experiment or "default", *options.overrides])
    runs = [Contender(OURS, own_setting, minutes) for minutes in options.minutes]
    for minutes, peer in product(options.peer_minutes, options.peer_settings):
        if minutes:
            runs.append(Contender(TOOL_OF_MODEL[peer.model], peer.text, minutes, peer))
        elif peer.model == "detr":  # the other peers detect nothing before they are trained
            runs.append(Contender(DETR, f"detr:untrained:{peer.size or DETR_SHORT_SIDE}", 0, peer))
    by_tool = [[one for one in runs if one.tool == tool] for tool in (OURS, ULTRALYTICS, DETR)]
    return [one for turn in zip_longest(*by_tool) for one in turn if one]


def prepare(root: Path, folder: Path, arguments: Sequence[str] = ()) -> dict[str, str]:
    """Write our splits as COCO files, and train also as a YOLO set. Return the paths of val and test."""
    source = typed(DataSource, compose("train", [*arguments, f"data.root={root}"]).data, "data")
    dataset = read_dataset(source)
    splits = dict(zip(("train", "val"), training_splits(dataset, source), strict=True), test=dataset.splits["test"])
    for kind in ("images", "labels"):
        (folder / kind).mkdir(parents=True)
    for number, record in enumerate(splits["train"]):
        (folder / "images" / f"{number}{record.path.suffix}").symlink_to(record.path.resolve())
        corners = record.boxes[~record.ignore].reshape(-1, 2, 2) / (record.width, record.height)
        rows = zip(record.labels[~record.ignore], corners.mean(axis=1), corners[:, 1] - corners[:, 0], strict=True)
        (folder / f"labels/{number}.txt").write_text("".join(f"{c} {x} {y} {w} {h}\n" for c, (x, y), (w, h) in rows))
    (folder / "data.yaml").write_text(json.dumps({"train": "images", "val": "images", "names": dataset.classes}))
    whole = Dataset(dataset.classes, splits, dataset.category_ids)
    for split in splits:
        (folder / f"{split}.json").write_text(json.dumps(coco_document(whole, split, root)))
    return {split: str(folder / f"{split}.json") for split in ("val", "test")}


def coco_scores(annotations: str, results: Path) -> list[float]:
    """Return the AP and AP50 of a COCO results file, by pycocotools."""
    if not json.loads(results.read_text()):
        return [0.0, 0.0]  # pycocotools cannot load an empty list
    with contextlib.redirect_stdout(io.StringIO()):
        truth = COCO(annotations)
        evaluation = COCOeval(truth, truth.loadRes(str(results)), "bbox")
        evaluation.evaluate()
        evaluation.accumulate()
        evaluation.summarize()
    return evaluation.stats[:2].tolist()


def ours(root: Path, minutes: float | None, options: argparse.Namespace, work: Path, annotations: dict) -> dict:
    """Train and score detector. Where it chooses the length, the whole command's minutes are reported."""
    data = *options.arguments, f"data.root={root}"
    chosen = {"minutes": minutes, "size": options.size, "seed": options.seed, "out": work}
    settings = [f"{key}={value}" for key, value in chosen.items() if value is not None]
    began = time.monotonic()
    run(*DETECTOR, "train", *data, *options.overrides, *settings)
    minutes = minutes or round((time.monotonic() - began) / 60, 1)
    run(*DETECTOR, "evaluate", *data, f"weights={work}", "split=test", "runtime=torch", f"out={work / 'test'}")
    validation, test = (json.loads((folder / "metrics.json").read_text()) for folder in (work, work / "test"))
    scores = coco_scores(annotations["test"], work / "test/detections.json")
    facts = {"minutes": minutes, "size": test["size"], "backbone": Loading(work).network().spec.backbone}
    return facts | {"val": [validation["map"]], "test": scores, "voc07_map": test["voc07_map"]}


def theirs(peer: PeerSetting, minutes: float, options: argparse.Namespace, work: Path, annotations: dict) -> dict:
    """Train and score a peer, in a process of its own."""
    data = Path(annotations["test"]).parent
    job = {"model": peer.model, "lr": peer.lr, "freeze": peer.freeze, "minutes": minutes, "seed": options.seed}
    job |= {"annotations": annotations, "out": str(work)}
    if peer.model == "detr":
        script = "accuracy_detr.py"
        job |= {"size": peer.size or DETR_SHORT_SIDE, "batch": 4, "train": str(data / "train.json")}
    else:
        script = "accuracy_ultralytics.py"
        job |= {"size": peer.size or options.size or ULTRALYTICS_SIZE, "batch": 8, "data": str(data / "data.yaml")}
        job |= {"imagenet": compose("train", ["model=resnet18"]).model.backbone}
    run(options.peers or peers_python(), Path(__file__).with_name(script), json.dumps(job))
    facts = json.loads(file.read_text()) if (file := work / "facts.json").exists() else {}
    scores = {split: coco_scores(truth, work / f"{split}.json") for split, truth in annotations.items()}
    return facts | {"minutes": minutes, "size": job["size"]} | scores


def best_runs(results: list[dict]) -> list[dict]:
    """Return the run that did best on validation, for each data set, tool and training time."""
    ranked = sorted(results, key=lambda row: row["val"][0])
    best = {(row["set"], row["tool"], row["minutes"]): row for row in ranked}
    return [best[key] for key in sorted(best)]


def plot(rows: list[dict], file: Path) -> None:
    sets = sorted({row["set"] for row in rows})
    figure = Figure(figsize=(3.4 * len(sets), 3.2), layout="constrained")
    for name, axes in zip(sets, figure.subplots(1, len(sets), squeeze=False)[0], strict=True):
        for tool, colour in ((OURS, "C0"), (ULTRALYTICS, "C1"), (DETR, "C2")):
            points = [
                (row["minutes"], 100 * row["test"][0]) for row in rows if (row["set"], row["tool"]) == (name, tool)
            ]
            if points:
                axes.plot(*zip(*points, strict=True), "o-", color=colour, label=tool, clip_on=False)
        low, high = axes.get_ylim()
        axes.set_ylim(low - 5, high + 5)  # a gap within the noise must not fill the plot
        axes.set(title=name, xlabel="minutes of training", ylabel="test AP (0.5:0.95)", xlim=0)
        axes.grid(alpha=0.3)
        axes.legend(loc="lower right")
    figure.savefig(file, dpi=110)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("sets", type=Path, nargs="+")
    add("--splits", type=Path, nargs=3, metavar=("TRAIN", "VAL", "TEST"), help="lists of images, for a set's own")
    add("--out", type=Path, default=Path("runs/accuracy"))
    add("--minutes", type=minutes_or_auto, nargs="*", default=[1.5, 6], help="auto lets detector choose; none skips it")
    add("--peer-minutes", type=float, nargs="*", default=[1.5, 6], help="0 scores DETR as it is; none skips the peers")
    add("--peer-settings", type=peer_setting, nargs="*", default=list(map(peer_setting, PEER_SETTINGS)))
    add("--peers", type=Path, help="the peers' Python; by default they are installed in .peers")
    add("--experiment", help="detector's experiment; the peers get its splits")
    add("--overrides", nargs="*", default=[], help="more settings for detector's training, such as model=resnet18")
    add("--size", type=int, help="the long side for detector and Ultralytics; by default detector chooses its own")
    add("--seed", type=int, default=0)
    options = parser.parse_args()
    options.arguments = [f"+experiment={options.experiment}"] if options.experiment else []
    if options.splits:
        splits = zip(("train", "val", "test"), options.splits, strict=True)
        options.arguments += [f"data.{split}={path.resolve()}" for split, path in splits]
    return options


def claim_folder(options: argparse.Namespace) -> None:
    """Create --out. Exit if its runs had other splits, another size or another seed, which their names do not tell."""
    splits = [str(path.resolve()) for path in options.splits or ()]
    conditions = f"splits={splits} size={options.size} seed={options.seed}"
    options.out.mkdir(parents=True, exist_ok=True)
    if (file := options.out / "conditions.txt").exists() and file.read_text() != conditions:
        sys.exit(f"{options.out} holds runs with {file.read_text()}. Choose another --out.")
    file.write_text(conditions)


def main() -> None:
    options = parse_options()
    claim_folder(options)
    for root in options.sets:
        with scratch() as folder:
            annotations = prepare(root, folder / "data", options.arguments)
            for number, (tool, setting, minutes, peer) in enumerate(contenders(options)):
                length = "auto" if minutes is None else f"{minutes:g}"
                name = re.sub(r"[:/]", " ", f"{root.name} {setting} {length}")
                if not (file := options.out / f"{name}.json").exists():
                    (work := folder / f"run-{number}").mkdir()
                    train, what = (theirs, peer) if peer else (ours, root)
                    row = {"set": root.name, "tool": tool, "setting": setting}
                    row |= train(what, minutes, options, work, annotations)
                    file.write_text(json.dumps(row))
                    print(f"{name}: AP {row['val'][0]:.1%} on val, {row['test'][0]:.1%} on test", flush=True)
    rows = best_runs([json.loads(file.read_text()) for file in options.out.glob("*.json")])
    if not rows:
        sys.exit("There is nothing to report. Give --minutes, or --peer-minutes and --peer-settings.")
    cells = [
        (r["set"], r["tool"], r["setting"], f"{r['minutes']:g}", *(f"{100 * x:.1f}" for x in r["test"])) for r in rows
    ]
    print_table(("Set", "Tool", "Setting", "Minutes", "Test AP", "AP50"), cells)
    plot(rows, options.out / "accuracy.png")


if __name__ == "__main__":
    main()
