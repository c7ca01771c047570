"""Decode image files into the pixels that a viewer shows, in the same way for training and for prediction."""

import io
import os
import struct
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np
import pi_heif
from PIL import ExifTags, Image, ImageFile, UnidentifiedImageError

from detector.errors import UserError
from detector.media.depth import to_8_bits

HEIC_SUFFIXES = frozenset({".heic", ".heif"})
IMAGE_SUFFIXES = HEIC_SUFFIXES | {
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".webp", ".avif"),
    *(".bmp", ".gif", ".tif", ".tiff", ".jp2", ".pgm", ".ppm"),
}
MAX_PIXELS = 250_000_000
JPEG_QUALITY = 90
# What Pillow and its plug-ins raise for a damaged file.
DECODING_ERRORS = (
    OSError,
    ValueError,
    SyntaxError,
    EOFError,
    IndexError,
    TypeError,
    RuntimeError,
    struct.error,
    Image.DecompressionBombError,
)
START_OF_JPEG, END_OF_JPEG = b"\xff\xd8", b"\xff\xd9"
STARTS_OF_TIFF = (b"II*\0", b"MM\0*")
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

pi_heif.register_heif_opener()
Image.MAX_IMAGE_PIXELS = MAX_PIXELS  # Pillow's own limit lies below a 200-megapixel phone's photos
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)  # a refusal follows it


class UnreadableImageError(UserError):
    """An image file cannot be decoded. `cause` says why, in a few words."""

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
    needs_opencv: bool = False  # Pillow would lose its depth or cannot open it, as with 16-bit or float colour

    @property
    def displayed(self) -> tuple[int, int]:
        """The width and height once the image is turned upright."""
        swaps_axes = TURNS[self.orientation][0]
        return (self.height, self.width) if swaps_axes else (self.width, self.height)


def read_header(path: str | Path) -> Header:
    """Read an image's size and orientation without decoding its pixels."""
    with _explained(path), open(path, "rb") as file:
        return _header(file)


def read_image(source: str | Path | bytes, long_side: int | None = None) -> tuple[np.ndarray, tuple[int, int]]:
    """Decode an image as it is displayed. A JPEG that was cut short loads as far as it goes.

    Args:
        source: the path of an image file, or such a file's content.
        long_side: lets a JPEG be decoded at 1/2, 1/4 or 1/8 scale, if its long side stays at least this long.

    Returns:
        [H, W, 3] RGB uint8 pixels, and the width and height at full scale.
    """
    with (
        _explained(f"the image of {len(source):,} bytes" if isinstance(source, bytes) else source),
        io.BytesIO(source) if isinstance(source, bytes) else open(source, "rb") as file,
    ):
        header = _header(file)
        file.seek(0)
        return _decode(file.read(), header, long_side), header.displayed


def as_rgb(image: Image.Image | np.ndarray) -> np.ndarray:
    """Convert an image to upright [H, W, 3] RGB uint8 pixels. Transparent parts are shown over white.

    Args:
        image: a PIL image, or an [H, W] or [H, W, C] array of any type that holds grey, RGB, or either with alpha.
    """
    if isinstance(image, np.ndarray):
        return _array_as_rgb(image)
    _check_pixels(*image.size)
    image.load()  # this turns a TIFF and clears its orientation, so it comes first
    orientation = _orientation(image)
    if image.mode.startswith("I") or (image.mode in ("RGB", "F") and not image.has_transparency_data):
        pixels = np.array(image)
    else:
        pixels = np.array(image.convert("RGBA" if image.has_transparency_data else "RGB"))
    return _upright(_array_as_rgb(pixels), orientation)


def encode_jpeg(pixels: np.ndarray) -> bytes:
    """Encode [H, W, 3] RGB uint8 pixels as a JPEG file."""
    import cv2

    bgr = cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR)
    return cv2.imencode(".jpg", bgr, [cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY])[1].tobytes()


def _decode(content: bytes, header: Header, long_side: int | None) -> np.ndarray:
    import cv2  # importing it takes a tenth of a second, which reading labels does not need

    longest = max(header.width, header.height)
    scale = next((scale for scale in (8, 4, 2) if long_side and longest >= scale * long_side), 1)
    if header.plain_jpeg and content.endswith(END_OF_JPEG):
        # OpenCV's "grayscale" flags set the scale alone. Its "color" ones would also ask for BGR.
        reduced = getattr(cv2, f"IMREAD_REDUCED_GRAYSCALE_{scale}") if scale > 1 else 0
        flags = cv2.IMREAD_COLOR_RGB | cv2.IMREAD_IGNORE_ORIENTATION | reduced
        if (pixels := cv2.imdecode(np.frombuffer(content, np.uint8), flags)) is not None:
            return _upright(pixels, header.orientation)
    if header.needs_opencv:
        if (pixels := cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_UNCHANGED)) is None:
            raise ValueError("OpenCV cannot decode the image")
        return _upright(_array_as_rgb(swap_red_and_blue(pixels)), header.orientation)
    if content.startswith(START_OF_JPEG):
        content = _ended(content)
    with Image.open(io.BytesIO(content)) as image:
        image.draft(None, (max(header.width // scale, 1), max(header.height // scale, 1)))
        return as_rgb(image)


def swap_red_and_blue(pixels: np.ndarray) -> np.ndarray:
    """Convert an array from OpenCV's BGR or BGRA order to RGB or RGBA. A grey one is returned as it is."""
    if pixels.ndim != 3 or pixels.shape[2] not in (3, 4):
        return pixels
    swapped = pixels.copy()
    swapped[..., 0], swapped[..., 2] = pixels[..., 2], pixels[..., 0]
    return swapped


def _has_16_bit_colour(image: ImageFile.ImageFile) -> bool:
    """Pillow's mode for such a file is plain RGB or RGBA. Only its decoder's arguments, such as "RGB;16B", tell."""
    if image.mode not in ("RGB", "RGBA"):
        return False
    if image.format == "PPM":
        return image.tile[0].args == ("RGB", 65535)
    return image.format in ("PNG", "TIFF") and ";16" in str(image.tile[0].args)


def _ended(jpeg: bytes) -> bytes:
    """Add an end to a JPEG, so that it decodes even if it was cut short in a scan or in the tables between scans."""
    last_segment = max(jpeg.rfind(b"\xff\xc4"), jpeg.rfind(b"\xff\xda"))  # a Huffman table, or a scan's header
    length = max(int.from_bytes(jpeg[last_segment + 2 : last_segment + 4]), 2)
    is_whole = last_segment + 2 + length <= len(jpeg)
    return (jpeg if is_whole else jpeg[:last_segment]) + END_OF_JPEG


def _array_as_rgb(pixels: np.ndarray) -> np.ndarray:
    if pixels.ndim == 2:
        pixels = pixels[..., None]
    if pixels.ndim != 3 or pixels.shape[2] > 4 or not pixels.size:
        raise UserError(f"An image array is [height, width] or [height, width, 1 to 4], not {list(pixels.shape)}.")
    if pixels.dtype.kind not in "buif":
        raise UserError(f"An image array holds numbers, not {pixels.dtype}.")
    _check_pixels(pixels.shape[1], pixels.shape[0])
    if pixels.shape[2] in (2, 4):
        colour, alpha = to_8_bits(pixels[..., :-1]), to_8_bits(pixels[..., -1:], stretch=False)
        darkness = (255 - colour).astype(np.uint16) * alpha
        pixels = (255 - (darkness + 127) // 255).astype(np.uint8)
    else:
        pixels = to_8_bits(pixels)
    return np.ascontiguousarray(pixels if pixels.shape[2] == 3 else pixels.repeat(3, axis=2))


def _upright(pixels: np.ndarray, orientation: int) -> np.ndarray:
    if orientation == 1:
        return pixels
    import cv2  # many times faster at this than a strided copy

    swap_axes, mirror_x, mirror_y = TURNS[orientation]
    if swap_axes:
        pixels = cv2.transpose(pixels)
    if mirror_x:
        pixels = cv2.flip(pixels, 1)
    if mirror_y:
        pixels = cv2.flip(pixels, 0)
    return pixels


def _header(file: IO[bytes]) -> Header:
    try:
        header = _bare_jpeg_header(file) or _pillow_header(file)
    except UnidentifiedImageError:
        file.seek(0)
        if file.read(4) not in STARTS_OF_TIFF:
            raise
        header = _deep_tiff_header(file)
    _check_pixels(header.width, header.height)
    return header


def _pillow_header(file: IO[bytes]) -> Header:
    with Image.open(file) as image:
        # Pillow gives a TIFF's size already turned, and decodes a whole PNG in search of late EXIF data.
        upright = image.format == "TIFF" or (image.format == "PNG" and not _png_has_metadata(image, file))
        plain_jpeg = image.format in ("JPEG", "MPO") and image.mode != "CMYK"
        is_deep = _has_16_bit_colour(image)
        _check_pixels(*image.size)
        return Header(*image.size, 1 if upright else _orientation(image), plain_jpeg, needs_opencv=is_deep)


def _deep_tiff_header(file: IO[bytes]) -> Header:
    """Read the header of a TIFF whose pixels Pillow has no mode for, such as float colour. OpenCV turns it upright."""
    file.seek(0)
    tags = Image.Exif()
    tags.load_from_fp(file)
    width, height = int(tags.get(ExifTags.Base.ImageWidth, 0)), int(tags.get(ExifTags.Base.ImageLength, 0))
    if not width or not height:
        raise ValueError("The TIFF file has no size")
    swaps_axes, _, _ = TURNS.get(tags.get(ExifTags.Base.Orientation, 1), TURNS[1])
    return Header(height, width, needs_opencv=True) if swaps_axes else Header(width, height, needs_opencv=True)


def _bare_jpeg_header(file: IO[bytes]) -> Header | None:
    """Read the header of a JPEG that has no EXIF data. Pillow's slower reader would dominate reading a data set."""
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
    """Return whether a PNG has metadata that may rotate it. A file that was cut short raises an error here."""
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
    """Turn the decoders' errors into one that names the file and the cause."""
    try:
        yield
    except (UserError, Image.DecompressionBombError) as error:
        raise UnreadableImageError(path, f"over the limit of {MAX_PIXELS:,} pixels; shrink or tile it") from error
    except UnidentifiedImageError as error:
        raise UnreadableImageError(path, "empty, or not an image") from error
    except DECODING_ERRORS as error:
        raise UnreadableImageError(path, getattr(error, "strerror", None) or "damaged or cut short") from error
