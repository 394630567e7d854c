"""What a visitor can do in the Attention tab."""

import unicodedata
from collections.abc import Mapping
from typing import Any

import numpy as np

from tokenglass.runtime.attention import head_scores, maps
from tokenglass.runtime.attention.record import Run
from tokenglass.runtime.base.errors import Refusal
from tokenglass.runtime.base.schema import Json, Schema, parse
from tokenglass.runtime.base.tasks import Task
from tokenglass.runtime.requests import AnalyzeRequest, ContinueRequest
from tokenglass.runtime.serving.result_cache import Kept
from tokenglass.service import inspecting, lens, stored
from tokenglass.service.services import services
from tokenglass.ui.framework.state import Index
from tokenglass.ui.server.assets import examples
from tokenglass.ui.tabs import inputs, lens_choice
from tokenglass.ui.tabs.attention.map_figures import weights_by_layer
from tokenglass.ui.tabs.attention.state import AttentionForm, AttentionState, focus_of, window_of
from tokenglass.ui.tabs.results import within


class _Addition(Schema):
    """With neither, the model's own prediction."""

    token_id: Index | None = None
    text: str | None = None


class _Typed(Schema):
    joined: bool = False  # exactly as typed, as for the ending of a word


class _Ablation(Schema):
    layer: Index
    head: Index
    on: bool = True


def _show(state: AttentionState, kept: Kept[Run], recipe: AnalyzeRequest) -> None:
    run = kept.record
    state.run_id = kept.id
    state.shown = AnalyzeRequest(
        model=run.model,
        adapters=recipe.adapters,
        compare=recipe.compare,
        token_ids=list(run.encoded.ids),
        sources=[token.source for token in run.tokens],
        ablate=[list(pair) for pair in run.ablated],
    )
    if run.encoded.pictures:
        state.shown.messages = recipe.messages


def _open_head(state: AttentionState, kind: str | None) -> None:
    run = stored.get_run(state.run_id or "")
    if not (kind and run.mapped_layers):
        return
    survey = head_scores.survey(run)
    if kind == "copy":
        last = len(run.tokens) - 1
        predicted = np.array(run.encoded.ids) == lens.distribution(run, last).argmax()
        scores = np.array([maps.row(run.layers[layer], head, last)[predicted].sum() for layer, head in survey.heads])
    else:
        scores = survey.scores[kind]
    state.layer, state.head = survey.heads[int(scores.argmax())]


def _analyze(state: AttentionState, recipe: AnalyzeRequest) -> Task[None]:
    recipe = yield from inputs.on_its_model(recipe)
    _show(state, (yield from inspecting.analyze(recipe)), recipe)


def _start_afresh(state: AttentionState) -> None:
    state.query = state.key = state.window = state.followed = state.find = None
    state.say("")


def restore(state: AttentionState) -> Task[None]:
    if state.shown is None:
        state.run_id = None
        return
    yield from _analyze(state, state.shown)
    state.origin = state.origin or state.inputs()
    if state.find:
        _open_head(state, state.find)
        state.find = None


def run(state: AttentionState) -> Task[None]:
    yield from _analyze(state, parse(AnalyzeRequest, state.form.model_dump() | state.bar.policy() | {"compare": True}))
    state.origin = state.inputs()
    _start_afresh(state)


def append(state: AttentionState, args: _Addition) -> Task[None]:
    place = {"run_id": state.run_id, "at": focus_of(state).query + 1}
    kept = yield from inspecting.continue_run(parse(ContinueRequest, args.model_dump() | place))
    _show(state, kept, state.shown or AnalyzeRequest())
    _start_afresh(state)


def spaced(state: AttentionState) -> str:
    """The typed text, with a space before it where a word would else be glued to the one before."""
    focus = focus_of(state)
    token = focus.run.tokens[focus.query]
    last = token.text[-1:]
    first = state.typed[:1]
    if token.special or not (last and first.isalnum()):
        return state.typed
    ends_a_word = last.isalnum() or last in ".,;:!?)]”"
    is_unspaced_script = any(unicodedata.east_asian_width(letter) == "W" for letter in (last, first))
    return f" {state.typed}" if ends_a_word and not is_unspaced_script else state.typed


def append_typed(state: AttentionState, args: _Typed) -> Task[None]:
    if not state.typed:
        raise Refusal("it is empty. Type some text, or append the prediction.", field="typed")
    if len(state.typed) > services.limits.append_chars:
        raise Refusal(f"{len(state.typed):,} characters; the limit is {services.limits.append_chars:,}.", field="typed")
    yield from append(state, _Addition(text=state.typed if args.joined else spaced(state)))
    state.typed = ""


def ablate(state: AttentionState, args: _Ablation) -> Task[None]:
    if state.shown is None:
        raise Refusal("There is no text to ablate a head on. Analyze one first.")
    pair = [args.layer, args.head]
    others = [other for other in state.shown.ablate if other != pair]
    yield from _analyze(state, state.shown.model_copy(update={"ablate": [*others, pair] if args.on else others}))
    if not state.note_basis:  # such a note says where the earlier run came from
        state.say("")


def pick_pair(state: AttentionState, args: inputs.Point) -> None:
    """A cell of a long text's map shows the largest of the weights that it covers, and a click selects that one."""
    focus = focus_of(state)
    visible_queries, visible_keys = window_of(state, focus)
    cell = maps.cell_around(args.y, visible_queries)
    pictured = maps.pictured_queries(focus.layer, focus.head, visible_queries).ravel()
    queries = pictured[np.isin(pictured, cell)]
    keys = maps.cell_around(args.x, visible_keys)
    sizes = np.abs(focus.rows(queries)[:, keys.start : keys.stop])
    row, column = np.unravel_index(sizes.argmax(), sizes.shape)
    state.query = int(queries[row])
    state.key = keys[column]
    if state.window:
        state.window = [visible_keys.start, visible_keys.stop, visible_queries.start, visible_queries.stop]


def pick_layer(state: AttentionState, args: inputs.Point) -> None:
    focus = focus_of(state)
    layers = maps.layers_with(focus.run, focus.head)
    keys = maps.cell_around(args.x, range(len(focus.run.tokens)))
    row = within(max(0, round(args.y)), len(layers))
    state.layer = layers[row].index
    state.follow = True
    state.key = keys[int(np.abs(weights_by_layer(focus)[row, keys.start : keys.stop]).argmax())]


def example(state: AttentionState, args: inputs.ExampleChoice) -> Task[None]:
    chosen = args.of("attention")
    trial = state.model_copy(update={"form": AttentionForm(text=chosen["text"]), "sought": ""})
    yield from run(trial)
    state.become(trial)
    _open_head(state, chosen.get("find"))
    if "reveals" in chosen:
        state.open = state.open | {chosen["reveals"]: True}
    # The notes are tested on base models; an adapter may well make one untrue.
    state.say("" if state.bar.adapters else chosen["note"], while_unchanged=True)


def fit_lens(state: AttentionState) -> Task[None]:
    yield from lens_choice.fit(state.shown.model if state.shown else state.bar.model)
    state.plain_lens = False


def carry_over(state: AttentionState, action: str, args: Json) -> Task[Json]:
    if state.shown is None:
        return args
    recipe = state.shown.model_copy(update={"model": state.bar.model, "adapters": []})
    ids = state.shown.token_ids
    if ids:
        vocabulary = (yield from services.catalogue.choose(state.shown.model)).vocabulary
        vocabulary.check(ids, "token_ids")
        kept = ids[: within(state.query, len(ids)) + 1] if action.startswith("append") else ids
        text = "".join(token.text for token in vocabulary.spell(kept) if not token.special)
        recipe = AnalyzeRequest(model=state.bar.model, mode="raw", text=text)
        if action == "append" and (token_id := parse(_Addition, args).token_id) is not None:
            vocabulary.check([token_id], "token_id")
            args = {"text": vocabulary.candidate(token_id, 0).token.text}
    was_ablated = bool(state.shown.ablate)
    yield from _analyze(state, recipe)
    _start_afresh(state)
    if was_ablated and not recipe.ablate:
        state.say("The ablation was left behind, as this model has other heads.")
    return args


def _prompt(state: AttentionState, policy: Json) -> AnalyzeRequest:
    return parse(AnalyzeRequest, state.form.model_dump() | policy)


def first_view(model: str) -> AttentionState:
    chosen = examples("attention")[0]
    state = AttentionState(form=AttentionForm(text=chosen["text"]), find=chosen["find"])
    state.shown = _prompt(state, {"model": model})
    state.origin = state.inputs()
    state.say("Example.")
    return state


def from_link(state: AttentionState, parameters: Mapping[str, Any]) -> None:
    if selection := parameters.keys() & {"layer", "head", "query"}:
        for name in selection:
            setattr(state, name, parameters[name])
        if selection != {"query"}:
            state.find = None
    if parameters.keys() & {"text", "mode", "model"}:
        inputs.take_linked_prompt(state.form, parameters)
        state.shown = None
        state.find = None
        state.origin = state.inputs()
        state.say("")
        state.shown = _prompt(state, state.bar.policy())
