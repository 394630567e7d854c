"""What the page asks when a visitor shares it."""

import html
import os
from typing import Annotated, Any

from pydantic import Field

from runtime.base.schema import Json, Schema, parse
from runtime.services import services
from ui.framework import blocks
from ui.framework.block_types import Button, Slot, Text
from ui.framework.events import file_reply
from ui.framework.portable import result_ids
from ui.framework.salvage import salvage
from ui.framework.state import State
from ui.framework.tab import Download
from ui.sharing import links, saved_views
from ui.tabs.registry import TABS, TabName

_NEVER_TRAVELS = "This tab's training curves and its measured update travel neither in a link nor in a file."


class _Sharing(Schema):
    tab: TabName
    state: Json
    address: Annotated[str, Field(pattern=r"^https?://[^?#\s]+$", max_length=500)]
    embed: bool = False

    def valid_state(self) -> State:
        return salvage(TABS[self.tab].state, self.state)[0]


def _address(request: _Sharing) -> str:
    """A reader's login counts for their quota only on huggingface.co's own page, which cannot be put in a frame."""
    space, host = os.getenv("SPACE_ID"), os.getenv("SPACE_HOST", "").partition(",")[0]
    if request.embed:
        return f"https://{host}/" if host else request.address
    return f"https://huggingface.co/spaces/{space}" if space else request.address


def share(payload: Any) -> Json:
    request = parse(_Sharing, payload)
    state = request.valid_state()
    state.bar.model = state.bar.model or services.catalogue.default().spec.id
    query, missing = links.write(request.tab, state)
    services.cache.publish(result_ids(state.model_dump()))
    url = f"{_address(request)}?{query}"
    snippet = (
        f'<iframe src="{html.escape(url)}&amp;embed=1" title="Tokenglass" width="100%" height="640" '
        'style="border:0" loading="lazy" allow="clipboard-write"></iframe>'
    )
    shared = snippet if request.embed else url
    warning = (
        f"A link cannot carry {' or '.join(missing)}. Save the view as a file, and open it under Models and adapters."
    )
    has_trained = any(getattr(state, name, None) for name in ("trained_id", "update_id"))
    card = blocks.card(
        "Embed this view" if request.embed else "Share this view",
        Text(shared, "code shared"),
        blocks.warning(warning) if missing else None,
        blocks.warning(_NEVER_TRAVELS) if has_trained else None,
        blocks.row(
            Button("Copy", command="copy"),
            Button("Save as a file", command="save"),
            Button("Offline HTML page", command="offline"),
            Button("Close", command="share"),
            Slot("copied"),
        ),
    )
    return {"card": [card]}


def save(payload: Any) -> Json:
    request = parse(_Sharing, payload)
    return file_reply(Download(f"tokenglass-{request.tab}.json", saved_views.write(request.tab, request.valid_state())))
