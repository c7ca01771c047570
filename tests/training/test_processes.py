"""Runs with several real processes, on the CPU."""

import csv
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
import zipapp
from pathlib import Path
from unittest.mock import patch

import psutil
import pytest
import torch
from lightning.pytorch import Callback

from detector import DetectionDataModule, DetectorModule, train
from detector.commands.main import main
from detector.model.checkpoint import read_checkpoint
from tests.training.helpers import assert_identical, plain_trainer, weights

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
    # Windows' detector.exe is a zip file like this one, and Lightning cannot start that again for the second rank.
    (tmp_path / "empty").mkdir()
    zipapp.create_archive(tmp_path / "empty", exe := tmp_path / "detector.exe", main="detector.commands.main:main")
    output = run(
        sys.executable, exe, "train", *recipe, "trainer.devices=2", "data.micro_batches=2", f"out={tmp_path / 'two'}"
    )
    one, two = (read_checkpoint(tmp_path / name / "last.ckpt") for name in ("one", "two"))
    torch.testing.assert_close(two["state_dict"], one["state_dict"], rtol=0, atol=2e-4)
    adam_steps = [[state.get("step") for state in side["optimizer_states"][0]["state"].values()] for side in (one, two)]
    assert adam_steps[0] == adam_steps[1]
    assert min(filter(None, adam_steps[0])) == 14  # the backbone's learning rate is above 0 in the last 14 steps
    for row, expected in zip(*(side["callbacks"]["History"]["rows"] for side in (two, one)), strict=True):
        assert row | {"minutes": 0} == pytest.approx(expected | {"minutes": 0}, rel=1e-3, abs=1e-3)
    assert output.count("Training for") == 1
    assert "Warning" not in output
    assert "site-packages" not in output  # the place that a library's warning names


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
        # The other child is a loader worker or, from Python 3.14 on, the `python -c` server that forks the workers.
        [second] = [child for child in first.children() if "-c" not in child.cmdline() and child.children()]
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
    too_large = "+augment.large={_target_:albumentations.RandomCrop,height:999,width:999}"
    output = run(*DETECTOR, "train", *quick, "data.workers=1", too_large, f"out={tmp_path}", status=1)
    assert "RandomCrop failed" in output


class StopOnce(Callback):
    """Sends Ctrl-C to the last rank after the fifth step."""

    def on_train_batch_end(self, trainer, *_):
        if trainer.global_step == 5 and trainer.global_rank == trainer.world_size - 1:
            signal.raise_signal(signal.SIGINT)


class FailWhileTheOtherWaits(Callback):
    """The first rank hears nothing of the second's end, as it would not inside an NCCL collective."""

    def on_train_batch_end(self, trainer, *_):
        if trainer.global_rank == 1:
            raise OSError("The disk is gone.")
        time.sleep(2 * PATIENCE)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def side_by_side(commands, folders, environments=({}, {})):
    """Run two commands at once. Return their statuses, and all that they printed."""
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    importable = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])}
    started = [
        subprocess.Popen(command, cwd=folder, env=importable | environment, **options)
        for command, folder, environment in zip(commands, folders, environments, strict=True)
    ]
    try:
        output = "".join(process.communicate(timeout=PATIENCE)[0] for process in started)
    finally:
        for process in started:
            process.terminate()
    return [process.returncode for process in started], output


def on_two_machines(folders, *arguments):
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nnodes=2", "--master-addr=127.0.0.1"]
    torchrun.append(f"--master-port={free_port()}")
    return side_by_side(
        [(*torchrun, f"--node-rank={n}", "-m", "detector", "train", *arguments) for n in (0, 1)], folders
    )


def as_two_srun_tasks(folders, *arguments):
    job = {"SLURM_NTASKS": "2", "SLURM_NNODES": "2", "SLURM_LOCALID": "0", "MASTER_ADDR": "127.0.0.1"}
    job["MASTER_PORT"] = str(free_port())
    tasks = [job | {"SLURM_PROCID": str(n), "SLURM_NODEID": str(n)} for n in (0, 1)]
    return side_by_side([(*DETECTOR, "train", *arguments)] * 2, folders, tasks)


def test_two_machines_that_share_no_folder_resume_in_either_order(quick, tmp_path):
    (first := tmp_path / "first").mkdir()
    (second := tmp_path / "second").mkdir()
    stop = "+callbacks.stop={_target_:tests.training.test_processes.StopOnce}"
    statuses, output = on_two_machines((first, second), *quick, "epochs=2", stop, "out=run")
    assert all(statuses), output
    assert "Stopped and saved after step 5" in output
    assert not any(second.iterdir())

    shutil.copytree(first, stopped := tmp_path / "stopped")
    statuses, output = on_two_machines((first, second), "resume=run")
    assert statuses == [0, 0], output
    assert "Carrying on after step 5" in output
    assert not any(second.iterdir())

    # The same command again, and now the machine that has the run comes second.
    statuses, output = as_two_srun_tasks((second, stopped), *quick, "epochs=2", stop, "out=run")
    assert statuses == [0, 0], output
    assert "Carrying on after step 5" in output
    assert_identical(weights(second / "run/last.ckpt"), weights(first / "run/last.ckpt"))


def test_an_error_on_one_rank_ends_another_that_notices_nothing(quick, tmp_path):
    fail = "+callbacks.fail={_target_:tests.training.test_processes.FailWhileTheOtherWaits}"
    statuses, output = as_two_srun_tasks((tmp_path, tmp_path), *quick, fail, "data.workers=1")
    assert statuses == [1, 1]
    errors = [line for line in output.splitlines() if "Error" in line or "Traceback" in line]
    assert errors == [f"Error: Rank 1, on {socket.gethostname()}: The disk is gone."]
