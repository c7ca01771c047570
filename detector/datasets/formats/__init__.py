"""The label formats. Each module here recognises, reads and perhaps writes one, and describes it in its `FORMAT`."""

import importlib
import pkgutil
from functools import cache

from detector.datasets.formats.base import Format
from detector.errors import UserError, nearest


@cache
def all_formats() -> dict[str, Format]:
    """Every format by name, the most preferred first."""
    modules = [importlib.import_module(f"{__name__}.{module.name}") for module in pkgutil.iter_modules(__path__)]
    formats = [module.FORMAT for module in modules if hasattr(module, "FORMAT")]
    return {format_.name: format_ for format_ in sorted(formats, key=lambda format_: -format_.preference)}


def format_named(name: str) -> Format:
    """The format that `data.format=name` means."""
    formats = all_formats()
    if name not in formats:
        raise UserError(f"data.format cannot be {name}. {nearest(name, ['auto', *formats])}")
    return formats[name]
