"""The results that a link or a file takes along, because its reader could not compute them again for free."""

from dataclasses import asdict, replace
from typing import Annotated

import numpy as np
import pandas as pd
from pydantic import Field, NonNegativeInt

from tokenglass.rl.group import Group, padded
from tokenglass.rl.logs.metrics import Metric
from tokenglass.rl.logs.record import Log
from tokenglass.rl.requests import ImportRequest, LogProbabilities, Optimiser, UpdateRequest
from tokenglass.rl.rollouts import make_rollout
from tokenglass.rl.settings import AnySettings, Bounded
from tokenglass.rl.training.update import Epoch, Update
from tokenglass.runtime.adapters.training_state import StepSummary
from tokenglass.runtime.base.errors import Refusal
from tokenglass.runtime.base.schema import Schema
from tokenglass.runtime.models.model import Model
from tokenglass.service.grouping import completion_ids, question_of, source_of, toolbox_of

ByToken = list[list[Bounded]]  # by rollout, then token
_MISFIT = "The numbers that came with this view do not fit its rollouts."


def _ragged(values: np.ndarray, group: Group) -> ByToken:
    return [
        row[: len(rollout.tokens)].clip(-1e6, 1e6).tolist() for row, rollout in zip(values, group.rollouts, strict=True)
    ]


def _array(rows: ByToken, group: Group) -> np.ndarray:
    if list(map(len, rows)) != [len(rollout.tokens) for rollout in group.rollouts]:
        raise Refusal(_MISFIT)
    return padded(rows).numpy()


class GroupNumbers(Schema):
    maker: str
    logp: list[LogProbabilities]
    ref_logp: list[LogProbabilities]
    values: ByToken | None = None

    @staticmethod
    def of(group: Group, maker: str, values: np.ndarray | None) -> "GroupNumbers":
        logp, ref_logp = ([getattr(row, name).tolist() for row in group.rollouts] for name in ("logp", "ref_logp"))
        return GroupNumbers(
            maker=maker, logp=logp, ref_logp=ref_logp, values=None if values is None else _ragged(values, group)
        )

    def group(self, model: Model, recipe: ImportRequest) -> Group:
        """From the recipe's tokens. The model is not run."""
        tools = toolbox_of(model, recipe)
        all_ids = [completion_ids(model, row, "rollouts", model.context, tools) for row in recipe.rollouts]
        lengths = list(map(len, all_ids))
        if any(list(map(len, rows)) != lengths for rows in (self.logp, self.ref_logp, self.values or self.logp)):
            raise Refusal(_MISFIT)
        length = recipe.max_new_tokens or max(lengths)
        source = source_of(model, recipe, length)
        rollouts = [
            replace(
                make_rollout(model, source.problem.prompt, ids, np.array(self.logp[at])),
                ref_logp=np.array(self.ref_logp[at]),
                reward=recipe.rollouts[at].reward,
                values={"imported": np.array(self.values[at])} if self.values else {},
            )
            for at, ids in enumerate(all_ids)
        ]
        return Group(tuple(rollouts), length, source.problem.answer, source, question=question_of(recipe))


class MeasuredEpoch(Schema):
    loss: float
    ratio: ByToken
    clipped: ByToken
    clip_fraction: float


class Measured(Schema):
    push: ByToken
    change: ByToken
    epochs: Annotated[list[MeasuredEpoch], Field(min_length=1)]
    stepped: bool
    rewards: list[float | None]
    settings: AnySettings
    optimiser: Optimiser

    @staticmethod
    def of(update: Update, group: Group) -> "Measured":
        epochs = [
            MeasuredEpoch(
                loss=epoch.loss,
                ratio=_ragged(epoch.ratio, group),
                clipped=_ragged(epoch.clipped.astype(float), group),
                clip_fraction=epoch.clip_fraction,
            )
            for epoch in update.epochs
        ]
        return Measured(
            push=_ragged(update.push, group),
            change=_ragged(update.measured, group),
            epochs=epochs,
            stepped=update.stepped,
            rewards=list(update.rewards),
            settings=update.settings,
            optimiser=Optimiser(**update.request.model_dump(exclude={"group_id"})),
        )

    def update(self, group: Group) -> Update:
        epochs = (
            Epoch(epoch.loss, _array(epoch.ratio, group), _array(epoch.clipped, group) > 0, epoch.clip_fraction)
            for epoch in self.epochs
        )
        return Update(
            completions=tuple(rollout.ids for rollout in group.rollouts),
            mask=group.mask.numpy(),
            push=_array(self.push, group),
            measured=_array(self.change, group),
            epochs=tuple(epochs),
            stepped=self.stepped,
            rewards=tuple(self.rewards),
            settings=self.settings,
            request=UpdateRequest(**self.optimiser.model_dump(), group_id="carried"),
        )


class Sample(Schema):
    text: str
    reward: float | None


class Step(Schema):
    step: NonNegativeInt
    reward: float
    kl: float
    entropy: float
    length: float
    clip_fraction: float
    loss: float
    samples: list[Sample]


class History(Schema):
    maker: str
    prompt: str
    steps: Annotated[list[Step], Field(min_length=1)]

    @staticmethod
    def of(summaries: tuple[StepSummary, ...], maker: str, prompt: str) -> "History":
        steps = [
            Step.model_validate(
                asdict(one) | {"samples": [Sample(text=text, reward=reward) for text, reward in one.samples]}
            )
            for one in summaries
        ]
        return History(maker=maker, prompt=prompt, steps=steps)

    def as_log(self) -> Log:
        """Each step is one group. Only the mean of its lengths is known."""
        steps = sorted({each.step: each for each in self.steps if each.samples}.values(), key=lambda each: each.step)
        if not steps:
            raise Refusal("The training that came with this view has no samples.")
        samples = [sample for each in steps for sample in each.samples]
        sizes = [len(each.samples) for each in steps]
        numbers = np.array([each.step for each in steps])
        fields = {"kl": "kl", "entropy": "entropy", "clip_ratio/region_mean": "clip_fraction"}
        return Log(
            name=self.maker,
            format="tokenglass",
            group_step=numbers,
            starts=np.cumsum([0, *sizes]),
            prompts=pd.Series([self.prompt] * len(steps), dtype="str"),
            answers=pd.Series([""] * len(steps), dtype="str"),
            replies=pd.Series([sample.text for sample in samples], dtype="str"),
            length=np.repeat([each.length for each in steps], sizes),
            length_unit="tokens",
            parts={},
            total=np.array([sample.reward for sample in samples], dtype=float),
            metrics={
                name: Metric(numbers, np.array([getattr(each, field) for each in steps]))
                for name, field in fields.items()
            },
        )

    def summaries(self) -> list[StepSummary]:
        return [
            StepSummary(
                **one.model_dump(exclude={"samples"}), samples=tuple((each.text, each.reward) for each in one.samples)
            )
            for one in self.steps
        ]
