"""Draws the Start tab."""

from collections.abc import Iterator
from functools import cache

from tokenglass.ui.framework import blocks
from tokenglass.ui.framework.block_types import Block, Button, Text
from tokenglass.ui.framework.blocks import Child, caption
from tokenglass.ui.framework.cards import result_card, with_method
from tokenglass.ui.server.assets import SENTENCE
from tokenglass.ui.tabs.start import course
from tokenglass.ui.tabs.start.state import StartState
from tokenglass.ui.viewer import player_card, recordings

_WAYS = {
    "attention": ("Look inside a model", "Type a sentence, and see what each word looks at and what comes next."),
    "train": ("Train one", "Reward it on your own problems, and see whether that helps with others."),
    "logs": ("Debug my run", "Drop in a log from TRL, verl or verifiers, and read why it is not learning."),
}


def draw(state: StartState) -> Iterator[Child]:
    if state.lesson:
        yield from course.draw(state, state.lesson)
        return
    yield Text(SENTENCE, "headline")
    yield _recorded_run()
    yield blocks.box(
        "stack",
        Text("New to this? Take the short course", "title"),
        caption(f"In each of {len(course.TOPICS)} lessons you guess first, and then see what happened in a real run."),
        blocks.box("contents", *course.contents(state)),
    )
    ways = (
        blocks.box("way", Button(title, command="go", args={"tab": tab}, style="primary"), caption(about))
        for tab, (title, about) in _WAYS.items()
    )
    yield blocks.box("stack", Text("Or try it yourself", "title"), blocks.box("ways", *ways))
    yield blocks.box("row centred", Button("Or just chat with it", command="go", args={"tab": "chat"}, style="quiet"))


@cache
def _recorded_run() -> Block:
    log = recordings.recorded("sums")
    assert log.run is not None
    return result_card(
        "run",
        player_card.title(log.run),
        with_method(player_card.of_held_out(log.run, plays=True), recordings.label(log)),
        blocks.row(
            caption(
                f"{recordings.label(log)} A reply has {log.run.recipe['max_new_tokens']} tokens (words, pieces of "
                "words or digits) at most, and counts as "
                f"right if its last number is. {player_card.about_held_out(log.run)}"
            ),
            Button("But what did it really learn?", command="go", args={"tab": "changes"}, style="quiet"),
        ),
    )
