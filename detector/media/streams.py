"""Read cameras and network streams without falling behind them."""

from collections.abc import Generator, Iterator
from contextlib import closing, suppress
from queue import Empty, Full, Queue
from threading import Event, Thread

from detector.console import warn
from detector.media.videos import Frame, FrameReader, public_name

# Frames arrive in bursts. Waiting this fraction of a frame's duration before dropping one lets a fast model take a
# whole burst, while behind a slow model we still catch up at several times the stream's speed.
PATIENCE = 0.25
CLOSING_SECONDS = 2


def read_live_frames(name: str, every: int = 1) -> Iterator[Frame]:
    """Yield the newest frames of a camera or stream. A warning at the end says how many were dropped to keep up.

    An address whose video has a known length is a recording, which can wait, so all its frames are read.

    Args:
        name: a camera's number, or an address.
        every: consider only one frame in so many.
    """
    reader = FrameReader(name)
    feed = _Feed(reader.frames(every))
    try:
        yield from feed.frames if reader.announced else feed.newest()
    finally:
        if feed.dropped:
            warn(f"Dropped {feed.dropped:,} of the {feed.arrived:,} frames of {public_name(name)} to keep up with it.")
        if reader.lost:
            warn(f"{reader.lost:,} frames of {public_name(name)} were lost to damage.")


class _Feed:
    """Takes frames on a thread of its own, and keeps only the newest that was not yet asked for."""

    def __init__(self, frames: Generator[Frame, None, None]) -> None:
        self.frames = frames
        self.arrived = self.dropped = 0
        self._waiting: Queue[Frame | BaseException | None] = Queue(maxsize=1)  # None marks the end
        self._stopped = Event()

    def newest(self) -> Iterator[Frame]:
        thread = Thread(target=self._receive, daemon=True)
        thread.start()
        try:
            while (item := self._waiting.get()) is not None:
                if isinstance(item, BaseException):
                    raise item
                yield item
        finally:
            self._stopped.set()
            with suppress(Empty):
                self._waiting.get_nowait()  # makes room for the thread's last item
            thread.join(CLOSING_SECONDS)

    def _receive(self) -> None:
        ending = None
        try:
            with closing(self.frames):
                for frame in self.frames:
                    if self._stopped.is_set():
                        return
                    self._offer(frame)
        except BaseException as error:  # the reader's thread raises it
            ending = error
        if not self._stopped.is_set():
            self._waiting.put(ending)

    def _offer(self, frame: Frame) -> None:
        self.arrived += 1
        try:
            self._waiting.put(frame, timeout=PATIENCE * frame.step / frame.fps)
        except Full:
            with suppress(Empty):  # it may have been taken just now
                self._waiting.get_nowait()
                self.dropped += 1
            self._waiting.put(frame)
