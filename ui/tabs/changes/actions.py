"""What a visitor can do in the Changes tab."""

from dataclasses import replace

from tokenglass.rl.changes.requests import HandOverRequest, OnSetRequest
from tokenglass.runtime.base.errors import Refusal
from tokenglass.runtime.base.schema import Schema, parse
from tokenglass.runtime.base.tasks import Task
from tokenglass.runtime.changes import replies
from tokenglass.runtime.changes.records import ChangedReply
from tokenglass.runtime.changes.requests import ChangesRequest, RemainderRequest
from tokenglass.runtime.models.model import Model
from tokenglass.runtime.requests import AnalyzeRequest
from tokenglass.runtime.serving.result_cache import Kept
from tokenglass.runtime.text.tokens import Source
from tokenglass.service import comparing, together
from tokenglass.service.inside import inside
from tokenglass.service.services import services
from tokenglass.service.training import checkpoints
from tokenglass.ui.framework.portable import compact
from tokenglass.ui.framework.state import AdapterChoice, Index
from tokenglass.ui.framework.tab import Goto
from tokenglass.ui.tabs import inputs
from tokenglass.ui.tabs.causes.asking import about_a_token
from tokenglass.ui.tabs.changes import asking, contrasts
from tokenglass.ui.tabs.changes.state import Asked, ChangesState, Findings, RecordingName, first_view


class _Row(Schema):
    row: Index | None = None  # by default the one that changed most


class _Recording(Schema):
    name: RecordingName = "sums"


class _Place(Schema):
    layer: Index | None = None
    head: Index | None = None


def _ask(state: ChangesState) -> Task[Findings]:
    bar = asking.compared(state)
    if bar is None:
        raise Refusal(
            "There is no adapter to compare. Train one, put one from the Shelf to use, or choose another model."
        )
    model = yield from services.catalogue.choose(bar.model)
    return Findings(shown=asking.question(state, model, bar))


def _show(state: ChangesState, found: Findings, note: str) -> None:
    for name in Findings.model_fields:
        setattr(state, name, getattr(found, name))
    state.is_recorded = False
    state.detail_id = state.position = state.checkpoint = state.part = state.cut = None
    state.say(note)


def run(state: ChangesState) -> Task[None]:
    yield from _compare(state, note="")


def arrive(state: ChangesState) -> Task[None]:
    """From another tab, whose note says what it could not bring along."""
    yield from _compare(state, note=state.note)


def _compare(state: ChangesState, note: str) -> Task[None]:
    """On ZeroGPU all in one call. Elsewhere each answer is shown as soon as it is there."""
    found = yield from _ask(state)
    asked = asking.shown(found)
    on_set = parse(OnSetRequest, asking.on_set(asked))
    if not services.catalogue.entry(asked.model).on_zerogpu:
        found.answers = compact((yield from comparing.answers(on_set)).record, 3)
        _show(state, found, note)
        yield from read(state, _Row())
        if asked.reward:
            yield from test_skill(state)
        return
    handing = _hand_over_request(state, asked) if asked.reward else None
    reply_ids = [problem.reply_ids for problem in asked.problems]
    compared = (yield from together.compare(on_set, handing, reply_ids, checkpoints.of(on_set))).record
    found.answers = compact(compared.answers, 3)
    found.skill = compact(compared.skill, 3) if compared.skill else None
    _show(state, found, note)
    if compared.reply:
        _show_reply(state, compared.row, compared.reply)


def restore(_: ChangesState) -> Task[None]:
    """The state holds all that is shown."""
    yield from ()


def read(state: ChangesState, args: _Row) -> Task[None]:
    found = state.findings()
    row = args.row
    if row is None:
        row = found.answers.most_changed if found.answers else 0
    request = parse(ChangesRequest, asking.on_reply(found, row))
    _show_reply(state, row, (yield from comparing.changes(request, checkpoints.of(request))))


def _show_reply(state: ChangesState, row: int, kept: Kept[replies.Changes]) -> None:
    state.row = row
    state.reply = compact(kept.record.numbers, 4)
    state.detail_id = kept.id
    state.inside = compact(inside(kept.record, state.reply.largest), 3) if state.reply.is_alike else None
    state.remainder = state.position = state.checkpoint = state.part = None


def _read_reply(state: ChangesState) -> tuple[Findings, ChangedReply]:
    found = state.findings()
    if found.reply is None:
        raise Refusal("No reply is read yet. Choose a prompt above.")
    return found, found.reply


def look_inside(state: ChangesState) -> Task[None]:
    found, reply = _read_reply(state)
    request = parse(ChangesRequest, asking.on_reply(found, found.row) | {"reply_ids": reply.ids})
    state.detail_id = (yield from comparing.changes(request)).id


def _hand_over_request(state: ChangesState, asked: Asked) -> HandOverRequest:
    return parse(HandOverRequest, asking.on_set(asked) | {"samples": state.form.samples})


def test_skill(state: ChangesState) -> Task[None]:
    asked = asking.shown(state.findings())
    if not asked.reward:
        raise Refusal("This needs a reward. Give the prompts answers, and compare again.")
    request = _hand_over_request(state, asked)
    state.skill = compact((yield from comparing.hand_over(request)).record, 3)
    state.cut = None


def switch_off(state: ChangesState) -> Task[None]:
    found, reply = _read_reply(state)
    fields = asking.on_reply(found, found.row) | {"reply_ids": reply.ids, "layers": asking.layers_in(state.off)}
    state.remainder = compact((yield from comparing.remainder(parse(RemainderRequest, fields))).record, 4)


def open_attention(state: ChangesState, args: _Place) -> Goto:
    """At the position that predicts the chosen token. Attention compares with the base model."""
    found, reply = _read_reply(state)
    asked = asking.shown(found)
    position = state.chosen(reply)
    sources: list[Source] = ["input"] * len(reply.prompt_ids)
    sources += ["predicted"] * len(reply.tokens)
    ids = [*reply.prompt_ids, *reply.ids]
    detail = services.store.find(state.detail_id or "", replies.Changes)
    compares = bool(asked.after.adapters)
    shown = AnalyzeRequest(
        model=asked.model, adapters=asked.after.adapters, token_ids=ids, sources=sources, compare=compares
    )
    has_its_baseline = not (asked.before.adapters or asked.has_two_models)
    is_at_hand = detail and list(detail.run.encoded.ids) == ids and has_its_baseline
    run_id = services.store.put(detail.run, detail.run.key) if detail and is_at_hand else None
    prompt = asking.on_reply(found, found.row)
    form = {"text": prompt.get("text") or prompt["messages"][-1]["content"], "mode": prompt["mode"]}
    place = {"layer": args.layer, "head": "mean" if args.head is None else args.head, "difference": compares}
    token = {"query": len(reply.prompt_ids) + position - 1, "followed": reply.ids[position], "run_id": run_id}
    dropped = "" if has_its_baseline else f" Here the baseline is the base model, and not {asked.before.name}."
    if not compares:
        dropped = f" Here {asked.after.name} is shown alone."
    arrival = inputs.arrival_in_attention(shown, form, f"From Changes.{dropped}")
    return Goto("attention", arrival | place | token, None if run_id else "restore")


def open_causes(state: ChangesState) -> Goto:
    found, reply = _read_reply(state)
    model, adapters = _policy_of(state, found, reply)
    position = state.chosen(reply)
    ids = [*reply.prompt_ids, *reply.ids[:position]]
    return Goto("causes", about_a_token(model, ids, reply.ids[position], adapters), "restore")


def open_circuit(state: ChangesState) -> Goto:
    found, reply = _read_reply(state)
    model, adapters = _policy_of(state, found, reply)
    chosen = state.chosen(reply)
    contrast = contrasts.nearest(found, reply, model, chosen)
    if contrast is None:
        plain = open_causes(state)
        note = "No other problem is as long and has another reply. For a circuit, type a second prompt."
        return replace(plain, assign={**plain.assign, "note": note})
    position, other = contrast
    ids = [*reply.prompt_ids, *reply.ids[:position]]
    question = about_a_token(model, ids, reply.ids[position], adapters, wrong_id=other[-1], second=other[:-1])
    note = "From Changes. The second prompt is the most similar problem whose reply has another token here."
    if position != chosen:
        note += f" None has one in place of “{reply.tokens[chosen].label}”, so this is about another one."
    # On a quota, it waits for the button there, which says what it costs.
    return Goto("causes", question | {"note": note}, None if model.on_zerogpu else "find_circuit")


def _policy_of(state: ChangesState, found: Findings, reply: ChangedReply) -> tuple[Model, list[AdapterChoice]]:
    asked = asking.shown(found)
    model = services.catalogue.model(asked.model)
    adapters = state.choices(asked.after.adapters)
    if state.is_recorded and adapters:
        adapters[0].label = asked.after.name
    model.vocabulary.check([*reply.prompt_ids, *reply.ids], "token_ids")
    return model, adapters


def show_recording(state: ChangesState, args: _Recording) -> None:
    lines = state.form.lines
    state.become(first_view(args.name).model_copy(update={"shelf": state.shelf, "bar": state.bar}))
    state.form.lines = lines
