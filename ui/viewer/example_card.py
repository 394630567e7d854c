"""One example of a step, with how its method pushes each token."""

import math

from tokenglass.rl.logs.run_file import LoggedExample, PushedReply, RunFile
from tokenglass.ui.framework import blocks
from tokenglass.ui.framework.block_types import About, Block, Strip, Text
from tokenglass.ui.framework.blocks import Child, caption, counted, percent
from tokenglass.ui.framework.cards import result_card
from tokenglass.ui.viewer.state import LogState

_HOW = {
    "rewards": "A reply that did better than expected is pushed up, and one that did worse is pushed down.",
    "demonstrations": "Every token of the demonstration is pushed up alike.",
    "pairs": "The chosen reply is pushed up and the rejected one down, until the model clearly prefers the first.",
    "teacher": "The student wrote these tokens. Each is pushed toward what the teacher expects in its place.",
}
_LEVEL = "These replies earned the same, so they are pushed only by a KL penalty, or by what PPO's critic expected."


def draw(state: LogState, run: RunFile) -> Child:
    examples = {step.step: step.example for step in run.steps if step.example}
    if not examples:
        return None
    telling = [step for step, example in examples.items() if not _is_level(example)]
    step = state.view.step if state.view.step in examples else max(telling or examples)
    assert step is not None
    example = examples[step]
    top = max((abs(push) for reply in example.replies for push in reply.push), default=0)
    rows = []
    for at, reply in enumerate(example.replies):
        rows += [caption(_name(example, at)), _strip(state, example, at, top), _about_the_token(state, reply, at)]
    about = About(
        "pushes",
        f"How {run.stage_at(step).method} pushes each token, at step {step}",
        "A token's push is how fast the loss falls as that token becomes more likely.",
        "Blue tokens are made more likely, and orange ones less. Darker is a stronger push.",
        top,
    )
    return result_card(
        "example",
        about.subject,
        Text(sentence(example), "lead"),
        blocks.box("stack", Text(example.prompt, "code"), *rows, about=about),
        caption(f"{about.scale} Click a token for its numbers."),
    )


def sentence(example: LoggedExample) -> str:
    pushes = [push for reply in example.replies for push, own in zip(reply.push, reply.trained, strict=True) if own]
    masked = sum(reply.trained.count(False) for reply in example.replies)
    up = sum(push > 0 for push in pushes)
    down = sum(push < 0 for push in pushes)
    if not up and not down:
        said = "Nothing is pushed in this step: no reply did better than another."
    else:
        how = _LEVEL if _is_level(example) else _HOW[example.learns_from]
        said = f"{how} Here that pushes {counted(up, 'token')} up and {down} down."
    return said + (f" In grey: {counted(masked, 'token')} that the model only reads, with no push." if masked else "")


def _is_level(example: LoggedExample) -> bool:
    return example.learns_from == "rewards" and len({reply.reward for reply in example.replies}) == 1


def _name(example: LoggedExample, at: int) -> str:
    reply = example.replies[at]
    names = {"demonstrations": ["Demonstration"] * 2, "pairs": ["Chosen", "Rejected"]}
    name = names.get(example.learns_from, ["A sample", "Another sample"])[at]
    reward = f", with the reward {reply.reward:.3g}" if reply.reward is not None else ""
    return name + reward + (f" ({counted(reply.left_out, 'later token')} not shown)" if reply.left_out else "")


def _strip(state: LogState, example: LoggedExample, at: int, top: float) -> Block:
    reply = example.replies[at]
    return Strip(
        f"Reply {at + 1} of the example",
        labels=reply.labels,
        marks=["" if own else "masked" for own in reply.trained],
        shades=[round(100 * push / top) if top else 0 for push in reply.push],
        field="view.token",
        selected=state.view.token if state.view.reply == at else None,
        assign={"view.reply": at},
        numbers={"push": reply.push, "logp": reply.logp},
    )


def _about_the_token(state: LogState, reply: PushedReply, at: int) -> Child:
    token = state.view.token
    if state.view.reply != at or token is None or token >= len(reply.labels):
        return None
    label = blocks.excerpt(reply.labels[token])
    if not reply.trained[token]:
        return Text(f"{label} is masked: the model reads it, and is not trained to write it.", "verdict")
    chance = f"The model gave {label} {percent(math.exp(min(reply.logp[token], 0)))}"
    if reply.teacher_logp:
        chance += f", and the teacher {percent(math.exp(min(reply.teacher_logp[token], 0)))}"
    return Text(f"{chance}. Its push is {reply.push[token]:+.3g}.", "verdict")
