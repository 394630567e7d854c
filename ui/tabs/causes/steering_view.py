"""Draws the steering card."""

from collections.abc import Iterator

from tokenglass.runtime.causes.records import Steering
from tokenglass.ui.framework import blocks, controls, prices
from tokenglass.ui.framework.block_types import Block, Button, Text
from tokenglass.ui.framework.blocks import Child, caption
from tokenglass.ui.framework.cards import result_fold
from tokenglass.ui.framework.expiry import adapter_is_there
from tokenglass.ui.tabs import inputs
from tokenglass.ui.tabs.causes import writers
from tokenglass.ui.tabs.causes.steering_state import SteeringState


def draw(state: SteeringState) -> Block:
    return result_fold("steer", "Steer the model with a vector", state.open, lambda: _steer(state))


def _steer(state: SteeringState) -> Iterator[Child]:
    if state.steering:
        yield from _vector(state, state.steering)
    model = inputs.known_model(state.bar)
    layers = len(model.anatomy.layers) if model else 0
    yield blocks.box(
        "inputs",
        blocks.columns(*(controls.textarea(state, f"steer.{name}", rows=4) for name in ("positive", "negative"))),
        controls.textarea(state, "steer.trial", submit="make_vector"),
        blocks.row(
            controls.select(state, "steer.layer", {None: "the middle one"} | {at: str(at) for at in range(layers)}),
            controls.slider(state, "steer.scale", 0.1),
            Button("Make the vector", "make_vector"),
            prices.slot("make_vector"),
        ),
    )


def _vector(state: SteeringState, made: Steering) -> Iterator[Child]:
    size = blocks.percent(made.norm / made.usual_norm if made.usual_norm else 0)
    course = "stays the same" if made.steered == made.plain else "goes on differently"
    effect = f" At strength {made.scale:g} the text {course}." if made.prompt else ""
    yield Text(f"The vector is {size} as long as the usual output of layer {made.layer}.{effect}", "lead")
    if made.prompt:
        sides = {"Unsteered": made.plain, f"Steered × {made.scale:g}": made.steered}
        yield blocks.columns(
            *(
                blocks.box("bubble assistant", Text(title, "heading"), Text(made.prompt + text, "message"))
                for title, text in sides.items()
            )
        )
    if made.toward:
        yield writers.token_list("Nearest tokens", made.toward)
        yield writers.token_list("Furthest", made.away)
    is_there = bool(state.vector_id) and adapter_is_there(state.vector_id or "")
    yield blocks.row(
        Text(blocks.short_name(state.steered_model), "badge"),
        caption("It is on the shelf, and works in every tab." if is_there else "Make the vector again to use it."),
        Button("Chat with it", "chat_with_vector", style="quiet", disabled=not is_there),
    )
