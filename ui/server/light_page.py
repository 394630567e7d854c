"""Answers an embed's address with a page of our own, which runs the same panels without Gradio's script."""

import hashlib
import html
import json
from collections.abc import Mapping
from string import Template

from starlette.datastructures import QueryParams
from starlette.responses import HTMLResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from tokenglass.runtime.base.schema import Json
from tokenglass.ui.server.assets import read_asset
from tokenglass.ui.server.bundling import bundle

_SCRIPT = "tokenglass/web/light.bundle.js"  # beside the modules, which find the app from their own address
_FOR_GOOD = {"Cache-Control": "max-age=31536000, immutable"}  # its address changes with its content


class LightPage:
    def __init__(self, app: ASGIApp, panels: Mapping[str, Json]) -> None:
        """`panels` tell, for each tab, how assets/web/host.js reaches its functions."""
        self._app = app
        self._script = bundle("light.js")
        version = hashlib.sha256(self._script.encode()).hexdigest()[:12]
        places = (
            f'<div class="tg" data-tab="{name}" data-host="{html.escape(json.dumps(host))}" hidden></div>'
            for name, host in panels.items()
        )
        self._page = Template(read_asset("light.html")).substitute(
            script=f"{_SCRIPT}?{version}", panels="".join(places)
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        path = scope["path"] if scope["type"] == "http" and scope["method"] == "GET" else None
        answer = self._app
        if path == "/" and QueryParams(scope["query_string"]).get("embed") in ("1", "true"):
            answer = HTMLResponse(self._page)
        elif path == f"/{_SCRIPT}":
            answer = Response(self._script, media_type="text/javascript", headers=_FOR_GOOD)
        await answer(scope, receive, send)
