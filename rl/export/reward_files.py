"""The code of a project's reward: our rules, and the owner's functions as far as the owner shares them."""

import ast
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from importlib import metadata
from pathlib import Path

from tokenglass.rl.export.plan import Files
from tokenglass.rl.rewards import functions, rules
from tokenglass.rl.rewards.parts import Part
from tokenglass.runtime.base.config import in_force
from tokenglass.runtime.base.functions import OwnersFunction


@dataclass(frozen=True)
class Packed:
    """One of the owner's functions, as a project holds it."""

    path: str
    source: str | bytes
    requirements: Sequence[str] = ()
    gap: str | None = None  # what the visitor must add before the project starts


def template(name: str) -> str:
    return (Path(__file__).with_name("templates") / name).read_text(encoding="utf-8")


def rule_files() -> Files:
    files: Files = {"reward.py": template("reward.py"), "rewards/__init__.py": ""}
    for name in rules.PORTABLE:
        source = Path(rules.__file__).with_name(f"{name}.py").read_text(encoding="utf-8")
        files[f"rewards/{name}.py"] = source.replace("from tokenglass.rl.rewards", "from rewards")
    return files


def own_functions(listed: Sequence[Part]) -> list[Packed]:
    used = (functions.offered(part.function) for part in listed if part.rule == "python")
    return [_packed(function) for function in {function.name: function for function in used}.values()]


def gaps(listed: Sequence[Part]) -> list[str]:
    return [packed.gap for packed in own_functions(listed) if packed.gap]


def _packed(function: OwnersFunction) -> Packed:
    name = function.name
    path = f"functions/{name}.py"
    file = function.file
    if not (file and file.is_file() and in_force().share_source):
        why = "this app's owner does not share its source" if file and file.is_file() else "it has no file to copy"
        gap = (
            f"The project lacks the reward function {name}, since {why}. "
            f"It stops at once until you put a function of that name into {path}."
        )
        return Packed(path, template("missing_function.py"), gap=gap)
    source = file.read_bytes()
    imported = sorted(_imported_by(source) - sys.stdlib_module_names)
    # The owner shared the named file. Those beside it may hold anything, such as keys.
    lacking = [module for module in imported if _is_beside(file, module) or module not in _distributions()]
    requirements = [_distributions()[module][0] for module in imported if module not in lacking]
    if not lacking:
        return Packed(path, source, requirements)
    gap = (
        f"The reward function {name} imports {', '.join(lacking)}, which the project lacks. "
        f"Put {'it' if len(lacking) == 1 else 'them'} into the folder functions."
    )
    return Packed(path, source, requirements, gap)


def _imported_by(source: bytes) -> set[str]:
    modules: list[str] = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            modules += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and node.module:
            modules.append(node.module)
    return {module.partition(".")[0] for module in modules}


def _is_beside(file: Path, module: str) -> bool:
    return file.with_name(f"{module}.py").is_file() or (file.with_name(module) / "__init__.py").is_file()


@cache
def _distributions() -> Mapping[str, list[str]]:
    """By the names of their modules. This app is in no registry, so a project cannot require it."""
    return {module: names for module, names in metadata.packages_distributions().items() if module != "tokenglass"}
