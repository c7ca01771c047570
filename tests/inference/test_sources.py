from pathlib import Path

import pytest

from detector.inference.sources import Source


def touch(*names):
    for name in names:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).touch()


def found(source):
    return [Path(name).as_posix() for name in Source.find(source).names]


def test_cameras_videos_are_listed_and_unknown_files_are_mentioned(capsys):
    videos = ["in/a.3gp", "in/b.MTS", "in/c.h264"]
    touch(*videos, "in/d.CR2", "in/e.txt")
    assert found("in") == videos
    assert Source.find("in").videos == set(Source.find("in").names)
    printed = capsys.readouterr().out
    assert "1 .cr2" in printed
    assert ".txt" not in printed


def test_linked_folders_are_read_once_and_loops_end():
    touch("in/a.jpg", "elsewhere/b.jpg", "beside.jpg")
    for link, target in [("in/one", "elsewhere"), ("in/two", "elsewhere"), ("in/self", "in"), ("in/up", ".")]:
        Path(link).symlink_to(Path(target).resolve())
    assert found("in") == ["in/a.jpg", "in/one/b.jpg"]


@pytest.mark.parametrize("source", [".", "**/*.jpg", "./**/*.jpg"])
def test_earlier_results_are_left_out_unless_they_are_named(capsys, source):
    touch("a.jpg", "runs/b.jpg", "mine/predictions.json", "mine/c.jpg")
    touch("runs/predict-1/predictions.json", "runs/predict-1/pictures/deep/a.jpg")
    touch("seen/problems.txt", "seen/annotations/train.json", "seen/train.jpg")
    assert found(source) == ["a.jpg", "mine/c.jpg", "runs/b.jpg"]
    assert "predict-1" in capsys.readouterr().out
    assert found("runs/predict-1") == found("runs/predict-1/**/*.jpg") == ["runs/predict-1/pictures/deep/a.jpg"]
