"""Makes one finding of a cause and what follows from it."""

import numpy as np

from tokenglass.rl.logs.findings.case import Case, Fault
from tokenglass.rl.logs.findings.replies import NEXT_TO_NOTHING
from tokenglass.rl.logs.statements import Finding

_OF_SILENCE = {"no_signal", "small_batch", "constant_part", "entropy_collapse", "reward_fell", "not_moving"}


def folded(case: Case, found: list[Fault]) -> list[Finding]:
    """`found` has causes before consequences, so nothing is folded into what follows from it."""
    kept: list[Fault] = []
    consequences: dict[str, list[Fault]] = {}
    for finding in found:
        cause = next((cause for cause in kept if _follows(case, cause, finding)), None)
        if cause:
            consequences.setdefault(cause.kind, []).append(finding)
        else:
            kept.append(finding)
    return [_with(cause, consequences.get(cause.kind, [])) for cause in kept]


def _follows(case: Case, cause: Fault, effect: Fault) -> bool:
    began_after = (effect.first_step or 0) >= (cause.first_step or 0)
    match cause.kind:
        case "not_finite":
            is_fatal = (cause.last_step or 0) >= (effect.last_step or 0)
            return bool(effect.brief) and began_after and is_fatal
        case "collapse" if cause.curves == ("length",):  # the replies shrank
            return effect.kind in {*_OF_SILENCE, "empty_replies", "kl_spike"} - {"constant_part"}
        case "collapse":
            is_mostly_there = len(set(cause.groups) & set(effect.groups)) >= len(cause.groups) / 2
            return (
                effect.kind in ("no_signal", "entropy_collapse", "truncated")
                and is_mostly_there
                and _was_well(case, effect)
            )
        case "empty_replies":
            return effect.kind in {*_OF_SILENCE, "length_bias"} and _mostly_empty(case, effect)
        case "small_batch":
            return effect.kind in ("no_signal", "not_moving")
        case "no_signal":
            is_all_level = len(case.reward.steps) > 0 and case.reward.values.min() == case.reward.values.max()
            return effect.kind == "not_moving" or (
                effect.kind == "constant_part" and is_all_level and _has_one_part(case)
            )
    return False


def _was_well(case: Case, effect: Fault) -> bool:
    """A lack of signal that was there before the replies became alike has a cause of its own."""
    if effect.kind != "no_signal":
        return True
    return bool(case.thirds[0][effect.groups].sum() < case.thirds[0].sum() / 2)


def _has_one_part(case: Case) -> bool:
    return len(case.log.parts or case.series.parts) == 1


def _mostly_empty(case: Case, effect: Fault) -> bool:
    """Where the effect shows."""
    if case.log.has_rollouts and len(effect.groups):
        empty = np.bincount(case.log.group, case.is_empty)
        return bool(empty[effect.groups].sum() > case.log.sizes[effect.groups].sum() / 2)
    if "length" not in case.curves:
        return False
    length = case.curves["length"]
    during = length.values[(length.steps >= effect.first_step) & (length.steps <= effect.last_step)]
    return bool((during <= NEXT_TO_NOTHING).sum() > len(during) / 2)


def _with(cause: Fault, effects: list[Fault]) -> Finding:
    rest = f" With that, {'; '.join(effect.brief for effect in effects)}." if effects else ""
    curves = tuple(dict.fromkeys(name for fault in (cause, *effects) for name in fault.curves))
    return Finding(
        cause.kind, cause.message + rest, cause.advice, cause.groups, cause.first_step, cause.last_step, curves
    )
