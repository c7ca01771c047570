"""Runs with several real processes, on the CPU."""

import csv
import json
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path
from unittest.mock import patch

import psutil
import pytest
import torch

from detector import DetectionDataModule, DetectorModule, train
from detector.commands.main import main
from detector.model.checkpoint import read_checkpoint
from tests.training.helpers import plain_trainer

DETECTOR = (sys.executable, "-m", "detector")
PATIENCE = 400  # seconds; only a hang takes this long


def run(*command, status=0):
    done = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE, check=False)
    assert done.returncode == status, done.stdout + done.stderr
    assert "Traceback" not in done.stderr
    return done.stdout + done.stderr


def test_two_ranks_give_the_weights_and_the_loss_of_one_through_the_thaw(quick, tmp_path):
    frozen = "+callbacks.frozen={_target_:tests.training.helpers.FrozenBatchNorm}"
    recipe = [*quick, frozen, "batch_size=7", "optim.thaw_steps=5", "optim.lr=1e-3", "trainer.max_steps=20"]
    main(["train", *recipe, f"out={tmp_path / 'one'}"])
    output = run(*DETECTOR, "train", *recipe, "trainer.devices=2", "data.micro_batches=2", f"out={tmp_path / 'two'}")
    one, two = (read_checkpoint(tmp_path / name / "last.ckpt") for name in ("one", "two"))
    torch.testing.assert_close(two["state_dict"], one["state_dict"], rtol=0, atol=2e-4)
    adam_steps = [[state.get("step") for state in side["optimizer_states"][0]["state"].values()] for side in (one, two)]
    assert adam_steps[0] == adam_steps[1]
    assert min(filter(None, adam_steps[0])) == 14  # the backbone's learning rate is above 0 in the last 14 steps
    for row, expected in zip(*(side["callbacks"]["History"]["rows"] for side in (two, one)), strict=True):
        assert row | {"minutes": 0} == pytest.approx(expected | {"minutes": 0}, rel=1e-3, abs=1e-3)
    assert output.count("Training for") == 1
    assert "Warning" not in output


def test_the_lightning_example_runs_on_two_ranks(shapes, tmp_path):
    run(sys.executable, Path(__file__).with_name("lightning_script.py"), shapes, tmp_path, "2")
    result = json.loads((tmp_path / "result.json").read_text())
    assert (result["steps"], result["predicted"]) == (24, 3)  # the first rank has 3 of the 5 test images
    assert result["validated"]["map"] == pytest.approx(result["best"], abs=1e-6)
    module = DetectorModule.load_from_checkpoint(result["file"])
    [alone] = plain_trainer().validate(module, datamodule=DetectionDataModule(shapes), verbose=False)
    assert alone["map"] > 0
    assert alone == pytest.approx(result["validated"], abs=1e-6)


def test_evaluate_counts_each_image_once_on_any_number_of_ranks(quick, shapes, tmp_path):
    train(*quick, "epochs=10", f"out={tmp_path / 'run'}")
    command = ["evaluate", f"weights={tmp_path / 'run'}", f"data.root={shapes}", "runtime=torch", "precision=fp32"]
    (two := tmp_path / "two.txt").write_text("".join(f"{shapes}/images/test/test_{n}.jpg\n" for n in range(2)))
    for ranks, images in ((2, []), (3, [f"data.test={two}"])):  # five images, and fewer images than ranks
        main([*command, *images, "trainer.accelerator=cpu", f"out={tmp_path / f'alone{ranks}'}"])
        shared = [*images, "trainer.accelerator=cpu", f"trainer.devices={ranks}", f"out={tmp_path / f'shared{ranks}'}"]
        run(*DETECTOR, *command, *shared)
        alone, together = (json.loads((tmp_path / f"{n}{ranks}/metrics.json").read_text()) for n in ("alone", "shared"))
        assert alone["map"] > 0
        assert (together["map"], together["images"]) == (pytest.approx(alone["map"], abs=1e-6), alone["images"])


def test_a_sweep_survives_a_failed_job_and_a_rerun_skips_the_finished(quick, tmp_path):
    command = (
        *DETECTOR,
        "train",
        "-m",
        *quick,
        "epochs=2",
        "trainer.devices=2",
        "optim.lr=1e30,3e-3",
        f"out={tmp_path}",
    )
    assert "no longer finite" in run(*command, status=1)
    good, failed = csv.DictReader((tmp_path / "sweep.csv").open(encoding="utf-8-sig"))
    assert (float(good["optim.lr"]), float(failed["optim.lr"]), failed["map"]) == (3e-3, 1e30, "")
    assert float(good["map"]) == json.loads(Path(good["folder"], "metrics.json").read_text())["map"]
    assert "Already finished" in run(*(word.replace("1e30,", "") for word in command), status=1)


@pytest.mark.parametrize(
    ("extra", "arguments"),
    [
        ("hydra_optuna_sweeper", ["+sweep=optuna", "hydra.sweeper.n_trials=2"]),
        ("hydra_submitit_launcher", ["+sweep=local", "seed=0,1"]),
    ],
)
def test_the_sweep_configs_run(quick, tmp_path, extra, arguments):
    pytest.importorskip(f"hydra_plugins.{extra}")
    run(*DETECTOR, "train", "-m", *quick, *arguments, "trainer.max_steps=2", f"out={tmp_path}")
    rows = list(csv.DictReader((tmp_path / "sweep.csv").open(encoding="utf-8-sig")))
    assert [row["status"] for row in rows] == ["finished"] * 2


def test_sigterm_to_one_rank_saves_and_stops_all(quick, tmp_path):
    command = (*DETECTOR, "train", *quick, "minutes=60", "trainer.devices=2", "data.workers=1", f"out={tmp_path}")
    with psutil.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as first:
        while not (tmp_path / "last.ckpt").exists():
            assert first.poll() is None, first.stdout.read()
            time.sleep(0.1)
        [second] = [child for child in first.children() if child.children()]  # the other child is a loader worker
        second.send_signal(signal.SIGTERM)
        output = first.communicate(timeout=PATIENCE)[0]
    assert first.returncode != 0
    assert "Traceback" not in output
    step = read_checkpoint(tmp_path / "last.ckpt")["global_step"]
    assert f"after step {step}. Carry on with:\n  detector train resume={tmp_path}" in output


def test_a_notebook_trains_on_two_devices(quick, tmp_path):
    with patch("lightning.pytorch.trainer.connectors.accelerator_connector._IS_INTERACTIVE", True):
        detector = train(*quick, "trainer.max_steps=1", "trainer.devices=2", f"out={tmp_path}")
    assert detector.classes == ("circle", "square", "triangle")


def test_an_error_in_a_loader_worker_does_not_hang(quick, tmp_path):
    command = (*DETECTOR, "train", *quick, "data.workers=1", "augment.place.zoom=1.2", f"out={tmp_path}")
    assert subprocess.run(command, capture_output=True, timeout=PATIENCE, check=False).returncode == 1


def test_two_torchrun_nodes_finish_a_run(quick, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    torchrun = (
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--nnodes=2",
        "--master-addr=127.0.0.1",
        f"--master-port={port}",
    )
    job = ("-m", "detector", "train", *quick, "epochs=2")
    nodes = [subprocess.Popen((*torchrun, f"--node-rank={n}", *job), cwd=tmp_path) for n in range(2)]
    assert [node.wait(PATIENCE) for node in nodes] == [0, 0]
    assert [file.parent.name for file in tmp_path.glob("runs/*/metrics.json")] == ["train-1"]
