import re
import struct
from contextlib import closing

import numpy as np
import pytest
from PIL import Image

from detector.errors import UserError
from detector.media.recording import Mp4Writer
from detector.media.videos import frame_count, is_video, read_frames
from tests.inference.models import photo, save_video

FRAMES = [np.roll(photo(), shift, axis=1) for shift in range(60)]


def numbers(path, every=1):
    return [frame.number for frame in read_frames(str(path), every)]


def warned_of(capsys):
    return [int(count) for count in re.findall(r"(\d+) of its 60 frames were lost", capsys.readouterr().out)]


def blank_frames(path, lost):
    content = bytearray(path.read_bytes())
    sizes = np.frombuffer(bytes(content), ">u4", len(FRAMES), content.rindex(b"stsz") + 16).tolist()
    for number in lost:
        start = content.index(b"mdat") + 4 + sum(sizes[:number])
        content[start : start + sizes[number]] = bytes(sizes[number])
    path.write_bytes(content)


@pytest.mark.parametrize("name", ["a.mp4", "a.3gp", "a.avi", "a.mkv", "12:30 é.mov"])
def test_an_intact_video_gives_every_frame_and_no_warning(tmp_path, monkeypatch, capsys, name):
    save_video(tmp_path / name, FRAMES, "mp4v")
    monkeypatch.chdir(tmp_path)
    assert (is_video(name), frame_count(name), numbers(name)) == (True, 60, list(range(60)))
    assert numbers(name, every=25) == [0, 25, 50]
    assert not capsys.readouterr().out


@pytest.mark.parametrize("lost", [[20], [5, *range(30, 45)], [58, 59]])
def test_reading_goes_on_after_damage(tmp_path, capsys, lost):
    blank_frames(path := save_video(tmp_path / "a.mp4", FRAMES, "mp4v"), lost)
    read = numbers(path)
    assert len(read) == 60 - len(lost)
    assert read[-1] == max(set(range(60)) - set(lost))
    assert warned_of(capsys) == [len(lost)]


@pytest.mark.parametrize("suffix", ["avi", "mkv"])
@pytest.mark.parametrize("kept", [0.5, 0.9])
def test_a_file_that_was_cut_short_says_how_much_is_missing(tmp_path, capsys, suffix, kept):
    content = (path := save_video(tmp_path / f"a.{suffix}", FRAMES)).read_bytes()
    path.write_bytes(content[: int(kept * len(content))])
    read = numbers(path)
    assert 20 < len(read) < 60
    assert warned_of(capsys) == [60 - len(read)]


@pytest.mark.parametrize(("suffix", "codec"), [("ts", "mp4v"), ("m2ts", "mp4v"), ("wmv", "WMV2"), ("flv", "FLV1")])
def test_other_containers_say_that_they_were_cut_short(tmp_path, capsys, suffix, codec):
    content = (path := save_video(tmp_path / f"a.{suffix}", FRAMES, codec)).read_bytes()
    assert len(numbers(path)) == 60
    assert not capsys.readouterr().out
    path.write_bytes(content[: len(content) * 2 // 3 | 1])
    assert 20 < len(numbers(path)) < 60
    assert "cut short" in capsys.readouterr().out


def test_a_fragmented_mp4_file_says_that_it_was_cut_short(tmp_path, capsys):
    pytest.importorskip("av")
    with closing(Mp4Writer(path := tmp_path / "a.mp4", 12, (160, 120))) as writer:
        for frame in FRAMES:
            writer.write(frame)
    assert len(numbers(path)) == 60
    assert not capsys.readouterr().out
    content = path.read_bytes()
    path.write_bytes(content[: content.index(b"mdat", len(content) // 2) + 50])
    assert 20 < len(numbers(path)) < 60
    assert "cut short" in capsys.readouterr().out


def test_frames_that_the_container_skips_are_counted(tmp_path, capsys):
    content = bytearray((path := save_video(tmp_path / "a.mkv", FRAMES)).read_bytes())
    content[len(content) // 3 : len(content) // 2] = bytes(len(content) // 2 - len(content) // 3)
    path.write_bytes(content)
    read = numbers(path)
    assert warned_of(capsys) == [60 - len(read)]


def test_sound_that_outlasts_the_pictures_is_no_damage(tmp_path, capsys):
    content = (path := save_video(tmp_path / "a.mkv", FRAMES)).read_bytes()
    five_seconds, six_seconds = struct.pack(">d", 5000), struct.pack(">d", 6000)
    path.write_bytes(content.replace(five_seconds, six_seconds, 1))
    assert (frame_count(str(path)), len(numbers(path))) == (72, 60)
    assert not capsys.readouterr().out


@pytest.mark.parametrize("suffix", ["gif", "png", "webp", "tif"])
def test_a_picture_with_several_frames_is_a_video(tmp_path, suffix):
    first, *rest = (Image.new("RGB", (32, 24), (shade, 0, 0)) for shade in (0, 100, 200))
    first.save(still := tmp_path / f"still.{suffix}")
    first.save(moving := tmp_path / f"moving.{suffix}", save_all=True, append_images=rest, duration=100)
    assert (is_video(str(still)), is_video(str(moving)), frame_count(str(moving))) == (False, True, 3)
    frames = list(read_frames(str(moving)))
    assert [int(frame.pixels[0, 0, 0]) for frame in frames] == pytest.approx([0, 100, 200], abs=4)
    assert frames[0].fps == (30 if suffix == "tif" else 10)


def test_a_file_with_an_unknown_suffix_is_judged_by_its_content(tmp_path):
    video = save_video(tmp_path / "a.avi").rename(tmp_path / "recording.001")
    Image.fromarray(photo()).save(picture := tmp_path / "upload", "JPEG")
    (text := tmp_path / "list.txt").write_text("a.jpg\n" * 1000)
    assert [is_video(str(path)) for path in (video, picture, text)] == [True, False, False]
    assert numbers(video) == list(range(5))


def test_a_file_without_frames_is_named(tmp_path):
    (tmp_path / "a.mp4").write_text("junk")
    with pytest.raises(UserError, match=r"No frame could be read from .*a\.mp4"):
        numbers(tmp_path / "a.mp4")
