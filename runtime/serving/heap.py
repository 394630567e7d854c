"""Gives freed memory back to the system."""

import ctypes
import sys

_trim = getattr(ctypes.CDLL(None), "malloc_trim", None) if sys.platform == "linux" else None


def return_freed_pages() -> None:
    """glibc keeps the holes between live results, and a busy server would grow by gigabytes of them."""
    if _trim is not None:
        _trim(0)
