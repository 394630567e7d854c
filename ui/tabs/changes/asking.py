"""From the form to a comparison, and from that to the requests for each question."""

import re

from tokenglass.rl.problems import reading
from tokenglass.rl.problems.sets import Item, ProblemSet
from tokenglass.rl.rewards import parts
from tokenglass.rl.settings import SamplingSettings
from tokenglass.runtime.adapters.adapter import Adapter
from tokenglass.runtime.adapters.lineage import Lineage, merged
from tokenglass.runtime.base.errors import Refusal
from tokenglass.runtime.base.schema import Json
from tokenglass.runtime.models.model import Model
from tokenglass.runtime.requests import AdapterUse, Mode, PolicyRequest
from tokenglass.service.lookup import resolve
from tokenglass.service.services import services
from tokenglass.ui.framework.blocks import listed, short_name
from tokenglass.ui.framework.messages import label_of
from tokenglass.ui.framework.state import Bar, digest
from tokenglass.ui.tabs.changes.state import (
    Asked,
    ChangesForm,
    ChangesState,
    Findings,
    Given,
    Side,
    first_view,
    recorded_bar,
)
from tokenglass.ui.tabs.inputs import mode_for

_RANGE = re.compile(r"(\d{1,4})(?:\s*(?:-|–|to)\s*(\d{1,4}))?")

_LATER_FIELDS = {"other_answers", "choices", "columns", "function", "tag", "with_reasoning"}


def model_of(bar: Bar) -> str:
    return bar.model or services.catalogue.default().spec.id


def other_model(state: ChangesState) -> str | None:
    """The form's, unless the top bar has come to hold the same."""
    return None if state.form.against_model == model_of(state.bar) else state.form.against_model


def compared(state: ChangesState) -> Bar | None:
    """What is in the top bar. With nothing to compare it with, the recorded adapter while its results are shown."""
    shown = state.findings().shown
    if state.bar.adapters or other_model(state):
        return state.bar
    recorded = recorded_bar()
    is_shown = recorded and shown and [use.id for use in shown.after.adapters] == [recorded.adapters[0].id]
    return recorded if is_shown else None


def names(state: ChangesState, bar: Bar) -> tuple[str, str]:
    """After, and before."""
    after = listed(state.model_copy(update={"bar": bar}).adapter_names(bar.adapters))
    before = state.adapter_name(state.form.against) if state.form.against else ""
    other = other_model(state)
    if other is None:
        return after, before or "the base model"
    first = model_of(bar)
    if short_name(first) != short_name(other):
        first = short_name(first)
        other = short_name(other)
    return " with ".join(filter(None, [first, after])), " with ".join(filter(None, [other, before]))


def _as_released(item: Given | parts.Part) -> Json:
    """Released links hold digests that were made without these fields, and must not seem changed."""
    return item.model_dump(exclude=_LATER_FIELDS - item.model_dump(exclude_defaults=True).keys())


def fingerprints(state: ChangesState) -> dict[str, str]:
    form = state.form
    bar = compared(state)
    inputs = {
        label_of(ChangesState, f"form.{name}"): getattr(form, name)
        for name in (*SamplingSettings.model_fields, "against", "against_model")
        if name not in ("tools", "max_turns")  # which this tab does not have
    }
    if other_model(state):
        inputs["Model"] = model_of(state.bar)
    inputs["Prompts"] = form.lines if form.source == "lines" else list(map(_as_released, form.given))
    inputs["Reward"] = list(map(_as_released, state.reward))
    return {label: digest(value) for label, value in (inputs | {"Adapters": bar and bar.policy()["adapters"]}).items()}


def fingerprints_then(state: ChangesState) -> dict[str, str]:
    """Of the inputs that the results came from. A recording's are made anew, as its file may lack newer fields."""
    if not state.is_recorded:
        return state.shown.fingerprints if state.shown else {}
    then = fingerprints(first_view(state.recording_name))
    then.pop("Model", None)  # a recording says for itself that it is of another model than the top bar's
    return then


def _problems(form: ChangesForm) -> tuple[list[Given], str]:
    """With the noun for one of them."""
    if form.source == "given" and form.given:
        return form.given, form.given_as
    items = reading.from_lines(form.lines, "chat").items
    most = services.limits.compared_problems
    if len(items) > most:
        raise Refusal(f"that is {len(items):,} prompts; the limit is {most}.", field="lines")
    return list(map(Given.of, items)), "prompt"


def plain_noun(noun: str) -> str:
    """Without a claim that holds for one adapter only."""
    return noun.removeprefix("held-out ").removeprefix("training ")


def _seen(problems: list[Given], lineage: Lineage) -> int:
    keys = set(lineage.trained_on)
    return sum(problem.item().key in keys for problem in problems)


def _holds(noun: str, problems: list[Given], lineage: Lineage) -> bool:
    """Whether what another tab called these problems is true for this adapter."""
    if noun.startswith("held-out "):
        return lineage.is_complete and not _seen(problems, lineage)
    return _seen(problems, lineage) == len(problems)


def seen_by_the_bar(state: ChangesState) -> tuple[int, int]:
    """How many of the form's prompts the top bar's adapters are known to have trained on, and of how many."""
    stored = [services.store.find(use.id, Adapter) for use in state.bar.adapters if use.scale]
    lineages = [adapter.lineage for adapter in stored if adapter]
    try:
        problems = _problems(state.form)[0] if lineages else []
    except Refusal:  # Compare says what is wrong with the lines
        problems = []
    return _seen(problems, merged(lineages)), len(problems)


def question(state: ChangesState, model: Model, bar: Bar) -> Asked:
    form = state.form
    problems, noun = _problems(form)
    drawing = SamplingSettings(**form.model_dump(include=set(SamplingSettings.model_fields)))
    drawing.mode = mode_for(model, form.mode or "chat")
    against = [AdapterUse(id=form.against)] if form.against else []
    reward = state.reward
    if not reward and any(problem.answer for problem in problems):
        reward = [parts.Part(rule="contains")]
    can_score = any(parts.can_score(problem.answer, reward) for problem in problems)
    lineage = resolve(model, PolicyRequest(**bar.policy())).lineage
    other = other_model(state)
    if other:  # nothing records what a whole model was trained on
        lineage = lineage.model_copy(update={"is_complete": False})
    after, before = names(state, bar)
    return Asked(
        model=model.id,
        after=Side(adapters=bar.policy()["adapters"], count=len(bar.adapters), name=after),
        before=Side(adapters=against, count=len(against), name=before, model=other),
        drawing=drawing,
        problems=problems,
        noun=noun if _holds(noun, problems, lineage) else plain_noun(noun),
        reward=reward if can_score else [],
        is_unscorable=bool(reward) and not can_score,
        fingerprints=fingerprints(state),
    )


def shown(found: Findings) -> Asked:
    if found.shown is None:
        raise Refusal("Nothing is compared yet. Press Compare.")
    if any(len(side.adapters) != side.count for side in (found.shown.after, found.shown.before)):
        raise Refusal("These numbers came without their adapter, so nothing more can be computed from them.")
    other = found.shown.before.model
    if other and other not in services.catalogue.offered_ids():
        raise Refusal(f"This app does not offer {other}, so nothing more can be computed from these numbers.")
    return found.shown


def policy(asked: Asked) -> Json:
    after, before = (side.model_dump()["adapters"] for side in (asked.after, asked.before))
    return {"model": asked.model, "adapters": after, "against": before, "against_model": asked.before.model}


def _mode(asked: Asked) -> Mode:
    return asked.drawing.mode or "chat"


def on_set(asked: Asked) -> Json:
    problems = ProblemSet("compared", tuple(problem.item() for problem in asked.problems), _mode(asked))
    set_id = services.store.put(problems, problems.key)
    return policy(asked) | asked.drawing.model_dump() | asked.model_dump(include={"reward"}) | {"set_id": set_id}


def on_reply(found: Findings, row: int) -> Json:
    asked = shown(found)
    drawing = asked.drawing
    unrelated = found.answers.unrelated if found.answers else []
    problems = [*asked.problems, *(Given.of(Item(other.prompt)) for other in unrelated)]
    if row >= len(problems):
        raise Refusal("That prompt is no longer in the comparison.")
    if row >= len(asked.problems):
        drawing = drawing.model_copy(update={"system": "", "assistant_prefix": "", "bos": None})
    messages = ProblemSet("", (problems[row].item(),), _mode(asked)).messages(0, drawing)
    prompt = {"messages": messages} if _mode(asked) == "chat" else {"text": "\n".join(m["content"] for m in messages)}
    template = drawing.model_dump(include={"assistant_prefix", "thinking", "bos", "max_new_tokens"})
    # The very reply that is listed: in half precision, one written alone can differ from one written in a batch.
    listed_ids = [each.ids for each in (*found.answers.rows, *unrelated)] if found.answers else []
    reply_ids = problems[row].reply_ids or (listed_ids[row] if row < len(listed_ids) else [])
    return policy(asked) | prompt | template | {"mode": _mode(asked), "reply_ids": reply_ids}


def layers_in(text: str) -> list[int]:
    """As in "0-9, 12"."""
    layers: set[int] = set()
    for part in filter(None, map(str.strip, re.split(r"[,;]", text))):
        match = _RANGE.fullmatch(part)
        if match is None:
            raise Refusal(f"“{part}” is no layer and no range. Write, for example: 0-9, 12.", field="layers")
        low, high = sorted([int(match[1]), int(match[2] or match[1])])
        layers.update(range(low, min(high, low + 511) + 1))
    if not layers:
        raise Refusal("name some, for example: 0-9, 12.", field="layers")
    return sorted(layers)


def as_ranges(layers: list[int]) -> str:
    starts = [layer for layer in layers if layer - 1 not in layers]
    ends = [layer for layer in layers if layer + 1 not in layers]
    return ", ".join(str(low) if low == high else f"{low}–{high}" for low, high in zip(starts, ends, strict=False))


def arrival(given: list[Given], noun: str, drawing: Json, reward: list[parts.Part]) -> Json:
    """The fields with which another tab opens this one. `noun` is in the singular."""
    form = SamplingSettings(**drawing).model_dump() | {"source": "given", "given_as": noun}
    form |= {"against": None, "against_model": None}
    form["tools"] = []  # Changes compares replies of one turn
    most = services.limits.compared_problems
    form["given"] = [problem.model_dump() for problem in given[:most]]
    note = f"Only the first {most} of {len(given):,} came along." if len(given) > most else ""
    fields = {"reward": [part.model_dump() for part in reward], "note": note, "note_basis": ""}
    return {f"form.{name}": value for name, value in form.items()} | fields
