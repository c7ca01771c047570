"""Everything about a model but its weights. Plain data, stored in checkpoints and exports, and needing no torch."""

from msgspec import Struct

from detector.boxes.anchors import Scale
from detector.errors import UserError
from detector.model.layers import Feature, Layer, Yolo

GRID = 32  # input sides are multiples of this
MAX_SIDE = 8192
DEFAULT_CONF = 0.25
BOX_VALUES = 5  # tx, ty, tw, th and objectness come before an anchor's class logits

Size = int | tuple[int, int]  # the long side, or height and width
Colour = tuple[float, float, float]


class ModelSpec(Struct, frozen=True, forbid_unknown_fields=True):
    classes: tuple[str, ...]
    layers: tuple[Layer, ...]
    size: Size
    backbone: str | None = None  # the timm architecture behind the `Feature` layers
    letterbox: bool = True  # keep the aspect ratio and pad; otherwise stretch
    mean: Colour = (0.0, 0.0, 0.0)  # of RGB in 0 to 1
    std: Colour = (1.0, 1.0, 1.0)
    conf: float = DEFAULT_CONF  # `predict`'s default threshold
    tile: int | None = None  # pictures are cut into squares of this many pixels before any resizing
    voting: bool = False  # a box that NMS keeps moves to the mean of the predictions around it
    centred: bool = False  # `letterbox` pads as Darknet does: to the whole of `size`, with the picture in the middle

    @property
    def scales(self) -> tuple[Scale, ...]:
        return tuple(layer.scale for layer in self.layers if isinstance(layer, Yolo))

    @property
    def features(self) -> tuple[Feature, ...]:
        """The feature maps that are taken from the timm backbone, if there is one."""
        return tuple(layer for layer in self.layers if isinstance(layer, Feature))


def height_and_width(size: Size) -> tuple[int, int]:
    """The largest input that `size` stands for."""
    return (size, size) if isinstance(size, int) else size


def checked_size(size: Size) -> Size:
    if any(side % GRID or not GRID <= side <= MAX_SIDE for side in height_and_width(size)):
        raise UserError(
            f"size={size} does not work: each side is a multiple of {GRID}, up to {MAX_SIDE}. Try size=416."
        )
    return size
