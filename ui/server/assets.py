"""The files under assets/."""

import re
import tomllib
from functools import cache
from pathlib import Path
from typing import Any

ASSETS = Path(__file__).resolve().parents[2] / "assets"
DOCS = ASSETS.parent / "docs"
SENTENCE = "Look inside a real language model, train it with rewards, and see what changed."


def read_asset(name: str) -> str:
    return (ASSETS / name).read_text(encoding="utf-8")


@cache
def early_files(module: str) -> str:
    """Links that fetch a module with all that it imports at once, where the browser would go level by level."""
    names = [module]
    for name in names:
        imported = re.findall(r'^(?:import .*|\}) from "\./([\w.]+)";$', read_asset(f"web/{name}"), re.MULTILINE)
        names += (other for other in imported if other not in names)
    links = [f'<link rel="modulepreload" href="tokenglass/web/{name}" />' for name in names]
    return "".join([*links, '<link rel="preload" as="style" href="tokenglass/web/style.css" />'])


@cache
def examples(tab: str) -> list[dict[str, Any]]:
    """A tab's examples. The first is its opening view."""
    return tomllib.loads(read_asset("examples.toml"))[tab]


@cache
def teaching() -> dict[str, Any]:
    """The terms that explain themselves."""
    return tomllib.loads(read_asset("teaching.toml"))
