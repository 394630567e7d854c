"""A list of reward parts to edit. Train has two, and GRPO and PPO one."""

import inspect
from collections.abc import Iterator, Sequence
from typing import Literal, Protocol

from tokenglass.rl.rewards import parts
from tokenglass.rl.rewards.parts import Part
from tokenglass.rl.rewards.rules import DEFAULT_TAG, RULES
from tokenglass.runtime.base.errors import Refusal
from tokenglass.runtime.base.schema import Schema
from tokenglass.runtime.base.tasks import Task
from tokenglass.service.services import services
from tokenglass.ui.framework import blocks, controls
from tokenglass.ui.framework.block_types import Block, Button
from tokenglass.ui.framework.blocks import Child
from tokenglass.ui.framework.messages import in_place_of_a_result
from tokenglass.ui.framework.state import Index, State
from tokenglass.ui.framework.tab import Action

Which = Literal["reward", "check"]

_EXPLAINED = {
    "exact": "1 if the reply is the answer, apart from case and a closing full stop",
    "contains": "1 if the answer stands anywhere in the reply",
    "number": "1 if the reply's last number is the answer",
    "boxed": "1 if the last \\boxed{}, or what follows ####, is the answer",
    "choice": "1 if the reply picks the right letter, and no other",
    "tag": "1 if the last such tag holds the answer",
    "regex": "1 if the pattern is found",
    "length": "0 up to the free tokens, falling to −1 at the length limit",
    "ended": "1 if the reply ends before the length limit",
    "repetition": "0 without repeated trigrams, down to −1",
    "model": "the classifier's probability of the label",
}


class HasParts(Protocol):
    def parts_in(self, which: Which) -> list[Part]:
        """The state's own list, to change in place."""


class _Place(Schema):
    which: Which
    index: Index = 0


def add_part(state: HasParts, args: _Place) -> None:
    listed = state.parts_in(args.which)
    if len(listed) < services.limits.reward_parts:
        used = {part.rule for part in listed}
        listed.append(Part(rule=next((rule for rule in ("ended", "exact", "repetition") if rule not in used), "ended")))


def remove_part(state: HasParts, args: _Place) -> None:
    listed = state.parts_in(args.which)
    if len(listed) > (args.which == "reward"):
        del listed[args.index : args.index + 1]


def load_reward_models(state: HasParts, args: _Place) -> Task[None]:
    yield from parts.load_models(state.parts_in(args.which))


EDITOR_ACTIONS = Action(add_part), Action(remove_part), Action(load_reward_models)


def titles_of(listed: Sequence[Part]) -> list[str]:
    """Each part's rule, with its weight where that is not 1."""
    return [("" if part.weight == 1 else f"{part.weight:g} × ") + title_of(part) for part in listed]


def title_of(part: Part) -> str:
    return part.function if part.rule == "python" and part.function else RULES[part.rule].title


def in_words(listed: Sequence[Part]) -> str:
    """For the title of a fold that hides the editor."""
    return " + ".join(titles_of(listed))


def load_button(which: Which) -> Block:
    return Button("Load the reward model", "load_reward_models", {"which": which})


def add_button(which: Which, label: str = "Add a part", count: int = 0) -> Block:
    return Button(label, "add_part", {"which": which}, style="quiet", disabled=count >= services.limits.reward_parts)


def editor(state: State, path: str, which: Which, listed: Sequence[Part]) -> Iterator[Child]:
    offered = {"model": services.config.reward_models, "python": services.config.loaded_rewards}
    used = {part.rule for part in listed}
    titles = {name: rule.title for name, rule in RULES.items() if rule.score or offered[name] or name in used}
    for at, part in enumerate(listed):
        here = f"{path}.{at}"
        yield blocks.row(
            controls.select(
                state,
                f"{here}.rule",
                titles,
                label=f"Rule of {which} part {at + 1}",
                bare=True,
                assign={f"{here}.name": None},
            ),
            controls.number(state, f"{here}.weight"),
            *_options(state, here, part),
            blocks.caption(_explained(part)),
            Button(
                "✕", "remove_part", {"which": which, "index": at}, style="quiet", hint=f"Remove {which} part {at + 1}"
            )
            if len(listed) > (which == "reward")
            else None,
        )
        if parts.misses_the_reasoning(part):
            yield blocks.row(
                blocks.warning(
                    "The reasoning and its <think> marks are cut off before this part reads a reply, so it cannot "
                    "find them."
                ),
                Button("Let it see the reasoning", assign={f"{here}.with_reasoning": True}),
            )
    yield blocks.row(add_button(which, count=len(listed)))


def _options(state: State, here: str, part: Part) -> Iterator[Child]:
    fields = RULES[part.rule].fields
    if "pattern" in fields:
        yield controls.text(state, f"{here}.pattern")
    if "tag" in fields:
        yield controls.text(state, f"{here}.tag", placeholder=DEFAULT_TAG)
    if "limit" in fields:
        yield controls.number(state, f"{here}.limit")
    if "model" in fields:
        names = {name: blocks.short_name(name) for name in services.config.reward_models}
        yield controls.select(state, f"{here}.model", names) if names else None
        yield controls.text(state, f"{here}.label", placeholder="positive")
    if "function" in fields and (functions := list(services.config.loaded_rewards)):
        first = {None: functions[0]} if part.function is None else {functions[0]: functions[0]}
        yield controls.select(state, f"{here}.function", first | {name: name for name in functions[1:]})
    if RULES[part.rule].reads_text:
        yield controls.check(state, f"{here}.with_reasoning")


def _explained(part: Part) -> str:
    offered = services.config.loaded_rewards
    if part.rule == "python" and (found := offered.get(part.function or next(iter(offered), ""))):
        return (inspect.getdoc(found.function) or "a function of this app's owner").partition("\n")[0]
    return _EXPLAINED.get(part.rule, "")


def fault_of(listed: Sequence[Part]) -> Child:
    try:
        parts.check(listed)
    except Refusal as refusal:
        return in_place_of_a_result(refusal)
    return None
