"""Recognising a cropped copy of an image, from the descriptions of their pixels alone.

A description is a blurred picture. A crop of that picture has a description too, which is linear in the first.
"""

from functools import cache

import numpy as np

from detector.datasets.splits.signatures import FREQUENCIES, SHARPENING, cosines

ZOOMS = {0.92: 3, 0.85: 4, 0.78: 5}  # the fraction of each side that a crop keeps, and its positions along that side
COMPARED = 6  # frequencies along each axis; a crop's higher ones come from detail that the description lacks
SAMPLES = 32  # points along each side at which a crop is sampled
IMAGES_AT_ONCE = 1024


def crop_similarities(pixels: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Compare the best fitting crop of each image with a few other images.

    Args:
        pixels: [N, 8, 8] descriptions.
        others: [N, M] for each image, the indices of those to compare it with.

    Returns:
        [N, M] cosines.
    """
    count, best = len(pixels), np.zeros(others.shape, np.float32)
    wholes = _unit_vectors(pixels[:, :COMPARED, :COMPARED].reshape(count, -1))
    for start in range(0, count, IMAGES_AT_ONCE):
        rows = slice(start, start + IMAGES_AT_ONCE)
        flat = pixels[rows].reshape(-1, SHARPENING.size)
        crops = _unit_vectors((flat @ _cropping_matrix()).reshape(len(flat), -1, COMPARED**2))
        best[rows] = (wholes[others[rows]] @ crops.transpose(0, 2, 1)).max(axis=2)
    return best


@cache
def _cropping_matrix() -> np.ndarray:
    """Return the [64, crops * COMPARED²] matrix that turns a description into those of all its crops."""
    blocks = []
    for zoom, positions in ZOOMS.items():
        along_one_axis = [_cropping(start, zoom) for start in np.linspace(0, 1 - zoom, positions)]
        blocks += [np.kron(down, across) for down in along_one_axis for across in along_one_axis]
    undo_sharpening = np.divide(1, SHARPENING, out=np.zeros(SHARPENING.shape), where=SHARPENING > 0).reshape(-1, 1)
    sharpening = SHARPENING[:COMPARED, :COMPARED].ravel()
    return np.hstack([undo_sharpening * block * sharpening for block in blocks]).astype(np.float32)


def _cropping(start: float, length: float) -> np.ndarray:
    """Return the [8, COMPARED] matrix from the cosine transform of a row to that of a part of it, in fractions."""
    points = (np.arange(SAMPLES) + 0.5) / SAMPLES
    inverse_transform = cosines(start + length * points) * np.where(FREQUENCIES == 0, 1, 2)
    return inverse_transform.T @ cosines(points)[:, :COMPARED] / SAMPLES


def _unit_vectors(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True).clip(1e-6)
