"""The checkpoint: tensors and plain data only, so that opening one runs no code and downloads nothing."""

import pickle
from io import BytesIO
from pathlib import Path
from typing import Any

import msgspec
import torch

from detector.errors import UserError
from detector.files import BEST, LAST, atomic
from detector.model.migration import from_version_1
from detector.model.network import Network
from detector.model.spec import ModelSpec, not_finite

FORMAT_VERSION = 2


def model_entries(network: Network) -> dict[str, Any]:
    """Return the entries that every checkpoint has, and from which `load_network` builds the network again."""
    weights = {name: tensor.cpu() for name, tensor in network.state_dict().items()}
    return {"format_version": FORMAT_VERSION, "spec": msgspec.to_builtins(network.spec), "weights": weights}


def save_checkpoint(path: Path, network: Network, more: dict[str, Any] | None = None) -> None:
    """Write a checkpoint of `network`, with any `more` entries."""
    write_checkpoint(path, model_entries(network) | (more or {}))


def write_checkpoint(path: Path, content: dict[str, Any]) -> None:
    """Write atomically, so that any earlier file at `path` stays whole until the new one is."""
    buffer = BytesIO()  # torch's own writer reports a full disk as an internal error
    torch.save(content, buffer)
    with atomic(path) as file:
        file.write(buffer.getbuffer())


def read_checkpoint(path: Path, lazily: bool = False) -> dict[str, Any]:
    """Return a checkpoint's entries in the current format. `lazily` leaves the tensors in the file until needed."""
    if not path.is_file():
        raise UserError(f"There is no file {path}. A run's folder holds its model as best.ckpt.")
    try:
        content = torch.load(path, map_location="cpu", weights_only=True, mmap=lazily)
    except (pickle.UnpicklingError, RuntimeError, EOFError, OSError, KeyError, IndexError, ValueError) as error:
        raise UserError(f"{path} is damaged, or is not a checkpoint that `detector train` wrote.") from error
    if not isinstance(content, dict) or not isinstance(version := content.get("format_version"), int):
        raise UserError(f"{path} is not a checkpoint that `detector train` wrote.")
    if version > FORMAT_VERSION:
        raise UserError(f"{path} has format version {version}, and this release reads {FORMAT_VERSION}. Upgrade.")
    try:
        return from_version_1(content) if version == 1 else content
    except (KeyError, TypeError) as error:
        raise UserError(f"{path} is damaged: it lacks {error}.") from error


def training_history(path: Path) -> list[dict[str, float]]:
    """Return the training log of the run whose folder holds the checkpoint `path`, or [] for any other file."""
    if path.name not in (BEST, LAST) or not (last := path.with_name(LAST)).is_file():
        return []
    return read_checkpoint(last, lazily=True).get("callbacks", {}).get("History", {}).get("rows", [])


def load_network(path: Path) -> Network:
    """Return a checkpoint's network, with its averaged weights, on the CPU and in eval mode."""
    content = read_checkpoint(path)
    try:
        with torch.device("meta"):  # skips a random initialisation that would be overwritten at once
            network = Network(msgspec.convert(content["spec"], ModelSpec))
        network.load_state_dict(content["weights"], assign=True)
    except (msgspec.ValidationError, KeyError, RuntimeError) as error:
        raise UserError(f"{path} is damaged: {str(error).splitlines()[0]}") from error
    if not all(tensor.isfinite().all() for tensor in network.state_dict().values()):
        raise not_finite(path)
    return network.eval()
