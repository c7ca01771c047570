"""What commands print. Users' text is never read as markup, and lines are left for the terminal to wrap."""

import os

from rich.console import Console

# Of the processes of one job, only the first speaks. torchrun, Lightning and SLURM each number them in their own way.
_rank = next((os.environ[name] for name in ("RANK", "LOCAL_RANK", "SLURM_PROCID") if name in os.environ), "0")
console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True, quiet=_rank != "0")


def say(message: str) -> None:
    console.print(message)


def warn(message: str) -> None:
    console.print(f"Warning: {message}", style="yellow")
