"""Process-wide settings of the memory allocator and the garbage collector, for speed."""

import atexit
import ctypes
import gc
import platform

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # from malloc.h


def keep_freed_memory() -> None:
    """glibc hands large freed blocks back to the system, and each step then faults thousands of pages in again.

    The choice holds for the whole process, which may then keep up to 256 MB that it does not use.
    """
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_MMAP_THRESHOLD, 32 * 2**20)
        mallopt(_TRIM_THRESHOLD, 256 * 2**20)


def collect_garbage_less_often() -> None:
    """Importing torch makes a great many lasting objects. Searching them for cycles, then and at exit, takes 1 s."""
    gc.set_threshold(*gc.get_threshold()[:2], 1000)  # young cycles may hold tensors, so they go as soon as ever
    atexit.register(gc.freeze)
