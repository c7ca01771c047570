"""One contender of inference_speed.py, in a process and a Python of its own.

Each line of its input is "one" or "folder". It goes through the pictures one at a time or as a folder, and prints the
seconds that this took and the number of boxes that it found.
"""

import json
import re
import sys
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any
from unittest.mock import MagicMock

CONF, NMS_IOU = 0.25, 0.45
BATCH = 4
# PyTorch-YOLOv3 insists on these, though only its training reads them.
TRAINING_KEYS = "momentum=0.9\ndecay=0\nlearning_rate=0\nburn_in=0\nmax_batches=1\npolicy=steps\nsteps=1\nscales=1\n"

Ways = dict[str, Callable[[list[str]], Iterable[int]]]  # from files to the number of boxes in each


def ours(weights: Path, size: int, voting: bool = False, **options: Any) -> Ways:
    from msgspec.structs import replace

    from detector import Detector

    detector = Detector.load(weights, **options).optimise()
    detector.spec = replace(detector.spec, voting=voting)  # Darknet's files have no place for it
    return {
        "one": lambda files: (len(detector.predict(file, CONF, NMS_IOU)[0]) for file in files),
        "folder": lambda files: map(len, detector.stream(iter(files), CONF, NMS_IOU)),
    }


def opencv(weights: Path, size: int) -> Ways:
    import cv2

    model = cv2.dnn.DetectionModel(cv2.dnn.readNetFromDarknet(str(weights.with_suffix(".cfg")), str(weights)))
    model.setInputParams(1 / 255, (size, size), swapRB=True)

    def find(images: Iterable[Any]) -> Iterable[int]:
        return (len(model.detect(image, CONF, NMS_IOU)[0]) for image in images)

    return {
        "one": lambda files: find(map(cv2.imread, files)),
        "folder": lambda files: find(ThreadPoolExecutor(1).map(cv2.imread, files)),
    }


def pytorchyolo_cfg(weights: Path) -> Path:
    cfg = weights.with_suffix(".pytorchyolo.cfg")
    text = weights.with_suffix(".cfg").read_text().replace("[net]\n", f"[net]\n{TRAINING_KEYS}")
    cfg.write_text(re.sub(r"(?m)^anchors.*", lambda line: re.sub(r"\.\d+", "", line[0]), text))  # whole pixels only
    return cfg


def pytorchyolo(weights: Path, size: int) -> Ways:
    sys.modules["imgaug"] = MagicMock()  # it no longer installs, so the padding that it would do is done below
    import torch
    from PIL import Image, ImageOps
    from pytorchyolo.models import load_model
    from pytorchyolo.utils.utils import non_max_suppression
    from torchvision.transforms.functional import to_tensor

    model = load_model(str(pytorchyolo_cfg(weights)), str(weights)).eval()

    def read(files: list[str]) -> torch.Tensor:
        squares = (ImageOps.pad(Image.open(file).convert("RGB"), (size, size), Image.NEAREST) for file in files)
        return torch.stack([to_tensor(square) for square in squares])

    @torch.no_grad()
    def find(batches: Iterable[torch.Tensor]) -> Iterable[int]:
        return [len(boxes) for batch in batches for boxes in non_max_suppression(model(batch), CONF, NMS_IOU)]

    return {
        "one": lambda files: find(read([file]) for file in files),
        "folder": lambda files: find(
            ThreadPoolExecutor(1).map(read, (files[n : n + BATCH] for n in range(0, len(files), BATCH)))
        ),
    }


def main() -> None:
    name, options, weights, size, *files = sys.argv[1:]
    answers, sys.stdout = sys.stdout, sys.stderr
    contender = {"ours": ours, "opencv": opencv, "pytorchyolo": pytorchyolo}[name]
    ways = contender(Path(weights), int(size), **json.loads(options))
    for line in sys.stdin:
        started = time.perf_counter()
        boxes = sum(ways[line.strip()](files))
        print(time.perf_counter() - started, boxes, file=answers, flush=True)


if __name__ == "__main__":
    main()
