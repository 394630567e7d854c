"""The files under assets/."""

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
def examples(tab: str) -> list[dict[str, Any]]:
    """A tab's examples. The first is its opening view."""
    return tomllib.loads(read_asset("examples.toml"))[tab]


@cache
def teaching() -> dict[str, Any]:
    """The terms that explain themselves."""
    return tomllib.loads(read_asset("teaching.toml"))
