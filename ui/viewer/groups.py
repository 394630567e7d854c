"""The list of a log's groups, and one of them as conversations."""

from collections.abc import Iterator

import numpy as np

from tokenglass.rl.conversations import Turn, prompt_turns
from tokenglass.rl.logs import browsing
from tokenglass.rl.logs.digest import KINDS, Weights, advantages, digest
from tokenglass.rl.logs.record import Log
from tokenglass.rl.logs.tools import tool_counts
from tokenglass.ui.framework import blocks, controls
from tokenglass.ui.framework.block_types import About, Block, Box, Button, Text
from tokenglass.ui.framework.blocks import Child, caption, excerpt, fold
from tokenglass.ui.framework.cards import result_card
from tokenglass.ui.viewer import marks, origins, transcripts
from tokenglass.ui.viewer.curves import KIND_NAMES
from tokenglass.ui.viewer.state import UNFILTERED, LogState

_PAGE = 12
_MOST_ROLLOUTS = 128
_ORDERS = {
    "step": "by step",
    "lowest": "lowest reward first",
    "highest": "highest reward first",
    "spread": "widest spread first",
    "longest": "longest replies first",
}


def figure_of(value: float, sign: str = "") -> str:
    return "none" if np.isnan(value) else f"{round(value, 6) + 0.0:{sign}.3g}"


def matching(state: LogState, log: Log, weights: Weights) -> np.ndarray:
    found = browsing.matching(log, state.view, weights)
    if state.view.failing_tool:
        tool = tool_counts(log).tools.get(state.view.failing_tool)
        found = found[np.isin(found, log.group[tool.failed_in if tool else []])]
    rescoring = origins.find(state.log_id, origins.Rescoring)
    return found[np.isin(found, rescoring.groups[state.view.among])] if rescoring and state.view.among else found


def open_what_is_chosen(state: LogState, _: object) -> None:
    """For a link that chooses among the groups, and says nothing of their fold."""
    view = state.view
    if view.group is not None or view.step is not None or view.finding or view.kind or view.search:
        state.open = {"groups": True} | state.open


def browser(state: LogState, log: Log, weights: Weights) -> Box:
    view = state.view
    found = matching(state, log, weights)
    page = min(view.page, max(len(found) - 1, 0) // _PAGE)
    listed = found[page * _PAGE :][:_PAGE].tolist()
    if not listed:
        return result_card("groups", "Groups", _filters(state, log), _none_matches(state, log))
    # In a log that grows, the chosen group stays open even when newer ones push it off this page.
    at_first = found if view.sorted_among is None else found[found < view.sorted_among]
    usual = next(iter(at_first[page * _PAGE :].tolist()), listed[0])
    chosen = view.group if view.group is not None and view.group in found else usual
    summed = digest(log, weights)
    rows: blocks.Rows = [
        [
            str(log.group_step[group]),
            Button(_question_of(log, group), assign={"view.group": group}, style="quiet"),
            figure_of(summed.group_reward[group]),
            KIND_NAMES[KINDS[summed.kind[group]]],
        ]
        for group in listed
    ]
    is_last = (page + 1) * _PAGE >= len(found)
    paging = blocks.row(
        Button(
            "Previous", assign={"view.page": max(page - 1, 0), "view.group": None}, style="quiet", disabled=not page
        ),
        caption(f"{page * _PAGE + 1:,} to {page * _PAGE + len(listed):,} of {len(found):,}"),
        Button("Next", assign={"view.page": page + 1, "view.group": None}, style="quiet", disabled=is_last),
    )
    table = blocks.table(
        "Groups", ["Step", "Prompt", "Mean reward", "Rewards"], rows, listed.index(chosen) if chosen in listed else None
    )
    sides = blocks.box("stack", table, paging), blocks.box("stack", *_group(state, log, chosen, weights))
    return result_card(
        "groups",
        "Groups",
        caption("A group is all the replies to one prompt in one step. Training compares them with each other."),
        _filters(state, log),
        transcripts.colouring(state, log),
        blocks.box("columns wide-right", *sides),
    )


def _none_matches(state: LogState, log: Log) -> Block:
    step = state.view.step
    if step is None or step in log.steps:
        return caption("No group matches.")
    nearest = int(log.steps[np.abs(log.steps - min(step, int(log.steps[-1]))).argmin()])
    return blocks.row(
        caption(f"No group matches: the log has no replies of step {step:,}."),
        Button(f"Show step {nearest:,}", assign={"view.step": nearest}, style="quiet"),
    )


def _question_of(log: Log, group: int) -> str:
    turns = prompt_turns(log.prompts.iloc[group])
    return excerpt(turns[-1].content if turns else "", 48)


def _filters(state: LogState, log: Log) -> Block:
    view = state.view
    anew = {"view.page": 0, "view.group": None, "view.sorted_among": len(log.sizes)}
    narrowed = [f"the finding “{view.finding.replace('_', ' ')}”"] if view.finding else []
    narrowed += [] if view.prompt_of is None else ["one prompt"]
    narrowed += [f"errors of {view.failing_tool}"] if view.failing_tool else []
    if view.among and origins.find(state.log_id, origins.Rescoring):
        narrowed.append(f"groups {origins.AMONG[view.among]}")
    is_filtered = narrowed or view.step is not None or view.kind or view.search
    return blocks.row(
        controls.number(state, "view.step", placeholder="all", assign=anew, hint=None),
        controls.select(state, "view.kind", {None: "any"} | KIND_NAMES, assign=anew),
        controls.select(state, "view.order", _ORDERS, assign=anew),
        controls.text(state, "view.search", assign=anew),
        Text(f"Only {blocks.listed(narrowed)}", "badge") if narrowed else None,
        Button("Show all groups", assign=UNFILTERED, style="quiet") if is_filtered else None,
    )


def _group(state: LogState, log: Log, group: int, weights: Weights) -> Iterator[Child]:
    *earlier, last = prompt_turns(log.prompts.iloc[group]) or [Turn("user", "")]
    rows = log.rows(group)
    answer = log.answers.iloc[group]
    yield blocks.row(
        *(Button(f"Open in {tab.upper()}", "open_group", {"tab": tab, "index": group}) for tab in ("grpo", "ppo")),
        Button(
            "Follow this prompt",
            assign=UNFILTERED | {"view.prompt_of": group, "view.order": "step"},
            style="quiet",
            hint="Lists its groups in every step",
        ),
    )
    if len(rows) > 16 or log.length[rows.start : rows.stop].max() > 1000 or state.view.first_tokens:
        yield blocks.row(
            caption("To open less:"),
            *(controls.number(state, f"view.first_{name}", placeholder="all") for name in ("rollouts", "tokens")),
        )
    if earlier:
        title = f"Before it: {blocks.listed(list(dict.fromkeys(turn.role[:20] for turn in earlier)))}"
        yield fold("earlier", title, state.open, lambda: map(transcripts.whole, earlier))
    yield blocks.box("bubble user", *transcripts.text(state, last.content, "rest"))
    yield caption(f"Step {log.group_step[group]:,}." + (f" Expected answer: {excerpt(answer, 120)}" if answer else ""))
    rewards = digest(log, weights).reward
    gains = advantages(log, weights, state.view.estimator_for(log))
    shown = rows[:_MOST_ROLLOUTS]
    about = About(
        "group",
        f"The replies to {_question_of(log, group)} at step {log.group_step[group]:,}",
        "Sampled in training. A reply's advantage compares its reward with the others' in this group.",
        "Training pushes a reply up if its advantage is positive (blue), and down if it is negative (orange).",
    )
    yield blocks.box("replies", *(_rollout(state, log, row, rewards[row], gains[row]) for row in shown), about=about)
    if len(shown) < len(rows):
        yield caption(f"The first {len(shown)} of {len(rows):,} rollouts. The CSV has them all.")


def _rollout(state: LogState, log: Log, row: int, reward: float, advantage: float) -> Block:
    facts = [f"{name} {figure_of(scores[row])}" for name, scores in list(log.parts.items())[:8]]
    facts = facts if len(facts) > 1 or log.total is not None else []
    facts += [f"check {name} {figure_of(scores[row])}" for name, scores in log.checks.items()]
    if log.advantage is not None and figure_of(log.advantage[row]) != figure_of(advantage):
        facts.append(f"logged advantage {figure_of(log.advantage[row], '+')}")
    if log.ended is not None and log.ended[row] == 0:
        facts.append("cut off")
    rescoring = origins.find(state.log_id, origins.Rescoring)
    was = figure_of(rescoring.rewards_before[row]) if rescoring else figure_of(reward)
    head = blocks.row(
        blocks.chip(f"reward {figure_of(reward)}" + ("" if was == figure_of(reward) else f", was {was}")),
        blocks.chip(f"advantage {figure_of(advantage, '+')}", advantage / 2),
        caption(" · ".join(facts)),
        marks.opening(state, log, row),
    )
    return blocks.box("bubble assistant", head, *transcripts.reply(state, log, row))
