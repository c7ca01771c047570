"""A run's config.yaml: writing it, reading it back, and migrating one of an earlier release.

config.yaml holds the values that the run used, including those that rules chose. chosen.json says which those are, and
what the user had asked for instead. So the same command is recognised again, and other hardware gets its own values.
"""

import json
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml
from omegaconf import DictConfig, OmegaConf

from detector.commands.config import literal
from detector.commands.config.composing import default_config
from detector.errors import UserError
from detector.files import CONFIG, atomic, write_json
from detector.settings import preset

CHOSEN = "chosen.json"
ORIGINAL = "config.v1.yaml"  # a migrated run keeps its config as it was
# Its defaults for the keys that a rule now chooses.
VERSION_1_DEFAULTS = {"loss.box_weight": 5.0, "loss.class_weight": 1.0, "data.cache_gb": 4}
LEFT_TO_A_RULE = (None, "auto")
MODEL_KEYS = ("model.backbone", "model.size", "model.width", "model.scale_x_y", "model.shared_classes")  # see auto.yaml
OPTIM_KEYS = ("optim.lr", "optim.backbone_share", "optim.thaw_steps")
RECIPE_KEYS = ("batch_size", "freeze", "data.repeats", *MODEL_KEYS, *OPTIM_KEYS)  # kept on resuming
UNRESOLVED_GROUPS = ("logger", "callbacks")  # they follow `${out}` when the folder moves, and may read secrets


def write_config(asked: DictConfig, folder: Path, in_use: Mapping[str, Any] | None = None) -> None:
    """Write `folder/config.yaml`.

    Args:
        asked: The config as the user gave it. Its `out` is set to `folder`.
        folder: The run's folder.
        in_use: The run's values, by dotted key. They are recorded where `asked` leaves a key to a rule.
    """
    asked.out = literal(str(folder))
    values: Any = _escaped(OmegaConf.to_container(asked, resolve=True))
    values |= {group: OmegaConf.to_container(asked[group]) if asked.get(group) else {} for group in UNRESOLVED_GROUPS}
    used, chosen = OmegaConf.create(values | {"resume": None}), {}
    for key, value in (in_use or {}).items():
        if (request := OmegaConf.select(asked, key)) in LEFT_TO_A_RULE:
            OmegaConf.update(used, key, value)
            chosen[key] = {"asked": request, "chosen": value}
    if began_in_version_1(folder) and not (folder / ORIGINAL).exists():
        shutil.copyfile(folder / CONFIG, folder / ORIGINAL)
    # A process that is killed between the two files must leave a record of every choice that is in either config.
    write_json(folder / CHOSEN, _choices(folder) | chosen, indent=1)
    with atomic(folder / CONFIG) as file:
        file.write(OmegaConf.to_yaml(used).encode())
    write_json(folder / CHOSEN, chosen, indent=1)


def saved_config(folder: Path) -> DictConfig:
    """Return the config of the run in `folder` as the user gave it, with the keys of this release."""
    try:
        cfg = OmegaConf.load(folder / CONFIG)
    except (OSError, yaml.YAMLError) as error:
        raise UserError(f"{folder} is not a run's folder: it holds no readable {CONFIG}.") from error
    if not isinstance(cfg, DictConfig) or not cfg.keys() >= {"assigner", "augment", "trainer"}:
        raise UserError(f"{folder} is not a run's folder: its {CONFIG} is another program's. Choose another.")
    for key, choice in _choices(folder).items():
        if OmegaConf.select(cfg, key) == choice["chosen"]:  # otherwise the user has edited the file
            OmegaConf.update(cfg, key, choice["asked"])
    return cfg if "callbacks" in cfg else _from_version_1(cfg)


def chosen_values(folder: Path | None) -> dict[str, Any]:
    """Return the values that rules chose for the run in `folder`, by dotted key."""
    return {key: choice["chosen"] for key, choice in _choices(folder).items()} if folder else {}


def with_earlier_choices(asked: DictConfig, folder: Path) -> DictConfig:
    """Return `asked` with the recipe that rules chose when the run in `folder` began, whatever they would say now."""
    lengths = ("epochs", "minutes", "trainer.max_epochs", "trainer.max_steps", "trainer.max_time")
    has_length = any(OmegaConf.select(asked, key) for key in lengths)
    kept = RECIPE_KEYS if has_length else (*RECIPE_KEYS, "epochs")
    cfg = asked.copy()
    fill_open_keys(cfg, {key: value for key, value in chosen_values(folder).items() if key in kept})
    return cfg


def fill_open_keys(cfg: DictConfig, values: Mapping[str, Any]) -> None:
    """Set those of the dotted keys that `cfg` leaves to a rule."""
    for key, value in values.items():
        if OmegaConf.select(cfg, key) in LEFT_TO_A_RULE:
            OmegaConf.update(cfg, key, value, force_add=True)


def began_in_version_1(folder: Path) -> bool:
    """Return whether a release of format version 1 started the run in `folder`."""
    return (folder / ORIGINAL).exists() or ((folder / CONFIG).is_file() and not (folder / CHOSEN).exists())


def with_version_1_defaults(cfg: DictConfig) -> DictConfig:
    """Return `cfg` as version 1 read the same command, when the default model was ResNet-18."""
    cfg = cfg.copy()
    model = {f"model.{key}": value for key, value in preset("model", "resnet18").items()}
    fill_open_keys(cfg, model | VERSION_1_DEFAULTS)
    return cfg


def _from_version_1(cfg: DictConfig) -> DictConfig:
    """Version 1 had no callbacks, recorded keys that nothing read, and split batches by `accumulate_grad_batches`."""
    old: Any = OmegaConf.to_container(cfg)
    defaults = default_config("train")
    new = {key: old.get(key, default) for key, default in defaults.items()}
    old["loss"].pop("_target_", None)
    old["data"]["micro_batches"] = old["trainer"].pop("accumulate_grad_batches", None)
    for group in ("data", "loss", "model", "optim"):
        new[group] = {key: old[group].get(key, default) for key, default in defaults[group].items()}
    new["model"]["shared_classes"] = False
    new["trainer"] = defaults["trainer"] | old["trainer"]
    return OmegaConf.create(new)


def _choices(folder: Path) -> dict[str, Any]:
    return json.loads((folder / CHOSEN).read_bytes()) if (folder / CHOSEN).is_file() else {}


def _escaped(value: Any) -> Any:
    """Keep a `${` in resolved text, such as a path, from being read as an interpolation again."""
    if isinstance(value, dict):
        return {key: _escaped(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_escaped(item) for item in value]
    return literal(value) if isinstance(value, str) else value
