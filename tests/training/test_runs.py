"""Whole runs, in this process."""

import errno
import os
import shutil
import signal
from unittest.mock import patch

import pytest
import torch

from detector import UserError, train
from detector.commands.main import main
from detector.datasets.shapes import write_shapes
from detector.model.checkpoint import read_checkpoint
from tests.training.helpers import NO_AUGMENTATION, assert_identical, at_step, interrupt, metrics, run, weights


@pytest.fixture(scope="module")
def finished(quick, tmp_path_factory):
    run(*quick, "epochs=4", f"out={(out := tmp_path_factory.mktemp('runs') / 'é (1) [a=b]')}")
    return out


@pytest.mark.parametrize("choice", ["assigner=default", "assigner=max_iou"])
def test_a_few_images_are_overfitted(quick, tmp_path, choice):
    write_shapes(tmp_path / "few", {"train": 6}, side=96)
    few = [f"data.root={tmp_path / 'few'}", "data.val_share=0"]
    detector = train(*quick, *few, *NO_AUGMENTATION, choice, "epochs=150", "optim.lr=5e-3", f"out={tmp_path / 'run'}")
    assert detector.scores["map_50"] > 0.95
    assert detector.folder == tmp_path / "run"
    [found] = detector.predict([tmp_path / "few/images/train/train_0.jpg"])
    rows = (tmp_path / "few/labels/train/train_0.txt").read_text().splitlines()
    assert sorted(found.labels) == sorted(int(row[0]) for row in rows)


def test_a_run_writes_its_files_and_logs_each_term(finished):
    assert {"best.ckpt", "last.ckpt", "config.yaml", "metrics.json", "report.html"} <= {*os.listdir(finished)}
    assert {"map", "map_50", "map_75", "voc07_map", "voc_map", "per_class"} <= metrics(finished).keys()
    [log] = finished.glob("logs/*/metrics.csv")
    assert {"box", "objectness", "class", "map", "lost_boxes"} <= {*log.read_text().splitlines()[0].split(",")}
    assert list(finished.glob("tensorboard/events.*"))


def test_a_finished_run_is_never_overwritten(quick, finished):
    for arguments in ([*quick, f"out={finished}"], [f"resume={finished}"]):
        with pytest.raises(UserError, match="finished run"):
            run(*arguments)


@pytest.mark.parametrize("how", ["resume", "same command", "workers", "spawned workers"])
def test_a_run_stopped_in_mid_epoch_ends_with_the_same_weights(quick, finished, tmp_path, capsys, how):
    arguments = [*quick, "epochs=4", f"out={tmp_path}"]
    with at_step(4, interrupt), pytest.raises(SystemExit) as stop:
        run(*arguments)
    assert stop.value.code == 130
    assert f"train resume={tmp_path}" in capsys.readouterr().out
    with pytest.raises(UserError, match="keeps its own batch_size"):
        run(f"resume={tmp_path}", "batch_size=12")
    if how != "same command":
        arguments = [f"resume={tmp_path}", f"data.workers={int('workers' in how)}"]
    context = torch.multiprocessing.get_context("spawn") if "spawned" in how else None
    with patch("torch.utils.data.DataLoader.multiprocessing_context", property(lambda _: context, lambda *_: None)):
        run(*arguments)
    assert "Carrying on after step 5" in capsys.readouterr().out
    assert_identical(weights(tmp_path / "best.ckpt"), weights(finished / "best.ckpt"))


def test_a_requeued_slurm_job_finds_its_folder(quick, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SLURM_JOB_ID", "77")
    with at_step(1, lambda _: signal.raise_signal(signal.SIGUSR1)), patch("subprocess.run") as command:
        command.return_value.returncode = 0
        with pytest.raises(SystemExit):
            run(*quick, "epochs=2")
    assert command.call_args.args[0] == ["scontrol", "requeue", "77"]
    run(*quick, "epochs=2")
    assert "Carrying on after step 2" in capsys.readouterr().out
    assert len(os.listdir("runs")) == 1


def test_a_signal_during_a_validation_stops_the_run_too(quick, finished, tmp_path):
    stop = "+callbacks.stop={_target_:tests.training.helpers.InterruptValidation}"
    with pytest.raises(SystemExit, match="130"):
        run(*quick, "epochs=4", "trainer.check_val_every_n_epoch=1", stop, f"out={tmp_path}")
    assert read_checkpoint(tmp_path / "last.ckpt")["global_step"] == 4
    run(f"resume={tmp_path}", "+callbacks.stop=null")
    assert_identical(weights(tmp_path / "last.ckpt"), weights(finished / "last.ckpt"))


def test_a_run_that_was_killed_while_it_wrote_its_report_finishes(finished, tmp_path):
    shutil.copytree(finished, copy := tmp_path / "copy")
    (copy / "metrics.json").unlink()
    run(f"resume={copy}")
    assert metrics(copy) == metrics(finished)
    assert_identical(weights(copy / "best.ckpt"), weights(finished / "best.ckpt"))


def ruin(module):
    module.network.heads()[0].bias.data.fill_(torch.nan)


def exhaust_memory(_):
    raise torch.OutOfMemoryError


def fill_disk(_):
    patch("os.fsync", side_effect=OSError(errno.ENOSPC, "No space left on device")).start()


@pytest.mark.parametrize(
    ("accident", "advice"),
    [(ruin, "optim.lr="), (exhaust_memory, "micro_batches=2"), (fill_disk, "No space")],
)
def test_an_accident_ends_in_advice_and_keeps_the_last_checkpoint(quick, tmp_path, accident, advice):
    with at_step(3, accident), pytest.raises(UserError, match=advice):
        run(*quick, "epochs=3", "save_minutes=0", f"out={tmp_path}")
    patch.stopall()
    state = read_checkpoint(tmp_path / "last.ckpt")
    assert state["global_step"] == 3
    assert all(tensor.isfinite().all() for tensor in state["state_dict"].values())


def test_a_batch_that_does_not_fit_is_split(quick, tmp_path, capsys):
    with patch("detector.acceleration.memory.free_memory", return_value=0):
        run(*quick, "trainer.max_steps=1", f"out={tmp_path}")
    assert "in 6 micro-batches" in capsys.readouterr().out


def test_fine_tuning_keeps_anchors_size_and_frozen_stages(quick, finished, shapes, tmp_path, capsys):
    names = "data.names=[square,circle,star]"
    tuned = train(
        f"data.root={shapes}", names, f"weights={finished / 'best.ckpt'}", "freeze=5", "epochs=1", f"out={tmp_path}"
    )
    assert "triangle" in capsys.readouterr().out
    assert (tuned.classes, tuned.spec.size) == (("square", "circle", "star"), 96)
    before, after = weights(finished / "best.ckpt"), weights(tmp_path / "best.ckpt")
    same = {name for name in before if torch.equal(before[name], after[name]) and "num_batches" not in name}
    assert same == {name for name in before if name.startswith("backbone.") and "num_batches" not in name}


def test_images_that_turn_out_damaged_end_neither_training_nor_validation(quick, shapes, tmp_path, capsys):
    data = shutil.copytree(shapes, tmp_path / "data")
    spoilt = [data / f"images/{split}/{split}_1.jpg" for split in ("train", "val")]
    with at_step(0, lambda _: [file.write_bytes(b"?") for file in spoilt]):
        run(*quick, f"data.root={data}", "data.cache_gb=0", "epochs=2", f"out={tmp_path / 'run'}")
    output = capsys.readouterr().out
    assert all(file.name in output for file in spoilt)


def test_another_programs_config_is_never_overwritten(quick, tmp_path):
    (tmp_path / "config.yaml").write_text("mine: 1\n")
    with pytest.raises(UserError, match="another program's"):
        run(*quick, f"out={tmp_path}")
    assert (tmp_path / "config.yaml").read_text() == "mine: 1\n"


def test_tiles_are_stored_in_the_checkpoint(quick, tmp_path):
    assert train(*quick, "tile=64", "size=64", "trainer.max_steps=2", f"out={tmp_path}").spec.tile == 64


def test_weights_that_cannot_be_had_are_not_replaced_in_silence(shapes, tmp_path):
    with pytest.raises(UserError, match=r"model\.pretrained=false"):
        run(f"data.root={shapes}", "model.backbone=test_resnet", f"out={tmp_path}")


def test_evaluate_scores_all_of_another_set_that_has_no_splits(finished, tmp_path):
    write_shapes(tmp_path / "other", {"train": 9}, side=128)
    main(
        ["evaluate", f"weights={finished}", f"data.root={tmp_path / 'other'}", "runtime=torch", f"out={tmp_path / 'e'}"]
    )
    assert metrics(tmp_path / "e")["images"] == 9


def test_evaluate_agrees_with_validation_and_with_its_own_results_files(finished, shapes, tmp_path):
    def evaluate(what, out):
        main(["evaluate", *what, f"data.root={shapes}", "split=val", f"out={tmp_path / out}"])
        return metrics(tmp_path / out)

    direct = evaluate([f"weights={finished / 'best.ckpt'}", "runtime=torch", "precision=fp32", "device=cpu"], "model")
    assert direct["map_50"] == pytest.approx(metrics(finished)["map_50"], abs=1e-6)
    assert direct["map_50"] > 0
    assert {"conf", "nms_iou", "max_det"} <= direct.keys()
    for form in ("detections", "detections.json"):
        again = evaluate([f"detections={tmp_path / 'model' / form}"], f"from_{form}")
        assert again["voc_map"] == pytest.approx(direct["voc_map"], abs=1e-4)
