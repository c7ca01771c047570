"""Makes a frozen ViT cheap to train behind on a CPU: it runs in int8, and only once for a batch that is repeated."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from hashlib import sha1

import torch
from torch import Tensor

from detector.model.network import Network
from detector.model.spec import ModelSpec
from detector.model.transformers import PATCH, TransformerBackbone

CACHE_BYTES = 2**29
STORED_TYPE = torch.float16  # the features are normalised, so they are far from its limits

Backbone = Callable[[Tensor], list[Tensor]]


def has_frozen_vit_on_cpu(network: Network, device: torch.device) -> bool:
    """Return whether the shortcuts apply: `device` is a CPU, and the backbone is a ViT of which nothing is trained."""
    backbone = network.backbone
    if device.type != "cpu" or not isinstance(backbone, TransformerBackbone):
        return False
    return not any(parameter.requires_grad for parameter in backbone.parameters())


def images_cached(spec: ModelSpec, pixels: int) -> int:
    """Return how many images of so many pixels the cache holds the features of."""
    channels = sum(feature.channels for feature in spec.features if feature.stride == PATCH)
    return CACHE_BYTES * PATCH**2 // (STORED_TYPE.itemsize * max(channels, 1) * pixels)


class FeatureCache:
    """Is called like a frozen `TransformerBackbone`, and remembers its answers for the latest batches.

    A batch is recognised by its pixels, and its features are rounded even when they are new. So what the cache
    happens to hold changes only the speed, and a resumed run equals an unbroken one.

    Args:
        backbone: Computes the features.
        budget: The most bytes to keep. The oldest batch makes way first.
    """

    def __init__(self, backbone: Backbone, budget: int) -> None:
        self.backbone, self.budget = backbone, budget
        self.maps: dict[tuple[torch.Size, bytes], Tensor] = {}
        self.bytes_used = 0

    def __call__(self, images: Tensor) -> list[Tensor]:
        pixels = images.permute(0, 2, 3, 1).contiguous()  # for channels-last images, this copies nothing
        key = images.shape, sha1(pixels.numpy().data, usedforsecurity=False).digest()
        maps = self.maps.get(key)
        if maps is None:
            _, *new = self.backbone(images)
            maps = self.maps[key] = torch.stack([x.permute(0, 2, 3, 1).to(STORED_TYPE) for x in new])
            self.bytes_used += maps.nbytes
            while self.bytes_used > self.budget:
                self.bytes_used -= self.maps.pop(next(iter(self.maps))).nbytes
        return [images, *maps.float().permute(0, 1, 4, 2, 3)]

    def __deepcopy__(self, memo: object) -> "FeatureCache":
        """Let a copy of the network share the cache, instead of doubling its memory."""
        return self


@contextmanager
def cheap_frozen_vit(network: Network, int8: bool, cached: bool) -> Iterator[None]:
    """Within this context, run the network's frozen ViT in `int8`, and keep its features if `cached` is set."""
    from detector.inference.runtimes.graph.operators import UnknownOperationError
    from detector.inference.runtimes.int8_transformer import Int8Transformer

    backbone = network.backbone
    assert isinstance(backbone, TransformerBackbone)
    forward: Backbone = backbone.forward
    if int8:
        with suppress(UnknownOperationError):  # a ViT with unusual blocks stays in PyTorch
            forward = Int8Transformer(backbone)
    vars(backbone)["forward"] = FeatureCache(forward, CACHE_BYTES) if cached else forward
    try:
        yield
    finally:
        del backbone.forward
