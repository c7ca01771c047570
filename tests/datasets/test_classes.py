"""Joining sets, and renaming, merging and choosing classes."""

import pytest

from detector.datasets.classes import probable_misspellings
from detector.datasets.reading import read_dataset
from detector.datasets.source import DataSource
from detector.errors import UserError
from tests.datasets.sets import BOX, CAT, boxes_of, coco, read, stems_of, voc_files, write, xml, yolo_files

DOG = [("dog", *BOX)]
PETS = voc_files("abc") | {"b.xml": xml(DOG), "c.xml": xml([("Dog", *BOX), ("7", 1, 1, 9, 9)])}


def read_joined(folder, *sets, **keys):
    return read_dataset(DataSource([write(folder / str(at), files) for at, files in enumerate(sets)], **keys))


def test_classes_are_renamed_and_then_chosen(tmp_path):
    dataset = read(tmp_path, PETS, rename={"Dog": "dog", 7: "ant"}, classes=["dog", "ant"])
    assert dataset.classes == ("dog", "ant")
    assert boxes_of(dataset) == {"a": [], "b": DOG, "c": [*DOG, ("ant", 1, 1, 9, 9)]}


def test_two_classes_can_exchange_their_names(tmp_path):
    dataset = read(tmp_path, PETS, rename="{cat: dog, 'dog':cat, Dog:'été: 1, 2'}")
    assert [boxes[0][0] for boxes in boxes_of(dataset).values()] == ["dog", "cat", "été: 1, 2"]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"classes": ["cats"]}, "data.classes has cats.*Did you mean cat"),
        ({"rename": {"doge": "dog"}}, "data.rename has doge.*Did you mean dog"),
        ({"rename": {"cat": "kitten"}, "classes": ["cat"]}, "data.classes has cat"),
        ({"rename": "Dog:dog"}, "Write it in quotes"),
        ({"classes": []}, "is empty"),
    ],
)
def test_mistakes_are_refused(tmp_path, keys, message):
    with pytest.raises(UserError, match=message):
        read(tmp_path, PETS, **keys)


def test_a_run_s_choices_apply_to_a_set_that_lacks_some_of_their_classes(tmp_path):
    dataset = read(tmp_path, voc_files("a"), rename={"Dog": "dog"}, classes=["dog", "cat"], inherited=True)
    assert (dataset.classes, boxes_of(dataset)) == (("dog", "cat"), {"a": CAT})


@pytest.mark.parametrize(
    "name", ["Kangaroo", "kangroo", "kangaroos", "kangarooo", "kangarou", "kanagroo", "kanga-roo", "kängaroo"]
)
def test_a_misspelling_is_mapped_to_the_commoner_name(name):
    assert probable_misspellings({name: 1, "kangaroo": 50, "koala": 9}) == {name: "kangaroo"}


@pytest.mark.parametrize(
    "names",
    [
        "cat/car", "horse/house", "class 1/class 2", "type A/type B", "gradeA/gradeB", "type I/type II", "A/a",
        "mask/no_mask", "male/female", "symptomatic/asymptomatic", "HER2+/HER2-", "speed 100/speed 10", "猫/狗",
    ],
)  # fmt: skip
def test_different_classes_are_left_alone(names):
    assert probable_misspellings(dict(zip(names.split("/"), (50, 1), strict=True))) == {}


def test_sets_of_different_formats_are_joined_by_class_name(tmp_path, capsys):
    old = yolo_files(["train/a", "val/b"]) | {"classes.txt": "dog\ncat"}
    new = {"c.jpg": None, "set.json": coco(["c.jpg"], {"bird": 1, "cat": 2})}
    dataset = read_joined(tmp_path, old, new, voc_files(["train/d", "test/e"]))
    assert (dataset.classes, stems_of(dataset)) == (("dog", "cat", "bird"), {"train": "acd", "val": "b", "test": "e"})
    assert boxes_of(dataset) == {"a": DOG, "b": DOG, "c": CAT, "d": CAT, "e": CAT}
    assert "1 has no val split" in capsys.readouterr().out


def test_namesakes_in_joined_sets_keep_their_labels_and_get_their_own_ids(tmp_path):
    dataset = read_joined(tmp_path, voc_files("a"), voc_files("a") | {"a.xml": xml(DOG)})
    assert (dataset.splits["train"].labels.tolist(), len(set(dataset.splits["train"].ids))) == ([0, 1], 2)


def test_joining_loses_no_training_image_to_another_set_s_habits(tmp_path):
    only_trainval = voc_files("ab") | {"trainval.txt": "a", "test.txt": "b"}
    val_is_train = yolo_files("c", "images/", "labels/") | {"data.yaml": "train: images\nval: images\nnames: [cat]"}
    dataset = read_joined(tmp_path, only_trainval, val_is_train, voc_files(["train/d", "val/e"]))
    assert stems_of(dataset) == {"train": "acd", "val": "e", "trainval": "acde", "test": "b"}


def test_a_given_split_replaces_that_of_every_set(tmp_path):
    dataset = read_joined(tmp_path, voc_files(["train/a", "val/b"]), voc_files(["day/c", "night/d"]), val="night")
    assert stems_of(dataset) == {"train": "ac", "val": "d"}


def test_given_names_go_only_to_the_sets_that_have_none(tmp_path):
    dataset = read_joined(tmp_path, yolo_files("a"), yolo_files("b") | {"classes.txt": "cat"}, names=["dog", "cat"])
    assert boxes_of(dataset) == {"a": DOG, "b": CAT}


def test_a_set_inside_another_is_refused(tmp_path):
    write(tmp_path, voc_files(["a", "more/b"]))
    assert stems_of(read_dataset(DataSource([tmp_path, tmp_path]))) == {"train": "ab"}
    with pytest.raises(UserError, match=r"both label .*b\.jpg"):
        read_dataset(DataSource([tmp_path, tmp_path / "more"]))


def test_a_chosen_format_concerns_only_the_sets_that_hold_it(tmp_path):
    in_two_formats = voc_files("a") | {"set.json": coco({"a.jpg": DOG}, {"dog": 1})}
    assert boxes_of(read_joined(tmp_path, in_two_formats, voc_files("b"), format="coco")) == {"a": DOG, "b": CAT}


def test_the_suggested_renaming_includes_the_earlier_one(tmp_path, capsys):
    read(tmp_path, PETS, rename={7: "Cats"})
    assert "+data.rename={Dog:dog,7:cat}" in capsys.readouterr().out
