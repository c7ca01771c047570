"""The flags that print something instead of running the command: --help, --cfg, --info and their like."""

import re
from argparse import Namespace
from collections.abc import Collection, Sequence
from functools import reduce
from importlib import import_module
from importlib.metadata import version
from operator import getitem

import hydra
import yaml
from hydra.core.hydra_config import HydraConfig
from omegaconf import OmegaConf

from detector.commands import runs
from detector.commands.config.arguments import flag_parser, split_arguments
from detector.commands.config.completion import completion_text
from detector.commands.config.composing import (
    CONF,
    Request,
    compose_with_hydra_node,
    default_config,
    explained,
    running_hydra,
)
from detector.commands.config.keys import all_keys, unresolved
from detector.errors import UserError, nearest


def show(command: str, arguments: Sequence[str], commands: Collection[str]) -> None:
    """Print what the flags among a command's `arguments` ask for. `commands` are the names of all commands."""
    flags, overrides = split_arguments(arguments)
    if flags.help:
        print(help_text(command, import_module(f"detector.commands.{command}").__doc__ or ""))
    elif flags.hydra_help:
        print(hydra_help_text())
    elif flags.version:
        print(version_text())
    elif flags.shell_completion:
        print(completion_text(overrides, commands))
    elif flags.cfg:
        print(config_text(Request.parse(command, arguments), flags))
    else:
        show_info(Request.parse(command, arguments), flags.info)


def help_text(command: str, introduction: str) -> str:
    """Return the page of `--help`: the `introduction`, the config groups, and every key with its default."""
    introduction = re.sub(r"(?m)^ *detector ", "  detector ", introduction)
    sections = [introduction.strip()]
    if command == "train":
        groups = ["model", "assigner", "logger", "+experiment", "+sweep"]
        lines = [f"  {group}={{{','.join(_options(group.lstrip('+')))}}}" for group in groups]
        sections.append("Config groups:\n\n" + "\n".join(lines))
    sections.append(f"Every key, with its default:\n\n{OmegaConf.to_yaml(default_config(command))}".rstrip())
    sections.append("--cfg job shows the config that your arguments give, and --hydra-help lists the other flags.")
    return "\n\n".join(sections)


def _options(group: str) -> list[str]:
    return sorted(file.stem for file in (CONF / group).glob("*.yaml"))


def version_text() -> str:
    """Return the line of `--version`."""
    return f"detector {version('detector')}, Hydra {hydra.__version__}"


def hydra_help_text() -> str:
    """Return the page of `--hydra-help`: Hydra's flags and its own config groups."""
    with running_hydra() as app:
        groups = app.format_config_groups(lambda group: group.startswith("hydra/"))
    return f"Hydra {hydra.__version__}\n\n{flag_parser().format_help()}\nHydra's config groups:\n\n{groups}"


def config_text(request: Request, flags: Namespace) -> str:
    """Return the YAML that `--cfg` asks for, with `--package` and `--resolve` applied."""
    cfg = compose_with_hydra_node(request)
    HydraConfig.instance().set_config(cfg)  # for ${hydra:...}
    if cfg.get("resume"):  # a resumed run has its own config
        resumed = runs.resumed(cfg, request.overrides)
        OmegaConf.update(resumed, "hydra", cfg.hydra, force_add=True)
        cfg = resumed
    OmegaConf.set_readonly(cfg.hydra, False)
    if flags.resolve:
        with explained(request.command):
            OmegaConf.resolve(cfg)
    values = unresolved(cfg)
    del values["hydra"]["help"], values["hydra"]["hydra_help"]  # pages of template text
    if flags.cfg == "job":
        del values["hydra"]
    elif flags.cfg == "hydra":
        values = {"hydra": values["hydra"]}
    if flags.package in (None, "_global_"):
        return _as_yaml(values)
    if flags.package not in (keys := list(all_keys(values))):
        raise UserError(f"The config has no part {flags.package}. {nearest(flags.package, keys)}")
    part = reduce(getitem, flags.package.split("."), values)
    if isinstance(part, dict | list):
        return f"# @package {flags.package}\n{_as_yaml(part)}"
    return "null" if part is None else str(part)


def _as_yaml(values: object) -> str:
    return yaml.safe_dump(values, sort_keys=False, allow_unicode=True).rstrip()


def show_info(request: Request, topic: str) -> None:
    """Print Hydra's own page for `--info`."""
    with running_hydra(request.folders) as app, explained(request.command):
        app.show_info(topic, request.config_name, request.own_overrides())
