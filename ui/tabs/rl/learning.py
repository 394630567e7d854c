"""Real updates and training, from the GRPO and PPO tabs."""

from collections.abc import Mapping

from tokenglass.rl.problems.tasks import like
from tokenglass.rl.requests import ImportRequest, UpdateRequest
from tokenglass.rl.settings import AnySettings, PpoSettings, SamplingSettings
from tokenglass.runtime.base.errors import Refusal
from tokenglass.runtime.base.schema import parse
from tokenglass.runtime.base.tasks import Task, with_partials
from tokenglass.service import learning
from tokenglass.service.services import services
from tokenglass.service.training import runs
from tokenglass.ui.framework.blocks import excerpt, listed
from tokenglass.ui.framework.state import Bar
from tokenglass.ui.framework.tab import Goto
from tokenglass.ui.tabs.changes.asking import arrival
from tokenglass.ui.tabs.changes.state import Given
from tokenglass.ui.tabs.inputs import mode_for
from tokenglass.ui.tabs.rl.state import Experiment, RolloutsForm, TrainedFrom
from tokenglass.ui.viewer.state import Viewing

_COMPARED_PROBLEMS = 12


def apply(state: Experiment) -> Task[None]:
    group = state.group()
    if group.source is None:
        raise Refusal("These numbers came without a model that is offered here. Score their texts first.")
    fields = state.optimiser.model_dump(exclude={"steps"}) | {"group_id": state.group_id, "algorithm": state.algorithm}
    adapter_id, result = yield from learning.update(parse(UpdateRequest, fields), state.settings_for(group))
    state.update_id = services.store.put(result)
    state.measured = None
    if result.stepped:
        model = group.source.policy.model
        label = f"{state.algorithm.upper()} update"
        choice = state.shelve(adapter_id, model, label, excerpt(group.question["prefix"]))
        state.bar = Bar(model=model, adapters=[choice])


def train(state: Experiment) -> Task[None]:
    model = yield from services.catalogue.choose(state.bar.model)
    request = state.train_request().model_copy(update={"mode": mode_for(model, state.form.mode)})
    origin = TrainedFrom(form=state.form, settings=state.settings, optimiser=state.optimiser)

    def show(run: runs.SetTraining) -> bool:
        result = run.training
        steps = len(result.adapter.history)
        label = f"{state.algorithm.upper()} training"
        choice = state.shelve(result.adapter_id, model.id, label, excerpt(request.prefix), steps, run.log_id)
        state.bar = Bar(model=model.id, adapters=[choice])
        state.trained_id = result.adapter_id
        state.trained_from = origin
        state.step = None
        state.history = None
        return True

    run = yield from with_partials(runs.train(request, state.settings_for(None)), show)
    if run.training.history:
        show(run)
    if run.training.message:
        raise Refusal(run.training.message)


def open_run(state: Experiment) -> Goto:
    entry = state.shelved(state.trained_id or "")
    if entry is None or entry.log_id is None:
        raise Refusal("This training has no log. Train again to make one.")
    return Goto("logs", {"log_id": entry.log_id, "table_id": None, "view": Viewing().model_dump()})


def _trained_on(state: Experiment) -> tuple[RolloutsForm, AnySettings]:
    """What the adapter in use learnt from, which may have been edited since."""
    if state.trained_from and any(choice.id == state.trained_id for choice in state.bar.adapters):
        return state.trained_from.form, state.trained_from.settings
    return state.origin.form if state.origin else state.form, state.settings


def _left_behind(state: Experiment, things: Mapping[str, object]) -> dict[str, str]:
    """A note for the other tab that names those of `things` that there are, since it has no place for them."""
    names = [name for name, thing in things.items() if thing]
    note = f"From {state.algorithm.upper()}, without {listed(names)}." if names else ""
    return {"note": note, "note_basis": ""}


def _has_own_rewards(state: Experiment) -> bool:
    rows = state.shown.rollouts if isinstance(state.shown, ImportRequest) else []
    return any(reward is not None for reward in [*state.rewards.values(), *(row.reward for row in rows)])


def see_changes(state: Experiment) -> Goto:
    """On the problem itself and, where it is arithmetic, on others of its kind."""
    form, settings = _trained_on(state)
    given = [Given.of(item) for item in like(form.prefix, form.answer, _COMPARED_PROBLEMS)]
    given[0].messages[:0] = form.earlier
    drawing = form.model_dump(include=set(SamplingSettings.model_fields))
    dropped = {"the rewards that were edited or imported": _has_own_rewards(state), "the tools": form.tools}
    note = _left_behind(state, dropped)
    return Goto("changes", arrival(given, "problem", drawing, settings.parts) | note, "arrive")


def chat_with_result(state: Experiment) -> Goto:
    """With the prompt that was trained on, and the template too, or the adapter would meet another text."""
    form, _ = _trained_on(state)
    template = {f"form.{name}": getattr(form, name) for name in ("system", "mode", "thinking", "tools", "max_turns")}
    dropped = {
        "the earlier messages": form.earlier,
        "the assistant prefix": form.assistant_prefix,
        "your choice of first token": form.bos is not None,
    }
    return Goto("chat", template | _left_behind(state, dropped), add={"draft": form.prefix})


def train_on_many(state: Experiment) -> Goto:
    """To Train, with this reward and these settings, and this problem among others of its kind."""
    form = state.form
    algorithm = state.algorithm
    fields = form.model_dump(include={*SamplingSettings.model_fields, "group_size"}) | state.optimiser.model_dump()
    settings = state.settings.model_dump(exclude={"drift", "reference_drift", "critic_kind", "reward"})
    assign = {f"form.{name}": value for name, value in (fields | {"algorithm": algorithm}).items()}
    assign |= {f"{algorithm}.{name}": value for name, value in settings.items()}
    assign |= {"source.kind": "lines", "reward": [part.model_dump() for part in state.settings.parts], "check": []}
    dropped = {
        "the earlier messages": form.earlier,
        "the rewards that were edited or imported": _has_own_rewards(state),
        "your choice of critic": isinstance(state.settings, PpoSettings) and state.settings.critic_kind != "auto",
    }
    lines = (f"{item.question} | {item.answer}".replace("\n", "\\n") for item in like(form.prefix, form.answer))
    return Goto("train", assign | _left_behind(state, dropped), add={"source.lines": "\n".join(lines)})
