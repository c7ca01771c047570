"""The module and the data module in a user's own `Trainer`."""

import csv
import json
import pickle

import albumentations as A
import pytest
import torch
from lightning.pytorch.callbacks import (
    EarlyStopping,
    GradientAccumulationScheduler,
    LambdaCallback,
    LearningRateMonitor,
    ModelCheckpoint,
    RichProgressBar,
    StochasticWeightAveraging,
)
from lightning.pytorch.loggers import CSVLogger
from lightning.pytorch.plugins import MixedPrecision
from torch.utils.data import DataLoader

from detector import DetectionDataModule, Detector, DetectorModule, UserError
from detector.boxes.priors import cached_priors
from tests.training import lightning_script
from tests.training.helpers import SMALL_MODEL, FrozenBatchNorm, assert_identical, parts, plain_trainer, run, weights


def gradients_at_the_step(module, data, *callbacks, **options):
    """The gradients that the optimiser is given in its first step."""
    seen = {}

    def note(optimizer):
        original = optimizer._update

        def update(gradients, scaling):
            seen.update({names[weight]: g / scaling.get("grad_scale", 1) for weight, g in gradients.items()})
            original(gradients, scaling)

        optimizer._update = update

    names = {parameter: name for name, parameter in module.network.named_parameters()}
    watch = LambdaCallback(on_train_start=lambda trainer, _: note(trainer.optimizers[0]))
    plain_trainer(watch, *callbacks, max_steps=1, limit_val_batches=0, **options).fit(module, datamodule=data)
    return seen


def norm(gradients):
    return torch.cat([gradient.flatten() for gradient in gradients.values()]).norm().item()


def test_the_example_fits_validates_tests_predicts_and_loads(shapes, tmp_path):
    lightning_script.main(shapes, tmp_path, devices=1)
    result = json.loads((tmp_path / "result.json").read_text())
    assert (result["steps"], result["predicted"], result["classes"]) == (24, 5, ["circle", "square", "triangle"])
    assert result["validated"]["map"] == pytest.approx(result["best"], abs=1e-6)
    assert result["best"] > 0
    assert result["tested"].keys() >= {"map", "map_50", "map_75", "voc07_map", "voc_map"}
    assert {"spec", "weights", "state_dict"} <= torch.load(result["file"], weights_only=True).keys()


def test_a_plain_trainer_has_the_recipe_of_the_command(shapes, quick, tmp_path):
    run(*quick, "epochs=3", f"out={tmp_path}")
    module, data = parts(shapes)
    plain_trainer(max_epochs=3).fit(module, datamodule=data)
    assert_identical(module.ema.state_dict(), weights(tmp_path / "last.ckpt"))


def test_lightnings_own_callbacks_work(shapes, tmp_path):
    module, data = parts(shapes)
    stop = EarlyStopping("map", mode="max", min_delta=1, patience=2)
    options = {"logger": CSVLogger(tmp_path), "log_every_n_steps": 1, "enable_progress_bar": True}
    trainer = plain_trainer(stop, LearningRateMonitor(), RichProgressBar(), max_epochs=50, **options)
    trainer.fit(module, datamodule=data)
    assert (trainer.current_epoch, trainer.global_step) == (3, 12)
    assert {"loss", "box", "objectness", "class", "map", "map_50"} <= trainer.callback_metrics.keys()
    rows = list(csv.DictReader(next(tmp_path.rglob("metrics.csv")).open()))
    rates = [float(row["lr-MuonAdamW/neck_muon"]) for row in rows if row["lr-MuonAdamW/neck_muon"]]
    assert rates == pytest.approx([0.012 * min(step / 11, 1) for step in range(1, 13)])


@pytest.mark.parametrize("weights_only", [False, True])
def test_a_saved_checkpoint_gives_the_boxes_that_were_validated(shapes, tmp_path, weights_only):
    module, data = parts(shapes, freeze=2)
    saver = ModelCheckpoint(tmp_path, save_weights_only=weights_only)
    trainer = plain_trainer(saver, max_epochs=3)
    trainer.fit(module, datamodule=data)
    paths = data.split("val").paths.tolist()
    loaded = DetectorModule.load_from_checkpoint(saver.best_model_path)
    assert_identical(loaded.state_dict(), module.state_dict())
    assert loaded.hparams == module.hparams

    detector = Detector.load(saver.best_model_path, runtime="torch", precision="fp32", device="cpu")
    seen = []
    watch = LambdaCallback(on_validation_batch_end=lambda trainer, module, outputs, *_: seen.extend(outputs))
    plain_trainer(watch).validate(loaded, datamodule=data, verbose=False)
    for validated, found in zip(seen, detector.predict(paths, conf=0.001, max_det=300), strict=True):
        assert len(found) > 0
        torch.testing.assert_close(validated["boxes"], torch.tensor(found.boxes), atol=1e-3, rtol=0)


def test_the_commands_best_checkpoint_opens_as_a_module(quick, shapes, tmp_path):
    run(*quick, "epochs=3", "freeze=2", f"out={tmp_path}")
    module = DetectorModule.load_from_checkpoint(tmp_path / "best.ckpt")
    images = torch.randint(256, (1, 96, 96, 3))
    torch.testing.assert_close(module.eval()(images), module.ema(images), atol=1e-4, rtol=0)
    [scores] = plain_trainer().validate(module, datamodule=DetectionDataModule(shapes), verbose=False)
    assert scores["map_50"] == pytest.approx(json.loads((tmp_path / "metrics.json").read_text())["map_50"], abs=1e-6)


def test_predict_takes_a_loader_of_paths(shapes):
    module, data = parts(shapes)
    paths = data.split("test").paths.tolist()
    batches = plain_trainer().predict(module, DataLoader(paths, batch_size=2))
    assert [found["picture"] for batch in batches for found in batch] == paths


def test_validating_first_does_not_spoil_training(shapes):
    cached_priors.cache_clear()
    module, data = parts(shapes, data_keys={"multi_scale": False, "rectangular": False})
    trainer = plain_trainer(max_steps=1)
    trainer.validate(module, datamodule=data, verbose=False)
    trainer.fit(module, datamodule=data)
    assert trainer.global_step == 1


def test_micro_batches_add_up_to_the_gradients_of_the_whole_batch(shapes):
    whole, split = (
        gradients_at_the_step(*parts(shapes, data_keys={"micro_batches": n}, optim={"muon": False}), FrozenBatchNorm())
        for n in (1, 4)
    )
    assert norm(whole) > 0.1
    torch.testing.assert_close(split, whole, rtol=1e-3, atol=1e-5)


def test_accumulating_makes_one_step_of_several_batches(shapes):
    module, data = parts(shapes, batch_size=4)
    trainer = plain_trainer(max_epochs=2, accumulate_grad_batches=2, limit_val_batches=0)
    trainer.fit(module, datamodule=data)
    assert (trainer.global_step, module.batches_done) == (6, 10)  # 5 batches an epoch, the last of which steps alone
    assert module.progress.at(trainer.global_step) == 1


@pytest.mark.parametrize("scaled", [False, True])
def test_gradients_are_clipped_at_their_true_size(shapes, scaled):
    def gradients(**clipping):
        # A loss scale as in fp16, but with the arithmetic left in fp32.
        plugin = MixedPrecision("16-mixed", "cpu", torch.GradScaler("cpu", init_scale=128))
        plugin.autocast_context_manager = lambda: torch.autocast("cpu", enabled=False)
        plugins = [plugin] if scaled else None
        return gradients_at_the_step(*parts(shapes, optim={"muon": False}), plugins=plugins, **clipping)

    free = gradients()
    by_norm = gradients(gradient_clip_val=0.5)
    assert norm(free) > 1
    torch.testing.assert_close(by_norm, {name: g * 0.5 / norm(free) for name, g in free.items()}, rtol=1e-3, atol=1e-8)
    by_value = gradients(gradient_clip_val=0.01, gradient_clip_algorithm="value")
    torch.testing.assert_close(by_value, {name: g.clamp(-0.01, 0.01) for name, g in free.items()})


def test_the_backbone_is_left_alone_until_its_thaw(shapes):
    module, data = parts(shapes, optim={"thaw_steps": 3, "thaw_share": 1.0})
    kernel, changed_at = module.network.backbone.conv1[0].weight, []
    first = kernel.clone()

    def note(trainer, *_):
        changed_at.extend([trainer.global_step] * (not torch.equal(kernel, first)))

    trainer = plain_trainer(LambdaCallback(on_train_batch_end=note), max_steps=6, limit_val_batches=0)
    trainer.fit(module, datamodule=data)
    assert changed_at == [5, 6]  # the learning rate rises from 0 after 3 steps
    assert trainer.optimizers[0].state[kernel]["step"] == 2


def test_the_schedules_end_with_the_run_when_the_accumulation_changes(shapes):
    module, data = parts(shapes)
    trainer = plain_trainer(GradientAccumulationScheduler({1: 4}), max_epochs=3, limit_val_batches=0)
    trainer.fit(module, datamodule=data)
    assert trainer.global_step == module.progress.total_steps == 4 + 1 + 1


def test_a_users_own_freezing_holds_and_the_modules_own_ends_with_the_fit(shapes):
    module, data = parts(shapes, optim={"thaw_steps": 100, "thaw_share": 1.0})
    module.network.backbone.layer1.requires_grad_(False)
    before = {name: parameter.requires_grad for name, parameter in module.named_parameters()}
    trainer = plain_trainer(max_steps=2, limit_val_batches=0)
    trainer.fit(module, datamodule=data)
    assert {name: parameter.requires_grad for name, parameter in module.named_parameters()} == before
    assert sum(len(group["params"]) for group in trainer.optimizers[0].param_groups) == sum(before.values())


def test_a_loader_can_be_passed_for_validation(shapes):
    module, data = parts(shapes)
    assert "map" in plain_trainer().validate(module, data.val_dataloader(), verbose=False)[0]


def test_a_run_without_a_known_end_trains_at_full_size(shapes):
    sizes = []

    def note(trainer, module, batch, _):
        sizes.append(batch.micro_batches[0].images.shape[1])
        trainer.should_stop = True

    for length in ({"max_epochs": -1}, {"max_epochs": 9}, {"max_time": {"hours": 1}}):
        module, data = parts(shapes)
        plain_trainer(LambdaCallback(on_train_batch_start=note), limit_val_batches=0, **length).fit(module, data)
    assert sizes == [96, 64, 64]


def test_the_data_module_works_without_a_trainer_and_takes_any_augmentation(shapes):
    data = DetectionDataModule(shapes, size=64, batch_size=8, augment=[A.InvertImg(p=1)], val_share=0.2)
    with pytest.raises(UserError, match="for_data"):
        data.setup("fit")
    module = DetectorModule.for_data(data, SMALL_MODEL)
    data.setup("fit")
    assert [tuple(batch.micro_batches[0].images.shape) for batch in data.train_dataloader()] == [(8, 64, 64, 3)] * 3
    assert [len(batch.records) for batch in data.val_dataloader()] == [7]
    pickle.dumps((module, DetectionDataModule(shapes)))  # as ddp_spawn does


@pytest.mark.parametrize(
    ("build", "advice"),
    [
        (lambda shapes: DetectionDataModule(shapes, worker=2), "Did you mean workers"),
        (lambda shapes: DetectionDataModule(shapes, size=100), "multiple of 32"),
        (lambda shapes: DetectorModule.for_data(DetectionDataModule(shapes), "resnet81"), "Did you mean resnet18"),
        (lambda shapes: parts(shapes, optim={"lr": -1}), r"optim\.lr"),
        (lambda shapes: plain_trainer(precision="bf16-true").fit(*parts(shapes)), "Choose from 32-true"),
        (lambda shapes: plain_trainer(StochasticWeightAveraging(0.1)).fit(*parts(shapes)), "would spoil the EMA"),
    ],
)
def test_mistakes_get_one_line(shapes, build, advice):
    with pytest.raises(UserError, match=advice):
        build(shapes)
