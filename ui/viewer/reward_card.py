"""The card of a log's curves, with what chooses and explains them."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from tokenglass.rl.logs.comparison import differences
from tokenglass.rl.logs.diagnosis import diagnosis
from tokenglass.rl.logs.digest import Weights, digest
from tokenglass.rl.logs.record import Log
from tokenglass.runtime.base.errors import Refusal
from tokenglass.ui.framework import blocks, controls
from tokenglass.ui.framework.block_types import About, Block, Button, Control, Text, Zoom
from tokenglass.ui.framework.blocks import Child, caption
from tokenglass.ui.framework.cards import result_card
from tokenglass.ui.viewer import curves, methods_card, sentences, smoothing
from tokenglass.ui.viewer.curves import Look, Plotted
from tokenglass.ui.viewer.quantities import GROUPS, ON_TOP, Quantity, usual
from tokenglass.ui.viewer.state import MOST_CURVES, LogState


def draw(state: LogState, log: Log, weights: Weights, *, follows_verdict: bool, opens_the_tab: bool) -> Block:
    view = state.view
    runs = [_plotted(log, weights)]
    problems = []
    for overlay_id in view.overlays(beside=state.log_id):
        try:
            runs.append(_plotted(state.named(overlay_id)))
        except Refusal as refusal:
            problems.append(blocks.warning(f"A run to compare with is left out. {refusal}"))
    run = runs[0]
    said = [*_outcome(run, weights, follows_verdict, opens_the_tab), *_beside_others(runs), *problems]
    if run.summed and len(log.steps) == 1 and not (len(runs) > 1 or log.run or log.metrics):
        counts = zip(run.summed.counts[0].tolist(), curves.KIND_NAMES.values(), strict=True)
        kinds = blocks.listed([f"{count:,} {name}" for count, name in counts])
        return result_card(
            "reward", "Reward", *said, caption(f"There is one step, and so no curve. Its groups: {kinds}.")
        )
    shows_findings = (follows_verdict or view.marked) and (log.has_rollouts or not log.run)
    found = diagnosis(log, weights).findings if shows_findings else []
    offered = dict(run.offered)
    for other_run in runs[1:]:
        offered |= {key: each for key, each in other_run.offered.items() if key not in offered and key != GROUPS}
    chosen = usual(run.offered, found, is_ours=log.run is not None) if view.curves is None else view.curves
    keys = [key for key in dict.fromkeys(chosen) if key in offered and key not in ON_TOP]
    span = (view.span[0], view.span[1]) if view.span else None
    look = Look(view.smoothing, span, view.step, found, view.marked, Zoom("view.span"))
    stages = sentences.stages(log.run) if log.run else []
    marked = [f"Finding {number}: {each.message.split('. ')[0].rstrip('.')}." for number, each in enumerate(found, 1)]
    held_out = _held_out_of_several(runs)
    about = About(
        "curves",
        f"Training curves of {blocks.listed([f'“{each.name}”' for each in runs])}",
        " ".join([*_method(run, held_out), *stages, *marked]),
        " ".join(_remarks(run, keys, look, weights)) or "Each point is one logged step.",
    )
    return result_card(
        "reward",
        "Curves",
        *said,
        Text(held_out, "lead when-alone") if held_out else None,  # on the page, the runs compared stand above
        curves.stack(runs, keys, look, about),
        *map(caption, stages),
        caption(about.scale),
        _controls(state, offered, keys),
        # An embed of this card has no list of groups.
        Text(_what_a_click_does(log), "caption in-company") if run.step_field else None,
    )


def to_choose_a_step(state: LogState, log: Log) -> Block:
    run = _plotted(log, state.view.weights_for(log))
    return curves.stack([run], [], Look(state.view.smoothing, step=state.view.step), about=None)


def _what_a_click_does(log: Log) -> str:
    if log.run is None:
        return "Click a step to read its replies below."
    if any(step.example for step in log.run.steps):
        return "Click a step to see an example of it further down, in the card on how each token is pushed."
    return "Click a step to list its replies further down the page."


def _held_out_of_several(runs: Sequence[Plotted]) -> str:
    """Empty unless a run that is laid over the first has held-out problems."""
    if not any(each.evaluations for each in runs[1:]):
        return ""
    last = [(each.name, each.evaluations[-1]) for each in runs if each.evaluations]
    counts = [f"{blocks.counted(found.scored_problems, 'problem')} for “{name}”" for name, found in last]
    said = f"The held-out reward is the mean over {blocks.listed(counts)}."
    return f"{methods_card.INCOMPARABLE} {said}" if len({found.series for _, found in last}) > 1 else said


def _method(run: Plotted, held_out_of_several: str) -> Iterator[str]:
    if run.summed and not _is_logged(run):
        yield "The training reward is the mean over each step's replies."
    elif not run.log.run:
        yield "The values are as the trainer logged them."
    if held_out_of_several:
        yield held_out_of_several
    elif run.evaluations:
        last = run.evaluations[-1]
        yield f"The held-out reward is the mean over {blocks.counted(last.scored_problems, 'problem')}."
    elif run.log.run:
        yield "No problem was held out."


def _plotted(log: Log, weights: Weights = None) -> Plotted:
    summed = digest(log, weights) if log.has_rollouts else None
    has_replies = (log.has_rollouts or log.run) and log.has_texts
    return Plotted(log.name, log, summed, "view.step" if has_replies else None, {"open.groups": True})


def _outcome(run: Plotted, weights: Weights, follows_verdict: bool, opens_the_tab: bool) -> Iterator[Child]:
    if run.log.run and not run.summed:
        said = sentences.without_rewards(run.log.run)
    elif run.summed and (run.log.run or (len(run.log.steps) == 1 and not run.log.metrics)):
        said = sentences.outcome(run.log, run.summed)
    else:
        yield Text(diagnosis(run.log, weights).verdict.sentence, "lead when-alone" if follows_verdict else "lead")
        return
    first, stop, rest = said.partition(". ")
    yield blocks.takeaway(first + stop.strip()) if opens_the_tab else Text(first + stop.strip(), "lead")
    yield Text(rest) if rest else None


def _beside_others(runs: Sequence[Plotted]) -> Iterator[Child]:
    if all(len(each.evaluations) > 1 for each in runs):  # the card of the runs compared speaks of them
        return
    for other in runs[1:]:
        if other.summed and len(other.evaluations) > 1:
            yield caption(f"{other.name}: {sentences.outcome(other.log, other.summed)}")
    if len(runs) > 1 and not any(each.log.run and not each.summed for each in runs):
        yield Text(differences([each.log for each in runs]), "verdict")


def _controls(state: LogState, offered: Mapping[str, Quantity], keys: list[str]) -> Block:
    more = [([*keys, key], each.title[:80]) for key, each in offered.items() if key not in (*keys, *ON_TOP)]
    adding = Control("select", "view.curves", "Add a curve", bare=True, options=[(keys, "Add a curve…"), *more])
    removals = (
        Button(
            f"{offered[key].title[:40]} ✕",
            assign={"view.curves": [other for other in keys if other != key]},
            style="chip",
            hint="Takes this curve away",
        )
        for key in keys
    )
    return blocks.box(
        "row choices",
        controls.select(state, "view.smoothing", {name: name for name in smoothing.STRENGTHS}),
        adding if more and len(keys) < MOST_CURVES else None,
        *removals,
        Button("Show all steps", assign={"view.span": None}, style="quiet") if state.view.span else None,
    )


def _remarks(run: Plotted, keys: Sequence[str], look: Look, weights: Weights) -> Iterator[str]:
    shown = [run.offered[key].curve for key in ("reward", *keys) if key in run.offered]
    values = [curve.values[look.inside(curve)] for curve in shown]
    count = len(values[0]) if values else 0
    if (window := max((smoothing.window(each, look.strength) for each in values), default=1)) > 1:
        yield f"A noisy curve is drawn faint, behind its weighted mean over up to {window:,} values."
    if count > smoothing.MOST_POINTS:
        yield f"Of {count:,} raw values, each stretch shows its lowest and highest. Drag to zoom in."
    if not all(np.isfinite(each).all() for each in values):
        yield "A cross marks NaN or infinity."
    if run.evaluations:
        yield "Diamonds are the reward on held-out problems, which training never sees. The band is its 95% interval."
        if run.summed:
            yield "The faint line is the reward on each step's training problems."
    if "loss" in keys and run.log.run and len({stage.method for stage in run.log.run.stages}) > 1:
        yield "Each method has a loss of its own kind, so a rise or fall where the method changes means nothing."
    if look.findings:
        yield "A dotted bar with a number marks the steps of that finding."
    if GROUPS in keys:
        yield "A group is the replies to one prompt. It teaches something only if their rewards are mixed."
    if run.log.total is None and not run.log.run and weights is None and not _is_logged(run):
        yield "The log has no total, so the reward is the sum of its parts."
    if weights is not None and run.evaluations:
        yield "Your weights apply to the training reward, and not to the held-out one."


def _is_logged(run: Plotted) -> bool:
    return "reward" in run.offered and bool(run.offered["reward"].source)
