"""The card of a log's diagnosis: the verdict, each finding with the ways to its evidence, and what was checked."""

from collections.abc import Iterator, Mapping

from tokenglass.rl.logs.diagnosis import Diagnosis, diagnosis
from tokenglass.rl.logs.digest import Weights
from tokenglass.rl.logs.findings import Finding
from tokenglass.rl.logs.record import Log
from tokenglass.ui.framework import blocks
from tokenglass.ui.framework.block_types import Assign, Box, Button, Text
from tokenglass.ui.framework.blocks import Child, caption, counted, fold
from tokenglass.ui.framework.cards import result_card
from tokenglass.ui.viewer.quantities import ON_TOP, Quantity, evidence, quantities, usual
from tokenglass.ui.viewer.state import MOST_CURVES, UNFILTERED, LogState

_ARROWS = {"rising": "↗", "falling": "↘", "flat": "→", "unclear": "?"}
_TITLES = {
    "constant_part": "A part of the reward never varies",
    "kl_spike": "A spike in KL or the gradient",
    "not_finite": "NaN or infinity",
    "truncated": "Replies are cut off",
}
_SHORT = 1 / 20  # of a run: so brief a finding is shown from close by


def draw(state: LogState, log: Log, weights: Weights, closing: Child, *, with_verdict: bool) -> Box:
    found = diagnosis(log, weights)
    offered = quantities(log, weights)
    shown = (
        usual(offered, found.findings, is_ours=log.run is not None) if state.view.curves is None else state.view.curves
    )
    verdict = found.verdict
    listed: list[Child] = [
        blocks.box(
            "finding",
            Text(f"{number}. {_TITLES.get(finding.kind) or finding.kind.replace('_', ' ').capitalize()}", "subtitle"),
            Text(finding.message),
            caption(finding.advice),
            blocks.row(_to_groups(finding, log), _to_curve(finding, offered, shown)),
        )
        for number, finding in enumerate(found.findings, 1)
    ]
    return result_card(
        "findings",
        "Diagnosis" if with_verdict else "What to watch out for",
        Text(f"{_ARROWS[verdict.trend]} {verdict.headline}", f"trend {verdict.trend}") if with_verdict else None,
        Text(verdict.sentence, "lead") if with_verdict else None,
        *(listed or [caption("None of the faults that could be checked shows in this log.")]),
        fold("checked", title, state.open, lambda: _checked(found)) if (title := _checked_title(found)) else None,
        closing,
    )


def _to_groups(finding: Finding, log: Log) -> Child:
    if not len(finding.groups) or not log.has_texts:
        return None
    assign = UNFILTERED | {"view.finding": finding.kind}
    return Button(f"Show {counted(len(finding.groups), 'group')}", assign=assign, style="quiet", reveals="groups")


def _to_curve(finding: Finding, offered: Mapping[str, Quantity], shown: list[str]) -> Child:
    keys = evidence(finding, offered)
    if not keys or len(offered[keys[0]].curve.steps) < 2:
        return None
    first_curves = list(dict.fromkeys([*(key for key in keys if key not in ON_TOP), *shown]))[:MOST_CURVES]
    assign: Assign = {
        "view.marked": finding.kind,
        "view.curves": first_curves,
        "view.span": _close_up(finding, offered[keys[0]]),
    }
    return Button("Show on the curves", assign=assign, style="quiet", reveals="reward")


def _close_up(finding: Finding, quantity: Quantity) -> list[int] | None:
    steps = quantity.curve.steps
    if finding.first_step is None or finding.last_step is None or len(steps) <= 1000:
        return None
    length = finding.last_step - finding.first_step
    whole = int(steps[-1] - steps[0])
    if length > _SHORT * whole:
        return None
    room = max(2 * length, 100 * whole // len(steps))
    return [max(0, int(finding.first_step - room)), min(int(finding.last_step + room), int(steps[-1]))]


def _checked_title(found: Diagnosis) -> str:
    pieces = [
        f"{counted(len(found.fine), 'check')} passed" if found.fine else "",
        f"{len(found.unchecked)} could not be made" if found.fine and found.unchecked else "",
        f"{counted(len(found.unchecked), 'check')} could not be made" if found.unchecked and not found.fine else "",
        counted(len(found.remarks), "remark") if found.remarks else "",
    ]
    return blocks.listed(list(filter(None, pieces)))


def _checked(found: Diagnosis) -> Iterator[Child]:
    if found.fine:
        yield Text("Checked, and fine", "heading")
        yield blocks.box("row choices", *(Text(f"✓ {words}", "badge") for words in found.fine))
    for title, sentences in (("Could not be checked", found.unchecked), ("Remarks", found.remarks)):
        if sentences:
            yield Text(title, "heading")
            yield from map(Text, sentences)
