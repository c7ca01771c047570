"""Tab completion, installed with Hydra's flag: `eval "$(detector -sc install=bash)"`.

Hydra's own completer knows no subcommands, and completes only scripts that use `@hydra.main`.
"""

import glob
import os
import sys
from collections.abc import Collection, Sequence
from pathlib import Path

from detector.commands.config.arguments import PATH_KEYS, key_of
from detector.commands.config.composing import Request, compose_with_hydra_node
from detector.commands.config.keys import all_keys, leaves, unresolved
from detector.errors import UserError

SCRIPTS = {f"{name}.py": name for name in ("train", "evaluate", "predict", "export")} | {"inspect_data.py": "inspect"}

# The shell replaces only what follows the last "=", so the key is cut from each suggestion.
BASH = r"""_detector_complete() {
    local line=${COMP_LINE:0:COMP_POINT} words program
    read -ra words <<< "$line"
    program=("${words[0]}")
    if [[ ${words[0]} == *python* ]]; then
        grep -qs detector.commands.main "${words[1]}" || return
        program+=("${words[1]}")
    fi
    local IFS=$'\n'
    COMPREPLY=($(COMP_LINE=$line "${program[@]}" -sc query=bash 2> /dev/null))
    if [[ ${line##* } == *=* && $COMP_WORDBREAKS == *=* ]]; then COMPREPLY=("${COMPREPLY[@]#*=}"); fi
}
complete -o nospace -o default -F _detector_complete PROGRAM"""
FISH = """function _detector_complete
    set -l words (commandline -cpo)
    set -l program $words[1]
    if string match -q '*python*' -- $program
        grep -qs detector.commands.main "$words[2]"; or return
        set program $words[1..2]
    end
    env COMP_LINE=(commandline -cp) $program -sc query=fish 2> /dev/null
end
complete -c PROGRAM -a '(_detector_complete)'"""
INSTALL = {"bash": BASH, "zsh": f"autoload -Uz bashcompinit && bashcompinit\n{BASH}", "fish": FISH}
UNINSTALL = {"bash": "complete -r PROGRAM", "zsh": "compdef -d PROGRAM", "fish": "complete -e -c PROGRAM"}


def completion_text(arguments: Sequence[str], commands: Collection[str]) -> str:
    """Return what `--shell-completion` prints: a script for the shell, or the suggestions for $COMP_LINE.

    Args:
        arguments: One of `install=SHELL`, `uninstall=SHELL` and `query=SHELL`.
        commands: The names of the commands.
    """
    action, _, shell = " ".join(arguments).partition("=")
    if action not in ("install", "uninstall", "query") or shell not in INSTALL:
        raise UserError("--shell-completion takes install=bash, install=zsh or install=fish, or uninstall= likewise.")
    if action == "query":
        return "\n".join(suggestions(os.environ.get("COMP_LINE", ""), commands))
    program = "python" if Path(sys.argv[0]).name in SCRIPTS else "detector"
    return (INSTALL if action == "install" else UNINSTALL)[shell].replace("PROGRAM", program)


def suggestions(line: str, commands: Collection[str]) -> list[str]:
    """Return the ways to finish the last word of a command line."""
    words = line.split()
    word = words.pop() if words and not line.endswith(" ") else ""
    named = [SCRIPTS.get(Path(earlier).name, earlier) for earlier in words]
    command = next((name for name in named if name in commands), None)
    if command is None:
        return [name for name in commands if name.startswith(word)]
    try:
        candidates = _candidates(Request.parse(command, _settings(words[named.index(command) + 1 :])), word)
    except UserError:  # an earlier word is wrong, which running the command will say
        return []
    return sorted({candidate for candidate in candidates if candidate.startswith(word)})


def _settings(words: list[str]) -> list[str]:
    """Return the words with the first value of each sweep, since a config can hold only one."""
    return [word if "[" in word or "{" in word else word.partition(",")[0] for word in words if "(" not in word]


def _candidates(request: Request, word: str) -> list[str]:
    prefixed_key, equals, value = word.partition("=")
    if equals and key_of(word) in PATH_KEYS:
        paths = glob.glob(f"{glob.escape(value)}*")
        return [f"{prefixed_key}={path}/" if os.path.isdir(path) else f"{prefixed_key}={path}" for path in paths]
    files = [file for folder in request.folders for file in folder.glob("*/*.yaml") if file.parent.name != "data"]
    if request.command != "train":
        files = [file for file in files if file.parent.name == "experiment"]
    config = unresolved(compose_with_hydra_node(request))
    if equals:
        options = [file.stem for file in files if file.parent.name == key_of(word)]
        current = dict(leaves(config)).get(key_of(word))
        if isinstance(current, bool):
            options += ["true", "false"]
        elif isinstance(current, str | int | float):
            options.append(str(current))
        return [f"{prefixed_key}={option}" for option in options]
    groups = {file.parent.name for file in files}
    candidates = [f"{group}=" if group in config else f"+{group}=" for group in groups]
    values = dict(leaves(config))
    for key in all_keys(config):
        if key.count(".") == word.count("."):  # one level at a time
            candidates.append(f"{key}=" if key in values else f"{key}.")
    return candidates
