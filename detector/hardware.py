"""What this machine does fast."""

from __future__ import annotations

import ctypes
import os
import platform
import shutil
import sys
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import torch

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3  # glibc's names for mallopt's parameters


def cores() -> int:
    """The cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def shared_memory() -> int:
    """Free bytes of the memory that processes share. Containers often have only 64 MB."""
    return shutil.disk_usage("/dev/shm").free if sys.platform == "linux" else sys.maxsize


def cpu_has_bf16() -> bool:
    """Whether bf16 is native. Emulated, it is slower than fp32."""
    import torch

    return torch.cpu._is_avx512_bf16_supported() and torch.backends.mkldnn.is_available()


def best_device() -> torch.device:
    import torch

    return torch.device("cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu")


def fast_dtype(device: torch.device) -> torch.dtype:
    """The narrowest type that `device` runs a network in natively."""
    import torch

    if device.type == "cuda":
        return torch.bfloat16 if torch.cuda.get_device_capability(device)[0] >= 8 else torch.float16
    return torch.bfloat16 if device.type == "cpu" and cpu_has_bf16() else torch.float32


def keep_freed_memory() -> None:
    """Have glibc reuse large blocks. By default it maps every activation afresh, and pays for each page again."""
    if platform.libc_ver()[0] == "glibc":
        for parameter in (M_TRIM_THRESHOLD, M_MMAP_THRESHOLD):
            ctypes.CDLL(None).mallopt(parameter, 2**30)
