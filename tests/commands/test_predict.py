import csv
import json
import os
import signal
import sys
from contextlib import contextmanager
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path
from threading import Thread

import cv2
import numpy as np
import pytest

from detector import Detector
from detector.commands import predict as command
from detector.commands.main import main
from detector.datasets.reading import read_dataset
from detector.datasets.source import DataSource
from detector.inference import sources
from detector.inference.detector import MANY
from detector.inference.runtimes import ov
from detector.media import recording
from detector.media.videos import Frame, read_frames
from tests.inference.models import CLASSES, blob_detector, checkpoint, photo, private_folders, save, save_video, scene

__all__ = ["checkpoint", "private_folders"]


@pytest.fixture
def predict(checkpoint):
    def run(*arguments):
        main(["predict", f"weights={checkpoint}", "out=out", "runtime=torch", "precision=fp32", *arguments])
        return json.loads(Path("out/predictions.json").read_text())

    return run


@pytest.fixture(params=[recording.WebmWriter, recording.Mp4Writer])
def suffix(request, monkeypatch):
    """Run a test with each way of writing videos."""
    if request.param is recording.Mp4Writer:
        pytest.importorskip("av")
    monkeypatch.setattr(recording, "fastest_writer", lambda: request.param)
    return request.param.suffix


def files(folder):
    return sorted(path.relative_to(folder).as_posix() for path in Path(folder).rglob("*") if path.is_file())


def rows(path):
    with open(path, encoding="utf-8", newline="") as file:
        return list(csv.reader(file))


def test_a_folder_with_namesakes_and_a_bad_file(predict, checkpoint, capsys):
    names = ["a/1.jpg", "a/1.png", "b [é]/1.jpg"]
    paths = [save(Path("in", name), photo(index=index)) for index, name in enumerate(names)]
    for junk in ("a/0.jpg", "a/0.png", "a/._1.jpg", "notes.txt"):
        Path("in", junk).write_text("junk")
    entries = predict("source=in")
    assert [Path(entry["image"]) for entry in entries] == paths
    for entry, found in zip(entries, Detector.load(checkpoint).predict(paths), strict=True):
        assert [detection["name"] for detection in entry["detections"]] == found.names
        np.testing.assert_allclose([detection["box"] for detection in entry["detections"]], found.boxes, atol=0.02)
    assert files("out/pictures") == ["a/1.jpg", "a/1.png.jpg", "b [é]/1.jpg"]
    counts = [
        [e["image"], *(str(sum(d["name"] == name for d in e["detections"])) for name in CLASSES)] for e in entries
    ]
    assert rows("out/counts.csv") == [["image", *CLASSES], *counts]
    printed = capsys.readouterr().out
    assert all(part in printed for part in ("0.jpg", "0.png", "2 of the files"))
    with pytest.raises(SystemExit, match="never overwritten"):
        predict("source=in")


def test_a_picture_gets_the_same_answer_alone_and_among_many(checkpoint, monkeypatch):
    monkeypatch.setattr(ov, "SMALL_MODEL_BYTES", 0)  # so that it computes in bf16 where the processor can
    paths = [save(Path("in", f"{index:02}.png"), photo(index=index % 3)) for index in range(MANY)]
    for source, out in ((paths[0], "alone"), ("in", "many")):
        main(["predict", f"weights={checkpoint}", f"source={source}", f"out={out}", "pictures=false", "device=cpu"])
    [alone], [among_many, *_] = (json.loads(Path(out, "predictions.json").read_text()) for out in ("alone", "many"))
    assert alone["detections"]
    assert alone == among_many == Detector.load(checkpoint, device="cpu").predict(paths[0])[0].to_dict()


@pytest.mark.parametrize("kind", ["yolo", "voc", "coco", "labelme"])
@pytest.mark.parametrize("pictures", ["null", "true"])
def test_with_labels_out_is_a_data_set_of_the_untouched_pictures(predict, kind, pictures):
    names = ["train/a.jpg", "train/a.png", "test/a.jpg", "images/b.jpg"]
    paths = [save(Path("in", name), photo(index=index)) for index, name in enumerate(names)]
    save(Path("in/empty.png"), np.full((64, 64, 3), 127, np.uint8))
    entries = {
        Path(entry["image"]).read_bytes(): entry
        for entry in predict("source=in", f"labels={kind}", "conf=0.4", f"pictures={pictures}")
    }
    assert len(files("out/.pictures")) == (5 if pictures == "true" else 0)
    dataset = read_dataset(DataSource(Path("out")))
    [records] = dataset.splits.values()
    assert sorted(record.path.read_bytes() for record in records) == sorted(entries)
    assert sum(len(record.labels) for record in records) > len(paths)
    for record in records:
        found = entries[record.path.read_bytes()]["detections"]
        assert [dataset.classes[label] for label in record.labels] == [one["name"] for one in found]
        np.testing.assert_allclose(record.boxes, np.reshape([one["box"] for one in found], (-1, 4)), atol=0.51)


def test_a_video_gives_a_video_that_browsers_play(predict, suffix, capfd):
    entries = predict(f"source={save_video(Path('clip.avi'))}")
    assert [(entry["image"], entry["frame"]) for entry in entries] == [("clip.avi", n) for n in range(5)]
    video = cv2.VideoCapture(f"out/videos/clip{suffix}")
    assert (video.get(cv2.CAP_PROP_FRAME_COUNT), video.get(cv2.CAP_PROP_FPS)) == (5, 12)
    assert video.get(cv2.CAP_PROP_FOURCC) == cv2.VideoWriter.fourcc(*{".webm": "VP80", ".mp4": "h264"}[suffix])
    assert [row[:2] for row in rows("out/counts.csv")[:2]] == [["image", "frame"], ["clip.avi", "0"]]
    assert not capfd.readouterr().err


def test_every_thins_out_a_video_and_keeps_its_speed(predict, suffix):
    entries = predict(f"source={save_video(Path('clip.avi'), 7)}", "every=3", "labels=voc", "pictures=true")
    assert [entry["frame"] for entry in entries] == [0, 3, 6]
    assert [(frame.number, frame.fps) for frame in read_frames(f"out/videos/clip{suffix}")] == [(0, 4), (1, 4), (2, 4)]
    [records] = read_dataset(DataSource(Path("out"))).splits.values()
    assert [record.path.name for record in records] == [f"clip_00000{number}.jpg" for number in (0, 3, 6)]


def test_tracking_counts_each_object_once_in_each_video(predict, monkeypatch, capsys):
    monkeypatch.setattr(command, "load_detector", lambda *_, **__: blob_detector(size=160))
    Path("in").mkdir()
    for name, labels in (("=a", [0, 2]), ("b", [0, 0])):
        frames = [scene(160, 120, [(x, 8, x + 32, 40), (x, 72, x + 32, 104)], labels) for x in range(0, 80, 8)]
        save_video(Path("in", f"{name}.avi"), frames)
    save(Path("in/c.png"), scene(160, 120, [(8, 8, 40, 40)]))
    os.chdir("in")
    *frames, still = predict("source=*", "track=true", "classes=[red]")
    assert [[found["track"] for found in entry["detections"]] for entry in frames] == [[1]] * 10 + [[1, 2]] * 10
    assert "track" not in still["detections"][0]
    assert rows("out/counts.csv") == [["image", "red"], ["'=a.avi", "1"], ["b.avi", "2"], ["c.png", "1"]]
    assert "Found 4 distinct objects in 1 picture and 20 frames" in capsys.readouterr().out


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


def frames_until(number, count=20):
    """A source that sends this process a signal after `count` frames."""

    def frames(name, every):
        for index in range(1000):
            if index == count:
                signal.raise_signal(number)
            yield Frame(name, index, 30, photo())

    return frames


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_a_camera_run_and_keeps_its_results(predict, suffix, monkeypatch, number):
    monkeypatch.setattr(sources, "read_live_frames", frames_until(number))
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background jobs start with it ignored
    before = signal.getsignal(number)
    assert len(predict("source=0")) == 20
    assert cv2.VideoCapture(f"out/videos/camera{suffix}").get(cv2.CAP_PROP_FRAME_COUNT) == 20
    assert signal.getsignal(number) == before


def test_sigterm_leaves_whole_files_and_a_status_that_says_so(predict, suffix, monkeypatch):
    monkeypatch.setattr(sources, "read_frames", frames_until(signal.SIGTERM, 80))
    with pytest.raises(SystemExit, match="143"):
        predict(f"source={save_video(Path('clip.avi'))}", "labels=coco", "pictures=true")
    entries = json.loads(Path("out/predictions.json").read_text())
    [records] = read_dataset(DataSource(Path("out"))).splits.values()
    assert 0 < len(entries) == len(records) == len(list(read_frames(f"out/videos/clip{suffix}"))) <= 80


@contextmanager
def files_limited_to(size):
    """Writing fails at this size of file, as it does on a full disk."""
    import resource

    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no limit on the size of files")
@pytest.mark.parametrize(("arguments", "file"), [(["pictures=false"], "predictions.json"), (["max_det=1"], "clip")])
def test_a_full_disk_is_reported_and_leaves_whole_files(predict, suffix, capsys, arguments, file):
    save_video(Path("clip.avi"), [np.roll(photo(index=index % 5), index, 1) for index in range(100)])
    with files_limited_to(50_000), pytest.raises(SystemExit, match=f"Cannot write .*{file}"):
        predict("source=clip.avi", *arguments)
    assert json.loads(Path("out/predictions.json").read_text())
    assert all(next(read_frames(str(video))) for video in Path("out").glob("videos/*"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "source="),
        (["source=missing"], "no file or folder missing"),
        (["source=*.png"], "no pictures or videos"),
        (["source=bad.jpg"], "Cannot read bad.jpg"),
        (["source=bad.jpg", "conf=25"], "conf=25"),
        (["source=bad.jpg", "labels=cvat"], "coco, labelme, voc, yolo"),
        (["source=bad.jpg", "every=0"], "every=0"),
        (["source=bad.jpg", "classes=[blue]"], "no class blue"),
    ],
)
def test_mistakes_are_explained_and_leave_out_free(predict, arguments, message):
    Path("bad.jpg").write_text("junk")
    with pytest.raises(SystemExit, match=message):
        predict(*arguments)
    assert not files("out")
