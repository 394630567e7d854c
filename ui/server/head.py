"""Rewrites the head of Gradio's page: our own preview for shared links, and our files fetched beside Gradio's."""

import html
import os
import re
from functools import cache

from starlette.datastructures import URL, MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from tokenglass.ui.server import bundling
from tokenglass.ui.server.assets import SENTENCE

_GRADIOS_PREVIEW = re.compile(r'<meta\s+(?:property="og:|name="twitter:)[^>]*>')


class OwnHead:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or scope["method"] != "GET" or scope["path"] != "/":
            return await self._app(scope, receive, send)
        held: list[Message] = []

        async def hold(message: Message) -> None:
            held.append(message)

        await self._app(scope, receive, hold)
        start = held[0]
        body = b"".join(message.get("body", b"") for message in held[1:])
        headers = MutableHeaders(scope=start)
        if headers.get("content-type", "").startswith("text/html") and "content-encoding" not in headers:
            body = _GRADIOS_PREVIEW.sub("", body.decode()).encode()
            body = body.replace(b"<style>", f"{_preview(scope)}{_early_files()}<style>".encode(), 1)
            headers["content-length"] = str(len(body))
        await send(start)
        return await send({"type": "http.response.body", "body": body})


def _preview(scope: Scope) -> str:
    host = os.getenv("SPACE_HOST", "").partition(",")[0]
    address = f"https://{host}/" if host else str(URL(scope=scope).replace(query=""))
    facts = {"title": "Tokenglass", "description": SENTENCE, "image": f"{address}tokenglass/web/preview.png"}
    tags = [("property", f"og:{name}", text) for name, text in (facts | {"type": "website"}).items()]
    tags += [("name", f"twitter:{name}", text) for name, text in (facts | {"card": "summary_large_image"}).items()]
    tags.append(("name", "description", SENTENCE))
    return "".join(f'<meta {kind}="{name}" content="{html.escape(text)}" />' for kind, name, text in tags)


@cache
def _early_files() -> str:
    script = f'<link rel="modulepreload" href="{bundling.address("page.js")}" />'
    return script + '<link rel="preload" as="style" href="tokenglass/web/style.css" />'
