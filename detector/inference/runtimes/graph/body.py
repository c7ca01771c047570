"""The layers of a network as an ONNX graph, from a normalised image to the raw map of each scale.

A checkpoint is converted when it is first loaded, so this has to be quick, and PyTorch's exporter takes many seconds.
A network that runs only the usual convolutional operations is therefore written directly from a recording of one
forward pass, and a plain ViT is written by `transformer`. PyTorch's exporter converts any other.
"""

import logging
from collections.abc import Sequence
from copy import deepcopy

import torch
from onnx import GraphProto, ModelProto, TensorProto, ValueInfoProto, helper
from torch import Tensor, nn

from detector.inference.runtimes.graph.builder import Builder
from detector.inference.runtimes.graph.operators import Translator, UnknownOperationError
from detector.inference.runtimes.graph.transformer import TransformerWriter
from detector.model.folding import folded
from detector.model.network import Network
from detector.model.recording import leading_to, record
from detector.model.spec import BOX_VALUES, height_and_width
from detector.model.timm_backbones import TRIAL_SHAPES, trial_images
from detector.model.transformers import TransformerBackbone

INPUT = "normalised"
OPSET, IR_VERSION = 17, 8
EXPORTER_OPSET = 18  # the lowest that PyTorch's exporter writes


def body_graph(network: Network) -> ModelProto:
    """Convert `Network.output_maps`. With `spec.fixed` the graph takes one image of `spec.size`, or else any batch.

    Raises:
        RuntimeError: if neither way of converting can express the network.
    """
    network = folded(network).cpu().float().eval()
    outputs = [f"map_{scale}" for scale in range(len(network.spec.scales))]
    try:
        return _written_directly(network, outputs)
    except UnknownOperationError:
        return _exported_by_torch(network, outputs)


def transformer_graph(backbone: TransformerBackbone, shape: tuple[int, int] | None = None) -> ModelProto:
    """Convert a ViT alone. It maps normalised [B, 3, H, W] images to one [B, width, rows, columns] map a tap.

    Args:
        backbone: on any device. It is not changed.
        shape: the height and width of a single image, or None for any batch of any size.

    Raises:
        UnknownOperationError: if the ViT's blocks are of an unusual kind.
    """
    writer = TransformerWriter(deepcopy(backbone).cpu().float().eval(), shape)
    outputs = [helper.make_tensor_value_info(x, TensorProto.FLOAT, [None] * 4) for x in writer.write(INPUT)]
    return _model([writer.graph], _described(INPUT, 3, 1, shape), outputs)


def _written_directly(network: Network, outputs: Sequence[str]) -> ModelProto:
    spec = network.spec
    fixed_shape = height_and_width(spec.size) if spec.fixed else None
    if isinstance(network.backbone, TransformerBackbone):
        builders = _with_transformer(network, network.backbone, fixed_shape, outputs)
    else:
        builders = [_convolutional(network, fixed_shape, outputs)]
    maps = [
        _described(name, len(scale.anchors) * (BOX_VALUES + len(spec.classes)), scale.stride, fixed_shape)
        for name, scale in zip(outputs, spec.scales, strict=True)
    ]
    return _model(builders, _described(INPUT, 3, 1, fixed_shape), maps)


def _convolutional(network: Network, fixed_shape: tuple[int, int] | None, outputs: Sequence[str]) -> Builder:
    def translated(shape: tuple[int, int]) -> Builder:
        return _translated(network, [(trial_images(shape), INPUT)], outputs)

    builder = translated(fixed_shape or TRIAL_SHAPES[0])
    # A number that a timm backbone works out from the image's size would be recorded as a constant.
    if network.spec.backbone and not fixed_shape and not builder.same_as(translated(TRIAL_SHAPES[1])):
        raise UnknownOperationError("The operations depend on the size of the image.")
    return builder


def _with_transformer(
    network: Network, backbone: TransformerBackbone, fixed_shape: tuple[int, int] | None, outputs: Sequence[str]
) -> list[Builder]:
    """Write the ViT, and then record the layers that follow it, on blank features."""
    writer = TransformerWriter(backbone, fixed_shape)
    names = [INPUT, *writer.write(INPUT)]
    height, width = TRIAL_SHAPES[0]
    features = [torch.zeros(1, x.channels, height // x.stride, width // x.stride) for x in network.spec.features]
    network.backbone = _Returning(features)
    try:
        return [writer.graph, _translated(network, list(zip(features, names, strict=True)), outputs)]
    finally:
        network.backbone = backbone


def _translated(network: Network, inputs: Sequence[tuple[Tensor, str]], outputs: Sequence[str]) -> Builder:
    """Record the network on the first of `inputs`, which are tensors with their names in the graph."""
    calls, maps = record(network.output_maps, inputs[0][0])
    translator = Translator(Builder("network"), inputs)
    for call in leading_to(maps, calls):
        translator.translate(call)
    producers = {node.output[0]: node for node in translator.graph.nodes}
    for name, output_map in zip(outputs, maps, strict=True):
        producers[translator.name(output_map)].output[0] = name  # no other layer reads a head's output
    return translator.graph


def _described(name: str, channels: int, stride: int, fixed_shape: tuple[int, int] | None) -> ValueInfoProto:
    shape: list[int | str] = ["batch", channels, f"{name}_height", f"{name}_width"]
    if fixed_shape:
        shape = [1, channels, fixed_shape[0] // stride, fixed_shape[1] // stride]
    return helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)


def _model(builders: Sequence[Builder], images: ValueInfoProto, outputs: Sequence[ValueInfoProto]) -> ModelProto:
    graph = GraphProto(name="detector", input=[images], output=outputs)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", OPSET)], ir_version=IR_VERSION)
    for builder in builders:
        builder.add_to(model.graph)
    return model


class _Returning(nn.Module):
    """Takes the place of a backbone whose features are known."""

    def __init__(self, features: list[Tensor]) -> None:
        super().__init__()
        self.features = features

    def forward(self, _: Tensor) -> list[Tensor]:
        return self.features


class _Body(nn.Module):
    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network

    def forward(self, x: Tensor) -> list[Tensor]:
        return self.network.output_maps(x)


def _exported_by_torch(network: Network, outputs: Sequence[str]) -> ModelProto:
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)  # it reports on operators that the network does not use
    if network.spec.fixed:
        example, free_axes = trial_images(height_and_width(network.spec.size)), None
    else:
        example = trial_images(TRIAL_SHAPES[1], count=2)
        free_axes = (dict.fromkeys([0, 2, 3], torch.export.Dim.DYNAMIC),)
    program = torch.onnx.export(
        _Body(network).eval(),
        (example,),
        input_names=[INPUT],
        output_names=outputs,
        dynamic_shapes=free_axes,
        opset_version=EXPORTER_OPSET,
        dynamo=True,
        verbose=False,
    )
    assert program is not None
    return program.model_proto
