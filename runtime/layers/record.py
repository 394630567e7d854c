"""The record of a trace: the size of what flows through each layer, forwards and backwards."""

import secrets
from dataclasses import dataclass, field
from typing import Annotated

import numpy as np
from pydantic import Field, PlainSerializer, PlainValidator

from tokenglass.runtime.adapters.adapter import Adapter
from tokenglass.runtime.text.tokens import Candidate, Token

READABLE_TOKENS = 256
Array = Annotated[np.ndarray, PlainValidator(np.asarray), PlainSerializer(np.ndarray.tolist)]  # for a recording


@dataclass(frozen=True)
class Stats:
    """Over the whole tensor, not a sample of it."""

    shape: tuple[int, ...]
    rms: float
    mean: float
    by_token: Array  # the RMS of each row


@dataclass(frozen=True)
class Routing:
    experts: Array  # [tokens, chosen]
    weights: Array  # as applied
    load: Array  # tokens for each expert
    output: Stats


@dataclass(frozen=True)
class Backward:
    gradients: list[Stats]  # at each layer's output
    saliency: Array  # gradient times input, for each prompt token


@dataclass(frozen=True)
class Outputs:
    """What a lens needs of a text's last `READABLE_TOKENS`."""

    model: str
    adapter: Adapter
    normed: tuple[np.ndarray, ...]  # each layer's output after the final norm: [tokens, hidden]
    last_logits: np.ndarray
    key: str = field(default_factory=lambda: secrets.token_hex(8))


@dataclass(frozen=True)
class Trace:
    model: str
    tokens: list[Token]
    layers: list[Stats]
    logits: Stats
    next: list[Candidate]
    routing: dict[int, Routing]
    outputs: Annotated[Outputs | None, PlainValidator(lambda _: None), Field(exclude=True)] = None
    # The rest describes the prompt alone.
    loss: float | None = None
    backward: Backward | None = None
    states: dict[int, Stats] = field(default_factory=dict)
    vision: dict[str, Stats] = field(default_factory=dict)
    mtp: list[list[Candidate]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
