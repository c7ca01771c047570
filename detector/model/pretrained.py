"""The weights that a new model's backbone starts from."""

from pathlib import Path

from torch import Tensor

from detector.errors import UserError
from detector.model.architectures import ModelConfig
from detector.model.darknet_files import load_leading_layers
from detector.model.network import Network
from detector.model.timm_backbones import imagenet_weights


def start_backbone(network: Network, config: ModelConfig) -> str:
    """Load the weights that `config.pretrained` asks for into a network that was built from `config`.

    Returns:
        A sentence that tells the user which weights those were.
    """
    if isinstance(config.pretrained, str):
        if network.backbone is not None:
            raise UserError(
                f"model.pretrained={config.pretrained} names a Darknet file, which cannot start {config.backbone}. "
                "Use model=yolov3, yolov3_spp or yolov3_tiny with it, or model.pretrained=true."
            )
        count = load_leading_layers(network, Path(config.pretrained).expanduser())
        return f"The first {count} convolutions start from {config.pretrained}."
    if (name := config.hub_weights) is None:
        return "The whole network starts from random weights (model.pretrained=false)."
    state = imagenet_weights(name, features_only=network.backbone is not None)
    if network.backbone is None:
        _load_darknet53(network, state)
    else:
        # A backbone that ends at stride 32 has no use for the weights of any later stage.
        network.backbone.load_state_dict({key: state[key] for key in network.backbone.state_dict()})
    return f"The backbone starts from the pretrained weights {name}."


def _load_darknet53(network: Network, state: dict[str, Tensor]) -> None:
    """timm's Darknet-53 has the same tensors in the same order, under other names. Its classifier follows them."""
    tensors = [tensor for key, tensor in state.items() if not key.startswith("head.")]
    network.blocks.load_state_dict(dict(zip(network.blocks.state_dict(), tensors, strict=False)), strict=False)
