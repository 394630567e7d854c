"""Joins a module of assets/web and all that it imports into one script, which is one request in place of fifty.

It knows only the forms that those modules use: named imports without a circle, and `export` before a declaration.
"""

import hashlib
import re
from functools import cache
from graphlib import TopologicalSorter

from starlette.responses import Response
from starlette.routing import Route

from tokenglass.ui.server.assets import read_asset

_IMPORT = re.compile(r'^import (\{[^}]*\}) from "\./([\w.]+)";$', re.MULTILINE)
_EXPORT = re.compile(r"^export ((?:async )?(?:function\*?|class|const) (\w+))", re.MULTILINE)
_FOR_GOOD = {"Cache-Control": "max-age=31536000, immutable"}  # its address changes with its content


def route(entry: str) -> Route:
    script = bundle(entry)
    return Route(f"/{_path(entry)}", lambda _: Response(script, media_type="text/javascript", headers=_FOR_GOOD))


def address(entry: str) -> str:
    return f"{_path(entry)}?{hashlib.sha256(bundle(entry).encode()).hexdigest()[:12]}"


def _path(entry: str) -> str:
    """Beside the modules, which find the app from their own address."""
    return f"tokenglass/web/{entry.removesuffix('.js')}.bundle.js"


def _modules_of(entry: str) -> list[str]:
    """Each stands after those that it imports."""
    imports: dict[str, list[str]] = {}
    wanted = [entry]
    while wanted:
        name = wanted.pop()
        imports[name] = [other for _, other in _IMPORT.findall(read_asset(f"web/{name}"))]
        wanted += (other for other in imports[name] if other not in imports)
    return list(TopologicalSorter(imports).static_order())


@cache
def bundle(entry: str) -> str:
    return "export const modules = {};\n" + "".join(map(_enclosed, _modules_of(entry)))


def _enclosed(name: str) -> str:
    source = read_asset(f"web/{name}")
    exported = ", ".join(declared for _, declared in _EXPORT.findall(source))
    body = _IMPORT.sub(r'const \1 = modules["\2"];', _EXPORT.sub(r"\1", source))
    return f'modules["{name}"] = (() => {{\n{body}return {{ {exported} }};\n}})();\n'
