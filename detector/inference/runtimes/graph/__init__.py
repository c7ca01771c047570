"""A network as one ONNX graph, from uint8 pixels to boxes and scores.

The graph has three parts. `body` holds the network's layers. `ends` puts the normalisation before it and the decoding
of boxes after it. Only the body is ever converted to fp16 or int8, so boxes are always decoded in fp32.
"""

from detector.inference.runtimes.graph.body import body_graph, transformer_graph
from detector.inference.runtimes.graph.ends import whole_graph
from detector.model.network import Network

__all__ = ["body_graph", "to_onnx", "transformer_graph", "whole_graph"]


def to_onnx(network: Network) -> bytes:
    """Return the serialised fp32 graph of a network on the CPU. docs/export.md describes its inputs and outputs."""
    return whole_graph(body_graph(network), network.spec).SerializeToString()
