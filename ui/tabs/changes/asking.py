"""From the form to a comparison, and from that to the requests for each question."""

import re

from rl.problems import reading
from rl.problems.sets import Item, ProblemSet
from rl.requests import Drawing
from rl.rewards import parts
from runtime.base.errors import Refusal
from runtime.base.schema import Json
from runtime.models.model import Model
from runtime.requests import AdapterUse, Mode
from runtime.services import services
from ui.framework.blocks import listed
from ui.framework.messages import label_of
from ui.framework.state import Bar, digest
from ui.tabs.changes.state import Asked, ChangesState, Findings, Given, Side, recorded_bar
from ui.tabs.inputs import mode_for

_RANGE = re.compile(r"(\d{1,4})(?:\s*(?:-|–|to)\s*(\d{1,4}))?")


def compared(state: ChangesState) -> Bar | None:
    """The top bar's adapters. With none there, the recorded one for as long as its results are shown."""
    shown = state.findings().shown
    if state.bar.adapters:
        return state.bar
    recorded = recorded_bar()
    is_shown = recorded and shown and [use.id for use in shown.after.adapters] == [recorded.adapters[0].id]
    return recorded if is_shown else None


def names(state: ChangesState, bar: Bar) -> str:
    return listed(state.model_copy(update={"bar": bar}).adapter_names(bar.adapters))


def fingerprints(state: ChangesState) -> dict[str, str]:
    form, bar = state.form, compared(state)
    inputs = {
        label_of(ChangesState, f"form.{name}"): getattr(form, name) for name in (*Drawing.model_fields, "against")
    }
    inputs |= {"Prompts": form.lines if form.source == "lines" else form.given, "Reward": state.reward}
    return {label: digest(value) for label, value in (inputs | {"Adapters": bar and bar.policy()["adapters"]}).items()}


def question(state: ChangesState, model: Model, bar: Bar) -> Asked:
    form, most = state.form, services.limits.compared_problems
    problems, noun = form.given, form.given_as
    if form.source == "lines" or not form.given:
        items = reading.from_lines(form.lines, "chat").items
        if len(items) > most:
            raise Refusal(f"that is {len(items):,} prompts; the limit is {most}.", field="lines")
        problems, noun = list(map(Given.of, items)), "prompt"
    drawing = Drawing(**form.model_dump(include=set(Drawing.model_fields)))
    drawing.mode = mode_for(model, form.mode or "chat")
    against = [AdapterUse(id=form.against)] if form.against else []
    reward = state.reward
    if not reward and any(problem.answer for problem in problems):
        reward = [parts.Part(rule="contains")]
    return Asked(
        model=model.id,
        after=Side(adapters=bar.policy()["adapters"], count=len(bar.adapters), name=names(state, bar)),
        before=Side(
            adapters=against,
            count=len(against),
            name=state.adapter_name(form.against) if form.against else "the base model",
        ),
        drawing=drawing,
        problems=problems,
        noun=noun,
        reward=reward if any(parts.can_score(problem.answer, reward) for problem in problems) else [],
        fingerprints=fingerprints(state),
    )


def shown(found: Findings) -> Asked:
    if found.shown is None:
        raise Refusal("Nothing is compared yet. Press Compare.")
    if any(len(side.adapters) != side.count for side in (found.shown.after, found.shown.before)):
        raise Refusal("These numbers came without their adapter, so nothing more can be computed from them.")
    return found.shown


def policy(asked: Asked) -> Json:
    after, before = (side.model_dump()["adapters"] for side in (asked.after, asked.before))
    return {"model": asked.model, "adapters": after, "against": before}


def _mode(asked: Asked) -> Mode:
    return asked.drawing.mode or "chat"


def on_set(asked: Asked) -> Json:
    problems = ProblemSet("compared", tuple(problem.item() for problem in asked.problems), _mode(asked))
    set_id = services.store.put(problems, problems.key)
    return policy(asked) | asked.drawing.model_dump() | asked.model_dump(include={"reward"}) | {"set_id": set_id}


def on_reply(found: Findings, row: int) -> Json:
    asked = shown(found)
    drawing, unrelated = asked.drawing, found.answers.unrelated if found.answers else []
    problems = [*asked.problems, *(Given.of(Item(other.prompt)) for other in unrelated)]
    if row >= len(problems):
        raise Refusal("That prompt is no longer in the comparison.")
    if row >= len(asked.problems):
        drawing = drawing.model_copy(update={"system": "", "assistant_prefix": "", "bos": None})
    messages = ProblemSet("", (problems[row].item(),), _mode(asked)).messages(0, drawing)
    prompt = {"messages": messages} if _mode(asked) == "chat" else {"text": "\n".join(m["content"] for m in messages)}
    template = drawing.model_dump(include={"assistant_prefix", "thinking", "bos", "max_new_tokens"})
    return policy(asked) | prompt | template | {"mode": _mode(asked), "reply_ids": problems[row].reply_ids}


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
    form = Drawing(**drawing).model_dump() | {"source": "given", "given_as": noun, "against": None}
    form["given"] = [problem.model_dump() for problem in given[: services.limits.compared_problems]]
    return {f"form.{name}": value for name, value in form.items()} | {"reward": [part.model_dump() for part in reward]}
