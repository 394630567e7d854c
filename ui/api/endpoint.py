"""What an endpoint is made of."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from rl.requests import GrpoSettings, PpoSettings, with_settings
from runtime.base.schema import Json, Schema, parse
from runtime.base.tasks import Task, as_task
from ui.api.fields import published_schema


@dataclass(frozen=True)
class Endpoint:
    """Named and described by its function."""

    function: Callable[..., Json | Task[Json]]
    schema: type[Schema]
    streams: bool = False
    takes_settings: bool = False  # those of the algorithm that the request names, in the same object

    @property
    def name(self) -> str:
        return self.function.__name__.rstrip("_")

    @property
    def description(self) -> str:
        return self.function.__doc__ or ""

    def json_schema(self) -> Json:
        return published_schema(self.schema, {"grpo": GrpoSettings, "ppo": PpoSettings} if self.takes_settings else {})

    def call(self, request: Any) -> Task[Json]:
        arguments = with_settings(self.schema, request) if self.takes_settings else [parse(self.schema, request)]
        return (yield from as_task(self.function(*arguments)))
