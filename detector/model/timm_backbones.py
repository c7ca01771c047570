"""ImageNet backbones and weights from timm, which is imported only when a model needs it."""

import logging
from collections.abc import Sequence
from typing import cast

import torch
from torch import Tensor, nn

from detector.errors import UserError, nearest
from detector.model.layers import Feature
from detector.model.spec import Colour

DARKNET53_WEIGHTS = "darknet53.c2ns_in1k"
STRIDES = (8, 16, 32)


def create_backbone(name: str, features: Sequence[Feature]) -> nn.Module:
    """A module with random weights, from an image to the list of `features`. It downloads nothing."""
    return _create(name, features_only=True, out_indices=tuple(feature.index for feature in features))


def describe_backbone(name: str) -> list[Feature]:
    """The last feature map at each of the neck's strides."""
    with torch.device("meta"):
        stages = getattr(_create(name, features_only=True), "feature_info").get_dicts()  # noqa: B009
    found = {stage["reduction"]: Feature(n, stage["num_chs"], stage["reduction"]) for n, stage in enumerate(stages)}
    if not found.keys() >= {*STRIDES}:
        raise UserError(f"model.backbone={name} has no feature maps at strides 8, 16 and 32. Try a convolutional one.")
    return [found[stride] for stride in STRIDES]


def normalisation(name: str) -> tuple[Colour, Colour]:
    import timm

    settings = timm.get_pretrained_cfg(name)
    assert settings is not None
    return cast(Colour, settings.mean), cast(Colour, settings.std)


def imagenet_weights(name: str, features_only: bool) -> dict[str, Tensor]:
    """Download, or read from Hugging Face's cache, the state of a backbone."""
    for library in ("timm", "huggingface_hub"):  # they report the dropped classifier, and suggest a login
        logging.getLogger(library).setLevel(logging.ERROR)
    try:
        return _create(name, pretrained=True, features_only=features_only).state_dict()
    except (OSError, RuntimeError, UserError) as error:
        raise UserError(
            f"The ImageNet weights {name} could not be downloaded ({type(error).__name__}). "
            "Check the connection, or start from random weights with model.pretrained=false."
        ) from error


def _create(name: str, **options: object) -> nn.Module:
    import timm

    # Only names in timm's own registry: "hf-hub:" and "local-dir:" names would let a checkpoint choose what is loaded.
    if ":" in name or not timm.is_model(name):
        close = nearest(name, timm.list_models())
        advice = close if close.startswith("Did") else "timm.list_models() lists them."
        raise UserError(f"timm has no backbone {name}. {advice}")
    try:
        return timm.create_model(name, **options)  # type: ignore[arg-type]
    except RuntimeError as error:
        raise UserError(f"timm cannot use {name} as a backbone: {error}") from error
