import pytest
import timm
import torch
from msgspec.structs import replace

from detector.model.finetune import class_changes, freeze, with_classes
from tests.model.networks import CLASSES, IMAGES, shapes_only, small_spec, spec_of, trained


def test_classes_of_the_same_name_keep_their_outputs_and_new_ones_are_quiet():
    network = trained(replace(small_spec(), classes=CLASSES))
    changed = with_classes(network, ["bird", "dog", "fish"])
    before, after = network(IMAGES), changed(IMAGES)
    torch.testing.assert_close(after[..., [0, 1, 2, 3, 4, 6]], before[..., [0, 1, 2, 3, 4, 6]])
    assert after[..., [5, 7]].sigmoid().max() < 0.011
    assert replace(changed.spec, classes=CLASSES, layers=network.spec.layers) == network.spec
    assert changed.spec.scales == network.spec.scales
    torch.testing.assert_close(with_classes(network, ["dog", "cat"])(IMAGES)[..., [6, 5]], before[..., 5:])


def test_the_changes_are_listed():
    line = class_changes(["cat", "dog"], ["dog", "bird", "fish"])
    assert line == "Classes kept: 1 (dog); added: 2 (bird, fish); dropped: 1 (cat)."
    assert class_changes("abcdefghijk", "a").endswith("added: none; dropped: 10 (b, c, d, e, f, g, h, i, j, k).")
    assert "11 (a, b, c, d, e, f, g, h, i, j, ...)" in class_changes("abcdefghijk", "z")


@pytest.mark.parametrize(
    ("backbone", "stages", "first_trained"),
    [
        ("resnet18", 0, "backbone.conv1."),
        ("resnet18", 1, "backbone.layer1."),
        ("resnet18", 2, "backbone.layer2."),
        ("resnet18", 5, "blocks.3."),
        ("mobilenetv2_100", 2, "backbone.blocks.2."),
        ("mobilenetv3_large_100", 4, "backbone.blocks.5."),
        ("mobilenetv3_large_100", 5, "blocks.3."),
        ("convnext_atto", 2, "backbone.stages_1."),
        ("cspnext_tiny", 2, "backbone.model.stages.1."),
        ("darknet53", 0, "blocks.0."),
        ("darknet53", 2, "blocks.12."),
        ("darknet53", 4, "blocks.62."),
        ("darknet53", 5, "blocks.75."),
        ("tiny", 4, "blocks.10."),
        ("tiny", 5, "blocks.13."),
        (None, 2, "blocks.6."),
        (None, 5, "blocks.7."),
    ],
)
def test_freezing_stops_at_the_stage_and_never_reaches_the_neck(backbone, stages, first_trained):
    if backbone == "cspnext_tiny" and not timm.is_model(backbone):
        pytest.skip("this release of timm has no CSPNeXt")
    network = shapes_only(spec_of(backbone) if backbone else small_spec())
    freeze(network, stages)
    names, parameters = zip(*network.named_parameters(), strict=True)
    first = next(n for n, name in enumerate(names) if name.startswith(first_trained))
    assert [parameter.requires_grad for parameter in parameters] == [n >= first for n in range(len(names))]
