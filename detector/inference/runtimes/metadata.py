"""How an exported model describes itself."""

import json
from pathlib import Path

import msgspec

from detector.errors import UserError
from detector.model.spec import ModelSpec

SPEC_KEY = "detector_spec"
# What another program needs, each as JSON.
PLAIN_KEYS = ("classes", "size", "letterbox", "centred", "conf", "tile", "voting")


def to_metadata(spec: ModelSpec) -> dict[str, str]:
    plain = {key: json.dumps(getattr(spec, key)) for key in PLAIN_KEYS}
    return plain | {SPEC_KEY: json.dumps(msgspec.to_builtins(spec))}


def stored_spec(text: str | None, path: Path) -> ModelSpec:
    if text is None:
        raise UserError(f"{path} was not written by `detector export`, so its classes and outputs are unknown.")
    try:
        return msgspec.json.decode(text, type=ModelSpec)
    except msgspec.DecodeError as error:
        raise UserError(f"{path} is damaged, or is from a later release: {error}. Export it again.") from error
