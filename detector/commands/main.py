"""The `detector` command."""

import sys
from collections.abc import Sequence
from importlib import import_module
from io import TextIOWrapper

from detector.errors import UserError, nearest

COMMANDS = {
    "train": "train a detector on a folder of labelled photos",
    "evaluate": "score a model, or another program's detections, and explain the errors",
    "predict": "find objects in pictures, videos and streams",
    "export": "write a model as ONNX, OpenVINO or Darknet files",
    "inspect": "show what a data set holds, and what is wrong with it",
}
USAGE = "\n".join(
    [
        "usage: detector COMMAND [KEY=VALUE ...]\n",
        *(f"  {name:<10}{purpose}" for name, purpose in COMMANDS.items()),
        "\n`detector COMMAND --help` gives examples and keys.",
    ]
)


def main(arguments: Sequence[str] | None = None) -> None:
    """Run a command. A user's mistake ends in its message and status 1, with no traceback."""
    command, *rest = (sys.argv[1:] if arguments is None else arguments) or ["--help"]
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # a class name that the terminal cannot show must not end a run
    try:
        if command in ("-h", "--help"):
            print(USAGE)
        elif command not in COMMANDS:
            raise UserError(f"There is no command {command}. {nearest(command, COMMANDS)}")
        else:
            _run(command, rest)
    except (UserError, OSError) as error:
        sys.exit(f"Error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)


def _run(command: str, arguments: list[str]) -> None:
    from detector.commands.config import compose, help_text

    module = import_module(f"detector.commands.{command}")
    if {"-h", "--help"} & {*arguments}:
        print(help_text(command, module.__doc__ or ""))
    elif command == "train":  # resuming and sweeping depend on the arguments as typed
        module.run_arguments(arguments)
    else:
        module.run(compose(command, arguments))
