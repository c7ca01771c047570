"""Putting an ONNX graph together, one node at a time."""

from typing import Any

import numpy as np
from onnx import GraphProto, NodeProto, helper, numpy_helper


class Builder:
    """Collects nodes and constants, and names them `PREFIX/KIND_NUMBER`."""

    def __init__(self, prefix: str) -> None:
        self.prefix = prefix
        self.nodes: list[NodeProto] = []
        self.constants: dict[str, np.ndarray] = {}

    def node(self, operator: str, *inputs: str, output: str | None = None, **attributes: Any) -> str:
        """Add a node that has one output, and return the name of that output."""
        name = f"{self.prefix}/{operator}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, inputs, [output or name], name, **attributes))
        return output or name

    def split(self, x: str, sizes: list[int], axis: int) -> list[str]:
        """Cut a tensor along a non-negative axis, and return the names of the parts."""
        ends = np.cumsum(sizes).tolist()
        return [
            self.node("Slice", x, self.integers(end - size), self.integers(end), self.integers(axis))
            for size, end in zip(sizes, ends, strict=True)
        ]

    def floats(self, values: Any) -> str:
        """Add a float32 constant of any shape, and return its name."""
        return self._constant(np.asarray(values, np.float32))

    def integers(self, *values: int) -> str:
        """Add a one-dimensional int64 constant, and return its name."""
        return self._constant(np.array(values, np.int64))

    def add_to(self, graph: GraphProto) -> None:
        """Append everything that was collected to `graph`."""
        graph.node.extend(self.nodes)
        graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in self.constants.items())

    def same_as(self, other: "Builder") -> bool:
        """Whether both hold the same nodes and the same constants."""
        if self.nodes != other.nodes:
            return False
        return all(np.array_equal(array, other.constants[name]) for name, array in self.constants.items())

    def _constant(self, array: np.ndarray) -> str:
        name = f"{self.prefix}/constant_{len(self.constants)}"
        self.constants[name] = array
        return name
