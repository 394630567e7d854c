"""Draws the Start tab."""

from collections.abc import Iterator
from functools import cache

from tokenglass.rl.logs.run_file import Evaluation
from tokenglass.ui.framework import blocks
from tokenglass.ui.framework.block_types import Block, Button, Player, Text
from tokenglass.ui.framework.blocks import Child, caption
from tokenglass.ui.framework.cards import result_card
from tokenglass.ui.framework.state import State
from tokenglass.ui.server.assets import SENTENCE
from tokenglass.ui.viewer import recordings

_SHOWN_PROBLEMS = 4
_WAYS = {
    "attention": ("Look inside a model", "Type a sentence, and see what each word looks at and what comes next."),
    "train": ("Train one", "Reward it on your own problems, and see whether that helps with others."),
    "logs": ("Debug my run", "Drop in a log from TRL, verl or verifiers, and read why it is not learning."),
}


def draw(_: State) -> Iterator[Child]:
    yield Text(SENTENCE, "headline")
    yield _recorded_run()
    ways = (
        blocks.box("way", Button(title, command="go", args={"tab": tab}, style="primary"), caption(about))
        for tab, (title, about) in _WAYS.items()
    )
    yield blocks.box("ways", *ways)
    yield blocks.box(
        "row centred",
        Button("Take the tour", command="tour"),
        Button("Or just chat with it", command="go", args={"tab": "chat"}, style="quiet"),
    )


def _frame(found: Evaluation) -> dict[str, object]:
    rows = found.rows[:: max(1, len(found.rows) // _SHOWN_PROBLEMS)][:_SHOWN_PROBLEMS]
    shown = [{"prompt": row.prompt, "reply": row.replies[0], "is_right": bool(row.rewards[0])} for row in rows]
    return {"step": found.step, "reward": found.reward, "score": f"{found.reward:.0%}", "rows": shown}


@cache
def _recorded_run() -> Block:
    log = recordings.recorded("sums")
    assert log.run is not None
    first, *_, last = log.run.evaluations
    measure = f"right, on {len(last.rows)} sums that it never trained on"
    return result_card(
        "run",
        f"Watch it go from {first.reward:.0%} right to {last.reward:.0%} in {last.step} steps of GRPO",
        Player(list(map(_frame, log.run.evaluations)), measure),
        blocks.row(
            caption(
                f"{recordings.label(log)} A reply is sampled, has {log.run.recipe['max_new_tokens']} tokens at most, "
                "and counts as right if its last number is."
            ),
            Button("But what did it really learn?", command="go", args={"tab": "changes"}, style="quiet"),
        ),
    )
