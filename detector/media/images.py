"""Turning image files into the pixels that a viewer shows, the same way for training and prediction."""

import io
import os
import struct
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from detector.errors import UserError

HEIC_SUFFIXES = frozenset({".heic", ".heif"})  # listed with the others, so that they are named and not passed over
IMAGE_SUFFIXES = HEIC_SUFFIXES | {
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".webp", ".avif"),
    *(".bmp", ".gif", ".tif", ".tiff", ".jp2", ".pgm", ".ppm"),
}
MAX_PIXELS = 250_000_000
START_OF_JPEG, END_OF_JPEG = b"\xff\xd8", b"\xff\xd9"
# EXIF orientation -> how stored pixels become upright: (swap the axes, then mirror x, then mirror y).
TURNS = {
    1: (False, False, False),
    2: (False, True, False),
    3: (False, True, True),
    4: (False, False, True),
    5: (True, False, False),
    6: (True, True, False),
    7: (True, True, True),
    8: (True, False, True),
}

Image.MAX_IMAGE_PIXELS = MAX_PIXELS  # Pillow's own limit lies below a 200-megapixel phone's photos
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)  # a refusal follows it


class UnreadableImageError(UserError):
    def __init__(self, path: str | Path, cause: str) -> None:
        super().__init__(path, cause)  # both as arguments, so that it can be pickled between processes
        self.path, self.cause = path, cause

    def __str__(self) -> str:
        return f"Cannot read {self.path}: {self.cause}."


class Header(NamedTuple):
    """What an image file says about itself. The size is that of the stored pixels."""

    width: int
    height: int
    orientation: int = 1
    plain_jpeg: bool = False  # grey or colour, which OpenCV decodes as Pillow does

    @property
    def displayed(self) -> tuple[int, int]:
        return (self.height, self.width) if TURNS[self.orientation][0] else (self.width, self.height)


def read_header(path: str | Path) -> Header:
    """An image's size and orientation, without decoding it."""
    with _explained(path), open(path, "rb") as file:
        return _header(file)


def read_image(path: str | Path, long_side: int | None = None) -> tuple[np.ndarray, tuple[int, int]]:
    """Decode an image as it is displayed. A JPEG that was cut short loads as far as it goes.

    Args:
        long_side: lets a JPEG be decoded at 1/2, 1/4 or 1/8 scale, if its long side stays at least this long.

    Returns:
        [H, W, 3] RGB uint8, and the width and height at full scale.
    """
    import cv2  # a tenth of a second, which reading labels does not need

    with _explained(path), open(path, "rb") as file:
        header = _header(file)
        file.seek(0)
        content = file.read()
        longest = max(header.width, header.height)
        scale = next((scale for scale in (8, 4, 2) if long_side and longest >= scale * long_side), 1)
        if header.plain_jpeg and content.endswith(END_OF_JPEG):
            # The "grayscale" flags are the scale bits alone. The "color" ones would add BGR, which clashes with RGB.
            reduced = getattr(cv2, f"IMREAD_REDUCED_GRAYSCALE_{scale}") if scale > 1 else 0
            flags = cv2.IMREAD_COLOR_RGB | cv2.IMREAD_IGNORE_ORIENTATION | reduced
            if (pixels := cv2.imdecode(np.frombuffer(content, np.uint8), flags)) is not None:
                return _upright(pixels, header.orientation), header.displayed
        with Image.open(io.BytesIO(_ended(content) if content.startswith(START_OF_JPEG) else content)) as image:
            image.draft(None, (max(header.width // scale, 1), max(header.height // scale, 1)))
            return as_rgb(image), header.displayed


def as_rgb(image: Image.Image | np.ndarray) -> np.ndarray:
    """[H, W, 3] RGB uint8: upright, with 16 bits or 0-to-1 floats scaled to 8, and transparency shown over white."""
    if isinstance(image, np.ndarray):
        return _array_as_rgb(image)
    _check_pixels(*image.size)
    image.load()  # this turns a TIFF and clears its orientation, so it comes first
    orientation = _orientation(image)
    if image.mode.startswith("I"):
        pixels = np.asarray(image).clip(0, 65535).astype(np.uint16)
    elif image.mode in ("RGB", "F") and not image.has_transparency_data:
        pixels = np.array(image)
    else:
        pixels = np.array(image.convert("RGBA" if image.has_transparency_data else "RGB"))
    return _upright(_array_as_rgb(pixels), orientation)


def _ended(jpeg: bytes) -> bytes:
    """A JPEG that the decoder will finish even if it was cut short, in a scan or in the tables between two scans."""
    last = max(jpeg.rfind(b"\xff\xc4"), jpeg.rfind(b"\xff\xda"))
    whole = last + 2 + max(int.from_bytes(jpeg[last + 2 : last + 4]), 2) <= len(jpeg)
    return (jpeg if whole else jpeg[:last]) + END_OF_JPEG


def _array_as_rgb(pixels: np.ndarray) -> np.ndarray:
    if pixels.ndim == 2:
        pixels = pixels[..., None]
    if pixels.ndim != 3 or pixels.shape[2] > 4 or not pixels.size:
        raise UserError(f"An image array is [height, width] or [height, width, 1 to 4], not {list(pixels.shape)}.")
    _check_pixels(pixels.shape[1], pixels.shape[0])
    if pixels.dtype != np.uint8:
        values = np.nan_to_num(pixels.astype(np.float32))
        fractions = pixels.dtype.kind in "fb" and values.max() <= 1
        white = 1 if fractions else 65535 if pixels.dtype == np.uint16 or values.max() >= 256 else 255
        pixels = (values * (255 / white)).round().clip(0, 255).astype(np.uint8)
    if pixels.shape[2] in (2, 4):
        ink = (255 - pixels[..., :-1]).astype(np.uint16) * pixels[..., -1:]
        pixels = (255 - (ink + 127) // 255).astype(np.uint8)
    return np.ascontiguousarray(pixels if pixels.shape[2] == 3 else pixels.repeat(3, axis=2))


def _upright(pixels: np.ndarray, orientation: int) -> np.ndarray:
    if orientation == 1:
        return pixels
    import cv2  # many times faster at this than a strided copy

    swap, mirror_x, mirror_y = TURNS[orientation]
    pixels = cv2.transpose(pixels) if swap else pixels
    return cv2.flip(pixels, -1 if mirror_x and mirror_y else int(mirror_x)) if mirror_x or mirror_y else pixels


def _header(file: IO[bytes]) -> Header:
    if not (header := _bare_jpeg_header(file)):
        with Image.open(file) as image:
            # Pillow gives a TIFF's size already turned, and decodes a whole PNG in search of late EXIF data.
            upright = image.format == "TIFF" or (image.format == "PNG" and not _png_has_metadata(image, file))
            plain_jpeg = image.format in ("JPEG", "MPO") and image.mode != "CMYK"
            _check_pixels(*image.size)
            header = Header(*image.size, 1 if upright else _orientation(image), plain_jpeg)
    _check_pixels(header.width, header.height)
    return header


def _bare_jpeg_header(file: IO[bytes]) -> Header | None:
    """The header of a JPEG without EXIF data, at a fraction of Pillow's cost, which would dominate reading a set."""
    head, at, header = file.read(4096), 2, None
    while head.startswith(START_OF_JPEG) and at + 10 <= len(head):
        marker, length, _, height, width, channels = struct.unpack_from(">HHBHHB", head, at)
        if marker in (0xFFC0, 0xFFC2) and width and height:  # the frame header, baseline or progressive
            header = Header(width, height, 1, channels != 4)
        elif marker == 0xFFDA:  # the pixels begin
            return header
        elif marker == 0xFFE1 or marker < 0xFFC0:  # EXIF data, or no marker at all
            break
        at += 2 + length
    return None


def _png_has_metadata(image: Image.Image, file: IO[bytes]) -> bool:
    """Whether a PNG could be rotated. Walking its chunks also fails on a file cut short, which would not decode."""
    file.seek(8)
    kinds = set()
    while b"IEND" not in kinds:
        length, kind = struct.unpack(">I4s", file.read(8))
        kinds.add(kind)
        file.seek(length + 4, os.SEEK_CUR)
    return b"eXIf" in kinds or "xmp" in image.info or "Raw profile type exif" in image.info


def _orientation(image: Image.Image) -> int:
    try:
        orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
    except (SyntaxError, struct.error):  # viewers show a photo with damaged EXIF data as it is stored
        return 1
    return int(orientation) if orientation in TURNS else 1


def _check_pixels(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise UserError(f"An image of {width}x{height} passes the limit of {MAX_PIXELS:,} pixels. Shrink or tile it.")


@contextmanager
def _explained(path: str | Path) -> Iterator[None]:
    try:
        yield
    except (UserError, Image.DecompressionBombError) as error:
        raise UnreadableImageError(path, f"over the limit of {MAX_PIXELS:,} pixels; shrink or tile it") from error
    except UnidentifiedImageError as error:
        heic = Path(path).suffix.lower() in HEIC_SUFFIXES
        cause = "HEIC is not supported; convert it to JPEG" if heic else "empty, or not an image"
        raise UnreadableImageError(path, cause) from error
    except (OSError, ValueError, SyntaxError, EOFError, struct.error) as error:
        raise UnreadableImageError(path, getattr(error, "strerror", None) or "damaged or cut short") from error
