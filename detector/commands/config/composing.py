"""Composes a command's config with Hydra, and turns each mistake in it into a one-line message."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import hydra
import yaml
from hydra.core.config_search_path import ConfigSearchPath
from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.plugins import Plugins
from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from hydra.plugins.search_path_plugin import SearchPathPlugin
from omegaconf import MISSING, DictConfig, OmegaConf, open_dict
from omegaconf.errors import GrammarParseError, OmegaConfBaseException

from detector.commands.config.arguments import (
    PATH_KEYS,
    TEACHING_KEYS,
    as_override,
    key_of,
    only_prints,
    split_arguments,
)
from detector.commands.config.building import plain
from detector.commands.config.keys import leaves, unknown_key_message, unread_keys, unresolved
from detector.errors import UserError, nearest
from detector.settings import CONF

ESCAPING = "For a literal ${, write \\${."


@dataclass(frozen=True)
class Request:
    """What Hydra is asked to compose.

    Attributes:
        command: The command, such as "train".
        config_name: The config file to start from, without its extension.
        folders: Where to look for config files, in order.
        overrides: The `key=value` arguments, in Hydra's grammar.
    """

    command: str
    config_name: str
    folders: tuple[Path, ...]
    overrides: tuple[str, ...]

    @classmethod
    def parse(cls, command: str, arguments: Sequence[str]) -> "Request":
        """Read the arguments that follow the command's name."""
        flags, typed_in = split_arguments(arguments)
        for folder in (flags.config_path, flags.config_dir):
            if folder and not folder.is_dir():
                raise UserError(f"There is no folder {folder} to look for configs in.")
        for argument in typed_in:
            _check_form(command, argument)
        name = (flags.config_name or command).removesuffix(".yaml")
        in_order = [flags.config_path, CONF, flags.config_dir or Path("conf")]
        folders = dict.fromkeys(folder.resolve() for folder in in_order if folder and folder.is_dir())
        return cls(command, name, tuple(folders), tuple(map(as_override, typed_in)))

    def own_overrides(self) -> list[str]:
        """Return the overrides of the command's own config. Only that of train can hold an experiment."""
        return [word for word in self.overrides if self.command == "train" or not word.startswith("+experiment=")]

    def may_add_keys(self) -> bool:
        """Say whether the config can have keys that conf/ does not. Hydra refuses any others itself."""
        added = [key_of(word) for word in self.overrides if word.startswith("+")]
        unchecked = [key for key in added if key != "experiment" and not key.startswith("trainer.")]
        adds_trainer = self.command not in ("train", "evaluate") and any(key.startswith("trainer.") for key in added)
        has_own_files = self.folders != (CONF,) or "hydra.searchpath" in map(key_of, self.overrides)
        return bool(unchecked) or adds_trainer or has_own_files or self.config_name != self.command


def compose(command: str, arguments: Sequence[str]) -> DictConfig:
    """Return a command's config.

    Args:
        command: The command, such as "train".
        arguments: What follows the command's name: `key=value` arguments, `--config-dir` and the like.

    Raises:
        UserError: If an argument cannot be read, a key would be ignored, or a `${...}` cannot be resolved.
    """
    flags, _ = split_arguments(arguments)
    if only_prints(flags):
        raise UserError("Flags that only print something, such as --cfg and --help, are for the command line.")
    cfg = compose_with_hydra_node(Request.parse(command, arguments))
    hydra_node = cfg.hydra
    if "${hydra:" in str(cfg):
        HydraConfig.instance().set_config(cfg)
    with open_dict(cfg):
        del cfg["hydra"]
    if hydra_node.mode == hydra.types.RunMode.MULTIRUN:
        raise UserError("hydra.mode is not read. Add -m to the command to run a sweep.")
    check_values(cfg)
    return cfg


def compose_with_hydra_node(request: Request) -> DictConfig:
    """Return the config, with Hydra's own settings under `hydra`. Its keys are checked, but not yet its values."""
    with running_hydra(request.folders), explained(request.command):
        overrides = request.own_overrides()
        cfg = hydra.compose(request.config_name, overrides, return_hydra_config=True)
        if len(overrides) < len(request.overrides):
            _take_data_from_experiment(cfg, request)
    if request.may_add_keys():
        check_keys(request.command, cfg)
    return cfg


def _take_data_from_experiment(cfg: DictConfig, request: Request) -> None:
    """An experiment is about training, but it also says which data to use, and how that is split and augmented."""
    shared = ("experiment", "data", "size", "augment", "hydra")
    overrides = [word for word in request.overrides if key_of(word).partition(".")[0] in shared]
    training = hydra.compose("train", overrides)
    if request.may_add_keys():
        check_keys("train", training)
    with open_dict(cfg):
        for key in cfg.get("data", ()):
            if key in training.data:
                cfg.data[key] = training.data[key]
        if request.command == "inspect":
            cfg.augment, cfg.size = training.augment, training.size or training.model.size or cfg.size


class _MoreFolders(SearchPathPlugin):
    """Adds folders to the search path, which Hydra's compose API has no argument for."""

    folders: ClassVar[Sequence[Path]] = ()

    def manipulate_search_path(self, search_path: ConfigSearchPath) -> None:
        for folder in self.folders:
            search_path.append("detector", f"file://{folder}")


@contextmanager
def running_hydra(folders: Sequence[Path] = (CONF,)) -> Iterator[Any]:
    """Start Hydra on folders of configs, and yield it. The Hydra of a calling program is put back afterwards."""
    callers = GlobalHydra.instance().hydra
    GlobalHydra.instance().clear()
    Plugins.instance().register(_MoreFolders)
    _MoreFolders.folders = folders[1:]
    try:
        with hydra.initialize_config_dir(str(folders[0]), job_name="detector", version_base="1.3"):
            yield GlobalHydra.instance().hydra
    finally:
        _MoreFolders.folders = ()
        GlobalHydra.instance().hydra = callers


def default_config(command: str) -> dict[str, Any]:
    """Return the command's built-in config as nested dicts."""
    with running_hydra():
        return unresolved(hydra.compose(command))


def check_keys(command: str, cfg: DictConfig) -> None:
    """Refuse a config that has a key which nothing reads, or that lacks one which the command needs."""
    defaults = default_config(command)
    if unread := unread_keys(cfg, defaults | {"hydra": None}):
        raise UserError(unknown_key_message(command, unread[0], defaults))
    missing = [key for key in defaults if key not in cfg.keys() | {"logger", "callbacks", *TEACHING_KEYS}]
    if missing:
        raise UserError(f"The config has no key {missing[0]}. Begin your file with `defaults: [{command}, _self_]`.")


def check_values(cfg: DictConfig) -> None:
    """Refuse a value that would fail only when it is read: `???`, a bad `${...}`, or an unknown user's `~name`."""
    for key, written in leaves(unresolved(cfg)):
        if written == MISSING:
            raise UserError(f"{key} has no value. Add {key}=... to the command.")
        value = written
        if "${" in str(written):
            try:
                value = plain(OmegaConf.select(cfg, key))
            except OmegaConfBaseException as error:
                raise UserError(f"Cannot resolve {key}={written}: {first_line(error)}. {ESCAPING}") from error
        if key == "out" and "callbacks" in cfg and "${" in str(value):  # Hydra resolves a class's arguments twice
            raise UserError("Loggers and callbacks cannot be given a folder with ${ in its name. Choose another out=.")
        if key in PATH_KEYS or key == "model.pretrained":
            for path in value if isinstance(value, list) else [value]:
                _check_home_folder(key, str(path))


def _check_home_folder(key: str, path: str) -> None:
    if os.path.expanduser(path).startswith("~"):
        user = Path(path).parts[0][1:]
        raise UserError(f"{key}={path} is in the home folder of {user}, and there is no such user. Try ./{path}.")


def _check_form(command: str, argument: str) -> None:
    key = key_of(argument)
    if argument.startswith("-"):  # as in `--batch-size 8`, which other tools take
        key, defaults = key.lstrip("-").replace("-", "_"), default_config(command)
        advice = f"Write {key}=VALUE." if key in defaults else unknown_key_message(command, key, defaults)
        raise UserError(f"There is no flag {argument}, since settings are written key=value. {advice}")
    if not key:
        raise UserError(f"Cannot read {argument!r}. Arguments are written key=value, with no spaces around the =.")
    if key == "hydra.run.dir":
        raise UserError("hydra.run.dir is not read. Name the folder for the results with out=.")
    if key == "data" and os.path.exists(argument.partition("=")[2]):
        raise UserError(f"Name the data set with data.root={argument.partition('=')[2]}.")


@contextmanager
def explained(command: str) -> Iterator[None]:
    """Turn an error of Hydra's into a `UserError` of one line, which names the nearest valid key or value."""
    try:
        yield
    except (HydraException, OmegaConfBaseException, yaml.YAMLError, ValueError) as error:
        if str(error).startswith("Config group override"):
            raise UserError(
                "A config group takes a name, as in model=resnet50. For no loggers, write logger=[]."
            ) from error
        if type(error) is ValueError:  # not one of Hydra's
            raise
        raise UserError(_explanation(command, error)) from error


def _explanation(command: str, error: Exception) -> str:
    if isinstance(error, MissingConfigException):
        return _missing_file(command, error)
    if isinstance(error, OverrideParseException):
        return f"Cannot read {error.override}. Write key=value, with unusual values in quotes: \"key='a=b'\"."
    if isinstance(error.__cause__, GrammarParseError):
        return f"A ${{...}} cannot be read: {first_line(error.__cause__)}. {ESCAPING}"
    if unknown := re.match(r"Could not override '(.+?)'", str(error)):
        key, defaults = unknown[1], default_config(command)
        if key == "experiment" or (command == "train" and (CONF / key).is_dir()):
            return f"Write +{key}=..., with a plus sign."
        if key in defaults and "defaults list" in str(error):
            return f"Hydra takes {key}= for a config group, since your config folder has a subfolder {key}. Move it."
        return unknown_key_message(command, key, defaults)
    if ambiguous := re.match(r"Ambiguous value for argument '\+*(.*)'", str(error)):
        return f"{ambiguous[1]} has several values. Write a list as [a,b], or train with each in turn by adding -m."
    return " ".join(line.strip() for line in str(error).splitlines()[:2]) or first_line(error.__cause__ or error)


def _missing_file(command: str, error: MissingConfigException) -> str:
    group, in_group, name = str(error.missing_cfg_file).partition("/")
    if not in_group:
        return f"There is no config file {group}.yaml. Name the folder that holds it with --config-dir."
    if group == "data":
        return f"Name the data set with data.root={name}."
    if group == "model" and name.endswith((".ckpt", ".weights", ".onnx", ".xml")):
        return f"Name a trained model with weights={name}."
    if group == "hydra":
        return first_line(error)
    options = error.options or [file.stem for file in (CONF / group).glob("*.yaml")]
    return f"There is no {group}={name}. {nearest(name, options)}"


def first_line(error: BaseException) -> str:
    """Return the first line of an error's message, without a full stop."""
    return str(error).strip().partition("\n")[0].rstrip(".")
