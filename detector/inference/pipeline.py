"""Run decoding, the network and post-processing side by side, in order and in constant memory."""

from collections import defaultdict, deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial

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

MAX_DECODERS = 8
BATCHES_PER_CHUNK = 4  # the views of this many batches are gathered, so that they can be grouped by shape


def detect_each(
    pictures: Iterable[Picture], spec: ModelSpec, runtime: Runtime, settings: Postprocess, on_error: OnError
) -> Iterator[Result]:
    """Yield each picture's result as soon as possible: nothing is read ahead, and every core works on that picture."""
    for chunk in _chunks(map(partial(_try_to_prepare, spec=spec), pictures), 1, on_error):
        yield from detect_prepared(chunk, spec, runtime, settings)


def detect_many(
    pictures: Iterable[Picture], spec: ModelSpec, runtime: Runtime, settings: Postprocess, on_error: OnError
) -> Iterator[Result]:
    """Yield the most results a second, by reading ahead and working on several pictures at once."""
    streams = runtime.streams
    chunk_size = runtime.batch * BATCHES_PER_CHUNK if runtime.batch > 1 else 1
    # The decoders run a whole chunk ahead, except with tiles, where one picture may be all that fits in memory.
    depth = 1 if spec.tile else max(chunk_size, 2 * streams)
    prepared = ahead(partial(_try_to_prepare, spec=spec), pictures, min(cores(), MAX_DECODERS), depth)
    chunks = _chunks(prepared, chunk_size, on_error)
    detect = partial(detect_prepared, spec=spec, runtime=runtime, settings=settings)
    detected = ahead(detect, chunks, streams, 2 * streams) if streams > 1 else map(detect, chunks)
    for results in detected:
        yield from results


def ahead[T, U](function: Callable[[T], U], items: Iterable[T], threads: int, depth: int) -> Generator[U, None, None]:
    """Work like `map`, but call `function` on other threads, at most `depth` items ahead of the reader.

    An error from `items` is raised in its turn, after the results of the items before it.
    """
    pending: deque[Future[U]] = deque()
    pool = ThreadPoolExecutor(threads)
    try:
        for future in _submitted(pool, function, items):
            pending.append(future)
            if len(pending) > depth:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def _submitted[T, U](pool: ThreadPoolExecutor, function: Callable[[T], U], items: Iterable[T]) -> Iterator[Future[U]]:
    try:
        for item in items:
            yield pool.submit(function, item)
    except Exception as error:
        failed: Future[U] = Future()
        failed.set_exception(error)
        yield failed


def _try_to_prepare(picture: Picture, spec: ModelSpec) -> Prepared | UserError:
    """Return an error instead of raising it, so that it is handled in its turn and on the reader's thread."""
    try:
        return prepare(picture, spec)
    except UserError as error:
        return error


def _chunks(items: Iterable[Prepared | UserError], views: int, on_error: OnError) -> Iterator[list[Prepared]]:
    """Group pictures until they have at least `views` views between them."""
    chunk: list[Prepared] = []
    try:
        for item in items:
            if isinstance(item, UserError):
                on_error(item)
                continue
            chunk.append(item)
            if sum(len(picture.views) for picture in chunk) >= views:
                yield chunk
                chunk = []
    except Exception:
        if chunk:
            yield chunk  # the pictures before an error still get their results
        raise
    if chunk:
        yield chunk


def detect_prepared(chunk: list[Prepared], spec: ModelSpec, runtime: Runtime, settings: Postprocess) -> list[Result]:
    """Run the network on the views of some pictures, and return each picture's result."""
    found = iter(_run([view for picture in chunk for view in picture.views], runtime, settings, spec.voting))
    results = []
    for picture, size, views in chunk:
        parts = [next(found) for _ in views]
        if len(parts) > 1:
            parts = [merge_tiles(parts, np.stack([view.window for view in views]), settings.nms_iou)]
        results.append(Result(*parts[0], spec.classes, picture, size))
    return results


def _run(views: list[View], runtime: Runtime, settings: Postprocess, voting: bool) -> list[Found]:
    """Return each view's detections, in pixels of its picture. Only views of one shape go into a batch together."""
    assert settings.conf is not None
    lowest_score = min(settings.conf, lowest_voter(settings.conf)) if voting else settings.conf
    by_shape, found = defaultdict(list), {}
    for index, view in enumerate(views):
        by_shape[view.pixels.shape].append(index)
    for indices in by_shape.values():
        for start in range(0, len(indices), runtime.batch):
            batch = indices[start : start + runtime.batch]
            answers = runtime(np.stack([views[index].pixels for index in batch]), lowest_score)
            for index, candidates in zip(batch, answers, strict=True):
                chosen = select(candidates, settings, voting)
                boxes = views[index].to_picture(chosen.boxes)
                with_area = np.flatnonzero((boxes[:, 2:] > boxes[:, :2]).all(axis=1))  # not wholly on the padding
                found[index] = chosen._replace(boxes=boxes).take(with_area)
    return [found[index] for index in range(len(views))]
