"""Zipped data sets."""

import io
import zipfile

import pytest

from detector.datasets.layout import archives
from detector.datasets.reading import read_dataset
from detector.datasets.source import DataSource
from detector.errors import UserError
from tests.datasets.sets import BOX, CAT, ROW, boxes_of, picture, read, stems_of, voc_files, write, xml, yolo_files

SET = yolo_files(["train/a", "val/b"], "images/", "labels/")
SET |= {"data.yaml": "train: images/train\nval: images/val\nnames: [cat]"}


def zipped(files):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in files.items():
            archive.writestr(name, picture() if data is None else data)
    return content.getvalue()


@pytest.mark.parametrize("wrapper", ["", "pets_test/", "pets\\"])
def test_a_zip_or_the_folder_that_holds_it_is_a_set(tmp_path, wrapper):
    files = {wrapper + name: data for name, data in SET.items()} | {"__MACOSX/._data.yaml": b"\0"}
    by_folder = read(tmp_path, {"test.zip": zipped(files)})
    by_file = read_dataset(DataSource(tmp_path / "test.zip"))
    assert (stems_of(by_file), boxes_of(by_file)) == ({"train": "a", "val": "b"}, {"a": CAT, "b": CAT})
    assert by_file.splits["train"][0].path == by_folder.splits["train"][0].path
    assert [path.name for path in tmp_path.iterdir()] == ["test.zip"]


@pytest.mark.parametrize(
    "files",
    [
        {"train.zip": zipped(voc_files("a")), "val.zip": zipped(voc_files("b"))},
        {
            "train/a.jpg": None,
            "val/b.jpg": None,
            "labels.zip": zipped({"a.txt": ROW, "b.txt": ROW, "obj.names": "cat"}),
        },
        {"a.xml": xml(), "b.xml": xml(), "photos.zip": zipped({"train/a.jpg": None, "val/b.jpg": None})},
        SET | {"backup.zip": b"never opened"},
    ],
)
def test_a_set_may_be_zipped_in_parts(tmp_path, files):
    dataset = read(tmp_path, files)
    assert (stems_of(dataset), boxes_of(dataset)) == ({"train": "a", "val": "b"}, {"a": CAT, "b": CAT})


def test_a_zip_is_unpacked_again_only_if_it_or_the_cache_changed_and_keeps_its_place(tmp_path, capsys):
    path = read(tmp_path, {"set.zip": zipped(voc_files("ab"))}).splits["train"][0].path
    read(tmp_path, {})
    assert capsys.readouterr().out.count("Unpacking") == 1
    path.unlink()
    assert stems_of(read(tmp_path, {})) == {"train": "ab"}
    changed = read(tmp_path, {"set.zip": zipped({"a.jpg": None, "a.xml": xml([("dog", *BOX)])})})
    assert (boxes_of(changed), changed.splits["train"][0].path) == ({"a": [("dog", *BOX)]}, path)


@pytest.mark.parametrize("name", ["../out.txt", "a/../../out.txt", "..\\out.txt", "{cache}/out.txt", "C:/out.txt"])
def test_no_entry_leaves_the_folder(tmp_path, monkeypatch, name):
    monkeypatch.setenv("DETECTOR_CACHE", str(cache := tmp_path / "cache"))
    with pytest.raises(UserError, match=r"set\.zip holds .*outside"):
        read(tmp_path / "set", {"set.zip": zipped(SET | {name.format(cache=cache): "text"})})
    assert not list(tmp_path.rglob("*.txt"))


def test_a_zip_that_grows_too_much_is_refused_before_it_is_unpacked(tmp_path, monkeypatch):
    monkeypatch.setenv("DETECTOR_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(archives, "ALWAYS_ALLOWED_BYTES", 1 << 20)
    with pytest.raises(UserError, match=r"set\.zip would unpack to .* 4 MB, which passes the limit"):
        read(tmp_path / "set", {"set.zip": zipped(SET | {"zeros.bin": bytes(4 << 20)})})
    assert not list(tmp_path.rglob("*.jpg"))


def test_a_zip_inside_a_zip_is_named_and_left_packed(tmp_path):
    with pytest.raises(UserError, match=r"Unpack .*inner\.zip"):
        read(tmp_path, {"outer.zip": zipped({"inner.zip": zipped(SET)})})


def test_a_damaged_zip_is_refused_every_time(tmp_path):
    content = zipped(SET)
    for damaged in (content[:-40], content[:99] + b"????" + content[103:]):
        write(tmp_path, {"set.zip": damaged})
        for _ in range(2):
            with pytest.raises(UserError, match=r"set\.zip is cut short, damaged"):
                read(tmp_path, {})
