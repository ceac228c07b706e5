"""Keeping freed memory in a process that computes on the CPU."""

import ctypes
import platform

# glibc's numbers for the options of `mallopt`.
_TRIM_THRESHOLD, _TOP_PAD, _MMAP_MAX = -1, -2, -4
_THREAD_HEAP_BYTES = 64 * 2**20


def keep_freed_memory() -> None:
    """For good, so call it only in a process of our own.

    glibc returns each large tensor to the kernel, which then faults in and zeroes every page again
    for the next step. That is slow, above all in a virtual machine.
    """
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_MMAP_MAX, 0)
        mallopt(_TRIM_THRESHOLD, -1)
        mallopt(_TOP_PAD, _THREAD_HEAP_BYTES)  # or threads other than the first give theirs back
