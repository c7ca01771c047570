"""The data settings that a run has saved in its folder."""

from dataclasses import fields
from pathlib import Path
from typing import Any

import yaml
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from detector.datasets.source import DataSource
from detector.errors import UserError
from detector.files import CONFIG

SPLIT_KEYS = ("train", "val", "test")


def run_folder_of(model_file: Path) -> Path | None:
    """Return the folder of the training run in which a model's file lies, or None if it lies elsewhere."""
    folder = model_file.absolute().parent
    return folder if (folder / "splits" / "val.npz").is_file() or saved_source(folder) else None


def saved_source(folder: Path) -> DataSource | None:
    """Return the `data.*` keys of the run in `folder`, or None if it holds no run's config.yaml."""
    if not (path := folder / CONFIG).is_file():
        return None
    try:
        data = _data_keys(path)
    except (yaml.YAMLError, OmegaConfBaseException) as error:
        raise UserError(f"{path} is damaged. Restore it, or move the model out of this folder.") from error
    if data is None:
        return None
    values = {field.name: data[field.name] for field in fields(DataSource) if data.get(field.name) is not None}
    for key in values.keys() & SPLIT_KEYS:
        values[key] = Path(values[key])
    return DataSource(**values)


def _data_keys(path: Path) -> Any:
    """Return the `data` section of a run's config.yaml, or None if the file is another program's."""
    config = yaml.safe_load(path.read_bytes())
    if not isinstance(config, dict) or not isinstance(data := config.get("data"), dict) or "val_share" not in data:
        return None
    # OmegaConf wrote the file, and only it undoes the escaping of a `${` in a path.
    return OmegaConf.to_container(OmegaConf.create(config).data, resolve=True)
