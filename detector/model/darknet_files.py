"""Reading and writing a model as Darknet's `.weights`, `.cfg` and `.names` files."""

import struct
from collections.abc import Sequence
from itertools import accumulate
from pathlib import Path

import numpy as np
import torch
from msgspec.structs import replace
from torch import Tensor, nn

from detector.errors import UserError
from detector.files import atomic
from detector.model.darknet_cfg import format_cfg, parse_cfg
from detector.model.layers import IMAGE, Conv, Layer, Route, Shortcut, output_shapes
from detector.model.network import ConvBlock, Network
from detector.model.spec import ModelSpec, not_finite

HEADER = struct.pack("<3iQ", 0, 2, 0, 0)  # major, minor, revision, and the images seen in training
FLOAT = np.dtype("<f4")
MAX_TEXT_BYTES = 2**20


def load_darknet(weights: Path, cfg: Path | None = None, names: Path | None = None) -> Network:
    """Load a trained model, in eval mode.

    Args:
        weights: its .weights file.
        cfg: its .cfg file; by default, the one beside `weights`.
        names: its class names, one a line; by default, the .names file beside either. With none, classes are numbered.
    """
    _, stored = _extent(weights)
    cfg = cfg or weights.with_suffix(".cfg")
    text = _read_text(cfg, "cfg", errors="replace")  # comments come in any encoding
    spec = parse_cfg(text, cfg)
    # The export of a model that was trained here keeps the padding that it was trained with. Any other gets Darknet's.
    spec = replace(spec, centred=text != format_cfg(spec))
    if stored != (needed := sum(_lengths(spec.layers))):
        raise UserError(
            f"{weights} holds {stored:,} values, but {cfg} needs {needed:,}. "
            "Give the file that it was trained with in cfg=, or copy it again if it was cut short."
        )
    beside = (path.with_suffix(".names") for path in (weights, cfg))
    if names := names or next(filter(Path.is_file, beside), None):
        classes = tuple(filter(None, map(str.strip, _read_text(names, "names").splitlines())))
        if len(classes) != len(spec.classes):
            raise UserError(
                f"{names} has {len(classes)} names, but {cfg} has {len(spec.classes)} classes. Check names=."
            )
        spec = replace(spec, classes=classes)
    network = Network(spec)
    load_leading_layers(network, weights)
    return network.eval()


@torch.no_grad()
def load_leading_layers(network: Network, weights: Path) -> int:
    """Fill the network's convolutions in order, as far as the file goes, and return how many were filled."""
    start, stored = _extent(weights)
    ends = list(accumulate(_lengths(network.spec.layers)))
    if stored not in ends:
        raise UserError(
            f"{weights} holds {stored:,} values, which do not end on a layer of this model. "
            "Choose the model= that it was made for, or give a whole trained detector in weights=."
        )
    values = np.fromfile(weights, FLOAT, offset=start)
    if not np.isfinite(values).all():
        raise not_finite(weights)
    blocks = [block for block in network.blocks if isinstance(block, ConvBlock)][: ends.index(stored) + 1]
    tensors = [tensor for block in blocks for tensor in _in_file_order(block)]
    for tensor, part in zip(tensors, torch.from_numpy(values).split([t.numel() for t in tensors]), strict=True):
        tensor.copy_(part.view(tensor.shape))
    return len(blocks)


def save_darknet(network: Network, out: Path) -> None:
    """Write three files that are named like `out`, with the suffixes .weights, .cfg and .names."""
    if network.spec.backbone:
        raise UserError(
            f"Darknet cannot express the timm backbone {network.spec.backbone}. "
            "Use format=onnx, or train model=yolov3, yolov3_spp or yolov3_tiny."
        )
    spec, tensors = _in_darknet_terms(network)
    with atomic(out.with_suffix(".weights")) as file:
        file.write(HEADER)
        for tensor in tensors:
            file.write(tensor.detach().float().cpu().numpy().astype(FLOAT).tobytes())
    for suffix, text in ((".cfg", format_cfg(spec)), (".names", "".join(f"{name}\n" for name in spec.classes))):
        with atomic(out.with_suffix(suffix)) as file:
            file.write(text.encode())


def _in_darknet_terms(network: Network) -> tuple[ModelSpec, list[Tensor]]:
    """Return an equivalent spec and its tensors. Extra layers stand in for what Darknet lacks."""
    spec = network.spec
    layers: list[Layer] = []
    tensors: list[Tensor] = []
    if any(spec.mean) or set(spec.std) != {1}:
        # Folding this into the first convolution would be wrong at the border, which is padded after normalising.
        mean, std = torch.tensor(spec.mean), torch.tensor(spec.std)
        layers.append(Conv(IMAGE.channels, 1, norm=False, activation="linear"))
        tensors += [-mean / std, torch.diag(1 / std)]
    moved: list[int] = []  # each layer's new index
    for layer, block, (channels, _) in zip(spec.layers, network.blocks, output_shapes(spec.layers), strict=True):
        if isinstance(block, ConvBlock):
            layer = replace(layer, norm=isinstance(block.norm, nn.BatchNorm2d))  # it may have been folded away
            tensors += _in_file_order(block)
        elif isinstance(layer, Route):
            layer = replace(layer, sources=tuple(moved[source] for source in layer.sources))
        elif isinstance(layer, Shortcut):
            layer = replace(layer, source=moved[layer.source])
        if isinstance(layer, Conv | Shortcut) and layer.activation == "leaky_0.01":  # apply Darknet's 0.1 twice
            layers += [replace(layer, activation="leaky"), Conv(channels, 1, groups=channels, norm=False)]
            tensors += [torch.zeros(channels), torch.ones(channels)]
        else:
            layers.append(layer)
        moved.append(len(layers) - 1)
    return replace(spec, layers=tuple(layers), mean=(0.0, 0.0, 0.0), std=(1.0, 1.0, 1.0)), tensors


def _in_file_order(block: ConvBlock) -> list[Tensor]:
    conv, norm = block.conv, block.norm
    if isinstance(norm, nn.BatchNorm2d):
        tensors = [norm.bias, norm.weight, norm.running_mean, norm.running_var, conv.weight]
    else:
        tensors = [conv.bias, conv.weight]
    return [tensor for tensor in tensors if tensor is not None]


def _lengths(layers: Sequence[Layer]) -> list[int]:
    """Return how many values each convolution has in the file, without allocating any."""
    return [
        layer.filters * (incoming.channels // layer.groups * layer.size**2 + (4 if layer.norm else 1))
        for layer, incoming in zip(layers, [IMAGE, *output_shapes(layers)], strict=False)
        if isinstance(layer, Conv)
    ]


def _extent(weights: Path) -> tuple[int, int]:
    """Return the offset in bytes at which a file's values start, and how many there are."""
    try:
        with weights.open("rb") as file:
            major, minor = struct.unpack("<2i", file.read(8).ljust(8, b"\0"))
    except OSError as error:
        raise UserError(f"Cannot read the Darknet weights {weights}: {error.strerror}. Check the path.") from error
    start = len(HEADER) if major * 10 + minor >= 2 else len(HEADER) - 4  # older files count images in 32 bits
    count, rest = divmod(weights.stat().st_size - start, FLOAT.itemsize)
    if count <= 0 or rest or not (0 <= major < 1000 and 0 <= minor < 1000):
        raise UserError(f"{weights} was cut short, or is not a Darknet weights file. Copy or download it again.")
    return start, count


def _read_text(path: Path, key: str, errors: str = "strict") -> str:
    try:
        if path.stat().st_size > MAX_TEXT_BYTES:
            raise UserError(f"{path} is over {MAX_TEXT_BYTES // 2**20} MB, too large for a .{key} file. Check {key}=.")
        return path.read_text("utf-8-sig", errors)
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}. Give the model's .{key} file in {key}=.") from error
    except UnicodeDecodeError as error:
        raise UserError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
