from unittest.mock import Mock

import albumentations as A
import lightning as L
import pytest
import torch

from detector import DetectionDataModule, DetectorModule
from detector.acceleration import frozen
from detector.acceleration.frozen import FeatureCache
from detector.inference.runtimes.int8_transformer import Int8Transformer
from tests.inference.models import tiny_vit
from tests.training.helpers import assert_identical, at_step, interrupt, plain_trainer, run, weights


def test_the_cache_computes_a_batch_once_and_keeps_to_its_budget():
    vit, batches = tiny_vit().requires_grad_(False), torch.randn(3, 2, 3, 32, 64)
    batch_bytes = 2 * sum(x.numel() for x in vit(batches[0])[1:])
    cache = FeatureCache(counted := Mock(wraps=vit), budget=2 * batch_bytes)
    for index, calls in ((0, 1), (1, 2), (0, 2), (2, 3), (1, 3), (0, 4)):
        torch.testing.assert_close(cache(batches[index].clone()), vit(batches[index]), atol=1e-3, rtol=1e-3)
        assert counted.call_count == calls
    assert sum(maps.nbytes for maps in cache.maps.values()) == 2 * batch_bytes


class Batches(L.Callback):
    def __init__(self):
        self.warps = []

    def on_train_batch_start(self, trainer, module, batch, index):
        self.warps.append(batch.micro_batches[0].warps)


def fitted(shapes, kind=DetectorModule, **data_keys):
    """Train behind a frozen ViT for an epoch of 5 new batches, and return the module and each step's warps."""
    data = DetectionDataModule(shapes, size=64, batch_size=4, **data_keys)
    module = kind.for_data(data, {"backbone": "test_vit", "pretrained": False, "width": 16}, freeze=5)
    plain_trainer(batches := Batches(), max_epochs=1, limit_val_batches=0).fit(module, datamodule=data)
    return module, batches.warps


def test_the_vit_runs_once_for_each_new_batch_and_repeats_are_warped_until_the_final_phase(shapes, monkeypatch):
    calls, original = [], Int8Transformer.__call__
    monkeypatch.setattr(Int8Transformer, "__call__", lambda self, x: calls.append(len(x)) or original(self, x))
    module, warps = fitted(shapes)
    assert calls == [4] * 5
    assert [step for step, warp in enumerate(warps) if warp is None] == [0, 4, 8, 12, 16, 17, 18, 19]
    assert any((warp[:, 0, 0] < 0).any() for warp in warps if warp is not None)
    assert "forward" not in vars(module.network.backbone)


def test_a_repeated_batch_is_not_augmented_again(shapes):
    brighten = Mock(side_effect=lambda image, **_: image)
    brighten.__name__ = "brighten"
    fitted(shapes, augment=[A.Lambda(image=brighten)])
    assert brighten.call_count == 20


def test_warps_do_not_mirror_where_the_augmentation_does_not(shapes):
    _, warps = fitted(shapes, augment=[A.HorizontalFlip(p=0)])
    assert (torch.cat([warp for warp in warps if warp is not None])[:, 0] > 0).all()


def test_a_forward_pass_of_the_users_gets_no_warps(shapes):
    class Own(DetectorModule):
        def forward(self, images):
            return self.network(images)

    assert fitted(shapes, Own)[1] == [None] * 20


def test_a_run_resumes_exactly_whatever_the_cache_holds(quick, tmp_path, monkeypatch):
    arguments = [*quick, "model.backbone=test_vit", "freeze=5", "epochs=1", "size=64"]
    run(*arguments, f"out={tmp_path / 'whole'}")
    with at_step(6, interrupt), pytest.raises(SystemExit):
        run(*arguments, f"out={tmp_path / 'broken'}")
    monkeypatch.setattr(frozen, "FeatureCache", lambda backbone, budget: FeatureCache(backbone, 0))
    run(f"resume={tmp_path / 'broken'}")
    assert_identical(weights(tmp_path / "broken/last.ckpt"), weights(tmp_path / "whole/last.ckpt"))


def test_decoded_images_leave_room_for_the_features(shapes, monkeypatch):
    monkeypatch.setattr("detector.data.loader.available_memory", lambda: 2**40)
    config = DetectionDataModule(shapes).config
    assert config.cache_bytes_for("cpu", 1, repeats=4) + frozen.CACHE_BYTES == config.cache_bytes_for("cpu", 1, 1)
    assert DetectionDataModule(shapes, cache_gb=2).config.cache_bytes_for("cpu", 1, repeats=4) == 2 * 2**30
