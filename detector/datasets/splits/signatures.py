"""A short description of each labelled image, by which its altered copies can be recognised.

It has two parts, each a unit vector of the lowest 8 x 8 frequencies of a cosine transform, as in perceptual hashes.
One describes the pixels, and barely changes with exposure, size or compression. The other describes where the
boxes lie, which is what tells a fixed camera's photos apart.
"""

from __future__ import annotations

import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, fields
from functools import cache

import numpy as np

from detector.datasets.records import Records
from detector.datasets.splits.fingerprints import fingerprint
from detector.hardware import cores
from detector.media.images import UnreadableImageError, read_image

THUMBNAIL_SIDE = 16
BLANK = np.zeros((THUMBNAIL_SIDE, THUMBNAIL_SIDE), np.uint8)
FREQUENCIES = np.arange(8)
MIN_DETAIL = 0.25  # in grey levels; an image with less is blank, and resembles nothing
BAR_NOISE = 3  # grey levels by which a letterbox bar may vary
MAX_THREADS = 8  # each holds a decoded image
IMAGES_PER_TASK = 32

# Mirroring an image along an axis negates the odd frequencies of that axis.
_KEPT, _MIRRORED = np.ones(len(FREQUENCIES), np.float32), np.where(FREQUENCIES % 2, -1, 1).astype(np.float32)
_MIRROR_SIGNS = np.array([np.outer(y, x).ravel() for y in (_KEPT, _MIRRORED) for x in (_KEPT, _MIRRORED)])


@dataclass(frozen=True)
class Signatures:
    """The descriptions of N images."""

    paths: np.ndarray  # [N] str
    fingerprints: np.ndarray  # [N] equal for identical files
    tones: np.ndarray  # [N, 2] the mean and the standard deviation of the grey levels
    pixels: np.ndarray  # [N, 8, 8] all zero for a blank or unreadable image
    layouts: np.ndarray  # [N, 8, 8] only [0, 0] is set for an image without boxes

    @classmethod
    def of(cls, records: Records) -> Signatures:
        """Describe these images. Each is decoded once in the life of the process, at a small scale."""
        paths = [os.path.abspath(path) for path in records.paths.tolist()]
        tasks = [paths[start : start + IMAGES_PER_TASK] for start in range(0, len(paths), IMAGES_PER_TASK)]
        with ThreadPoolExecutor(min(cores(), MAX_THREADS)) as pool:
            read = [pair for task in pool.map(_read_files, tasks) for pair in task]
        fingerprints = np.array([pair[0] for pair in read])
        thumbnails = np.array([pair[1] for pair in read], np.float32).reshape(-1, THUMBNAIL_SIDE, THUMBNAIL_SIDE)
        tones = np.column_stack([thumbnails.mean(axis=(1, 2)), thumbnails.std(axis=(1, 2))])
        return cls(np.array(paths, str), fingerprints, tones, _describe_pixels(thumbnails), _describe_layouts(records))

    def __len__(self) -> int:
        return len(self.paths)

    def __add__(self, other: Signatures) -> Signatures:
        return Signatures(*(np.concatenate([getattr(self, f.name), getattr(other, f.name)]) for f in fields(self)))

    @property
    def has_boxes(self) -> np.ndarray:
        """[N] bool."""
        return self.layouts[:, 0, 0] == 0


def similarities(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Compare two [P, 8, 8] arrays of descriptions, pair by pair.

    Returns:
        [P, 8] cosines, one for each way to mirror and turn the second image. Column 0 leaves it as it is.
    """
    products = (first * second, first * second.transpose(0, 2, 1))
    return np.hstack([product.reshape(-1, _MIRROR_SIGNS.shape[1]) @ _MIRROR_SIGNS.T for product in products])


def without_orientation(descriptions: np.ndarray) -> np.ndarray:
    """Turn [N, 8, 8] descriptions into [N, 36] features that mirroring and quarter turns do not change."""
    magnitudes = np.abs(descriptions)
    rows, columns = np.triu_indices(len(FREQUENCIES))
    return magnitudes[:, rows, columns] + magnitudes[:, columns, rows]


def _read_files(paths: list[str]) -> list[tuple[float, np.ndarray]]:
    read = []
    for path in paths:
        try:
            read.append(_read_file(path, os.stat(path).st_mtime_ns))
        except OSError:  # a file that was deleted during a run must not cost the run its report
            read.append((np.nan, BLANK))
    return read


@cache
def _read_file(path: str, modified: int) -> tuple[float, np.ndarray]:
    """Return a file's fingerprint and its grey thumbnail. `modified` keeps an edited file out of the cache."""
    import cv2

    try:
        pixels, _ = read_image(path, 2 * THUMBNAIL_SIDE)
    except UnreadableImageError:  # training names it when it gets there
        return fingerprint(path), BLANK
    grey = _without_bars(_without_bars(cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY)).T).T
    return fingerprint(path), cv2.resize(grey, BLANK.shape, interpolation=cv2.INTER_AREA)


def _without_bars(grey: np.ndarray) -> np.ndarray:
    """Cut off plain bars above and below a picture. Their edges would make all letterboxed images look alike."""
    is_plain = np.abs(grey.astype(np.int16) - grey[0, 0]).max(axis=1) <= BAR_NOISE
    height = min(is_plain.argmin(), is_plain[::-1].argmin())
    if not 0 < height < len(grey) / 3:
        return grey
    return grey[height + 1 : -height - 1] if len(grey) > THUMBNAIL_SIDE else grey  # the next row is partly bar


def _cosines(positions: np.ndarray) -> np.ndarray:
    """Return the [P, 8] values of the cosine basis at [P] positions from 0 to 1."""
    return np.cos(np.pi * positions[:, None] * FREQUENCIES).astype(np.float32)


def _describe_pixels(thumbnails: np.ndarray) -> np.ndarray:
    basis = _cosines((np.arange(THUMBNAIL_SIDE) + 0.5) / THUMBNAIL_SIDE) / THUMBNAIL_SIDE
    spectra = basis.T @ thumbnails @ basis
    # A photo's amplitudes fall with frequency. Without this weight, any two with sky above ground would look alike.
    spectra *= np.hypot(FREQUENCIES[:, None], FREQUENCIES)
    lengths = np.linalg.norm(spectra, axis=(1, 2), keepdims=True)
    return np.divide(spectra, lengths, out=np.zeros_like(spectra), where=lengths > MIN_DETAIL)


def _describe_layouts(records: Records) -> np.ndarray:
    """Transform a picture that has a dot at the centre of each box."""
    counts = np.diff(records.starts)
    centres = (records.boxes[:, :2] + records.boxes[:, 2:]) / 2 / np.repeat(records.sizes, counts, axis=0)
    across, down = _cosines(centres[:, 0]), _cosines(centres[:, 1])
    spectra = np.zeros((len(records), len(FREQUENCIES), len(FREQUENCIES)), np.float32)
    for image, (start, end) in enumerate(zip(records.starts[:-1], records.starts[1:], strict=True)):
        spectra[image] = down[start:end].T @ across[start:end]
    spectra[:, 0, 0] = np.where(counts == 0, 1, 0)  # the number of boxes would make all crowded images look alike
    return spectra / np.linalg.norm(spectra, axis=(1, 2), keepdims=True).clip(1e-6)
