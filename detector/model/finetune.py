"""Carrying a trained network over to new data: other classes, and frozen stages."""

import math
from collections.abc import Sequence

import torch
from msgspec.structs import replace
from torch import Tensor, nn

from detector.errors import some
from detector.model.layers import IMAGE, Conv, Layer, Shortcut, Upsample, Yolo, output_shapes
from detector.model.network import Network
from detector.model.spec import BOX_VALUES

NEW_CLASS_BIAS = math.log(0.01 / 0.99)  # until it is trained, a new class scores at most 0.01


def with_classes(network: Network, classes: Sequence[str]) -> Network:
    """A copy that detects `classes`. Box and objectness outputs, and those of classes of the same name, are kept."""
    old = network.spec.classes
    added = BOX_VALUES + len(old)  # a row that is appended for new classes to start from
    rows = [*range(BOX_VALUES), *(BOX_VALUES + old.index(name) if name in old else added for name in classes)]

    def chosen(outputs: Tensor, start: float) -> Tensor:
        by_anchor = outputs.unflatten(0, (-1, added))
        return torch.cat([by_anchor, torch.full_like(by_anchor[:, :1], start)], dim=1)[:, rows].flatten(0, 1)

    layers, state = list(network.spec.layers), network.state_dict()
    for head, layer in enumerate(layers[1:]):
        if isinstance(layer, Yolo):
            layers[head] = replace(layers[head], filters=len(layer.scale.anchors) * len(rows))
            for key, start in ((f"blocks.{head}.conv.weight", 0.0), (f"blocks.{head}.conv.bias", NEW_CLASS_BIAS)):
                state[key] = chosen(state[key], start)
    # Training pads pictures in our own way, so the copy will no longer expect Darknet's.
    copy = Network(replace(network.spec, classes=tuple(classes), layers=tuple(layers), centred=False))
    copy.load_state_dict(state)
    return copy.train(network.training)


def class_changes(old: Sequence[str], new: Sequence[str]) -> str:
    """One line that says which classes are kept, added and dropped."""

    def listed(names: list[str]) -> str:
        return f"{len(names)} ({some(names)})" if names else "none"

    kept, added = [name for name in new if name in old], [name for name in new if name not in old]
    dropped = [name for name in old if name not in new]
    return f"Classes kept: {listed(kept)}; added: {listed(added)}; dropped: {listed(dropped)}."


def freeze(network: Network, stages: int) -> None:
    """Stop training the backbone up to and including stride `2**stages`: 0 is none of it, and 5 is all of it."""
    if stages == 0:
        return
    if network.backbone is not None:
        _freeze_timm(network.backbone, 2**stages)
        return
    layers = network.spec.layers
    for block, shape in zip(network.blocks, output_shapes(layers[: _backbone_length(layers)]), strict=False):
        if shape.stride <= 2**stages:
            block.requires_grad_(False)


def _freeze_timm(backbone: nn.Module, stride: int) -> None:
    """timm names the module that ends each stride, and declares modules in the order in which they run."""
    ends = [stage["module"] for stage in getattr(backbone, "feature_info").info if stage["reduction"] <= stride]  # noqa: B009
    for name, module in backbone.named_modules() if ends else ():
        is_last = name.replace(".", "_") == ends[-1].replace(".", "_")  # timm flattens `stages.0` to `stages_0`
        for parameter in module.parameters(recurse=is_last):
            parameter.requires_grad_(False)
        if is_last:
            return


def _backbone_length(layers: Sequence[Layer]) -> int:
    """A list of layers does not say where its neck starts, so look at the coarsest stride before the first output.

    The backbone ends with its last residual block there, or if it has none, before the first convolution that narrows.
    """
    end = next(n - isinstance(layer, Yolo) for n, layer in enumerate(layers) if isinstance(layer, Yolo | Upsample))
    inputs = [IMAGE, *output_shapes(layers[:end])]
    coarsest = [(n, layers[n]) for n in range(end) if inputs[n].stride == inputs[end].stride]
    if residual := [n for n, layer in coarsest if isinstance(layer, Shortcut)]:
        return residual[-1] + 1
    return next((n for n, layer in coarsest if isinstance(layer, Conv) and layer.filters < inputs[n].channels), end)
