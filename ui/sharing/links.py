"""Share links. The state itself is in the link, so it needs nothing from the server that made it."""

import base64
import json
import re
import zlib
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal
from urllib.parse import parse_qsl, urlencode

import pydantic_core

from runtime.base.errors import Refusal
from runtime.base.schema import Json, Schema, parse
from runtime.requests import Mode, Name, Seed, characters
from runtime.services import services
from ui.framework import portable
from ui.framework.state import Index, State, labelled_dump
from ui.sharing.adoption import adopt
from ui.tabs.registry import TABS, TabName

VERSION = 1

_MOST_UNPACKED = 1_000_000
_COMPUTED_WITHOUT_ADAPTER = "The adapter could not travel in the link: these numbers are the base model's."
_SHOWN_WITHOUT_ADAPTER = "These numbers came with the link, but their adapter could not: new ones would be without it."
_DAMAGED = "This link is damaged, perhaps cut short; what could be read is shown."


class _Plain(Schema):
    tab: TabName = "chat"
    model: Name | None = None
    mode: Mode = "chat"
    text: Annotated[str, characters("raw_chars")] = ""
    layer: Index = 0
    head: Index | Literal["mean"] = 0
    query: Index = 0
    answer: Annotated[str, characters("answer_chars")] = ""
    seed: Seed = 0
    embed: bool = False


@dataclass
class Link:
    tab: str = "chat"
    state: State | None = None
    parameters: dict[str, Any] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)


def write(tab: str, state: State) -> tuple[str, list[str]]:
    """The query string, and what it cannot carry."""
    data, missing = portable.without_results(labelled_dump(state)), []
    if getattr(state, "log_id", None) and "log_id" not in data:
        missing.append("your own run or log")
    if getattr(state, "table_id", None):
        missing.append("an uploaded table")
    if portable.rename(data, "media", lambda _: None):
        missing.append("images or video")
    if portable.rename(data, "adapters", portable.configured_adapter):
        missing.append("a trained or uploaded adapter")
        data["note"] = _SHOWN_WITHOUT_ADAPTER if state.holds_its_numbers else _COMPUTED_WITHOUT_ADAPTER
        data["note_basis"] = ""
    packed = zlib.compress(json.dumps(data, separators=(",", ":")).encode(), 9)
    query = urlencode({"tab": tab, "s": f"{VERSION}.{base64.urlsafe_b64encode(packed).decode().rstrip('=')}"})
    if len(query) > services.limits.link_chars:
        missing.append(f"more than {services.limits.link_chars:,} characters (this view takes {len(query):,})")
        return urlencode({"tab": tab}), missing
    return query, missing


def read(query: str) -> Link:
    """Never fails: it opens what it can, and says what it could not."""
    link, given = Link(), dict(parse_qsl(query.removeprefix("?")))
    for name in [name for name in _Plain.model_fields if name in given]:
        try:
            link.parameters[name] = getattr(parse(_Plain, {name: given[name]}, strict=False), name)
        except Refusal as refusal:
            link.problems.append(f"The link's parameter is left out: {refusal}")
    link.tab = link.parameters.get(
        "tab", "attention" if link.parameters.keys() & {"layer", "head", "query"} else "chat"
    )
    model = link.parameters.get("model")
    if model and model not in services.catalogue.offered_ids():
        link.problems.append(f"This app does not offer the model {link.parameters.pop('model')[:80]}.")
    if "s" in given:
        try:
            data = _unpack(given["s"], link.problems)
            portable.rename(data, "media", lambda _: None)
            if portable.rename(data, "adapters", portable.configured_adapter):
                link.problems.append("This app does not offer the link's adapter, so the base model is used.")
            link.state, problems = adopt(TABS[link.tab], data)
            link.problems += problems
        except Refusal as refusal:
            link.problems.append(f"The link's state is left out. {refusal}")
    return link


def _unpack(packed: str, problems: list[str]) -> Json:
    if len(packed) > services.limits.link_chars:
        raise Refusal(f"It is oversized: {len(packed):,} characters; the limit is {services.limits.link_chars:,}.")
    match = re.match(r"(\d{1,6})\.([\w-]*)", packed, re.ASCII)
    if match is None:
        raise Refusal("The link is damaged.")
    if int(match[1]) > VERSION:
        problems.append(f"This link is from a newer Tokenglass (format {match[1]}); what could be read is shown.")
    letters = match[2][:-1] if len(match[2]) % 4 == 1 else match[2]
    unpacker = zlib.decompressobj()
    try:
        raw = unpacker.decompress(base64.urlsafe_b64decode(letters + "=="), _MOST_UNPACKED)
        if unpacker.unconsumed_tail:
            raise Refusal(f"It is oversized: it unpacks to more than the limit of {_MOST_UNPACKED:,} bytes.")
        data = pydantic_core.from_json(raw, allow_partial=True, allow_inf_nan=False)
    except (zlib.error, ValueError):
        raise Refusal("The link is damaged.") from None
    if not isinstance(data, dict):
        raise Refusal("The link is damaged.")
    if not unpacker.eof:
        problems.append(_DAMAGED)
    return data
