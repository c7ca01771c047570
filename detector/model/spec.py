"""Everything about a model except its weights. It is plain data that is stored in checkpoints and exports."""

from pathlib import Path

from msgspec import Struct

from detector.boxes.anchors import Scale
from detector.errors import UserError
from detector.model.layers import Feature, Layer, Yolo

GRID = 32  # the sides of an input are multiples of this many pixels
MAX_SIDE = 8192
DEFAULT_CONF = 0.25
BOX_VALUES = 5  # tx, ty, tw, th and objectness come before an anchor's class logits

Size = int | tuple[int, int]  # in pixels: the long side, or the height and the width
Colour = tuple[float, float, float]


class ModelSpec(Struct, frozen=True, forbid_unknown_fields=True):
    """A model's layers, and how pictures are prepared for it. Reading one does not import torch."""

    classes: tuple[str, ...]
    layers: tuple[Layer, ...]
    size: Size  # of the input
    backbone: str | None = None  # the timm architecture that makes the `Feature` layers
    letterbox: bool = True  # keep the aspect ratio and pad; otherwise stretch
    mean: Colour = (0.0, 0.0, 0.0)  # subtracted from RGB in 0 to 1
    std: Colour = (1.0, 1.0, 1.0)  # divides the result of that
    conf: float = DEFAULT_CONF  # `predict`'s default score threshold
    tile: int | None = None  # pictures are cut into squares of this many pixels before any resizing
    voting: bool = False  # a box that NMS keeps moves to the mean of the predictions around it
    centred: bool = False  # `letterbox` pads as Darknet does: to the whole of `size`, with the picture in the middle
    new_coords: bool = False  # a box's side is (2 sigmoid(t))^2 times its anchor's, as in Scaled-YOLOv4, not exp(t)
    fixed: bool = False  # an export that takes one input of exactly `size`, so `letterbox` pads to the whole of it

    @property
    def scales(self) -> tuple[Scale, ...]:
        """The stride and the anchors of each output, in the order of the layers."""
        return tuple(layer.scale for layer in self.layers if isinstance(layer, Yolo))

    @property
    def features(self) -> tuple[Feature, ...]:
        """The feature maps that are taken from the timm backbone, if there is one."""
        return tuple(layer for layer in self.layers if isinstance(layer, Feature))


def height_and_width(size: Size) -> tuple[int, int]:
    """Return the height and the width of the largest input that `size` allows."""
    return (size, size) if isinstance(size, int) else size


def checked_size(size: Size, key: str = "size") -> Size:
    """Return `size` if a network can take it. Otherwise raise a `UserError` that names the setting `key`."""
    if any(side % GRID or not GRID <= side <= MAX_SIDE for side in height_and_width(size)):
        raise UserError(
            f"{key}={size} does not work: each side is a multiple of {GRID}, up to {MAX_SIDE}. Try {key}=416."
        )
    return size


def not_finite(path: Path) -> UserError:
    """Return the error for a model file of any format whose weights include NaN or infinity."""
    return UserError(
        f"{path} holds weights that are not finite (NaN or infinity): its training diverged, or the file is damaged. "
        "Use an earlier file."
    )
