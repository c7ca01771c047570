"""The CPU time and memory that loading and validation cost, which decide whether a GPU has to wait.

  python benchmarks/validation.py scoring
  python benchmarks/validation.py loading --data my_photos --weights runs/first/best.ckpt

`scoring` gathers and scores made-up detections on a set of the size of COCO's val2017. `loading` gives the CPU time
for one image, in a loader worker and in the training process. It takes any data set, and a model to post-process for.
"""

import argparse
import resource
import time
from collections.abc import Callable
from itertools import islice
from pathlib import Path

import cv2
import numpy as np
import torch
from shared import print_table

from detector import DetectionDataModule, DetectorModule
from detector.data.loader import batch_loader
from detector.datasets.records import Detections, Records
from detector.inference.batches import BATCH_SIZE, PictureBatches
from detector.inference.postprocess import select
from detector.inference.runtimes.pytorch import TorchRuntime
from detector.inference.scoring import for_scoring
from detector.metrics.detection import DetectionScores
from detector.model.checkpoint import load_network

IMAGES, CLASSES, BOXES, DETECTIONS = 5000, 80, 36_000, 300
NEAR_EACH_BOX = 4  # detections; the others are false alarms with low scores


def coco_sized() -> tuple[Records, list[Detections], list[str]]:
    rng, classes = np.random.default_rng(0), [str(n) for n in range(CLASSES)]
    frequencies = 1 / np.arange(1, CLASSES + 1)  # as in COCO, a few classes hold most of the boxes

    def draw(count: int) -> tuple[np.ndarray, np.ndarray]:
        corners = rng.uniform(0, 400, (count, 2))
        boxes = np.hstack([corners, corners + rng.uniform(10, 200, (count, 2))]).astype(np.float32)
        return boxes, rng.choice(CLASSES, count, p=frequencies / frequencies.sum())

    starts = np.append(0, rng.multinomial(BOXES, np.full(IMAGES, 1 / IMAGES)).cumsum())
    names, sizes = np.array([f"{n}.jpg" for n in range(IMAGES)]), np.full((IMAGES, 2), 640)
    records = Records(names, np.arange(IMAGES), sizes, starts, *draw(BOXES), rng.random(BOXES) < 0.01)
    detections = []
    for record in records:
        (boxes, labels), near = draw(DETECTIONS), NEAR_EACH_BOX * len(record.boxes)
        boxes[:near] = record.boxes.repeat(NEAR_EACH_BOX, axis=0) + rng.normal(0, 12, (near, 4))
        labels[:near] = record.labels.repeat(NEAR_EACH_BOX)
        scores = np.append(rng.random(near) ** 4, 0.1 * rng.random(DETECTIONS - near) ** 4).astype(np.float32)
        detections.append(Detections(boxes, scores, labels, classes))
    return records, detections, classes


def cpu_seconds(work: Callable[[], object]) -> float:
    began = time.process_time()
    work()
    return time.process_time() - began


def peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def scoring() -> None:
    records, detections, classes = coco_sized()
    metric, before = DetectionScores(), peak_megabytes()
    metric.start(records, classes)
    batches = [range(IMAGES)[start : start + BATCH_SIZE] for start in range(0, IMAGES, BATCH_SIZE)]
    gathering = cpu_seconds(lambda: [metric.update(batch, detections[batch.start : batch.stop]) for batch in batches])
    computing = cpu_seconds(metric.compute)
    row = f"{gathering:.2f}", f"{computing:.2f}", f"{peak_megabytes() - before:.0f}", f"{metric.compute()['map']:.4f}"
    print_table(["Gathering (CPU s)", "Scoring (CPU s)", "Peak memory added (MB)", "mAP"], [row])


def loading(root: Path, weights: Path) -> None:
    data = DetectionDataModule(root, size=416, batch_size=8, workers=0, multi_scale=False, cache_gb=0)
    DetectorModule.for_data(data, {"pretrained": False})
    data.setup("fit")
    loader, rows = data.train_dataloader(), {}
    plans = list(islice(loader.sampler, 32))
    images = 8 * len(plans)

    def in_training_process(batches: object, keys: list, count: int, pack: bool = False) -> float:
        loaded = batch_loader(batches, keys, workers=1, pack=pack)
        arriving = (batch.unpacked() if pack else batch for batch in loaded)
        next(arriving)
        return cpu_seconds(lambda: [None for _ in arriving]) / (count - count / len(keys))

    rows["Training, worker: decode and augment"] = cpu_seconds(lambda: [loader.batches[p] for p in plans]) / images
    rows["Training, main process: receive"] = in_training_process(loader.batches, plans, images, pack=True)

    network = load_network(weights)
    records = data.dataset.splits["train"]
    records = records.take(range(min(len(records), 6 * BATCH_SIZE)))
    batches = PictureBatches(records, network.spec, world_size=1, use_threads=False)
    numbers = list(range(len(batches)))
    rows["Validation, worker: decode and resize"] = cpu_seconds(lambda: [batches[n] for n in numbers]) / len(records)
    rows["Validation, main process: receive"] = in_training_process(batches, numbers, len(records))
    runtime, settings = TorchRuntime(network, torch.float32), for_scoring(records)
    found = [runtime(picture.views[0].pixels[None], settings.conf)[0] for picture in batches[0].pictures]
    selecting = cpu_seconds(lambda: [select(candidates, settings, network.spec.voting) for candidates in found])
    rows["Validation, main process: NMS and voting"] = selecting / len(found)
    print_table(["For one image", "CPU ms"], [(name, f"{1000 * seconds:.2f}") for name, seconds in rows.items()])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", choices=("scoring", "loading"))
    parser.add_argument("--data", type=Path)
    parser.add_argument("--weights", type=Path)
    options = parser.parse_args()
    torch.set_num_threads(1)
    cv2.setNumThreads(0)
    scoring() if options.part == "scoring" else loading(options.data, options.weights)
