"""Draws a log: its diagnosis, its curves, and then its groups."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

from tokenglass.rl.logs.agreement import agreement, fitting_weights
from tokenglass.rl.logs.diagnosis import diagnosis
from tokenglass.rl.logs.digest import ESTIMATORS, Weights, usual_estimator
from tokenglass.rl.logs.formats import format_named
from tokenglass.rl.logs.record import Log
from tokenglass.rl.logs.run_file import EvaluatedProblem, Evaluation, RunFile
from tokenglass.rl.training.evaluation import mean_reward
from tokenglass.runtime.base.errors import Refusal
from tokenglass.ui.framework import blocks, breakdown, controls
from tokenglass.ui.framework.block_types import About, Block, Box, Button, Slot, Text, Tick
from tokenglass.ui.framework.blocks import Child, caption, counted, fold, short_name
from tokenglass.ui.framework.cards import result_card
from tokenglass.ui.framework.portable import PUBLIC_MARK
from tokenglass.ui.framework.tab import Subject
from tokenglass.ui.viewer import (
    example_card,
    findings_card,
    groups,
    methods_card,
    player_card,
    recordings,
    reward_card,
    transcripts,
)
from tokenglass.ui.viewer.state import FOLDER_ID, OVERLAYS, LogState, Viewing

_FOLLOW_SECONDS = 3
_BEFORE_AND_AFTER = "Held-out replies, before and after, as a table"
_HOW_TO_LOG_REPLIES = (
    "This log has curves and no replies. To see its groups too, set log_completions=True in TRL, "
    "--log_completions true in ms-swift, or trainer.rollout_data_dir in verl, and open those files with this one."
)


@dataclass(frozen=True)
class Extras:
    """A tab's own parts."""

    above: Callable[[Log], Iterable[Child]] = lambda _: ()
    in_diagnosis: Callable[[Log], Child] = lambda _: None
    below: Callable[[Log], Iterable[Child]] = lambda _: ()


_NO_EXTRAS = Extras()


def draw(state: LogState, extras: Extras = _NO_EXTRAS, *, findings_first: bool) -> Iterator[Child]:
    if state.log_id == FOLDER_ID:
        yield Tick(_FOLLOW_SECONDS)
    try:
        log = state.log() if state.log_id else None
    except Refusal as refusal:
        yield from (_choice(state, None), blocks.warning(refusal.message))
        return
    yield _choice(state, log)
    if log is None:
        return
    yield from map(blocks.warning, log.notes)
    if not (log.has_rollouts or log.metrics):
        yield caption("No step is finished yet.")
        return
    yield from extras.above(log)
    weights = state.view.weights_for(log)
    findings = findings_card.draw(state, log, weights, extras.in_diagnosis(log), with_verdict=findings_first)
    has_findings = bool(diagnosis(log, weights).findings)
    is_diagnosed = log.has_rollouts or not log.run  # the findings are of learning from rewards
    compared = methods_card.draw(_evaluated_runs(state), state.open)
    curves = reward_card.draw(state, log, weights, follows_verdict=findings_first, opens_the_tab=not compared)
    yield compared
    if not (is_diagnosed and findings_first):
        yield curves
    elif has_findings:
        yield blocks.box("columns wide-right", findings, curves)
    else:
        yield from (findings, curves)
    if is_diagnosed and has_findings and not findings_first:
        yield findings
    player = partial(player_card.draw, log, weights)
    plays_held_out = log.has_texts and log.run and len(player_card.evaluations_of(log.run)) > 1
    yield player() if plays_held_out else None
    if not log.has_texts:
        yield caption("This run came without its prompts and replies.")
    elif log.run:
        yield example_card.draw(state, log.run)
        if len(log.run.comparable_evaluations) > 1:
            yield _folded(state, "replies", _BEFORE_AND_AFTER, partial(_before_and_after, state, log))
    elif not log.has_rollouts:
        yield caption(_HOW_TO_LOG_REPLIES)
    if is_diagnosed and not (has_findings or findings_first):
        yield _folded(state, "findings", "No known fault shows in this run", lambda: findings)
    if log.has_texts and log.has_rollouts:
        yield transcripts.tools(log)
        browser = partial(groups.browser, state, log, weights)
        yield browser() if findings_first else _folded(state, "groups", "Every reply that it trained on", browser)
        yield fold("weights", _weights_title(state, log, weights), state.open, lambda: _weights(state, log, weights))
    yield None if plays_held_out else _folded(state, "run", "Watch its replies change", player)
    yield from extras.below(log)
    yield fold("files", "Save the run", state.open, lambda: [_files(log)])


def _folded(state: LogState, name: str, title: str, card: Callable[[], Box]) -> Block:
    return fold(name, title, state.open, lambda: [replace(card(), style="card folded")])


def drivers(state: LogState, card: str) -> Iterator[Child]:
    """The curve on which a step is chosen, for the cards that show one."""
    if card in ("groups", "example", "replies"):
        log = state.log()
        yield reward_card.to_choose_a_step(state, log) if len(log.steps) > 1 or log.run else None


def _evaluated_runs(state: LogState) -> methods_card.Runs:
    runs: dict[str, list[Evaluation]] = {}
    for log_id in (state.log_id or "", *state.view.overlays(beside=state.log_id)):
        with suppress(Refusal):  # the curves' card says that it has expired
            log = state.named(log_id)
            name = log.name
            runs[f"{name} ({len(runs) + 1})" if name in runs else name] = (
                log.run.comparable_evaluations if log.run else []
            )
    return runs


def subject(state: LogState) -> Subject | None:
    try:
        log = state.log()
    except Refusal:  # the view says why
        return None
    return Subject("", f"{log.name}. {_description(state, log, bar=False)}")


def _choice(state: LogState, log: Log | None) -> Block:
    known = state.known_logs()
    anew = {f"view.{name}": value for name, value in Viewing().model_dump(exclude={*OVERLAYS, "smoothing"}).items()}
    others = {log_id: name for log_id, name in known.items() if log_id != state.log_id}
    filled = [at for at, name in enumerate(OVERLAYS, 1) if getattr(state.view, name)]
    overlays = OVERLAYS[: max(filled, default=0) + 1] if log else ()
    return blocks.box(
        "provenance",
        controls.select(
            state, "log_id", ({} if state.log_id in known else {state.log_id: "none"}) | known, assign=anew
        ),
        controls.text(state, name_field, hint="Type to rename it") if (name_field := state.name_field()) else None,
        *(controls.select(state, f"view.{name}", {None: "nothing"} | others) for name in overlays),
        caption(_description(state, log)) if log else None,
        Slot("outdated"),
    )


def _description(state: LogState, log: Log, *, bar: bool = True) -> str:
    """`bar` says whether the reader has a top bar, which an embed or a file has not."""
    if state.log_id == FOLDER_ID:
        origin = f"Read as {format_named(log.format).title}, and followed as it grows."
    elif (state.log_id or "").startswith(PUBLIC_MARK):
        elsewhere = recordings.not_in_the_bar(recordings.model_of(log), state.bar.model) if bar else ""
        origin = f"{recordings.label(log)} {elsewhere}".strip()
    elif log.run:
        origin = f"Trained on {short_name(log.run.model)} with seed {_seeds(log.run)}."
    else:
        origin = f"Read as {format_named(log.format).title}."
    return f"{origin} It has {_contents(log)}."


def _contents(log: Log) -> str:
    sizes = counted(len(log.steps), "step"), counted(len(log.sizes), "group"), counted(len(log.length), "rollout")
    ends = [int(step) for metric in log.metrics.values() for step in (*metric.steps[:1], *metric.steps[-1:])]
    if log.run:
        return blocks.listed([counted(len(log.run.steps), "step"), *(sizes[1:] if log.has_rollouts else ())])
    if not ends:
        return blocks.listed(sizes)
    steps = f"steps {min(ends):,} to {max(ends):,}" if min(ends) < max(ends) else f"step {ends[0]:,}"
    metrics = f"{counted(len(log.metrics), 'metric')} of {steps}"
    return f"{blocks.listed(sizes)}, and {metrics}" if log.has_rollouts else metrics


def _seeds(run: RunFile) -> str:
    return ", then ".join(dict.fromkeys(str(stage.recipe.get("seed", run.seed)) for stage in run.stages))


def _before_and_after(state: LogState, log: Log) -> Box:
    assert log.run is not None
    first, *later = log.run.comparable_evaluations
    last = next((found for found in later if found.step == state.view.step), later[-1])
    before = {row.index: row for row in first.rows}
    pairs = [(before[row.index], row) for row in last.rows if row.index in before]
    is_open = bool(state.open.get("compared"))

    def cells(row: EvaluatedProblem) -> list[blocks.Cell]:
        mean = mean_reward(row.rewards)
        label = "none" if mean is None else f"{mean:.2f}"
        reward = breakdown.of_samples(label, row.replies, row.marks) if row.marks else label
        return [row.replies[0].strip() or "(empty)", reward]

    rows = [[old.prompt[:300], old.answer, *cells(old), *cells(new)] for old, new in pairs[: None if is_open else 5]]
    header = ["Prompt", "Answer", f"At step {first.step}", "Reward", f"At step {last.step}", "Reward"]
    about = About(
        "before-and-after",
        f"Held-out replies at steps {first.step} and {last.step}",
        f"Replies to {counted(len(rows), 'problem')} that the run did not train on, sampled with the same seed.",
        "Each reply is the first sample. Each reward is the mean of all the problem's samples."
        + player_card.about_tools(log.run),
    )
    toggle = Button(
        "Show fewer" if is_open else f"Show all {len(pairs)}", assign={"open.compared": not is_open}, style="quiet"
    )
    return result_card(
        "replies",
        _BEFORE_AND_AFTER,
        replace(blocks.table("Before and after", header, rows), about=about),
        blocks.row(
            caption(about.scale),
            toggle if len(pairs) > 5 else None,
        ),
    )


def _weights_title(state: LogState, log: Log, weights: Weights) -> str:
    changed = ["your own weights"] if weights is not None else []
    if state.view.estimator_for(log) != usual_estimator(log):
        changed.append(ESTIMATORS[state.view.estimator_for(log)])
    return "Weights and advantages" + (f": {', '.join(changed)}" if changed else "")


def _weights(state: LogState, log: Log, weights: Weights) -> Iterator[Child]:
    yield controls.select(state, "view.estimator", ESTIMATORS, fallback=state.view.estimator_for(log))
    if log.parts:
        editors = (
            controls.number(state, f"view.weights.{at}", label=name[:60] or "Weight", fallback=weight)
            for at, (name, weight) in enumerate(log.weights.items())
        )
        yield blocks.box("grid", *editors)
        if weights is not None:
            yield blocks.row(
                caption("The reward is now the sum of the parts under your weights."),
                Button("Put the weights back", assign={"view.weights": {}}, style="quiet"),
            )
        elif log.total is not None:
            yield caption("The reward is the log's own total. Change a weight, and it becomes the parts' weighted sum.")
        elif not log.run:
            yield caption("The log has neither a total nor weights, so the columns that look like rewards are summed.")
    if found := agreement(log, weights):
        if found.agrees:
            yield Text(f"The logged advantages agree with these rewards, under “{found.formula}”.", "verdict")
        elif fitting := fitting_weights(log):
            named = blocks.listed([f"{name} {weight:g}" for name, weight in zip(log.parts, fitting, strict=True)])
            assign = {"view.weights": {str(at): weight for at, weight in enumerate(fitting)}}
            yield blocks.row(
                blocks.warning(f"The logged advantages do not agree with these weights. They do with {named}."),
                Button("Use those weights", assign=assign),
            )
        elif found.is_unknown_formula:
            yield caption("The logged advantages favour the better replies, by a formula that is not known here.")
        else:
            yield blocks.warning(
                "The logged advantages do not agree with these rewards, and no weights were found that fit."
            )


def _files(log: Log) -> Block:
    return blocks.row(
        Button("Curves as CSV", "curves_file"),
        Button("Listed groups as CSV", "groups_file") if log.has_rollouts and log.has_texts else None,
        Button("Run as JSON", "run_file", hint="It opens again in Logs") if log.run else None,
    )
