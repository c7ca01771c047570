"""`detector train teacher=...`, with a real network as the teacher."""

import os
import shutil
from pathlib import Path

import pytest
import yaml
from msgspec.structs import replace

from detector import Detector, UserError, train
from detector.commands import runs
from detector.commands.config import compose
from detector.commands.saved_config import saved_config
from detector.commands.train import run_arguments
from detector.datasets.shapes import write_shapes
from detector.errors import Stopped
from detector.model.checkpoint import save_checkpoint
from detector.teaching import TeacherLabels
from tests.inference.models import small_network
from tests.training.helpers import assert_identical, at_step, interrupt, run, weights


@pytest.fixture
def lesson(quick, tmp_path, monkeypatch):
    """The arguments of a taught run. The 8 new photos, in two folders, are larger than the data set's."""
    monkeypatch.chdir(tmp_path)
    network = small_network()
    network.spec = replace(network.spec, classes=("triangle", "circle", "square"))
    save_checkpoint(Path("teacher.ckpt"), network)
    write_shapes(Path("made"), {"train": 24, "val": 4}, side=130)
    shutil.copytree("made/images/val", "new/a")
    Path("new/b").mkdir()
    for n in range(20, 24):
        shutil.copy(f"made/images/train/train_{n}.jpg", "new/b")
    return [*quick, "teacher=teacher.ckpt", "unlabelled=[new/a,new/b]", "epochs=1"]


def lines(path):
    return Path(path).read_text().splitlines()


def test_a_taught_run_resumes_exactly_without_its_teacher_and_is_evaluated(lesson, capsys):
    steps = []
    with at_step(4, lambda module: steps.append(len(module.data.split("train")))):
        run(*lesson, "out=whole")
    photos = lines("whole/splits/unlabelled.txt")
    assert (len(lines("whole/splits/train.txt")), steps) == (20, [20 + len(photos)])
    labels = TeacherLabels.load(Path("whole/teacher_labels.npz"))
    assert not labels.images.take(range(len(photos))).ignore.all()

    with at_step(1, interrupt), pytest.raises(Stopped):
        run(*lesson, "out=stopped")
    os.remove("teacher.ckpt")
    os.rename("new", "moved")
    with pytest.raises(UserError, match="keeps its own teacher"):
        run("resume=stopped", "teacher=whole")
    run("resume=stopped", "unlabelled=moved")
    assert_identical(weights(Path("stopped/last.ckpt")), weights(Path("whole/last.ckpt")))

    capsys.readouterr()
    student = Detector.load("stopped", runtime="torch")
    student.evaluate(split="train")
    output = capsys.readouterr().out
    assert "Scoring 20 train images" in output
    assert "no longer" not in output
    student.evaluate("made", split="train")
    assert "images were trained on" in capsys.readouterr().out


def test_two_ranks_label_once(lesson, capfd):
    train(*lesson, "trainer.devices=2", "out=run")
    output = capfd.readouterr().out
    assert output.count("The teacher is labelling") == 1
    assert "model-labelled images" in output
    assert Path("run/metrics.json").is_file()


def test_a_sweep_compares_runs_with_and_without_a_teacher(quick, lesson):
    shutil.copytree("made", "set")
    for label in Path("set/labels/train").glob("train_2?.txt"):
        label.unlink()
    keys = ["data.root=set", "data.unlabelled=skip", "trainer.max_steps=1", "out=sweep"]
    run_arguments(["-m", *quick, *keys, "teacher=null,teacher.ckpt"])
    assert len(list(Path("sweep").glob("job-*/metrics.json"))) == 2
    [photos] = Path("sweep").glob("job-*/splits/unlabelled.txt")
    assert sorted(Path(path).name for path in lines(photos)) == [f"train_{n}.jpg" for n in range(20, 24)]


def test_a_run_from_before_these_keys_is_still_the_same_run(quick, tmp_path):
    arguments = [*quick, "epochs=1", f"out={tmp_path}"]
    with at_step(1, interrupt), pytest.raises(Stopped):
        run(*arguments)
    config = yaml.safe_load((tmp_path / "config.yaml").read_text())
    del config["teacher"], config["unlabelled"]
    (tmp_path / "config.yaml").write_text(yaml.safe_dump(config, sort_keys=False))
    assert runs.fingerprint(saved_config(tmp_path)) == runs.fingerprint(compose("train", arguments))
    run(f"resume={tmp_path}")
    assert (tmp_path / "metrics.json").is_file()


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("data.unlabelled=.", r"write unlabelled=\., without"),
        ("unlabelled=skip", "Did you mean data.unlabelled=skip"),
        ("unlabelled=.", "Add teacher=RUN"),
        ("teacher=nowhere", "no model at nowhere"),
    ],
)
def test_mistaken_keys_are_refused_before_a_folder_is_made(quick, tmp_path, argument, message):
    with pytest.raises(UserError, match=message):
        run(*quick, argument, f"out={tmp_path / 'run'}")
    assert not (tmp_path / "run").exists()
