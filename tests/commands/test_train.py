"""The `trainer.*`, `callbacks.*` and `loss.*` keys of `detector train`, and the config that a run records."""

import csv
from types import SimpleNamespace
from unittest.mock import patch

import pytest
import torch
import yaml
from lightning.pytorch.loggers import WandbLogger
from lightning.pytorch.strategies import SingleDeviceStrategy
from torch import nn

from detector import UserError
from detector.commands.assembly import loggers, trainer
from detector.commands.config import compose
from detector.hardware import memory_format
from detector.model.checkpoint import read_checkpoint
from tests.training.helpers import assert_identical, at_step, interrupt, run, weights

CALLBACKS = "lightning.pytorch.callbacks"


def log_rows(out):
    return list(csv.DictReader((out / "logs/version_0/metrics.csv").open()))


def test_lightnings_callbacks_work_from_the_command_line(quick, tmp_path):
    run(
        *quick,
        "epochs=50",
        f"+callbacks.stop={{_target_:{CALLBACKS}.EarlyStopping,monitor:map,mode:max,min_delta:1,patience:2}}",
        f"+callbacks.top={{_target_:{CALLBACKS}.ModelCheckpoint,monitor:map,mode:max,dirpath:'${{out}}/top'}}",
        f"+callbacks.bar={{_target_:{CALLBACKS}.RichProgressBar}}",
        f"trainer.callbacks=[{{_target_:{CALLBACKS}.LearningRateMonitor}}]",
        "trainer.log_every_n_steps=2",
        f"out={tmp_path}",
    )
    assert read_checkpoint(tmp_path / "last.ckpt")["global_step"] == 12
    [top] = (tmp_path / "top").iterdir()
    assert top.name in ("epoch=0-step=4.ckpt", "epoch=1-step=8.ckpt", "epoch=2-step=12.ckpt")
    rows = log_rows(tmp_path)
    assert [row["step"] for row in rows if row["map"]] == ["4", "8", "12"]
    assert [row["step"] for row in rows if row["loss"]] == ["2", "4", "6", "8", "10", "12"]
    assert any(row["lr-MuonAdamW/backbone"] for row in rows)


@pytest.mark.parametrize(
    ("keys", "steps", "validated_at"),
    [
        ("epochs=1.5", 6, [6]),
        ("epochs=3 trainer.check_val_every_n_epoch=2", 12, [8, 12]),
        ("trainer.max_steps=5 trainer.val_check_interval=0.5", 5, [2, 4, 5]),
        ("trainer.max_epochs=2 trainer.val_check_interval=3 trainer.num_sanity_val_steps=1", 8, [3, 6, 8]),
        ("epochs=2 trainer.accumulate_grad_batches=2 trainer.gradient_clip_val=1", 4, [4]),
        ("epochs=2 trainer.limit_train_batches=1 trainer.profiler=simple trainer.min_epochs=1", 2, [2]),
        ("trainer.max_time=00:00:10:00 trainer.max_steps=2 trainer.enable_progress_bar=true", 2, [2]),
        ("trainer.fast_dev_run=true", 1, [1]),
        ("epochs=1 trainer.precision=bf16-mixed trainer.enable_checkpointing=true trainer.logger=false", 4, [4]),
        ("epochs=1 trainer.val_check_interval=2 trainer.check_val_every_n_epoch=2", 4, []),
    ],
)
def test_trainer_keys_mean_what_they_do_in_lightning(quick, tmp_path, keys, steps, validated_at):
    run(*quick, *keys.split(), f"out={tmp_path}")
    last = read_checkpoint(tmp_path / "last.ckpt")
    assert last["global_step"] == steps
    assert [row["step"] for row in last["callbacks"]["History"]["rows"] if "map" in row] == validated_at
    assert (tmp_path / "metrics.json").exists()


@pytest.mark.parametrize(
    ("key", "advice"),
    [
        ("trainer.precision=bf16-true", "Choose from 32-true"),
        ("trainer.precision=7", "do not work here"),
        ("trainer.max_epoch=3", "Did you mean max_epochs"),
        ("trainer.max_steps=many", r"Bad value for trainer\.max_steps"),
        ("trainer.limit_val_batches=0", r"trainer\.limit_val_batches"),
        ("trainer.limit_train_batches=0.01", "do not work here"),
        ("trainer.overfit_batches=1", r"data\.val_share=0"),
        ("trainer.strategy=ddp_spawn", "choose ddp"),
        ("trainer.strategy=fsdp", "do not work here"),
        (f"trainer.strategy={{_target_:{__name__}.CountedStrategy,device:meta}}", "Set them to match"),
        ("trainer.logger=csv", r"trainer\.logger"),
        ("trainer.callbacks=[EarlyStopping]", "needs a _target_"),
        ("+callbacks.x={_target_:torch.nn.ReLU}", "not a lightning.pytorch Callback"),
        (f"+callbacks.x={{_target_:{CALLBACKS}.EarlyStopping,monitor:val_loss}}", "val_loss.*map"),
        ("~callbacks.best_model", r"needs callbacks\.best_model"),
        ("loss._target_=nowhere.NoLoss", "No module named 'nowhere'"),
        ("+loss.gamma=2", r"no key loss\.gamma"),
    ],
)
def test_a_value_that_cannot_work_is_refused_in_a_line(quick, tmp_path, key, advice):
    with pytest.raises(UserError, match=advice) as refusal:
        run(*quick, "epochs=1", key, f"out={tmp_path}")
    assert "\n" not in str(refusal.value)


class CountedStrategy(SingleDeviceStrategy):
    built = 0

    def __init__(self, device):
        super().__init__(device)
        CountedStrategy.built += 1


def test_a_users_strategy_is_built_once(quick, tmp_path, monkeypatch):
    monkeypatch.setattr(CountedStrategy, "built", 0)
    strategy = f"trainer.strategy={{_target_:{__name__}.CountedStrategy,device:cpu}}"
    run(*quick, "trainer.max_steps=1", strategy, f"out={tmp_path}")
    assert CountedStrategy.built == 1


class PushedDown(nn.Module):
    """A loss with one argument of its own, and a parameter to learn."""

    def __init__(self, strength):
        super().__init__()
        self.strength, self.offset = strength, nn.Parameter(torch.zeros(()))

    def forward(self, logits, priors, targets, pixels):
        return {"pushed": self.strength * logits.float().mean(), "offset": (self.offset - 1).square()}


def test_a_users_loss_is_trained_on_and_logged(quick, tmp_path):
    run(*quick, "epochs=1", f"loss._target_={__name__}.PushedDown", "+loss.strength=2", f"out={tmp_path}")
    row = log_rows(tmp_path)[0]
    assert float(row["loss"]) == pytest.approx(float(row["pushed"]) + float(row["offset"]))
    assert read_checkpoint(tmp_path / "last.ckpt")["state_dict"]["loss.offset"] > 0


def test_config_yaml_holds_what_rules_chose_and_repeats_the_run(quick, tmp_path):
    without_batch_size = [word for word in quick if not word.startswith("batch_size")]
    with patch("detector.commands.assembly.rules.epochs_by_rule", return_value=2):
        run(*without_batch_size, f"out={tmp_path / 'first'}")
    cfg = yaml.safe_load((tmp_path / "first/config.yaml").read_text())
    chosen = cfg["epochs"], cfg["batch_size"], cfg["freeze"], cfg["compile"], cfg["letterbox"], cfg["data"]["workers"]
    assert chosen == (2, 8, 0, False, True, cfg["data"]["workers"] or 0)
    assert (cfg["optim"]["lr"], cfg["optim"]["backbone_share"], len(cfg["model"]["anchors"])) == (0.012, 0.2, 9)

    run(f"--config-path={tmp_path / 'first'}", "--config-name=config", f"out={tmp_path / 'again'}")
    assert_identical(weights(tmp_path / "again/best.ckpt"), weights(tmp_path / "first/best.ckpt"))


def test_a_resumed_run_keeps_its_recipe_but_not_its_hardware(quick, tmp_path):
    with (
        patch("detector.commands.assembly.rules.epochs_by_rule", return_value=2),
        patch("detector.acceleration.memory.free_memory", return_value=0),
        at_step(2, interrupt),
        pytest.raises(SystemExit),
    ):
        run(*quick, f"out={tmp_path}")
    assert yaml.safe_load((tmp_path / "config.yaml").read_text())["data"]["micro_batches"] == 6
    run(f"resume={tmp_path}", "optim.lr=1e-3")
    cfg = yaml.safe_load((tmp_path / "config.yaml").read_text())
    assert (cfg["epochs"], cfg["data"]["micro_batches"], cfg["optim"]["lr"]) == (2, 1, 1e-3)
    last = read_checkpoint(tmp_path / "last.ckpt")
    assert last["global_step"] == 8
    assert last["optimizer_states"][0]["param_groups"][-1]["lr"] == pytest.approx(1e-5)


def test_apples_gpu_is_chosen_where_there_is_one_and_gets_the_contiguous_layout():
    with patch("torch.cuda.is_available", return_value=False), patch("torch.backends.mps.is_available", lambda: True):
        options = trainer._options(compose("train", []))
    assert (options["accelerator"], options["precision"]) == ("mps", "32-true")
    assert memory_format(torch.device("mps")) == torch.contiguous_format


def test_a_wandb_run_is_closed_even_if_training_fails(tmp_path):
    finished = []

    class Wandb(WandbLogger):
        version, experiment = "abc", SimpleNamespace(finish=lambda: finished.append(True))
        __init__ = log_hyperparams = lambda *_: None

    cfg = compose("train", ["logger=wandb", f"out={tmp_path}"])
    with (
        patch.object(loggers, "instantiated", lambda *_: Wandb()),
        pytest.raises(ZeroDivisionError),
        loggers.open_loggers(cfg, is_first_rank=True),
    ):
        raise ZeroDivisionError
    assert finished == [True]
