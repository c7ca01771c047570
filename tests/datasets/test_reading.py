"""The policy that all formats share."""

import pytest

from detector.datasets.reading import read_dataset
from detector.datasets.source import DataSource
from detector.errors import UserError
from tests.datasets.sets import CAT, boxes_of, coco, picture, read, stems_of, voc_files, write, xml, yolo_files

NAMES = {"classes.txt": "cat"}
ONE_BARE = {
    "voc": voc_files("ab") | {"b.xml": xml([]), "c.jpg": None},
    "yolo": yolo_files("ab") | NAMES | {"b.txt": "", "c.jpg": None},
    "coco": {"a.jpg": None, "c.jpg": None, "set.json": coco({"a.jpg": CAT, "c.jpg": []})},
}


@pytest.mark.parametrize(
    ("kind", "rule", "kept", "backgrounds", "left_out"),
    [
        ("voc", "auto", "ab", 1, 1),
        ("voc", "background", "abc", 2, 0),
        ("yolo", "auto", "abc", 2, 0),
        ("yolo", "skip", "ab", 1, 1),
        ("coco", "auto", "ac", 1, 0),
        ("coco", "skip", "a", 0, 1),
    ],
)
def test_an_image_without_labels(tmp_path, capsys, kind, rule, kept, backgrounds, left_out):
    assert stems_of(read(tmp_path, ONE_BARE[kind], unlabelled=rule)) == {"train": kept}
    assert f"no objects: {backgrounds}. Unlabelled images, left out: {left_out}." in capsys.readouterr().out


@pytest.mark.parametrize("labelled", [voc_files("a"), yolo_files("a") | NAMES])
def test_a_mostly_unlabelled_set_is_refused_until_the_rule_is_given(tmp_path, labelled):
    files = labelled | {"b.jpg": None, "c.jpg": None}
    with pytest.raises(UserError, match=r"2 of the 3 images .*data\.unlabelled=skip"):
        read(tmp_path, files)
    assert stems_of(read(tmp_path, files, unlabelled="skip")) == {"train": "a"}


def test_a_test_split_whose_labels_are_withheld_is_not_background(tmp_path):
    assert stems_of(read(tmp_path, yolo_files(["train/a"]) | NAMES | {"test/b.jpg": None})) == {"train": "a"}


def test_isolated_faults_are_skipped_in_one_warning(tmp_path, capsys):
    files = voc_files("abcdefghijkl") | {"b.jpg": b"", "c.jpg": b"<html>", "d.xml": xml()[:70], "gone.xml": xml()}
    files |= {"e.xml": xml().replace(">11<", ">?<"), "phone.heic": b"\0\0\0\x18ftypheic", "phone.xml": xml()}
    files["f.xml"] = xml([*CAT, *CAT, ("cat", 39, 29, 40, 30), ("cat", 200, 0, 220, 9), ("cat", 90, -4, 106, 9)])
    assert boxes_of(read(tmp_path, files)) == dict.fromkeys("aghijkl", CAT) | {"f": [*CAT, ("cat", 90, 0, 100, 9)]}
    [_, warning] = capsys.readouterr().out.split("Warning")
    for text in (
        "b.jpg",
        "c.jpg",
        "d.xml",
        "e.xml",
        "gone.xml",
        "phone.heic",
        "no area inside the image (2): f.xml",
        "clipped",
    ):
        assert text in warning


@pytest.mark.parametrize(
    ("box", "message"),
    [((0.1, 0.1, 0.5, 0.5), "fractions"), ((60, 30, 150, 75), "far outside"), ((9, 9, 9, 9), "no area")],
)
def test_a_set_of_wrong_boxes_is_refused(tmp_path, box, message):
    images = dict.fromkeys(["a.jpg", "b.jpg", "c.jpg"])
    with pytest.raises(UserError, match=message):
        read(tmp_path, images | {"set.json": coco({name: [("cat", *box)] for name in images})})


def test_a_set_of_unreadable_images_is_refused(tmp_path):
    with pytest.raises(UserError, match=r"not an image.*a\.jpg"):
        read(tmp_path, voc_files("abcd") | {f"{stem}.jpg": "a pointer to large file storage" for stem in "abc"})


def test_a_changed_label_is_read_afresh(tmp_path):
    read(tmp_path, voc_files("a"))
    assert boxes_of(read(tmp_path, {"a.xml": xml([("dog", 1, 2, 30, 40)])})) == {"a": [("dog", 1, 2, 30, 40)]}


# Stored 100x50 and displayed 50x100, a quarter turn clockwise: (x, y) becomes (50 - y, x).
ROTATED = picture(orientation=6)
EITHER, EITHER_TURNED = ("cat", 10, 5, 40, 25), ("cat", 25, 10, 45, 40)
WIDE, WIDE_TURNED = ("cat", 60, 5, 90, 25), ("cat", 25, 60, 45, 90)


@pytest.mark.parametrize(
    ("size", "written", "expected"),
    [
        ((50, 100), [EITHER], [EITHER]),
        ((100, 50), [EITHER], [EITHER_TURNED]),
        (None, [EITHER], [EITHER]),
        (None, [WIDE, EITHER], [WIDE_TURNED, EITHER_TURNED]),
        ((100, 50), [WIDE_TURNED, EITHER], [WIDE_TURNED, EITHER]),
        ((50, 100), [WIDE, EITHER], [WIDE_TURNED, EITHER_TURNED]),
        (None, [WIDE, WIDE_TURNED, EITHER], [WIDE_TURNED, WIDE_TURNED]),
    ],
)
def test_the_frame_of_a_rotated_photo_follows_the_evidence(tmp_path, size, written, expected):
    files = {f"{n}.jpg": ROTATED for n in range(len(written))} | {
        f"{n}.xml": xml([b], size) for n, b in enumerate(written)
    }
    dataset = read(tmp_path, files)
    assert [box for [box] in boxes_of(dataset).values()] == expected
    assert dataset.splits["train"].sizes[0].tolist() == [50, 100]


def test_an_upside_down_photo_follows_the_rest_of_its_set(tmp_path):
    files = {"a.jpg": ROTATED, "a.xml": xml([WIDE]), "b.jpg": picture(orientation=3), "b.xml": xml()}
    assert boxes_of(read(tmp_path, files))["b"] == [("cat", 50, 25, 90, 45)]


def test_a_split_read_alone_follows_the_rest_of_its_set(tmp_path):
    files = {
        "train/a.jpg": ROTATED,
        "train/a.xml": xml([WIDE]),
        "test/b.jpg": picture(orientation=3),
        "test/b.xml": xml(),
    }
    assert boxes_of(read_dataset(DataSource(write(tmp_path, files)), only={"test"}))["b"] == [("cat", 50, 25, 90, 45)]


def test_an_image_whose_only_box_is_in_fractions_is_no_background(tmp_path):
    assert stems_of(read(tmp_path, voc_files("abc") | {"c.xml": xml([("cat", -0.9, -0.9, 0.5, 0.5)])})) == {
        "train": "ab"
    }


def test_yolo_fractions_are_of_the_displayed_image(tmp_path):
    assert boxes_of(read(tmp_path, yolo_files("a") | NAMES | {"a.jpg": ROTATED})) == {"a": [("cat", 5, 10, 25, 50)]}


@pytest.mark.parametrize("size", [(50, 100), (640, 480)])
def test_a_wrong_declared_size_is_ignored_if_the_boxes_fit(tmp_path, size):
    assert boxes_of(read(tmp_path, {"a.jpg": None, "a.xml": xml([WIDE], size)})) == {"a": [WIDE]}


@pytest.mark.parametrize(
    ("size", "box"),
    [((200, 100), ("cat", 90, 10, 180, 90)), ((50, 25), ("cat", 5, 5, 20, 20)), ((50, 100), WIDE_TURNED)],
)
def test_images_changed_after_labelling_are_refused(tmp_path, size, box):
    files = voc_files("abc") | {"a.xml": xml([box], size), "b.xml": xml([EITHER], size), "c.xml": xml([EITHER], size)}
    with pytest.raises(UserError, match="resized or turned after it was labelled"):
        read(tmp_path, files)
