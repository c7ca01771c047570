"""Recording the tensor operations that a module runs, to learn how data really flows through it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode


@dataclass(frozen=True)
class Call:
    """One call of a torch function or tensor method that returned tensors."""

    function: Callable[..., Any]
    args: Sequence[Any]
    kwargs: dict[str, Any]
    result: Any

    @property
    def inputs(self) -> list[Tensor]:
        return list(tensors_in([self.args, list(self.kwargs.values())]))


def record(run: Callable[[Tensor], Any], x: Tensor) -> tuple[list[Call], Any]:
    """Call `run(x)` without gradients or autocast, and return the operations that it ran, in order, and its result.

    Only the outermost operations are listed: `F.batch_norm` is, but not the functions that it calls. Other threads
    are not affected, as they would be by `torch.fx`.
    """
    with torch.no_grad(), torch.autocast(x.device.type, enabled=False), _Recorder() as recorder:
        result = run(x)
    return recorder.calls, result


def leading_to(outputs: Sequence[Tensor], calls: Sequence[Call]) -> list[Call]:
    """Return the calls on which `outputs` depend, in order. Some backbones run layers whose results they discard."""
    needed, kept = set(map(id, outputs)), []
    for call in reversed(calls):
        if call.function is Tensor.__setitem__ or any(id(tensor) in needed for tensor in tensors_in(call.result)):
            needed.update(map(id, call.inputs))
            kept.append(call)
    return kept[::-1]


def tensors_in(value: Any) -> Iterator[Tensor]:
    """Yield the tensors in a value that may be a tensor, or nested lists and tuples."""
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, list | tuple):
        for item in value:
            yield from tensors_in(item)


class _Recorder(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self.calls: list[Call] = []

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        result = func(*args, **kwargs)
        if func is Tensor.__setitem__ or next(tensors_in(result), None) is not None:
            # DenseNet goes on appending to the list that it has just passed to `torch.cat`.
            frozen_args = [tuple(arg) if isinstance(arg, list) else arg for arg in args]
            self.calls.append(Call(func, frozen_args, kwargs, result))
        return result
