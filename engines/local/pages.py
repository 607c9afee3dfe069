"""Memory taken straight from the system: resident only once touched, and on huge pages if it can be."""

import ctypes
import mmap
from contextlib import suppress

import torch

_HUGE_PAGE = 2 * 2**20
_ARENA_SLAB = 256 * 2**20


class Pages:
    def __init__(self, size: int) -> None:
        self._map = mmap.mmap(-1, size + _HUGE_PAGE, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
        self._advise("MADV_HUGEPAGE")
        whole = torch.frombuffer(self._map, dtype=torch.uint8)
        self._skip = -whole.data_ptr() % _HUGE_PAGE
        self.bytes = whole[self._skip : self._skip + size]

    def give_back(self, start: int, size: int) -> None:
        """Returns the whole pages of a range to the system. Their contents are lost."""
        first = self._skip + start + -start % mmap.PAGESIZE
        length = (self._skip + start + size - first) // mmap.PAGESIZE * mmap.PAGESIZE
        if length > 0:
            self._advise("MADV_NOHUGEPAGE")  # or the system would fill the hole again
            self._map.madvise(mmap.MADV_DONTNEED, first, length)

    def _advise(self, advice: str) -> None:
        with suppress(AttributeError, OSError):  # not every system has huge pages
            self._map.madvise(getattr(mmap, advice))


class Arena:
    """Hands out memory end to end, so that small matrices share huge pages."""

    def __init__(self) -> None:
        self._free = torch.empty(0, dtype=torch.uint8)

    def take(self, size: int) -> torch.Tensor:
        if size > len(self._free):
            self._free = Pages(max(size, _ARENA_SLAB)).bytes
        taken, self._free = self._free[:size], self._free[size + -size % 64 :]
        return taken


def trim_heap() -> None:
    """Returns freed memory to the system. glibc would keep what loading left behind."""
    with suppress(AttributeError):
        ctypes.CDLL(None).malloc_trim(0)
