"""Decoding, the network and post-processing, overlapped, in order and in constant memory."""

from collections import defaultdict, deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import TypeVar

import numpy as np

from detector.boxes.voting import lowest_voter
from detector.errors import UserError
from detector.hardware import cores
from detector.inference.postprocess import Found, Postprocess, select
from detector.inference.preprocess import Prepared, View, prepare
from detector.inference.result import Result
from detector.inference.runtimes.base import Runtime
from detector.inference.seams import merge_tiles
from detector.inference.sources import OnError, Picture
from detector.model.spec import ModelSpec

T = TypeVar("T")
U = TypeVar("U")

MAX_DECODERS = 8
SORTED_BATCHES = 4  # so many batches' worth of views are sorted by shape at a time


def detect_each(
    pictures: Iterable[Picture], spec: ModelSpec, runtime: Runtime, settings: Postprocess, on_error: OnError
) -> Iterator[Result]:
    """The shortest wait for each picture: no reading ahead, and every core on it."""
    for chunk in _chunks(map(partial(_attempt, spec=spec), pictures), 1, on_error):
        yield from _detect(chunk, spec, runtime, settings)


def detect_many(
    pictures: Iterable[Picture], spec: ModelSpec, runtime: Runtime, settings: Postprocess, on_error: OnError
) -> Iterator[Result]:
    """The most pictures a second."""
    wanted = runtime.batch * SORTED_BATCHES if runtime.batch > 1 else 1
    # Decoders run a whole chunk ahead, but for tiles, where one picture may be all that fits in memory.
    depth = 1 if spec.tile else max(wanted, 2 * runtime.streams)
    prepared = ahead(partial(_attempt, spec=spec), pictures, min(cores(), MAX_DECODERS), depth)
    chunks = _chunks(prepared, wanted, on_error)
    detect = partial(_detect, spec=spec, runtime=runtime, settings=settings)
    for results in (
        ahead(detect, chunks, runtime.streams, 2 * runtime.streams) if runtime.streams > 1 else map(detect, chunks)
    ):
        yield from results


def ahead(function: Callable[[T], U], items: Iterable[T], threads: int, depth: int) -> Generator[U, None, None]:
    """`map` on other threads, at most `depth` items ahead of its reader."""
    pending: deque[Future[U]] = deque()
    pool = ThreadPoolExecutor(threads)
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > depth:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def _attempt(picture: Picture, spec: ModelSpec) -> Prepared | UserError:
    try:
        return prepare(picture, spec)
    except UserError as error:
        return error


def _chunks(items: Iterable[Prepared | UserError], views: int, on_error: OnError) -> Iterator[list[Prepared]]:
    chunk: list[Prepared] = []
    for item in items:
        if isinstance(item, UserError):
            on_error(item)
            continue
        chunk.append(item)
        if sum(len(picture.views) for picture in chunk) >= views:
            yield chunk
            chunk = []
    if chunk:
        yield chunk


def _detect(chunk: list[Prepared], spec: ModelSpec, runtime: Runtime, settings: Postprocess) -> list[Result]:
    found = iter(_run([view for picture in chunk for view in picture.views], runtime, settings, spec.voting))
    results = []
    for picture, size, views in chunk:
        parts = [next(found) for _ in views]
        whole = merge_tiles(parts, np.stack([v.window for v in views]), settings.nms_iou) if parts[1:] else parts[0]
        results.append(Result(*whole, spec.classes, picture, size))
    return results


def _run(views: list[View], runtime: Runtime, settings: Postprocess, voting: bool) -> list[Found]:
    """Each view's detections, in pixels of its picture. Only views of one shape share a batch."""
    assert settings.conf is not None
    lowest = min(settings.conf, lowest_voter(settings.conf)) if voting else settings.conf
    by_shape, found = defaultdict(list), {}
    for place, view in enumerate(views):
        by_shape[view.pixels.shape].append(place)
    for places in by_shape.values():
        for start in range(0, len(places), runtime.batch):
            batch = places[start : start + runtime.batch]
            answers = runtime(np.stack([views[place].pixels for place in batch]), lowest)
            for place, candidates in zip(batch, answers, strict=True):
                chosen = select(candidates, settings, voting)
                boxes = views[place].to_picture(chosen.boxes)
                visible = np.flatnonzero((boxes[:, 2:] > boxes[:, :2]).all(axis=1))  # not wholly on the padding
                found[place] = chosen._replace(boxes=boxes).take(visible)
    return [found[place] for place in range(len(views))]
