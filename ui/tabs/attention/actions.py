"""What a visitor can do in the Attention tab."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from runtime import analysis, heads, lens, maps
from runtime.memo import Kept
from runtime.requests import AnalyzeRequest, ContinueRequest, HeadPairs
from runtime.run import Run
from runtime.schema import parse
from runtime.tasks import Task
from ui.assets import examples
from ui.tab import Form, filled
from ui.tabs import common
from ui.tabs.attention.state import AttentionState, focus_of


def _show(state: AttentionState, kept: Kept[Run], recipe: Form) -> None:
    run = kept.record
    state.run_id = kept.id
    state.shown = {name: recipe[name] for name in ("adapters", "compare") if name in recipe} | {
        "model": run.model,
        "token_ids": list(run.encoded.ids),
        "sources": [token.source for token in run.tokens],
        "ablate": [list(pair) for pair in run.ablated],
        **({"messages": recipe["messages"]} if run.encoded.pictures else {}),
    }
    if state.find and run.mapped_layers:
        state.layer, state.head = _find_head(run, state.find)
    state.find = None


def _find_head(run: Run, kind: str) -> tuple[int, int]:
    survey = heads.survey(run)
    if kind != "copy":
        return survey.heads[int(survey.scores[kind].argmax())]
    last = len(run.tokens) - 1
    predicted = np.array(run.encoded.ids) == lens.distribution(run, last).argmax()
    return max(survey.heads, key=lambda own: maps.row(run.layers[own[0]], own[1], last)[predicted].sum())


def _analyze(state: AttentionState, recipe: Form) -> Task[None]:
    _show(state, (yield from analysis.analyze(parse(AnalyzeRequest, recipe))), recipe)


def restore(state: AttentionState, _: Form) -> Task[None]:
    if state.shown:
        yield from _analyze(state, state.shown)


def run(state: AttentionState, _: Form) -> Task[None]:
    yield from _analyze(state, filled(state.form) | state.bar.policy() | {"compare": True})
    state.query = state.key = state.window = state.followed = None
    state.note = ""


def append(state: AttentionState, args: Form) -> Task[None]:
    addition = args or ({"text": state.typed} if state.typed else {})
    request = parse(ContinueRequest, addition | {"run_id": state.run_id, "at": focus_of(state).query + 1})
    _show(state, (yield from analysis.continue_run(request)), state.shown or {})
    state.query = state.key = state.window = state.followed = None
    state.typed, state.note = state.typed if args else "", ""


def ablate(state: AttentionState, args: Form) -> Task[None]:
    pairs: HeadPairs = args.get("heads", [])
    yield from _analyze(state, (state.shown or {}) | {"ablate": pairs})


def _load_example(state: AttentionState, example: Mapping[str, Any]) -> None:
    state.form = state.form | {"mode": "raw", "text": example["text"], "max_new_tokens": 0}
    state.find = example.get("find")


def example(state: AttentionState, args: Form) -> Task[None]:
    chosen = common.chosen_example("attention", args)
    _load_example(state, chosen)
    yield from run(state, {})
    state.note = chosen["note"]


def first_view(model: str) -> AttentionState:
    chosen = examples("attention")[0]
    state = AttentionState(note=f"Example. {chosen['note']}")
    _load_example(state, chosen)
    state.shown = state.form | {"model": model}
    return state


def from_link(state: AttentionState, parameters: Mapping[str, Any]) -> None:
    if parameters.keys() & {"text", "mode", "model"}:
        state.form = common.linked_prompt(state.form, parameters)
        state.shown, state.note, state.find = state.form | state.bar.policy(), "", None
    for name in parameters.keys() & {"layer", "head", "query"}:
        setattr(state, name, parameters[name])
        if name != "query":
            state.find, state.note = None, ""
