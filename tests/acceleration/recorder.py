"""A CUDA graph's rules, on the CPU.

Like a graph, a recording is a list of kernels with the very tensors and the Python numbers that they were called with.
A replay runs no other Python, and an operation whose result the host would have to read cannot be recorded.
"""

from contextlib import nullcontext

import torch
from lightning.pytorch import Callback
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from detector.acceleration import callback

HOST_READS = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}


class Tape(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        is_plain_indexing = operation is torch.ops.aten.index.Tensor and all(
            index is None or index.dtype != torch.bool for index in args[1]
        )
        if (HOST_READS & {*operation.tags} and not is_plain_indexing) or operation is torch.ops.aten.lift_fresh.default:
            raise RuntimeError(f"{operation} is not permitted when the stream is capturing")
        result = operation(*args, **kwargs or {})
        self.calls.append((operation, *tree_map_only(torch.Tensor, torch.Tensor.detach, (args, kwargs or {}, result))))
        return result

    @torch.no_grad()
    def replay(self):
        with torch.autocast("cpu", enabled=False):  # the casts are on the tape
            for operation, args, kwargs, recorded in self.calls:
                for old, new in zip(tree_leaves(recorded), tree_leaves(operation(*args, **kwargs)), strict=True):
                    if isinstance(old, torch.Tensor) and old.data_ptr() != new.data_ptr():
                        old.copy_(new)

    def outline(self):
        """The operations with their shapes and their scalars, but not their tensors' values."""
        return [tree_map_only(torch.Tensor, lambda t: (t.shape, t.dtype), call[:3]) for call in self.calls]


class CpuRecorder:
    def __init__(self):
        self.recordings = self.replays = 0

    def eager(self):
        return nullcontext()

    def same_random_numbers(self):
        return torch.random.fork_rng([])

    def record(self, function):
        with torch.random.fork_rng([]), Tape() as tape:
            function()
        self.recordings += 1

        def replay():
            self.replays += 1
            tape.replay()

        return replay


class RecordOnTheCpu(Callback):
    """Makes a run of `detector train` replay its steps, and fails it unless it does."""

    def setup(self, trainer, module, stage):
        self.recorder = CpuRecorder()
        callback.recorder_for = lambda _: self.recorder

    def on_train_end(self, trainer, module):
        assert self.recorder.replays > trainer.global_step
