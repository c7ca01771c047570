import json
import shutil
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path
from threading import Thread

import cv2
import numpy as np
import pytest

from detector import Detector
from detector.commands.main import main
from detector.datasets.reading import read_dataset
from detector.datasets.source import DataSource
from detector.inference import sources
from tests.inference.models import checkpoint, photo, private_folders, save, save_video

__all__ = ["checkpoint", "private_folders"]


@pytest.fixture
def predict(checkpoint):
    def run(*arguments):
        main(["predict", f"weights={checkpoint}", "out=out", "runtime=torch", "precision=fp32", *arguments])
        return json.loads(Path("out/predictions.json").read_text())

    return run


def files(folder):
    return sorted(path.relative_to(folder).as_posix() for path in Path(folder).rglob("*") if path.is_file())


def test_a_folder_with_namesakes_and_a_bad_file(predict, checkpoint, capsys):
    names = ["a/1.jpg", "a/1.png", "b [é]/1.jpg"]
    paths = [save(Path("in", name), photo(index=index)) for index, name in enumerate(names)]
    for junk in ("a/0.jpg", "a/0.mp4", "a/._1.jpg", "notes.txt"):
        Path("in", junk).write_text("junk")
    entries = predict("source=in", "labels=yolo")
    assert [Path(entry["image"]) for entry in entries] == paths
    for entry, found in zip(entries, Detector.load(checkpoint).predict(paths), strict=True):
        assert [detection["name"] for detection in entry["detections"]] == found.names
        np.testing.assert_allclose([detection["box"] for detection in entry["detections"]], found.boxes, atol=0.02)
    assert files("out/pictures") == ["a/1.jpg", "a/1.png.jpg", "b [é]/1.jpg"]
    assert files("out/labels") == ["a/1.png.txt", "a/1.txt", "b [é]/1.txt", "classes.txt"]
    printed = capsys.readouterr().out
    assert all(part in printed for part in ("0.jpg", "0.mp4", "2 of the files"))
    with pytest.raises(SystemExit, match="never overwritten"):
        predict("source=in")


@pytest.mark.parametrize("kind", ["yolo", "voc"])
def test_labels_read_back_as_a_data_set(predict, kind):
    save(Path("in/a.jpg"))
    [entry] = predict("source=in", f"labels={kind}", "pictures=false", "conf=0.4")
    assert not Path("out/pictures").exists()
    shutil.copytree("out/labels", "in", dirs_exist_ok=True)
    dataset = read_dataset(DataSource(Path("in")))
    [[record]] = dataset.splits.values()
    assert [dataset.classes[label] for label in record.labels] == [found["name"] for found in entry["detections"]]
    np.testing.assert_allclose(record.boxes, [found["box"] for found in entry["detections"]], atol=0.51)


def test_a_video_gives_a_video(predict):
    entries = predict(f"source={save_video(Path('clip.avi'))}", "labels=voc")
    assert [(entry["image"], entry["frame"]) for entry in entries] == [("clip.avi", n) for n in range(5)]
    video = cv2.VideoCapture("out/videos/clip.mp4")
    assert (video.get(cv2.CAP_PROP_FRAME_COUNT), video.get(cv2.CAP_PROP_FPS)) == (5, 12)
    assert files("out/labels")[:2] == ["clip.avi/000000.jpg", "clip.avi/000000.xml"]


def test_a_stream_keeps_its_password_out_of_the_results(predict, tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    save_video(Path("clip.avi"))
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        address = f"127.0.0.1:{server.server_port}/clip.avi"
        entries = predict(f"source=http://me:secret@{address}?token=secret")
        server.shutdown()
    assert [entry["image"] for entry in entries] == [f"http://{address}"] * 5
    assert "secret" not in str(files("out"))


def test_ctrl_c_ends_a_camera_run_and_keeps_its_results(predict, monkeypatch):
    def camera(name, on_error):
        yield from (sources.Frame(name, number, 30, photo()) for number in range(3))
        raise KeyboardInterrupt

    monkeypatch.setattr(sources, "_frames", camera)
    assert len(predict("source=0")) == 3
    assert cv2.VideoCapture("out/videos/camera.mp4").get(cv2.CAP_PROP_FRAME_COUNT) == 3


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "source="),
        (["source=missing"], "no file or folder missing"),
        (["source=*.png"], "no pictures or videos"),
        (["source=bad.jpg"], "Cannot read bad.jpg"),
        (["source=bad.jpg", "conf=25"], "conf=25"),
        (["source=bad.jpg", "labels=coco"], "voc, yolo"),
    ],
)
def test_mistakes_are_explained_and_leave_out_free(predict, arguments, message):
    Path("bad.jpg").write_text("junk")
    with pytest.raises(SystemExit, match=message):
        predict(*arguments)
    assert not files("out")
