"""A run's log over several stages, each with its own problems and settings."""

from collections.abc import Sequence

from tokenglass.rl.logs.run_file import Evaluation, LoggedStep, RunFile, RunStage
from tokenglass.runtime.base.schema import Json

_NOT_A_SETTING = ("steps", "evaluate_every")


def settings_of(recipe: Json) -> Json:
    """What a stage goes on with, however long it runs."""
    return {name: value for name, value in recipe.items() if name not in _NOT_A_SETTING}


def _is_the_same(earlier: RunStage, later: RunStage) -> bool:
    return earlier.problems_key == later.problems_key and settings_of(earlier.recipe) == settings_of(later.recipe)


def _name(stages: Sequence[RunStage]) -> str:
    problems = " then ".join(dict.fromkeys(stage.problems for stage in stages))
    methods = " then ".join(dict.fromkeys(stage.method for stage in stages))
    return f"{problems}, {methods}"


def begin(earlier: RunFile | None, stage: RunStage, model: str, mode: str, *, is_history_known: bool) -> RunFile:
    """The run up to the stage's first step. A later step, one that diverged, may be in `earlier` and is dropped."""
    done = stage.first_step - 1
    stages = [old for old in earlier.stages if old.first_step <= done] if earlier else []
    if stages and _is_the_same(stages[-1], stage):
        stage = stage.model_copy(update={"first_step": stages.pop().first_step})
    stages.append(stage)
    run = RunFile.model_validate(
        {
            "name": _name(stages),
            "model": model,
            "mode": mode,
            "seed": stage.recipe["seed"],
            "recipe": stage.recipe,
            "problems_key": stage.problems_key,
            "reward": {name: weight for each in stages for name, weight in each.reward.items()},
            "check": {name: weight for each in stages for name, weight in each.check.items()},
            "stages": stages,
            "is_history_known": is_history_known,
        }
    )
    if earlier:
        run.steps = [_with_the_parts_of(run, step, earlier) for step in earlier.steps if step.step <= done]
        run.evaluations = [found for found in earlier.evaluations if found.step <= done]
    return run


def extended(run: RunFile, steps: Sequence[LoggedStep], evaluations: Sequence[Evaluation], series: str) -> RunFile:
    """With what its last stage has done."""
    new_steps = [_with_the_parts_of(run, step, run.stages[-1]) for step in steps]
    new_evaluations = [found.model_copy(update={"series": series}) for found in evaluations]
    return run.model_copy(update={"steps": run.steps + new_steps, "evaluations": run.evaluations + new_evaluations})


def _with_the_parts_of(run: RunFile, step: LoggedStep, scored_by: RunFile | RunStage) -> LoggedStep:
    """A rollout has a place for each part of the whole run, which is empty where its own stage had no such part."""
    if (list(run.reward), list(run.check)) == (list(scored_by.reward), list(scored_by.check)):
        return step
    step = step.model_copy(deep=True)
    for rollout in (rollout for group in step.groups for rollout in group.rollouts):
        parts = dict(zip(scored_by.reward, rollout.parts, strict=True))
        checks = dict(zip(scored_by.check, rollout.checks, strict=True))
        rollout.parts = [parts.get(name) for name in run.reward]
        rollout.checks = [checks.get(name) for name in run.check]
    return step
