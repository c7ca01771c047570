"""The network that a new run starts from, and the defaults that depend on it."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from detector.boxes.anchors import fit_anchors
from detector.console import say
from detector.data.framing import input_shapes, suggest_tiles
from detector.datasets.records import Dataset
from detector.errors import UserError
from detector.inference.loading import Loading
from detector.model.architectures import ModelConfig, describe
from detector.model.finetune import ALL_STAGES, class_changes, with_classes
from detector.model.network import Network
from detector.model.pretrained import start_backbone
from detector.model.spec import height_and_width
from detector.model.transformers import is_transformer
from detector.settings import checked, preset
from detector.training.choosing import AUTO, choose, completed

ANCHORS_PER_SCALE = 3
File = str | Path | None


@dataclass(frozen=True)
class Start:
    """What the defaults of `freeze` and of the `optim.*` keys depend on."""

    neck_width: int = 64
    pretrained: bool = False
    fine_tuning: bool = False  # the neck is trained already too
    is_vit: bool = False

    @classmethod
    def of(cls, model: ModelConfig, backbone: str | None, fine_tuning: bool) -> Self:
        """Describe a run of `model`, or of trained weights in its place. `backbone` is the timm name in use, if any."""
        is_vit = backbone is not None and is_transformer(backbone)
        return cls(model.width, fine_tuning or bool(model.pretrained), fine_tuning, is_vit)

    def optim(self) -> dict[str, float]:
        """Return the values of the `optim.*` keys whose default is null."""
        # A trained neck has something to lose.
        lr = 2e-3 if self.fine_tuning else 1.2e-2 * min(64 / self.neck_width, 1) ** 0.5
        if not self.pretrained:
            return {"lr": lr, "backbone_share": 0.2, "thaw_steps": 0}
        return {"lr": lr, "backbone_share": 0.012 if self.is_vit else 0.05, "thaw_steps": 400}

    def freeze(self, device_type: str) -> int:
        """Return the default of `freeze`."""
        if not self.pretrained:
            return 0
        if self.is_vit:  # its features are good as they are, and only a GPU can afford its backward pass
            return 0 if device_type == "cuda" else ALL_STAGES
        return 2  # the first two stages cost a third of a step, and ImageNet taught them well

    def completed(self, optim: Mapping[str, Any] | None, freeze: int | None, device_type: str) -> dict[str, Any]:
        """Return a `DetectorModule`'s `optim` and `freeze`, with the defaults for whatever is left out."""
        freeze = self.freeze(device_type) if freeze is None else freeze
        return {"optim": self.optim() | dict(optim or {}), "freeze": freeze}


def model_config(
    model: str | Mapping[str, Any],
    dataset: Dataset,
    framing: Loading,
    device_type: str,
    is_new: bool,
    convolutional: bool,
) -> tuple[ModelConfig, Loading]:
    """Return the settings of a model from conf/model/, or of `model=auto` with some keys given, and its framing.

    `is_new` is False where trained weights take the model's place. The other arguments are those of `choose`.
    """
    keys = preset("model", model) if isinstance(model, str) else preset("model", AUTO) | dict(model)
    if not is_new:
        return checked(ModelConfig, completed(keys), "model"), framing
    choice = choose(keys, dataset, framing, device_type, convolutional=convolutional)
    return checked(ModelConfig, choice.model, "model"), replace(framing, tile=choice.tile or framing.tile)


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
