"""The Train tab's reward and check, and a reply to try them on."""

from collections.abc import Iterator

from tokenglass.rl.requests import ScoreRequest
from tokenglass.rl.rewards import parts
from tokenglass.rl.rewards.rules import RULES
from tokenglass.runtime.base.schema import Json, parse
from tokenglass.service.trying import scores_of_texts
from tokenglass.ui.framework import blocks, controls
from tokenglass.ui.framework.block_types import Slot, Text
from tokenglass.ui.framework.blocks import Child, caption
from tokenglass.ui.tabs import inputs, reward_editor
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
    yield Text("Check: watched, and never trained on", "heading")
    yield from reward_editor.editor(state, "check", "check", state.check)
    yield reward_editor.fault_of(state.check)
    yield blocks.box(
        "compose", controls.textarea(state, "trial.reply"), controls.text(state, "trial.answer", placeholder="Answer")
    )
    yield Slot("trial")


def tried_reply(state: TrainState) -> Iterator[Child]:
    """It follows typing, so it never waits for a download."""
    if not state.trial.reply:
        return
    lists: dict[reward_editor.Which, list[parts.Part]] = {"reward": state.reward, "check": state.check}
    for which, listed in lists.items():
        if not listed or reward_editor.fault_of(listed):
            continue
        if not parts.is_ready(listed):
            yield blocks.row(reward_editor.load_button(which))
        elif any(RULES[part.rule].needs_tokens for part in listed) and not inputs.known_model(state.bar):
            yield caption(f"The {which} counts tokens, and the model is not loaded yet.")
        else:
            fields: Json = {"replies": [state.trial.reply], "answer": state.trial.answer, "model": state.bar.model}
            fields |= {"reward": [part.model_dump() for part in listed]}
            request = parse(ScoreRequest, fields | {"max_new_tokens": state.form.max_new_tokens})
            scores = [of_part[0] for of_part in scores_of_texts(request)]
            terms = (
                f"{name} cannot tell without its answer" if score is None else f"{part.weight:g} × {score:.3g} ({name})"
                for part, name, score in zip(listed, parts.names_of(listed), scores, strict=True)
            )
            total = parts.total(listed, scores)
            yield Text(
                f"{which.capitalize()} {'none' if total is None else f'{total:.3g}'}: {' + '.join(terms)}", "verdict"
            )
