"""Darknet's .weights, .cfg and .names files, which OpenCV 4 also reads."""

from pathlib import Path

from detector.console import warn
from detector.export.base import Format, Request
from detector.model.darknet_files import save_darknet


def write(request: Request, path: Path) -> None:
    """Write the .weights file `path`, and the other two files beside it."""
    save_darknet(request.network, path)
    if tile := request.network.spec.tile:
        warn(f"Darknet's files have no place for the tile size. Give tile={tile} when you use them.")


FORMAT = Format((".weights", ".cfg", ".names"), "torch", (), write)
