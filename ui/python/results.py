"""What a call returns."""

from typing import Any, Self

from tokenglass.runtime.base.schema import Json


class Result(dict[str, Any]):
    """An endpoint's reply, as a dict. In a notebook it draws itself."""

    @classmethod
    def of(cls, endpoint: str, request: Json, reply: Json) -> Self:
        """Call it in the context whose services made the reply."""
        return cls(reply)
