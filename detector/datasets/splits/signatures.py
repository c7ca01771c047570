"""A short description of each labelled image, by which its altered copies can be recognised.

It has two parts, each a unit vector of the lowest 8 x 8 frequencies of a cosine transform, as in perceptual hashes.
One describes the pixels, and barely changes with exposure, size or compression. The other describes where the
boxes lie, which is what tells a fixed camera's photos apart.
"""

from __future__ import annotations

import os
from dataclasses import dataclass, fields

import numpy as np

from detector.datasets.records import Records
from detector.datasets.splits.thumbnails import SIDE, read_thumbnails

FREQUENCIES = np.arange(8)
# A photo's amplitudes fall with frequency. Without this weight, any two with sky above ground would look alike.
SHARPENING = np.hypot(FREQUENCIES[:, None], FREQUENCIES)
MIN_DETAIL = 0.25  # in grey levels; an image with less is blank, and resembles nothing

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
        """Describe these images. Only those that were never described before are decoded."""
        paths = [os.path.abspath(path) for path in records.paths.tolist()]
        fingerprints, thumbnails = read_thumbnails(paths)
        thumbnails = thumbnails.astype(np.float32)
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


def cosines(positions: np.ndarray) -> np.ndarray:
    """Return the [P, 8] values of the cosine basis at [P] positions from 0 to 1."""
    return np.cos(np.pi * positions[:, None] * FREQUENCIES).astype(np.float32)


def _describe_pixels(thumbnails: np.ndarray) -> np.ndarray:
    basis = cosines((np.arange(SIDE) + 0.5) / SIDE) / SIDE
    spectra = basis.T @ thumbnails @ basis
    spectra *= SHARPENING
    lengths = np.linalg.norm(spectra, axis=(1, 2), keepdims=True)
    return np.divide(spectra, lengths, out=np.zeros_like(spectra), where=lengths > MIN_DETAIL)


def _describe_layouts(records: Records) -> np.ndarray:
    """Transform a picture that has a dot at the centre of each box."""
    counts = np.diff(records.starts)
    centres = (records.boxes[:, :2] + records.boxes[:, 2:]) / 2 / np.repeat(records.sizes, counts, axis=0)
    across, down = cosines(centres[:, 0]), cosines(centres[:, 1])
    spectra = np.zeros((len(records), len(FREQUENCIES), len(FREQUENCIES)), np.float32)
    for image, (start, end) in enumerate(zip(records.starts[:-1], records.starts[1:], strict=True)):
        spectra[image] = down[start:end].T @ across[start:end]
    spectra[:, 0, 0] = np.where(counts == 0, 1, 0)  # the number of boxes would make all crowded images look alike
    return spectra / np.linalg.norm(spectra, axis=(1, 2), keepdims=True).clip(1e-6)
