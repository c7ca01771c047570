import runpy
import sys
from pathlib import Path

import cv2
import pytest

from detector import Detector
from tests.inference.models import blob_detector, save_video, scene

pytest.importorskip("supervision")
EXAMPLE = str(Path(__file__).parents[2] / "examples/counting_line.py")
FRAMES = 30


def test_crossings_are_counted_by_direction_and_class(tmp_path, monkeypatch, capsys):
    """Two red objects go up and a blue one goes down. A green one stays above the line."""
    frames = []
    for frame in range(FRAMES):
        corners = [(10, 160 - 5 * frame), (70, 150 - 4 * frame), (130, 10 + 5 * frame), (200, 10 + frame)]
        frames.append(scene(256, 192, [(x, y, x + 24, y + 24) for x, y in corners], [0, 0, 2, 1]))
    clip = save_video(tmp_path / "clip.avi", frames)
    monkeypatch.setattr(Detector, "load", lambda _: blob_detector(size=256))
    monkeypatch.setattr(sys, "argv", [EXAMPLE, "best.ckpt", str(clip), "--out", str(tmp_path / "counted.webm")])
    runpy.run_path(EXAMPLE, run_name="__main__")
    assert capsys.readouterr().out == "in: 2 red\nout: 1 [blue]\n"
    video = cv2.VideoCapture(str(tmp_path / "counted.webm"))
    assert sum(video.read()[0] for _ in range(2 * FRAMES)) == FRAMES
    with pytest.raises(SystemExit):  # the video is not overwritten
        runpy.run_path(EXAMPLE, run_name="__main__")
