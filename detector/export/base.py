"""What every export format is given, and what it has to say about itself."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np

from detector.inference.loading import RuntimeName
from detector.inference.postprocess import Postprocess
from detector.model.network import Network


@dataclass(frozen=True)
class Request:
    """One model to write, with options that its format supports."""

    network: Network  # unfolded, in fp32 and eval mode, on the CPU; its spec is the one to record
    precision: Literal["fp32", "fp16", "int8"]
    nms: Postprocess | None  # the thresholds of the NMS to add, all of them given
    images: Sequence[np.ndarray]  # the user's pictures as [H, W, 3] uint8 inputs, for calibrating and for the check


@dataclass(frozen=True)
class Format:
    """One export format."""

    suffixes: tuple[str, ...]  # of the files that make up a model; the first is the one that users name
    runtime: RuntimeName  # the one that reads the files back for the check
    options: tuple[str, ...]  # which of nms, fp16, int8 and shape it supports
    write: Callable[[Request, Path], None]  # is given the path of the first file, in an empty folder
    always_fixed: bool = False  # its input has a fixed shape even if the user names none
