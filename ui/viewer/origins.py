"""What a log was made from. It is kept beside the log, under an id that follows from the log's."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, TypeVar

import numpy as np

from tokenglass.rl.logs.files import Found
from tokenglass.rl.rewards.parts import Part
from tokenglass.service.services import services

Among = Literal["changed", "gained", "lost"]
AMONG: dict[Among, str] = {
    "changed": "whose rewards changed",
    "gained": "that gained signal",
    "lost": "that lost signal",
}


@dataclass(frozen=True)
class Files:
    """An upload, so that it can be read again with other columns."""

    found: tuple[Found, ...]
    fields: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Rescoring:
    sentence: str
    rewards_before: np.ndarray  # of each rollout
    groups: dict[Among, np.ndarray]
    reward: tuple[Part, ...] = ()


T = TypeVar("T", Files, Rescoring)


def _beside(owner_id: str) -> str:
    return hashlib.sha256(f"origin {owner_id}".encode()).hexdigest()[:32]


def keep(owner_id: str, origin: Files | Rescoring) -> None:
    services.store.put(origin, _beside(owner_id))


def find(owner_id: str | None, kind: type[T]) -> T | None:
    return services.store.find(_beside(owner_id), kind) if owner_id else None
