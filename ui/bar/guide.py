"""The docs, on the page."""

import re
from collections.abc import Iterator
from functools import cache
from typing import Any

from tokenglass.ui.bar.state import PAGES, BarState
from tokenglass.ui.framework import blocks
from tokenglass.ui.framework.block_types import Box, Button
from tokenglass.ui.framework.blocks import Child
from tokenglass.ui.framework.markdown import on_the_web, prose
from tokenglass.ui.server.assets import DOCS

_OWN_ADDRESS = "http://127.0.0.1:7860/?"


def _link(address: str) -> dict[str, Any] | None:
    """Another page opens in place, and a link to the local app leads to this one."""
    if (match := re.fullmatch(r"(\w+)\.md(#.*)?", address)) and match[1] in PAGES:
        return {"assign": {"page": match[1]}}
    if address.startswith(_OWN_ADDRESS):
        return {"query": address.removeprefix(_OWN_ADDRESS)}
    return on_the_web(address)


@cache
def _text(page: str) -> str:
    return (DOCS / f"{page}.md").read_text(encoding="utf-8")


def draw(state: BarState) -> Iterator[Child]:
    pages = (
        Button(title, assign={"page": name}, style="chip", pressed=name == state.page) for name, title in PAGES.items()
    )
    yield blocks.row(*pages, Button("Close", assign={"open.guide": False}))
    yield Box("reading", [prose(_text(state.page), "document", _link)], name=state.page)
