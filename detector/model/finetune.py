"""Carrying a trained network over to new data: changing its classes, and freezing stages of its backbone."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from msgspec.structs import replace
from torch import nn

from detector.errors import some
from detector.model.layers import (
    IMAGE,
    Conv,
    Feature,
    Layer,
    Shortcut,
    Upsample,
    Yolo,
    output_convolutions,
    output_shapes,
)
from detector.model.network import Network
from detector.model.spec import BOX_VALUES
from detector.model.timm_backbones import gets_gradient
from detector.model.transformers import TransformerBackbone

ALL_STAGES = 5  # of a backbone, each of which halves the resolution
NEW_CLASS_BIAS = math.log(0.01 / 0.99)  # until it is trained, a new class scores at most 0.01


def with_classes(network: Network, classes: Sequence[str]) -> Network:
    """Return a copy of `network` that detects `classes`.

    The box and objectness outputs are kept, and so are the outputs of the classes whose names stay.
    """
    old = network.spec.classes
    layers, state = list(network.spec.layers), network.state_dict()
    for index, output in output_convolutions(layers).items():
        if output == "boxes":
            continue
        box_rows = BOX_VALUES if output == "all" else 0
        new_row = box_rows + len(old)  # the index of a row that is appended for the new classes to start from
        rows = [*range(box_rows), *(box_rows + old.index(name) if name in old else new_row for name in classes)]
        for key, start_value in (("weight", 0.0), ("bias", 0.0 if output == "probe" else NEW_CLASS_BIAS)):
            by_anchor = state[name := f"blocks.{index}.conv.{key}"].unflatten(0, (-1, new_row))
            extended = torch.cat([by_anchor, torch.full_like(by_anchor[:, :1], start_value)], dim=1)
            state[name] = extended[:, rows].flatten(0, 1)
        layers[index] = replace(layers[index], filters=len(state[name]))
    # Training pads pictures in our own way, so the copy will no longer expect Darknet's.
    copy = Network(replace(network.spec, classes=tuple(classes), layers=tuple(layers), centred=False))
    copy.load_state_dict(state)
    return copy.train(network.training)


def class_changes(old: Sequence[str], new: Sequence[str]) -> str:
    """Return one line that says which classes are kept, added and dropped."""

    def listed(names: list[str]) -> str:
        return f"{len(names)} ({some(names)})" if names else "none"

    kept = [name for name in new if name in old]
    added = [name for name in new if name not in old]
    dropped = [name for name in old if name not in new]
    return f"Classes kept: {listed(kept)}; added: {listed(added)}; dropped: {listed(dropped)}."


def freeze(network: Network, stages: int) -> None:
    """Set `requires_grad=False` on the backbone up to and including stride `2**stages`.

    The same is always done to a timm backbone's parameters that no output depends on, because
    DistributedDataParallel rejects a trainable parameter that gets no gradient.

    Args:
        network: is changed in place.
        stages: 0 freezes no stage, and 5 freezes the whole backbone. A ViT's stage is a fifth of its blocks.
    """
    if isinstance(network.backbone, TransformerBackbone):
        network.backbone.freeze(stages / ALL_STAGES)
        return
    if network.spec.backbone:
        _freeze_timm(network.backbone, network.spec.backbone, network.spec.features, stages)
        return
    if stages == 0:
        return
    layers = network.spec.layers
    for block, shape in zip(network.blocks, output_shapes(layers[: _backbone_length(layers)]), strict=False):
        if shape.stride <= 2**stages:
            block.requires_grad_(False)


def _freeze_timm(backbone: Any, name: str, features: tuple[Feature, ...], stages: int) -> None:
    if stages == ALL_STAGES:
        backbone.requires_grad_(False)
        return
    frozen = {key for key, used in gets_gradient(name, features).items() if not used}
    ends = backbone.feature_info.info  # for each stage, its stride and the name of its last module
    chosen = [index for index, end in enumerate(ends) if end["reduction"] <= 2**stages]
    if stages and chosen:
        frozen |= _stage_parameters(backbone, name, chosen[-1])
    for key, parameter in backbone.named_parameters():
        if key in frozen:
            parameter.requires_grad_(False)


def _stage_parameters(backbone: Any, name: str, index: int) -> set[str]:
    """Return the names of the parameters up to the end of the stage at `index` in the backbone's `feature_info`."""
    end, *later = backbone.feature_info.info[index:]
    declared = _parameters_up_to(backbone, end["module"])
    if declared:
        return declared
    # timm's name for the stage is that of no module, so take what the stage's output depends on.
    feature = Feature(index, end["num_chs"], end["reduction"])
    needed = {key for key, used in gets_gradient(name, (feature,)).items() if used}
    # In HRNet, a fine map also depends on the later stages, which must go on learning.
    next_stage = next(filter(None, (_parameters_up_to(backbone, stage["module"]) for stage in later)), needed)
    return needed & next_stage


def _parameters_up_to(backbone: nn.Module, last: str) -> set[str]:
    """Return the names of the parameters up to the end of the module `last`, or none if there is no such module.

    timm declares its modules in the order in which they run.
    """
    names: set[str] = set()
    for name, module in backbone.named_modules():
        is_last = name != "" and name.replace(".", "_") == last.replace(".", "_")  # `stages.0` may be `stages_0`
        names.update(key for key, _ in module.named_parameters(name, recurse=is_last))
        if is_last:
            return names
    return set()


def _backbone_length(layers: Sequence[Layer]) -> int:
    """Find where the neck starts, which a list of layers does not say.

    Among the layers at the coarsest stride, the backbone ends with the last residual block. If there is none, it ends
    before the first convolution that has fewer output channels than input channels.
    """
    end = next(n for n, layer in enumerate(layers) if isinstance(layer, Yolo | Upsample))
    if isinstance(layers[end], Yolo):
        end -= 1  # the convolution that makes the predictions is never part of the backbone
    inputs = [IMAGE, *output_shapes(layers[:end])]
    coarsest = [(n, layers[n]) for n in range(end) if inputs[n].stride == inputs[end].stride]
    shortcuts = [n for n, layer in coarsest if isinstance(layer, Shortcut)]
    if shortcuts:
        return shortcuts[-1] + 1
    narrowing = [n for n, layer in coarsest if isinstance(layer, Conv) and layer.filters < inputs[n].channels]
    return narrowing[0] if narrowing else end
