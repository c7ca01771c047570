"""Accuracy for the time spent: train detector and Ultralytics in turns, and score both with pycocotools.

    python benchmarks/accuracy.py bccd cones --out runs/accuracy

Each set needs a test split. Ultralytics runs with each of its settings, and the one that does best on validation is
reported. Finished runs are kept in --out, so the same command resumes, and more sets or times can be added.
"""

import argparse
import contextlib
import io
import json
from collections.abc import Sequence
from itertools import zip_longest
from pathlib import Path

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

PEER_SETTINGS = ["yolo11n:1e-3:0", "yolo11n:3e-3:0", "resnet18:1e-3:0", "resnet18:1e-3:2", "resnet18:3e-4:2"]


def prepare(root: Path, folder: Path, arguments: Sequence[str] = ()) -> dict[str, str]:
    """Write our splits as a YOLO set for Ultralytics, and val and test as COCO files, whose paths are returned."""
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
    for split in ("val", "test"):
        (folder / f"{split}.json").write_text(json.dumps(coco_document(whole, split, root)))
    return {split: str(folder / f"{split}.json") for split in ("val", "test")}


def coco_scores(annotations: str, results: Path) -> list[float]:
    """Return the AP and AP50 of a COCO results file, by pycocotools."""
    with contextlib.redirect_stdout(io.StringIO()):
        truth = COCO(annotations)
        evaluation = COCOeval(truth, truth.loadRes(str(results)), "bbox")
        evaluation.evaluate()
        evaluation.accumulate()
        evaluation.summarize()
    return evaluation.stats[:2].tolist()


def ours(root: Path, minutes: float, options: argparse.Namespace, work: Path, annotations: dict) -> dict:
    """Train and score detector."""
    data = *options.arguments, f"data.root={root}"
    run(*DETECTOR, "train", *data, f"minutes={minutes}", f"size={options.size}", f"seed={options.seed}", f"out={work}")
    run(*DETECTOR, "evaluate", *data, f"weights={work}", "split=test", "runtime=torch", f"out={work / 'test'}")
    validation, test = (json.loads((folder / "metrics.json").read_text()) for folder in (work, work / "test"))
    scores = coco_scores(annotations["test"], work / "test/detections.json")
    return {"val": [validation["map"]], "test": scores, "voc07_map": test["voc07_map"]}


def theirs(setting: str, minutes: float, options: argparse.Namespace, work: Path, annotations: dict) -> dict:
    """Train and score Ultralytics, with a setting of the form model:learning rate:frozen stages."""
    model, lr, freeze = setting.split(":")
    job = {"model": model, "lr": float(lr), "freeze": int(freeze), "minutes": minutes, "batch": 8, "out": str(work)}
    job |= {"size": options.size, "seed": options.seed, "imagenet": compose("train", options.arguments).model.backbone}
    job |= {"data": str(Path(annotations["test"]).with_name("data.yaml")), "annotations": annotations}
    run(options.peers or peers_python(), Path(__file__).with_name("accuracy_ultralytics.py"), json.dumps(job))
    return {split: coco_scores(file, work / f"{split}.json") for split, file in annotations.items()}


def best_runs(results: list[dict]) -> list[dict]:
    """Return the run that did best on validation, for each data set, tool and training time."""
    ranked = sorted(results, key=lambda row: row["val"][0])
    best = {(row["set"], row["tool"], row["minutes"]): row for row in ranked}
    return [best[key] for key in sorted(best)]


def plot(rows: list[dict], file: Path) -> None:
    sets = sorted({row["set"] for row in rows})
    figure = Figure(figsize=(3.4 * len(sets), 3.2), layout="constrained")
    for name, axes in zip(sets, figure.subplots(1, len(sets), squeeze=False)[0], strict=True):
        for tool, colour in (("detector", "C0"), ("Ultralytics", "C1")):
            points = [
                (row["minutes"], 100 * row["test"][0]) for row in rows if (row["set"], row["tool"]) == (name, tool)
            ]
            if points:
                axes.plot(*zip(*points, strict=True), "o-", color=colour, label=tool)
        low, high = axes.get_ylim()
        axes.set_ylim(low - 5, high + 5)  # a gap within the noise must not fill the plot
        axes.set(title=name, xlabel="minutes of training", ylabel="test AP (0.5:0.95)", xlim=0)
        axes.grid(alpha=0.3)
        axes.legend(loc="lower right")
    figure.savefig(file, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sets", type=Path, nargs="+")
    parser.add_argument("--out", type=Path, default=Path("runs/accuracy"))
    parser.add_argument("--minutes", type=float, nargs="*", default=[1.5, 6])
    parser.add_argument("--peer-minutes", type=float, nargs="*", default=[1.5, 6])
    parser.add_argument("--peer-settings", nargs="*", default=PEER_SETTINGS, help="model:learning rate:frozen stages")
    parser.add_argument("--peers", type=Path, help="the peers' Python; by default they are installed in .peers")
    parser.add_argument("--experiment", help="detector's experiment; Ultralytics gets its splits and backbone")
    parser.add_argument("--size", type=int, default=320)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    options.arguments = [f"+experiment={options.experiment}"] if options.experiment else []
    options.out.mkdir(parents=True, exist_ok=True)
    for root in options.sets:
        own = [("detector", options.experiment or "default", minutes) for minutes in options.minutes]
        peer = [("Ultralytics", s, minutes) for minutes in options.peer_minutes for s in options.peer_settings]
        with scratch() as folder:
            annotations = prepare(root, folder / "data", options.arguments)
            for tool, setting, minutes in filter(None, (job for pair in zip_longest(own, peer) for job in pair)):
                name = f"{root.name} {setting.replace(':', ' ')} {minutes:g}"
                if not (file := options.out / f"{name}.json").exists():
                    (work := folder / name).mkdir()
                    train, what = (ours, root) if tool == "detector" else (theirs, setting)
                    row = {"set": root.name, "tool": tool, "setting": setting, "minutes": minutes}
                    file.write_text(json.dumps(row | train(what, minutes, options, work, annotations)))
    rows = best_runs([json.loads(file.read_text()) for file in options.out.glob("*.json")])
    cells = [
        (r["set"], r["tool"], r["setting"], f"{r['minutes']:g}", *(f"{100 * x:.1f}" for x in r["test"])) for r in rows
    ]
    print_table(("Set", "Tool", "Setting", "Minutes", "Test AP", "AP50"), cells)
    plot(rows, options.out / "accuracy.png")


if __name__ == "__main__":
    main()
