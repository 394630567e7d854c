"""What the browser holds for the GRPO and PPO tabs."""

import hashlib
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
from pydantic import Discriminator, Field, NonNegativeInt, Tag, ValidatorFunctionWrapHandler, WrapValidator

from tokenglass.rl import requests, settings
from tokenglass.rl.group import Group
from tokenglass.rl.preview import Preview, preview
from tokenglass.rl.requests import AlgorithmName, ImportRequest, RolloutsRequest, TrainRequest
from tokenglass.rl.rewards import parts
from tokenglass.rl.settings import AnySettings, GrpoSettings, PpoSettings
from tokenglass.rl.training.update import Update
from tokenglass.runtime.adapters.adapter import Adapter
from tokenglass.runtime.base.roles import Role
from tokenglass.runtime.base.schema import Json, Schema, parse
from tokenglass.runtime.requests import at_most
from tokenglass.runtime.serving.derived import derive
from tokenglass.service.lookup import stored_adapter
from tokenglass.service.services import services
from tokenglass.service.stored import get_group
from tokenglass.ui.framework.portable import compact
from tokenglass.ui.framework.state import AsGiven, Index, Origin, Owners, ResultId, State, speaker
from tokenglass.ui.tabs.results import made_by, within
from tokenglass.ui.tabs.rl.carried import GroupNumbers, History, Measured
from tokenglass.ui.tabs.rl.sentences import Selection, telling_token


def _kind_of_recipe(recipe: Any) -> str:
    has_rollouts = "rollouts" in recipe if isinstance(recipe, dict) else isinstance(recipe, ImportRequest)
    return "given" if has_rollouts else "sampled"


def _validated_once(recipe: Any, validate: ValidatorFunctionWrapHandler) -> Any:
    """An imported group has a row for each token, and comes again with every move of a slider."""
    if not isinstance(recipe, dict):
        return validate(recipe)
    return derive((_validated_once, hashlib.sha256(ascii(recipe).encode()).digest()), lambda: validate(recipe))


Recipe = Annotated[
    Annotated[RolloutsRequest, Tag("sampled")] | Annotated[ImportRequest, Tag("given")],
    Discriminator(_kind_of_recipe),
    AsGiven,
]
_Rewards = dict[Annotated[str, Field(pattern=r"^\d{1,4}$")], Annotated[settings.Bounded | None, Field(title="Reward")]]
_Values = dict[
    Annotated[str, Field(pattern=r"^\d{1,4}:\d{1,6}$")], Annotated[settings.Bounded | None, Field(title="Value here")]
]


class RolloutsForm(requests.GroupShape, requests.Question):
    answer: settings.Answer = Field("", title="Expected answer")


class PpoForm(RolloutsForm):
    critic_samples: Annotated[NonNegativeInt, at_most("critic_samples")] = Field(4, title="Monte-Carlo samples")


class OptimiserForm(Schema):
    learning_rate: requests.LearningRate = settings.DEFAULT_LEARNING_RATE
    epochs: requests.Epochs = 1
    steps: requests.Steps = requests.DEFAULT_STEPS


class TrainedFrom(Schema):
    form: RolloutsForm
    settings: AnySettings
    optimiser: OptimiserForm


_CARRIED = ("numbers", "measured", "history")


class Experiment(State):
    algorithm: ClassVar[AlgorithmName]
    needed_by: ClassVar = {"measured": ("update",), "history": ("training",)}
    owners = Owners(
        drafts=("form.prefix", "form.system", "form.assistant_prefix", "completions"),
        results=("shown", "group_id", "origin", "scored", "update_id", "trained_id", "trained_from", *_CARRIED),
        selection=("rollout", "position", "colour", "versus", "step"),
        passing=("streaming",),
        edits={"rewards": "shown", "values": "shown"},
        folds=("sampling", "advantages", "critic", "objective", "limits", "tokens", "own", "export"),
    )

    form: RolloutsForm = Field(default_factory=RolloutsForm)
    settings: AnySettings
    optimiser: OptimiserForm = Field(default_factory=OptimiserForm)
    # The request that gives the group again:
    shown: Annotated[Recipe | None, Role.RECIPE, WrapValidator(_validated_once)] = None
    group_id: ResultId = None
    origin: Origin[RolloutsForm] | None = None
    scored: str | None = None  # the typed completions that the group was made of
    streaming: Annotated[list[str], at_most("imported_rollouts"), Role.VISIT] = Field(default_factory=list)
    rewards: _Rewards = Field(default_factory=dict)  # by rollout
    values: _Values = Field(default_factory=dict)  # by "rollout:position"
    rollout: Index | None = None  # None leaves the choice to the finding
    position: Index | None = None
    colour: Literal["advantage", "push"] = Field("advantage", title="Colour by")
    versus: str = Field("", title="Compare with")
    completions: str = Field("", title="Completions, of the prompt above, one on each line (\\n is a line break)")
    update_id: ResultId = None
    trained_id: ResultId = None
    trained_from: Annotated[TrainedFrom | None, Role.VISIT] = None
    step: Index | None = None
    # From a link or a file, in place of what the three ids name:
    numbers: GroupNumbers | None = None
    measured: Measured | None = None
    history: History | None = None

    @property
    def holds_its_numbers(self) -> bool:
        return self.numbers is not None

    def maker(self) -> str:
        if self.numbers:
            return self.numbers.maker
        group = services.store.find(self.group_id or "", Group)
        model = group.source.policy.model if group and group.source else self.shown and self.shown.model
        return "Imported numbers" if self.shows_imported_numbers or not model else made_by(self, model, self.shown)

    def applied(self, group: Group) -> Update | None:
        update = self.measured.update(group) if self.measured else services.store.find(self.update_id or "", Update)
        return update if update and update.completions == tuple(rollout.ids for rollout in group.rollouts) else None

    def trained(self) -> History | None:
        if self.history or not self.trained_id:
            return self.history
        adapter = stored_adapter(self.trained_id)
        maker = speaker(adapter.model, [self.adapter_name(self.trained_id)])
        prompt = self.trained_from.form.prefix if self.trained_from else ""
        return History.of(adapter.history, maker, prompt) if adapter.history else None

    def pack(self) -> None:
        if services.store.find(self.trained_id or "", Adapter) and (history := self.trained()):
            self.history = compact(history)
        group = services.store.find(self.group_id or "", Group)
        if group and (update := self.applied(group)):
            self.measured = compact(Measured.of(update, group), 6)
        if not (group and group.source) or self.numbers or self.shows_imported_numbers:
            return
        if not group.source.policy.adapter.is_base or services.catalogue.entry(group.source.policy.model).on_zerogpu:
            self.numbers = compact(GroupNumbers.of(group, self.maker(), self._fixed_values()))

    def _fixed_values(self) -> np.ndarray | None:
        """Those of a critic that needs the model. From here on they count as imported."""
        if not isinstance(self.settings, PpoSettings):
            return None
        result = self.preview()
        if result.critic is None or result.critic.source in ("none", "baseline"):
            return None
        self.settings = self.settings.model_copy(update={"critic_kind": "imported"})
        return result.batch.values.numpy()

    def described_by_note(self) -> Any:
        return {"settings": True, "rewards": True, "values": True, "versus": True, "form": {"answer"}}

    def parts_in(self, _: str) -> list[parts.Part]:
        self.settings.reward = self.settings.parts
        return self.settings.reward

    def inputs(self) -> Origin[RolloutsForm]:
        return Origin[RolloutsForm](form=self.form.model_copy(), bar=self.bar.model_copy())

    def settings_for(self, group: Group | None, over: Mapping[str, Any] | None = None) -> AnySettings:
        """With a group, the edits to its rewards and values count too."""
        fields: Json = {**(over or {}), "answer": self.form.answer, "rewards": None}
        if self.algorithm == "ppo":
            fields["values"] = None
        if group:
            edits = [self.rewards.get(str(index)) for index in range(len(group.rollouts))]
            # With neither an answer nor rewards of its own a group shows zeros, and editing one leaves the others.
            is_unruled = not parts.can_score(self.form.answer, self.settings.parts)
            shows_zeros = is_unruled and all(rollout.reward is None for rollout in group.rollouts)
            fields["rewards"] = [edit or 0.0 for edit in edits] if shows_zeros else edits
        if group and self.algorithm == "ppo" and self.values:
            fields["values"] = [
                [self.values.get(f"{index}:{position}") for position in range(len(rollout.tokens))]
                for index, rollout in enumerate(group.rollouts)
            ]
        return self.settings.model_copy(update=fields)

    def group(self) -> Group:
        return get_group(self.group_id or "")

    def preview(self, over: Mapping[str, Any] | None = None) -> Preview:
        group = self.group()
        return preview(group, self.settings_for(group, over))

    def selection(self, group: Group, result: Preview | None) -> Selection:
        told_index, told_position = telling_token(result) if result else (0, 0)
        index = within(told_index if self.rollout is None else self.rollout, len(group.rollouts))
        position = told_position if self.position is None else self.position
        return index, within(position, len(group.rollouts[index].tokens))

    def sampling(self) -> Json:
        # A Monte-Carlo critic cannot follow a rollout through tools.
        return self.form.model_dump() | self.bar.policy() | ({"critic_samples": 0} if self.form.tools else {})

    def train_request(self) -> TrainRequest:
        # Monte-Carlo values cost more than the step itself, so training uses them only when they are chosen by name.
        forks = isinstance(self.settings, PpoSettings) and self.settings.critic_kind == "monte_carlo"
        fields = self.sampling() | self.optimiser.model_dump() | {"algorithm": self.algorithm}
        return parse(TrainRequest, fields if forks else fields | {"critic_samples": 0})

    @property
    def shows_imported_numbers(self) -> bool:
        return isinstance(self.shown, ImportRequest) and self.shown.rollouts[0].logp is not None


class GrpoState(Experiment):
    algorithm = "grpo"

    settings: GrpoSettings = Field(default_factory=GrpoSettings)


class PpoState(Experiment):
    algorithm = "ppo"

    form: PpoForm = Field(default_factory=PpoForm)
    settings: PpoSettings = Field(default_factory=PpoSettings)
