"""The state that the GRPO and PPO tabs have in common, and the actions on it."""

import json
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field, NonNegativeInt

from rl import exchange, rollouts, training
from rl import update as updating
from rl.group import Group, get_group
from rl.preview import Preview, preview
from rl.requests import (
    Algorithm,
    GrpoSettings,
    ImportRequest,
    Optimiser,
    PpoSettings,
    RolloutsRequest,
    Setup,
    TrainRequest,
    UpdateRequest,
    parse_settings,
)
from rl.trainer_configs import trainer_config
from runtime.catalogue import catalogue
from runtime.errors import Refusal
from runtime.memo import Kept
from runtime.requests import at_most
from runtime.schema import parse
from runtime.store import store
from runtime.tasks import Task, with_partials
from ui.assets import examples
from ui.tab import AdapterChoice, Download, Form, Goto, State, filled
from ui.tabs import common
from ui.uploads import Uploads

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


class GrpoState(Experiment):
    algorithm = "grpo"


class PpoState(Experiment):
    algorithm = "ppo"


def _load(state: Experiment, recipe: Form) -> Task[None]:
    """Sample a group, or score or import the one that the recipe holds."""

    def show_so_far(group: Group) -> None:
        state.streaming = [rollout.reasoning + rollout.text for rollout in group.rollouts]

    if "rollouts" in recipe:
        task = exchange.import_group(parse(ImportRequest, recipe))
    else:
        task = rollouts.rollouts(parse(RolloutsRequest, recipe))
    try:
        kept: Kept[Group] = yield from with_partials(task, show_so_far)
    finally:
        state.streaming = []
    group = kept.record
    if group.policy:  # from here on the recipe holds the tokens themselves, so it gives the same text on any hardware
        rows = [filled({"token_ids": list(own.ids), "reward": own.reward}) for own in group.rollouts]
        recipe = {name: value for name, value in recipe.items() if name in Setup.model_fields}
        recipe |= {"model": group.policy.adapter.model, "rollouts": rows, "max_new_tokens": group.max_new_tokens}
    state.shown, state.group_id = recipe, kept.id


def _replace_group(state: Experiment, recipe: Form) -> Task[None]:
    yield from _load(state, recipe)
    state.rewards, state.values, state.rollout, state.position, state.update_id, state.note = {}, {}, 0, 0, None, ""
    if "critic_kind" in state.settings:
        state.settings = state.settings | {"critic_kind": "auto"}


def restore(state: Experiment, _: Form) -> Task[None]:
    if state.shown:
        yield from _load(state, state.shown)


def run(state: Experiment, _: Form) -> Task[None]:
    yield from _replace_group(state, state.sampling())


def _scoring(state: Experiment, rows: list[Form]) -> Form:
    return {name: value for name, value in state.sampling().items() if name in Setup.model_fields} | {"rollouts": rows}


def score(state: Experiment, _: Form) -> Task[None]:
    texts = [line.replace("\\n", "\n") for line in state.completions.split("\n") if line.strip()]
    yield from _replace_group(state, _scoring(state, [{"text": text, "ended": True} for text in texts]))


def copy_texts(state: Experiment, _: Form) -> None:
    state.completions = "\n".join(own.text.replace("\n", "\\n") for own in get_group(state.group_id or "").rollouts)


def upload(state: Experiment, args: Form) -> Task[None]:
    request = exchange.read_group_file(parse(Uploads, args).files[0].file())
    recipe = request.model_dump(exclude_unset=True)
    if all(row.logp is None for row in request.rollouts):
        recipe = _scoring(state, []) | recipe
    yield from _replace_group(state, recipe)
    state.form = state.form | {name: recipe[name] for name in ("prefix", "answer") if recipe.get(name)}


def hand_over(state: Experiment, _: Form) -> Goto:
    """Give this group to the other algorithm's tab."""
    names = ("shown", "group_id", "rewards", "rollout", "position")
    form = {f"form.{name}": value for name, value in state.form.items() if name != "critic_samples"}
    fresh: Form = {"values": {}, "update_id": None, "note": f"The {state.algorithm.upper()} tab's group."}
    assign = (
        {name: getattr(state, name) for name in names}
        | form
        | fresh
        | {"settings.reward_rule": state.settings["reward_rule"]}
    )
    return Goto("ppo", assign | {"settings.critic_kind": "auto"}) if state.algorithm == "grpo" else Goto("grpo", assign)


def _use_adapter(state: Experiment, adapter_id: str, label: str) -> None:
    state.bar.adapters = [AdapterChoice(id=adapter_id, label=f"{state.algorithm.upper()} {label}")]


def apply(state: Experiment, _: Form) -> Task[None]:
    group = get_group(state.group_id or "")
    fields = {name: value for name, value in filled(state.optimiser).items() if name != "steps"}
    request = parse(UpdateRequest, fields | {"group_id": state.group_id, "algorithm": state.algorithm})
    adapter_id, result = yield from updating.update(request, state.parsed_settings(group))
    state.update_id, state.bar.model = store().put(result), (state.shown or {}).get("model")
    _use_adapter(state, adapter_id, "update")


def _train_request(state: Experiment) -> TrainRequest:
    # Monte-Carlo values cost more than the step itself, so training uses them only when they are chosen by name.
    forks = state.settings.get("critic_kind") == "monte_carlo"
    fields = state.sampling() | filled(state.optimiser) | {"algorithm": state.algorithm}
    return parse(TrainRequest, fields if forks else fields | {"critic_samples": 0})


def train(state: Experiment, _: Form) -> Task[None]:
    def show(result: training.Training) -> bool:
        state.trained_id, state.step, state.bar.model = result.adapter_id, None, result.adapter.model
        _use_adapter(state, result.adapter_id, f"step {len(result.adapter.training.history)}")
        return True

    result = yield from with_partials(training.train(_train_request(state), state.parsed_settings()), show)
    show(result)
    if result.message:
        raise Refusal(result.message)


def _load_example(state: Experiment, example: Mapping[str, Any]) -> None:
    opening, blank = examples("rl")[0], type(state)()
    state.form = blank.form | opening["form"] | example.get("form", {})
    state.settings = blank.settings | opening["settings"] | example.get("settings", {})
    state.versus, state.colour = example.get("versus", ""), example.get("colour", "advantage")
    state.completions = "\n".join(example.get("completions", []))


def example(state: Experiment, args: Form) -> Task[None]:
    """Guided examples run on the model that costs no quota, which is the one that they were tried on."""
    chosen = common.chosen_example(state.algorithm, args)
    _load_example(state, chosen)
    model = (catalogue().quota_free() or catalogue().default()).spec.id
    recipe = _opening_recipe(state, model)
    if state.completions:
        recipe = {name: value for name, value in recipe.items() if name in Setup.model_fields}
        recipe["rollouts"] = [{"text": text, "ended": True} for text in chosen["completions"]]
    yield from _replace_group(state, recipe)
    state.note = chosen["note"]


def _opening_recipe(state: Experiment, model: str) -> Form:
    state.form["mode"] = "chat" if catalogue().model(model).template else "raw"
    # The answer is a setting of the preview, so every example shares the one cached group.
    return state.form | {"model": model, "answer": examples("rl")[0]["form"]["answer"]}


def first_view(kind: type[Experiment], model: str) -> Experiment:
    state = kind(note="Example.")
    _load_example(state, {})
    state.shown = _opening_recipe(state, model)
    return state


def from_link(state: Experiment, parameters: Mapping[str, Any]) -> None:
    state.form = common.linked_prompt(state.form, parameters, "prefix")
    state.form |= {name: parameters[name] for name in parameters.keys() & {"answer", "seed"}}
    if parameters.keys() & {"text", "mode", "model", "seed"}:
        state.shown, state.note = state.sampling(), ""


def _group_file(state: Experiment) -> Download:
    return Download("group.json", json.dumps(exchange.export_group(state.preview()), ensure_ascii=False).encode())


def _table_file(state: Experiment) -> Download:
    return Download("tokens.csv", exchange.token_table_csv(state.preview()).encode())


def config_text(state: Experiment) -> str:
    return trainer_config(_train_request(state), state.parsed_settings()).text


def _config_file(state: Experiment) -> Download:
    return Download("grpo_config.py" if state.algorithm == "grpo" else "ppo_verl.sh", config_text(state).encode())


ACTIONS = {
    action.__name__: action for action in (run, restore, score, copy_texts, upload, hand_over, apply, train, example)
}
DOWNLOADS = {"group": _group_file, "table": _table_file, "config": _config_file}
