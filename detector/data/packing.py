"""Sends all tensors of a batch from a loader worker as one.

PyTorch hands each tensor over through a connection of its own, and pins each by itself. A batch has about ten, and
receiving them one by one takes the training process a large part of the few milliseconds that a GPU needs for a step.
"""

from __future__ import annotations

import io
import math
import pickle
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

ALIGNMENT = 64  # bytes; a tensor must start at a multiple of its element's size


@dataclass(frozen=True)
class Packed:
    """A batch of any structure, as a pickle without its tensors, and one block of bytes that holds those."""

    structure: bytes
    block: Tensor

    @classmethod
    def of(cls, batch: Any) -> Packed:
        packer = _Packer(file := io.BytesIO())
        packer.dump(batch)
        block = torch.empty(packer.size, dtype=torch.uint8)
        for start, tensor in packer.tensors:
            _view(block, start, tensor.dtype, tensor.shape).copy_(tensor)
        return cls(file.getvalue(), block)

    def pin_memory(self) -> Packed:
        """A `DataLoader` calls this on its pinning thread."""
        return replace(self, block=self.block.pin_memory())

    def unpacked(self) -> Any:
        """Return the batch. Its tensors are views of the block, so nothing is copied."""
        return _Unpacker(self).load()


class _Packer(pickle.Pickler):
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.tensors: list[tuple[int, Tensor]] = []
        self.size = 0

    def persistent_id(self, value: Any) -> Any:
        if not isinstance(value, Tensor):
            return None
        start = self.size
        self.tensors.append((start, value))
        self.size += ALIGNMENT * math.ceil(value.nbytes / ALIGNMENT)
        return start, value.dtype, tuple(value.shape)


class _Unpacker(pickle.Unpickler):
    def __init__(self, packed: Packed) -> None:
        super().__init__(io.BytesIO(packed.structure))
        self.block = packed.block

    def persistent_load(self, place: Any) -> Tensor:
        return _view(self.block, *place)


def _view(block: Tensor, start: int, dtype: torch.dtype, shape: tuple[int, ...]) -> Tensor:
    return block[start : start + math.prod(shape) * dtype.itemsize].view(dtype).view(shape)
