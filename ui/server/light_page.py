"""Answers an embed's address with a page of our own, which runs the same panels without Gradio's script."""

import html
import json
from collections.abc import Mapping
from string import Template

from starlette.datastructures import QueryParams
from starlette.responses import HTMLResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from tokenglass.runtime.base.schema import Json
from tokenglass.ui.server import bundling
from tokenglass.ui.server.assets import read_asset


class LightPage:
    def __init__(self, app: ASGIApp, panels: Mapping[str, Json]) -> None:
        """`panels` tell, for each tab, how assets/web/host.js reaches its functions."""
        self._app = app
        places = (
            f'<div class="tg" data-tab="{name}" data-host="{html.escape(json.dumps(host))}" hidden></div>'
            for name, host in panels.items()
        )
        self._page = Template(read_asset("light.html")).substitute(
            script=bundling.address("light.js"), panels="".join(places)
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        path = scope["path"] if scope["type"] == "http" and scope["method"] == "GET" else None
        answer = self._app
        if path == "/" and QueryParams(scope["query_string"]).get("embed") in ("1", "true"):
            answer = HTMLResponse(self._page)
        await answer(scope, receive, send)
