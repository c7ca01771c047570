"""Darknet's published COCO models, which `weights=` takes by name. Only their weights are downloaded."""

import os
from dataclasses import dataclass
from pathlib import Path

from detector.console import say
from detector.errors import UserError
from detector.files import cache_folder
from detector.model.darknet_cfg import format_cfg

YOLOV3_SITES = ("https://data.pjreddie.com/files", "https://pjreddie.com/media/files")
YOLOV4_SITES = ("https://github.com/AlexeyAB/darknet/releases/download/yolov4",)
MIRROR_VARIABLE = "DETECTOR_MIRROR"  # names a site to use in place of the authors'
TIMEOUT_SECONDS = 30


@dataclass(frozen=True)
class Published:
    """Where a model's file `NAME.weights` is, and what it must hold."""

    sites: tuple[str, ...]  # are tried in turn
    checksum: str


# The SHA-1 sums are those of OpenCV's test data (opencv_extra, testdata/dnn/download_models.py). That does not list
# YOLOv3-tiny, whose SHA-256 sum is the one that several independent programs check its download against.
PUBLISHED = {
    "yolov3": Published(YOLOV3_SITES, "sha1:520878f12e97cf820529daea502acca380f1cb8e"),
    "yolov3-tiny": Published(YOLOV3_SITES, "sha256:dccea06f59b781ec1234ddf8d1e94b9519a97f4245748a7d4db75d5b7080a42c"),
    "yolov4": Published(YOLOV4_SITES, "sha1:0143deb6c46fcc7f74dd35bf3c14edc3784e99ee"),
    "yolov4-tiny": Published(YOLOV4_SITES, "sha1:451caaab22fb9831aa1a5ee9b5ba74a35ffa5dcb"),
}


def download(name: str) -> Path:
    """Return the path of a published model's checked .weights file, with its .cfg and .names files beside it.

    The file is downloaded into the cache, unless one with the right checksum is there already.
    """
    from detector.model.published.networks import SPECS

    weights = cache_folder() / "darknet" / f"{name}.weights"
    spec = SPECS[name]()
    try:
        weights.parent.mkdir(parents=True, exist_ok=True)
        _fetch(PUBLISHED[name], weights)
        for suffix, text in ((".cfg", format_cfg(spec)), (".names", "\n".join(spec.classes))):
            _write_if_changed(weights.with_suffix(suffix), text.encode())
    except OSError as error:
        raise UserError(f"Cannot write {weights}: {error.strerror}. Set DETECTOR_CACHE to another folder.") from error
    return weights


def _fetch(model: Published, weights: Path) -> None:
    import pooch
    from requests import RequestException

    pooch.get_logger().setLevel("WARNING")
    over_http = pooch.HTTPDownloader(timeout=TIMEOUT_SECONDS)

    def announced(url: str, output_file: str, registry: object) -> None:
        say(f"Downloading {url} to {weights.parent}. This happens once.")
        over_http(url, output_file, registry)

    mirror = os.environ.get(MIRROR_VARIABLE)
    for site in [mirror.rstrip("/")] if mirror else model.sites:
        url = f"{site}/{weights.name}"
        try:
            pooch.retrieve(url, model.checksum, weights.name, weights.parent, downloader=announced)
        except RequestException as error:
            problem = f"could not be downloaded ({type(error).__name__})"
        except ValueError:
            problem = "does not have the published checksum, so it was discarded"
        else:
            return
    raise UserError(f"{url} {problem}. Try again, or get the file elsewhere and save it as {weights}.")


def _write_if_changed(path: Path, content: bytes) -> None:
    """The processes of one training run all do this at once, and a cache that is complete may be read-only."""
    if path.is_file() and path.read_bytes() == content:
        return
    own = path.with_name(f".{path.name}.{os.getpid()}")
    own.write_bytes(content)
    own.replace(path)
