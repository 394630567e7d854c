"""What a visitor can do in the GRPO and PPO tabs."""

from collections.abc import Mapping
from typing import Any

from rl import exchange, rollouts, training
from rl import update as updating
from rl.group import Group, get_group
from rl.requests import (
    ImportRequest,
    RolloutsRequest,
    Setup,
    UpdateRequest,
)
from runtime.catalogue import catalogue
from runtime.errors import Refusal
from runtime.memo import Kept
from runtime.schema import parse
from runtime.store import store
from runtime.tasks import Task, with_partials
from ui.assets import examples
from ui.tab import AdapterChoice, Form, Goto, filled, only, typed_lines
from ui.tabs import common
from ui.tabs.rl.state import Experiment
from ui.uploads import Uploads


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
        recipe = only(recipe, Setup)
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
    return only(state.sampling(), Setup) | {"rollouts": rows}


def score(state: Experiment, _: Form) -> Task[None]:
    texts = [text for text in typed_lines(state.completions) if text.strip(" \t")]
    yield from _replace_group(state, _scoring(state, [{"text": text, "ended": True} for text in texts]))


def copy_texts(state: Experiment, _: Form) -> None:
    state.completions = "\n".join(own.text.replace("\n", "\\n") for own in get_group(state.group_id or "").rollouts)


def upload(state: Experiment, args: Form) -> Task[None]:
    request = exchange.read_group_file(parse(Uploads, args).paths()[0])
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


def train(state: Experiment, _: Form) -> Task[None]:
    def show(result: training.Training) -> bool:
        state.trained_id, state.step, state.bar.model = result.adapter_id, None, result.adapter.model
        _use_adapter(state, result.adapter_id, f"step {len(result.adapter.training.history)}")
        return True

    result = yield from with_partials(training.train(state.train_request(), state.parsed_settings()), show)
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
        recipe = only(recipe, Setup)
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
