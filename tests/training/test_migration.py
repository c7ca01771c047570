"""Runs that were stopped under format version 1 resume."""

import pytest
import torch
import yaml
from omegaconf import OmegaConf

from detector import Detector
from detector.commands.config import compose
from detector.commands.saved_config import saved_config, with_version_1_defaults
from detector.model.checkpoint import read_checkpoint, training_history
from tests.training.helpers import assert_identical, at_step, interrupt, run, weights

RECIPE = ["epochs=3", "optim.thaw_steps=3", "freeze=1"]
# The keys of a version 1 config.yaml. `assigner`, `augment`, `logger` and `model` were as they are now.
VERSION_1_KEYS = {
    "data": "root format train val test names unlabelled val_share train_split download "
    "multi_scale scales grow_from calm_share rectangular workers cache_gb",
    "loss": "box box_weight objectness_weight class_weight objectness_target ignore_iou label_smoothing focal_gamma",
    "optim": "lr backbone_share thaw_steps thaw_share warmup_steps decay_share weight_decay muon ema_share",
    "trainer": "accelerator devices num_nodes precision log_every_n_steps",
}


def write_version_1_config(folder, arguments, **more):
    cfg = yaml.safe_load(OmegaConf.to_yaml(with_version_1_defaults(compose("train", arguments))))
    del cfg["callbacks"], cfg["int8_vit"], cfg["model"]["shared_classes"]
    for group, keys in VERSION_1_KEYS.items():
        cfg[group] = {key: cfg[group][key] for key in keys.split()} | more.get(group, {})
    folder.mkdir(exist_ok=True)
    (folder / "config.yaml").write_text(yaml.safe_dump(cfg, sort_keys=False))


def write_version_1_checkpoint(source, target):
    """Lay a stopped run out as version 1 did: AdamW and Muon apart, each numbering its own parameters."""
    content = torch.load(source, weights_only=True)
    [optimizer] = content["optimizer_states"]
    first_muon = min(group["params"][0] for group in optimizer["param_groups"] if group["muon"])
    adamw = {index: state for index, state in optimizer["state"].items() if index < first_muon}
    muon = {index - first_muon: state for index, state in optimizer["state"].items() if index >= first_muon}
    live = {key.removeprefix("network."): t for key, t in content["state_dict"].items() if key.startswith("network.")}
    training = {
        "weights": live,
        "optimizers": [adamw, muon],
        "scaler": {},
        "clock": {"step": content["global_step"], "seconds": 90.0},
        "history": [{"step": 1, "epoch": 0.3, "minutes": 0.0, "loss": 123.0}],
        "best_map": -1.0,
        "done": False,
    }
    torch.save(
        {"format_version": 1, "spec": content["spec"], "weights": content["weights"], "training": training}, target
    )


@pytest.mark.parametrize("step", [1, 6], ids=["before the thaw", "after it"])
def test_a_version_1_run_ends_with_the_weights_of_an_unbroken_one(quick, tmp_path, step):
    run(*quick, *RECIPE, f"out={tmp_path / 'whole'}")
    with at_step(step, interrupt), pytest.raises(SystemExit):
        run(*quick, *RECIPE, f"out={tmp_path / 'stopped'}")
    write_version_1_config(old := tmp_path / "old", [*quick, *RECIPE])
    write_version_1_checkpoint(tmp_path / "stopped/last.ckpt", old / "last.ckpt")
    assert Detector.load(old / "last.ckpt", runtime="torch").classes == ("circle", "square", "triangle")

    run(*([f"resume={old}"] if step == 1 else [*quick, *RECIPE, f"out={old}"]))
    assert_identical(weights(old / "best.ckpt"), weights(tmp_path / "whole/best.ckpt"))
    assert training_history(old / "best.ckpt")[0]["loss"] == 123
    assert read_checkpoint(old / "last.ckpt")["callbacks"]["TimeBudget"]["seconds"] > 90


def test_version_1_keys_keep_their_meaning(quick, tmp_path):
    ignored = {"optim": {"momentun": 0.9}, "loss": {"_target_": "never.Read"}}
    write_version_1_config(tmp_path, quick, trainer={"accumulate_grad_batches": 3}, **ignored)
    cfg = saved_config(tmp_path)
    assert (cfg.data.micro_batches, cfg.trainer.get("accumulate_grad_batches")) == (3, None)
    assert (cfg.loss._target_, "momentun" in cfg.optim) == ("detector.loss.YoloLoss", False)


def test_a_requeued_job_finds_the_folder_that_version_1_named(quick, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SLURM_JOB_ID", "5")
    (tmp_path / "runs").mkdir()
    write_version_1_config(
        tmp_path / "runs/train-slurm-5-0123abcd", [*quick, "trainer.max_steps=1"], trainer={"max_steps": 1}
    )
    run(*quick, "trainer.max_steps=1")
    assert [file.parent.name for file in tmp_path.glob("runs/*/metrics.json")] == ["train-slurm-5-0123abcd"]
