"""Reduce 16-bit and floating-point pixels to 8 bits without losing their contrast.

A file's type does not say which values are black and white. Cameras store 10, 12 or 14 bits in 16-bit files, and a
thermal camera uses a narrow band anywhere in the range. So each picture's own values decide.
"""

import numpy as np

SENSOR_WHITES = [2**bits - 1 for bits in (8, 10, 12, 14, 16)]
# Filters such as bicubic resizing leave floats beyond white. Up to these values, white is still 1 or 255.
MAX_FRACTION, MAX_FLOAT_BYTE = 4, 400
UNDERSHOOT = 0.25  # values further below 0 than this fraction of the brightest are data, not a filter's ringing
NARROW = 1 / 3  # a picture that uses less than this fraction of its range is stretched
OUTLIERS = 0.001  # this fraction of the pixels at each end may be dead or hot
WIDENINGS = (1, 257, 256)  # the factors by which programs turn 8-bit values into wider ones
SAMPLED_PIXELS = 65_536


def to_8_bits(pixels: np.ndarray, stretch: bool = True) -> np.ndarray:
    """Convert an [H, W, C] array of numbers to uint8. All its channels get the same scale.

    Args:
        pixels: the values. Those that are not finite become black or white.
        stretch: whether values that fill only a narrow band of their range are spread out from black to white.
    """
    if pixels.dtype == np.uint8:
        return pixels
    values = pixels.astype(np.float32)
    black, white = _black_and_white(values, pixels.dtype.kind in "fb", stretch)
    values = (values - black) * (255 / (white - black))
    return np.nan_to_num(values).round().clip(0, 255).astype(np.uint8)


def _black_and_white(values: np.ndarray, is_float: bool, stretch: bool) -> tuple[float, float]:
    """Return the values to show as black and white: the ends of their range, or of the band that the picture uses."""
    brightest = float(values.max(initial=0, where=np.isfinite(values)))
    white = _top_of_range(brightest, is_float)
    sample = _sample(values)
    if not len(sample):
        return 0, white
    if white > 1 and (factor := _widening(sample, brightest)):
        return 0, 255 * factor  # an ordinary picture in a wider type keeps its own contrast
    low, high = np.quantile(sample, [OUTLIERS, 1 - OUTLIERS]).tolist()
    if low == high:  # a plain background, perhaps with something small on it
        low, high = float(sample.min()), float(sample.max())
    is_signed = low < -UNDERSHOOT * high
    is_narrow = white > 1 and (high - low < NARROW * white or low > white)
    return (low, high) if stretch and low < high and (is_signed or is_narrow) else (0, white)


def _top_of_range(brightest: float, is_float: bool) -> float:
    """Return the top of the smallest usual range that holds the brightest value."""
    if is_float and brightest <= MAX_FRACTION:
        return 1
    if is_float and brightest <= MAX_FLOAT_BYTE:
        return 255
    return next((white for white in SENSOR_WHITES if brightest <= white), brightest)


def _sample(values: np.ndarray) -> np.ndarray:
    """Return the finite values on an even grid of pixels."""
    step = max(round((values.shape[0] * values.shape[1] / SAMPLED_PIXELS) ** 0.5), 1)
    sample = values[::step, ::step]
    return sample[np.isfinite(sample)]


def _widening(sample: np.ndarray, brightest: float) -> int | None:
    """Return the factor by which these values were made from 8-bit ones, or None if they were not."""
    if sample.min() < 0:
        return None
    for factor in WIDENINGS:
        if brightest <= 255 * factor and brightest % factor == 0 and not (sample % factor).any():
            return factor
    return None
