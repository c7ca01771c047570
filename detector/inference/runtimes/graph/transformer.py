"""The ONNX nodes of a ViT backbone.

A ViT reshapes its tensors by the image's size, which a recording would take for constants. This file therefore mirrors
`TransformerBackbone.forward` and timm's `Block`. The layers in between, such as norms and MLPs, are recorded.
"""

from copy import deepcopy
from typing import Any

import torch
from onnx import GraphProto, NodeProto
from torch import Tensor, nn

from detector.inference.runtimes.graph.builder import Builder
from detector.inference.runtimes.graph.operators import Translator, UnknownOperationError
from detector.model.recording import record
from detector.model.timm_backbones import trial_images
from detector.model.transformers import PATCH, POSITIONS, TransformerBackbone

PREFIX = "transformer"  # of the names of its nodes
LAST = 2**31 - 1  # as the end of a Slice: all that is left


class TransformerWriter:
    """Writes a `TransformerBackbone` in `graph`, as opset 17 nodes.

    Args:
        backbone: in fp32 and eval mode, on the CPU. It is not changed.
        shape: the height and width of a single image, or None for any batch of any size.
    """

    def __init__(self, backbone: TransformerBackbone, shape: tuple[int, int] | None) -> None:
        self.backbone, self.shape = backbone, shape
        self.width = backbone.patches.out_channels
        self.graph = Builder(PREFIX)

    @torch.no_grad()
    def write(self, images: str) -> list[str]:
        """Add the nodes that read the normalised [B, 3, H, W] `images`, and return the names of the tapped maps.

        Raises:
            UnknownOperationError: if the blocks are of a kind that this class does not know.
        """
        graph, backbone = self.graph, self.backbone
        patches = self._recorded(backbone.patches, images, trial_images((PATCH, PATCH)))
        if self.shape:
            rows, columns = (side // PATCH for side in self.shape)
            map_shape = graph.integers(1, self.width, rows, columns)
            positions = graph.floats(backbone.positions(rows, columns).numpy())
        else:
            map_shape = graph.node("Shape", patches)
            positions = self._resized_positions(map_shape)
        flat = graph.node("Reshape", graph.node("Add", patches, positions), self._shape(self.width, -1))
        x = graph.node("Transpose", flat, perm=[0, 2, 1])
        prefix = backbone.prefix()
        if prefix is not None:
            x = graph.node("Concat", self._for_each_image(prefix, map_shape), x, axis=1)

        x, maps = self._layer(backbone.norm_pre, x), []
        for index, block in enumerate(backbone.blocks):
            x = self._block(block, x)
            if index in backbone.taps:
                maps.append(self._map(x, 0 if prefix is None else prefix.shape[1], map_shape))
        return maps

    def _resized_positions(self, map_shape: str) -> str:
        graph = self.graph
        _, grid = graph.split(map_shape, [2, 2], axis=0)
        sizes = graph.node("Concat", graph.integers(1, self.width), grid, axis=0)
        positions = graph.floats(self.backbone.positions(POSITIONS, POSITIONS).numpy())
        return graph.node("Resize", positions, "", "", sizes, mode="linear")

    def _for_each_image(self, prefix: Tensor, map_shape: str) -> str:
        graph = self.graph
        tokens = graph.floats(prefix.numpy())
        if self.shape:
            return tokens
        [batch] = graph.split(map_shape, [1], axis=0)
        return graph.node("Expand", tokens, graph.node("Concat", batch, graph.integers(*prefix.shape[1:]), axis=0))

    def _map(self, x: str, first_patch: int, map_shape: str) -> str:
        """Turn the patches' tokens into a [B, width, rows, columns] map."""
        graph = self.graph
        if first_patch:
            x = graph.node("Slice", x, *map(graph.integers, (first_patch, LAST, 1)))
        tokens = self._layer(self.backbone.norm, x)
        return graph.node("Reshape", graph.node("Transpose", tokens, perm=[0, 2, 1]), map_shape)

    def _block(self, block: Any, x: str) -> str:
        if not _is_plain(block):
            raise UnknownOperationError(type(block).__name__)
        block = deepcopy(block)
        for layer_scale, linear in ((block.ls1, block.attn.proj), (block.ls2, block.mlp.fc2)):
            if not isinstance(layer_scale, nn.Identity):
                _scale_outputs(linear, layer_scale.gamma)
        x = self.graph.node("Add", x, self._attention(block.attn, self._layer(block.norm1, x)))
        return self.graph.node("Add", x, self._layer(block.mlp, self._layer(block.norm2, x)))

    def _attention(self, attention: Any, x: str) -> str:
        """Three projections spare the runtime from cutting up the result of one."""
        graph = self.graph
        to_queries, to_keys, to_values = _thirds(attention.qkv)
        _scale_outputs(to_queries, torch.tensor(attention.scale))  # before the product, so that fp16 can hold it

        def by_head(projection: nn.Linear, order: list[int]) -> str:
            shape = self._shape(-1, attention.num_heads, attention.head_dim)
            return graph.node("Transpose", graph.node("Reshape", self._layer(projection, x), shape), perm=order)

        logits = graph.node("MatMul", by_head(to_queries, [0, 2, 1, 3]), by_head(to_keys, [0, 2, 3, 1]))
        mixed = graph.node("MatMul", graph.node("Softmax", logits, axis=3), by_head(to_values, [0, 2, 1, 3]))
        inner = attention.proj.in_features
        joined = graph.node("Reshape", graph.node("Transpose", mixed, perm=[0, 2, 1, 3]), self._shape(-1, inner))
        return self._recorded(attention.proj, joined, torch.zeros(1, 1, inner))

    def _shape(self, *sides: int) -> str:
        """Return a shape for Reshape that starts with the batch. A 0 keeps the batch size."""
        return self.graph.integers(1 if self.shape else 0, *sides)

    def _layer(self, module: nn.Module, x: str) -> str:
        """Add a module that treats each of the [B, tokens, width] tokens by itself."""
        return self._recorded(module, x, torch.zeros(1, 1, self.width))

    def _recorded(self, module: nn.Module, x: str, example: Tensor) -> str:
        calls, result = record(module, example)
        translator = Translator(self.graph, [(example, x)])
        for call in calls:
            translator.translate(call)
        return translator.name(result)


def transformer_nodes(graph: GraphProto) -> list[NodeProto]:
    """Return the nodes that `TransformerWriter` wrote, in the order in which they run. Other backbones have none."""
    return [node for node in graph.node if node.name.startswith(f"{PREFIX}/")]


def layers_fit_for_int8(graph: GraphProto) -> list[NodeProto]:
    """Return the MatMul nodes of a ViT's linear layers, except for those of its first block.

    In DINOv2, rounding in the first block's MLP does more harm than in all other layers together.
    """
    nodes, weights = transformer_nodes(graph), {tensor.name for tensor in graph.initializer}
    layers = [node for node in nodes if node.op_type == "MatMul" and node.input[1] in weights]
    blocks = sum(node.op_type == "Softmax" for node in nodes)
    return layers[len(layers) // blocks :] if blocks else []


def _is_plain(block: Any) -> bool:
    """Whether this is timm's usual block, with no norms or gates inside its attention."""
    from timm.layers import Attention, GluMlp, Mlp, SwiGLU
    from timm.models.vision_transformer import Block

    if type(block) is not Block or type(block.attn) is not Attention or type(block.mlp) not in (Mlp, GluMlp, SwiGLU):
        return False
    extras = (getattr(block.attn, name, None) for name in ("q_norm", "k_norm", "norm", "gate"))
    return all(extra is None or isinstance(extra, nn.Identity) for extra in extras)


def _scale_outputs(linear: nn.Linear, factors: Tensor) -> None:
    """Fold one factor, or one for each output, into a layer's weights."""
    linear.weight = nn.Parameter(linear.weight * factors[..., None])
    if linear.bias is not None:
        linear.bias = nn.Parameter(linear.bias * factors)


def _thirds(linear: nn.Linear) -> list[nn.Linear]:
    """Return three layers, each of which gives a third of the outputs."""
    parts = [nn.Linear(linear.in_features, linear.out_features // 3, bias=False, device="meta") for _ in range(3)]
    for name, parameter in linear.named_parameters():
        for part, values in zip(parts, parameter.chunk(3), strict=True):
            setattr(part, name, nn.Parameter(values))
    return parts
