"""YOLOv3 and its variants, written out as layers in the order of Darknet's own files."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Literal

from msgspec import Meta
from msgspec.structs import replace

from detector.boxes.anchors import Scale
from detector.errors import UserError
from detector.model.layers import Activation, Conv, Join, Layer, MaxPool, Route, Shortcut, Upsample, Yolo
from detector.model.spec import BOX_VALUES, ModelSpec, Size, checked_size, height_and_width
from detector.model.timm_backbones import DARKNET53_WEIGHTS, describe_backbone, normalisation
from detector.model.transformers import PATCH, is_transformer

Fraction = Annotated[float, Meta(gt=0, le=1)]


@dataclass(frozen=True)
class ModelConfig:
    """The `model.*` settings. conf/model/default.yaml explains each of them."""

    backbone: str
    size: int
    pretrained: bool | str = True
    width: Annotated[int, Meta(ge=8, multiple_of=8)] = 512
    depth: Literal[1, 3, 5] = 5
    taper: bool = True
    spp: bool = False
    anchors: list[tuple[Fraction, Fraction]] | None = None
    scale_x_y: Annotated[float, Meta(ge=1, le=8)] = 2.0
    voting: bool = False
    shared_classes: bool = False

    @property
    def strides(self) -> tuple[int, ...]:
        """The strides of the outputs, coarsest first."""
        return (32, 16) if self.backbone == "tiny" else (32, 16, 8)

    @property
    def hub_weights(self) -> str | None:
        """The timm name of the ImageNet weights to start from, or None if none are to be downloaded."""
        if self.pretrained is not True:
            return None
        if self.backbone == "tiny":
            raise UserError(
                "There are no ImageNet weights to download for yolov3_tiny. Start from Darknet's with "
                "model.pretrained=yolov3-tiny.conv.15, or at random with model.pretrained=false."
            )
        return DARKNET53_WEIGHTS if self.backbone == "darknet53" else self.backbone


def describe(config: ModelConfig, classes: Sequence[str], size: Size, anchors: Sequence[Sequence[float]]) -> ModelSpec:
    """Return the spec of a new model.

    Args:
        config: its backbone and neck.
        classes: the names of its classes.
        size: its input size in pixels.
        anchors: widths and heights as fractions of the long side of `size`. The largest go to the coarsest scale.
    """
    count, rest = divmod(len(anchors), len(config.strides))
    if rest or not count:
        raise UserError(
            f"model.anchors has {len(anchors)} entries. Give the same number for each of {len(config.strides)} scales."
        )
    long_side = max(height_and_width(checked_size(size)))
    pixels = sorted(((round(w * long_side, 2), round(h * long_side, 2)) for w, h in anchors), key=lambda a: a[0] * a[1])
    scales = [
        Scale(stride, tuple(pixels[n * count : (n + 1) * count]), config.scale_x_y)
        for n, stride in enumerate(sorted(config.strides))
    ][::-1]

    builder, timm_name = LayerList(len(classes)), None
    if config.backbone == "tiny":
        builder.tiny(scales)
    elif config.backbone == "darknet53":
        builder.neck(builder.darknet53("leaky_0.01" if config.hub_weights else "leaky"), scales, config)
    else:
        timm_name = config.backbone.partition(".")[0]
        features = [builder.add(feature) for feature in describe_backbone(config.backbone)]
        features, probes = builder.pyramid(features, config.width) if is_transformer(timm_name) else (features, [])
        builder.neck(features, scales, config, probes)
    spec = ModelSpec(tuple(classes), tuple(builder.layers), size, timm_name, voting=config.voting)
    if timm_name or config.hub_weights:
        mean, std = normalisation(config.hub_weights or config.backbone)
        spec = replace(spec, mean=mean, std=std)
    return spec


class LayerList:
    """Builds a list of layers for `class_count` classes, one part of a network at a time."""

    def __init__(self, class_count: int) -> None:
        self.layers: list[Layer] = []
        self.class_count = class_count

    def add(self, *layers: Layer) -> int:
        """Append layers, and return the index of the last one."""
        self.layers += layers
        return len(self.layers) - 1

    def darknet53(self, activation: Activation) -> list[int]:
        """Append Darknet-53, and return the indices of its features at strides 8, 16 and 32."""
        self.add(Conv(32, 3, activation=activation))
        stages = []
        for filters, blocks in ((64, 1), (128, 2), (256, 8), (512, 8), (1024, 4)):
            last = self.add(Conv(filters, 3, stride=2, activation=activation))
            for _ in range(blocks):
                squeeze, expand = Conv(filters // 2, 1, activation=activation), Conv(filters, 3, activation=activation)
                last = self.add(squeeze, expand, Shortcut(last))
            stages.append(last)
        return stages[-3:]

    def pyramid(self, features: Sequence[int], width: int) -> tuple[list[int], list[int]]:
        """Append the layers that make maps at strides 8, 16 and 32 from a ViT's features.

        Returns:
            The indices of those maps, and of the probe's class logits at the same strides. A ViT's last features tell
            classes apart as they are, so a linear probe on them learns from far fewer boxes than the neck would need.
        """
        _, *blocks = features
        probe = self.add(Route((blocks[-1],)), self.predictions(self.class_count))
        coarse_probe = self.add(MaxPool(2, 2))
        fine_probe = self.add(Route((probe,)), Upsample())
        fine = self.add(Route(tuple(blocks[:2])), Conv(width // 2, 1), Upsample())
        middle = self.add(Route(tuple(blocks)), Conv(2 * width, 1))
        return [fine, middle, self.add(Conv(2 * width, 3, stride=2))], [fine_probe, probe, coarse_probe]

    def neck(
        self, features: Sequence[int], scales: Sequence[Scale], config: ModelConfig, probes: Sequence[int] = ()
    ) -> None:
        """Append the neck and the heads. Each scale, from the coarsest on, is upsampled and joined to the next.

        `features` and `probes` are layers' indices, the finest first. Only a ViT has `probes`.
        """
        trunk = None
        for level, (feature, scale) in enumerate(zip(reversed(features), scales, strict=True)):
            width, depth = config.width // 2**level if config.taper else config.width, config.depth
            if probes and scale.stride < PATCH:  # its many cells are costly, and hold nothing that a ViT's tokens lack
                width, depth = min(width, config.width // 2), 1
            if trunk is not None:
                self.merge(trunk, width, feature)
            for n in range(depth):
                trunk = self.add(Conv(2 * width, 3) if n % 2 else Conv(width, 1))
                if config.spp and level == 0 and n == min(2, depth - 1):
                    trunk = self.spatial_pyramid(trunk, width)
            if probes or config.shared_classes:
                self.branched_head(2 * width, scale, probes[::-1][level : level + 1])
            else:
                self.head(2 * width, scale)

    def spatial_pyramid(self, source: int, width: int) -> int:
        """Append spatial pyramid pooling of the last layer, `source`, and return the index of its output."""
        pools = [self.add(MaxPool(5, 1)), *(self.add(Route((source,)), MaxPool(size, 1)) for size in (9, 13))]
        return self.add(Route((*reversed(pools), source)), Conv(width, 1))

    def merge(self, trunk: int, width: int, feature: int) -> None:
        """Reduce the layer `trunk` to `width` channels, upsample it, and concatenate the layer `feature`."""
        upsampled = self.add(Route((trunk,)), Conv(width, 1), Upsample())
        self.add(Route((upsampled, feature)))

    def head(self, width: int, scale: Scale) -> None:
        """Append a 3x3 convolution of `width` channels, and the predictions of one scale."""
        outputs = len(scale.anchors) * (BOX_VALUES + self.class_count)
        self.add(Conv(width, 3), self.predictions(outputs), Yolo(scale))

    def branched_head(self, width: int, scale: Scale, probes: Sequence[int]) -> None:
        """Do as `head` does, but with one set of class logits for a cell, to which any layers `probes` are added."""
        hidden, anchors = self.add(Conv(width, 3)), len(scale.anchors)
        boxes = self.add(self.predictions(anchors * BOX_VALUES))
        classes = self.add(Route((hidden,)), self.predictions(self.class_count))
        self.add(Join(boxes, (classes, *probes), anchors), Yolo(scale))

    @staticmethod
    def predictions(count: int) -> Conv:
        """Return the layer that makes so many logits in each cell."""
        return Conv(count, 1, norm=False, activation="linear")

    def tiny(self, scales: Sequence[Scale]) -> None:
        """Append the whole of YOLOv3-tiny."""
        for filters in (16, 32, 64, 128):
            self.add(Conv(filters, 3), MaxPool(2, 2))
        feature = self.add(Conv(256, 3))
        trunk = self.add(MaxPool(2, 2), Conv(512, 3), MaxPool(2, 1), Conv(1024, 3), Conv(256, 1))
        self.head(512, scales[0])
        self.merge(trunk, 128, feature)
        self.head(256, scales[1])
