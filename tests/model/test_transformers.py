import numpy as np
import pytest
import timm
import torch

from detector import DetectionDataModule, Detector, DetectorModule
from detector.model.checkpoint import load_network
from detector.model.finetune import freeze, with_classes
from detector.model.transformers import OPTIONS, TransformerBackbone, transformer_features
from tests.training.helpers import assert_identical, at_step, interrupt, plain_trainer, run, weights

VIT = "model.backbone=test_vit"


@pytest.mark.parametrize(
    "options", [{}, {"reg_tokens": 4, "no_embed_class": True}, {"class_token": False}, {"pre_norm": True}]
)
def test_the_features_are_timms_own_at_the_embeddings_size(options):
    torch.manual_seed(0)
    vit = timm.create_model("test_vit", **OPTIONS | options).eval()
    features, images = transformer_features(vit), torch.randn(1, 3, 320, 320)
    image, *ours = TransformerBackbone(vit, features)(images)
    blocks = [feature.index for feature in features[1:]]
    assert image is images
    assert blocks[-1] == len(vit.blocks) - 1
    torch.testing.assert_close(ours, vit.forward_intermediates(images, blocks, norm=True, intermediates_only=True))


@pytest.fixture(scope="module")
def trained(quick, tmp_path_factory):
    run(*quick, VIT, "epochs=2", f"out={(out := tmp_path_factory.mktemp('vit'))}")
    return out / "best.ckpt"


def test_a_run_resumes_exactly(quick, trained, tmp_path):
    with at_step(2, interrupt), pytest.raises(SystemExit):
        run(*quick, VIT, "epochs=2", f"out={tmp_path}")
    run(f"resume={tmp_path}")
    assert_identical(weights(tmp_path / "best.ckpt"), weights(trained))


@pytest.mark.parametrize(("stages", "trained_blocks"), [(0, 6), (2, 4), (5, 0)])
def test_freezing_never_reaches_the_pyramid_and_every_trained_weight_gets_a_gradient(trained, stages, trained_blocks):
    freeze(network := load_network(trained), stages)
    network(torch.zeros(2, 64, 160, 3)).sum().backward()
    assert sum(block.norm1.weight.requires_grad for block in network.backbone.blocks) == trained_blocks
    assert all(parameter.requires_grad for parameter in network.blocks.parameters())
    assert all(parameter.requires_grad == (parameter.grad is not None) for parameter in network.parameters())


def test_an_export_gives_the_same_scores_at_any_shape(trained, tmp_path):
    source = Detector.load(trained, runtime="torch", precision="fp32")
    source.export(tmp_path / "model.onnx")
    for runtime in ("onnxruntime", "openvino"):
        exported = Detector.load(tmp_path / "model.onnx", runtime=runtime, precision="fp32")
        for shape in ((96, 96, 3), (40, 200, 3)):
            picture = np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)
            [expected], [found] = (model.predict([picture], conf=0, max_det=5) for model in (source, exported))
            assert len(found) > 0
            np.testing.assert_allclose(found.scores, expected.scores, rtol=1e-3)


def test_new_classes_keep_the_outputs_of_those_that_stay(trained):
    network, images = load_network(trained), torch.randint(256, (1, 64, 96, 3))
    first, *_, last = network.spec.classes
    before, after = network(images), with_classes(network, [last, "new", first])(images)
    torch.testing.assert_close(after[..., [0, 1, 2, 3, 4, 5, 7]], before[..., [0, 1, 2, 3, 4, -1, 5]])
    torch.testing.assert_close(after[..., 6].sigmoid(), torch.full_like(after[..., 6], 0.01))


def test_the_anchors_of_a_cell_share_its_classes_and_the_probe_reaches_every_scale(trained):
    network, images = load_network(trained), torch.randint(256, (1, 64, 96, 3))
    before = network(images)
    by_cell = before.unflatten(1, (-1, 3))
    assert torch.equal(by_cell[:, :, 0, 5:], by_cell[:, :, 2, 5:])
    assert not torch.equal(by_cell[:, :, 0, :5], by_cell[:, :, 2, :5])
    [probe] = network.heads("probe")
    probe.bias.data[1] += 2
    change = torch.zeros_like(before)
    change[..., 6] = 2
    torch.testing.assert_close(network(images) - before, change)


def test_each_block_learns_slower_than_the_next(shapes):
    data = DetectionDataModule(shapes, size=64)
    optim = {"lr": 0.01, "backbone_share": 0.1, "layer_decay": 0.5, "warmup_steps": 0, "decay_share": 0}
    module = DetectorModule.for_data(data, {"backbone": "test_vit", "pretrained": False}, optim=optim)
    (trainer := plain_trainer(max_steps=1, limit_val_batches=0)).fit(module, datamodule=data)
    lr_of = {weight: group["lr"] for group in trainer.optimizers[0].param_groups for weight in group["params"]}
    vit, [probe] = module.network.backbone, module.network.heads("probe")
    rates = [lr_of[block.mlp.fc1.weight] for block in reversed(vit.blocks)] + [lr_of[vit.pos_embed]]
    assert rates == pytest.approx([0.001 * 0.5**depth for depth in range(7)])
    assert (lr_of[probe.weight], lr_of[probe.bias]) == pytest.approx((0.0025, 0.01))
