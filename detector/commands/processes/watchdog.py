"""Ends every rank of a job, with one message, as soon as one of them fails or dies.

A rank that waits inside an NCCL collective for a peer that is gone notices nothing, and srun lets a job's other tasks
run on. So each rank has a thread that watches the job's store, and that ends its process from there.
"""

import multiprocessing
import os
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

from torch.distributed import DistError, Store

from detector.cluster import Layout

BEAT_SECONDS = 0.5
# Silence is counted in the watcher's own beats, so that a job that was suspended as a whole carries on.
DEAD_AFTER_BEATS = 60
PARTING_SECONDS = 5  # the longest that a failing job waits for a rank to take note
LEFT = b"left"  # in place of a count of heartbeats


class Watchdog:
    """Sends this rank's heartbeat. The first rank listens for those of all others, and they listen for its own."""

    def __init__(self, store: Store, layout: Layout) -> None:
        self.store, self.layout = store, layout
        self.watched = list(range(1, layout.world_size)) if layout.rank == 0 else [0]
        for rank in self.watched:
            store.compare_set(f"beat/{rank}", "", "0")
        self._ending = threading.Lock()
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._watch, name="watchdog", daemon=True)
        self._thread.start()

    def close(self) -> None:
        """Leave the job in good order. The first rank leaves last, because the store may live in its process."""
        while self.layout.rank == 0 and not self._others_have_left():
            time.sleep(0.02)
        self._closing.set()
        self._thread.join()
        self.store.set(f"beat/{self.layout.rank}", LEFT.decode())

    def end_job(self, message: str, status: int = 1) -> NoReturn:
        """End all ranks. If several call this, the message and the exit status of the earliest count."""
        self._ending.acquire()  # never released: if this rank's other thread comes too, it waits here for the end
        try:
            earliest = self.store.compare_set("failure", "", f"{status} {message}").decode()
        except DistError:
            self._exit_without_store()
        earliest_status, _, message = earliest.partition(" ")
        if self._speaks and message:
            _tell(message)
        with suppress(DistError):
            self._part()
        self._exit(int(earliest_status))

    @property
    def _speaks(self) -> bool:
        """Under srun all machines write to one log. Otherwise each has its own, which should say why the job ended."""
        return self.layout.rank == 0 if self.layout.launcher == "srun" else self.layout.local_rank == 0

    def _exit_without_store(self) -> NoReturn:
        if self._speaks or self.layout.rank == 1:
            _tell("Error: The first rank has died, or its machine cannot be reached.")
        self._exit(1)

    def _exit(self, status: int) -> NoReturn:
        for worker in multiprocessing.active_children():  # the loader's workers ignore gentler signals
            worker.kill()
        os._exit(exit_status(self.layout, status))  # an orderly exit would wait for the collective that is under way

    def _part(self) -> None:
        """Stay until the message is printed, since a launcher may answer the first exit by killing the other ranks."""
        if self.layout.local_rank == 0:
            self.store.add("machines_told", 1)
        _wait_briefly(lambda: self.store.add("machines_told", 0) == self.layout.nodes)
        if self.layout.rank == 0:
            _wait_briefly(self._others_have_left)
        self.store.set(f"beat/{self.layout.rank}", LEFT.decode())

    def _watch(self) -> None:
        latest: dict[int, bytes] = {}
        silence: Counter[int] = Counter()
        try:
            while not self._closing.wait(BEAT_SECONDS):
                self.store.add(f"beat/{self.layout.rank}", 1)
                if self.store.check(["failure"]):
                    self.end_job("")
                for rank, beat in zip(self.watched, self._beats(), strict=True):
                    silence[rank] = silence[rank] + 1 if beat == latest.get(rank) and beat != LEFT else 0
                    latest[rank] = beat
                    if silence[rank] > DEAD_AFTER_BEATS:
                        self.end_job(f"Error: Rank {rank} has died, or its machine cannot be reached.")
        except DistError:
            self._ending.acquire()
            self._exit_without_store()

    def _beats(self) -> list[bytes]:
        return self.store.multi_get([f"beat/{rank}" for rank in self.watched])

    def _others_have_left(self) -> bool:
        return all(beat == LEFT for beat in self._beats())


def exit_status(layout: Layout, status: int) -> int:
    """A rank that Lightning started leaves the status to its parent, which Lightning would otherwise kill."""
    return 0 if layout.launcher == "lightning" and layout.local_rank > 0 else status


def _tell(message: str) -> None:
    with suppress(OSError):  # a closed pipe must not keep the rank alive
        print(message, file=sys.stderr, flush=True)


def _wait_briefly(is_done: Callable[[], bool]) -> None:
    deadline = time.monotonic() + PARTING_SECONDS
    while not is_done() and time.monotonic() < deadline:
        time.sleep(0.02)
