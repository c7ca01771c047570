"""Boxes and captions on pictures."""

import colorsys
import math
from collections.abc import Sequence
from functools import cache, lru_cache
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

Colour = tuple[int, int, int]
Font = ImageFont.FreeTypeFont
# For scripts that DejaVu lacks. Pillow looks for these in the system's font folders.
SYSTEM_FONTS = (
    *("NotoSansCJK-Regular.ttc", "wqy-microhei.ttc", "DroidSansFallbackFull.ttf"),  # Linux
    *("Arial Unicode.ttf", "PingFang.ttc"),  # macOS
    *("msyh.ttc", "YuGothR.ttc", "malgun.ttf", "Nirmala.ttf", "LeelawUI.ttf"),  # Windows
)
SHEET_COLOUR = (32, 32, 32)


def draw(image: np.ndarray, boxes: np.ndarray, labels: np.ndarray, captions: Sequence[str]) -> np.ndarray:
    """A copy of an RGB image with boxes on it. Where captions overlap, the earlier box's is on top.

    Args:
        boxes: [N, 4] xyxy pixels.
        labels: [N] class indices, which choose the colours.
        captions: one for each box; an empty one is not drawn.
    """
    canvas = np.array(image)
    height, width = canvas.shape[:2]
    side, boxes = math.sqrt(height * width), np.nan_to_num(np.reshape(boxes, (-1, 4)))
    if len(boxes):  # on a large picture of small objects, captions that suit the picture would bury them
        side = min(side, 12 * float(np.median(np.abs(boxes[:, 2:] - boxes[:, :2])))) or side
    line, font_size = math.ceil(side / 300), max(round(side / 36), 10)
    corners = boxes.clip(0, [width, height] * 2).round().astype(int).tolist()
    items = list(zip(corners, map(colour_of, labels), captions, strict=True))[::-1]
    for (x1, y1, x2, y2), colour, _ in items:
        inside = canvas[y1 : max(y2, y1 + 1), x1 : max(x2, x1 + 1)]
        inside[:line] = inside[-line:] = inside[:, :line] = inside[:, -line:] = colour
    for (x1, y1, _, _), colour, caption in items:
        if caption:
            tag = _tag(caption, colour, font_size)[:height, :width]
            top = y1 - len(tag) if y1 >= len(tag) else min(y1, height - len(tag))
            left = min(x1, width - tag.shape[1])
            canvas[top : top + len(tag), left : left + tag.shape[1]] = tag
    return canvas


def contact_sheet(images: Sequence[np.ndarray], cell: int = 480, gap: int = 4) -> np.ndarray:
    """RGB images in a near-square grid. Those with a side longer than `cell` are shrunk."""
    pictures = [Image.fromarray(image) for image in images]
    for picture in pictures:
        picture.thumbnail((cell, cell))
    width, height = (max((picture.size[axis] for picture in pictures), default=0) + gap for axis in (0, 1))
    columns = max(math.ceil(math.sqrt(len(pictures))), 1)
    sheet = Image.new("RGB", (columns * width + gap, math.ceil(len(pictures) / columns) * height + gap), SHEET_COLOUR)
    for index, picture in enumerate(pictures):
        row, column = divmod(index, columns)
        left, top = (width + gap - picture.width) // 2, (height + gap - picture.height) // 2
        sheet.paste(picture, (column * width + left, row * height + top))
    return np.array(sheet)


def colour_of(label: int) -> Colour:
    """Steps of the golden ratio keep the hues of neighbouring labels far apart."""
    red, green, blue = colorsys.hsv_to_rgb((0.36 + int(label) * 0.618034) % 1, 0.8, (1, 0.8)[int(label) // 5 % 2])
    return round(255 * red), round(255 * green), round(255 * blue)


@lru_cache(maxsize=2048)  # a video repeats its captions
def _tag(caption: str, colour: Colour, size: int) -> np.ndarray:
    caption = " ".join(caption.split())[:100]
    font, margin = _font(_font_file(frozenset(c for c in caption if not c.isascii())), size), max(size // 5, 2)
    tag = Image.new("RGB", (math.ceil(font.getlength(caption)) + 2 * margin, size + 2 * margin), colour)
    ink = "black" if np.dot(colour, (0.299, 0.587, 0.114)) > 130 else "white"
    ImageDraw.Draw(tag).text((margin, tag.height / 2), caption, ink, font, anchor="lm")
    return np.asarray(tag)


@cache
def _font_file(characters: frozenset[str]) -> str:
    """The first font that has all these characters, or else the one that comes with matplotlib."""
    package = find_spec("matplotlib")  # importing it would take longer than drawing
    assert package is not None
    default = str(Path(str(package.origin)).with_name("mpl-data") / "fonts" / "ttf" / "DejaVuSans.ttf")
    for file in (default, *SYSTEM_FONTS):
        try:
            font = _font(file, 16)
        except OSError:
            continue
        placeholder = bytes(font.getmask("\U0010ffff"))
        if all(bytes(font.getmask(character)) != placeholder for character in characters):
            return file
    return default


@cache
def _font(file: str, size: int) -> Font:
    return ImageFont.truetype(file, size)
