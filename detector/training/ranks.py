"""The processes of one job, and the little that they tell each other beside gradients."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
import torch.distributed as dist

from detector.errors import UserError

T = TypeVar("T")


@dataclass(frozen=True)
class Ranks:
    rank: int = 0
    count: int = 1
    group: Any = None  # always gloo, on the host, so that agreeing on something never waits for a GPU

    @classmethod
    def of_this_job(cls) -> Ranks:
        if not (dist.is_available() and dist.is_initialized()):
            return cls()
        return cls(dist.get_rank(), dist.get_world_size(), dist.new_group(backend="gloo"))

    @property
    def is_first(self) -> bool:
        return self.rank == 0

    def sum(self, *values: float) -> list[float]:
        if self.count == 1:
            return list(values)
        totals = torch.tensor(values, dtype=torch.float64)
        dist.all_reduce(totals, group=self.group)
        return totals.tolist()

    def gather(self, value: T) -> list[T]:
        """Every rank's value on the first rank, and nothing on the others."""
        if self.count == 1:
            return [value]
        values: list[Any] = [None] * self.count if self.is_first else []
        dist.gather_object(value, values or None, group=self.group)
        return values

    def on_first(self, work: Callable[[], T]) -> T:
        """Run `work` on the first rank alone and give all its result. If it fails, all end and one says why."""
        if self.count == 1:
            return work()
        outcome: list[Any] = [None, None]
        if self.is_first:
            try:
                outcome[0] = work()
            except (UserError, OSError) as error:
                outcome[1] = error
        dist.broadcast_object_list(outcome, group=self.group)
        if outcome[1] is not None:
            raise outcome[1] if self.is_first else SystemExit(1)
        return outcome[0]
