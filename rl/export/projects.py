"""A run on a set as a project for TRL or verl. A visitor's text goes into its data and settings, never its code."""

import io
import json
import re
import zipfile
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Literal

from tokenglass.rl.algorithms import ALGORITHMS
from tokenglass.rl.export import reward_files, trl_project, verl_project
from tokenglass.rl.export.plan import Files, Plan, Written
from tokenglass.rl.export.trainer_configs import no_tools
from tokenglass.rl.problems import material
from tokenglass.rl.problems.sets import ProblemSet
from tokenglass.rl.requests import TrainSetRequest
from tokenglass.rl.rewards import parts
from tokenglass.rl.settings import MethodSettings, Settings
from tokenglass.rl.training.evaluation import require_scores
from tokenglass.runtime.base.errors import Refusal
from tokenglass.runtime.models.model import Model

Library = Literal["trl", "verl"]


@dataclass(frozen=True)
class Target:
    title: str
    algorithms: Collection[str]
    write: Callable[[Plan], Written]
    needs_chat: bool = False


TARGETS: dict[Library, Target] = {
    "trl": Target("TRL", trl_project.TRAINERS, trl_project.write),
    "verl": Target("verl", verl_project.ALGORITHMS, verl_project.write, needs_chat=True),
}

_README = """# {title}

Exported from Tokenglass: {trained:,} problems to train on and {held:,} held out, the reward in `reward.py` and
`rewards/`, and the same LoRA. It starts from the base model.

{gaps}{instructions}

Drop the folder `output` on Tokenglass's Logs tab, or follow it with `tokenglass --logs output`.
"""


def obstacle(library: Library, algorithm: str, *, is_chat: bool, has_tools: bool) -> Refusal | None:
    """Why there is no such project."""
    if has_tools:
        return no_tools()
    target = TARGETS[library]
    method = ALGORITHMS[algorithm].title
    if algorithm not in target.algorithms:
        other = next((each for each in TARGETS.values() if algorithm in each.algorithms), None)
        if other is None:
            return Refusal("no trainer has a counterpart to export this algorithm to.", field="algorithm")
        reason = f"the {target.title} project cannot train with {method}. For that, choose {other.title}."
        return Refusal(reason, field="library")
    if target.needs_chat and not is_chat:
        reason = f"the {target.title} project puts every prompt through the chat template, so it cannot train on"
        advice = " For that, choose TRL." if algorithm in TARGETS["trl"].algorithms else ""
        return Refusal(f"{reason} raw text or with a prefix.{advice}", field="library")
    return None


def project(
    model: Model,
    problems: ProblemSet,
    request: TrainSetRequest,
    settings: MethodSettings,
    library: Library,
    teacher: Model | None = None,
) -> bytes:
    """A zip."""
    plan = Plan(model, problems, request, settings, teacher)
    if refusal := obstacle(library, request.algorithm, is_chat=plan.is_chat, has_tools=bool(request.tools)):
        raise refusal
    parts.check(settings.parts)
    parts.check(request.check, "check")
    material.require(problems, plan.algorithm.needs)
    if plan.algorithm.needs == "reward":
        require_scores([item.answer for item in problems.items], settings.parts)
    if not plan.splits["train"]:
        raise Refusal("every problem that it could train on is held out. Hold out fewer.", field="held_out")
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED) as packed:
        for name, content in _files(plan, TARGETS[library]).items():
            packed.writestr(name, content)
    return archive.getvalue()


def _files(plan: Plan, target: Target) -> Files:
    written = target.write(plan)
    functions = reward_files.own_functions(plan.all_parts)
    requirements = [*written.requirements, "google-re2"]
    named = {re.split(r"[\[<=>]", line)[0] for line in requirements}
    requirements += sorted({name for function in functions for name in function.requirements} - named)
    method = plan.settings.formula.title if isinstance(plan.settings, Settings) else plan.algorithm.title
    readme = _README.format(
        title=f"{method} with {target.title}",
        trained=len(plan.splits["train"]),
        held=len(plan.splits["held_out"]),
        gaps="".join(f"**Before you start.** {function.gap}\n\n" for function in functions if function.gap),
        instructions=written.instructions,
    )
    return {
        "README.md": readme,
        "requirements.txt": "".join(f"{line}\n" for line in requirements),
        "settings.json": json.dumps(plan.reward_settings() | written.settings, indent=2, ensure_ascii=False) + "\n",
        **written.files,
        **reward_files.rule_files(),
        **{function.path: function.source for function in functions},
    }
