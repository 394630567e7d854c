"""What the viewer says of a run, computed from its log."""

from collections.abc import Sequence

import numpy as np

from tokenglass.rl.algorithms import ALGORITHMS
from tokenglass.rl.logs.digest import Digest, mean_of
from tokenglass.rl.logs.record import Log
from tokenglass.rl.logs.run_file import Evaluation, RunFile, RunStage
from tokenglass.rl.requests import TrainSetRequest
from tokenglass.rl.training.stages import settings_of
from tokenglass.runtime.base.schema import Schema
from tokenglass.ui.framework.blocks import counted, listed
from tokenglass.ui.framework.fields import title_of

_FEW_PROBLEMS = 8
_IN_THE_METHODS_NAME = ("algorithm", "objective", "kl")


def outcome(log: Log, summed: Digest) -> str:
    """The run in a sentence or two."""
    if log.run and len(log.run.comparable_evaluations) > 1:
        return _on_held_out_problems(log.run)
    scored = int((~np.isnan(summed.reward)).sum())
    if not scored:
        return "No rollout has a reward."
    unscored = len(summed.reward) - scored
    left_out = f" That leaves out {counted(unscored, 'rollout')} with no reward." if unscored else ""
    by_step = summed.step_reward[~np.isnan(summed.step_reward)]
    third = len(by_step) // 3
    if not third:
        return f"The mean reward of {counted(scored, 'rollout')} is {mean_of(summed.reward):.3g}.{left_out}"
    early = mean_of(by_step[:third])
    late = mean_of(by_step[-third:])
    sentence = f"The mean training reward was {early:.3g} in the first third of the steps, and {late:.3g} in the last."
    is_staged = log.run and len(log.run.stages) > 1
    return sentence + left_out + (" Its stages differ, so those may not be comparable." if is_staged else "")


def without_rewards(run: RunFile) -> str:
    """For a method that learns from demonstrations, pairs or a teacher."""
    held_out = _on_held_out_problems(run) if len(run.comparable_evaluations) > 1 else ""
    first_step = run.stages[-1].first_step
    losses = [step.measures["loss"] for step in run.steps if step.step >= first_step and "loss" in step.measures]
    if len(losses) < 2:
        return held_out or "There are too few steps to say anything yet."
    loss = f"The training loss was {losses[0]:.3g} at step {first_step} and {losses[-1]:.3g} at the last step."
    return f"{held_out} {loss}".strip()


def _course(values: Sequence[float]) -> str:
    first, *between, last = (f"{value:.2f}" for value in values)
    if first != last:
        return f"went from {first} to {last}"
    return f"stayed at {last}" if set(between) <= {last} else f"began and ended at {last}"


def _on_held_out_problems(run: RunFile) -> str:
    first, *_, last = run.comparable_evaluations
    count = last.scored_problems
    if not count:
        return "The reward could score none of the held-out problems."
    who = "it never trained on" if run.is_history_known else "this run did not train on"
    span = f"in {counted(last.step, 'step')}" if first.step == 0 else f"between steps {first.step} and {last.step}"
    interval = f" (95% interval {last.low:.2f} to {last.high:.2f})" if count > 1 else ""
    course = _course([each.reward for each in run.comparable_evaluations])
    sentences = [
        f"On {counted(count, 'problem')} that {who}, the reward {course}{interval} {span}.",
        "" if run.is_history_known else "What the adapter was trained on before is not known.",
        _doubt(first, last),
    ]
    if first.check is not None and last.check is not None:
        among = "" if last.checked in (None, count) else f", on the {last.checked} that it could score"
        checks = [each.check for each in run.comparable_evaluations if each.check is not None]
        sentences.append(f"The check {_course(checks)}{among}.")
    if len(run.comparable_evaluations) < len(run.evaluations):
        sentences.append("Earlier stages were measured on other problems or in another way.")
    return " ".join(filter(None, sentences))


def _doubt(first: Evaluation, last: Evaluation) -> str:
    if last.scored_problems == 1:
        return "One problem says little."
    if last.scored_problems < _FEW_PROBLEMS:
        return "So few problems say little: the true uncertainty is wider than this interval."
    if f"{last.reward:.2f}" != f"{first.reward:.2f}" and last.low <= first.high and first.low <= last.high:
        return f"That overlaps the interval at the start, {first.low:.2f} to {first.high:.2f}, so it may be chance."
    return ""


def stages(run: RunFile) -> list[str]:
    """A line for each, with what it changed. None for a run of one stage."""
    if len(run.stages) < 2:
        return []
    ends = [stage.first_step - 1 for stage in run.stages[1:]]
    ends.append(max((step.step for step in run.steps), default=0))
    lines = []
    for before, stage, end in zip([None, *run.stages], run.stages, ends, strict=False):
        steps = f"Steps {stage.first_step} to {end}" if end > stage.first_step else f"Step {stage.first_step}"
        changed = listed(_changed(before, stage)) if before else ""
        lines.append(f"{steps}: {stage.method} on {stage.problems}." + (f" Changed: {changed}." if changed else ""))
    return lines


def _changed(before: RunStage, stage: RunStage) -> list[str]:
    changed = ["the problems"] if before.problems_key != stage.problems_key else []
    for name, value in settings_of(stage.recipe).items():
        if name not in _IN_THE_METHODS_NAME and before.recipe.get(name, value) != value:
            schemas: list[type[Schema]] = [TrainSetRequest, *(each.settings_type for each in ALGORITHMS.values())]
            titles = (title_of(schema, name) for schema in schemas)
            title = next(filter(None, titles), name)
            changed.append(f"{title} {value:g}" if type(value) in (int, float) else title)
    return changed
