"""Find a font in which a caption can be read, whatever its script."""

import string
from collections.abc import Iterator
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from PIL import ImageFont

NEVER_A_LETTER = "\U0010ffff"  # every font draws its placeholder for this
USUAL_CHARACTERS = frozenset(string.ascii_letters + string.digits + ".#")


def legible(text: str, size: int) -> tuple[str, ImageFont.FreeTypeFont]:
    """Return `text` and a font of `size` pixels that has all its characters.

    If no installed font has them, the characters that the default font lacks are spelt in Latin letters instead.
    """
    file = _font_file(frozenset(character for character in text if not character.isascii()))
    if file is None:
        from anyascii import anyascii

        file = _default_file()
        text = "".join(c if _has(_font(file, size), c) else anyascii(c) for c in text)
    return text, _font(file, size)


@cache
def _font_file(characters: frozenset[str]) -> str | None:
    """Return the first font file that has these characters as well as the usual ones."""
    if not characters:
        return _default_file()
    for file in _installed_files():
        try:
            font = ImageFont.truetype(file, 16)
            if all(_has(font, character) for character in [*characters, *USUAL_CHARACTERS]):
                return file
        except OSError:  # a font that FreeType cannot scale, such as one of coloured emoji
            continue
    return None


def _has(font: ImageFont.FreeTypeFont, character: str) -> bool:
    return bytes(font.getmask(character)) != bytes(font.getmask(NEVER_A_LETTER))


def _installed_files() -> Iterator[str]:
    yield _default_file()
    from matplotlib.font_manager import findSystemFonts

    # Short names come first, since bold and italic faces have longer ones. "LastResort" has only placeholders.
    files = sorted(findSystemFonts(), key=lambda file: ("Regular" not in file, len(Path(file).name), file))
    yield from (file for file in files if "LastResort" not in file)


@cache
def _default_file() -> str:
    """Return the path of DejaVu Sans, which comes with matplotlib. Importing that would take longer than drawing."""
    package = find_spec("matplotlib")
    assert package is not None
    return str(Path(str(package.origin)).with_name("mpl-data") / "fonts" / "ttf" / "DejaVuSans.ttf")


@cache
def _font(file: str, size: int) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(file, size)
