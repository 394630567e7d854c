"""The Train tab's reward and check, and a reply to try them on."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from tokenglass.rl.requests import ScoreRequest
from tokenglass.rl.rewards import parts
from tokenglass.rl.rewards.marks import total_of
from tokenglass.rl.rewards.rules import RULES, Context
from tokenglass.runtime.base.errors import Refusal
from tokenglass.runtime.base.schema import Json, parse
from tokenglass.service.trying import as_reply, scores_of_texts
from tokenglass.ui.framework import blocks, breakdown, controls
from tokenglass.ui.framework.block_types import Slot, Text
from tokenglass.ui.framework.blocks import Child, caption
from tokenglass.ui.tabs import inputs, reward_editor
from tokenglass.ui.tabs.results import guarded, within
from tokenglass.ui.tabs.train.state import TrainState


def title(state: TrainState) -> str:
    def named(part: parts.Part) -> str:
        weight = "" if part.weight == 1 else f"{part.weight:g} × "
        options = (getattr(part, field) for field in RULES[part.rule].fields if field != "model")
        given = "".join(f" {blocks.excerpt(str(value), 20)}" for value in options if value is not None)
        return f"{weight}{RULES[part.rule].title}{given}"

    title = f"Reward: {' + '.join(map(named, state.reward))}"
    return f"{title}. Check: {' + '.join(map(named, state.check))}" if state.check else title


def editors(state: TrainState) -> Iterator[Child]:
    yield from reward_editor.editor(state, "reward", "reward", state.reward)
    yield reward_editor.fault_of(state.reward)
    yield Text("Check: a second score that is only watched, to catch a model that games the reward", "heading")
    yield from reward_editor.editor(state, "check", "check", state.check)
    yield reward_editor.fault_of(state.check)
    yield blocks.box(
        "compose",
        controls.textarea(state, "trial.reply"),
        controls.number(state, "trial.problem", hint="Counted from 0"),
        controls.text(state, "trial.answer", placeholder="That problem's"),
    )
    yield Slot("trial")


def _problem(state: TrainState) -> tuple[str, Context]:
    """The answer and the context of the problem that is tried. An answer that was typed stands alone."""
    typed = state.trial.answer
    try:
        problems = state.problems()
    except Refusal:  # the preview says why there are none
        return typed, Context()
    index = within(state.trial.problem, len(problems.items))
    context = problems.context(index, state.form)
    return (typed, replace(context, other_answers=())) if typed.strip() else (problems.items[index].answer, context)


def tried_reply(state: TrainState) -> Iterator[Child]:
    """It follows typing, so it never waits for a download."""
    if not state.trial.reply:
        return
    answer, context = _problem(state)
    if context.question:
        expected = f"the answer {blocks.excerpt(answer)}" if answer else "no answer"
        yield caption(f"As a reply to {blocks.excerpt(context.question, 120)}, with {expected}.")
    lists: dict[reward_editor.Which, list[parts.Part]] = {"reward": state.reward, "check": state.check}
    for which, listed in lists.items():
        if not listed or reward_editor.fault_of(listed):
            continue
        if not parts.is_ready(listed):
            yield blocks.row(reward_editor.load_button(which))
        elif any(RULES[part.rule].needs_tokens for part in listed) and not inputs.known_model(state.bar):
            yield caption(f"The {which} counts tokens, and the model is not loaded yet.")
        else:
            yield from guarded(partial(_scored, state, which, answer, context))


def _scored(state: TrainState, which: reward_editor.Which, answer: str, context: Context) -> Iterator[Child]:
    listed = state.parts_in(which)
    fields: Json = {"replies": [state.trial.reply], "answer": answer, "model": state.bar.model}
    fields |= {"reward": [part.model_dump() for part in listed], "max_new_tokens": state.form.max_new_tokens}
    request = parse(ScoreRequest, fields)
    scores = [of_part[0] for of_part in scores_of_texts(request, context)]
    marks = parts.marks_of(listed, as_reply(request, state.trial.reply, context), scores)
    total = total_of(marks)
    said = "cannot score this reply" if total is None else f"gives this reply {breakdown.figure_of(total)}"
    yield Text(f"The {which} {said}.", "verdict")
    yield from breakdown.lines(marks)
