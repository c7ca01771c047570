"""ImageNet backbones and weights from timm, which is imported only when a model needs it."""

import logging
from collections.abc import Sequence
from functools import cache
from typing import Any, cast

import torch
from torch import Tensor, nn

from detector.errors import UserError, nearest
from detector.model.layers import Feature
from detector.model.spec import GRID, Colour
from detector.model.transformers import OPTIONS, TransformerBackbone, is_transformer, transformer_features

DARKNET53_WEIGHTS = "darknet53.c2ns_in1k"
STRIDES = (8, 16, 32)
TRIAL_SHAPES = ((2 * GRID, 3 * GRID), (5 * GRID, 4 * GRID))  # heights and widths, with odd and even numbers of cells
ADVICE = "Choose a convolutional backbone, such as resnet50 or convnext_tiny, or a plain ViT."


def create_backbone(name: str, features: Sequence[Feature]) -> nn.Module:
    """Build a module with random weights that maps [B, 3, H, W] images to the list of `features`.

    It downloads nothing. Under `torch.device("meta")`, the module is whole once its state dict has been assigned.
    """
    if is_transformer(name):
        return TransformerBackbone(_create(name, **OPTIONS), features)
    options = {"features_only": True, "out_indices": tuple(feature.index for feature in features)}
    if torch.get_default_device().type != "meta":
        return _create(name, **options)
    try:
        backbone = _create(name, **options)
        if not _has_unsaved_tensors(backbone):
            return backbone
    except UserError:
        pass  # some constructors compute with their tensors' values, which the meta device does not have
    with torch.device("cpu"):
        return _create(name, **options)


def describe_backbone(name: str) -> list[Feature]:
    """Return the backbone's last feature map at each of the strides 8, 16 and 32, or a ViT's features.

    Raises:
        UserError: if the backbone has no such maps, or cannot make them for images of any shape.
    """
    return list(_usable_features(name))


@cache
def gets_gradient(name: str, features: tuple[Feature, ...]) -> dict[str, bool]:
    """Return, by the name of each of a backbone's parameters, whether any of `features` depends on it."""
    with torch.inference_mode(False), torch.enable_grad(), torch.random.fork_rng(devices=[]):
        backbone = _trial_backbone(name, features).train()
        torch.stack([x.sum() for x in backbone(trial_images(count=2))]).sum().backward()
    return {key: parameter.grad is not None for key, parameter in backbone.named_parameters()}


def trial_images(shape: tuple[int, int] = TRIAL_SHAPES[0], count: int = 1) -> Tensor:
    """Return [count, 3, height, width] noise on the CPU. It is always the same, and draws on no global seed."""
    return torch.randn(count, 3, *shape, generator=torch.Generator().manual_seed(0), device="cpu")


def normalisation(name: str) -> tuple[Colour, Colour]:
    """Return the mean and the standard deviation, of RGB in 0 to 1, with which the named weights were trained."""
    import timm

    settings = timm.get_pretrained_cfg(name)
    assert settings is not None
    return cast(Colour, settings.mean), cast(Colour, settings.std)


def imagenet_weights(name: str, features_only: bool) -> dict[str, Tensor]:
    """Download the state dict of a backbone, or read it from Hugging Face's cache."""
    for library in ("timm", "huggingface_hub"):  # they report the dropped classifier, and suggest a login
        logging.getLogger(library).setLevel(logging.ERROR)
    try:
        if is_transformer(name):
            vit = _create(name, pretrained=True, **OPTIONS)
            return TransformerBackbone(vit, transformer_features(vit)).state_dict()
        return _create(name, pretrained=True, features_only=features_only).state_dict()
    except UserError as error:
        cause = error.__cause__ or error
        raise UserError(
            f"The pretrained weights {name} could not be downloaded ({type(cause).__name__}). "
            "Check the connection, or start from random weights with model.pretrained=false."
        ) from error


@cache
def _usable_features(name: str) -> tuple[Feature, ...]:
    if is_transformer(name):
        with torch.device("meta"):
            features = tuple(transformer_features(_create(name, **OPTIONS)))
    else:
        features = _pyramid_features(name)

    backbone = _trial_backbone(name.partition(".")[0], features).eval()
    for height, width in TRIAL_SHAPES:
        try:
            with torch.no_grad():
                shapes = [tuple(x.shape[1:]) for x in backbone(trial_images((height, width)))]
        except Exception as error:  # timm's models object with errors of many types
            raise UserError(f"model.backbone={name} does not take pictures of every size. {ADVICE}") from error
        if shapes != [(x.channels, height // x.stride, width // x.stride) for x in features]:
            raise UserError(
                f"model.backbone={name} does not give channels-first feature maps of exactly 1/8, 1/16 and 1/32 "
                f"of the picture's size. {ADVICE}"
            )
    return features


def _pyramid_features(name: str) -> tuple[Feature, ...]:
    stages = _feature_info(name)
    # A stage's index is what `out_indices` takes. It need not be its place in this list: DLA leaves out its first.
    by_stride = {stage["reduction"]: Feature(stage["index"], stage["num_chs"], stage["reduction"]) for stage in stages}
    if not all(stride in by_stride for stride in STRIDES):
        raise UserError(f"model.backbone={name} has no feature maps at strides 8, 16 and 32. {ADVICE}")
    return tuple(by_stride[stride] for stride in STRIDES)


def _feature_info(name: str) -> list[dict[str, Any]]:
    try:
        with torch.device("meta"):  # a large transformer is refused without its weights being allocated
            backbone: Any = _create(name, features_only=True)
    except UserError:
        with torch.random.fork_rng(devices=[]), torch.device("cpu"):
            backbone = _create(name, features_only=True)
    return [backbone.feature_info[index] | {"index": index} for index in backbone.feature_info.out_indices]


def _trial_backbone(name: str, features: Sequence[Feature]) -> nn.Module:
    """Build a backbone on the CPU, and leave the global random numbers as they were."""
    with torch.random.fork_rng(devices=[]), torch.device("cpu"):
        return create_backbone(name, features)


def _has_unsaved_tensors(module: nn.Module) -> bool:
    """Whether the module holds tensors that are not in its state dict, such as the kernel of a blur."""
    saved = module.state_dict().keys()
    if any(name not in saved for name, _ in module.named_buffers()):
        return True
    return any(isinstance(value, Tensor) for part in module.modules() for value in vars(part).values())


def _create(name: str, **options: Any) -> nn.Module:
    import timm

    # Only names in timm's own registry: "hf-hub:" and "local-dir:" names would let a checkpoint choose what is loaded.
    if ":" in name or not timm.is_model(name):
        close = nearest(name, timm.list_models())
        advice = close if close.startswith("Did") else "timm.list_models() lists them."
        raise UserError(f"timm has no backbone {name}. {advice}")
    try:
        return timm.create_model(name, **options)
    except Exception as error:  # timm's models object with errors of many types
        reason = str(error).partition("\n")[0] or type(error).__name__
        raise UserError(f"timm cannot use {name} as a backbone: {reason}") from error
