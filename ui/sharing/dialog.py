"""What the page asks when a visitor shares it."""

import html
from collections.abc import Iterator
from typing import Annotated, Any

from pydantic import Field

from tokenglass.runtime.base.schema import Json, Schema, parse
from tokenglass.service.services import services
from tokenglass.ui.framework import blocks, framing
from tokenglass.ui.framework.block_types import Button, Slot, Text
from tokenglass.ui.framework.blocks import caption
from tokenglass.ui.framework.events import file_reply
from tokenglass.ui.framework.portable import result_ids
from tokenglass.ui.framework.salvage import salvage
from tokenglass.ui.framework.state import State
from tokenglass.ui.framework.tab import Download
from tokenglass.ui.sharing import links, logs, saved_views
from tokenglass.ui.tabs.registry import TABS, TabName

_PUBLISHING = (
    "For a larger result, press Save as a file.",
    "Upload that file to a public repository on the Hub, or put it into the app's views folder.",
    "In the address, put view=datasets/OWNER/NAME/FILE.json, or view=FILE, in place of s=….",
)
_THEME = "It follows the reader's theme. For a site that is always light, add &__theme=light to the address."


class _Sharing(Schema):
    tab: TabName
    state: Json
    address: links.Address
    embed: bool = False
    card: Annotated[str, Field(pattern=r"^[a-z]{1,40}$")] | None = None
    height: int = Field(640, ge=1, le=100_000)  # in pixels, as the browser has measured it

    def valid_state(self) -> State:
        return salvage(TABS[self.tab].state, self.state)[0]


def share(payload: Any) -> Json:
    request = parse(_Sharing, payload)
    state = request.valid_state()
    state.bar.model = state.bar.model or services.catalogue.default().spec.id
    tab = TABS[request.tab]
    preview = framing.view_of(tab, state, request.card) if request.embed else None
    query, missing = links.write(request.tab, state, request.card)
    services.cache.publish(result_ids(state))
    address = links.app_address(request.address, embed=request.embed)
    url = f"{address}?{query}"
    title = "Embed this card" if request.card else "Embed this view"
    snippet = (
        f'<iframe src="{html.escape(url)}&amp;embed=1" title="Tokenglass: {tab.title}" width="100%" '
        f'height="{request.height}" style="border:0" loading="lazy" allow="clipboard-write"></iframe>'
    )
    script = f'<script src="{html.escape(address)}tokenglass/web/embed.js" async></script>'
    keeping = caption(
        "The height fits a column of 700 pixels. This line, once in your page, keeps it right at any width:"
    )
    card = blocks.card(
        title if request.embed else "Share this view",
        Text(snippet if request.embed else url, "code shared"),
        *map(blocks.warning, _warnings(request.tab, state, missing)),
        blocks.row(
            Button("Copy", command="copy", style="primary"),
            Button("Save as a file", command="save"),
            Button("Offline HTML page", command="offline"),
            Button("Close", command="share"),
            Slot("copied"),
        ),
        *([keeping, Text(script, "code"), caption(_THEME)] if request.embed else []),
        blocks.box("steps", *map(caption, _PUBLISHING)),
    )
    return {"card": [card], "preview": preview}


def _warnings(tab: str, state: State, missing: list[str]) -> Iterator[str]:
    if missing:
        yield f"A link cannot carry {' or '.join(missing)}. A saved view can: see below."
    if logs.own_logs(state):
        yield "Whoever has the link or the file can read as much of your run as it holds."
    shown = getattr(state, "shown", None)
    model = shown.model if shown and tab in ("attention", "layers") else None
    if model in services.catalogue.offered_ids() and services.catalogue.entry(model).on_zerogpu:
        yield "This run is too large to travel. Once the server has dropped it, it costs a reader GPU quota."


def save(payload: Any) -> Json:
    request = parse(_Sharing, payload)
    return file_reply(Download(f"tokenglass-{request.tab}.json", saved_views.write(request.tab, request.valid_state())))
