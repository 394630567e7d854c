"""What the page and the API may ask of the RL code, with every default and range."""

from typing import Annotated, Literal

from pydantic import Field, NonNegativeInt, model_validator

from runtime.requests import Message, Name, Prompt, Seed, TemplateRequest, TokenIds, at_most, characters
from runtime.schema import S, Schema, parse

Algorithm = Literal["grpo", "ppo"]
Objective = Literal["grpo", "dapo", "dr_grpo", "gspo", "cispo"]
RewardRule = Literal["exact", "contains", "number"]
CriticKind = Literal["auto", "monte_carlo", "baseline", "value_head", "pretrained", "imported"]

Answer = Annotated[str, characters("answer_chars")]
Bounded = Annotated[float, Field(ge=-1e6, le=1e6)]
Epsilon = Annotated[float, Field(ge=0.01, le=0.99)]
Fraction = Annotated[float, Field(ge=0, le=1)]
Drift = Annotated[float, Field(ge=-3, le=3)]
StepSize = Annotated[float, Field(ge=0, le=100)]
RolloutTokens = Annotated[int, Field(ge=1), at_most("rollout_new_tokens")]
PromptText = Annotated[str, characters("rl_prompt_chars")]


class Settings(Schema):
    """What GRPO and PPO share."""

    answer: Answer | None = None
    reward_rule: RewardRule = "exact"
    rewards: Annotated[list[Bounded | None], at_most("group_size")] | None = None
    normalize: bool = True
    clipping: bool = True
    epsilon: Epsilon = 0.2
    epsilon_high: Epsilon | None = None
    kl: bool = True
    beta: Annotated[float, Field(ge=0, le=2)] = 0.04
    step_size: StepSize = 10
    drift: Drift = 0
    reference_drift: Drift = 0

    @property
    def kl_weight(self) -> float:
        return self.beta if self.kl else 0.0

    @property
    def clip_range(self) -> tuple[float, float]:
        return 1 - self.epsilon, 1 + (self.epsilon_high or self.epsilon)


class GrpoSettings(Settings):
    objective: Objective = "grpo"
    kl_estimator: Literal["k3", "k3_weighted"] = "k3"
    cispo_cap: Annotated[float, Field(gt=0, le=100)] = 5


class PpoSettings(Settings):
    normalize: bool = False
    step_size: StepSize = 0
    gamma: Fraction = 1
    gae_lambda: Fraction = 0.95
    critic: bool = True
    critic_kind: CriticKind = "auto"
    values: (
        Annotated[list[Annotated[list[Bounded | None], at_most("rollout_new_tokens")] | None], at_most("group_size")]
        | None
    ) = None


class GroupRequest(Schema):
    group_id: Name


class GrpoPreviewRequest(GrpoSettings, GroupRequest):
    pass


class PpoPreviewRequest(PpoSettings, GroupRequest):
    pass


class Setup(TemplateRequest):
    """The prompt that rollouts answer, and how they are drawn."""

    prefix: PromptText = ""
    system: PromptText = ""
    answer: Answer | None = None
    temperature: Annotated[float, Field(ge=0.1, le=2)] = 1
    seed: Seed = 42
    critic_samples: Annotated[NonNegativeInt, at_most("critic_samples")] = 0

    def prompt(self) -> Prompt:
        shared = self.model_dump(include={"mode", "assistant_prefix", "thinking"})
        if self.mode == "raw" or not self.system:
            return Prompt(text=self.prefix, **shared)
        messages = [Message(role="system", content=self.system), Message(role="user", content=self.prefix)]
        return Prompt(messages=messages, **shared)


class RolloutsRequest(Setup):
    group_size: Annotated[int, Field(ge=2), at_most("group_size")] = 5
    max_new_tokens: RolloutTokens = 24


class TokenRow(Schema):
    """A token as the API returns it, so that a reply of /rollouts can be imported as it is."""

    id: int = -1
    text: PromptText
    label: PromptText | None = None
    source: Name = "manual"
    special: bool = False
    split: bool = False


LogProbabilities = Annotated[list[Annotated[float, Field(le=0)]], Field(min_length=1), at_most("rollout_new_tokens")]


class Row(Schema):
    """One imported rollout: numbers from elsewhere, or a completion for the model to score."""

    reward: Bounded | None = None
    logp: LogProbabilities | None = None
    old_logp: LogProbabilities | None = None
    ref_logp: LogProbabilities | None = None
    values: Annotated[list[Bounded], at_most("rollout_new_tokens")] | None = None
    text: PromptText | None = None
    reasoning: PromptText = ""
    tokens: Annotated[list[TokenRow], at_most("rollout_new_tokens")] | None = None
    token_ids: Annotated[TokenIds, Field(min_length=1)] | None = None
    ended: bool | None = None

    @model_validator(mode="before")
    @classmethod
    def _plain_tokens(cls, row: object) -> object:
        """A token may be given as just its text or just its id."""
        if not isinstance(row, dict) or not isinstance(row.get("tokens"), list):
            return row
        tokens = [
            {"text": token}
            if isinstance(token, str)
            else {"id": token, "text": f"#{token}"}
            if type(token) is int
            else token
            for token in row["tokens"]
        ]
        return row | {"tokens": tokens}

    @model_validator(mode="after")
    def _aligned(self) -> "Row":
        for name in ("old_logp", "ref_logp", "values", "tokens", "token_ids"):
            column = getattr(self, name)
            if self.logp and column is not None and len(column) != len(self.logp):
                raise ValueError(f"{name} has {len(column)} entries and logp has {len(self.logp)}; they must match")
        return self


class ImportRequest(Setup):
    format: Literal["tokenglass-group"] = "tokenglass-group"
    version: Literal[1] = 1
    rollouts: Annotated[list[Row], Field(min_length=2), at_most("group_size")]
    max_new_tokens: RolloutTokens | None = None


class Optimiser(Schema):
    algorithm: Algorithm = "grpo"
    learning_rate: Annotated[float, Field(ge=0, le=1)] = 5e-4
    epochs: Annotated[int, Field(ge=1), at_most("epochs")] = 1


class UpdateRequest(Optimiser, GroupRequest):
    pass


class TrainRequest(RolloutsRequest, Optimiser):
    steps: Annotated[int, Field(ge=1), at_most("train_steps")] = 15
    seconds: Annotated[float, Field(gt=0)] | None = None  # a time budget below the app's own


def with_settings(schema: type[S], data: object) -> tuple[S, GrpoSettings | PpoSettings]:
    """Splits one flat object into a request and the settings of the algorithm that it names."""
    if not isinstance(data, dict):
        return parse(schema, data), GrpoSettings()
    request = parse(schema, {name: value for name, value in data.items() if name in schema.model_fields})
    rest = {name: value for name, value in data.items() if name not in schema.model_fields}
    return request, parse_settings(data.get("algorithm", "grpo"), rest)


def parse_settings(algorithm: Algorithm, data: object) -> GrpoSettings | PpoSettings:
    return parse(PpoSettings, data) if algorithm == "ppo" else parse(GrpoSettings, data)
