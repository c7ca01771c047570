"""Size, speed and test AP of every export format, against the checkpoint. Prints Markdown.

python benchmarks/export_formats.py --weights resnet18.ckpt mobilenetv3.ckpt --data bccd
python benchmarks/export_formats.py --weights resnet18.ckpt --data bccd --voting

Each export is run by its own runtime. A format whose extra is not installed is left out. Formats with a fixed input
get the shape that the checkpoint uses for the first test picture.
"""

import argparse
import time
from collections.abc import Callable, Sequence
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from statistics import median

import numpy as np
from msgspec.structs import replace
from shared import print_table, scratch

from detector import Detector
from detector.datasets.reading import read_dataset
from detector.datasets.source import DataSource
from detector.datasets.splits import named_split, training_splits, with_classes
from detector.export.exporting import ExportOptions, export
from detector.inference.postprocess import Postprocess, select
from detector.inference.preprocess import prepare
from detector.inference.runtimes.ort import OnnxRuntime
from detector.metrics.scores import score
from detector.model.checkpoint import load_network

CONF, MAX_DET = 0.001, 300
TIMED_PICTURES, ROUNDS = 20, 3
# The row's name, the file, the options for export and for loading, and the library that it needs.
FORMATS = [
    ("ONNX", "model.onnx", {}, {"runtime": "onnxruntime"}, "onnx"),
    ("ONNX, fp16", "model.onnx", {"fp16": True}, {"runtime": "onnxruntime"}, "onnx"),
    ("ONNX, int8", "model.onnx", {"int8": True}, {"runtime": "onnxruntime"}, "onnx"),
    ("OpenVINO", "model.xml", {}, {"precision": "fp32"}, "openvino"),
    ("OpenVINO, as run by default", "model.xml", {}, {}, "openvino"),
    ("OpenVINO, int8", "model.xml", {"int8": True}, {}, "nncf"),
    ("ncnn", "model.param", {}, {}, "pnnx"),
    ("ncnn, fp16", "model.param", {"fp16": True}, {}, "pnnx"),
    ("LiteRT", "model.tflite", {}, {}, "litert_torch"),
]


def milliseconds(contenders: Sequence[Callable], inputs: Sequence) -> list[float]:
    """Each contender's time for one input: the median over rounds in which they take turns, after one to warm up."""
    rounds = []
    for _ in range(1 + ROUNDS):
        rounds.append([])
        for run in contenders:
            started = time.perf_counter()
            for item in inputs:
                run(item)
            rounds[-1].append(1000 * (time.perf_counter() - started) / len(inputs))
    return [median(times) for times in zip(*rounds[1:], strict=True)]


def compare_formats(weights: Path, data: Path, folder: Path, quick: bool) -> None:
    source = Detector.load(weights, runtime="torch", precision="fp32")
    dataset = read_dataset(data_source := DataSource(data))
    calibration = np.random.default_rng(0).permutation(training_splits(dataset, data_source)[0].paths).tolist()
    test = with_classes(named_split(dataset, data_source, "test"), dataset.classes, source.classes)
    pictures = test.paths.tolist()
    if quick:
        calibration, pictures = calibration[:8], pictures[:TIMED_PICTURES]
    shape = prepare(pictures[0], source.spec).views[0].pixels.shape[:2]

    models = {"The checkpoint": (source, weights.stat().st_size)}
    for name, file, options, loading, library in FORMATS:
        if find_spec(library):
            fixed = shape if file.endswith((".param", ".tflite")) else None
            path = source.export(folder / name / file, images=calibration, shape=fixed, **options).path
            models[name] = Detector.load(path, **loading), sum(part.stat().st_size for part in path.parent.iterdir())

    detectors = [detector for detector, _ in models.values()]
    times = milliseconds([detector.predict for detector in detectors], pictures[:TIMED_PICTURES])
    header = ["Format", "Runtime", "MB", "ms a picture"]
    rows = [
        [name, detector.runtime.name, f"{size / 1e6:.1f}", f"{ms:.1f}"]
        for (name, (detector, size)), ms in zip(models.items(), times, strict=True)
    ]
    if not quick:
        aps = [100 * score(test, one.predict(pictures, CONF, max_det=MAX_DET), source.classes).map for one in detectors]
        header += ["AP", "Change"]
        rows = [[*row, f"{ap:.2f}", f"{ap - aps[0]:+.2f}"] for row, ap in zip(rows, aps, strict=True)]
    print(f"{weights} ({source.spec.backbone}) on {len(pictures):,} test pictures of {data.name}.")
    print_table(header, rows)


def compare_voting(weights: Path, data: Path, folder: Path) -> None:
    """Time NMS and voting inside the graph and outside it, from the resized picture to the detections."""
    network = load_network(weights)
    test = named_split(read_dataset(data_source := DataSource(data)), data_source, "test")
    inputs = [prepare(path, network.spec).views[0].pixels[None] for path in test.paths[:TIMED_PICTURES].tolist()]
    settings = Postprocess(network.spec.conf)

    def runtime(name: str, voting: bool, nms: Postprocess | None) -> OnnxRuntime:
        spec = replace(network.spec, voting=voting)
        return OnnxRuntime(export(network, spec, ExportOptions(folder / f"{name}.onnx", nms=nms)).path)

    def inside(model: OnnxRuntime, images: np.ndarray) -> None:
        model.session.run(["detections"], {"images": images})

    bare = runtime("bare", False, None)
    contenders = {
        "The network alone": lambda images: bare(images, 0),
        "NMS in the graph": partial(inside, runtime("nms", False, settings)),
        "NMS and voting in the graph": partial(inside, runtime("voting", True, settings)),
        "NMS and voting in NumPy": lambda images: select(bare(images, 0)[0], settings, voting=True),
    }
    times = milliseconds(list(contenders.values()), inputs)
    print(f"{weights} in ONNX Runtime, at conf={settings.conf:.2f}.")
    print_table(["", "ms a picture"], ([name, f"{ms:.2f}"] for name, ms in zip(contenders, times, strict=True)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--weights", required=True, type=Path, nargs="+", help="checkpoints trained on the data set")
    parser.add_argument("--data", required=True, type=Path, help="a data set with a test split")
    parser.add_argument("--voting", action="store_true", help="time the voting inside an ONNX graph instead")
    parser.add_argument("--quick", action="store_true", help="measure sizes and times, but not AP")
    args = parser.parse_args()
    for weights in args.weights:
        with scratch() as folder:
            if args.voting:
                compare_voting(weights, args.data, folder)
            else:
                compare_formats(weights, args.data, folder, args.quick)


if __name__ == "__main__":
    main()
