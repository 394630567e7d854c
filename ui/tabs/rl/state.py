"""What the browser holds for the GRPO and PPO tabs."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field, NonNegativeInt

from rl.group import Group, get_group
from rl.preview import Preview, preview
from rl.requests import (
    Algorithm,
    GrpoSettings,
    Optimiser,
    PpoSettings,
    RolloutsRequest,
    TrainRequest,
    parse_settings,
)
from runtime.requests import at_most
from runtime.schema import parse
from ui.tab import Form, State, filled

_CRITIC_SAMPLES = 4


class Experiment(State):
    algorithm: ClassVar[Algorithm]

    form: Form = Field(default_factory=dict)
    settings: Form = Field(default_factory=dict)
    optimiser: Form = Field(
        default_factory=lambda: {"learning_rate": Optimiser().learning_rate, "epochs": 1, "steps": 15}
    )
    shown: Form | None = None  # the request that gives the group again
    group_id: str | None = None
    streaming: Annotated[list[str], at_most("group_size")] = Field(default_factory=list)
    rewards: Form = Field(default_factory=dict)  # edits, by rollout
    values: Form = Field(default_factory=dict)  # edits, by "rollout:position"
    rollout: NonNegativeInt = 0
    position: NonNegativeInt = 0
    colour: Literal["advantage", "push"] = "advantage"
    versus: str = ""
    completions: str = ""
    update_id: str | None = None
    trained_id: str | None = None
    step: NonNegativeInt | None = None

    def model_post_init(self, _: Any) -> None:
        """Every control shows a value, and a link made today means the same when a default changes."""
        form = RolloutsRequest(answer="", critic_samples=_CRITIC_SAMPLES * (self.algorithm == "ppo"))
        self.form = form.model_dump(exclude={"model", "adapter", "adapter_scale", "adapters"}) | self.form
        defaults = parse_settings(self.algorithm, {}).model_dump(exclude={"answer", "rewards", "values"})
        self.settings = defaults | self.settings

    def parsed_settings(
        self, group: Group | None = None, over: Mapping[str, Any] | None = None
    ) -> GrpoSettings | PpoSettings:
        """With a group, the edits to its rewards and values count too."""
        settings = filled(self.settings | dict(over or {})) | {"answer": self.form.get("answer")}
        if group:
            settings["rewards"] = [self.rewards.get(str(index)) for index in range(len(group.rollouts))]
        if group and self.algorithm == "ppo" and self.values:
            settings["values"] = [
                [self.values.get(f"{index}:{position}") for position in range(len(rollout.tokens))]
                for index, rollout in enumerate(group.rollouts)
            ]
        return parse_settings(self.algorithm, settings)

    def preview(self, over: Mapping[str, Any] | None = None) -> Preview:
        group = get_group(self.group_id or "")
        return preview(group, self.parsed_settings(group, over))

    def sampling(self) -> Form:
        return filled(self.form) | self.bar.policy()

    def train_request(self) -> TrainRequest:
        # Monte-Carlo values cost more than the step itself, so training uses them only when they are chosen by name.
        forks = self.settings.get("critic_kind") == "monte_carlo"
        fields = self.sampling() | filled(self.optimiser) | {"algorithm": self.algorithm}
        return parse(TrainRequest, fields if forks else fields | {"critic_samples": 0})


class GrpoState(Experiment):
    algorithm = "grpo"


class PpoState(Experiment):
    algorithm = "ppo"
