"""A network as plain data: a list of layers in Darknet's vocabulary.

Each layer reads the output of the one before it, except for `Feature`, `Route` and `Join`. Layers refer to each other
by their index in the list.
"""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from msgspec import Struct

from detector.boxes.anchors import Scale

# "leaky" has Darknet's slope of 0.1. timm's Darknet-53 weights were trained with 0.01.
Activation = Literal["leaky", "leaky_0.01", "linear", "relu", "mish", "swish", "logistic"]
# What a convolution predicts. A probe is a linear classifier on the backbone's own features, which adds to "classes".
Output = Literal["all", "boxes", "classes", "probe"]


class _Layer(Struct, frozen=True, tag=str.lower, forbid_unknown_fields=True):
    pass


class Feature(_Layer, frozen=True):
    """One of a timm backbone's feature maps. These layers come first in the list."""

    index: int  # as timm's `out_indices` counts; for a ViT, the number of a block, or -1 for the image
    channels: int
    stride: int


class Conv(_Layer, frozen=True):
    """A convolution with "same" padding, then BatchNorm if `norm` is set or else a bias, then an activation."""

    filters: int  # output channels
    size: int  # the side of the kernel, which is odd
    stride: int = 1
    groups: int = 1
    norm: bool = True
    activation: Activation = "leaky"


class MaxPool(_Layer, frozen=True):
    """Max pooling over `size` by `size` cells, padded so that only `stride` shrinks the map."""

    size: int
    stride: int


class Upsample(_Layer, frozen=True):
    """Nearest-neighbour upsampling by a factor of `stride`."""

    stride: int = 2


class Route(_Layer, frozen=True):
    """Concatenates the channels of the layers `sources`. Each is cut into `groups` parts, and part `group` is used."""

    sources: tuple[int, ...]
    groups: int = 1
    group: int = 0


class Shortcut(_Layer, frozen=True):
    """A residual connection: adds the output of the layer `source` to that of the previous layer."""

    source: int
    activation: Activation = "linear"


class Dropout(_Layer, frozen=True):
    """Zeroes each value with this probability, in training only."""

    probability: float


class Join(_Layer, frozen=True):
    """Joins separate box and class branches into the channels that `Yolo` expects.

    The layer `boxes` holds tx, ty, tw, th and objectness for each anchor. The layers `classes` add up to one set of
    class logits, which all anchors of a cell share.
    """

    boxes: int
    classes: tuple[int, ...]
    anchors: int


class Yolo(_Layer, frozen=True):
    """Marks the previous layer as an output. For each anchor, it holds tx, ty, tw, th, objectness and class logits."""

    scale: Scale


Layer = Feature | Conv | MaxPool | Upsample | Route | Shortcut | Dropout | Join | Yolo


class Shape(NamedTuple):
    """A feature map's channels, and the number of input pixels from one of its cells to the next."""

    channels: int
    stride: int


IMAGE = Shape(3, 1)


def output_shape(layer: Layer, earlier: Sequence[Shape]) -> Shape:
    """Return the shape of the output of `layer`, given the output shapes of all the layers before it."""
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
        case Join():
            boxes = earlier[layer.boxes]
            return Shape(boxes.channels + layer.anchors * earlier[layer.classes[0]].channels, boxes.stride)
    return Shape(channels, stride)


def output_shapes(layers: Sequence[Layer]) -> list[Shape]:
    """Return the shape of every layer's output."""
    shapes: list[Shape] = []
    for layer in layers:
        shapes.append(output_shape(layer, shapes))
    return shapes


def output_convolutions(layers: Sequence[Layer]) -> dict[int, Output]:
    """Return the index of each convolution that makes predictions, with what it predicts."""
    joins = [layer for layer in layers if isinstance(layer, Join)]
    if not joins:
        return {n - 1: "all" for n, layer in enumerate(layers) if isinstance(layer, Yolo)}
    outputs: dict[int, Output] = {}
    for join in joins:
        outputs[join.boxes] = "boxes"
        for source in join.classes:
            outputs[_convolution_behind(layers, source)] = "classes" if source == join.classes[0] else "probe"
    return outputs


def _convolution_behind(layers: Sequence[Layer], index: int) -> int:
    """Follow a layer's input back through any resizing, to the convolution that made it."""
    while not isinstance(layer := layers[index], Conv):
        index = layer.sources[0] if isinstance(layer, Route) else index - 1
    return index
