"""The settings of the reward, of the loss and of sampling, with every default and range."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from tokenglass.rl.objectives import OBJECTIVES, PPO, Bounds, Objective
from tokenglass.rl.rewards.parts import Part, Parts, RuleName
from tokenglass.runtime.base.schema import OneOf, Schema
from tokenglass.runtime.requests import Mode, PolicyRequest, Seed, Template, at_most, characters

ObjectiveName = Annotated[str, OneOf(OBJECTIVES)]
CriticKind = Literal["auto", "monte_carlo", "baseline", "value_head", "pretrained", "imported"]


def number_as_text(value: object) -> object:
    """An answer of 4 or 51.0 is the text 4 or 51."""
    return str(value).removesuffix(".0") if type(value) in (int, float) else value


Answer = Annotated[str, BeforeValidator(number_as_text), characters("answer_chars")]
Bounded = Annotated[float, Field(ge=-1e6, le=1e6)]
Epsilon = Annotated[float, Field(ge=1e-5, le=0.99)]
Fraction = Annotated[float, Field(ge=0, le=1)]
Drift = Annotated[float, Field(ge=-3, le=3)]
StepSize = Annotated[float, Field(ge=0, le=100, title="Step size of the idealised preview")]
RolloutTokens = Annotated[int, Field(ge=1), at_most("rollout_new_tokens")]
PromptText = Annotated[str, characters("rl_prompt_chars")]
DEFAULT_LEARNING_RATE = 5e-4
DEFAULT_RANK = 8


class RewardSettings(Schema):
    answer: Answer | None = None
    reward_rule: RuleName = Field("exact", title="Reward rule")
    reward: Annotated[Parts, Field(min_length=1)] | None = Field(
        None, title="Reward", description="Weighted parts, in place of `reward_rule`"
    )

    @property
    def parts(self) -> list[Part]:
        return self.reward or [Part(rule=self.reward_rule)]


class LossSettings(Schema):
    """Of a clipped policy gradient with a KL penalty."""

    normalize: bool = Field(True, title="Divide by the group's standard deviation")
    clipping: bool = Field(True, title="Clipping")
    epsilon: Epsilon = Field(0.2, title="ε below")
    epsilon_high: Epsilon | None = Field(None, title="ε above")
    kl: bool = Field(True, title="KL penalty")
    beta: float = Field(0.04, ge=0, le=2, title="β")

    @property
    def kl_weight(self) -> float:
        return self.beta if self.kl else 0.0

    @property
    def clip_range(self) -> tuple[float, float]:
        return 1 - self.epsilon, 1 + (self.epsilon_high or self.epsilon)

    @property
    def bounds(self) -> Bounds | None:
        return Bounds(*self.clip_range) if self.clipping else None

    @property
    def formula(self) -> Objective:
        return PPO


class GroupEdits(Schema):
    """Numbers that stand in for one group's own. Training has no use for them."""

    rewards: Annotated[list[Bounded | None], at_most("imported_rollouts")] | None = None


class PreviewSettings(Schema):
    """The sliders of the idealised step. No real update reads them."""

    step_size: StepSize = 10
    drift: Drift = Field(0, title="Drift", description="As if earlier updates had moved the policy from the sampler")
    reference_drift: Drift = Field(0, title="Reference drift")


class MethodSettings(GroupEdits, RewardSettings):
    """What every algorithm has. Where it does not learn from the reward, that still scores the held-out problems."""

    @property
    def kl_weight(self) -> float:
        return 0.0


class Settings(PreviewSettings, LossSettings, MethodSettings):
    """All four as the one flat object that the API and the page's links have."""


class GrpoSettings(Settings):
    objective: ObjectiveName = Field("grpo", title="Objective")
    kl_estimator: Literal["k3", "k3_weighted"] = Field("k3", title="KL estimator")
    cispo_cap: float = Field(5, gt=0, le=100, title="CISPO cap")

    @property
    def bounds(self) -> Bounds | None:
        return Bounds(*self.clip_range, cap=self.cispo_cap) if self.clipping else None

    @property
    def formula(self) -> Objective:
        return OBJECTIVES[self.objective]


class PpoSettings(Settings):
    normalize: bool = Field(False, title="Whiten")
    step_size: StepSize = 0
    gamma: Fraction = Field(1, title="γ")
    gae_lambda: Fraction = Field(0.95, title="λ")
    critic: bool = Field(True, title="Critic")
    critic_kind: CriticKind = Field("auto", title="Which critic")
    values: (
        Annotated[
            list[Annotated[list[Bounded | None], at_most("imported_tokens")] | None], at_most("imported_rollouts")
        ]
        | None
    ) = None


AnySettings = GrpoSettings | PpoSettings  # those that work on one group too


class SftSettings(MethodSettings):
    on_answers: bool = Field(False, title="Teach the bare answers", description="In place of the demonstrations")


class DpoSettings(MethodSettings):
    dpo_beta: float = Field(0.1, gt=0, le=10, title="DPO's β")
    pairs: Literal["given", "sampled"] = Field(
        "given", title="Pairs", description="The set's own, or the best and worst by the reward of each sampled group"
    )


class DistillSettings(MethodSettings):
    teacher: PolicyRequest | None = Field(None, title="Teacher", description="A `model`, its adapters, or both")


class SamplingSettings(Template):
    """How a set's problems are put to the model, and how it answers."""

    mode: Mode | None = Field(None, title="Mode", description="The set's own if left out")  # type: ignore[assignment]
    system: PromptText = Field("", title="System prompt", description="For problems that have none")
    temperature: float = Field(1, ge=0.1, le=2, title="Temperature")
    seed: Seed = Field(42, title="Seed")
    max_new_tokens: RolloutTokens = Field(24, title="Length")
