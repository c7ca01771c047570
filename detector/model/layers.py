"""A network as plain data: a list of layers in Darknet's vocabulary, each fed by the one before unless it says so."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from msgspec import Struct

from detector.boxes.anchors import Scale

# "leaky" has Darknet's slope of 0.1. timm's Darknet-53 weights were trained with 0.01.
Activation = Literal["leaky", "leaky_0.01", "linear", "relu", "mish", "swish", "logistic"]


class _Layer(Struct, frozen=True, tag=str.lower, forbid_unknown_fields=True):
    pass


class Feature(_Layer, frozen=True):
    """A timm backbone's feature map. These come first in the list."""

    index: int
    channels: int
    stride: int


class Conv(_Layer, frozen=True):
    """Convolution that keeps the size (over the stride), BatchNorm if `norm` or else a bias, and an activation."""

    filters: int
    size: int
    stride: int = 1
    groups: int = 1
    norm: bool = True
    activation: Activation = "leaky"


class MaxPool(_Layer, frozen=True):
    size: int
    stride: int


class Upsample(_Layer, frozen=True):
    stride: int = 2


class Route(_Layer, frozen=True):
    """Joins the channels of earlier layers, given by their place in the list; of each, only one of `groups` parts."""

    sources: tuple[int, ...]
    groups: int = 1
    group: int = 0


class Shortcut(_Layer, frozen=True):
    """Adds an earlier layer to the one before."""

    source: int
    activation: Activation = "linear"


class Dropout(_Layer, frozen=True):
    probability: float


class Yolo(_Layer, frozen=True):
    """Marks the layer before as an output: for each anchor tx, ty, tw, th, objectness, and one logit per class."""

    scale: Scale


Layer = Feature | Conv | MaxPool | Upsample | Route | Shortcut | Dropout | Yolo


class Shape(NamedTuple):
    channels: int
    stride: int


IMAGE = Shape(3, 1)


def output_shape(layer: Layer, earlier: Sequence[Shape]) -> Shape:
    """What `layer` puts out, given what each layer before it does."""
    channels, stride = earlier[-1] if earlier else IMAGE
    match layer:
        case Feature():
            return Shape(layer.channels, layer.stride)
        case Conv():
            return Shape(layer.filters, stride * layer.stride)
        case MaxPool():
            return Shape(channels, stride * layer.stride)
        case Upsample():
            return Shape(channels, stride // layer.stride)
        case Route():
            joined = sum(earlier[source].channels for source in layer.sources)
            return Shape(joined // layer.groups, earlier[layer.sources[0]].stride)
    return Shape(channels, stride)


def output_shapes(layers: Sequence[Layer]) -> list[Shape]:
    shapes: list[Shape] = []
    for layer in layers:
        shapes.append(output_shape(layer, shapes))
    return shapes
