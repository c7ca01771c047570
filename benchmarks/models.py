"""Accuracy against speed: train the built-in models alike, score them, and time one picture from file to boxes.

    python benchmarks/models.py score resnet18 dinov2_small "dinov2_small size=384" --data bccd --minutes 2
    python benchmarks/models.py time --data bccd
    python benchmarks/models.py report

`score` writes one JSON file for each model into --out, and skips those that are there. `time` needs only these files
and the pictures, so it can run later on another machine. Where the checkpoint is missing, it times the same network
with random weights, and gives NMS the candidates that the trained network found in the same pictures.
"""

import argparse
import json
import os
import re
import shlex
import sys
import time
from pathlib import Path
from statistics import median

import msgspec
from models_plot import plot
from models_replay import recorded_candidates, stand_in
from shared import DETECTOR, print_table, run, scratch

from detector import Detector
from detector.datasets.source import DataSource
from detector.datasets.splits.evaluating import completed_from_run, split_to_score
from detector.errors import UserError
from detector.files import BEST, METRICS, write_json
from detector.hardware import cores
from detector.model.checkpoint import load_network

TIMED_PICTURES = 20


def trained(model: str, folder: Path, options: argparse.Namespace) -> Path:
    """Train a built-in model in `folder` and return its checkpoint. `model` is its name and its own settings."""
    name, *own_settings = shlex.split(model)
    lengths = {"minutes": options.minutes, "epochs": options.epochs}
    length = [f"{key}={value}" for key, value in lengths.items() if value is not None]
    settings = [f"model={name}", f"data.root={options.data}", *length, *options.overrides, *own_settings]
    run(*DETECTOR, "train", *settings, f"out={folder}")
    return folder / BEST


def scored(checkpoint: Path, folder: Path, options: argparse.Namespace) -> dict:
    """Return a checkpoint's scores, and all that `time` needs to do without the checkpoint."""
    run_folder = checkpoint.parent
    source = completed_from_run(DataSource(options.data), run_folder)
    _, split, records = split_to_score(source, options.split, run_folder)
    data = f"data.root={options.data}", f"split={split}"
    run(*DETECTOR, "evaluate", f"weights={checkpoint}", *data, "runtime=torch", f"out={folder}")
    metrics, network = json.loads((folder / METRICS).read_text()), load_network(checkpoint)
    spacing = max(len(records) // TIMED_PICTURES, 1)
    pictures = records.paths[::spacing][:TIMED_PICTURES].tolist()
    return {key: metrics[key] for key in ("split", "images", "map", "map_50", "voc07_map", "intervals")} | {
        "set": options.data.resolve().name,
        "checkpoint": str(checkpoint.resolve()),
        "checkpoint_modified": checkpoint.stat().st_mtime,
        "parameters": sum(parameter.numel() for parameter in network.parameters()),
        "spec": msgspec.to_builtins(network.spec),
        "pictures": [os.path.relpath(picture, options.data) for picture in pictures],
        "candidates": recorded_candidates(checkpoint, pictures),
    }


def score(options: argparse.Namespace) -> None:
    """Train each model that is not a finished run, and score it."""
    options.out.mkdir(parents=True, exist_ok=True)
    for model in options.models:
        is_run = (Path(model) / BEST).is_file()
        label = Path(model).resolve().name if is_run else model
        stem = re.sub(r"[^\w-]+", "-", label)
        if (file := options.out / f"{stem}.json").exists():
            print(f"Keeping {file}.")
            continue
        checkpoint = Path(model) / BEST if is_run else trained(model, options.out / stem, options)
        training = None if is_run else {key: getattr(options, key) for key in ("minutes", "epochs", "overrides")}
        with scratch() as folder:
            result = {"model": label, "training": training} | scored(checkpoint, folder / "scores", options)
        write_json(file, result)
        print(f"{label}: {result['split']} AP {result['map']:.1%}", flush=True)


def read_results(out: Path) -> dict[Path, dict]:
    """Return the results in a folder, by their files. Exit unless they can be compared."""
    results = {file: json.loads(file.read_text()) for file in sorted(out.glob("*.json"))}
    if not results:
        sys.exit(f"There are no results in {out}. Run `score` first.")
    if len({(result["set"], result["split"], result["images"]) for result in results.values()}) > 1:
        sys.exit(f"The results in {out} were scored on different images. Keep each set and split in its own --out.")
    return results


def has_checkpoint(result: dict) -> bool:
    """Return whether the checkpoint that was scored is on this machine, unchanged."""
    checkpoint = Path(result["checkpoint"])
    return checkpoint.is_file() and checkpoint.stat().st_mtime == result["checkpoint_modified"]


def seconds_each(detector: Detector, pictures: list[Path]) -> list[float]:
    """Return the time that `predict` takes for each of the files, one at a time."""
    seconds = []
    for picture in pictures:
        began = time.perf_counter()
        detector.predict(picture)
        seconds.append(time.perf_counter() - began)
    return seconds


def time_models(options: argparse.Namespace) -> None:
    """Add to each result its median milliseconds a picture. The models take turns, as a machine's speed drifts."""
    results = read_results(options.out)
    loading = {"device": options.device, "runtime": options.runtime, "precision": options.precision}
    pictures = {file: [options.data / name for name in result["pictures"]] for file, result in results.items()}
    is_trained = {file: has_checkpoint(result) and not options.random_weights for file, result in results.items()}
    seconds: dict[Path, list[float]] = {file: [] for file in results}
    with scratch() as folder:
        detectors = {}
        for file, result in results.items():
            if is_trained[file]:
                detectors[file] = Detector.load(result["checkpoint"], **loading)
            else:
                detectors[file] = stand_in(result["spec"], result["candidates"], folder / BEST, **loading)
            seconds_each(detectors[file], pictures[file])  # compiles the model for every shape
        for _ in range(options.rounds):
            for file, detector in detectors.items():
                seconds[file] += seconds_each(detector, pictures[file])
    for file, result in results.items():
        timing = {"ms": 1000 * median(seconds[file]), "runtime": detectors[file].runtime.name, "cores": cores()}
        write_json(file, result | {"timing": timing | {"weights": "trained" if is_trained[file] else "random"}})


def report(out: Path) -> None:
    """Print the table, and plot the models that have been timed."""
    results = sorted(read_results(out).values(), key=lambda result: result["map"])
    rows = []
    for result in results:
        low, high = result["intervals"]["map"]
        timing = result.get("timing")
        speed = (f"{timing['ms']:.1f}", f"{timing['runtime']}; {timing['weights']} weights") if timing else ("", "")
        accuracy = f"{100 * result['map']:.1f}", f"{100 * low:.1f} to {100 * high:.1f}", f"{100 * result['map_50']:.1f}"
        rows.append((result["model"], result["spec"]["size"], f"{result['parameters'] / 1e6:.1f}", *accuracy, *speed))
    print_table(("Model", "Size", "Million parameters", "AP", "95% interval", "AP50", "ms", "Timed with"), rows)
    if timed := [result for result in results if "timing" in result]:
        plot(timed, out / "models.png")
        print(f"The plot is {out / 'models.png'}.")


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    commands = parser.add_subparsers(dest="command", required=True)
    scoring = commands.add_parser("score", help="train and score")
    scoring.add_argument("models", nargs="+", help="a built-in model's name with any settings, or a run's folder")
    length = scoring.add_mutually_exclusive_group()
    length.add_argument("--minutes", type=float)
    length.add_argument("--epochs", type=int)
    scoring.add_argument("--overrides", nargs="*", default=[], help="settings for every training, such as seed=1")
    scoring.add_argument("--split", help="by default test where the set has one, else val")
    timing = commands.add_parser("time", help="time the scored models on this machine")
    timing.add_argument("--device", default="cpu")
    timing.add_argument("--runtime", default="auto")
    timing.add_argument("--precision", default="auto")
    timing.add_argument("--rounds", type=int, default=5)
    timing.add_argument("--random-weights", action="store_true", help="even where the checkpoint is here")
    for command in (scoring, timing):
        command.add_argument("--data", type=Path, required=True, help="the data set's folder")
    for command in (scoring, timing, commands.add_parser("report", help="print the table and draw the plot")):
        command.add_argument("--out", type=Path, default=Path("runs/models"))
    return parser.parse_args()


def main() -> None:
    options = parse_options()
    try:
        if options.command == "score":
            score(options)
        elif options.command == "time":
            time_models(options)
    except UserError as error:
        sys.exit(str(error))
    report(options.out)


if __name__ == "__main__":
    main()
