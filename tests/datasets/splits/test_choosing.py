import pytest

from detector.datasets.reading import read_dataset
from detector.datasets.source import DataSource
from detector.datasets.splits import named_split, training_splits, with_classes
from detector.datasets.splits.evaluating import split_to_score
from detector.datasets.splits.fingerprints import identical_files
from detector.errors import UserError
from tests.datasets.sets import BOX, picture, read, voc_files, write, xml
from tests.datasets.splits.scenes import files, photo, split


def distinct(stems):
    return voc_files(stems) | {f"{stem}.jpg": picture() + stem.encode() for stem in stems}


def listed(**lists):
    return distinct("abcdef") | {f"{split}.txt": "\n".join(stems) for split, stems in lists.items()}


def chosen(root, content, **keys):
    source = DataSource(write(root, content), **keys)
    dataset = read_dataset(source, only={"train", "val"})
    train, val = ({record.path.stem for record in records} for records in training_splits(dataset, source))
    assert {record.path.stem for record in named_split(dataset, source, "val")} == val
    return train, val


def test_the_set_s_own_val_split_is_used(tmp_path):
    assert chosen(tmp_path, listed(train="abc", val="de", test="f")) == ({*"abc"}, {*"de"})


def test_the_held_out_share_stays_put_as_images_are_added(tmp_path):
    train, val = chosen(tmp_path, distinct([f"a{n}" for n in range(200)]), val_share=0.2)
    assert 25 < len(val) < 55
    more_train, more_val = chosen(tmp_path, distinct([f"{n}" for n in range(100)]), val_share=0.2)
    assert train < more_train
    assert val < more_val


def test_identical_images_stay_together(tmp_path):
    originals = distinct([f"{n}" for n in range(40)])
    _, val = chosen(tmp_path, originals | {f"copy{name}": content for name, content in originals.items()})
    assert {stem.removeprefix("copy") for stem in val if "copy" in stem} == {stem for stem in val if "copy" not in stem}


@pytest.mark.parametrize("share", [0.001, 0.999])
@pytest.mark.parametrize("stems", ["ab", "abc", "abcdefghij"])
def test_a_tiny_set_has_both_sides(tmp_path, stems, share):
    train, val = chosen(tmp_path, distinct(stems), val_share=share)
    assert min(len(train), len(val)) == 1
    assert sorted([*train, *val]) == [*stems]


@pytest.mark.parametrize(
    ("lists", "keys", "reason"),
    [
        ({"train": "abcd", "test": "ef"}, {}, "no val split"),
        ({"train": "abcdef", "test": "ef"}, {}, "also in test"),
        (
            {"train": "ab", "val": "cd", "trainval": "abcd", "test": "ef"},
            {"train_split": "trainval"},
            "inside trainval",
        ),
        ({"train": "ab", "val": "cd", "test": "ef"}, {"train_split": "trainval"}, "inside train and val"),
        ({"train": "abcd", "val": "ef", "test": "ef"}, {}, "made of the test images"),
    ],
)
def test_a_share_is_held_out_and_never_from_test(tmp_path, capsys, lists, keys, reason):
    train, val = chosen(tmp_path, listed(**lists), **keys)
    assert val
    assert sorted([*train, *val]) == [*"abcd"]
    assert reason in capsys.readouterr().out


def test_a_few_val_images_in_train_leave_train(tmp_path):
    assert chosen(tmp_path, listed(train="abcd", val="def")) == ({*"abc"}, {*"def"})


@pytest.mark.parametrize(("stems", "share"), [("abc", 0), ("a", 0.1)])
def test_validating_on_the_training_images_is_said(tmp_path, capsys, stems, share):
    assert chosen(tmp_path, distinct(stems), val_share=share) == ({*stems}, {*stems})
    assert "Validating on the training images" in capsys.readouterr().out


def test_a_missing_split_names_those_there_are(tmp_path):
    source = DataSource(write(tmp_path, distinct("ab")))
    with pytest.raises(UserError, match=r"no test split.*train or val"):
        named_split(read_dataset(source, only={"test"}), source, "test")


def test_classes_are_renumbered_by_name(tmp_path, capsys):
    dataset = read(tmp_path, voc_files("ab") | {"a.xml": xml([("ant", *BOX), ("dog", *BOX)])})
    records = with_classes(dataset.splits["train"], dataset.classes, ["dog", "bee", "cat"])
    assert [record.labels.tolist() for record in records] == [[0], [2]]
    assert "lacks: ant" in capsys.readouterr().out
    with pytest.raises(UserError, match="share no class"):
        with_classes(dataset.splits["train"], dataset.classes, ["bee"])


def test_files_that_only_end_alike_are_not_identical(tmp_path):
    tail = bytes(20_000)
    write(tmp_path, {"a": b"\xff\xd8AA" + tail, "b": b"\xff\xd8BB" + tail, "c": b"\xff\xd8AA" + tail})
    a, b, c = (str(tmp_path / name) for name in "abc")
    assert identical_files([a, b, c]) == [[a, c]]


@pytest.mark.parametrize("share", [0.1, 0])
def test_copies_of_val_and_test_images_are_not_trained_on(tmp_path, capsys, share):
    content = files({f"train/{n}": photo(n) for n in range(12)} | {"val/v": photo(0), "test/t": photo(1)})
    content |= files({"val/saved-again": photo(2), "test/saved-again": photo(3)}, quality=75)
    train, _ = split(tmp_path, content | files({"val/new": photo(50), "test/new": photo(51)}), val_share=share)
    assert sorted(map(int, train)) == list(range(4, 12))
    assert "near-copies" not in capsys.readouterr().out


def test_near_copies_across_given_splits_are_counted(tmp_path, capsys):
    photos = {f"train/{n}": photo(n) for n in range(12)} | {"val/a": photo(0).mirrored(), "val/b": photo(50)}
    photos |= {"test/a": photo(1).exposed(0.7), "test/b": photo(2).turned(), "test/c": photo(51)}
    assert len(split(tmp_path, files(photos))[0]) == 12
    output = capsys.readouterr().out
    assert "1 of the 2 val images have near-copies" in output
    assert "2 of the 3 test images have near-copies" in output


def test_a_test_list_that_equals_the_train_list_is_not_scored_by_default(tmp_path, capsys):
    train, val = chosen(tmp_path, listed(train="abcdef", test="abcdef"))
    assert sorted([*train, *val]) == [*"abcdef"]
    assert "Every training image is also in the test split" in capsys.readouterr().out
    _, name, records = split_to_score(DataSource(tmp_path), None)
    assert (name, {record.path.stem for record in records}) == ("val", val)
