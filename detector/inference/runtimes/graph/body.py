"""The layers of a network as an ONNX graph, from a normalised image to the raw map of each scale.

A checkpoint is converted when it is first loaded, so this has to be quick, and PyTorch's exporter takes many seconds.
A network that runs only the usual convolutional operations is therefore written directly from a recording of one
forward pass. PyTorch's exporter converts any other.
"""

import logging
from collections.abc import Sequence

import torch
from onnx import GraphProto, ModelProto, TensorProto, ValueInfoProto, helper
from torch import Tensor, nn

from detector.inference.runtimes.graph.builder import Builder
from detector.inference.runtimes.graph.operators import Translator, UnknownOperationError
from detector.model.folding import folded
from detector.model.network import Network
from detector.model.recording import leading_to, record
from detector.model.spec import height_and_width
from detector.model.timm_backbones import TRIAL_SHAPES, trial_images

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


def _written_directly(network: Network, outputs: Sequence[str]) -> ModelProto:
    spec = network.spec
    shape = height_and_width(spec.size) if spec.fixed else TRIAL_SHAPES[0]
    builder = _translated(network, shape, outputs)
    # A number that a timm backbone works out from the image's size would be recorded as a constant.
    if spec.backbone and not spec.fixed and not builder.same_as(_translated(network, TRIAL_SHAPES[1], outputs)):
        raise UnknownOperationError("The operations depend on the size of the image.")

    def described(name: str, channels: int, stride: int) -> ValueInfoProto:
        fixed = [1, channels, shape[0] // stride, shape[1] // stride]
        free = ["batch", channels, f"{name}_height", f"{name}_width"]
        return helper.make_tensor_value_info(name, TensorProto.FLOAT, fixed if spec.fixed else free)  # type: ignore[arg-type]

    maps = [
        described(name, head.out_channels, scale.stride)
        for name, head, scale in zip(outputs, network.heads(), spec.scales, strict=True)
    ]
    graph = GraphProto(name="detector", input=[described(INPUT, 3, 1)], output=maps)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", OPSET)], ir_version=IR_VERSION)
    builder.add_to(model.graph)
    return model


def _translated(network: Network, shape: tuple[int, int], outputs: Sequence[str]) -> Builder:
    x = trial_images(shape)
    calls, maps = record(network.output_maps, x)
    translator = Translator(x, INPUT)
    for call in leading_to(maps, calls):
        translator.translate(call)
    producers = {node.output[0]: node for node in translator.graph.nodes}
    for name, output_map in zip(outputs, maps, strict=True):
        producers[translator.name(output_map)].output[0] = name  # no other layer reads a head's output
    return translator.graph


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
