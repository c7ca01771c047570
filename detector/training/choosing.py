"""`model=auto`: the rules that choose a backbone, an input size and tiles."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np

from detector.console import say
from detector.data.framing import are_worth_tiling, input_shapes, seen_sizes, too_small
from detector.datasets.records import Dataset, Records
from detector.errors import UserError
from detector.hardware import cores, cpu_has_bf16
from detector.inference.loading import Loading
from detector.media.images import read_image
from detector.model.finetune import ALL_STAGES
from detector.model.spec import GRID, height_and_width
from detector.model.transformers import is_transformer
from detector.settings import preset

AUTO = "auto"
PLAIN, CONVOLUTIONAL, VIT = "resnet18", "resnet18_aligned", "dinov2_small"
VIT_OBJECT = 32  # pixels: the side of a typical object that a ViT needs, which is two of its patches
WANTED_OBJECT = {CONVOLUTIONAL: 32, VIT: 48}  # the input grows until a typical object has this side
LARGEST_SIZE = {CONVOLUTIONAL: 448, VIT: 384}  # on a CPU, where larger inputs leave too few steps
GPU_SIZE, LARGEST_GPU_SIZE = 448, 640
GPU_WIDTH = 128  # of the neck behind a ViT
LONG_RUN_MINUTES, LONG_RUN_SECONDS_AN_IMAGE = 5, 1  # a run with both has steps to spare for a larger input
VIT_CORE_SECONDS = 0.16  # for a picture at its own size, in fp32
VARIED_SCENES = 0.06  # see `scene_variety`. Photos from one microscope have 0.02, and everyday photos over 0.1
MANY_BOXES = 1000  # of a typical class; a ResNet that trains on so many overtakes a frozen ViT
SCENES_SAMPLED = 32
TILED_FROM = 0.25  # of the boxes being too small to find without tiles


@dataclass(frozen=True)
class Choice:
    """What a run trains.

    Attributes:
        model: Every `model.*` key.
        tile: The side of the tiles, if the rules want pictures to be cut up.
    """

    model: dict[str, Any]
    tile: int | None = None


def completed(model: Mapping[str, Any]) -> dict[str, Any]:
    """Return the `model.*` keys, with those that are open taken from the built-in model of the backbone's kind."""
    is_vit = isinstance(model["backbone"], str) and is_transformer(model["backbone"])
    return _filled(model, VIT if is_vit else PLAIN)


def choose(
    model: Mapping[str, Any],
    dataset: Dataset,
    framing: Loading,
    device_type: str,
    minutes: float | None = None,
    convolutional: bool = False,
) -> Choice:
    """Fill in the `model.*` keys that are left open, and announce the choice. Values that the user gave stay.

    Args:
        model: The keys. The rules apply only if `backbone` is "auto", and is to be pretrained.
        dataset: It has "train" and "val" splits.
        framing: The size and the tiles that the user asked for, if any.
        device_type: "cpu", "cuda" or "mps".
        minutes: The time allowed, if it is limited.
        convolutional: Whether other settings rule a ViT out, as for a teacher's student.
    """
    train = dataset.splits["train"]
    if model["backbone"] != AUTO or model["pretrained"] is not True or train.ignore.all():
        return Choice(completed(model))
    on_gpu, asked_size = device_type == "cuda", framing.size or model["size"]
    tile = _tile(train, asked_size or _largest_size(CONVOLUTIONAL, on_gpu)) if framing.tile is None else None
    seen_tile = tile or framing.tile
    typical_object = float(np.median(np.sqrt(input_shapes(train, (1, 1), seen_tile).prod(axis=1))))  # of the long side

    vit_size = max(height_and_width(asked_size or preset("model", VIT)["size"]))
    if convolutional:
        name, reason = CONVOLUTIONAL, "to suit the other settings"
    elif on_gpu:
        name, reason = VIT, "for a GPU"
    elif typical_object * vit_size < VIT_OBJECT:
        name, reason = CONVOLUTIONAL, "for small objects"
    elif minutes and _vit_seconds(len(dataset.splits["val"])) > 60 * minutes / 2:
        name, reason = CONVOLUTIONAL, "as a ViT would spend most of the time validating"
    elif boxes_per_class(train) >= MANY_BOXES:
        name, reason = CONVOLUTIONAL, "for classes with many boxes"
    elif scene_variety(train) < VARIED_SCENES:
        name, reason = CONVOLUTIONAL, "for scenes that look alike"
    else:
        name, reason = VIT, "for large objects in varied scenes"

    native = float(np.median(seen_sizes(train, seen_tile).max(axis=1)))
    is_long = (minutes or 0) >= max(LONG_RUN_MINUTES, LONG_RUN_SECONDS_AN_IMAGE * len(train) / 60)
    size = _size(name, typical_object, native, on_gpu, is_long)
    choices = [f"model={name}", *([] if asked_size else [f"size={size}"]), *([f"tile={tile}"] if tile else [])]
    say(f"Chose {' '.join(choices)} {reason}. Give any of these keys to choose otherwise.")
    chosen = {"size": size} | ({"width": GPU_WIDTH} if on_gpu and name == VIT else {})
    keys = _filled(model, name) | {key: value for key, value in chosen.items() if model[key] is None}
    return Choice(keys, tile)


def trains_backbone(freeze: int | None, optim: Mapping[str, Any]) -> bool:
    """Return whether the user has set how the backbone trains. Values for a ResNet would spoil a ViT, or stall it."""
    return freeze not in (None, ALL_STAGES) or optim.get("backbone_share") is not None


def scene_variety(records: Records) -> float:
    """Return how far a picture's coarse colours typically lie from those of the median picture, from 0 to 1."""
    thumbnails = []
    for index in np.unique(np.linspace(0, len(records) - 1, SCENES_SAMPLED).astype(int)):
        try:
            image, _ = read_image(records.paths[index], 2 * GRID)
        except UserError:
            continue  # training reports it
        thumbnails.append(cv2.resize(image, (4, 4), interpolation=cv2.INTER_AREA) / 255)
    return float(np.median(np.abs(thumbnails - np.median(thumbnails, axis=0)))) if thumbnails else 0.0


def boxes_per_class(records: Records) -> float:
    """Return the number of boxes that the median class has."""
    _, counts = np.unique(records.labels[~records.ignore], return_counts=True)
    return float(np.median(counts)) if len(counts) else 0.0


def _vit_seconds(images: int) -> float:
    """Return roughly how long this machine's CPU takes to run the ViT on so many images."""
    return images * VIT_CORE_SECONDS / cores() / (2 if cpu_has_bf16() else 1)


def _filled(model: Mapping[str, Any], name: str) -> dict[str, Any]:
    values = preset("model", name)
    return {key: values.get(key) if value in (None, AUTO) else value for key, value in model.items()}


def _largest_size(name: str, on_gpu: bool) -> int:
    return LARGEST_GPU_SIZE if on_gpu else LARGEST_SIZE[name]


def _size(name: str, typical_object: float, native: float, on_gpu: bool, is_long: bool) -> int:
    """Return the model's own size, raised for a GPU, a long run or small objects, but not past the pictures' own."""
    own = preset("model", name)["size"]
    usual = GPU_SIZE if on_gpu else own + 2 * GRID if is_long else own
    wanted = min(max(usual, WANTED_OBJECT[name] / typical_object), _largest_size(name, on_gpu), native)
    return max(GRID * round(wanted / GRID), own)


def _tile(train: Records, size: int | tuple[int, int]) -> int | None:
    """Return the largest tile at which most objects can be found, or None if whole pictures serve."""
    sides = height_and_width(size)
    tiles = [factor * max(sides) for factor in (4, 3, 2, 1) if are_worth_tiling(train, factor * max(sides))]
    for tile in (None, *tiles):
        if too_small(input_shapes(train, sides, tile)).mean() < TILED_FROM:
            return tile
    return min(tiles, default=None)
