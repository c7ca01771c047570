"""The ranks of a job, as one of them sees them."""

from __future__ import annotations

import os
import pickle
import socket
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from hashlib import sha256
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any, Self

from detector.cluster import Layout
from detector.errors import Stopped, UserError
from detector.hardware import limit_torch_threads

if TYPE_CHECKING:
    from detector.datasets.records import Records

HANDED_OVER = "DETECTOR_FIRST_RANK_RESULTS"  # the variable that names the file of `started_by_trainer`
CHUNK_BYTES = 4 * 2**20  # PyTorch's store refuses a value of more than 8 MB


class Processes:
    """A context in which ranks exchange values, and in which an error on any of them ends them all.

    All ranks must make the same calls in the same order. Ranks that torchrun or srun started connect on entry. A
    process that the user started is alone until it calls `start`, or until its `Trainer` has started the others and
    all call `join`. A job on one device never connects at all.
    """

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self._store: Any = None
        self._calls = count()
        self._unsent: dict[str, Any] = {}  # what `run_on_first` returned before the ranks were connected

    @property
    def rank(self) -> int:
        return self.layout.rank

    @property
    def count(self) -> int:
        return self.layout.world_size

    def __enter__(self) -> Self:
        if self.layout.launcher == "lightning" and HANDED_OVER in os.environ:
            self._unsent = pickle.loads(Path(os.environ[HANDED_OVER]).read_bytes())
        elif self.count > 1:
            self._connect()
        return self

    def __exit__(self, kind: object, error: BaseException | None, frames: object) -> None:
        if self._store is None:
            return
        from detector.commands.processes.watchdog import exit_status

        if error is None:
            self._watchdog.close()
        elif isinstance(error, Stopped):  # all ranks stop together, but the first may still be asking SLURM to requeue
            self.run_on_first(lambda: None)
            self._watchdog.close()
            error.code = exit_status(self.layout, error.args[0])
        elif isinstance(error, KeyboardInterrupt):
            self._watchdog.end_job("", status=130)
        else:
            self._watchdog.end_job(self._describe(error))

    def start(self, per_node: int) -> None:
        """Start this many ranks in all, unless they are running. They repeat the command, and so catch up."""
        if self._store is None and per_node > 1:
            self.layout = replace(self.layout, per_node=per_node)
            self._connect()
        limit_torch_threads(self.layout.per_node)

    @contextmanager
    def started_by_trainer(self, per_node: int) -> Iterator[None]:
        """Around a `Trainer.fit` that starts the other ranks, unless they are running.

        They repeat the command. They cannot connect before they reach `fit` too, so they read the results of
        `run_on_first` so far from a file.
        """
        limit_torch_threads(per_node)
        if self.count > 1 or per_node == 1:
            yield
            return
        from detector.commands.processes.starting import prepare_local_ranks

        self.layout = replace(self.layout, per_node=per_node)
        prepare_local_ranks(self.layout)
        with TemporaryDirectory(prefix="detector-ranks-") as folder:
            os.environ[HANDED_OVER] = os.path.join(folder, "results")
            Path(folder, "results").write_bytes(pickle.dumps(self._unsent))
            try:
                yield
            finally:
                del os.environ[HANDED_OVER]

    def join(self) -> None:
        """Connect the ranks that a `Trainer` has started. Call it from a hook, on all ranks."""
        if self._store is None and self.count > 1:
            self._unsent.clear()
            self._connect(start_others=False)

    def run_on_first[T](self, work: Callable[[], T]) -> T:
        """Call `work` on the first rank alone, and return its result on all."""
        return self.run_on(0, work)

    def run_on[T](self, rank: int, work: Callable[[], T]) -> T:
        """Call `work` on one rank alone, and return its result on all."""
        key = str(next(self._calls))
        if self.rank != rank:
            return self._receive(key)
        self._send(key, result := work())
        return result

    def gather[T](self, value: T) -> list[T]:
        """Return every rank's value, in the order of the ranks."""
        return [self.run_on(rank, lambda: value) for rank in range(self.count)]

    def require_same_images(self, *splits: Records) -> None:
        """Refuse machines whose copies of the data differ. They would count other numbers of steps, and hang."""
        if self.layout.nodes == 1:
            return
        arrays = [array for split in splits for array in (split.sizes, split.starts, split.boxes, split.labels)]
        digest = sha256(b"".join(array.tobytes() for array in arrays)).digest()
        if digest != self.run_on_first(lambda: digest):
            raise UserError("This machine has other images or labels than the first. Give all machines the same data.")

    def _connect(self, start_others: bool = True) -> None:
        from detector.commands.processes.starting import connect, start_local_ranks
        from detector.commands.processes.watchdog import Watchdog

        if start_others and self.layout.launcher is None:
            start_local_ranks(self.layout)
        self._store = connect(self.layout)
        self._watchdog = Watchdog(self._store, self.layout)
        while self._unsent:
            self._send(*self._unsent.popitem())

    def _send(self, key: str, value: Any) -> None:
        if self._store is None:
            self._unsent[key] = value
            return
        content = pickle.dumps(value)
        for start in range(0, len(content), CHUNK_BYTES):
            self._store.set(f"{key}/{start}", content[start : start + CHUNK_BYTES])
        self._store.set(key, str(len(content)))

    def _receive(self, key: str) -> Any:
        if self._store is None:
            return self._unsent[key]
        while not self._store.check([key]):  # the store's own waiting would be deaf to Ctrl-C, and block the watchdog
            time.sleep(0.02)
        chunks = [f"{key}/{start}" for start in range(0, int(self._store.get(key)), CHUNK_BYTES)]
        content = b"".join(map(self._store.get, chunks))
        if self._store.add(f"{key}/readers", 1) == self.count - 1:
            for chunk in chunks:
                self._store.delete_key(chunk)
        return pickle.loads(content)

    def _describe(self, error: BaseException) -> str:
        place = f"Rank {self.rank}, on {socket.gethostname()}"
        if isinstance(error, UserError | OSError):
            return f"Error: {place}: {error}" if self.rank else f"Error: {error}"
        if isinstance(error, SystemExit):
            return f"Error: {place}, has exited before the job was done."
        return f"{''.join(traceback.format_exception(error))}Error: {place}, has failed with the error above."
