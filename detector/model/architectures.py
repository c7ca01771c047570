"""YOLOv3 and its variants, written out as layers in the order of Darknet's own files."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Literal

from msgspec import Meta
from msgspec.structs import replace

from detector.boxes.anchors import Scale
from detector.errors import UserError
from detector.model.layers import Activation, Conv, Layer, MaxPool, Route, Shortcut, Upsample, Yolo
from detector.model.spec import BOX_VALUES, ModelSpec, Size, checked_size, height_and_width
from detector.model.timm_backbones import DARKNET53_WEIGHTS, describe_backbone, normalisation

Fraction = Annotated[float, Meta(gt=0, le=1)]


@dataclass(frozen=True)
class ModelConfig:
    """The `model.*` keys; conf/model/ explains them."""

    backbone: str
    size: int
    pretrained: bool | str = True
    width: Annotated[int, Meta(ge=8, multiple_of=8)] = 512
    depth: Literal[1, 3, 5] = 5
    taper: bool = True
    spp: bool = False
    anchors: list[tuple[Fraction, Fraction]] | None = None
    scale_x_y: Annotated[float, Meta(ge=1, le=2)] = 2.0
    voting: bool = False

    @property
    def strides(self) -> tuple[int, ...]:
        return (32, 16) if self.backbone == "tiny" else (32, 16, 8)

    @property
    def hub_weights(self) -> str | None:
        """The timm name of the ImageNet weights to start from."""
        if self.pretrained is not True:
            return None
        if self.backbone == "tiny":
            raise UserError(
                "There are no ImageNet weights to download for yolov3_tiny. Start from Darknet's with "
                "model.pretrained=yolov3-tiny.conv.15, or at random with model.pretrained=false."
            )
        return DARKNET53_WEIGHTS if self.backbone == "darknet53" else self.backbone


def describe(config: ModelConfig, classes: Sequence[str], size: Size, anchors: Sequence[Sequence[float]]) -> ModelSpec:
    """The spec of a new model.

    Args:
        anchors: widths and heights as fractions of the long side of `size`; the largest go to the coarsest scale.
    """
    count, rest = divmod(len(anchors), len(config.strides))
    if rest or not count:
        raise UserError(f"model.anchors has {len(anchors)} entries, which {len(config.strides)} scales cannot share.")
    long_side = max(height_and_width(checked_size(size)))
    pixels = sorted(((round(w * long_side, 2), round(h * long_side, 2)) for w, h in anchors), key=lambda a: a[0] * a[1])
    scales = [
        Scale(stride, tuple(pixels[n * count : (n + 1) * count]), config.scale_x_y)
        for n, stride in enumerate(sorted(config.strides))
    ][::-1]

    graph, timm_name = _Graph(len(classes)), None
    if config.backbone == "tiny":
        graph.tiny(scales)
    elif config.backbone == "darknet53":
        graph.neck(graph.darknet53("leaky_0.01" if config.hub_weights else "leaky"), scales, config)
    else:
        timm_name = config.backbone.partition(".")[0]
        graph.neck([graph.add(feature) for feature in describe_backbone(config.backbone)], scales, config)
    colours = normalisation(config.hub_weights or config.backbone) if timm_name or config.hub_weights else ()
    spec = ModelSpec(tuple(classes), tuple(graph.layers), size, timm_name, True, *colours)
    return replace(spec, voting=config.voting)


class _Graph:
    def __init__(self, class_count: int) -> None:
        self.layers: list[Layer] = []
        self.class_count = class_count

    def add(self, *layers: Layer) -> int:
        """Append layers, and return the place of the last."""
        self.layers += layers
        return len(self.layers) - 1

    def darknet53(self, activation: Activation) -> list[int]:
        """Returns the places of the features at strides 8, 16 and 32."""
        self.add(Conv(32, 3, activation=activation))
        stages = []
        for filters, blocks in ((64, 1), (128, 2), (256, 8), (512, 8), (1024, 4)):
            last = self.add(Conv(filters, 3, stride=2, activation=activation))
            for _ in range(blocks):
                squeeze, expand = Conv(filters // 2, 1, activation=activation), Conv(filters, 3, activation=activation)
                last = self.add(squeeze, expand, Shortcut(last))
            stages.append(last)
        return stages[-3:]

    def neck(self, features: Sequence[int], scales: Sequence[Scale], config: ModelConfig) -> None:
        """From the coarsest scale on: alternate 1x1 and 3x3 convolutions, predict, upsample, join a feature."""
        trunk = None
        for level, (feature, scale) in enumerate(zip(reversed(features), scales, strict=True)):
            width = config.width >> level if config.taper else config.width
            if trunk is not None:
                self.merge(trunk, width, feature)
            for n in range(config.depth):
                trunk = self.add(Conv(2 * width, 3) if n % 2 else Conv(width, 1))
                if config.spp and level == 0 and n == min(2, config.depth - 1):
                    trunk = self.spatial_pyramid(trunk, width)
            self.head(2 * width, scale)

    def spatial_pyramid(self, source: int, width: int) -> int:
        pools = [self.add(MaxPool(5, 1)), *(self.add(Route((source,)), MaxPool(size, 1)) for size in (9, 13))]
        return self.add(Route((*reversed(pools), source)), Conv(width, 1))

    def merge(self, trunk: int, width: int, feature: int) -> None:
        upsampled = self.add(Route((trunk,)), Conv(width, 1), Upsample())
        self.add(Route((upsampled, feature)))

    def head(self, width: int, scale: Scale) -> None:
        outputs = len(scale.anchors) * (BOX_VALUES + self.class_count)
        self.add(Conv(width, 3), Conv(outputs, 1, norm=False, activation="linear"), Yolo(scale))

    def tiny(self, scales: Sequence[Scale]) -> None:
        for filters in (16, 32, 64, 128):
            self.add(Conv(filters, 3), MaxPool(2, 2))
        feature = self.add(Conv(256, 3))
        trunk = self.add(MaxPool(2, 2), Conv(512, 3), MaxPool(2, 1), Conv(1024, 3), Conv(256, 1))
        self.head(512, scales[0])
        self.merge(trunk, 128, feature)
        self.head(256, scales[1])
