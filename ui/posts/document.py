"""The HTML file around a post's data. It holds the page's own style and drawing code, and may load nothing."""

import html
import re
from functools import cache

from tokenglass.runtime.base.schema import Json
from tokenglass.ui.posts.columns import packed
from tokenglass.ui.server.assets import read_asset, teaching

FORMAT = "tokenglass-post"
VERSION = 1

_POLICY = (
    "default-src 'none'; script-src 'unsafe-inline' blob:; style-src 'unsafe-inline'; img-src data:; "
    "base-uri 'none'; form-action 'none'"
)
_IMPORT = re.compile(r'^((?:import .*|\}) from ")\./(\w+\.js)";$', re.MULTILINE)
_COMMENT = re.compile(r"^\s*(?://.*|/\*(?:[^*]|\*(?!/))*\*/)\n", re.MULTILINE)  # on lines of its own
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
<script>
{unpack}</script>
</body>
</html>
"""


def write(title: str, parts: list[Json], app: str | None) -> bytes:
    about = {"format": FORMAT, "version": VERSION, "title": title, "app": app, "terms": teaching()["terms"]}
    page = _PAGE.format(
        policy=_POLICY,
        title=html.escape(title or "Tokenglass"),
        post=packed(about | {"parts": parts}),
        code=_code(),
        unpack=read_asset("unpack.js"),
    )
    return page.encode(errors="replace")


@cache
def _code() -> str:
    modules: dict[str, str] = {}
    wanted = ["reader.js"]
    while wanted:
        name = wanted.pop()
        if name not in modules:
            source = read_asset(f"web/{name}")
            wanted += [other for _, other in _IMPORT.findall(source)]
            modules[name] = _IMPORT.sub(r'\1\2";', _COMMENT.sub("", source))
    return packed({"modules": modules, "style": _COMMENT.sub("", read_asset("web/style.css"))})
