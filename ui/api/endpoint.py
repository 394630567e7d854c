"""What an endpoint is made of."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from tokenglass.rl.algorithms import ALGORITHMS
from tokenglass.rl.requests import with_settings
from tokenglass.runtime.base.schema import Json, Schema, parse
from tokenglass.runtime.base.tasks import Task, as_task, relay
from tokenglass.ui.api.fields import published_schema

T = TypeVar("T")


def streaming_progress(task: Task[T]) -> Task[T]:
    """For an endpoint that has no part of its result to show before the end."""
    return relay(task, lambda step: replace(step, partial={"message": step.message, "fraction": step.fraction}))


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
        settings = {name: algorithm.settings_type for name, algorithm in ALGORITHMS.items()}
        return published_schema(self.schema, settings if self.takes_settings else {})

    def call(self, request: Any) -> Task[Json]:
        arguments = with_settings(self.schema, request) if self.takes_settings else [parse(self.schema, request)]
        return (yield from as_task(self.function(*arguments)))
