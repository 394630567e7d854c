"""What an endpoint is made of."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from runtime.base.schema import Json, parse
from runtime.base.tasks import Task, as_task


@dataclass(frozen=True)
class Endpoint:
    """Named and described by its function. With no schema, the function parses the request itself."""

    function: Callable[[Any], Json | Task[Json]]
    schema: Any
    streams: bool = False

    @property
    def name(self) -> str:
        return self.function.__name__.rstrip("_")

    @property
    def description(self) -> str:
        return self.function.__doc__ or ""

    def call(self, request: Any) -> Task[Json]:
        return (yield from as_task(self.function(parse(self.schema, request) if self.schema else request)))
