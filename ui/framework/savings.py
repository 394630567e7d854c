"""Leaves out of a drawing what the browser already has. assets/web/savings.js puts it back."""

import hashlib
from collections.abc import Callable, Collection
from typing import Any

from tokenglass.runtime.base.schema import Json
from tokenglass.ui.framework.block_types import Block

_LEAST_CHARACTERS = 200
_LARGE_FIELDS = (
    "labels",
    "marks",
    "data",
    "heads",
    "sprite",
    "source",
)  # of blocks whose other fields change more often


def without_known_parts(blocks: list[Block], known: Collection[str], as_text: Callable[[Any], str]) -> list[Json]:
    """A large part becomes `{"#": its digest}`, with the part itself as `value` unless that digest is known."""

    def marked(part: Any, sent: Any) -> tuple[Any, Any]:
        """What stands for it in a digest, and what is sent."""
        text = as_text(part)
        if len(text) < _LEAST_CHARACTERS:
            return part, sent
        name = hashlib.sha256(text.encode()).hexdigest()[:12]
        return name, {"#": name} if name in known else {"#": name, "value": sent}

    def block(given: Block) -> Json:
        fields = given.as_json()
        if "children" in fields:
            return fields | {"children": list(map(block, fields["children"]))}
        brief = dict(fields)
        for name in fields.keys() & _LARGE_FIELDS:
            brief[name], fields[name] = marked(fields[name], fields[name])
        return marked(brief, fields)[1]

    return list(map(block, blocks))
