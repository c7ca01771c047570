"""Reading and writing Darknet's `.cfg` text. The defaults and meanings of its options are those of Darknet's parser."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import cast, get_args

from msgspec.structs import replace

from detector.boxes.anchors import Scale
from detector.console import warn
from detector.errors import UserError
from detector.model.layers import (
    IMAGE,
    Activation,
    Conv,
    Dropout,
    Layer,
    MaxPool,
    Route,
    Shape,
    Shortcut,
    Upsample,
    Yolo,
    output_shape,
)
from detector.model.spec import BOX_VALUES, GRID, MAX_SIDE, ModelSpec, height_and_width

MAX_CHANNELS = 2**18
MAX_WINDOW = 255
ACTIVATIONS = [name for name in get_args(Activation) if name != "leaky_0.01"]
ALIASES = {"network": "net", "conv": "convolutional", "max": "maxpool"}

# Options that do not change a trained network's output, and values at which other options do nothing.
# Any other option that is not read below is refused, because it may change the result.
WITHOUT_EFFECT = set(
    """
    angle assisted_excitation beta_nms burnin_update cls_normalizer counters_per_class delta_normalizer dont_update
    dot dropblock dropblock_size_abs dropblock_size_rel focal_loss grad_centr ignore_thresh iou_loss iou_normalizer
    iou_thresh iou_thresh_kind jitter label_smooth_eps learning_rate max max_delta nms_threshold obj_normalizer
    objectness_smooth onlyforward random resize show_details stopbackward stream thresh train_only_bn truth_thresh
    uc_normalizer wait_stream
    """.split()  # noqa: SIM905
)
HARMLESS_VALUES = {"dilation": 1, "alpha": 1, "beta": 1, "scale": 1, "weights_type": "none"} | dict.fromkeys(
    "antialiasing binary cbn coordconv dontload dontloadscales flipped maxpool_depth xnor".split(),  # noqa: SIM905
    0,
)


@dataclass
class _Section:
    """One `[section]` of a cfg. Reading an option removes it, so any that remain at the end were not understood."""

    path: Path
    line: int
    name: str
    options: dict[str, str] = field(default_factory=dict)

    def require(self, condition: object, problem: str) -> None:
        if not condition:
            raise self.error(problem)

    def error(self, problem: str) -> UserError:
        return UserError(f"{self.path}, [{self.name}] at line {self.line}: {problem}")

    def numbers[Number: (int, float)](self, key: str, kind: Callable[[str], Number]) -> list[Number]:
        text = self.options.pop(key, "")
        try:
            return [kind(part) for part in text.split(",") if part]
        except ValueError:
            wanted = "whole numbers" if kind is int else "numbers"
            raise self.error(f"{key}={text[:40]} should hold {wanted}.") from None

    def number[Number: (int, float)](
        self, key: str, default: Number, low: float = 1, high: float = MAX_CHANNELS
    ) -> Number:
        value, *more = self.numbers(key, type(default)) or [default]
        self.require(low <= value <= high and not more, f"{key} should be one number from {low} to {high}.")
        return value

    def flag(self, key: str) -> bool:
        return bool(self.number(key, 0, low=0))

    def activation(self, default: str) -> Activation:
        name = self.options.pop("activation", default)
        self.require(name in ACTIVATIONS, f"activation={name} is not supported, only {', '.join(ACTIVATIONS)}.")
        return cast(Activation, name)

    def sources(self, key: str, earlier: Sequence[Layer]) -> tuple[int, ...]:
        indices = tuple(n + len(earlier) if n < 0 else n for n in self.numbers(key, int))
        self.require(indices and all(0 <= n < len(earlier) for n in indices), f"{key}= should name earlier layers.")
        predictions = any(isinstance(layer, Yolo) for n in indices for layer in earlier[n : n + 2])
        self.require(not predictions, f"{key}= reads the predictions of a [yolo] section, which is not supported.")
        return indices

    def refuse_the_rest(self) -> None:
        for key, value in self.options.items():
            harmless = key in HARMLESS_VALUES and value.removesuffix(".0") == str(HARMLESS_VALUES[key])
            self.require(
                harmless or key in WITHOUT_EFFECT,
                f"{key}={value[:40]} is not supported. If it only affects training, delete that line.",
            )


def parse_cfg(text: str, path: Path) -> ModelSpec:
    """Return the network that a cfg's `text` describes, with numbered classes. Errors name the file as `path`."""
    net, *sections = _sections(text, path)
    height, width = (net.number(side, 0, GRID, MAX_SIDE) for side in ("height", "width"))
    net.require(height % GRID == width % GRID == 0, f"width and height should be multiples of {GRID}.")
    net.require(net.number("channels", 3) == IMAGE.channels, "only colour input (channels=3) is supported.")

    layers: list[Layer] = []
    shapes: list[Shape] = []
    classes = 0
    decodings: set[bool] = set()  # the values of new_coords so far
    for section in sections:
        if section.name == "yolo":
            before, classes = classes, section.number("classes", 20)
            section.require(before in (0, classes), f"classes={classes}, but an earlier [yolo] has {before}.")
            decodings.add(_read_new_coords(section, layers))
            section.require(len(decodings) == 1, "new_coords= should be the same in every [yolo] section.")
        layer = _layer(section, layers, shapes, classes)
        section.refuse_the_rest()
        after_yolo = layers and isinstance(layers[-1], Yolo)
        section.require(isinstance(layer, Route) or not after_yolo, "only a [route] can follow a [yolo] section.")
        shape = output_shape(layer, shapes)
        section.require(GRID % shape.stride == 0, f"the total stride is {shape.stride}, and has to divide {GRID}.")
        section.require(shape.channels <= MAX_CHANNELS, f"more than {MAX_CHANNELS:,} channels are not supported.")
        layers.append(layer)
        shapes.append(shape)
    if not classes:
        raise UserError(f"{path} has no [yolo] section. Give the detector's own file in cfg=.")
    size = height if height == width else (height, width)
    names = tuple(map(str, range(classes)))
    return ModelSpec(names, tuple(layers), size, letterbox=net.flag("letter_box"), new_coords=decodings.pop())


def _read_new_coords(section: _Section, earlier: list[Layer]) -> bool:
    """Read a [yolo] section's `new_coords`, and if it is set, take the sigmoid off the last of the `earlier` layers.

    With `new_coords=1`, Darknet applies the sigmoid in the convolution. Our outputs are always logits.
    """
    if not section.flag("new_coords"):
        return False
    has_sigmoid = earlier and isinstance(earlier[-1], Conv) and earlier[-1].activation == "logistic"
    section.require(has_sigmoid, "new_coords=1 needs activation=logistic in the [convolutional] right before.")
    earlier[-1] = replace(earlier[-1], activation="linear")
    return True


def _sections(text: str, path: Path) -> list[_Section]:
    sections: list[_Section] = []
    for number, raw in enumerate(text.split("\n"), start=1):
        line = "".join(raw.partition("#")[0].partition(";")[0].split())
        if line.startswith("[") and line.endswith("]"):
            sections.append(_Section(path, number, ALIASES.get(line[1:-1], line[1:-1])))
        elif line and not sections:
            break
        elif line:
            key, equals, value = line.partition("=")
            sections[-1].require(equals, f"line {number} is neither a [section] nor an option=value.")
            sections[-1].options.setdefault(key, value)  # of a repeated option, Darknet takes the first
    if not sections or sections[0].name != "net":
        raise UserError(f"{path} is not a Darknet cfg, which is UTF-8 text that starts with [net]. Check cfg=.")
    return sections


def _layer(section: _Section, earlier: Sequence[Layer], shapes: Sequence[Shape], classes: int) -> Layer:
    incoming = shapes[-1] if shapes else IMAGE
    match section.name:
        case "convolutional":
            return _conv(section, incoming)
        case "maxpool":
            stride = section.number("stride", 1, high=GRID)
            size = section.number("size", stride, high=MAX_WINDOW)
            section.require(section.number("padding", size - 1, 0) == size - 1, "padding= is not supported.")
            return MaxPool(size, stride)
        case "upsample":
            stride = section.number("stride", 2, high=GRID)
            section.require(incoming.stride % stride == 0, f"stride={stride} does not divide the total stride.")
            return Upsample(stride)
        case "dropout":
            return Dropout(section.number("probability", 0.2, 0, 1))
        case "route":
            sources, groups = section.sources("layers", earlier), section.number("groups", 1)
            section.require(len({shapes[n].stride for n in sources}) == 1, "layers= joins maps of different sizes.")
            section.require(all(shapes[n].channels % groups == 0 for n in sources), "groups= splits channels unevenly.")
            return Route(sources, groups, section.number("group_id", 0, 0, groups - 1))
        case "shortcut":
            source, *more = section.sources("from", earlier)
            section.require(not more and shapes[source] == incoming, "from= should name one layer of the same shape.")
            return Shortcut(source, section.activation("linear"))
        case "yolo":
            scale = _scale(section, incoming.stride)
            head, filters = earlier[-1] if earlier else None, len(scale.anchors) * (BOX_VALUES + classes)
            section.require(
                isinstance(head, Conv) and head == Conv(filters, head.size, norm=False, activation="linear"),
                f"{len(scale.anchors)} anchors and classes={classes} need a plain [convolutional] right before, "
                f"with filters={filters}, activation=linear (logistic for new_coords=1) and no batch_normalize.",
            )
            return Yolo(scale)
    raise section.error(
        "this section is not supported, only convolutional, maxpool, upsample, route, shortcut, dropout and yolo."
    )


def _conv(section: _Section, incoming: Shape) -> Conv:
    filters, groups = section.number("filters", 1), section.number("groups", 1)
    size, padding = section.number("size", 1, high=MAX_WINDOW), section.number("padding", 0, low=0)
    keeps_size = size % 2 and (section.flag("pad") or padding == size // 2)
    section.require(keeps_size, f"size={size} is supported only if it is odd and has pad=1.")
    section.require(
        filters % groups == incoming.channels % groups == 0,
        f"groups={groups} should divide both filters={filters} and the {incoming.channels} channels that come in.",
    )
    stride = section.number("stride", 1, high=GRID)
    return Conv(filters, size, stride, groups, section.flag("batch_normalize"), section.activation("logistic"))


def _scale(section: _Section, stride: int) -> Scale:
    sides, count = section.numbers("anchors", float), section.number("num", 1)
    section.require(
        len(sides) >= 2 * count and all(0 < side < math.inf for side in sides),
        f"anchors= should hold num={count} pairs of positive numbers.",
    )
    mask = section.numbers("mask", int) or range(count)
    section.require(all(0 <= n < count for n in mask), f"mask= should choose among num={count} anchors, from 0.")
    if (kind := section.options.pop("nms_kind", "default")) not in ("default", "greedynms"):
        warn(f"{section.path}, line {section.line}: plain NMS is used instead of nms_kind={kind}.")
    anchors = tuple((sides[2 * n], sides[2 * n + 1]) for n in mask)
    return Scale(stride, anchors, section.number("scale_x_y", 1.0, 0.5, 4))


def format_cfg(spec: ModelSpec) -> str:
    """Return the cfg text for a spec that has only Darknet's own layers and activations, and no normalisation."""
    height, width = height_and_width(spec.size)
    net: dict[str, object] = {"batch": 1, "subdivisions": 1, "width": width, "height": height, "channels": 3}
    net["letter_box"] = 1 if spec.letterbox else None
    note = "# Trained in Darknet, with each picture in the middle of the input.\n" if spec.centred else ""
    return note + "\n".join(
        f"[{name}]\n" + "".join(f"{key}={value}\n" for key, value in options.items() if value is not None)
        for name, options in [("net", net), *(_written(spec, index) for index in range(len(spec.layers)))]
    )


def _written(spec: ModelSpec, index: int) -> tuple[str, dict[str, object]]:
    """Return a layer's section name and options. An option that is None is left out, as older readers may lack it."""
    match layer := spec.layers[index]:
        case Conv(filters, size, stride, groups, norm, activation):
            if spec.new_coords and any(isinstance(following, Yolo) for following in spec.layers[index + 1 : index + 2]):
                activation = "logistic"
            extras = {"batch_normalize": 1 if norm else None, "groups": groups if groups > 1 else None}
            shape = {"filters": filters, "size": size, "stride": stride, "pad": 1}
            return "convolutional", {**extras, **shape, "activation": activation}
        case MaxPool(size, stride):
            return "maxpool", {"size": size, "stride": stride}
        case Upsample(stride):
            return "upsample", {"stride": stride}
        case Dropout(probability):
            return "dropout", {"probability": probability}
        case Route(sources, groups, group):
            part = {"groups": groups, "group_id": group} if groups > 1 else {}
            return "route", {"layers": ",".join(str(source - index) for source in sources), **part}
        case Shortcut(source, activation):
            return "shortcut", {"from": source - index, "activation": activation}
    assert isinstance(layer, Yolo)
    anchors = sorted({anchor for scale in spec.scales for anchor in scale.anchors}, key=lambda a: (a[0] * a[1], a))
    return "yolo", {
        "mask": ",".join(str(anchors.index(anchor)) for anchor in layer.scale.anchors),
        "anchors": ", ".join(f"{width:.10g},{height:.10g}" for width, height in anchors),
        "classes": len(spec.classes),
        "num": len(anchors),
        "scale_x_y": layer.scale.scale_x_y if layer.scale.scale_x_y != 1 else None,
        "new_coords": 1 if spec.new_coords else None,
        "thresh": 0.001,  # for OpenCV, which otherwise zeroes every score under 0.2
    }
