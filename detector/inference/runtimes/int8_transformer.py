"""A frozen ViT in int8 on the CPU, which shortens the training of the layers that follow it."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any, Self

import numpy as np
import onnxruntime
import torch
from onnx import ModelProto, helper, numpy_helper
from torch import Tensor

from detector.inference.runtimes.graph import transformer_graph
from detector.inference.runtimes.graph.body import INPUT
from detector.inference.runtimes.graph.transformer import layers_fit_for_int8
from detector.inference.runtimes.ort import FATAL_ONLY
from detector.model.transformers import PATCH, TransformerBackbone

# Seven bits. Without VNNI, x86 adds pairs of products in 16 bits, which weights of eight bits would saturate.
LARGEST_WEIGHT = 63
ORT_DOMAIN = "com.microsoft"


class Int8Transformer:
    """Stands in for the forward pass of a `TransformerBackbone` that is not trained. It needs no calibration.

    Each image runs by itself on one thread, so its features do not depend on the rest of its batch. There are as many
    threads as PyTorch has, and none outlives a call.

    Args:
        backbone: on any device. It is not changed, and later changes to it have no effect.

    Raises:
        UnknownOperationError: if the ViT's blocks are of an unusual kind.
    """

    def __init__(self, backbone: TransformerBackbone) -> None:
        model = transformer_graph(backbone)
        _quantise_linear_layers(model)
        options = onnxruntime.SessionOptions()
        options.log_severity_level = FATAL_ONLY
        options.intra_op_num_threads = 1
        self.session = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
        self.taps, self.width = len(backbone.taps), backbone.patches.out_channels

    def __call__(self, images: Tensor) -> list[Tensor]:
        """Map normalised [B, 3, H, W] images on the CPU to the backbone's list of features.

        That is `images` itself, and then one [B, width, H / 16, W / 16] map for each tap, in fp32 and channels-last.
        """
        pixels = images.detach().float().contiguous().numpy()
        batch, _, height, width = pixels.shape
        maps = torch.empty(self.taps, batch, height // PATCH, width // PATCH, self.width).permute(0, 1, 4, 2, 3)
        results = maps.numpy()

        def run(index: int) -> None:
            results[:, index] = np.concatenate(self.session.run(None, {INPUT: pixels[index, None]}))

        with ThreadPoolExecutor(torch.get_num_threads()) as pool:
            list(pool.map(run, range(batch)))
        return [images, *maps]

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """Let copies of a network share the session, which never changes and cannot be copied."""
        return self


def _quantise_linear_layers(model: ModelProto) -> None:
    """Give each output channel's weights a scale. ONNX Runtime finds the range of a layer's input when it runs."""
    graph = model.graph
    constants = {tensor.name: tensor for tensor in graph.initializer}
    for node in layers_fit_for_int8(graph):
        stored = constants[node.input[1]]
        weights = numpy_helper.to_array(stored)
        scales = np.abs(weights).max(axis=0).clip(min=1e-12) / LARGEST_WEIGHT
        stored.CopyFrom(numpy_helper.from_array(np.rint(weights / scales).astype(np.int8), stored.name))
        graph.initializer.append(numpy_helper.from_array(scales, f"{stored.name}_scales"))
        node.input.append(f"{stored.name}_scales")
        node.op_type, node.domain = "DynamicQuantizeMatMul", ORT_DOMAIN
    model.opset_import.append(helper.make_opsetid(ORT_DOMAIN, 1))
