"""Taking paths apart, and reading files within a size limit.

Paths are absolute strings throughout this package, because `Path` objects would cost more than reading the labels.
"""

import codecs
import os
import re

import msgspec

from detector.errors import UserError

MAX_LABEL_BYTES = 32 << 20  # one image's labels, or a list of images
MAX_CONFIG_BYTES = 2 << 20  # a config, or a list of classes
MAX_SET_BYTES = 4 << 30  # a file that labels many images


def folder_of(path: str) -> str:
    return path.rpartition(os.sep)[0]


def name_of(path: str) -> str:
    return path.rpartition(os.sep)[2]


def stem_of(path: str) -> str:
    return name_of(path).rpartition(".")[0]


def is_inside(path: str, folder: str) -> bool:
    """Whether `path` is `folder` or lies anywhere beneath it."""
    return path == folder or path.startswith(os.path.join(folder, ""))


def checked_size(path: str, limit: int) -> int:
    """Return a file's size in bytes, and refuse the file if that passes `limit`."""
    size = os.path.getsize(path)
    if size > limit:
        raise UserError(f"{path} passes the limit of {limit >> 20:,} MB for such a file. Split or remove it.")
    return size


def read_bytes(path: str, limit: int = MAX_LABEL_BYTES) -> bytes:
    if checked_size(path, limit) == 0:  # a pipe also reports this size, and reading it would never end
        return b""
    with open(path, "rb", buffering=0) as file:
        return file.readall()


def read_text(path: str, limit: int = MAX_LABEL_BYTES) -> str:
    try:
        return read_bytes(path, limit).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise not_utf8(path) from error


def read_json[T](path: str, kind: type[T], title: str, limit: int) -> T:
    """Decode a JSON file into `kind`. `title` names the format that it should have, for messages."""
    content = read_bytes(path, limit).removeprefix(codecs.BOM_UTF8)
    if b"NaN" in content or b"Infinity" in content:  # Python writes these, and one bad box must not lose the file
        content = re.sub(rb"(?<=[\[,:\s])(NaN|-?Infinity)(?=\s*[,\]}])", b"null", content)
    try:
        return msgspec.json.decode(content, type=kind)
    except msgspec.ValidationError as error:
        raise UserError(f"{path} is not a {title} file: {error}.") from error
    except (ValueError, RecursionError) as error:
        raise UserError(f"{path} is cut short, damaged or not UTF-8 ({error}). Export or copy it again.") from error


def not_utf8(path: str) -> UserError:
    return UserError(f"{path} is not UTF-8 text. Save it as UTF-8.")


def head_of(path: str, length: int) -> bytes:
    """The first bytes of a file, for telling what kind it is. Zero bytes, as UTF-16 has them, are left out."""
    if not os.path.isfile(path):
        return b""
    with open(path, "rb") as file:
        return file.read(length).replace(b"\0", b"")


def starts_with_box_row(path: str) -> bool:
    """Whether a text file begins with a row of five or more numbers."""
    return bool(re.match(rb"\W*\d[\d.eE+-]*([ \t,;]+[\d.,eE+-]+){4}", head_of(path, 256)))
