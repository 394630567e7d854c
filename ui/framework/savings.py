"""Leaves out of a drawing what the browser already has. assets/web/savings.js puts it back."""

import hashlib
from collections.abc import Callable, Collection
from typing import Any

from runtime.base.schema import Json
from ui.framework.block_types import Block

_LEAST_CHARACTERS = 200
_LARGE_FIELDS = (
    "labels",
    "marks",
    "data",
    "heads",
    "sprite",
    "source",
)  # of blocks whose other fields change more often


def spared(blocks: list[Block], known: Collection[str], as_text: Callable[[Any], str]) -> list[Json]:
    """A large part becomes `{"#": its digest}`, with the part itself as `value` unless that digest is known."""

    def marked(part: Any, inner: Callable[[], Any]) -> Any:
        text = as_text(part)
        if len(text) < _LEAST_CHARACTERS:
            return part
        name = hashlib.sha256(text.encode()).hexdigest()[:12]
        return {"#": name} if name in known else {"#": name, "value": inner()}

    def whole(part: Any) -> Any:
        return marked(part, lambda: part)

    def block(given: Block) -> Json:
        fields = given.as_json()
        if "children" in fields:
            return fields | {"children": list(map(block, fields["children"]))}
        return marked(fields, lambda: fields | {name: whole(fields[name]) for name in _LARGE_FIELDS if name in fields})

    return list(map(block, blocks))
