"""Draw boxes, captions and trails on pictures."""

import colorsys
import math
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from PIL import Image, ImageDraw

from detector.media.fonts import legible

Colour = tuple[int, int, int]
MAX_CAPTION_LENGTH = 100
GOLDEN_RATIO = 0.618034
SHEET_COLOUR = (32, 32, 32)


def draw(
    image: np.ndarray, boxes: np.ndarray, labels: np.ndarray, captions: Sequence[str], trails: Sequence[np.ndarray] = ()
) -> np.ndarray:
    """Return a copy of an image with boxes on it. Where captions overlap, the earlier box's is on top.

    Args:
        image: [H, W, 3] RGB uint8 pixels.
        boxes: [N, 4] xyxy pixels.
        labels: [N] integers, such as class indices, which choose the colours.
        captions: one for each box; an empty one is not drawn.
        trails: for each box, the [K, 2] xy positions of a line to draw in its colour.
    """
    canvas = np.array(image)
    height, width = canvas.shape[:2]
    boxes = np.nan_to_num(np.reshape(boxes, (-1, 4)))
    line, font_size = _line_and_font_size(boxes, width, height)
    corners = boxes.clip(0, [width, height, width, height]).round().astype(int).tolist()
    colours = [colour_of(label) for label in labels]
    for trail, colour in zip(trails, colours, strict=False):
        _draw_line(canvas, trail, colour, line)
    items = list(zip(corners, colours, captions, strict=True))[::-1]
    for (x1, y1, x2, y2), colour, _ in items:
        inside = canvas[y1 : max(y2, y1 + 1), x1 : max(x2, x1 + 1)]
        inside[:line] = inside[-line:] = inside[:, :line] = inside[:, -line:] = colour
    for (x1, y1, _, _), colour, caption in items:
        if caption:
            tag = _tag(caption, colour, font_size)[:height, :width]
            tag_height, tag_width = tag.shape[:2]
            top = y1 - tag_height if y1 >= tag_height else min(y1, height - tag_height)  # above the box if it fits
            left = min(x1, width - tag_width)
            canvas[top : top + tag_height, left : left + tag_width] = tag
    return canvas


def contact_sheet(images: Sequence[np.ndarray], cell: int = 480, gap: int = 4) -> np.ndarray:
    """Arrange RGB images in a nearly square grid, `gap` pixels apart. Each is shrunk to fit in `cell` pixels."""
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
    """Return a label's RGB colour. Steps of the golden ratio keep the hues of neighbouring labels far apart."""
    hue = (0.36 + int(label) * GOLDEN_RATIO) % 1
    brightness = 1 if label % 10 < 5 else 0.8  # every fifth hue is alike
    red, green, blue = colorsys.hsv_to_rgb(hue, 0.8, brightness)
    return round(255 * red), round(255 * green), round(255 * blue)


def _line_and_font_size(boxes: np.ndarray, width: int, height: int) -> tuple[int, int]:
    """Choose sizes in pixels that suit the picture, but that do not bury small objects."""
    side = math.sqrt(height * width)
    if len(boxes) and (box_side := float(np.median(np.abs(boxes[:, 2:] - boxes[:, :2])))):
        side = min(side, 12 * box_side)
    return math.ceil(side / 300), max(round(side / 36), 10)


def _draw_line(canvas: np.ndarray, points: np.ndarray, colour: Colour, thickness: int) -> None:
    import cv2  # importing it takes a tenth of a second, which drawing boxes does not need

    cv2.polylines(canvas, [points.round().astype(np.int32)], False, colour, thickness, cv2.LINE_AA)


@lru_cache(maxsize=2048)  # a video repeats its captions
def _tag(caption: str, colour: Colour, size: int) -> np.ndarray:
    """Render a caption on a coloured background, as [H, W, 3] RGB pixels."""
    text, font = legible(" ".join(caption.split())[:MAX_CAPTION_LENGTH], size)
    margin = max(size // 5, 2)
    tag = Image.new("RGB", (math.ceil(font.getlength(text)) + 2 * margin, size + 2 * margin), colour)
    is_bright = np.dot(colour, (0.299, 0.587, 0.114)) > 130
    ImageDraw.Draw(tag).text((margin, tag.height / 2), text, "black" if is_bright else "white", font, anchor="lm")
    return np.asarray(tag)
