"""Answers an embed's address with a page of our own, which runs the same panels without Gradio's script."""

import html
import json
from collections.abc import Mapping
from string import Template

from starlette.datastructures import QueryParams
from starlette.responses import HTMLResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from tokenglass.runtime.base.schema import Json
from tokenglass.ui.server.assets import early_files, read_asset


class LightPage:
    def __init__(self, app: ASGIApp, panels: Mapping[str, Json]) -> None:
        """`panels` tell, for each tab, how assets/web/host.js reaches its functions."""
        self._app = app
        places = (
            f'<div class="tg" data-tab="{name}" data-host="{html.escape(json.dumps(host))}" hidden></div>'
            for name, host in panels.items()
        )
        self._page = Template(read_asset("light.html")).substitute(
            files=early_files("light.js"), panels="".join(places)
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        is_page = scope["type"] == "http" and scope["method"] == "GET" and scope["path"] == "/"
        is_embed = is_page and QueryParams(scope["query_string"]).get("embed") in ("1", "true")
        await (HTMLResponse(self._page) if is_embed else self._app)(scope, receive, send)
