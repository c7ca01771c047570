"""A stopped run's files on machines that share no folder. They travel over the ranks' own connection."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from detector.commands import runs
from detector.commands.processes.group import Processes
from detector.commands.saved_config import CHOSEN, ORIGINAL, saved_config
from detector.files import BEST, CONFIG, LAST, atomic, new_folder


def bring_to_first_machine(processes: Processes, folder: Path | None) -> None:
    """If another machine has the run in `folder` further on than the first has, copy it over.

    Only the first machine writes a run, but a requeued job may get its machines in another order.
    """
    if processes.layout.nodes == 1:
        return
    found = processes.gather(_steps_and_fingerprint(folder) if folder and processes.layout.local_rank == 0 else None)
    # A folder of the first machine's that holds some other run must not be overwritten.
    steps = {rank: run[0] for rank, run in enumerate(found) if run and (not found[0] or run[1] == found[0][1])}
    if not (source := max(steps, key=steps.__getitem__, default=0)):
        return
    assert folder is not None
    names = processes.run_on(source, lambda: _names(folder, "**/[!.]*"))
    if processes.rank != 0:
        _copy(processes, source, folder, names, target=None)
        return
    if not found[0] and not (folder / CONFIG).exists():
        new_folder(folder, "train")  # this refuses a folder that holds anything else
    with runs.locked(folder):
        _copy(processes, source, folder, names, target=folder)


@contextmanager
def readable_everywhere(processes: Processes, folder: Path | None) -> Iterator[Path | None]:
    """Yield a folder on this machine with the files that resuming reads from the first machine's `folder`."""
    layout = processes.layout
    if folder is None or layout.nodes == 1:
        yield folder
        return
    checkpoint = LAST if (folder / LAST).exists() else BEST  # either one binds the run to its recorded images
    names = processes.run_on_first(lambda: _names(folder, CHOSEN, ORIGINAL, "splits/*", CONFIG, checkpoint))
    with TemporaryDirectory(prefix="detector-run-") as temporary:
        receives = layout.node > 0 and layout.local_rank == 0
        _copy(processes, 0, folder, names, target=Path(temporary) if receives else None)
        copies = processes.gather(Path(temporary))
        yield copies[layout.node * layout.per_node] if layout.node else folder


def _steps_and_fingerprint(folder: Path) -> tuple[int, str] | None:
    from detector.model.checkpoint import read_checkpoint

    if not (folder / LAST).is_file():
        return None
    return read_checkpoint(folder / LAST, lazily=True)["global_step"], runs.fingerprint(saved_config(folder))


def _names(folder: Path, *patterns: str) -> list[Path]:
    """List files in the order in which to copy them. A copy that is cut short must not look as far on as the whole."""
    names = [path.relative_to(folder) for pattern in patterns for path in folder.glob(pattern) if path.is_file()]
    return sorted(names, key=lambda name: (name == Path(LAST), name != Path(CONFIG)))


def _copy(processes: Processes, source: int, folder: Path, names: list[Path], target: Path | None) -> None:
    """Send files from `folder` on the rank `source`. The ranks that give a `target` write them there."""
    for name in names:
        content = processes.run_on(source, partial(Path.read_bytes, folder / name))
        if target:
            (target / name).parent.mkdir(parents=True, exist_ok=True)
            with atomic(target / name) as file:
                file.write(content)
