"""One contender of throughput.py, in a process and a Python of its own. It prints images a second."""

import json
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path
from unittest.mock import MagicMock

import torch
from torch.utils._pytree import tree_map

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")


def rate(step: Callable[[], object], job: dict) -> float:
    for number in range(job["warm_up"] + job["steps"]):
        if number == job["warm_up"]:
            torch.get_device_module(DEVICE).synchronize()
            start = time.perf_counter()
        step()
    torch.get_device_module(DEVICE).synchronize()
    return job["steps"] * job["batch"] / (time.perf_counter() - start)


def descend(loss: Callable[[], torch.Tensor], optimizer: torch.optim.Optimizer) -> Callable[[], object]:
    return lambda: (loss().backward(), optimizer.step(), optimizer.zero_grad())


def some_boxes(batch: int) -> torch.Tensor:
    """Image, class, centre and size of three boxes an image."""
    images = torch.arange(batch).repeat_interleave(3)[:, None]
    return torch.cat([images, 0 * images, 0.2 + 0.4 * torch.rand(3 * batch, 4)], dim=1).to(DEVICE)


def bare(job: dict) -> float:
    """Our network alone: forward and backward on one batch, with no data, loss, optimiser or average."""
    from detector.hardware import fast_dtype, keep_freed_memory
    from detector.model.checkpoint import load_network
    from detector.model.trainable import training_copy

    keep_freed_memory()
    network = training_copy(load_network(Path(job["weights"])), job["freeze"])
    network.to(DEVICE, memory_format=torch.channels_last)
    images = torch.randint(256, (job["batch"], job["size"], job["size"], 3), dtype=torch.uint8, device=DEVICE)
    dtype = fast_dtype(DEVICE)

    def step() -> None:
        with torch.autocast(DEVICE.type, dtype, enabled=dtype != torch.float32):
            logits = network.train()(images)
        logits.float().square().mean().backward()
        network.zero_grad()

    return rate(step, job)


def pytorchyolo(job: dict) -> float:
    """Its network, loss and optimiser, with no data loading."""
    sys.modules["imgaug"] = MagicMock()
    from pytorchyolo.models import load_model
    from pytorchyolo.utils.loss import compute_loss

    model, boxes = load_model(job["cfg"]).train(), some_boxes(job["batch"])
    images = torch.rand(job["batch"], 3, job["size"], job["size"], device=DEVICE)
    loss = lambda: compute_loss(model(images), boxes, model)[0]  # noqa: E731
    return rate(descend(loss, torch.optim.Adam(model.parameters(), 1e-4)), job)


def ultralytics(job: dict) -> float:
    """Its own, larger and anchor-free YOLOv3 or another of its models, with loss and optimiser, and no data loading."""
    from ultralytics.cfg import get_cfg
    from ultralytics.nn.tasks import DetectionModel

    model, boxes = (
        DetectionModel(job.get("model", "yolov3.yaml"), nc=20, verbose=False).to(DEVICE).train(),
        some_boxes(job["batch"]),
    )
    model.args, images = get_cfg(), torch.rand(job["batch"], 3, job["size"], job["size"], device=DEVICE)
    model.to(memory_format=torch.channels_last)  # as its trainer does on a GPU
    batch = {"img": images, "batch_idx": boxes[:, 0], "cls": boxes[:, 1:2], "bboxes": boxes[:, 2:]}

    def loss() -> torch.Tensor:
        with torch.autocast(DEVICE.type, enabled=DEVICE.type == "cuda"):
            return model(batch)[0].sum()

    return rate(descend(loss, torch.optim.AdamW(model.parameters(), 1e-4, fused=True)), job)


def our_loader(job: dict) -> float:
    """Cached images to batches with their positives: crop, mosaic, zoom, flip and colour."""
    import cv2

    from detector.assign.encoder import LabelEncoder
    from detector.boxes.anchors import fit_anchors
    from detector.commands.augmentation import pipelines
    from detector.commands.config import compose
    from detector.data.batches import TrainBatches
    from detector.data.framing import input_shapes
    from detector.data.sampler import PlanSampler, SizeSchedule
    from detector.data.samples import Samples
    from detector.datasets.reading import read_dataset
    from detector.datasets.source import DataSource
    from detector.hardware import keep_freed_memory
    from detector.model.architectures import ModelConfig, describe
    from detector.training.datamodule import CACHE_DETAIL

    keep_freed_memory()  # as in training
    cv2.setNumThreads(0)
    records, size = read_dataset(DataSource(Path(job["data"]), "yolo")).splits["train"], job["size"]
    samples = Samples(records, CACHE_DETAIL * size, cache_bytes=2**32)
    for index in range(len(samples)):
        samples.images[index]
    augment = pipelines(compose("train", ["augment.mosaic.p=1"]).augment)
    anchors = fit_anchors(input_shapes(records, (size, size), None, True) / size, 9).tolist()
    spec = describe(ModelConfig("darknet53", size), ["any"], size, anchors)
    batches = TrainBatches(samples, spec, LabelEncoder(0.2), *augment, seed=0)
    plans = iter(PlanSampler(len(samples), job["batch"], SizeSchedule(size, size), 0, lambda _: 0))
    return rate(lambda: batches[next(plans)], job)


def ultralytics_loader(job: dict) -> float:
    """Cached images to batches, with its default mosaic, zoom, flip and colour."""
    import random

    from ultralytics.cfg import get_cfg
    from ultralytics.data import build_yolo_dataset

    names = dict(enumerate(json.loads(Path(job["data"], "data.yaml").read_text())["names"]))
    cfg = get_cfg(overrides={"imgsz": job["size"], "cache": "ram"})
    data = build_yolo_dataset(cfg, f"{job['data']}/images", job["batch"], {"names": names, "channels": 3})
    return rate(lambda: data.collate_fn([data[random.randrange(len(data))] for _ in range(job["batch"])]), job)


def loss_alone(job: dict) -> float:
    """Our loss, forward and backward, with 300 boxes an image."""
    from detector.assign.encoder import LabelEncoder
    from detector.boxes.padded import PaddedBoxes
    from detector.boxes.priors import Priors
    from detector.loss import Targets, YoloLoss
    from detector.model.checkpoint import load_network

    spec, size, batch = load_network(Path(job["weights"])).spec, job["size"], job["batch"]
    corners, sides = torch.rand(2, batch, 300, 2) * size
    truth = PaddedBoxes(torch.cat([0.8 * corners, 0.8 * corners + 4 + 0.15 * sides], 2), torch.zeros(batch, 300).long())
    targets = Targets(truth, truth.boxes[:, :0], LabelEncoder(0.2).positives(truth, spec.scales, size, size))
    targets = tree_map(lambda tensor: tensor.to(DEVICE), targets)
    priors, loss = Priors.of(spec.scales, size, size, DEVICE), YoloLoss()
    logits = torch.randn(batch, len(priors.centres), 5 + len(spec.classes), device=DEVICE).mul(0.3).requires_grad_()
    return rate(lambda: sum(loss(logits, priors, targets, size * size)).backward(), job)


if __name__ == "__main__":
    torch.backends.cudnn.benchmark = True
    torch.set_num_threads(int(os.environ["OMP_NUM_THREADS"]))
    print(f"\n{globals()[sys.argv[1]](json.loads(sys.argv[2]))}")
