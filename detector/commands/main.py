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
    "export": "write a model as ONNX, OpenVINO, ncnn, LiteRT or Darknet files",
    "inspect": "show what a data set holds, and what is wrong with it",
}
FLAGS_WITHOUT_COMMAND = ("--version", "--hydra-help", "--shell-completion", "-sc")
USAGE = "\n".join(
    [
        "usage: detector COMMAND [KEY=VALUE ...]\n",
        *(f"  {name:<10}{purpose}" for name, purpose in COMMANDS.items()),
        "\n`detector COMMAND --help` gives examples and keys.",
    ]
)


def main(arguments: Sequence[str] | None = None) -> None:
    """Run a command. A user's mistake ends in a message and status 1, with no traceback.

    Args:
        arguments: The command's name and what follows it. By default, those of this process.
    """
    command, *rest = (sys.argv[1:] if arguments is None else arguments) or ["--help"]
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # a class name that the terminal cannot show must not end a run
    try:
        if command in ("-h", "--help"):
            print(USAGE)
        elif command in COMMANDS:
            _run(command, rest)
        elif command in FLAGS_WITHOUT_COMMAND:
            _run("train", [command, *rest])
        else:
            raise UserError(f"There is no command {command}. {nearest(command, COMMANDS)}")
    except (UserError, OSError) as error:
        sys.exit(f"Error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)


def _run(command: str, arguments: list[str]) -> None:
    from omegaconf.errors import OmegaConfBaseException

    from detector.commands.config.arguments import only_prints, split_arguments
    from detector.commands.config.composing import compose, first_line

    flags, _ = split_arguments(arguments)
    if only_prints(flags):
        from detector.commands.showing import show

        show(command, arguments, COMMANDS)
        return
    if flags.resolve or flags.package:
        raise UserError("--resolve and --package go with --cfg job.")
    if flags.multirun and command != "train":
        raise UserError(f"Only train runs sweeps. Run {command} once for each value.")
    try:
        if command == "train":  # resuming and sweeping depend on the arguments as typed
            import_module("detector.commands.train").run_arguments(arguments)
        else:
            cfg = compose(command, arguments)
            import_module(f"detector.commands.{command}").run(cfg)
    except OmegaConfBaseException as error:  # as when ~key has deleted a key that the command needs
        raise UserError(f"Cannot read {error.full_key or 'the config'}: {first_line(error)}.") from error
