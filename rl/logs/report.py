"""A run's diagnosis as Markdown, for a colleague or a terminal."""

import re
from collections.abc import Iterator

import numpy as np

from tokenglass.rl.conversations import tool_uses, written
from tokenglass.rl.logs.diagnosis import diagnosis
from tokenglass.rl.logs.digest import Weights, digest, mean_of
from tokenglass.rl.logs.formats import format_named
from tokenglass.rl.logs.metrics import KNOWN
from tokenglass.rl.logs.record import Log
from tokenglass.rl.logs.series import Curve, series
from tokenglass.rl.logs.statements import Finding
from tokenglass.rl.logs.tools import tool_counts

_BARS = "▁▂▃▄▅▆▇█"
_MOST_BARS = 24
_MOST_PARTS = 12
_MOST_TOOLS = 5
_QUOTED_CHARACTERS = 240
# An underscore within a word is no emphasis, and trainers' settings are full of them.
_MARKUP = re.compile(r"[\\`*\[\]<|~$]|&(?=#?\w+;)|(?<![^\W_])_|_(?![^\W_])")
_UNPRINTABLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")  # a terminal would obey some of them


def markdown(log: Log, weights: Weights = None) -> str:
    return "\n\n".join(_paragraphs(log, weights)) + "\n"


def _paragraphs(log: Log, weights: Weights) -> Iterator[str]:
    said = diagnosis(log, weights)
    yield f"# Report on {_plain(log.name)}"
    yield _extent(log, weights)
    yield f"**{_plain(said.verdict.headline.rstrip('.'))}.** {_plain(said.verdict.sentence)}"
    yield "## Findings"
    if not said.findings:
        yield "None, among what could be checked."
    for finding in said.findings:
        yield from _finding(log, finding, weights)
    if table := _curves(log, weights):
        yield "## Curves"
        yield table
    if said.fine:
        yield "## Checked, and fine"
        yield _listed(said.fine)
    if said.unchecked:
        yield "## Not checked"
        yield _listed(said.unchecked)
    if said.remarks or log.notes:
        yield "## Notes"
        yield _listed([*said.remarks, *log.notes])


def _extent(log: Log, weights: Weights) -> str:
    steps = np.unique(np.concatenate([log.steps, *(metric.steps for metric in log.metrics.values())]))
    facts = [f"Read as {format_named(log.format).title}"]
    if len(steps) > 1:
        facts.append(f"steps {steps[0]:,} to {steps[-1]:,}")
    if log.has_rollouts:
        facts.append(f"replies: {len(log.length):,}; groups: {len(log.sizes):,}")
    else:
        facts.append("curves alone")
    if weights:
        terms = (f"{weight:g} × {name}" for name, weight in zip(log.parts, weights, strict=True))
        facts.append(f"the reward is taken as {' + '.join(terms)}")
    return _plain("; ".join(facts) + ".")


def _finding(log: Log, finding: Finding, weights: Weights) -> Iterator[str]:
    yield f"### {_plain(finding.kind)}"
    yield _plain(finding.message)
    yield f"*Try:* {_plain(finding.advice)}"
    if finding.kind == "tool_errors" and log.has_texts and log.has_rollouts:
        yield from _tool_errors(log)
    elif log.has_texts and len(finding.groups):
        group = int(finding.groups[-1])
        row = log.rows(group)[0]
        text = written(log.replies.iloc[row])
        reward = _figure(digest(log, weights).reward[row])
        yield f"The first reply of one such group, at step {log.group_step[group]:,}, with the reward {reward}:"
        yield _quoted(text[:_QUOTED_CHARACTERS] + "…" * (len(text) > _QUOTED_CHARACTERS))


def _tool_errors(log: Log) -> Iterator[str]:
    failing = [(name, tool) for name, tool in tool_counts(log).tools.items() if tool.errors]
    for name, tool in sorted(failing, key=lambda named: -named[1].errors)[:_MOST_TOOLS]:
        uses = tool_uses(log.replies.iloc[int(tool.failed_in[0])])
        error = next((use.result for use in uses if use.failed and use.name == name), None) or ""
        yield f"{_plain(name)}: an error in {tool.errors:,} of its results, out of {tool.results:,}. The first:"
        yield _quoted(error[:_QUOTED_CHARACTERS] + "…" * (len(error) > _QUOTED_CHARACTERS))


def _curves(log: Log, weights: Weights) -> str:
    found = series(log, weights)
    titled = {KNOWN[ours].title: found.known[ours] for ours in KNOWN if ours in found.known}
    titled |= {f"Part: {name}": curve for name, curve in list(found.parts.items())[:_MOST_PARTS]}
    rows = [_row(title, curve) for title, curve in titled.items()]
    header = ["| Curve | From | First tenth | Last tenth | Course |", "|---|---|--:|--:|---|"]
    return "\n".join(header + rows) if rows else ""


def _row(title: str, curve: Curve) -> str:
    tenth = max(1, len(curve.values) // 10)
    ends = (_figure(mean_of(values)) for values in (curve.values[:tenth], curve.values[-tenth:]))
    cells = [_plain(title), _plain(curve.source or "the replies"), *ends, _sparkline(curve.values)]
    return f"| {' | '.join(cells)} |"


def _sparkline(values: np.ndarray) -> str:
    """From the lowest to the highest of the stretches' means. A cross is a stretch with NaN or infinity."""
    with np.errstate(all="ignore"):
        means = np.array([stretch.mean() for stretch in np.array_split(values, min(len(values), _MOST_BARS))])
    finite = means[np.isfinite(means)]
    if not len(finite):
        return "×" * len(means)
    is_level = np.isclose(finite.min(), finite.max(), rtol=1e-9, atol=0)
    heights = np.zeros(len(means)) if is_level else (means - finite.min()) / np.ptp(finite)
    bars = (_BARS[round(height * 7)] if np.isfinite(mean) else "×" for mean, height in zip(means, heights, strict=True))
    return "".join(bars)


def _figure(value: float) -> str:
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e7 else f"{value:.3g}"


def _listed(sentences: list[str]) -> str:
    return "\n".join(f"- {_plain(sentence)}" for sentence in sentences)


def _plain(text: str) -> str:
    """A log's names and a model's words stay text, wherever the report is pasted."""
    line = _MARKUP.sub(r"\\\g<0>", " ".join(_UNPRINTABLE.sub("\ufffd", text).split()))
    return re.sub(r"^(\d*)([#>+=-]|[.)](?= ))", r"\1\\\2", line)


def _quoted(text: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    printable = _UNPRINTABLE.sub("\ufffd", text)
    return f"{fence}text\n{printable}\n{fence}"
