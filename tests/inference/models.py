"""Stand-ins for trained models, and pictures for them."""

import cv2
import numpy as np
import pytest
import timm
import torch
from PIL import Image
from torch.optim.swa_utils import update_bn

from detector.boxes.anchors import Scale
from detector.inference.detector import Detector
from detector.inference.loading import Loaded
from detector.inference.postprocess import Candidates
from detector.inference.runtimes.agreement import pattern
from detector.inference.runtimes.base import Runtime
from detector.model.checkpoint import save_checkpoint
from detector.model.layers import Conv, Route, Upsample, Yolo
from detector.model.network import Network
from detector.model.spec import ModelSpec
from detector.model.transformers import OPTIONS, TransformerBackbone, transformer_features

CLASSES = ("red", "grün & <b>", "[blue]")


def small_network(seed=0, **settings):
    """Random weights, scaled so that a few boxes in a picture score above 0.25."""
    head = Conv(2 * (5 + len(CLASSES)), 1, norm=False, activation="linear")
    layers = (
        *(Conv(16, 3, stride=2) for _ in range(5)),
        *(head, Yolo(Scale(32, ((60, 40), (40, 60)), 2.0))),
        *(Route((4,)), Upsample(), Route((8, 3)), head, Yolo(Scale(16, ((20, 14), (14, 20)), 2.0))),
    )
    torch.manual_seed(seed)
    network = Network(
        ModelSpec(CLASSES, layers, **{"size": 128, "mean": (0.4, 0.5, 0.6), "std": (0.2,) * 3} | settings)
    )
    with torch.no_grad():
        update_bn([torch.from_numpy(pattern(64, 64, 4))], network)  # statistics that are worth folding
        for conv in network.heads():
            conv.weight.mul_(30).view(2, 8, -1)[:, :4].mul_(0.3)
            conv.bias.view(2, 8)[:, 4] = -1.5
    return network.eval()


def tiny_vit(**options):
    torch.manual_seed(0)
    vit = timm.create_model("test_vit", **OPTIONS | {"depth": 2} | options)
    for parameter in vit.parameters():
        parameter.data.add_(0.1 * torch.randn_like(parameter))  # biases start at 0, and scales are all alike
    return TransformerBackbone(vit, transformer_features(vit)).eval()


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    save_checkpoint(path := tmp_path_factory.mktemp("run") / "best.ckpt", small_network())
    return path


@pytest.fixture(autouse=True)
def private_folders(tmp_path, tmp_path_factory, monkeypatch):
    monkeypatch.setenv("DETECTOR_CACHE", str(tmp_path_factory.mktemp("cache")))
    monkeypatch.chdir(tmp_path)


def photo(width=160, height=120, index=0):
    return pattern(height, width, index + 1)[index]


def save(path, pixels=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(photo() if pixels is None else pixels).save(path)
    return path


def save_video(path, frames=5, codec="MJPG"):
    """`frames` is a list of RGB frames, or a number of them to make up."""
    frames = [photo(index=index) for index in range(frames)] if isinstance(frames, int) else frames
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*codec), 12, frames[0].shape[1::-1])
    for frame in frames:
        writer.write(cv2.cvtColor(frame, cv2.COLOR_RGB2BGR))
    writer.release()
    return path


def assert_same(ours, theirs, pixels=0.05):
    assert sum(map(len, ours)) > 0
    for a, b in zip(ours, theirs, strict=True):
        assert a.names == b.names
        np.testing.assert_allclose(a.boxes, b.boxes, atol=pixels)
        np.testing.assert_allclose(a.scores, b.scores, atol=1e-4)


class BlobFinder(Runtime):
    """A perfect detector of pure red, green and blue rectangles, so any error is the pipeline's."""

    name, batch = "blobs", 3

    def __init__(self):
        self.shapes = []

    def __call__(self, images, conf):
        self.shapes += [image.shape[:2] for image in images]
        return [self.find(image) for image in images]

    def find(self, image):
        rows = [
            (x, y, x + w, y + h, *np.eye(3)[label] * 0.9)
            for label in range(3)
            for x, y, w, h, _ in cv2.connectedComponentsWithStats(np.uint8(image[..., label] > 127))[2][1:]
        ]
        return Candidates(*np.split(np.array(rows, np.float32).reshape(-1, 7), [4], axis=1))


def blob_detector(**settings):
    return Detector(Loaded(ModelSpec(CLASSES, (), **settings), BlobFinder(), small_network))


def scene(width, height, boxes, labels=None):
    pixels = np.zeros((height, width, 3), np.uint8)
    for (x1, y1, x2, y2), label in zip(boxes, labels or [0] * len(boxes), strict=True):
        pixels[y1:y2, x1:x2, label] = 255
    return pixels
