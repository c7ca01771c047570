"""From the command line to a checked config."""

import re
from argparse import ArgumentParser
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import fields
from pathlib import Path
from typing import Any, Literal, TypeVar, get_args, get_origin, get_type_hints

import hydra
import msgspec
import yaml
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException, InstantiationException, MissingConfigException, OverrideParseException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from detector.errors import UserError, nearest

T = TypeVar("T")

_PACKAGE = Path(__file__).parents[1]
CONF = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent / "conf"  # installed, or a checkout
PATH_KEYS = {"out", "weights", "source", "resume", "detections", "cfg", "names"}
PATH_KEYS |= {"data.root", "data.train", "data.val", "data.test", "data.names"}


def compose(command: str, arguments: Sequence[str]) -> DictConfig:
    """The command's config with `key=value` arguments applied."""
    with hydra.initialize_config_dir(str(CONF), version_base="1.3"), explained(command):
        words = overrides(arguments)
        if command == "train" or not any(word.startswith("+experiment=") for word in words):
            return hydra.compose(command, words)
        # An experiment is about training, but it also says which data to use, and how that is split and augmented.
        cfg = hydra.compose(command, [word for word in words if not word.startswith("+experiment=")])
        shared = ("+experiment=", "data.", "size=", "augment.", "+augment.", "hydra.")
        training = hydra.compose("train", [word for word in words if word.startswith(shared)])
        for key in cfg.get("data", ()):
            cfg.data[key] = training.data[key]
        if command == "inspect":
            cfg.augment, cfg.size = training.augment, training.size or training.model.size
        return cfg


def overrides(arguments: Sequence[str]) -> list[str]:
    """Hydra's overrides for what the user typed. Configs are also sought in `--config-dir` and in ./conf."""
    parser = ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--config-dir", "-cd", type=Path, default=Path("conf"))
    options, rest = parser.parse_known_args(arguments)
    # Lightning has more arguments than conf/ lists, and it checks their names itself.
    result = [re.sub(r"^\+?(trainer\.)", r"++\1", quoted(argument)) for argument in rest]
    if (folder := options.config_dir.resolve()).is_dir() and folder != CONF:
        result.append(f"hydra.searchpath=[{_in_quotes(f'file://{folder}')}]")
    return result


@contextmanager
def explained(command: str) -> Iterator[None]:
    """Turn Hydra's complaints into a line that names the nearest valid key or value."""
    try:
        yield
    except MissingConfigException as error:
        group, _, name = str(error.missing_cfg_file).rpartition("/")
        raise UserError(f"There is no {group}={name}. {nearest(name, error.options or [])}") from error
    except (HydraException, OmegaConfBaseException, yaml.YAMLError, ValueError) as error:
        if str(error).startswith("Config group override"):
            raise UserError("model=, assigner= and logger= take a name. For no loggers, write logger=[].") from error
        if type(error) is ValueError:
            raise
        if unknown := re.match(r"Could not override '(.+?)'", str(error)):
            if (CONF / unknown[1]).is_dir():
                raise UserError(f"Write +{unknown[1]}=..., with a plus sign.") from error
            known = _keys(OmegaConf.to_container(hydra.compose(command)))
            raise UserError(f"{command} has no key {unknown[1]}. {nearest(unknown[1], known)}") from error
        if isinstance(error, OverrideParseException):
            raise UserError(f"Cannot read {error.override}. Arguments are written key=value.") from error
        raise UserError(" ".join(str(error).splitlines()[:2])) from error


def quoted(argument: str) -> str:
    """Let a path stand as typed. Hydra's grammar rejects brackets, `=` and non-ASCII letters outside quotes."""
    key, _, value = argument.partition("=")
    if key.lstrip("+") not in PATH_KEYS or value == "null" or re.fullmatch(r"""(['"]).*\1""", value):
        return argument
    return f"{key}={_in_quotes(value)}"


def _in_quotes(text: str) -> str:
    return QuotedString(text, Quote.single).with_quotes()


def typed(kind: type[T], node: Mapping[Any, Any], prefix: str = "") -> T:
    """Build a dataclass from the keys of `node` that it has fields for, checking their types and ranges."""
    values = {f.name: plain(node[f.name]) for f in fields(kind) if f.name in node}  # type: ignore[arg-type]
    prefix = f"{prefix}." if prefix else ""
    for name, hint in get_type_hints(kind).items():
        for choices in (get_args(h) for h in (hint, *get_args(hint)) if get_origin(h) is Literal):
            if isinstance(value := values.get(name), str) and value not in choices:
                raise UserError(f"{prefix}{name} cannot be {value}. {nearest(value, choices)}")
    try:
        return msgspec.convert(values, kind, dec_hook=lambda _, path: Path(path).expanduser())
    except msgspec.ValidationError as error:
        problem, _, key = str(error).partition(" - at `$.")
        raise UserError(f"Bad value for {prefix}{key.rstrip('`')}: {problem}.") from error


def help_text(command: str, introduction: str) -> str:
    introduction = re.sub(r"(?m)^ *detector ", "  detector ", introduction)
    return f"{introduction.strip()}\n\nEvery key, with its default:\n\n{OmegaConf.to_yaml(compose(command, []))}"


def plain(value: Any) -> Any:
    return OmegaConf.to_container(value, resolve=True) if OmegaConf.is_config(value) else value


def _keys(node: Any, prefix: str = "") -> Iterator[str]:
    for key, value in node.items():
        yield f"{prefix}{key}"
        if isinstance(value, dict):
            yield from _keys(value, f"{prefix}{key}.")


def instantiated(node: Any, key: str) -> Any:
    """Call the node's `_target_` with its other keys."""
    try:
        return hydra.utils.instantiate(node, _convert_="all")
    except InstantiationException as error:
        raise UserError(f"{key} cannot be built: {str(error.__cause__ or error).splitlines()[0]}") from error
