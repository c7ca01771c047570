"""The ONNX nodes for the PyTorch operations that convolutional networks are made of."""

import inspect
import math
from collections.abc import Iterable, Sequence
from typing import Any

from torch import Tensor

from detector.inference.runtimes.graph.builder import Builder
from detector.model.recording import Call, tensors_in

Pair = int | Sequence[int]  # one number for both the height and the width, or one for each
UNCHANGED = ("clone", "contiguous", "dropout", "float")  # at inference in fp32, these return their input's values
ONE_NODE = {"relu": "Relu", "sigmoid": "Sigmoid", "hardswish": "HardSwish", "tanh": "Tanh"}
ARITHMETIC = {"add": "Add", "sub": "Sub", "mul": "Mul", "div": "Div"}


class UnknownOperationError(Exception):
    """The network runs an operation, or gives one an argument, that `Translator` has no nodes for."""


class Translator:
    """Writes recorded calls as opset 17 nodes.

    Each `on_NAME` method takes the arguments of PyTorch's function NAME, and returns the name of its result.

    Args:
        graph: receives the nodes.
        inputs: each tensor that the recorded calls were given, and what the graph calls it.
    """

    def __init__(self, graph: Builder, inputs: Iterable[tuple[Tensor, str]]) -> None:
        self.graph = graph
        self.names = {id(x): name for x, name in inputs}  # of every tensor that depends on the input

    def translate(self, call: Call) -> None:
        """Add the nodes for one call. Calls must come in the order in which they ran."""
        if not any(id(tensor) in self.names for tensor in call.inputs):
            return  # it computes with weights alone, so its result is a constant
        results = self._nodes_for(call.function.__name__.strip("_"), call)  # `add_` is `add`, in place
        names = [results] if isinstance(results, str) else results
        self.names.update(zip(map(id, tensors_in(call.result)), names, strict=True))

    def name(self, value: Tensor | float) -> str:
        """Return the graph's name for a value, which becomes a constant unless it depends on the input."""
        if isinstance(value, Tensor):
            return self.names.get(id(value)) or self.graph.floats(value.detach().numpy())
        return self.graph.floats(value)

    def _nodes_for(self, operation: str, call: Call) -> str | list[str]:
        if operation in UNCHANGED:
            return self.name(call.args[0])
        if operation in ONE_NODE:
            return self._node(ONE_NODE[operation], call.args[0])
        if operation in ARITHMETIC and len(call.args) == 2 and not call.kwargs:
            return self._node(ARITHMETIC[operation], *call.args)
        # Whether an operation works in place makes no difference to a graph.
        kwargs = {key: value for key, value in call.kwargs.items() if key != "inplace"}
        try:
            method = getattr(self, f"on_{operation}")
            inspect.signature(method).bind(*call.args, **kwargs)
        except (AttributeError, TypeError) as error:
            raise UnknownOperationError(operation) from error
        return method(*call.args, **kwargs)

    def _node(self, operator: str, *inputs: Tensor | float | None, **attributes: Any) -> str:
        return self.graph.node(operator, *(self.name(x) for x in inputs if x is not None), **attributes)

    # Layers with weights

    def on_conv2d(
        self,
        x: Tensor,
        weight: Tensor,
        bias: Tensor | None = None,
        stride: Pair = 1,
        padding: Pair = 0,
        dilation: Pair = 1,
        groups: int = 1,
    ) -> str:
        _require(not isinstance(padding, str))
        window = _window(weight.shape[2:], stride, padding)
        return self._node("Conv", x, weight, bias, dilations=_both(dilation), group=groups, **window)

    def on_batch_norm(
        self,
        x: Tensor,
        running_mean: Tensor,
        running_var: Tensor,
        weight: Tensor | None,
        bias: Tensor | None,
        training: bool,
        momentum: float,
        eps: float,
    ) -> str:
        _require(not training and weight is not None and bias is not None)
        return self._node("BatchNormalization", x, weight, bias, running_mean, running_var, epsilon=eps)

    def on_layer_norm(
        self, x: Tensor, normalized_shape: Sequence[int], weight: Tensor | None, bias: Tensor | None, eps: float
    ) -> str:
        _require(weight is not None)
        return self._node("LayerNormalization", x, weight, bias, axis=-len(normalized_shape), epsilon=eps)

    def on_linear(self, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> str:
        _require(id(weight) not in self.names)
        product = self._node("MatMul", x, weight.T)
        return product if bias is None else self.graph.node("Add", product, self.name(bias))

    def on_addcmul(self, x: Tensor, first: Tensor, second: Tensor) -> str:
        return self.graph.node("Add", self.name(x), self._node("Mul", first, second))

    # Activations

    def on_leaky_relu(self, x: Tensor, negative_slope: float) -> str:
        return self._node("LeakyRelu", x, alpha=float(negative_slope))

    def on_hardtanh(self, x: Tensor, min_val: float, max_val: float) -> str:
        return self._node("Clip", x, min_val, max_val)

    def on_relu6(self, x: Tensor) -> str:
        return self._node("Clip", x, 0, 6)

    def on_hardsigmoid(self, x: Tensor) -> str:
        # Not the HardSigmoid operator: OpenCV takes any product with one for a HardSwish, and drops the other factor.
        line = self.graph.node("Add", self._node("Mul", x, 1 / 6), self.name(0.5))
        return self.graph.node("Clip", line, self.name(0), self.name(1))

    def on_silu(self, x: Tensor) -> str:
        return self.graph.node("Mul", self.name(x), self._node("Sigmoid", x))

    def on_mish(self, x: Tensor) -> str:
        return self.graph.node("Mul", self.name(x), self.graph.node("Tanh", self._node("Softplus", x)))

    def on_gelu(self, x: Tensor, approximate: str = "none") -> str:
        if approximate == "tanh":
            cube = self.graph.node("Mul", self._node("Mul", x, x), self._node("Mul", x, 0.044715))
            polynomial = self.graph.node("Add", self.name(x), cube)
            erf = self.graph.node("Tanh", self.graph.node("Mul", polynomial, self.name(math.sqrt(2 / math.pi))))
        else:
            erf = self.graph.node("Erf", self._node("Div", x, math.sqrt(2)))
        doubled = self.graph.node("Mul", self.name(x), self.graph.node("Add", erf, self.name(1)))
        return self.graph.node("Mul", doubled, self.name(0.5))

    # Pooling and resizing

    def on_max_pool2d(
        self,
        x: Tensor,
        kernel_size: Pair,
        stride: Pair | None = None,
        padding: Pair = 0,
        dilation: Pair = 1,
        ceil_mode: bool = False,
        return_indices: bool = False,
    ) -> str:
        _require(_both(dilation) == [1, 1] and not return_indices)
        return self._node("MaxPool", x, ceil_mode=int(ceil_mode), **_window(kernel_size, stride, padding))

    def on_avg_pool2d(
        self,
        x: Tensor,
        kernel_size: Pair,
        stride: Pair | None = None,
        padding: Pair = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
    ) -> str:
        _require(divisor_override is None)
        options = {"ceil_mode": int(ceil_mode), "count_include_pad": int(count_include_pad)}
        return self._node("AveragePool", x, **options, **_window(kernel_size, stride, padding))

    def on_adaptive_avg_pool2d(self, x: Tensor, output_size: Pair) -> str:
        _require(_both(output_size) == [1, 1])
        return self._node("GlobalAveragePool", x)

    def on_mean(self, x: Tensor, dim: int | Sequence[int], keepdim: bool = False) -> str:
        axes = sorted(axis % x.ndim for axis in ([dim] if isinstance(dim, int) else dim))
        if x.ndim == 4 and axes == [2, 3] and keepdim:
            return self._node("GlobalAveragePool", x)
        return self._node("ReduceMean", x, axes=axes, keepdims=int(keepdim))

    def on_norm(self, x: Tensor, p: Any, dim: Sequence[int], keepdim: bool, **options: Any) -> str:
        _require(p == 2 and isinstance(dim, Sequence) and not any(options.values()))
        return self._node("ReduceL2", x, axes=list(dim), keepdims=int(keepdim))

    def on_interpolate(self, x: Tensor, size: Any, scale_factor: Any, mode: str, **smoothing: Any) -> str:
        _require(size is None and mode == "nearest" and not any(smoothing.values()))
        scales = self.graph.floats([1, 1, *_both(scale_factor)])
        rounding = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
        return self.graph.node("Resize", self.name(x), "", scales, mode="nearest", **rounding)

    # Rearranging

    def on_pad(self, x: Tensor, pad: Sequence[int], mode: str = "constant", value: float | None = None) -> str:
        _require(x.ndim == 4 and len(pad) == 4 and mode != "circular")
        left, right, top, bottom = pad
        inputs = [self.name(x), self.graph.integers(0, 0, top, left, 0, 0, bottom, right)]
        if value:
            inputs.append(self.name(value))
        return self.graph.node("Pad", *inputs, mode="edge" if mode == "replicate" else mode)

    def on_cat(self, tensors: Sequence[Tensor], dim: int = 0) -> str:
        return self._node("Concat", *tensors, axis=dim)

    def on_chunk(self, x: Tensor, chunks: int, dim: int = 0) -> list[str]:
        return self.on_split(x, math.ceil(x.shape[dim] / chunks), dim)

    def on_split(self, x: Tensor, sizes: int | Sequence[int], dim: int = 0) -> list[str]:
        return self.graph.split(self.name(x), [part.shape[dim] for part in x.split(sizes, dim)], dim % x.ndim)

    def on_getitem(self, x: Tensor, index: Any) -> str:
        """Only a range of channels, `x[:, start:stop]`, is known."""
        _require(isinstance(index, tuple) and len(index) > 1 and all(isinstance(part, slice) for part in index))
        batch, channels, *rest = index
        _require(all(part == slice(None) for part in (batch, *rest)) and channels.step is None)
        start, stop, _ = channels.indices(x.shape[1])
        return self.graph.node("Slice", self.name(x), *map(self.graph.integers, (start, stop, 1)))

    def on_permute(self, x: Tensor, *dims: Any) -> str:
        order = dims if isinstance(dims[0], int) else dims[0]
        return self._node("Transpose", x, perm=[axis % x.ndim for axis in order])


def _require(condition: bool) -> None:
    if not condition:
        raise UnknownOperationError


def _both(value: Pair) -> list[int]:
    return list(value) if isinstance(value, Sequence) else [value, value]


def _window(size: Pair, stride: Pair | None, padding: Pair) -> dict[str, Any]:
    """Return the attributes that convolutions and pools share. A pool's stride is its size by default."""
    return {"kernel_shape": _both(size), "strides": _both(stride or size), "pads": 2 * _both(padding)}
