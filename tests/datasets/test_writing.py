"""Written sets are read back with the same boxes."""

import numpy as np
import pytest

from detector.datasets.reading import read_dataset
from detector.datasets.source import DataSource
from detector.datasets.writing import DatasetWriter, write_dataset
from detector.errors import UserError
from tests.datasets.sets import BOX, CAT, boxes_of, picture, read, stems_of, voc_files, write, xml

FORMATS = ["yolo", "voc", "coco", "labelme"]
CLASSES = ["cat", "no", "<vélo & co>"]


def add_cat(writer, name, content=None):
    return writer.add(name, content or picture(), (100, 50), np.array([BOX]), np.array([0]))


@pytest.mark.parametrize("kind", FORMATS)
def test_a_written_set_has_the_same_boxes_and_untouched_pictures_wherever_it_is_moved(tmp_path, kind):
    rotated = write(tmp_path, {"photo.JPG": picture(orientation=6)}) / "photo.JPG"
    with DatasetWriter(kind, tmp_path / "set", CLASSES) as writer:
        writer.add("day/été 1.JPG", rotated, (50, 100), np.array([[0, 60, 50, 100], [3, 4, 9, 8]]), np.array([2, 1]))
        writer.add("empty.jpg", picture(), (100, 50), np.empty((0, 4)), np.empty(0, int))
        add_cat(writer, "test.jpg")
    moved = (tmp_path / "set").rename(tmp_path / "moved")
    dataset = read_dataset(DataSource(moved))
    expected = [("<vélo & co>", 0, 60, 50, 100), ("no", 3, 4, 9, 8)]
    assert boxes_of(dataset) == {"day_été 1": expected, "empty": [], "test": CAT}
    assert list(dataset.splits) == ["train"]
    assert next(moved.rglob("day_été 1.jpg")).read_bytes() == rotated.read_bytes()


@pytest.mark.parametrize("kind", FORMATS)
def test_pictures_of_one_name_keep_their_own_labels(tmp_path, kind):
    with DatasetWriter(kind, tmp_path, CLASSES) as writer:
        names = ["a.jpg", "A.jpg", "a_2.jpg", "a.jpeg", "classes.jpg", "../.b.jpg"]
        stems = [add_cat(writer, name).stem for name in names]
    assert stems == ["a", "A_2", "a_2_2", "a_3", "classes_2", "_.b"]
    assert boxes_of(read_dataset(DataSource(tmp_path))) == dict.fromkeys(stems, CAT)


@pytest.mark.parametrize("kind", FORMATS)
def test_a_failure_leaves_a_whole_set_of_the_pictures_so_far(tmp_path, kind):
    def add_two():
        with DatasetWriter(kind, tmp_path, CLASSES) as writer:
            add_cat(writer, "a.jpg")
            add_cat(writer, "b.jpg", tmp_path / "gone.jpg")

    with pytest.raises(UserError, match=r"gone\.jpg"):
        add_two()
    assert boxes_of(read_dataset(DataSource(tmp_path))) == {"a": CAT}


@pytest.mark.parametrize("kind", FORMATS)
def test_a_box_under_a_pixel_survives(tmp_path, kind):
    with DatasetWriter(kind, tmp_path, CLASSES) as writer:
        writer.add("a.jpg", picture(), (100, 50), np.array([[99.6, 7.1, 100, 7.4]]), np.array([0]))
    [(_, *box)] = boxes_of(read_dataset(DataSource(tmp_path)))["a"]
    assert box == pytest.approx([99.6, 7.1, 100, 7.4], abs=2)


@pytest.mark.parametrize("kind", FORMATS)
def test_conversion_keeps_splits_and_difficult_objects(tmp_path, capsys, kind):
    files = voc_files("abcd") | {"b.xml": xml(inside="<difficult>1</difficult>")}
    lists = {"train.txt": "a\nb", "val.txt": "c", "trainval.txt": "a\nb\nc", "test.txt": "d"}
    write_dataset(read(tmp_path / "old", files | lists), kind, tmp_path / "new")
    converted = read_dataset(DataSource(tmp_path / "new"))
    assert stems_of(converted) == {"train": "ab", "val": "c", "test": "d"}
    assert converted.splits["train"].ignore.tolist() == ([False] if kind == "yolo" else [False, True])
    assert ("Left out 1 difficult" in capsys.readouterr().out) == (kind == "yolo")


def test_a_class_that_labelimg_adds_to_a_written_set_is_read(tmp_path):
    with DatasetWriter("yolo", tmp_path, ["cat"]) as writer:
        add_cat(writer, "a.jpg")
    dataset = read(tmp_path, {"labels/classes.txt": "cat\ndog\n", "labels/a.txt": "1 .3 .3 .4 .4"})
    assert boxes_of(dataset) == {"a": [("dog", *BOX)]}
