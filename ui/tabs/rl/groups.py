"""The ways to get a group onto the page: sample it, type it, import it, or take an example."""

from collections.abc import Mapping
from typing import Any

from tokenglass.rl.export import groups
from tokenglass.rl.group import Group, Rollout
from tokenglass.rl.requests import ImportRequest, Question, RolloutsRequest, Row, Setup
from tokenglass.rl.rewards import parts
from tokenglass.rl.rewards.rules import Reply
from tokenglass.rl.settings import PpoSettings
from tokenglass.runtime.base.errors import Refusal
from tokenglass.runtime.base.schema import Json, parse
from tokenglass.runtime.base.tasks import Task, with_partials
from tokenglass.runtime.serving.result_cache import Kept
from tokenglass.runtime.text.tokens import Vocabulary
from tokenglass.runtime.tools.toolbox import own_tokens
from tokenglass.service import grouping
from tokenglass.service.services import services
from tokenglass.ui.framework.state import Origin
from tokenglass.ui.framework.tab import Goto, typed_lines
from tokenglass.ui.server.assets import examples
from tokenglass.ui.server.uploads import LogUploads
from tokenglass.ui.tabs import inputs
from tokenglass.ui.tabs.rl.state import Experiment, RolloutsForm

_Recipe = RolloutsRequest | ImportRequest


def _setup_of(fields: Json) -> Json:
    return {name: value for name, value in fields.items() if name in Setup.model_fields}


def _load(state: Experiment, recipe: _Recipe) -> Task[None]:
    """Sample a group, or score or import the one that the recipe holds."""

    def show_so_far(group: Group) -> None:
        state.streaming = [rollout.reasoning + rollout.text for rollout in group.rollouts]

    is_numbers = isinstance(recipe, ImportRequest) and any(row.logp for row in recipe.rollouts)
    if not is_numbers:
        model = yield from services.catalogue.choose(recipe.model)
        recipe = recipe.model_copy(update={"model": model.id, "mode": inputs.mode_for(model, recipe.mode)})
    task = grouping.import_group(recipe) if isinstance(recipe, ImportRequest) else grouping.rollouts(recipe)
    try:
        kept: Kept[Group] = yield from with_partials(task, show_so_far)
    finally:
        state.streaming = []
    group = kept.record
    yield from parts.load_models(state.settings.parts)
    if not is_numbers:  # from here on the recipe holds the tokens themselves, so it gives the same text on any hardware
        rows = [Row(token_ids=list(rollout.ids)) for rollout in group.rollouts]
        for row, rollout in zip(rows, group.rollouts, strict=True):
            if rollout.reward is not None:
                row.reward = rollout.reward
        setup = _setup_of(recipe.model_dump(exclude_unset=True))
        recipe = ImportRequest(**setup, rollouts=rows, max_new_tokens=group.max_new_tokens)
    state.shown = recipe
    state.group_id = kept.id
    state.numbers = None


def _replace_group(state: Experiment, recipe: _Recipe) -> Task[None]:
    yield from _load(state, recipe)
    state.rewards = {}
    state.values = {}
    state.rollout = None
    state.position = None
    state.origin = state.inputs()
    state.scored = None
    state.update_id = None
    state.measured = None
    state.say("")
    if isinstance(state.settings, PpoSettings):
        state.settings = state.settings.model_copy(update={"critic_kind": "auto"})


def restore(state: Experiment) -> Task[None]:
    if state.shown is None:
        state.group_id = None
        return
    if state.numbers and isinstance(state.shown, ImportRequest):
        model = yield from services.catalogue.choose(state.shown.model)
        yield from parts.load_models(state.settings.parts)
        state.group_id = services.store.put(state.numbers.group(model, state.shown))
    else:
        yield from _load(state, state.shown)
    if state.origin is None:
        asked = state.shown.model_dump(include=set(Question.model_fields) - {"mode"}, exclude_unset=True)
        state.origin = Origin[RolloutsForm](form=state.form.model_copy(update=asked), bar=state.bar)


def run(state: Experiment) -> Task[None]:
    yield from _replace_group(state, parse(RolloutsRequest, state.sampling()))


def _scoring(fields: Json, rows: list[Row]) -> Task[ImportRequest]:
    """Texts to score. The Length setting bounds the critic's continuations, but a longer text is not cut."""
    request = parse(ImportRequest, _setup_of(fields) | {"rollouts": rows})
    model = yield from services.catalogue.choose(request.model)
    most = model.context
    tools = grouping.toolbox_of(model, request)
    all_ids = (grouping.completion_ids(model, row, f"rollouts[{at}]", most, tools) for at, row in enumerate(rows))
    lengths = (own_tokens(tools, ids) for ids in all_ids)
    request.max_new_tokens = max(fields["max_new_tokens"], *lengths)
    return request


def _typed_rows(text: str) -> list[Row]:
    lines = [line for line in typed_lines(text) if line.strip(" \t")]
    return [parse(Row, {"text": line, "ended": True}) for line in lines]


def _text_rows(group: Group) -> list[Row]:
    return [Row(text=rollout.text or None, ended=rollout.ended, reward=rollout.reward) for rollout in group.rollouts]


def _as_line(rollout: Rollout) -> str:
    return rollout.text.replace("\n", "\\n")


def _same_rollout(state: Experiment, group: Group, at: int) -> Row:
    """A line holds only the text. This keeps the rest: its tokens, its reasoning, and whether it was cut off."""
    rollout = group.rollouts[at]
    is_same_model = group.source and group.source.policy.model == (
        state.bar.model or services.catalogue.default().spec.id
    )
    row = Row(token_ids=list(rollout.ids)) if is_same_model else Row(text=rollout.text, ended=rollout.ended)
    if _asks_the_same(state):
        row.reward = rollout.reward
    return row


def _asks_the_same(state: Experiment) -> bool:
    """If so, rewards that were edited or imported still hold."""
    return state.origin is not None and state.origin.form.prefix == state.form.prefix


def score(state: Experiment) -> Task[None]:
    """A line that is one of the present rollouts stays that rollout. Any other is a reply that ends there."""
    group = services.store.find(state.group_id or "", Group)
    unused = {at: _as_line(rollout) for at, rollout in enumerate(group.rollouts)} if group else {}
    rows: list[Row] = []
    edits: dict[str, float | None] = {}
    for line in state.completions.split("\n") if state.completions else []:
        at = next((at for at, known in unused.items() if known == line), None)
        if group is None or at is None:
            rows += _typed_rows(line)
            continue
        del unused[at]
        if str(at) in state.rewards and _asks_the_same(state):
            edits[str(len(rows))] = state.rewards[str(at)]
        rows.append(_same_rollout(state, group, at))
    yield from _replace_group(state, (yield from _scoring(state.sampling(), rows)))
    state.scored = state.completions
    state.rewards = edits


def score_texts(state: Experiment) -> Task[None]:
    """Puts the chosen model's numbers in the place of the group's own, and keeps its rewards."""
    edits = state.rewards
    rows = _text_rows(state.group())
    yield from _replace_group(state, (yield from _scoring(state.sampling(), rows)))
    state.rewards = edits


def copy_texts(state: Experiment) -> None:
    state.completions = "\n".join(map(_as_line, state.group().rollouts))


def _without_rewards(request: ImportRequest) -> ImportRequest:
    rows = [Row(**row.model_dump(exclude={"reward"}, exclude_unset=True)) for row in request.rollouts]
    return request.model_copy(update={"rollouts": rows})


def use_rule(state: Experiment) -> Task[None]:
    """Lets the rule and the answer reward a group that came with rewards of its own."""
    if not state.form.answer.strip():
        raise Refusal("the rule needs one to compare with.", field="answer")
    if isinstance(state.shown, ImportRequest):
        yield from _load(state, _without_rewards(state.shown).model_copy(update={"answer": state.form.answer}))


def upload(state: Experiment, args: LogUploads) -> Task[Goto | None]:
    try:
        request = groups.read_group_file(args.paths()[0])
    except groups.IsALog:
        return Goto("logs", {}, "upload", args=args.model_dump(exclude_none=True))
    yield from _import(state, request)
    return None


def _import(state: Experiment, request: ImportRequest) -> Task[None]:
    """An import starts from its own question and settings. Texts that bring no question take the page's."""
    trial = state.model_copy(update={"settings": type(state.settings)()})
    given = request.model_dump(include=set(RolloutsForm.model_fields), exclude_unset=True, exclude_none=True)
    is_texts = all(row.logp is None for row in request.rollouts)
    if given.get("max_new_tokens", 0) > services.limits.rollout_new_tokens:  # longer than can be sampled here
        del given["max_new_tokens"]
    if is_texts and not request.prefix:
        trial.form = state.form.model_copy(update=given)
    else:
        trial.form = type(state.form)(**given, group_size=min(len(request.rollouts), services.limits.group_size))
    exported = request.grpo or request.ppo
    if type(exported) is type(trial.settings) and exported:
        trial.settings = exported.model_copy()
    elif exported or is_texts:
        ruling = exported or state.settings
        trial.settings.reward_rule = ruling.reward_rule
        trial.settings.reward = ruling.reward

    edits: dict[str, float | None] = {}
    # The rule is back in charge.
    if exported and all(row.text is not None and row.reward is not None for row in request.rollouts):
        parts.check(exported.parts)
        yield from parts.load_models(exported.parts)
        ruled = parts.totals(exported.parts, [_as_reply(row, request) for row in request.rollouts])
        edits = {str(at): row.reward for at, row in enumerate(request.rollouts) if row.reward != (ruled[at] or 0)}
        request = _without_rewards(request)
    if is_texts:
        fields = trial.sampling() | request.model_dump(exclude_unset=True, exclude_none=True)
        request = yield from _scoring(fields, request.rollouts)
    elif request.model not in services.catalogue.offered_ids():
        request.model = None
    yield from _replace_group(trial, request)
    trial.rewards = edits
    state.become(trial)


def _as_reply(row: Row, request: ImportRequest) -> Reply:
    ids = [token.id for token in row.tokens or []]
    length = request.max_new_tokens or len(ids)
    return Reply(row.text or "", request.answer or "", ids, bool(row.ended), length, row.reasoning, request.context())


def hand_over(state: Experiment) -> Goto:
    """Give this group to the other algorithm's tab."""
    assign = state.model_dump(include={"shown", "group_id", "origin", "rewards", "rollout", "position", "numbers"})
    assign |= {f"form.{name}": value for name, value in state.form.model_dump(exclude={"critic_samples"}).items()}
    assign |= {
        "values": {},
        "update_id": None,
        "measured": None,
        "scored": None,
        "settings.reward_rule": state.settings.reward_rule,
    }
    assign |= {"settings.reward": state.settings.model_dump()["reward"]}
    edited = " Your edited values stayed there." if any(value is not None for value in state.values.values()) else ""
    note = f"The {state.algorithm.upper()} tab's group and rewards, with this tab's own settings.{edited}"
    assign |= {"note": note, "note_basis": ""}
    return Goto("ppo", assign | {"settings.critic_kind": "auto"}) if state.algorithm == "grpo" else Goto("grpo", assign)


def carry_over(state: Experiment, _: str, args: Json) -> Task[Json]:
    recipe = state.shown
    edits = state.rewards
    if recipe is None:
        return args
    policy: Json = {"model": state.bar.model, "adapters": []}
    if isinstance(recipe, ImportRequest):
        writer = yield from services.catalogue.choose(recipe.model)
        rows = [_as_text(row, writer.vocabulary) for row in recipe.rollouts]
        length = {"max_new_tokens": recipe.max_new_tokens or state.form.max_new_tokens}
        recipe = yield from _scoring(recipe.model_dump(exclude_unset=True) | policy | length, rows)
    yield from _replace_group(state, recipe.model_copy(update=policy))
    state.rewards = edits
    return args


def _as_text(row: Row, vocabulary: Vocabulary) -> Row:
    if row.token_ids is None:
        return Row(text=row.text, ended=row.ended, reward=row.reward)
    vocabulary.check(row.token_ids, "token_ids")
    tokens = vocabulary.spell(row.token_ids)
    text = "".join(token.text for token in tokens if not token.special)
    return Row(text=text, ended=tokens[-1].special, reward=row.reward)


def _take_example(state: Experiment, example: Mapping[str, Any]) -> None:
    opening = examples("rl")[0]
    state.form = type(state.form)(**opening["form"] | example.get("form", {}))
    state.settings = type(state.settings)(**opening["settings"] | example.get("settings", {}))
    state.versus = example.get("versus", "")
    state.colour = example.get("colour", "advantage")
    if "completions" in example:
        state.completions = "\n".join(example["completions"])


def _example_fields(state: Experiment, model: str) -> Json:
    # The answer is a setting of the preview, so every example shares the one cached group.
    return state.form.model_dump() | {"model": model, "answer": examples("rl")[0]["form"]["answer"]}


def example(state: Experiment, args: inputs.ExampleChoice) -> Task[None]:
    """Guided examples run on the model that costs no quota, which is the one that they were tried on."""
    chosen = args.of(state.algorithm)
    trial = state.model_copy()
    _take_example(trial, chosen)
    fields = _example_fields(trial, (services.catalogue.quota_free() or services.catalogue.default()).spec.id)
    if "completions" in chosen:
        yield from _replace_group(trial, (yield from _scoring(fields, _typed_rows(trial.completions))))
    else:
        yield from _replace_group(trial, parse(RolloutsRequest, fields))
    trial.say(chosen["note"], while_unchanged=True)
    state.become(trial)


def first_view(kind: type[Experiment], model: str) -> Experiment:
    state = kind.model_validate({"note": "Example."})
    _take_example(state, {})
    state.shown = parse(RolloutsRequest, _example_fields(state, model))
    state.origin = state.inputs()
    return state


def from_link(state: Experiment, parameters: Mapping[str, Any]) -> None:
    inputs.take_linked_prompt(state.form, parameters, "prefix")
    for name in parameters.keys() & {"answer", "seed"}:
        setattr(state.form, name, parameters[name])
    if parameters.keys() & {"text", "mode", "model", "seed"}:
        state.shown = None
        state.origin = state.inputs()
        state.say("")
        state.shown = parse(RolloutsRequest, state.sampling())
