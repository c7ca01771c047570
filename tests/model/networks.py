"""Small networks whose outputs depend on every layer."""

from pathlib import Path

import torch
from torch import nn

from detector.model.architectures import ModelConfig, describe
from detector.model.darknet_cfg import parse_cfg
from detector.model.network import Network

CLASSES = ("cat", "dog")
IMAGES = torch.randint(256, (2, 64, 96, 3), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))

# Every supported section, with outputs at strides 8 and 4.
CFG = """[net]
width=96
height=64

[convolutional]
batch_normalize=1
filters=8
size=3
stride=2
pad=1
activation=leaky

[maxpool]
size=2
stride=2

[convolutional]
batch_normalize=1
groups=4
filters=8
size=3
pad=1
activation=mish

[dropout]
probability=.15

[shortcut]
from=-3

[route]
layers=-1,1
groups=2
group_id=1

[convolutional]
batch_normalize=1
filters=6
size=3
stride=2
pad=1
activation=swish

[convolutional]
filters=14
activation=linear

[yolo]
mask=1,2
anchors=4,6, 10.5,14, 30,20
classes=2
num=3
scale_x_y=1.05
ignore_thresh=.7

[route]
layers=-3

[upsample]

[route]
layers=-1,4

[convolutional]
filters=7
activation=linear

[yolo]
mask=0
anchors=4,6, 10.5,14, 30,20
classes=2
num=3
"""
NEW_COORDS_CFG = CFG.replace("activation=linear\n\n[yolo]", "activation=logistic\n\n[yolo]\nnew_coords=1")


def small_spec():
    return parse_cfg(CFG, Path("small.cfg"))


def spec_of(backbone, classes=CLASSES, **options):
    config = ModelConfig(backbone, 64, **{"pretrained": False} | options)
    return describe(config, classes, 64, [(n / 10, n / 12) for n in range(1, 3 * len(config.strides) + 1)])


def shapes_only(spec):
    with torch.device("meta"):
        return Network(spec)


@torch.no_grad()
def as_if_trained(module):
    """Give the norms values of their own, and the convolutions a gain that lets the picture through to the end."""
    torch.manual_seed(0)
    for layer in module.modules():
        if isinstance(layer, nn.BatchNorm2d):
            for tensor, middle in ((layer.weight, 1), (layer.bias, 0), (layer.running_mean, 0), (layer.running_var, 1)):
                tensor.uniform_(middle - 0.3, middle + 0.3)
        elif isinstance(layer, nn.Conv2d):
            layer.weight.uniform_(-1, 1).mul_((3 / layer.weight[0].numel()) ** 0.5)
    return module.eval()


def trained(spec):
    return as_if_trained(Network(spec))
