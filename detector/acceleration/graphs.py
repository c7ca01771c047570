"""Replays functions as CUDA graphs, and checks each graph against the function before it is trusted.

A small network's step launches about a thousand kernels, which takes the host far longer than the GPU needs to run
them. A graph launches them all at once. In exchange, it always works on the same addresses, shapes and Python values.
"""

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor

from detector.console import warn

TOLERANCE = 0.05  # of what a call changes; some kernels add in a random order, in 16 bits
MOST_GRAPHS = 100  # any further shapes run eagerly


class Recorder(Protocol):
    """What `Graphs` needs of a device."""

    def eager(self) -> AbstractContextManager[None]:
        """Return the context for a call that is not recorded."""

    def record(self, function: Callable[[], None]) -> Callable[[], None]:
        """Record a call of `function`, and return a function that replays it."""

    def same_random_numbers(self) -> AbstractContextManager[None]:
        """Return a context after which the random number generator is back where it was."""


class CudaRecorder:
    """Records on one stream and into one memory pool, so that the graphs reuse each other's memory."""

    def __init__(self, device: torch.device) -> None:
        self.device, self.stream, self.pool = device, torch.cuda.Stream(device), torch.cuda.graph_pool_handle()

    @contextmanager
    def eager(self) -> Iterator[None]:
        """Run on the recording stream, since libraries set up a workspace for each stream at its first use."""
        main = torch.cuda.current_stream(self.device)
        self.stream.wait_stream(main)
        try:
            with torch.cuda.stream(self.stream):
                yield
        finally:
            main.wait_stream(self.stream)

    def record(self, function: Callable[[], None]) -> Callable[[], None]:
        graph, generator = torch.cuda.CUDAGraph(), torch.cuda.default_generators[self.stream.device.index]
        state = generator.clone_state()
        try:
            # With "thread_local", the threads of NCCL and of the loader may go on using CUDA meanwhile.
            with self.eager(), torch.cuda.graph(graph, self.pool, self.stream, capture_error_mode="thread_local"):
                function()
        except RuntimeError:
            generator.graphsafe_set_state(state)  # a failed capture can leave the generator refusing eager use
            raise
        return graph.replay

    def same_random_numbers(self) -> AbstractContextManager[None]:
        return torch.random.fork_rng([self.device])


@dataclass
class _Graph:
    replay: Callable[[], None]
    is_checked: bool = False


class Graphs:
    """Runs functions that read tensors and write tensors, through one graph for each combination of shapes.

    The first call with new shapes runs eagerly, and is then recorded. The second runs both ways, on its own new inputs,
    and compares them. Later calls only replay. If recording fails or the two differ, all later calls run eagerly.

    Attributes:
        is_active: False once graphs have been given up.
    """

    def __init__(self, recorder: Recorder) -> None:
        self.recorder, self.is_active = recorder, True
        self._graphs: dict[Hashable, _Graph] = {}
        self._buffers: dict[Hashable, Tensor] = {}

    def run(
        self, function: Callable[..., None], inputs: Sequence[Tensor], written: Sequence[Tensor], key: Hashable
    ) -> None:
        """Have the effect of `function(*inputs)`.

        Args:
            function: It must not wait for the device, and must leave all its results in `written`.
            inputs: The tensors that differ from call to call. `function` gets copies at fixed addresses.
            written: The tensors that `function` changes in place.
            key: Everything else that `function` depends on. A different key gets a different graph.
        """
        shapes = tuple((tensor.shape, tensor.stride(), tensor.dtype) for tensor in inputs)
        signature = key, shapes, tuple(tensor.data_ptr() for tensor in written)
        if not self.is_active or (signature not in self._graphs and len(self._graphs) >= MOST_GRAPHS):
            function(*inputs)
        elif signature in self._graphs and self._graphs[signature].is_checked:
            self._load(inputs)
            self._graphs[signature].replay()
        else:
            before = _clones(written)
            try:
                self._record_or_check(signature, function, inputs, written, before)
                return
            except RuntimeError as error:  # this includes running out of memory beside the graphs' pool
                warn(f"Training goes on without CUDA graphs, which is slower: {str(error).strip().splitlines()[0]}")
            self.is_active = False
            self._graphs.clear()  # nothing else refers to them, so their memory is free for the eager call
            self._buffers.clear()
            _copy(written, before)
            function(*inputs)

    def _record_or_check(
        self,
        signature: Hashable,
        function: Callable[..., None],
        inputs: Sequence[Tensor],
        written: Sequence[Tensor],
        before: Sequence[Tensor],
    ) -> None:
        """Call `function` eagerly, and keep those results. Beside that, record its graph or compare the graph."""
        buffers = self._load(inputs)
        with self.recorder.same_random_numbers(), self.recorder.eager():
            function(*buffers)
        expected = _clones(written)
        _copy([*buffers, *written], [*inputs, *before])  # undo the call, which may also have changed its inputs
        if graph := self._graphs.get(signature):
            graph.replay()
            graph.is_checked = _require_same(written, expected, before)
        else:
            self._graphs[signature] = _Graph(self.recorder.record(lambda: function(*buffers)))
        _copy(written, expected)

    def _load(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        """Copy `inputs` to their fixed addresses, which all graphs with an input of that place and shape share."""
        buffers = [self._buffer(place, tensor) for place, tensor in enumerate(inputs)]
        _copy(buffers, inputs)
        return buffers

    def _buffer(self, place: int, like: Tensor) -> Tensor:
        key = place, like.shape, like.stride(), like.dtype
        if key not in self._buffers:
            self._buffers[key] = torch.empty_like(like)
        return self._buffers[key]


def _require_same(actual: Sequence[Tensor], expected: Sequence[Tensor], before: Sequence[Tensor]) -> bool:
    """Raise if a replay's results differ from the eager ones. Return False if an fp16 overflow leaves that open."""
    changes, errors = _distances(expected, before), _distances(actual, expected)
    if not changes.isfinite().all():
        return False
    # A tensor that barely changes is allowed some of the others' rounding.
    if not (errors <= TOLERANCE * (changes + changes.median())).all():
        raise RuntimeError("a replayed step differed from the same step run eagerly.")
    return True


@torch.no_grad()
def _distances(tensors: Sequence[Tensor], others: Sequence[Tensor]) -> Tensor:
    return torch.stack([(a.float() - b.float()).norm() for a, b in zip(tensors, others, strict=True)])


def _clones(tensors: Sequence[Tensor]) -> list[Tensor]:
    return [tensor.detach().clone() for tensor in tensors]


@torch.no_grad()
def _copy(targets: Sequence[Tensor], sources: Sequence[Tensor]) -> None:
    """Copy in few kernels. PyTorch has that fast path only for tensors of one type."""
    for dtype in {target.dtype for target in targets}:
        pairs = [pair for pair in zip(targets, sources, strict=True) if pair[0].dtype == dtype]
        torch._foreach_copy_([target for target, _ in pairs], [source for _, source in pairs])
