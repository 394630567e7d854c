"""The names of a circuit's sources and readers, such as `a9.h6`, `a9.h6.q` and `m3`."""

import re
from typing import Literal, NamedTuple, cast

Role = Literal["embed", "attention", "mlp", "logits"]
INLETS = ("q", "k", "v")
_NUMBER = r"(0|[1-9][0-9]{0,5})"
_BLOCK = re.compile(rf"([am]){_NUMBER}(?:\.h{_NUMBER}(?:\.([qkv]))?)?")


class Node(NamedTuple):
    role: Role
    layer: int | None = None  # None for the embedding and the logits
    head: int | None = None  # None for a block that is one node: an MLP, or attention that has no heads to tell apart
    inlet: str | None = None  # one of `INLETS`, for a head as a reader

    @property
    def name(self) -> str:
        if self.layer is None:
            return self.role
        head = "" if self.head is None else f".h{self.head}"
        inlet = f".{self.inlet}" if self.inlet else ""
        return f"{self.role[0]}{self.layer}{head}{inlet}"

    @property
    def owner(self) -> "Node":
        """The head that a reader belongs to. Any other node is its own."""
        return self._replace(inlet=None)


EMBED = Node("embed")
LOGITS = Node("logits")


def parse_node(name: str) -> Node | None:
    if name in (EMBED.name, LOGITS.name):
        return Node(cast(Role, name))
    match = _BLOCK.fullmatch(name)
    if match is None or (match[1] == "m" and match[3]):
        return None
    head = None if match[3] is None else int(match[3])
    return Node("attention" if match[1] == "a" else "mlp", int(match[2]), head, match[4])
