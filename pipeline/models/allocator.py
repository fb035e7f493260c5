"""Settings of the process that keep training on a CPU quick and its memory flat."""

import ctypes
import os
import platform

import torch

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # from malloc.h
_MEBIBYTE = 2**20


def memory_of(device: torch.device) -> int:
    """In bytes, free or not."""
    if device.type == "cuda":
        return int(torch.cuda.get_device_properties(device).total_memory)
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")


def use_onednn_only_for(*precisions: str) -> None:
    """It keeps a kernel for each shape, and packed batches rarely repeat one. bfloat16 needs it."""
    needed = "bfloat16" in precisions or not torch.backends.mkl.is_available()
    torch.backends.mkldnn.enabled = needed  # type: ignore[assignment]


def reuse_freed_memory() -> None:
    """Faulting each large tensor in anew is slow."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 32 * _MEBIBYTE)  # the most that it accepts
        libc.mallopt(_M_TRIM_THRESHOLD, 1024 * _MEBIBYTE)
