"""The PyTorch module that runs the layers of a `ModelSpec`."""

import math
from collections.abc import Callable
from functools import partial, reduce

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from detector.model.layers import (
    IMAGE,
    Activation,
    Conv,
    Dropout,
    Feature,
    Join,
    Layer,
    MaxPool,
    Output,
    Route,
    Shortcut,
    Upsample,
    Yolo,
    output_convolutions,
    output_shapes,
)
from detector.model.spec import BOX_VALUES, ModelSpec
from detector.model.timm_backbones import create_backbone
from detector.model.warping import warped

ACTIVATIONS: dict[Activation, Callable[[], nn.Module]] = {
    "leaky": partial(nn.LeakyReLU, 0.1, inplace=True),
    "leaky_0.01": partial(nn.LeakyReLU, 0.01, inplace=True),
    "linear": nn.Identity,
    "relu": partial(nn.ReLU, inplace=True),
    "mish": nn.Mish,
    "swish": nn.SiLU,
    "logistic": nn.Sigmoid,
}
OBJECTNESS_BIAS = -5.0  # nearly every prior is background; starting at 0.5 would swamp the first steps


class ConvBlock(nn.Sequential):
    """The module for a `Conv` layer whose input has `channels` channels."""

    conv: nn.Conv2d
    norm: nn.Module

    def __init__(self, channels: int, layer: Conv) -> None:
        super().__init__()
        self.conv = nn.Conv2d(
            channels, layer.filters, layer.size, layer.stride, layer.size // 2, groups=layer.groups, bias=not layer.norm
        )
        self.norm = nn.BatchNorm2d(layer.filters) if layer.norm else nn.Identity()
        self.activation = ACTIVATIONS[layer.activation]()


class Network(nn.Module):
    """Maps uint8 images to raw predictions. `blocks[n]` is the module for `spec.layers[n]`.

    Args:
        spec: the layers to build. Their weights start at random, and nothing is downloaded.
    """

    mean: Tensor
    std: Tensor

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__()
        self.spec = spec
        self.backbone = create_backbone(spec.backbone, spec.features) if spec.backbone else None
        inputs = [IMAGE, *output_shapes(spec.layers)]
        self.blocks = nn.ModuleList(_block(layer, inputs[n].channels) for n, layer in enumerate(spec.layers))
        self.reused = {n for layer in spec.layers for n in _sources(layer)}  # outputs that later layers read
        for name, colour in (("mean", spec.mean), ("std", spec.std)):
            self.register_buffer(name, 255 * torch.tensor(colour, device="cpu").view(3, 1, 1), persistent=False)
        for index, output in output_convolutions(spec.layers).items():
            _initialise(self.conv_block(index).conv, output, len(spec.classes))

    def heads(self, only: Output | None = None) -> list[nn.Conv2d]:
        """Return the convolutions that make predictions, or `only` those of one kind."""
        outputs = output_convolutions(self.spec.layers)
        return [self.conv_block(index).conv for index, output in outputs.items() if only in (None, output)]

    def conv_block(self, index: int) -> ConvBlock:
        """Return the module of the `Conv` layer at this index."""
        block = self.blocks[index]
        assert isinstance(block, ConvBlock)
        return block

    def forward(self, images: Tensor, warps: Tensor | None = None) -> Tensor:
        """Run the network.

        Args:
            images: [B, H, W, 3] RGB in 0 to 255. Both sides are multiples of 32.
            warps: In training, these may move the backbone's features; see `warped`.

        Returns:
            [B, P, 5 + classes] tx, ty, tw, th, and the objectness and class logits, in the order of `Priors`.
        """
        normalised = (images.permute(0, 3, 1, 2) - self.mean) / self.std  # this is channels-last, with no copy
        maps = self.output_maps(normalised.contiguous() if images.is_mps else normalised, warps)  # see `memory_format`
        values = BOX_VALUES + len(self.spec.classes)
        logits = torch.cat([x.permute(0, 2, 3, 1).reshape(x.shape[0], -1, values) for x in maps], dim=1)
        return _with_log_sizes(logits) if self.spec.new_coords else logits

    def output_maps(self, x: Tensor, warps: Tensor | None = None) -> list[Tensor]:
        """Map normalised [B, 3, H, W] images to one [B, anchors * (5 + classes), rows, columns] tensor a scale."""
        features = iter(self.backbone(x) if self.backbone is not None else ())
        kept: dict[int, Tensor] = {}
        outputs = []
        for index, (layer, block) in enumerate(zip(self.spec.layers, self.blocks, strict=True)):
            if isinstance(layer, Feature):
                x = next(features)
                if warps is not None and index in self.reused:
                    x = warped(x, warps)
            elif isinstance(layer, Route):
                parts = [
                    kept[n] if layer.groups == 1 else kept[n].chunk(layer.groups, 1)[layer.group] for n in layer.sources
                ]
                x = torch.cat(parts, dim=1) if len(parts) > 1 else parts[0]
            elif isinstance(layer, Shortcut):
                x = x + kept[layer.source]
            elif isinstance(layer, Join):
                classes = reduce(torch.add, [kept[n] for n in layer.classes])
                x = torch.cat([part for box in kept[layer.boxes].chunk(layer.anchors, 1) for part in (box, classes)], 1)
            elif isinstance(layer, Yolo):
                outputs.append(x)
            x = block(x)
            if index in self.reused:
                kept[index] = x
        return outputs


@torch.no_grad()
def _initialise(head: nn.Conv2d, output: Output, class_count: int) -> None:
    """Make the first predictions the anchors themselves, with a low objectness and every class equally likely."""
    assert head.bias is not None
    box_biases = [0.0, 0.0, 0.0, 0.0, OBJECTNESS_BIAS]
    class_biases = [-math.log(max(class_count - 1, 0.01))] * class_count
    biases = {"all": box_biases + class_biases, "boxes": box_biases, "classes": class_biases, "probe": [0.0]}[output]
    head.weight.mul_(0.0 if output == "probe" else 0.1)
    head.bias.view(-1, len(biases)).copy_(torch.tensor(biases))


def _with_log_sizes(logits: Tensor) -> Tensor:
    """Turn Scaled-YOLOv4's tw and th into YOLOv3's, so that one loss and one decoding serve both."""
    log_sizes = 2 * (F.logsigmoid(logits[..., 2:4]) + math.log(2))  # the logarithm of (2 sigmoid(t))^2
    return torch.cat([logits[..., :2], log_sizes, logits[..., 4:]], dim=-1)


class _EvenMaxPool(nn.MaxPool2d):
    """Darknet pads a window of even size by one cell more at the right and the bottom than at the left and the top."""

    def forward(self, x: Tensor) -> Tensor:
        assert isinstance(self.kernel_size, int)
        near, far = (self.kernel_size - 1) // 2, self.kernel_size // 2
        return super().forward(F.pad(x, (near, far, near, far), mode="replicate"))


def _block(layer: Layer, channels: int) -> nn.Module:
    match layer:
        case Conv():
            return ConvBlock(channels, layer)
        case MaxPool(size, stride) if size % 2 == 0 and stride == 1:
            return _EvenMaxPool(size, stride)
        case MaxPool(size, stride):
            return nn.MaxPool2d(size, stride, padding=(size - 1) // 2)
        case Upsample():
            return nn.Upsample(scale_factor=layer.stride)
        case Shortcut():
            return ACTIVATIONS[layer.activation]()
        case Dropout():
            return nn.Dropout(layer.probability)
    return nn.Identity()


def _sources(layer: Layer) -> tuple[int, ...]:
    match layer:
        case Route():
            return layer.sources
        case Shortcut():
            return (layer.source,)
        case Join():
            return layer.boxes, *layer.classes
    return ()
