"""Fetching Pascal VOC."""

from pathlib import Path

from detector.console import say
from detector.errors import UserError

ARCHIVES = ("2007", "2007-test", "2012")  # torchvision's names for them


def download_voc(folder: Path = Path("data")) -> Path:
    """Fetch and unpack VOC 2007 and 2012 once, however many processes ask, and return the VOCdevkit."""
    from filelock import FileLock

    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / ".voc.lock"):
        for name in ARCHIVES:
            if not (unpacked := folder / "VOCdevkit" / f".unpacked-{name}").exists():
                _fetch(name, folder)
                unpacked.touch()  # only now, so that an interrupted run starts this archive again
    return folder / "VOCdevkit"


def _fetch(name: str, folder: Path) -> None:
    from http.client import HTTPException

    from torchvision.datasets.utils import download_and_extract_archive
    from torchvision.datasets.voc import DATASET_YEAR_DICT

    archive = DATASET_YEAR_DICT[name]
    say(f"Downloading VOC {name} into {folder}.")
    try:
        download_and_extract_archive(archive["url"], folder, filename=archive["filename"], md5=archive["md5"])
    except (OSError, RuntimeError, HTTPException) as error:
        raise UserError(
            f"Cannot download {archive['url']}: {error}\n"
            f"Put {archive['filename']} in {folder} yourself, or point data.root at a VOCdevkit."
        ) from error
