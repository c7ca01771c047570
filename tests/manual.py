"""Runs the Python of the manual and the examples in seconds: on a tiny model, with made-up pictures."""

import re
import shutil

import cv2
import pytest
import timm
from msgspec.structs import replace

from detector import Detector
from detector.model.checkpoint import save_checkpoint
from tests.inference.models import small_network

# What would be slow, or would need a network or a camera, and what runs in its place.
SHORTCUTS = {
    r'\btrain\((?=f?")': 'train("trainer.max_steps=2", "size=96", ',
    r"\bmax_epochs=\d+": "max_epochs=1",
    r"\bsize=\d{3}\b": "size=96",
    r'"(?:rtsp|https?)://[^"]*"': '"clip.mp4"',
    r"\bstream\(0\b": 'stream("clip.mp4"',
    r'\bload\("yolo[\w-]+"': 'load("best.ckpt"',
}


def run_code(code, name, namespace):
    """Run a snippet or a notebook's cell, with the `SHORTCUTS`."""
    for pattern, replacement in SHORTCUTS.items():
        code = re.sub(pattern, replacement, code)
    exec(compile(code, name, "exec"), namespace)


@pytest.fixture(scope="session")
def readers_files(tmp_path_factory, shapes):
    """The files that the manual assumes its reader to have."""
    folder = tmp_path_factory.mktemp("reader")
    shutil.copytree(shapes, folder / "my_photos")
    photos = sorted((shapes / "images/test").iterdir())
    for name in ("photos", "new_photos"):
        shutil.copytree(shapes / "images/test", folder / name)
    cv2.imwrite(str(folder / "dog.jpg"), cv2.resize(cv2.imread(str(photos[0])), (160, 120)))
    video = cv2.VideoWriter(str(folder / "clip.mp4"), cv2.VideoWriter.fourcc(*"mp4v"), 12, (96, 96))
    for photo in photos:
        video.write(cv2.resize(cv2.imread(str(photo)), (96, 96)))
    video.release()
    network = small_network()
    network.spec = replace(network.spec, classes=("circle", "square", "triangle"))
    save_checkpoint(folder / "best.ckpt", network)
    (folder / "runs/first").mkdir(parents=True)
    shutil.copy(folder / "best.ckpt", folder / "runs/first")
    Detector.load(folder / "best.ckpt", runtime="torch").export(folder / "model.onnx", nms=True)
    return folder


@pytest.fixture
def readers_folder(readers_files, tmp_path, monkeypatch):
    """Work in a fresh copy of those files. Backbones start from random weights, so nothing is downloaded."""
    monkeypatch.chdir(folder := shutil.copytree(readers_files, tmp_path / "work"))
    create = timm.create_model
    monkeypatch.setattr(timm, "create_model", lambda name, **options: create(name, **options | {"pretrained": False}))
    return folder
