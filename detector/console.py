"""What commands print. Users' text is never read as markup, and lines are left for the terminal to wrap."""

from rich.console import Console

console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)


def say(message: str) -> None:
    console.print(message)


def warn(message: str) -> None:
    console.print(f"Warning: {message}", style="yellow")
