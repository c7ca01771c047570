"""How long a model takes for a picture."""

from collections.abc import Sequence
from statistics import median
from time import perf_counter

from detector.inference.detector import Detector

WARM_UP_CALLS = 2  # a runtime prepares kernels, or records a graph, for each new shape


def seconds_per_picture(detector: Detector, paths: Sequence[str]) -> float:
    """Return the median time of `predict` on one of these files at a time, once the runtime has met its shape."""
    seconds = []
    for path in paths:
        for _ in range(WARM_UP_CALLS):
            detector.predict([path])
        began = perf_counter()
        detector.predict([path])
        seconds.append(perf_counter() - began)
    return median(seconds)
