"""Plain vision transformers (ViTs) from timm as backbones.

A ViT has one resolution throughout. The backbone gives the outputs of three of its blocks, all at stride 16, and the
image itself. `LayerList.pyramid` learns the neck's three strides from those.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from detector.model.layers import Feature

PATCH = 16  # pixels; timm resamples the weights of other patch sizes, so tokens line up with the neck's cells
POSITIONS = 20  # rows and columns of the position embedding, which is resized to each input
OPTIONS = {"patch_size": PATCH, "img_size": PATCH * POSITIONS, "num_classes": 0, "global_pool": ""}
IMAGE_FEATURE = Feature(index=-1, channels=3, stride=1)
TAPS = (1 / 2, 5 / 6, 1)  # the blocks whose outputs the neck reads, as fractions of the depth


def is_transformer(name: str) -> bool:
    """Return whether a timm name is that of a plain ViT."""
    import timm

    return timm.models.is_model_in_modules(name.partition(".")[0], ["vision_transformer"])


def transformer_features(vit: Any) -> list[Feature]:
    """Return the features of a timm ViT: the image, and the blocks at `TAPS`."""
    blocks = sorted({max(round(len(vit.blocks) * tap) - 1, 0) for tap in TAPS})
    return [IMAGE_FEATURE, *(Feature(block, vit.embed_dim, PATCH) for block in blocks)]


class TransformerBackbone(nn.Module):
    """Maps [B, 3, H, W] images of any size to the list of `features`, each [B, channels, rows, columns].

    Args:
        vit: timm's model, made with `OPTIONS`.
        features: `IMAGE_FEATURE`, and then the blocks whose outputs are wanted, in rising order.
    """

    def __init__(self, vit: Any, features: Sequence[Feature]) -> None:
        super().__init__()
        self.taps = [feature.index for feature in features[1:]]
        self.patches, self.pos_embed = vit.patch_embed.proj, vit.pos_embed
        self.cls_token, self.reg_token = vit.cls_token, vit.reg_token
        self.norm_pre, self.blocks, self.norm = vit.norm_pre, vit.blocks[: self.taps[-1] + 1], vit.norm

    def forward(self, images: Tensor) -> list[Tensor]:
        # inference/runtimes/graph/transformer.py writes the same steps in ONNX.
        patches = self.patches(images)
        batch, _, rows, columns = patches.shape
        x = (patches + self.positions(rows, columns)).flatten(2).mT
        if (prefix := self.prefix()) is not None:
            x = torch.cat([prefix.expand(batch, -1, -1), x], dim=1)

        x, maps = self.norm_pre(x), [images]
        for index, block in enumerate(self.blocks):
            x = block(x)
            if index in self.taps:
                tokens = self.norm(x[:, x.shape[1] - rows * columns :])
                maps.append(tokens.reshape(batch, rows, columns, -1).permute(0, 3, 1, 2))
        return maps

    def positions(self, rows: int, columns: int) -> Tensor:
        """Return the [1, channels, rows, columns] position embedding of the patches."""
        # The embedding's last entries are those of the patches. Any before them belong to the class token.
        of_patches = self.pos_embed[:, -(POSITIONS**2) :]
        return F.interpolate(of_patches.mT.unflatten(2, (POSITIONS, POSITIONS)), (rows, columns), mode="bilinear")

    def prefix(self) -> Tensor | None:
        """Return the [1, tokens, channels] class and register tokens, which come before the patches, if any."""
        tokens = [token for token in (self.cls_token, self.reg_token) if token is not None]
        if not tokens:
            return None
        prefix, positions = torch.cat(tokens, dim=1), self.pos_embed[:, : -(POSITIONS**2)]
        return prefix + positions if positions.shape[1] else prefix

    def depths(self) -> dict[Tensor, int]:
        """Return, for each parameter, the number of blocks that come after it."""
        depths: dict[Tensor, int] = dict.fromkeys(self.parameters(), len(self.blocks))  # the embeddings keep this
        for depth, block in enumerate(reversed(self.blocks)):
            depths |= dict.fromkeys(block.parameters(), depth)
        return depths | dict.fromkeys(self.norm.parameters(), 0)

    def freeze(self, fraction: float) -> None:
        """Stop training the embeddings, and this fraction of the blocks, from the first on."""
        trained = nn.ModuleList([self.blocks[round(fraction * len(self.blocks)) :], self.norm])
        kept = set(trained.parameters()) if fraction < 1 else set()
        for parameter in self.parameters() if fraction > 0 else ():
            if parameter not in kept:
                parameter.requires_grad_(False)
