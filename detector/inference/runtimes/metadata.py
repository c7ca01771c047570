"""The metadata with which an exported model describes itself."""

import json
from collections.abc import Mapping
from pathlib import Path

import msgspec

from detector.errors import UserError
from detector.model.spec import ModelSpec

SPEC_KEY = "detector_spec"
PRECISION_KEY = "precision"
# The fields of the spec that another program needs. Each is also stored by itself.
PLAIN_KEYS = ("classes", "size", "letterbox", "centred", "conf", "tile", "voting")


def to_metadata(spec: ModelSpec, precision: str = "fp32") -> dict[str, str]:
    """Return the entries to store with an export. Every value is JSON text."""
    plain = {key: json.dumps(getattr(spec, key)) for key in PLAIN_KEYS}
    return plain | {PRECISION_KEY: json.dumps(precision), SPEC_KEY: json.dumps(msgspec.to_builtins(spec))}


def stored_precision(metadata: Mapping[str, str]) -> str:
    """Return the type of an export's weights: fp32, fp16 or int8."""
    return json.loads(metadata.get(PRECISION_KEY, '"fp32"'))


def stored_spec(text: str | None, path: Path) -> ModelSpec:
    """Decode the `SPEC_KEY` entry of the export at `path`. `text` is None if it has no such entry."""
    if text is None:
        raise UserError(f"{path} was not written by `detector export`, so its classes and outputs are unknown.")
    try:
        return msgspec.json.decode(text, type=ModelSpec)
    except msgspec.DecodeError as error:
        raise UserError(f"{path} is damaged, or is from a later release: {error}. Export it again.") from error
