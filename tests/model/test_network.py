import pytest
import torch
from torch.nn import functional as F

from detector.boxes.anchors import Scale
from detector.boxes.priors import Priors
from detector.errors import UserError
from detector.model.architectures import ModelConfig, describe
from detector.model.layers import Conv, MaxPool, Yolo
from detector.model.network import Network
from detector.model.spec import ModelSpec
from tests.model.networks import CLASSES, IMAGES, shapes_only, small_spec, spec_of, trained


@pytest.mark.parametrize(
    ("backbone", "spp", "classes", "count"),
    [
        ("darknet53", False, 80, 61_949_149),
        ("darknet53", False, 20, 61_626_049),
        ("darknet53", True, 80, 62_998_749),
        ("tiny", False, 80, 8_852_366),
    ],
)
def test_parameter_counts_are_darknets(backbone, spp, classes, count):
    network = shapes_only(spec_of(backbone, [str(n) for n in range(classes)], spp=spp))
    assert sum(parameter.numel() for parameter in network.parameters()) == count


@pytest.mark.parametrize("backbone", ["darknet53", "tiny", "resnet18", "mobilenetv3_large_100"])
def test_one_output_for_each_prior_of_an_oblong_input(backbone):
    network = shapes_only(spec_of(backbone, spp=True, width=32, depth=3)).to("meta").eval()
    priors = Priors.of(network.spec.scales, 64, 96)
    assert network(IMAGES.to("meta")).shape == (2, len(priors.centres), 5 + len(CLASSES))


def test_outputs_come_in_the_order_of_the_priors():
    network = trained(small_spec())
    _, fine = maps = network.output_maps(IMAGES.permute(0, 3, 1, 2) / 255)
    priors, outputs = Priors.of(network.spec.scales, 64, 96), network(IMAGES)
    for centre, anchor, wanted in (((44, 20), (30, 20), maps[0][:, 7:, 2, 5]), ((6, 14), (4, 6), fine[:, :, 3, 1])):
        place = torch.cat(priors[:2], dim=1).tolist().index([*centre, *anchor])
        torch.testing.assert_close(outputs[:, place], wanted)


@pytest.mark.parametrize(("size", "stride"), [(2, 2), (2, 1), (3, 2), (4, 2), (5, 1), (4, 1)])
def test_pooling_pads_as_darknet_does(size, stride):
    """By `size - 1` in all, the smaller half first, with values that never win."""
    pool = Network(ModelSpec((), (Conv(1, 1), MaxPool(size, stride)), 32)).blocks[1]
    x, near = -torch.rand(1, 1, 8, 12), (size - 1) // 2
    assert torch.equal(pool(x), F.max_pool2d(F.pad(x, (near, size - 1 - near) * 2, value=-9), size, stride))


def test_new_coords_sizes_on_paper():
    """A sigmoid of 1/4 and one of 3/4 give sides of (2/4)^2 and (6/4)^2 times the anchor's."""
    head = Conv(6, 1, stride=32, norm=False, activation="linear")
    network = Network(ModelSpec(("a",), (head, Yolo(Scale(32, ((8, 4),), 2.0))), 32, new_coords=True))
    network.heads()[0].bias.data = torch.tensor([0.5, 0.5, 0.25, 0.75, 0.5, 0.5]).logit()
    [[box]] = Priors.of(network.spec.scales, 32, 32).decode(network(torch.zeros(1, 32, 32, 3))[..., :4])
    assert box.tolist() == pytest.approx([16 - 1, 16 - 4.5, 16 + 1, 16 + 4.5])


def test_a_new_network_takes_nearly_everything_for_background():
    assert Network(small_spec())(IMAGES)[..., 4].sigmoid().max() < 0.02


def test_the_largest_anchors_go_to_the_coarsest_scale_in_pixels_of_the_long_side():
    spec = describe(ModelConfig("tiny", 320, False), CLASSES, (224, 320), [(0.5, 0.25), (0.1, 0.2)])
    assert [(scale.stride, scale.anchors) for scale in spec.scales] == [(32, ((160, 80),)), (16, ((32, 64),))]


@pytest.mark.parametrize(
    ("backbone", "size", "anchors", "message"),
    [("tiny", 64, 3, "3 entries"), ("tiny", 100, 6, "multiple of 32"), ("resnet81", 64, 9, "Did you mean resnet")],
)
def test_mistakes_are_named(backbone, size, anchors, message):
    with pytest.raises(UserError, match=message):
        describe(ModelConfig(backbone, size, False), CLASSES, size, [(0.1, 0.1)] * anchors)


@pytest.mark.parametrize("backbone", [None, "tiny", "resnet10t"])
def test_compiles_to_one_graph(backbone):
    network = Network(spec_of(backbone, width=16, depth=1, spp=True) if backbone else small_spec())
    results = []
    for run in (torch.compile(network, fullgraph=True, backend="eager"), network):
        torch.manual_seed(0)  # for dropout
        results.append(run(IMAGES))
    torch.testing.assert_close(*results)
