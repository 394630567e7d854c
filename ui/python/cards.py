"""Each result as the card that its tab would draw.

An endpoint's function here has two halves. The outer one runs at the call, and only takes hold of the records that it
needs. The inner one draws, perhaps much later, and has no model: so neither training nor `close` can change a card.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from contextvars import Context
from functools import partial
from typing import Any

import numpy as np

from tokenglass.rl.changes.answers import Answers
from tokenglass.rl.changes.hand_over import HandOver
from tokenglass.rl.changes.requests import OnSetRequest
from tokenglass.rl.group import padded
from tokenglass.rl.logs.record import Log
from tokenglass.rl.preview import preview
from tokenglass.rl.requests import UpdateRequest, with_settings
from tokenglass.rl.training.update import Epoch, Update
from tokenglass.runtime.attention.record import Run
from tokenglass.runtime.base.config import Config, own_config
from tokenglass.runtime.base.schema import Json, parse
from tokenglass.runtime.base.tasks import finish
from tokenglass.runtime.causes.records import Attribution, Circuit, PatchedEdges, Sweep
from tokenglass.runtime.causes.requests import AttributeRequest
from tokenglass.runtime.changes.records import Inside
from tokenglass.runtime.layers.lens import Fit
from tokenglass.runtime.requests import Message, TraceRequest
from tokenglass.runtime.serving.store import Store
from tokenglass.service import comparing, inspecting, stored
from tokenglass.service.services import Services, own_services, services
from tokenglass.service.training import checkpoints
from tokenglass.ui.api import ENDPOINTS
from tokenglass.ui.framework import blocks, breakdown, cards
from tokenglass.ui.framework.block_types import Text
from tokenglass.ui.framework.blocks import Child, caption, chip, counted, percent
from tokenglass.ui.python import outline, still
from tokenglass.ui.tabs.attention import map_figures
from tokenglass.ui.tabs.attention.head_figures import MEANINGS, head_grid
from tokenglass.ui.tabs.causes import patches, writers
from tokenglass.ui.tabs.causes.graph import card as graph_card
from tokenglass.ui.tabs.causes.graph import sentences as graph_sentences
from tokenglass.ui.tabs.causes.graph.picture import picture
from tokenglass.ui.tabs.causes.graph.records import MOST_EDGES, DrawnCircuit
from tokenglass.ui.tabs.causes.state import CausesState
from tokenglass.ui.tabs.changes import behaviour, habit, place, sentences
from tokenglass.ui.tabs.changes.asking import as_ranges
from tokenglass.ui.tabs.changes.state import Asked, ChangesState, Findings, Given, Side
from tokenglass.ui.tabs.layers import knowing, trace_figures
from tokenglass.ui.tabs.results import guarded
from tokenglass.ui.tabs.rl import group_figures, learning_figures, objective_figures
from tokenglass.ui.tabs.rl.carried import History, Step
from tokenglass.ui.viewer import view
from tokenglass.ui.viewer.state import LogState

Drawing = Callable[[], Iterable[Child]]

_FIRST_TOKEN = (0, 0)  # of the first rollout, which a sentence takes as its example
_EVALUATED_ROWS = 10


def prepared(endpoint: str, request: Json, reply: Json) -> Callable[[], str] | None:
    """What will draw the card, for an endpoint that has one."""
    if endpoint not in _CARDS:
        return None
    return partial(drawn, _CARDS[endpoint](endpoint, request, reply), services.config)


def drawn(drawing: Drawing, config: Config | None = None) -> str:
    """With services of its own, which have an empty store and no model."""

    def draw() -> str:
        bare = Services()
        bare.config = config or Config()
        bare.limits = bare.config.limits
        bare.store = Store(math.inf, math.inf)
        own_config.set(bare.config)
        own_services.set(bare)
        return still.html(guarded(drawing))

    return Context().run(draw)


def _title(text: str) -> Text:
    return Text(text, "title")


def _chat(_: str, __: Json, reply: Json) -> Drawing:
    def draw() -> Iterator[Child]:
        usage = reply["usage"]
        yield _title("Reply")
        yield caption(reply["reasoning"]) if reply["reasoning"] else None
        yield blocks.box("bubble", Text(reply["text"] or "(empty)"))
        yield blocks.warning(reply["message"]) if reply["message"] else None
        yield outline.strip(reply["tokens"], [token["prob"] - 1 for token in reply["tokens"]])
        yield caption(
            f"The colour is stronger where the token was less likely. {blocks.short_name(reply['model'])} read "
            f"{counted(usage['prompt_tokens'], 'token')} and wrote {usage['completion_tokens']:,}."
            + " The length limit cut it off."
            * (reply["finish_reason"] == "length")
        )

    return draw


def _focus(run: Run, request: Json) -> map_figures.Focus:
    """On the middle layer that has a map, unless one was asked for."""
    layers = run.mapped_layers or run.layers
    layer = run.layer(request["layer"]) if "layer" in request else layers[len(layers) // 2]
    query = run.position(request.get("query"))
    return map_figures.Focus(run, layer, request.get("head", "mean"), query, None, skip_first=True, difference=False)


def _looking(focus: map_figures.Focus, queries: range) -> Iterator[Child]:
    yield _title("Where this token looks")
    yield map_figures.text_strip(focus, shaded=True)
    if focus.layer in focus.run.mapped_layers:
        yield caption(map_figures.reading(focus))
    yield from guarded(lambda: map_figures.attention_map(focus, queries, range(len(focus.run.tokens))))


def _analyze(_: str, __: Json, reply: Json) -> Drawing:
    run = stored.get_run(reply["run_id"])
    return lambda: _looking(_focus(run, {}), range(len(run.tokens)))


def _of_a_run(endpoint: str, request: Json, reply: Json) -> Drawing:
    asked = parse(ENDPOINTS[endpoint].schema, request).model_dump()
    run = stored.get_run(asked["run_id"])

    def draw() -> Iterator[Child]:
        if endpoint == "attention":
            start = run.position(asked["start"])
            queries = range(start, start + len(reply["rows"]))
            yield from _looking(_focus(run, asked | {"query": queries[-1]}), queries)
        elif endpoint == "attention_layers":
            yield _title("Through the layers")
            yield from map_figures.through_layers(_focus(run, asked))
        else:
            yield _title("All heads")
            for score in (name for name in MEANINGS if name != "thumbnails"):
                yield Text(score.replace("_", " ").capitalize(), "subtitle")
                yield from head_grid(_focus(run, {}), score, run.ablated)

    return draw


def _inspect(_: str, __: Json, reply: Json) -> Drawing:
    titles = {"next": "The model's own", "next_before": "Its baseline's", "lens": "Logit lens", "followed": "Followed"}

    def table(name: str) -> Child:
        rows: blocks.Rows = [[chip(each["label"]), blocks.meter(each["prob"])] for each in reply[name]]
        return blocks.table(name, [titles[name], "Probability"], rows)

    return lambda: [_title("Next token"), blocks.columns(*(table(name) for name in titles if reply.get(name)))]


def _fit_lens(_: str, __: Json, reply: Json) -> Drawing:
    fit = Fit.model_validate(reply | {"weights": ""})
    return lambda: [_title("How close each lens comes to the model's prediction"), *knowing.closeness(fit)]


def _trace(_: str, request: Json, __: Json) -> Drawing:
    trace = finish(inspecting.trace(parse(TraceRequest, request))).record  # the call has just left it in the cache

    def draw() -> Iterator[Child]:
        layer = len(trace.layers) - 1
        position = len(trace.tokens) - 1
        yield _title("Forward")
        yield from map(caption, trace.notes)
        yield from trace_figures.token_map(trace, layer, position)
        yield from trace_figures.forward_sizes(trace, layer)
        if trace.backward:
            yield _title("Backward")
            yield from trace_figures.backward(trace, trace.backward, layer, position)
        if trace.routing:
            yield _title("Experts")
            yield from trace_figures.routing(trace, layer, position)

    return draw


def _embed(_: str, request: Json, reply: Json) -> Drawing:
    return lambda: [_title("Embeddings"), *trace_figures.similarities(request["texts"], np.array(reply["vectors"]))]


def _causes(endpoint: str, request: Json, reply: Json) -> Drawing:
    def draw() -> Iterator[Child]:
        state = CausesState(shown=parse(AttributeRequest, {"pairs": request["pairs"]}))
        if endpoint == "circuit":
            yield _title("Patch several parts at once")
            yield from patches.circuit_view(Circuit.model_validate(reply), state.pair_count)
            return
        numbers = reply | {"tokens": [token["label"] for token in reply["tokens"]]}
        if endpoint == "patch":
            sweep = state.swept = Sweep.model_validate(numbers)
            yield _title("Where does the information travel?")
            yield from patches.sweep_view(state, sweep)
            return
        found = state.attribution = Attribution.model_validate(numbers)
        part = state.chosen_part()
        assert part is not None
        yield _title("Who writes the answer?")
        yield Text(writers.verdict(found, state.pair_count), "lead")
        yield from writers.picture(state, found, part)

    return draw


def _edges(endpoint: str, request: Json, reply: Json) -> Drawing:
    def draw() -> Iterator[Child]:
        if endpoint == "patch_edges":
            yield Text(graph_sentences.patched(PatchedEdges.model_validate(reply)), "lead")
            return
        curve = [point for point in reply["curve"] if point["edges"] <= MOST_EDGES]
        tokens = [token["label"] for token in reply["tokens"]]
        found = DrawnCircuit.model_validate(
            reply | {"tokens": tokens, "edges": reply["edges"][:MOST_EDGES], "curve": curve}
        )
        yield _title("The circuit")
        yield Text(graph_sentences.verdict(found, found.curve[-1]), "lead")
        yield from graph_card.warnings(found)
        yield picture(found, found.edges_at(len(curve)))
        yield blocks.caption(graph_sentences.how_measured(found, found.curve[-1], len(request["pairs"])))

    return draw


def _rollouts(_: str, __: Json, reply: Json) -> Drawing:
    def draw() -> Iterator[Child]:
        rows: blocks.Rows = [
            [str(at), outline.strip(each["tokens"], np.expm1(each["logp"]).tolist()), "yes" if each["ended"] else "no"]
            for at, each in enumerate(reply["rollouts"])
        ]
        yield _title("Rollouts")
        yield blocks.table("Rollouts", ["", "Rollout", "Ended"], rows)
        yield caption(" ".join(["The colour is stronger where the token was less likely.", *reply.get("notes", [])]))

    return draw


def _preview(endpoint: str, request: Json, reply: Json) -> Drawing:
    group = stored.get_group(request["group_id"])

    def draw() -> Iterator[Child]:
        advantage = padded(reply["advantage"]).numpy()
        strips = group_figures.strips(group, advantage, (-1, 0), "advantage", padded(reply["clipped"]).numpy())
        rows: blocks.Rows = [
            [str(at), strip, breakdown.figure_of(reward), f"{np.mean(own):+z.2f}"]
            for at, (strip, reward, own) in enumerate(zip(strips, reply["rewards"], reply["advantage"], strict=True))
        ]
        yield _title("Rollouts and rewards")
        yield blocks.table("Rollouts", ["", "Rollout", "Reward", "Advantage"], rows)
        yield caption("Blue tokens have a positive advantage and orange ones a negative one; struck ones are clipped.")
        yield from map(caption, reply["notes"])
        if None in reply["rewards"]:  # its rules would be asked again, and may not answer as they did
            return
        result = preview(group, parse(ENDPOINTS[endpoint].schema, request | {"rewards": reply["rewards"]}))
        yield _title("Advantages")
        yield from (group_figures.along_rollout if result.critic else group_figures.group_advantages)(
            result, _FIRST_TOKEN
        )
        yield _title("Objective")
        yield from objective_figures.clipping_curve(result, _FIRST_TOKEN)

    return draw


def _update(_: str, request: Json, reply: Json) -> Drawing:
    group = stored.get_group(request["group_id"])

    def draw() -> Iterator[Child]:
        asked, settings = with_settings(UpdateRequest, request)
        epochs = (
            Epoch(
                each["loss"], padded(each["ratio"]).numpy(), padded(each["clipped"]).numpy() > 0, each["clip_fraction"]
            )
            for each in reply["epochs"]
        )
        update = Update(
            completions=tuple(rollout.ids for rollout in group.rollouts),
            mask=group.mask.numpy(),
            push=padded(reply["push"]).numpy(),
            measured=padded(reply["measured"]).numpy(),
            epochs=tuple(epochs),
            stepped=reply["stepped"],
            rewards=(),  # the card does not show them
            settings=settings,  # type: ignore[arg-type]
            request=asked,
        )
        yield _title("Update")
        yield from learning_figures.measured_update(group, update, _FIRST_TOKEN)

    return draw


def _train(_: str, request: Json, reply: Json) -> Drawing:
    def draw() -> Iterator[Child]:
        yield _title("Training")
        yield blocks.warning(reply["message"]) if reply["message"] else None
        if not reply["history"]:
            yield caption("No step was finished.")
            return
        steps = list(map(Step.model_validate, reply["history"]))
        history = History(maker="Training", prompt=request.get("prefix", ""), steps=steps)
        yield from learning_figures.training_curves(history, None, request.get("algorithm", "grpo"))

    return draw


def _evaluate(_: str, __: Json, reply: Json) -> Drawing:
    def draw() -> Iterator[Child]:
        rows = reply["rows"]
        yield _title("Evaluation")
        yield Text(
            f"The mean reward on {counted(reply['scored'], 'scored problem')} is {reply['reward']:z.2f}, with a 95% "
            f"interval from {reply['low']:z.2f} to {reply['high']:z.2f}."
            if reply["scored"]
            else "No problem could be scored.",
            "lead",
        )
        yield caption(" · ".join(f"pass@{k} {percent(share)}" for k, share in enumerate(reply["pass_at"], 1)))
        cells = [
            [row["prompt"][:300], row["answer"], row["replies"][0], ", ".join(map(breakdown.figure_of, row["rewards"]))]
            for row in rows[:_EVALUATED_ROWS]
        ]
        yield blocks.table("Problems", ["Prompt", "Answer", "First reply", "Rewards"], cells)
        if len(rows) > _EVALUATED_ROWS:
            yield caption(f"These are the first {_EVALUATED_ROWS} of {len(rows):,}. to_pandas() has them all.")

    return draw


def _asked(request: Json, prompts: Iterable[str], rest: OnSetRequest | None = None) -> Asked:
    """The comparison, as far as the cards speak of it."""
    other = request.get("against_model")
    before = blocks.short_name(other) if other else "the other adapter" if request.get("against") else "the base model"
    return Asked.model_construct(
        model=request.get("model") or "",
        after=Side(count=0, name="this model" if other else "the adapter"),
        before=Side(count=0, name=before[:100], model=other),
        drawing=rest,  # type: ignore[arg-type]
        problems=[
            Given.model_construct(messages=[Message.model_construct(role="user", content=text)]) for text in prompts
        ],
        noun="problem",
        reward=rest.reward if rest else [],
    )


def _changes(endpoint: str, request: Json, reply: Json) -> Drawing:
    asking: Any = parse(ENDPOINTS[endpoint].schema, request)
    along = checkpoints.of(asking) if asking.checkpoints else ()
    numbers = finish(comparing.changes(asking, along)).record.numbers  # the call has just left them in the cache
    position = reply["largest"] if asking.position is None else asking.position

    def draw() -> Iterator[Child]:
        located = {name: reply[name] for name in Inside.model_fields}
        inside = None if reply["heads"] is None else Inside.model_validate(located)
        found = Findings.model_construct(reply=numbers, inside=inside)
        state = ChangesState(position=position, open={"along": True, "heads": True})
        asked = _asked(request, [asking.messages[-1].content if asking.messages else asking.text or ""])
        yield _title("Which tokens changed?")
        yield from behaviour.tokens(state, found, asked, numbers)
        yield _title("Where in the network?")
        yield from place.draw(state, found, asked, numbers)

    return draw


def _switch_off(_: str, __: Json, reply: Json) -> Drawing:
    def draw() -> Iterator[Child]:
        layers = f"layer{'s' * (len(reply['layers']) > 1)} {as_ranges(reply['layers'])}"
        yield _title("What is left?")
        yield Text(f"With the adapter off in {layers}, the reply is:", "lead")
        yield blocks.box("bubble", Text(reply["text"].strip() or "(empty)"))

    return draw


def _on_a_set(endpoint: str, request: Json, reply: Json) -> Drawing:
    asking: Any = parse(ENDPOINTS[endpoint].schema, request)
    count = len(asking.indices or stored.get_set(asking.set_id).items)

    def draw() -> Iterator[Child]:
        state = ChangesState(open={"all": True, "unrelated": True})
        asked = _asked(request, [""] * count, asking)
        if endpoint == "hand_over":
            yield _title("A new skill, or a new habit?")
            yield from habit.draw(state, asked, HandOver.model_validate(reply))
            return
        answers = Answers.model_validate(reply)
        yield _title("What does it say now?")
        yield blocks.takeaway(sentences.about_answers(asked, answers))
        yield from behaviour.answers(state, Findings(), asked, answers)
        yield from behaviour.over_the_set(answers) if count > 1 else ()

    return draw


def of_log(log: Log, weights: Json | None = None) -> Iterator[Child]:
    state = LogState(log_id=stored.keep_log(log), open={"checked": True})
    state.view.weights = {str(at): weights[name] for at, name in enumerate(log.weights)} if weights else {}
    page = blocks.present(view.draw(state, findings_first=True))
    named = cards.named(page)
    shown: list[Child] = [named[name] for name in ("findings", "reward", "replies") if name in named]
    yield from map(blocks.warning, log.notes)
    yield from shown or [caption("No step is finished yet.")]


def _log(_: str, request: Json, reply: Json) -> Drawing:
    log = stored.get_log(reply["log_id"])

    def draw() -> Iterator[Child]:
        yield Text(reply["sentence"], "lead") if "sentence" in reply else None
        yield blocks.warning(reply["message"]) if reply.get("message") else None
        yield from of_log(log, reply.get("weights") if request.get("weights") else None)

    return draw


_CARDS: dict[str, Callable[[str, Json, Json], Drawing]] = {
    "chat": _chat,
    "inspect": _inspect,
    "fit_lens": _fit_lens,
    "trace": _trace,
    "embed": _embed,
    "update": _update,
    "train": _train,
    "evaluate": _evaluate,
    "changes": _changes,
    "switch_off": _switch_off,
    **dict.fromkeys(("analyze", "continue"), _analyze),
    **dict.fromkeys(("attention", "attention_layers", "heads"), _of_a_run),
    **dict.fromkeys(("attribute", "patch", "circuit"), _causes),
    **dict.fromkeys(("find_circuit", "patch_edges"), _edges),
    **dict.fromkeys(("rollouts", "import_group", "upload_group", "open_log_group"), _rollouts),
    **dict.fromkeys(("grpo_preview", "ppo_preview"), _preview),
    **dict.fromkeys(("changes_on_set", "hand_over"), _on_a_set),
    **dict.fromkeys(("upload_log", "log", "rescore", "train_set"), _log),
}
