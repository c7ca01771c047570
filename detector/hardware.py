"""What this machine offers, and the settings that are fastest on it."""

from __future__ import annotations

import ctypes
import gc
import os
import platform
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from detector.cluster import cores_from_slurm
from detector.errors import UserError

if TYPE_CHECKING:
    import torch

PRECISIONS = {"32-true": "float32", "bf16-mixed": "bfloat16", "16-mixed": "float16"}  # Lightning's names, and torch's
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3  # glibc's names for mallopt's parameters
CGROUPS, OWN_CGROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")
# For cgroups v2 and v1: the files with the limit and the usage, and the prefix of the counts in memory.stat.
MEMORY_FILES = {
    "": ("memory.max", "memory.current", ""),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
}


def cores() -> int:
    """Return the number of cores that this process may use, by its affinity and by its container's quota."""
    import cv2  # it reads the cgroup's quota, and every command loads it anyway

    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(allowed, cv2.getNumberOfCPUs())


def cores_per_rank(local_ranks: int) -> int:
    """Return the cores for one of this machine's `local_ranks`. Those of a task that srun has pinned are its own."""
    granted = cores_from_slurm(local_ranks)
    return max(cores() // local_ranks if granted is None else min(cores(), granted), 1)


def limit_torch_threads(local_ranks: int = 1) -> None:
    """Keep PyTorch within one rank's cores. By itself it starts a thread for each core of a container's host."""
    import torch

    if torch.get_num_threads() > (allowed := cores_per_rank(local_ranks)):
        torch.set_num_threads(allowed)


def available_memory() -> int:
    """Return the bytes that can still be taken, within any limit that a container or SLURM has set."""
    import psutil

    return max(min([psutil.virtual_memory().available, *_room_in_cgroups()]), 0)


def _room_in_cgroups() -> Iterator[int]:
    """Yield the bytes that are left in this process's cgroup and in each above it. psutil sees only the host."""
    for line in OWN_CGROUPS.read_text().splitlines() if OWN_CGROUPS.exists() else ():
        _, controller, name = line.split(":", 2)
        if controller not in MEMORY_FILES:
            continue
        limit_file, usage_file, prefix = MEMORY_FILES[controller]
        own = Path(name.lstrip("/"))
        for folder in (CGROUPS / controller / group for group in (own, *own.parents)):
            if (folder / limit_file).exists() and (limit := (folder / limit_file).read_text().strip()) != "max":
                counts = dict(row.split() for row in (folder / "memory.stat").read_text().splitlines())
                cached_files = sum(int(counts.get(f"{prefix}{kind}_file", 0)) for kind in ("active", "inactive"))
                yield int(limit) - int((folder / usage_file).read_text()) + cached_files  # those make way


def shared_memory() -> int:
    """Return the free bytes of the memory that processes share. Containers often have only 64 MB."""
    return shutil.disk_usage("/dev/shm").free if sys.platform == "linux" else sys.maxsize


def int8_sums_saturate() -> bool:
    """Return whether the CPU may add pairs of int8 products in only 16 bits, as x86 does without VNNI."""
    import torch

    return platform.machine().lower() in ("x86_64", "amd64") and not torch.cpu._is_vnni_supported()


def cpu_has_bf16() -> bool:
    """Return whether the CPU computes in bf16 natively. Emulated, it is slower than fp32."""
    import torch

    return torch.cpu._is_avx512_bf16_supported() and torch.backends.mkldnn.is_available()


def best_device() -> torch.device:
    """Return an NVIDIA GPU if there is one, or else an Apple GPU, or else the CPU."""
    import torch

    return torch.device("cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu")


def gpu_count() -> int:
    """Return the number of NVIDIA GPUs that this process can see."""
    import torch

    return torch.cuda.device_count()


def fast_dtype(device: torch.device) -> torch.dtype:
    """Return the smallest floating-point type in which `device` runs a network natively."""
    import torch

    if device.type == "cuda":
        return torch.bfloat16 if torch.cuda.get_device_capability(device)[0] >= 8 else torch.float16
    return torch.bfloat16 if device.type == "cpu" and cpu_has_bf16() else torch.float32


def autocast_dtype(precision: str) -> torch.dtype:
    """Return the type in which a network computes under one of Lightning's `precision` settings."""
    import torch

    if precision not in PRECISIONS:
        raise UserError(
            f"precision={precision} is not supported: boxes need fp32. Choose from {', '.join(PRECISIONS)}."
        )
    return getattr(torch, PRECISIONS[precision])


def memory_format(device: torch.device) -> torch.memory_format:
    """Return channels-last, which is faster, except on Apple GPUs: there it can give BatchNorm wrong gradients."""
    import torch

    return torch.contiguous_format if device.type == "mps" else torch.channels_last


@contextmanager
def without_cudnn_tuning() -> Iterator[None]:
    """Keep cuDNN from timing its kernels on each new input shape."""
    from torch.backends import cudnn

    was_on, cudnn.benchmark = cudnn.benchmark, False
    try:
        yield
    finally:
        cudnn.benchmark = was_on


def keep_freed_memory() -> None:
    """Have glibc reuse large blocks. By default it maps every activation afresh, and pays for each page again."""
    if platform.libc_ver()[0] == "glibc":
        for parameter in (M_TRIM_THRESHOLD, M_MMAP_THRESHOLD):
            ctypes.CDLL(None).mallopt(parameter, 2**30)


def return_freed_memory() -> None:
    """Give the blocks that `keep_freed_memory` has kept back to the system. Other threads cannot reuse them."""
    gc.collect()
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
