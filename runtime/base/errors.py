"""Failures that a visitor is told about."""

import logging
import re
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:  # a log's report is made without torch
    import torch

# What the page can offer beside the message. "again" is for an expired ZeroGPU token: a new event brings another.
Remedy = Literal["rerun", "cpu", "again", "trim", "spend", "expired"]

_PATH = re.compile(r"(?<![\w/:.])(?:[A-Za-z]:\\|/)(?:[\w.@+~-]+[/\\])+")
_log = logging.getLogger("tokenglass")


class Refusal(Exception):
    """An expected failure. Code decides by its `field` and `remedy`, and only people read its words."""

    def __init__(
        self,
        reason: str,
        remedy: Remedy | None = None,
        missing_id: str | None = None,
        *,
        field: str | None = None,
        on_page: str | None = None,
    ) -> None:
        super().__init__(reason)
        self.reason = reason
        self.remedy = remedy
        self.missing_id = missing_id  # what the store no longer has
        self.field = field  # the request's field that is the cause, as a path: "reward[1].pattern"
        self.on_page = on_page or reason  # for a reason that speaks of the API's fields or endpoints

    @property
    def message(self) -> str:
        """As the API tells it."""
        return f"{self.field}: {self.reason}" if self.field else self.reason

    @property
    def sentence(self) -> str:
        """As the page tells it, where no control stands for the field. A name keeps its letter case."""
        first_word = self.on_page.partition(" ")[0]
        if self.field and first_word.isalpha():
            return self.on_page[0].upper() + self.on_page[1:]
        return self.on_page

    @property
    def path(self) -> list[str | int]:
        """The field's names and indices: ["reward", 1, "pattern"]."""
        return [int(part) if part.isdecimal() else part for part in re.findall(r"\w+", self.field or "")]

    def about(self, field: str | None) -> "Refusal":
        """The same refusal, of another field."""
        return Refusal(self.reason, self.remedy, self.missing_id, field=field, on_page=self.on_page)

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
        return error.about(error.field)
    if (
        isinstance(error, MemoryError)
        or type(error).__name__ == "OutOfMemoryError"
        or "can't allocate memory" in str(error)
    ):
        return Refusal("Out of memory. Try a shorter prompt, a smaller group or a smaller model.")
    _log.error("Unexpected failure", exc_info=error)
    return Refusal(f"Unexpected {type(error).__name__}: {summary(error)}")


def not_finite(what: str) -> NotFinite:
    return NotFinite(f"The model's {what} are NaN or infinite. Lower the adapter's strength, or use a wider dtype.")


def require_finite(values: "torch.Tensor", what: str = "logits") -> None:
    if not values.isfinite().all():
        raise not_finite(what)
