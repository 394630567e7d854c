"""The two sides of a comparison. Each is a network with an adapter, and both may be on the same network."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from typing import Protocol, TypeVar

import torch
from torch import Tensor
from torch.nn import functional

from tokenglass.runtime.adapters.adapter import Adapter
from tokenglass.runtime.base.errors import Refusal
from tokenglass.runtime.base.tasks import Task
from tokenglass.runtime.generation.prompts import Encoded
from tokenglass.runtime.generation.teacher_forcing import logprobs
from tokenglass.runtime.models.jobs import Workload
from tokenglass.runtime.models.model import Model
from tokenglass.runtime.models.network import Network

T_co = TypeVar("T_co", covariant=True)


@dataclass(frozen=True)
class Side:
    network: Network
    adapter: Adapter

    @property
    def model(self) -> Model:
        return self.network.model

    def active(self) -> AbstractContextManager[None]:
        return self.adapter.active(self.network)

    def logprobs(self, prompt: Encoded, reply: Sequence[int]) -> Tensor:
        self.require_known(reply)
        with self.active():
            return logprobs(self.network, prompt, reply)

    def require_known(self, ids: Sequence[int]) -> None:
        """The other model may have written a row that only pads its own, larger vocabulary."""
        self.model.vocabulary.check(ids, "against_model")


class ComparisonJob(Protocol[T_co]):
    """Work on two sides. Each adapter names its model, and is empty for that model alone."""

    @property
    def after(self) -> Adapter: ...

    @property
    def before(self) -> Adapter: ...

    def workload(self, model: Model) -> Workload:
        """Of both sides, if both were on this model."""

    def run(self, after: Side, before: Side) -> Task[T_co]: ...


@dataclass(frozen=True)
class Pair:
    """The models of both sides, without their weights."""

    after: Model
    before: Model

    @property
    def is_one_model(self) -> bool:
        return self.after.id == self.before.id

    @property
    def context(self) -> int:
        return min(self.after.context, self.before.context)

    @property
    def reader(self) -> Model:
        """For either side's replies: the first model, which also knows how the other one ends a text."""
        return replace(self.after, end_ids=self.after.end_ids | self.before.end_ids)

    def cut_at_its_end(self, ids: tuple[int, ...]) -> tuple[int, ...]:
        """The template is the first model's, so its end token ends a reply whoever wrote that."""
        return next((ids[: at + 1] for at, token in enumerate(ids) if token in self.after.end_ids), ids)

    def require_one_tokenizer(self) -> None:
        if not self.is_one_model and self.after.vocabulary.digest != self.before.vocabulary.digest:
            raise Refusal(
                f"{self.after.id} and {self.before.id} have different tokenizers, so the same ids would mean other "
                "text to each. Choose two models that share one.",
                field="against_model",
            )

    def why_unlike(self) -> str:
        """Empty where each layer and head of one has its counterpart in the other."""
        ours, theirs = (_build(model) for model in (self.after, self.before))
        differing = next((name for name in ours if ours[name] != theirs[name]), None)
        if differing is None:
            return ""
        is_plain = isinstance(ours[differing], str | int)
        values = f" ({ours[differing]} and {theirs[differing]})" if is_plain else ""
        return f"The two architectures differ in {differing}{values}, so their layers cannot be set side by side."


def _build(model: Model) -> dict[str, object]:
    anatomy = model.anatomy
    return {
        "their type": model.config.model_type,
        "their number of layers": len(anatomy.layers),
        "their width": anatomy.hidden,
        "their attention": [(layer.kind, layer.heads) for layer in anatomy.layers],
        "the shapes of their weights": {path: shape for path, shape in anatomy.linears.items() if path != anatomy.head},
        "their rotary angles": [anatomy.rope_switch],
    }


def aligned(logp: Tensor, base_logp: Tensor) -> tuple[Tensor, Tensor]:
    """On one device and over one vocabulary: models of one tokenizer may pad theirs to different sizes."""
    extra = logp.shape[-1] - base_logp.shape[-1]
    base_logp = base_logp.to(logp.device)
    if extra < 0:
        return functional.pad(logp, (0, -extra), value=-torch.inf), base_logp
    return logp, functional.pad(base_logp, (0, extra), value=-torch.inf) if extra else base_logp
