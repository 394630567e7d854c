"""Draws the steering card."""

from collections.abc import Iterator

import numpy as np

from tokenglass.runtime.steering.judging import PERPLEXITY_FACTOR
from tokenglass.runtime.steering.records import Search, Steering
from tokenglass.runtime.steering.requests import OPENING
from tokenglass.service.services import services
from tokenglass.ui.framework import blocks, controls, figures, prices
from tokenglass.ui.framework.block_types import About, Block, Button, Pick, Slot, Text, Upload
from tokenglass.ui.framework.blocks import Child, caption
from tokenglass.ui.framework.cards import result_fold
from tokenglass.ui.framework.expiry import adapter_is_there
from tokenglass.ui.framework.state import Bar
from tokenglass.ui.framework.tab import Hints, Subject
from tokenglass.ui.tabs import inputs, results
from tokenglass.ui.tabs.causes import writers
from tokenglass.ui.tabs.causes.steering_state import SteeringState

_BUTTON = "Make the vector"
_PALE = [[0, "rgba(37,122,235,0)"], [1, "rgba(37,122,235,0.6)"]]  # so that the numbers on it stay legible
_POOLINGS = {"mean": "as the mean of its tokens", "last": "at its last token"}
_SUBJECT = (
    "The unsteered model reads each text. The score is 0 for one that it finds like your texts to steer away from, "
    "and 1 for one like those to steer toward."
)
_FLUENCY = (
    f"A text is fluent if its perplexity is at most {PERPLEXITY_FACTOR} times that of the unsteered texts, and it "
    "neither repeats itself nor breaks off."
)


def draw(state: SteeringState) -> Block:
    return result_fold("steer", "Steer the model with a vector", state.open, lambda: _steer(state))


def subject(state: SteeringState) -> Subject | None:
    if state.steering is None:
        return None
    return Subject(state.steering.prompt, f"{blocks.short_name(state.steered_model)}, with a steering vector")


def hints(state: SteeringState) -> Hints:
    made_with = state.steered_with
    if made_with is None:
        return {"steered": []}
    unused = ("scale",) if state.steer.layer is None else ()
    changed = results.changed_fields(state, "steer", made_with, unused)
    changed += results.changed_policy(Bar(model=state.bar.model), Bar(model=state.steered_model or None), None)
    return {"steered": results.outdated(changed, _BUTTON)}


def _steer(state: SteeringState) -> Iterator[Child]:
    yield caption(
        "Give a few texts about a subject, and a few about something else. The difference between the model's states "
        "on the two is a vector. Adding it while the model writes pulls the text toward your subject."
    )
    yield _inputs(state)
    if state.steering:
        yield from _result(state, state.steering)


def _inputs(state: SteeringState) -> Block:
    model = inputs.known_model(state.bar)
    layers = {at: str(at) for at in range(len(model.anatomy.layers) if model else 0)}
    return blocks.box(
        "inputs",
        blocks.columns(*(controls.textarea(state, f"steer.{name}", rows=4) for name in ("positive", "negative"))),
        controls.textarea(state, "steer.trial", submit="make_vector", placeholder=OPENING),
        blocks.row(
            Button(_BUTTON, "make_vector", style="primary"),
            prices.slot("make_vector"),
            controls.select(state, "steer.layer", {None: "try several, and choose"} | layers),
            None if state.steer.layer is None else controls.slider(state, "steer.scale", 0.1),
            controls.select(state, "steer.pooling", _POOLINGS),
            Upload("Upload a vector", "upload_vector", ".zip,.safetensors", services.limits.adapter_mb),
        ),
    )


def _result(state: SteeringState, made: Steering) -> Iterator[Child]:
    search = state.search
    yield blocks.box("provenance", Text(blocks.short_name(state.steered_model), "badge"), Slot("steered"))
    yield Text(verdict(search, made) if search else _size(made), "lead")
    if made.prompt:
        sides = {"Unsteered": made.plain, f"Steered at layer {made.layer}, × {made.scale:g}": made.steered}
        yield blocks.columns(
            *(
                blocks.box("bubble assistant", Text(title, "heading"), Text(made.prompt + text, "message"))
                for title, text in sides.items()
            )
        )
    if search:
        yield caption(
            f"Each side shows the fluent one of its {search.samples} sampled texts that is most on the subject, or a "
            "garbled one if none is fluent. Click a cell below to take another layer and strength."
        )
        yield grids(search, made)
    if made.toward:
        yield writers.token_list("Nearest tokens", made.toward)
        yield writers.token_list("Furthest", made.away)
        yield caption("These are read from the vector by the plain logit lens. At a middle layer they are often noise.")
    is_there = bool(state.vector_id) and adapter_is_there(state.vector_id or "")
    yield blocks.row(
        Button("Chat with it", "chat_with_vector", disabled=not is_there),
        Button("Download the vector", "download_vector", style="quiet", disabled=not is_there),
        caption(f"Both keep its strength, {made.scale:g}." if is_there else "Make the vector again to use it."),
    )


def _size(made: Steering) -> str:
    if not made.usual_norm:
        return f"This vector is added at layer {made.layer}, at strength {made.scale:g}."
    course = "stays the same" if made.steered == made.plain else "goes on differently"
    effect = f" At strength {made.scale:g} the text {course}." if made.prompt else ""
    size = blocks.percent(made.norm / made.usual_norm)
    return f"The vector is {size} as long as the usual output of layer {made.layer}.{effect}"


def _place(search: Search, made: Steering) -> tuple[int, int]:
    """Of the selected setting in the search's grid."""
    rows = (at for at, vector in enumerate(search.vectors) if vector.layer == made.layer)
    columns = (at for at, scale in enumerate(search.scales) if scale == made.scale)
    return next(rows, 0), next(columns, 0)


def verdict(search: Search, made: Steering) -> str:
    row, column = _place(search, made)
    trial = search.trials[row][column]
    setting = f"layer {search.vectors[row].layer} at strength {search.scales[column]:g}"
    verb = "is" if trial.fluent == 1 else "are"
    measured = (
        f"{trial.fluent} of its {search.samples} texts {verb} fluent. The mean subject score of all "
        f"{search.samples} is {trial.subject:z.2f}, against {search.unsteered.subject:z.2f} unsteered."
    )
    tried = len(search.vectors) * len(search.scales)
    if [row, column] != search.chosen:
        return f"You chose {setting}: {measured}"
    if search.worked:
        return (
            f"Of {tried} settings, {setting} did best: {measured} Best means that more than half of the texts are "
            "fluent, and that the fluent ones together gain most on the subject."
        )
    return (
        f"None of {tried} settings clearly gave fluent text about your subject. The nearest is {setting}: {measured} "
        "Try more texts, or texts that differ only in their subject."
    )


def grids(search: Search, made: Steering) -> Block:
    row, column = _place(search, made)
    scales = {at: f"{scale:g}" for at, scale in enumerate(search.scales)}
    layers = {at: str(vector.layer) for at, vector in enumerate(search.vectors)}

    def grid(name: str, title: str, cells: figures.Spec, meaning: str) -> Block:
        method = f"{search.samples} texts were sampled for each cell. {meaning}"
        figure = figures.figure(
            title,
            [cells | {"colorscale": _PALE, "showscale": False, "xgap": 2, "ygap": 2}],
            figures.labelled_axis("strength", scales),
            figures.labelled_axis("layer", layers, range=[-0.5, len(layers) - 0.5]),
            200,
            shapes=[figures.outline((column, column), (row, row))],
            pick=Pick(action="pick_setting"),
            about=About(name, title, method, "Stronger blue is more. The frame marks the selected setting."),
        )
        return blocks.box("stack", Text(title, "subtitle"), figure, caption(meaning))

    subjects = np.array([[trial.subject for trial in trials] for trials in search.trials])
    fluent = np.array([[trial.fluent for trial in trials] for trials in search.trials])
    usual = search.unsteered.subject
    top = max(float(subjects.max()), usual + 0.5)
    by_subject = figures.heatmap(subjects, "%{z:.2f}", top=top, zmin=usual, texttemplate="%{z:.2f}")
    counted = f"%{{z:.0f}} of {search.samples}"
    by_fluency = figures.heatmap(fluent, counted, top=search.samples, texttemplate=counted)
    return blocks.columns(
        grid("subject", "How far the texts are on the subject", by_subject, _SUBJECT),
        grid("fluency", "How many texts are fluent", by_fluency, _FLUENCY),
    )
