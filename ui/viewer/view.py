"""Draws a log: what is wrong, how it went, and then its groups."""

from collections.abc import Iterator

from tokenglass.rl.logs.agreement import agreement, fitting_weights
from tokenglass.rl.logs.digest import ESTIMATORS, Weights, digest, usual_estimator
from tokenglass.rl.logs.findings import findings
from tokenglass.rl.logs.formats import format_named
from tokenglass.rl.logs.record import Log
from tokenglass.rl.logs.run_file import EvaluatedProblem, RunFile
from tokenglass.rl.training.evaluation import mean_reward
from tokenglass.runtime.base.errors import Refusal
from tokenglass.ui.framework import blocks, controls
from tokenglass.ui.framework.block_types import Block, Button, Slot, Text, Tick
from tokenglass.ui.framework.blocks import Child, caption, counted, fold, short_name
from tokenglass.ui.framework.cards import result_card
from tokenglass.ui.framework.portable import PUBLIC_MARK
from tokenglass.ui.framework.tab import Subject
from tokenglass.ui.viewer import curves, groups, recordings, sentences
from tokenglass.ui.viewer.curves import Plotted
from tokenglass.ui.viewer.state import FOLDER_ID, LogState, Viewing, log_named

_FOLLOW_SECONDS = 3


def draw(state: LogState, *, findings_first: bool) -> Iterator[Child]:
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
    if not len(log.sizes):
        yield caption("No step is finished yet.")
        return
    weights = state.view.weights_for(log)
    if not log.has_texts:
        yield from (_curves(state, log, weights), caption("This run came without its prompts and replies."))
        return
    ordered = [_findings(log, weights), _curves(state, log, weights)]
    yield from ordered if findings_first else reversed(ordered)
    if log.run and len(log.run.comparable_evaluations) > 1:
        yield _before_and_after(state, log)
    yield groups.browser(state, log, weights)
    yield fold("weights", _weights_title(state, log, weights), state.open, lambda: _weights(state, log, weights))
    yield fold("files", "Save the run", state.open, lambda: [_files(log)])


def subject(state: LogState) -> Subject | None:
    try:
        log = state.log()
    except Refusal:  # the view says why
        return None
    return Subject("", f"{log.name}. {_description(state, log)}")


def _choice(state: LogState, log: Log | None) -> Block:
    known = state.known_logs()
    anew = {f"view.{name}": value for name, value in Viewing().model_dump(exclude={"overlay_id"}).items()}
    others = {log_id: name for log_id, name in known.items() if log_id != state.log_id}
    return blocks.box(
        "provenance",
        controls.select(
            state, "log_id", ({} if state.log_id in known else {state.log_id: "none"}) | known, assign=anew
        ),
        controls.select(state, "view.overlay_id", {None: "nothing"} | others) if log else None,
        caption(_description(state, log)) if log else None,
        Slot("outdated"),
    )


def _description(state: LogState, log: Log) -> str:
    sizes = counted(len(log.steps), "step"), counted(len(log.sizes), "group"), counted(len(log.length), "rollout")
    if state.log_id == FOLDER_ID:
        origin = f"Read as {format_named(log.format).title}, and followed as it grows."
    elif (state.log_id or "").startswith(PUBLIC_MARK):
        origin = recordings.label(log)
    elif log.run:
        origin = f"Trained on {short_name(log.run.model)} with seed {_seeds(log.run)}."
    else:
        origin = f"Read as {format_named(log.format).title}."
    return f"{origin} It has {blocks.listed(sizes)}."


def _seeds(run: RunFile) -> str:
    return ", then ".join(dict.fromkeys(str(stage.recipe.get("seed", run.seed)) for stage in run.stages))


def _findings(log: Log, weights: Weights) -> Block:
    found: list[Child] = [
        blocks.box(
            "finding",
            Text(finding.kind.replace("_", " ").capitalize(), "heading"),
            Text(finding.message, "lead"),
            caption(finding.advice),
            blocks.row(
                Button(
                    f"Show {counted(len(finding.groups), 'group')}",
                    assign=groups.UNFILTERED | {"view.finding": finding.kind},
                    style="quiet",
                    reveals="groups",
                )
            ),
        )
        for finding in findings(log, weights)
    ]
    return result_card("findings", "Findings", *(found or [caption("None of the usual faults shows in this log.")]))


def _curves(state: LogState, log: Log, weights: Weights) -> Block:
    names = state.known_logs()
    overlay_id = state.view.overlay_id
    run = Plotted(names.get(state.log_id or "", log.name), log, digest(log, weights))
    other = None
    problem = None
    if overlay_id and overlay_id != state.log_id:
        try:
            laid_over = log_named(overlay_id)
            other = Plotted(names.get(overlay_id, laid_over.name), laid_over, digest(laid_over))
        except Refusal as refusal:
            problem = blocks.warning(f"The overlay is left out. {refusal}")
    outcomes = [
        Text(sentences.outcome(log, run.summed), "lead"),
        caption(f"{other.name}: {sentences.outcome(other.log, other.summed)}") if other else None,
    ]
    if len(log.steps) == 1 and not (other or log.run):
        counts = zip(run.summed.counts[0].tolist(), curves.KIND_NAMES.values(), strict=True)
        kinds = blocks.listed([f"{count:,} {name}" for count, name in counts])
        return result_card(
            "reward",
            "Reward",
            *outcomes,
            caption(f"There is one step, and so no curve. Its groups: {kinds}."),
            problem,
        )
    pooled = curves.steps_per_point(log)
    remarks = [
        "Click a step for its groups." if log.has_texts else "",
        "Only mixed groups, whose rewards differ, teach anything.",
        "The log has no total, so the reward is its parts' sum; their weights can be set below."
        if log.total is None and not log.run and weights is None
        else "",
        "Your weights apply to the training reward, and not to the held-out one."
        if weights is not None and run.evaluations
        else "",
        "The band is the held-out reward's 95% interval." if run.evaluations else "",
        f"A point is the mean of {pooled:,} steps." if pooled > 1 else "",
        "In the curves of one quantity, orange is the overlay." if other else "",
    ]
    return result_card(
        "reward",
        "Reward",
        *outcomes,
        problem,
        curves.reward_curve(run, other, state.view.step),
        *map(caption, sentences.stages(log.run) if log.run else []),
        curves.small_curves(run, other, state.view.step),
        caption(" ".join(filter(None, remarks))),
    )


def _before_and_after(state: LogState, log: Log) -> Block:
    assert log.run is not None
    first, *later = log.run.comparable_evaluations
    last = next((found for found in later if found.step == state.view.step), later[-1])
    before = {row.index: row for row in first.rows}
    pairs = [(before[row.index], row) for row in last.rows if row.index in before]
    is_open = bool(state.open.get("compared"))

    def cells(row: EvaluatedProblem) -> list[str]:
        mean = mean_reward(row.rewards)
        return [row.replies[0].strip() or "(empty)", "none" if mean is None else f"{mean:.2f}"]

    rows = [[old.prompt[:300], old.answer, *cells(old), *cells(new)] for old, new in pairs[: None if is_open else 5]]
    header = ["Prompt", "Answer", f"At step {first.step}", "Reward", f"At step {last.step}", "Reward"]
    toggle = Button(
        "Show fewer" if is_open else f"Show all {len(pairs)}", assign={"open.compared": not is_open}, style="quiet"
    )
    return result_card(
        "replies",
        "Held-out replies, before and after",
        blocks.table("Before and after", header, rows),
        blocks.row(
            caption("Each reply is the first sample; each reward is the mean of all its samples."),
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
            yield Text(
                f"The logged advantages agree with these rewards, under “{ESTIMATORS[found.estimator]}”.", "verdict"
            )
        elif fitting := fitting_weights(log):
            named = blocks.listed([f"{name} {weight:g}" for name, weight in zip(log.parts, fitting, strict=True)])
            assign = {"view.weights": {str(at): weight for at, weight in enumerate(fitting)}}
            yield blocks.row(
                blocks.warning(f"The logged advantages do not agree with these weights. They do with {named}."),
                Button("Use those weights", assign=assign),
            )
        else:
            yield blocks.warning(
                "The logged advantages do not agree with these rewards, and no weights were found that fit."
            )


def _files(log: Log) -> Block:
    return blocks.row(
        Button("Curves as CSV", "curves_file"),
        Button("Listed groups as CSV", "groups_file"),
        Button("Run as JSON", "run_file", hint="It opens again in Logs") if log.run else None,
    )
