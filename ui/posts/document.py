"""The HTML file around a post's data. It holds the page's own style and drawing code, and may load nothing."""

import base64
import hashlib
import html
import json
import re

from tokenglass.runtime.base.schema import Json
from tokenglass.ui.posts.columns import packed
from tokenglass.ui.server.assets import read_asset, teaching
from tokenglass.ui.server.bundling import bundle

FORMAT = "tokenglass-post"
VERSION = 1

_POLICY = (
    "default-src 'none'; script-src {scripts}; style-src 'unsafe-inline'; img-src data:; "
    "base-uri 'none'; form-action 'none'"
)
_COMMENT = re.compile(r"^\s*(?://.*|/\*(?:[^*]|\*(?!/))*\*/)\n", re.MULTILINE)  # on lines of its own
_START = 'modules["reader.js"].show(window.tokenglassPost);\n'
_PAGE = """<!doctype html>
<html lang="en" class="tg-post">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="{policy}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="color-scheme" content="light dark">
<link rel="icon" href="data:,">
<title>{title}</title>
</head>
<body>
<noscript>This page draws its figures with JavaScript, which is switched off.</noscript>
<script type="text/plain" id="post">{post}</script>
<script type="text/plain" id="code">{code}</script>
<script>{unpack}</script>
</body>
</html>
"""


def write(title: str, parts: list[Json], app: str | None) -> bytes:
    unpack = read_asset("unpack.js")
    # A module finds the app from its own address.
    address = json.dumps(f"{(app or 'file:///').removesuffix('/')}/tokenglass/web/")
    script = _COMMENT.sub("", bundle("reader.js")).replace("import.meta.url", address) + _START
    post = {"format": FORMAT, "version": VERSION, "title": title, "app": app, "terms": teaching()["terms"]}
    page = _PAGE.format(
        policy=_POLICY.format(scripts=" ".join(map(_allowed, (unpack, script)))),
        title=html.escape(title or "Tokenglass"),
        post=packed(post | {"parts": parts}),
        code=packed({"script": script, "style": _COMMENT.sub("", read_asset("web/style.css"))}),
        unpack=unpack,
    )
    return page.encode(errors="replace")


def _allowed(script: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()}'"
