"""Splits a command line into Hydra's flags and its `key=value` overrides."""

import os
import re
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from hydra.core.override_parser.types import Quote, QuotedString

from detector.errors import UserError

PATH_KEYS = {"out", "weights", "source", "resume", "detections", "cfg", "names", "teacher", "unlabelled"}
PATH_KEYS |= {"data.root", "data.train", "data.val", "data.test", "data.names"}
PATH_LIST_KEYS = {"data.root", "unlabelled"}  # these also take several paths, as [a,b]
TEACHING_KEYS = {"teacher", "unlabelled"}  # a config that was saved before these existed lacks them
NAME_LIST_KEYS = {"classes", "data.classes"}
INFO_TOPICS = ("all", "config", "defaults", "defaults-tree", "plugins", "searchpath")


class _Parser(ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message[0].upper()}{message[1:]}.")


def flag_parser() -> ArgumentParser:
    """Return a parser of Hydra's flags. Hydra's own parser reads only `sys.argv`, and fails on Python 3.14."""
    parser = _Parser(usage="detector COMMAND [KEY=VALUE ...] [FLAG ...]", add_help=False, allow_abbrev=False)
    add = parser.add_argument
    add("--help", "-h", action="store_true", help="show the command's examples and keys")
    add("--hydra-help", action="store_true", help="show this page")
    add("--version", action="store_true", help="show the versions of detector and Hydra")
    add("--resolve", action="store_true", help="with --cfg: replace each ${...} by its value")
    add("--package", "-p", metavar="KEY", help="with --cfg: show only this part, such as optim")
    add("--config-name", "-cn", metavar="NAME", help="start from this config file instead of the command's own")
    add("--config-dir", "-cd", type=Path, metavar="DIR", help="also look for configs here; by default in ./conf")
    add("--config-path", "-cp", type=Path, metavar="DIR", help="look for configs here before the built-in ones")
    add = parser.add_mutually_exclusive_group().add_argument
    add("--run", "-r", action="store_true", help="run one job, which is the default")
    add("--multirun", "-m", action="store_true", help="train once for each combination of comma-separated values")
    add("--cfg", "-c", choices=("job", "hydra", "all"), help="show the config instead of running")
    add("--info", "-i", nargs="?", const="all", choices=INFO_TOPICS, help="show where the config comes from")
    add("--shell-completion", "-sc", action="store_true", help="with install=bash, zsh or fish: print a tab completer")
    return parser


def split_arguments(arguments: Sequence[str]) -> tuple[Namespace, list[str]]:
    """Return the values of Hydra's flags, and the other arguments as they were typed."""
    return flag_parser().parse_known_args(arguments)


def only_prints(flags: Namespace) -> bool:
    """Say whether the flags ask for something to be printed in place of running the command."""
    return any((flags.help, flags.hydra_help, flags.version, flags.shell_completion, flags.cfg, flags.info))


def key_of(argument: str) -> str:
    """Return the key of a `key=value` argument, without a leading + or ~."""
    return argument.partition("=")[0].lstrip("+~")


def as_override(argument: str) -> str:
    """Rewrite a `key=value` argument in Hydra's grammar, which allows few characters outside quotes."""
    prefixed_key, equals, value = argument.partition("=")
    key = key_of(argument)
    if not equals or argument.startswith("~"):
        return argument
    if key.startswith("trainer."):  # Lightning has more arguments than conf/ lists, and they need no plus sign
        return f"++{key}={value}"
    is_sweep_of_lists = value.startswith("[") and "],[" in value
    if value == "null" or _is_quoted(value) or is_sweep_of_lists:
        return argument
    if key in NAME_LIST_KEYS and _is_list(value):
        return f"{prefixed_key}=[{','.join(_in_quotes(literal(name)) for name in _items(value))}]"
    if key == "data.rename" and not re.fullmatch(r"[\w {}:,-]*", value, re.ASCII):  # a dict's keys cannot be quoted
        return f"{prefixed_key}={_in_quotes(literal(value))}"
    if key in PATH_LIST_KEYS and _is_list(value) and not os.path.lexists(value):
        return f"{prefixed_key}=[{','.join(map(quoted_path, _items(value)))}]"
    if key in PATH_KEYS or (key == "model.pretrained" and os.path.isfile(os.path.expanduser(value))):
        return f"{prefixed_key}={quoted_path(value)}"
    return argument


def quoted_path(path: str) -> str:
    """Quote a path for Hydra. `${...}` in it refers to another key, unless a file has that very name."""
    return _in_quotes(literal(path) if os.path.lexists(os.path.expanduser(path)) else path)


def literal(text: str) -> str:
    """Escape each `${`, so that a config returns `text` unchanged instead of reading it as an interpolation."""
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", text)


def _in_quotes(text: str) -> str:
    return QuotedString(text, Quote.single).with_quotes()


def _is_quoted(value: str) -> bool:
    return re.fullmatch(r"""(['"]).*\1""", value) is not None


def _is_list(value: str) -> bool:
    return value.startswith("[") and value.endswith("]")


def _items(value: str) -> list[str]:
    """Split `[a,'b,c']` at the commas outside quotes, and remove the quotes."""
    items = (item.strip() for item in re.findall(r"""\s*'[^']*'\s*|\s*"[^"]*"\s*|[^,]+""", value[1:-1]))
    return [item[1:-1] if _is_quoted(item) else item for item in items]
