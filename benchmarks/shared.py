"""Helpers that several benchmarks use."""

import os
import subprocess
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

DETECTOR = [sys.executable, "-m", "detector"]


@contextmanager
def scratch() -> Iterator[Path]:
    """Yield a temporary folder. The conversion cache and the peers' settings go there too, to spare the user's own."""
    with TemporaryDirectory() as folder:
        os.environ.update(DETECTOR_CACHE=f"{folder}/cache", YOLO_CONFIG_DIR=folder)
        os.environ.update(YOLO_OFFLINE="1", YOLO_AUTOINSTALL="0")
        yield Path(folder)


def run(*command: object) -> None:
    """Run a command quietly. If it fails, exit with its output."""
    finished = subprocess.run([str(part) for part in command], capture_output=True, text=True)
    if finished.returncode:
        sys.exit(finished.stdout + finished.stderr)


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a Markdown table."""
    lines = (f"| {' | '.join(map(str, row))} |" for row in (header, ["---"] * len(header), *rows))
    print("", *lines, "", sep="\n", flush=True)
