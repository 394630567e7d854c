"""The recorded sums run was measured three times before its training. This says what each number is."""

from statistics import fmean

from tokenglass.rl.logs.record import Log
from tokenglass.ui.tabs.changes.state import Findings


def three_starts(found: Findings, log: Log) -> str:
    assert log.run is not None
    assert found.skill is not None
    assert found.answers is not None
    first = log.run.evaluations[0]
    sampled = found.skill.curve[0].reward
    greedy = fmean(row.reward_before or 0 for row in found.answers.rows)
    is_chance = first.low <= sampled.high and sampled.low <= first.high
    return (
        f"The untrained model was measured three times on these sums. It got {first.reward:.0%} right in the run's own "
        f"test, with {len(first.rows[0].replies)} sampled replies to each, and {sampled.mean:.0%} in the fresh test, "
        f"with {len(found.skill.pass_before)}. "
        + ("Chance explains a gap of that size. " if is_chance else "That gap is more than chance usually makes. ")
        + f"When it always takes its likeliest token, it gets {greedy:.0%}."
    )
