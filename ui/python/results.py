"""What a call returns. Until a result is drawn, this loads neither torch nor Gradio."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Self

from tokenglass.runtime.base.schema import Json

if TYPE_CHECKING:
    import pandas as pd

_NAMED_KEYS = 10


class _Card:
    """Drawn once, when it is first shown. Copies of a result share it, and a pickle keeps it if it is drawn."""

    def __init__(self, draw: Callable[[], str] | None = None, html: str = "") -> None:
        self._draw = draw
        self._html = html

    def html(self) -> str:
        if self._draw:
            self._html = self._draw()
            self._draw = None  # which lets go of the records behind it
        return self._html

    def __deepcopy__(self, _: object) -> Self:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return _Card, (None, self._html)


class Result(dict[str, Any]):
    """An endpoint's reply, as a dict. In a notebook it draws itself, and `to_pandas` gives its tables."""

    _endpoint = ""
    _card = _Card()

    @classmethod
    def of(cls, endpoint: str, request: Json, reply: Json) -> Self:
        """Call it in the context whose services made the reply."""
        from tokenglass.ui.python.cards import prepared

        return cls.drawn_by(endpoint, reply, prepared(endpoint, request, reply))

    @classmethod
    def drawn_by(cls, endpoint: str, reply: Json, draw: Callable[[], str] | None) -> Self:
        result = cls(reply)
        result._endpoint = endpoint
        result._card = _Card(draw)
        return result

    def to_pandas(self, name: str | None = None) -> "pd.DataFrame":
        """One of the result's tables: a list of rows, a grid, or lists of one length side by side.

        Args:
            name: Its key, with dots between nested ones, as in "before.heads". By default the main table.

        Raises:
            Refusal: If there is no such table, with the names of those that there are.
        """
        from tokenglass.ui.python.tables import table

        return table(self._endpoint, self, name)

    def _repr_html_(self) -> str:
        from tokenglass.ui.python import outline, still

        return self._card.html() or still.html(outline.draw(self._endpoint, self))

    def __repr__(self) -> str:
        keys = ", ".join(list(self)[:_NAMED_KEYS]) + ", …" * (len(self) > _NAMED_KEYS)
        return f"<Result of {self._endpoint or 'a call'}: {keys}>"
