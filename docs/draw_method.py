"""Draws docs/method.png with the real encoder and ignore mask: python docs/draw_method.py"""

from pathlib import Path

import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Rectangle
from torch import Tensor

from detector.assign.encoder import LabelEncoder
from detector.assign.ignore import ignore_mask
from detector.boxes.anchors import Scale
from detector.boxes.iou import centre_and_size, pairwise_iou
from detector.boxes.padded import PaddedBoxes
from detector.boxes.priors import Priors

SIDE, STRIDE, IGNORE_IOU = 128, 16, 0.7
SCALES = [Scale(STRIDE, ((30, 61), (62, 45), (59, 119)), scale_x_y=2.0)]
PRIORS = Priors.of(SCALES, SIDE, SIDE)
BOXES = torch.tensor([[20.0, 34, 88, 84], [30, 22, 86, 86]])
BLUE, ORANGE, GREEN, GREY = "#0072b2", "#d55e00", "#009e73", "#999999"


def outline(axes: Axes, box: Tensor, colour: str, style: str = "-", width: float = 2.5) -> None:
    x1, y1, x2, y2 = box.tolist()
    axes.add_patch(Rectangle((x1, y1), x2 - x1, y2 - y1, fill=False, ec=colour, ls=style, lw=width))


def panel(axes: Axes, title: str, legend: dict[str, tuple[str, str]]) -> None:
    lines = range(0, SIDE + 1, STRIDE)
    axes.set(xlim=(0, SIDE), ylim=(SIDE, 0), xticks=lines, yticks=lines, aspect=1, title=title, axisbelow=True)
    axes.tick_params(length=0, labelbottom=False, labelleft=False)
    axes.grid(color="#e6e6e6")
    keys = [Line2D([], [], color=colour, ls=style, label=name) for name, (colour, style) in legend.items()]
    axes.legend(handles=keys, loc="upper left", bbox_to_anchor=(0, 0), frameon=False)


def positives_of(boxes: Tensor, extra_iou: float | None = None) -> tuple[Tensor, Tensor]:
    """Return the positive priors, and the box of each."""
    truth = PaddedBoxes.of([boxes], [torch.arange(len(boxes))])
    return LabelEncoder(extra_iou).positives(truth, SCALES, SIDE, SIDE)[1:]


def contest(axes: Axes) -> None:
    assert positives_of(BOXES[:1])[0] == positives_of(BOXES[1:])[0], "alone, both boxes would take the same prior"
    for prior, box in zip(*positives_of(BOXES), strict=True):
        colour = (BLUE, ORANGE)[box]
        outline(axes, BOXES[box], colour)
        outline(axes, PRIORS.boxes()[prior], colour, "--", 1.5)
        axes.plot(*centre_and_size(BOXES[box])[0], "o", color=colour)
    legend = {"fits better, keeps the prior": (BLUE, "--"), "takes its next-best anchor": (ORANGE, "--")}
    panel(axes, "Two boxes want one prior", {"true boxes": ("black", "-"), **legend})


def extras(axes: Axes) -> None:
    priors, _ = positives_of(BOXES[:1], extra_iou=0.5)
    for prior in priors:
        colour = BLUE if prior == positives_of(BOXES[:1])[0] else GREEN
        outline(axes, PRIORS.boxes()[prior], colour, "--", 1.5)
        axes.add_patch(Rectangle(PRIORS.centres[prior] - STRIDE / 2, STRIDE, STRIDE, color=colour, alpha=0.25, lw=0))
    outline(axes, BOXES[0], "black")
    axes.plot(*centre_and_size(BOXES[0])[0], "ko")
    legend = {"reserved, in the centre's cell": (BLUE, "--"), "good fits in the nearest cells": (GREEN, "--")}
    panel(axes, "Extra positives", {"true box": ("black", "-"), **legend})


def ignored(axes: Axes) -> None:
    """Made-up predictions: each prior moves part of the way to the box."""
    torch.manual_seed(0)
    box, anchors = BOXES[:1], PRIORS.boxes()
    predicted = anchors.lerp(box, pairwise_iou(anchors, box) * 0.9) + 2 * torch.randn_like(anchors)
    mask = ignore_mask(predicted[None], box[None], box[None, :0], IGNORE_IOU)[0]
    [positive], _ = positives_of(box)
    for prior in [*range(1, len(anchors), 18), *mask.nonzero()[:, 0].tolist()]:
        outline(axes, predicted[prior], ORANGE if mask[prior] else GREY, width=1)
    outline(axes, predicted[positive], BLUE)
    outline(axes, box[0], "black")
    legend = {"positive": (BLUE, "-"), f"ignored: IoU at least {IGNORE_IOU}": (ORANGE, "-")}
    panel(axes, "The ignore mask", {**legend, "background (a sample)": (GREY, "-")})


if __name__ == "__main__":
    figure = Figure(figsize=(11.5, 4.3))
    for draw, axes in zip((contest, extras, ignored), figure.subplots(1, 3, gridspec_kw={"wspace": 0.08}), strict=True):
        draw(axes)
    figure.savefig(Path(__file__).with_name("method.png"), dpi=100, bbox_inches="tight")
