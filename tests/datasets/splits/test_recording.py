import pytest
import yaml

from detector.commands.config import literal
from detector.datasets.reading import read_dataset
from detector.datasets.source import DataSource
from detector.datasets.splits import record_splits, recorded_splits, training_splits
from detector.datasets.splits.evaluating import completed_from_run, split_to_score
from detector.datasets.splits.fingerprints import fingerprint
from detector.datasets.splits.settings import run_folder_of
from detector.errors import UserError
from tests.datasets.sets import write
from tests.datasets.splits.scenes import files, photo, stems


def start_run(folder, root, **keys):
    """Leave a run's folder as training does, and return the stems that it uses."""
    source = DataSource(root, **keys)
    splits = training_splits(read_dataset(source), source)
    write(folder, {"config.yaml": yaml.safe_dump({"data": {"root": str(root), "val_share": 0.1} | keys})})
    record_splits(folder, *splits)
    return tuple(map(stems, splits))


def recorded(folder, root):
    splits = recorded_splits(folder, read_dataset(DataSource(root)), DataSource(root))
    return splits and tuple(map(stems, splits))


@pytest.fixture
def root(tmp_path):
    return write(tmp_path / "set", files({f"é {n}": photo(n) for n in range(30)}))


@pytest.fixture
def run(tmp_path):
    return tmp_path / "run"


def test_the_lists_hold_one_path_a_line(run, root):
    assert recorded(run, root) is None
    for name, used in zip(("train", "val"), start_run(run, root), strict=True):
        lines = (run / f"splits/{name}.txt").read_text("utf-8").splitlines()
        assert lines == [str(root / f"{stem}.jpg") for stem in used]


def test_a_run_keeps_its_images_when_the_set_moves_and_grows(run, root):
    used = start_run(run, root, val_share=0.3)
    moved = write(root.rename(root.with_name("moved")), files({f"new{n}": photo(100 + n) for n in range(20)}))
    assert recorded(run, moved) == used


def test_deleted_images_are_left_out_aloud(run, root, capsys):
    train, val = start_run(run, root, val_share=0.3)
    for suffix in ("jpg", "xml"):
        (root / f"{val[0]}.{suffix}").unlink()
    assert recorded(run, root) == (train, val[1:])
    assert f"1 of the {len(val)} val images of the run are no longer" in capsys.readouterr().out


def test_another_set_with_the_same_names_is_not_the_run_s(run, root, tmp_path):
    start_run(run, root)
    other = write(tmp_path / "other", files({f"é {n}": photo(100 + n) for n in range(30)}))
    with pytest.raises(UserError, match="The data set lacks"):
        recorded(run, other)
    for_the_run, for_any_model = (split_to_score(DataSource(other), "val", folder) for folder in (run, None))
    assert stems(for_the_run.records) == stems(for_any_model.records)


def test_a_damaged_record_is_named(run, root):
    start_run(run, root)
    (run / "splits/train.npz").write_bytes(b"PK\x03\x04")
    with pytest.raises(UserError, match=r"train\.npz is missing or damaged"):
        recorded(run, root)


def test_evaluation_keeps_to_the_run_s_split(run, root):
    train, val = start_run(run, root, val_share=0.03)
    assert run_folder_of(run / "best.ckpt") == run
    assert run_folder_of(root / "best.ckpt") is None
    scored = {name: stems(split_to_score(DataSource(root), name, run).records) for name in (None, "train", "trainval")}
    assert scored == {None: val, "train": train, "trainval": train + val}
    assert val != stems(split_to_score(DataSource(root), "val").records)


def test_a_run_s_data_keys_apply_to_its_own_set_only(run, root, tmp_path):
    start_run(run, root, unlabelled="skip")
    assert completed_from_run(DataSource(), run) == DataSource(root, unlabelled="skip")
    assert completed_from_run(DataSource(root, unlabelled="background"), run).unlabelled == "background"
    assert completed_from_run(DataSource(tmp_path), run) == DataSource(tmp_path)


def test_a_run_s_classes_carry_over_to_a_set_that_lacks_some_of_them(run, tmp_path):
    def labelled(folder, *names):
        return write(tmp_path / folder, files({f"{n}": photo(n)._replace(name=name) for n, name in enumerate(names)}))

    start_run(run, labelled("set", "cat", "kat", "dog", "ant"), rename={"kat": "cat"}, classes=["cat", "dog"])
    other = DataSource(labelled("other", "kat", "ant", "Hund"), rename={"Hund": "dog"})
    dataset = read_dataset(completed_from_run(other, run))
    assert dataset.classes == ("cat", "dog")
    assert [record.labels.tolist() for record in dataset.splits["train"]] == [[0], [], [1]]


def test_a_run_of_the_first_release_keeps_its_own_hold_out(run, tmp_path):
    """That release held out each file whose fingerprint was at most `val_share`, and recorded nothing."""
    photos = {f"{n}_jpg.rf.{copy}": photo(n).exposed(1 - copy / 9) for n in range(20) for copy in range(3)}
    root = write(tmp_path / "set", files(photos))
    write(run, {"last.ckpt": b"", "config.yaml": yaml.safe_dump({"data": {"val_share": 0.3, "train_split": "train"}})})
    held = {stem for stem in photos if fingerprint(str(root / f"{stem}.jpg")) <= 0.3}
    train, val = recorded(run, root)
    assert ({*train}, {*val}) == (photos.keys() - held, held)
    assert {stem.partition("_")[0] for stem in val} & {stem.partition("_")[0] for stem in train}
    assert stems(split_to_score(DataSource(root), "val", run).records) == val


def test_a_root_with_an_escaped_interpolation_is_read_back(tmp_path):
    root = tmp_path / "photos ${old}"
    write(tmp_path, {"config.yaml": yaml.safe_dump({"data": {"root": literal(str(root)), "val_share": 0.1}})})
    assert completed_from_run(DataSource(), tmp_path).root == root
