"""Has glibc reuse freed memory, as faulting each large tensor in anew is slow on a CPU."""

import ctypes
import platform

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # from malloc.h
_MEBIBYTE = 2**20


def reuse_freed_memory() -> None:
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 32 * _MEBIBYTE)  # the most that it accepts
        libc.mallopt(_M_TRIM_THRESHOLD, 1024 * _MEBIBYTE)
