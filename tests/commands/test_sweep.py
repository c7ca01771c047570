"""Which jobs a sweep makes. tests/training/test_processes.py runs real ones."""

import csv
import json

import pytest

from detector.commands import runs
from detector.commands.sweep import sweep
from detector.commands.sweep.ranking import Trial, report_sweep


@pytest.fixture
def started(monkeypatch):
    """The configs of the jobs that were started. Each finishes at once."""
    configs = []

    def finish(folder):
        configs.append(runs.saved_config(folder))
        (folder / "metrics.json").write_text(json.dumps({"map": 0.1 * len(configs), "map_50": 0.5}))
        return 0, False

    monkeypatch.setattr(runs, "run_apart", finish)
    return configs


def test_a_sweep_over_devices_has_a_job_for_each(started, tmp_path):
    for _ in range(2):  # the second time, both have finished
        sweep(["trainer.devices=1,2", f"out={tmp_path}"])
    assert [cfg.trainer.devices for cfg in started] == [1, 2]
    with (tmp_path / "sweep.csv").open(encoding="utf-8-sig") as file:
        assert [row["trainer.devices"] for row in csv.DictReader(file)] == ["2", "1"]


def test_a_sweep_that_moves_to_other_hardware_keeps_its_jobs(started, tmp_path):
    sweep(["seed=0,1", "trainer.devices=1", f"out={tmp_path}"])
    sweep(["seed=range(3)", "trainer.devices=2", f"out={tmp_path}"])
    assert [(cfg.seed, cfg.trainer.devices) for cfg in started] == [(0, 1), (1, 1), (2, 2)]


def test_paths_groups_and_a_users_own_config_are_swept(started, tmp_path):
    (tmp_path / "mine.yaml").write_text("defaults: [train, _self_]\nepochs: 7\n")
    sweep(["-cd", str(tmp_path), "-cn", "mine", "data.root=ä,b", "model=glob(resnet5*)", f"out={tmp_path / 'run'}"])
    assert [(cfg.data.root, cfg.epochs, cfg.model.width) for cfg in started] == [("ä", 7, 256), ("b", 7, 256)]


def test_jobs_within_the_interval_of_a_better_one_share_its_rank(tmp_path, capsys):
    scores = {"c": 0.50, "a": 0.60, "d": 0.47, "b": 0.56}
    trials = [Trial(tmp_path / name, {"seed": name}, ap, 0.9, [ap - 0.05, ap + 0.05]) for name, ap in scores.items()]
    report_sweep(tmp_path, [Trial(tmp_path / "e", {"seed": "e"}), *trials])
    with (tmp_path / "sweep.csv").open(encoding="utf-8-sig") as file:
        assert [row["seed"] + row["rank"] for row in csv.DictReader(file)] == ["a1", "b1", "c3", "d3", "e"]
    assert "2 jobs share the first rank" in capsys.readouterr().out
