"""A log made small enough for a link: its main curves in fewer points, and what was said of the whole."""

from dataclasses import replace

import numpy as np

from tokenglass.rl.logs.diagnosis import diagnosis
from tokenglass.rl.logs.digest import Weights
from tokenglass.rl.logs.metrics import Metric
from tokenglass.rl.logs.record import Log, of_metrics
from tokenglass.rl.logs.series import series

# For curves that were counted from the replies: names that `metrics.KNOWN` has.
_COUNTED = {
    "reward": "reward",
    "length": "completions/mean_length",
    "level": "frac_reward_zero_std",
    "cut_off": "completions/clipped_ratio",
}
_ALWAYS = ("reward", "evaluation", "length", "level")
_SPIKY = ("kl", "grad_norm")  # a mean would hide what a finding points at
_DIGITS = 3


def outline(log: Log, weights: Weights, points: int, *, all_curves: bool) -> Log:
    """Without `all_curves`: the main ones, and those that a finding is marked on."""
    said = diagnosis(log, weights)
    curves = series(log, weights)
    wanted = {*_ALWAYS, *(name for finding in said.findings for name in finding.curves)}
    whole = {}
    spiky = set()
    for ours, curve in curves.known.items():
        if (all_curves or ours in wanted) and (name := curve.source or _COUNTED.get(ours)):
            whole[name] = log.metrics[name] if curve.source else curve
            spiky |= {name} if ours in _SPIKY else set()
    for part, curve in curves.parts.items():
        if all_curves or f"part:{part}" in wanted:
            whole[curve.source or f"rewards/{part}/mean"] = curve
    metrics = {name: _thinned(metric, points, highest=name in spiky) for name, metric in whole.items()}
    note = "This link holds a run's main curves and what was found in the whole log, but no replies."
    if any(len(metric.steps) > points for metric in whole.values()):
        note += " Each point is the mean of several steps, or for KL and the gradient norm their highest value."
    findings = [replace(finding, groups=np.zeros(0, dtype=int)) for finding in said.findings]
    return replace(
        of_metrics(log.name, log.format, metrics, (note,)),
        length_unit="tokens" if (length := curves.known.get("length")) and length.source else log.length_unit,
        carried=replace(said, findings=findings),
    )


def _thinned(metric: Metric, points: int, *, highest: bool) -> Metric:
    size = -(-len(metric.steps) // points)
    starts = np.arange(0, len(metric.steps), size)
    stops = np.append(starts[1:], len(metric.steps))
    with np.errstate(all="ignore"):
        if highest:
            values = np.maximum.reduceat(metric.values, starts)
        else:
            values = np.add.reduceat(metric.values, starts) / (stops - starts)
    return Metric(metric.steps[stops - 1], np.array([float(f"{value:.{_DIGITS}g}") for value in values]))
