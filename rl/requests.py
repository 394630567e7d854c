"""What the page and the API may ask of the RL code, with every default and range."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, NonNegativeInt, model_validator

from tokenglass.rl.algorithms import ALGORITHMS
from tokenglass.rl.rewards.parts import Part, Parts
from tokenglass.rl.rewards.rules import Context
from tokenglass.rl.settings import (
    DEFAULT_LEARNING_RATE,
    DEFAULT_RANK,
    Answer,
    Bounded,
    GrpoSettings,
    MethodSettings,
    PpoSettings,
    PromptText,
    RolloutTokens,
    SamplingSettings,
    number_as_text,
)
from tokenglass.runtime.base.errors import Refusal
from tokenglass.runtime.base.schema import Json, OneOf, S, Schema, parse
from tokenglass.runtime.requests import (
    Message,
    ModelRequest,
    Name,
    PolicyRequest,
    Prompt,
    Seed,
    Template,
    TokenIds,
    at_most,
    characters,
)

AlgorithmName = Annotated[str, OneOf(ALGORITHMS)]


LearningRate = Annotated[float, Field(ge=0, le=1, title="Learning rate")]
Epochs = Annotated[int, Field(ge=1, title="Epochs"), at_most("epochs")]
Rank = Annotated[int, Field(ge=1, title="LoRA rank"), at_most("train_rank")]
GroupSize = Annotated[int, Field(ge=2, title="Group size"), at_most("group_size")]
Samples = Annotated[int, Field(ge=1, title="Samples of each evaluated problem"), at_most("group_size")]
Steps = Annotated[int, Field(ge=1, title="Steps"), at_most("train_steps")]

DEFAULT_STEPS = 15


class GroupRequest(Schema):
    group_id: Name


class GrpoPreviewRequest(GrpoSettings, GroupRequest):
    pass


class PpoPreviewRequest(PpoSettings, GroupRequest):
    pass


class Question(Template):
    """The prompt that rollouts answer, and how they are drawn."""

    prefix: PromptText = Field("", title="Prompt")
    system: PromptText = Field("", title="System prompt")
    earlier: Annotated[list[Message], at_most("messages")] = Field(
        default_factory=list, description="Turns before `prefix`"
    )
    answer: Answer | None = Field(None, title="Expected answer")
    temperature: float = Field(1, ge=0.1, le=2, title="Temperature")
    seed: Seed = Field(42, title="Seed")
    critic_samples: Annotated[NonNegativeInt, at_most("critic_samples")] = Field(0, title="Monte-Carlo samples")

    def context(self) -> Context:
        if self.mode == "raw":
            return Context(self.prefix)
        messages = self.prompt().messages or [Message(role="user", content=self.prefix)]
        return Context(tuple((message.role, message.content) for message in messages))

    def prompt(self) -> Prompt:
        shared = self.model_dump(include={"mode", "assistant_prefix", "thinking", "bos", "tools", "max_turns"})
        if self.mode == "raw" or not (self.system or self.earlier):
            return Prompt(text=self.prefix, **shared)
        system = [Message(role="system", content=self.system)] if self.system else []
        return Prompt(messages=[*system, *self.earlier, Message(role="user", content=self.prefix)], **shared)


class Setup(Question, PolicyRequest):
    pass


class GroupShape(Schema):
    group_size: GroupSize = 5
    max_new_tokens: RolloutTokens = Field(24, title="Length")


class RolloutsRequest(GroupShape, Setup):
    pass


class TokenRow(Schema):
    """A token as the API returns it, so that a reply of /rollouts can be imported as it is."""

    id: int = -1
    text: PromptText
    label: PromptText | None = None
    source: Name = "manual"
    special: bool = False
    split: bool = False


LogProbabilities = Annotated[list[Annotated[float, Field(le=0)]], Field(min_length=1), at_most("context_gpu")]


class Row(Schema):
    """One imported rollout: numbers from elsewhere, or a completion for the model to score."""

    reward: Bounded | None = None
    logp: LogProbabilities | None = None
    old_logp: LogProbabilities | None = None
    ref_logp: LogProbabilities | None = None
    values: Annotated[list[Bounded], at_most("context_gpu")] | None = None
    text: Annotated[str, BeforeValidator(number_as_text), characters("raw_chars")] | None = None
    reasoning: Annotated[str, characters("raw_chars")] = ""
    tokens: Annotated[list[TokenRow], at_most("context_gpu")] | None = None
    token_ids: Annotated[TokenIds, Field(min_length=1)] | None = None
    ended: bool | None = None
    trained: Annotated[list[bool], at_most("context_gpu")] | None = None  # beside `logp`; false masks a token
    messages: Annotated[list[Json], at_most("messages")] | None = None  # as /rollouts gives them; they are not read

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
        for name in ("old_logp", "ref_logp", "values", "tokens", "token_ids", "trained"):
            column = getattr(self, name)
            if self.logp and column is not None and len(column) != len(self.logp):
                raise ValueError(f"{name} has {len(column)} entries and logp has {len(self.logp)}; they must match")
        if self.trained is not None and not any(self.trained):
            raise ValueError("trained is true for no token")
        return self


class ImportRequest(Setup):
    format: Literal["tokenglass-group"] = "tokenglass-group"
    version: Literal[1] = 1
    rollouts: Annotated[list[Row], Field(min_length=2), at_most("imported_rollouts")]
    max_new_tokens: Annotated[int, Field(ge=1), at_most("context_gpu")] | None = None
    grpo: GrpoSettings | None = None  # the settings of an export, which the page takes up again
    ppo: PpoSettings | None = None


class ScoreRequest(ModelRequest):
    replies: Annotated[list[Annotated[str, characters("raw_chars")]], at_most("scored_replies")]
    answer: Answer | Annotated[list[Answer], Field(min_length=1, max_length=100)] | None = None
    prompt: PromptText = Field("", description="The user's message, for the owner's function")
    columns: Json = Field(default_factory=dict, description="The rest of the problem's row, for the owner's function")
    choices: Annotated[list[PromptText], Field(max_length=26)] = Field(
        default_factory=list, description="The problem's, in the order of their letters"
    )
    reward: Annotated[Parts, Field(min_length=1)] = Field(default_factory=lambda: [Part(rule="exact")], title="Reward")
    max_new_tokens: Annotated[int, Field(ge=1), at_most("context_gpu")] = 24


class Optimiser(Schema):
    algorithm: AlgorithmName = "grpo"
    learning_rate: LearningRate = DEFAULT_LEARNING_RATE
    epochs: Epochs = 1


class UpdateRequest(Optimiser, GroupRequest):
    pass


class Schedule(Optimiser):
    rank: Rank = DEFAULT_RANK
    steps: Steps = DEFAULT_STEPS
    seconds: Annotated[float, Field(gt=0)] | None = None  # a time budget below the app's own


class TrainRequest(RolloutsRequest, Schedule):
    pass


class EvaluateRequest(SamplingSettings, PolicyRequest):
    set_id: Name
    indices: Annotated[list[NonNegativeInt], Field(min_length=1), at_most("evaluated_problems")] | None = None
    reward: Annotated[Parts, Field(min_length=1)] = Field(default_factory=lambda: [Part(rule="exact")], title="Reward")
    samples: Samples = 4
    temperature: float = Field(1, ge=0, le=2, title="Temperature (0 is greedy)")
    lazy: bool = Field(False, description="Also score replies that take no skill, on the same problems")


class SetSchedule(Schedule):
    group_size: GroupSize = 5
    prompts_per_step: Annotated[int, Field(ge=1), at_most("prompts_per_step")] = Field(4, title="Prompts a step")
    held_out: float = Field(0.25, ge=0, le=0.9, title="Share held out")
    evaluate_every: Annotated[int, Field(ge=1, le=10_000)] = Field(5, title="Evaluate every so many steps")
    evaluated: Annotated[int, Field(ge=1), at_most("evaluated_problems")] = Field(
        32, title="Held-out problems to evaluate"
    )
    samples: Samples = 4
    critic_samples: Annotated[NonNegativeInt, at_most("critic_samples")] = Field(0, title="Monte-Carlo samples")


class TrainSetRequest(SetSchedule, SamplingSettings, PolicyRequest):
    set_id: Name
    check: Parts = Field(default_factory=list, title="Check", description="Parts that are watched, and not trained on")


def require_rewards(algorithm: AlgorithmName) -> None:
    """For what works on one prompt or one group."""
    if ALGORITHMS[algorithm].learns_from != "rewards":
        raise Refusal(f"{ALGORITHMS[algorithm].title} trains on a set: use /train_set.", field="algorithm")


def with_settings(schema: type[S], data: object) -> tuple[S, MethodSettings]:
    """Splits one flat object into a request and the settings of the algorithm that it names."""
    if not isinstance(data, dict):
        return parse(schema, data), GrpoSettings()
    algorithm = ALGORITHMS.get(str(data.get("algorithm")))
    given = (algorithm.defaults if algorithm else {}) | data
    request = parse(schema, {name: value for name, value in given.items() if name in schema.model_fields})
    rest = {name: value for name, value in data.items() if name not in schema.model_fields}
    return request, parse_settings(data.get("algorithm", "grpo"), rest)


def parse_settings(algorithm: AlgorithmName, data: object) -> MethodSettings:
    return parse(ALGORITHMS[algorithm].settings_type, data)
