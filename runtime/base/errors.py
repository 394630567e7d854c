"""Failures that a visitor is told about."""

import logging
import re
from typing import Literal

import torch

# What the page can offer beside the message.
Remedy = Literal["rerun", "cpu", "trim", "spend", "expired"]

_PATH = re.compile(r"(?<![\w/:.])(?:[A-Za-z]:\\|/)(?:[\w.@+~-]+[/\\])+")
_log = logging.getLogger("tokenglass")


class Refusal(Exception):
    """An expected failure. Its message names the cause and is fit to show."""

    def __init__(self, message: str, remedy: Remedy | None = None, missing_id: str | None = None) -> None:
        super().__init__(message, remedy, missing_id)
        self.message = message  # it begins with "field: " where one field of a request is the cause
        self.remedy = remedy
        self.missing_id = missing_id  # what the store no longer has

    def __str__(self) -> str:
        return self.message


class NotFinite(Refusal):
    pass


def summary(error: BaseException) -> str:
    """A library's error in one line, without this machine's folders."""
    lines = str(error).strip().splitlines()
    return _PATH.sub("", lines[0])[:300] if lines else type(error).__name__


def explain(error: Exception) -> Refusal:
    """Any failure as a message. An unexpected one also goes to the owner's log, with its traceback."""
    if isinstance(error, Refusal):
        # A fresh one: the original's traceback would keep the failed job's tensors alive.
        return Refusal(error.message, error.remedy, error.missing_id)
    if isinstance(error, MemoryError | torch.OutOfMemoryError) or "can't allocate memory" in str(error):
        return Refusal("Out of memory. Try a shorter prompt, a smaller group or a smaller model.")
    _log.error("Unexpected failure", exc_info=error)
    return Refusal(f"Unexpected {type(error).__name__}: {summary(error)}")


def not_finite(what: str) -> NotFinite:
    return NotFinite(f"The model's {what} are NaN or infinite. Lower the adapter's strength, or use a wider dtype.")


def require_finite(values: torch.Tensor, what: str = "logits") -> None:
    if not torch.isfinite(values).all():
        raise not_finite(what)
