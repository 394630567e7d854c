"""A run's arrays have spare room at their end, so that a run with a few more tokens can share their memory."""

import secrets
import threading
from dataclasses import dataclass, field

import numpy as np

_SPARE_SHARE = 16  # one spare token for so many
_claiming = threading.Lock()


@dataclass
class Room:
    """One for all the arrays of the runs that share them. The token axis is the last but one."""

    used: int
    size: int
    key: str = field(default_factory=lambda: secrets.token_hex(8))

    @staticmethod
    def for_tokens(count: int) -> "Room":
        return Room(count, count + count // _SPARE_SHARE)

    def claim(self, start: int, stop: int) -> bool:
        """Only one run can go on from the end."""
        with _claiming:
            is_free = start == self.used and stop <= self.size
            self.used = stop if is_free else self.used
        return is_free

    def filled(self, *parts: np.ndarray) -> np.ndarray:
        """A new array of the parts, one after the other."""
        last = parts[-1]
        whole = np.empty((*last.shape[:-2], self.size, last.shape[-1]), np.result_type(*parts))
        return np.concatenate(parts, axis=-2, out=whole[..., : self.used, :])

    def extended(self, old: np.ndarray, tail: np.ndarray) -> np.ndarray:
        """In place, after a successful claim. A tail that outgrows half precision needs a new array."""
        whole = old.base
        start = old.shape[-2]
        if not isinstance(whole, np.ndarray) or tail.itemsize > old.itemsize:
            return self.filled(old, tail)
        whole[..., start : start + tail.shape[-2], :] = tail
        return whole[..., : start + tail.shape[-2], :]
