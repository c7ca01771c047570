"""What speed costs: the mAP of each runtime and export against fp32 PyTorch, on a test split."""

import argparse
import time
from pathlib import Path

from msgspec.structs import replace
from shared import print_table, scratch

from detector import Detector
from detector.datasets.reading import read_dataset
from detector.datasets.source import DataSource
from detector.datasets.splits import named_split, training_splits, with_classes
from detector.metrics.scores import score

CONF, MAX_DET = 0.001, 300
CALIBRATION_PICTURES = 300


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--weights", required=True, type=Path)
    parser.add_argument("--names", type=Path, help="for Darknet weights")
    parser.add_argument("--data", required=True, type=Path, help="a data set with a test split")
    parser.add_argument("--every", type=int, default=4, help="score every Nth test picture; 1 for all")
    args = parser.parse_args()

    dataset = read_dataset(source := DataSource(args.data))
    training = training_splits(dataset, source)[0].paths.tolist()
    calibration = training[:: max(len(training) // CALIBRATION_PICTURES, 1)]
    with scratch() as folder:
        exact = Detector.load(args.weights, names=args.names, runtime="torch", precision="fp32")
        test = with_classes(named_split(dataset, source, "test"), dataset.classes, exact.classes)
        test = test.take(range(0, len(test), args.every))
        without_voting = Detector.load(args.weights, names=args.names).optimise()
        without_voting.spec = replace(without_voting.spec, voting=False)
        detectors = {
            "Reference": exact,
            "Default": Detector.load(args.weights, names=args.names).optimise(),
            "Default, without voting": without_voting,
            "ONNX export": Detector.load(exact.export(folder / "model.onnx"), runtime="onnxruntime"),
            "int8 export": Detector.load(exact.export(folder / "model.xml", int8=True, images=calibration)),
        }
        rows, reference = [], None
        for name, detector in detectors.items():
            started = time.perf_counter()
            found = detector.predict(test.paths.tolist(), CONF, max_det=MAX_DET)
            ms = 1000 * (time.perf_counter() - started) / len(test)
            scores = score(test, found, exact.classes)
            figures = scores.map, scores.map_50, scores.voc07_map
            reference = reference or figures
            cells = (f"{ours:.4f} ({ours - base:+.4f})" for ours, base in zip(figures, reference, strict=True))
            rows.append([name, detector.runtime.name, *cells, f"{ms:.1f}"])
    print(f"{args.weights.name} on {len(test):,} test pictures of {args.data.name}.")
    print_table(["", "Runtime", "mAP", "mAP50", "VOC07 mAP", "ms a picture"], rows)


if __name__ == "__main__":
    main()
