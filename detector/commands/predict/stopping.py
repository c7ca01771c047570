"""End a run in good order on Ctrl-C, SIGTERM or a closed terminal."""

import signal
import threading
from collections.abc import Iterator
from typing import Any, Self

SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]


class Stopper:
    """Inside its `with` block, a signal ends `until_signal` and never interrupts the writing of a file."""

    def __init__(self) -> None:
        self.signal: int | None = None  # the number of the signal that arrived
        self._is_waiting = False
        self._handlers: dict[int, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():  # only this one may handle signals
            heeded = [number for number in SIGNALS if signal.getsignal(number) != signal.SIG_IGN]  # nohup ignores one
            self._handlers = {number: signal.signal(number, self._handle) for number in heeded}
        return self

    def __exit__(self, *exception: object) -> None:
        for number, handler in self._handlers.items():
            signal.signal(number, handler)

    def until_signal[T](self, items: Iterator[T]) -> Iterator[T]:
        """Yield `items` until a signal arrives. One that arrives during the wait for an item ends that wait."""
        try:
            while self.signal is None:
                try:
                    self._is_waiting = True
                    item = next(items)
                finally:
                    self._is_waiting = False
                yield item
        except StopIteration:
            return
        except KeyboardInterrupt:
            self.signal = self.signal or signal.SIGINT
        finally:
            if close := getattr(items, "close", None):
                close()  # releases a camera, and reports its dropped frames

    def _handle(self, number: int, _frame: object) -> None:
        self.signal = number
        if self._is_waiting:
            self._is_waiting = False
            raise KeyboardInterrupt
