"""The network that a new run starts from."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from detector.boxes.anchors import fit_anchors
from detector.console import say
from detector.data.framing import input_shapes, suggest_tiles
from detector.datasets.records import Dataset
from detector.errors import UserError
from detector.inference.loading import Loading
from detector.model.architectures import ModelConfig, describe
from detector.model.finetune import class_changes, with_classes
from detector.model.network import Network
from detector.model.pretrained import start_backbone
from detector.model.spec import height_and_width
from detector.settings import checked, preset

ANCHORS_PER_SCALE = 3
File = str | Path | None


def model_config(model: str | Mapping[str, Any]) -> ModelConfig:
    """Return the settings of a model from conf/model/, or those of the default model with some keys changed."""
    keys = preset("model", model) if isinstance(model, str) else preset("model", "resnet18") | dict(model)
    return checked(ModelConfig, keys, "model")


def starting_network(
    dataset: Dataset, model: ModelConfig, framing: Loading, weights: File, cfg: File, names: File
) -> Network:
    """Load `weights` and give them the data set's classes, or else build `model` with anchors that fit its boxes."""
    train = dataset.splits["train"]
    if train.ignore.all():
        raise UserError("The training images have no boxes. `detector inspect` shows what was read.")
    if weights:
        trained = checked(Loading, {"weights": weights, "cfg": cfg, "names": names}).network()
        say(f"Fine-tuning {weights}. {class_changes(trained.spec.classes, dataset.classes)}")
        network = with_classes(trained, dataset.classes)
    else:
        size = framing.size or model.size
        sides = height_and_width(size)
        shapes = input_shapes(train, sides, framing.tile, letterbox=framing.letterbox is not False) / max(sides)
        anchors = model.anchors or fit_anchors(shapes, ANCHORS_PER_SCALE * len(model.strides)).tolist()
        network = Network(describe(model, dataset.classes, size, anchors))
        say(start_backbone(network, model))
    network.spec = framing.adjusted(network.spec)
    suggest_tiles(network.spec, train)
    return network
