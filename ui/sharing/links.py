"""Share links. The state itself is in the link, so it needs nothing from the server that made it."""

import base64
import json
import os
import re
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal
from urllib.parse import parse_qsl, urlencode

import pydantic_core
from pydantic import Field

from tokenglass.rl.logs.packing import numbers_in
from tokenglass.runtime.base.errors import Refusal
from tokenglass.runtime.base.roles import Role
from tokenglass.runtime.base.schema import Json, parse
from tokenglass.runtime.requests import Mode, Name, Seed, characters
from tokenglass.service.services import services
from tokenglass.ui.framework import portable
from tokenglass.ui.framework.excerpts import Excerpt
from tokenglass.ui.framework.state import Index, State, labelled_dump
from tokenglass.ui.sharing import logs, published, saved_views
from tokenglass.ui.sharing.adoption import adopt
from tokenglass.ui.tabs.registry import TABS, TabName
from tokenglass.ui.viewer.state import LogState

VERSION = 1
TABLE = "an uploaded table"
ADAPTER = "a trained or uploaded adapter"
Address = Annotated[str, Field(pattern=r"^https?://[^?#\s]+$", max_length=500)]

_MOST_UNPACKED = 1_000_000
_MOST_ROLLOUTS = 6000  # more would not unpack within that
_OUTLINES = ((200, True), (200, False), (80, False), (30, False))  # points on a curve, and whether all curves
_LOGS = "logs"  # beside the state's own fields
_COMPUTED_WITHOUT_ADAPTER = "The adapter could not travel in the link: these numbers are the base model's."
_SHOWN_WITHOUT_ADAPTER = "These numbers came with the link, but their adapter could not: new ones would be without it."
_DAMAGED = "This link is damaged, perhaps cut short; what could be read is shown."


class _Plain(Excerpt):
    tab: TabName = "chat"
    view: Name = ""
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


def app_address(page: str, *, embed: bool = False) -> str:
    """A reader's login counts for their quota only on huggingface.co's own page, which cannot be put in a frame."""
    space = os.getenv("SPACE_ID")
    host = os.getenv("SPACE_HOST", "").partition(",")[0]
    if embed:
        return f"https://{host}/" if host else page
    return f"https://huggingface.co/spaces/{space}" if space else page


def write(tab: str, state: State, card: str | None = None, more: Json | None = None) -> tuple[str, list[str]]:
    """The query string, and what it cannot carry. Where all is too much, it holds what the card needs.

    `more` are further plain parameters.
    """
    kind = type(state)
    data = portable.without_results(kind, labelled_dump(state))
    missing = []
    if getattr(state, "table_id", None):
        missing.append(TABLE)
    if portable.rename(kind, data, Role.MEDIA, lambda _: None):
        missing.append("images or video")
    if portable.rename(kind, data, Role.ADAPTERS, portable.configured_adapter):
        missing.append(ADAPTER)
        if not isinstance(state, LogState):  # a log's numbers are its own, whatever the top bar holds
            data["note"] = _SHOWN_WITHOUT_ADAPTER if state.holds_its_numbers else _COMPUTED_WITHOUT_ADAPTER
            data["note_basis"] = ""
    place = {"tab": tab} | ({"card": card} if card else {}) | (more or {})
    most = services.limits.link_chars
    lengths = []
    for content, lost in _ever_smaller(state, data, card):
        raw = json.dumps(content, separators=(",", ":")).encode()
        packed = zlib.compress(raw, 9)
        query = urlencode(place | {"s": f"{VERSION}.{base64.urlsafe_b64encode(packed).decode().rstrip('=')}"})
        if len(query) <= most and len(raw) <= _MOST_UNPACKED:
            return query, missing + lost
        lengths.append(len(query))
    return urlencode(place), [*missing, f"more than {most:,} characters (this view takes {lengths[-1]:,})"]


def _ever_smaller(state: State, data: Json, card: str | None) -> Iterator[tuple[Json, list[str]]]:
    """Each with what it lacks."""
    own = logs.own_logs(state)
    lost = [] if card == "reward" else ["your run's prompts and replies (its curves and findings fit)"]
    if own and sum(map(numbers_in, own.values())) <= _MOST_ROLLOUTS:
        if card != "reward" and sum(log.replies.nbytes for log in own.values()) < _MOST_UNPACKED / 2:
            yield data | {_LOGS: logs.packed(own, with_texts=True)}, []
        yield data | {_LOGS: logs.packed(own, with_texts=False)}, lost
    lost = [] if card == "reward" else ["the whole of your log (its main curves and its findings fit)"]
    for points, all_curves in _OUTLINES if own else ():
        yield data | {_LOGS: logs.outlines(state, points, all_curves=all_curves)}, lost
    yield data, ["your own run or log"] if own else []
    if card:
        data = {name: value for name, value in data.items() if card in state.needed_by.get(name, (card,))}
        yield data, []
    for fields, loss in state.abridged():
        yield data | {name: value for name, value in fields.items() if name in data}, [loss] if loss else []


def read(query: str) -> Link:
    """Never fails: it opens what it can, and says what it could not."""
    link = Link()
    given = dict(parse_qsl(query.removeprefix("?")))
    for name in [name for name in _Plain.model_fields if name in given]:
        try:
            link.parameters[name] = getattr(parse(_Plain, {name: given[name]}, strict=False), name)
        except Refusal as refusal:
            link.problems.append(f"The link's parameter is left out: {refusal}")
    is_bare = not given.keys() & {"s", *_Plain.model_fields}
    selects = link.parameters.keys() & {"layer", "head", "query"}
    link.tab = link.parameters.get("tab", "start" if is_bare else "attention" if selects else "chat")
    model = link.parameters.get("model")
    if model and model not in services.catalogue.offered_ids():
        link.problems.append(f"This app does not offer the model {link.parameters.pop('model')[:80]}.")
    if "view" in link.parameters:
        try:
            link.tab, link.state, problems = saved_views.read_content(published.fetch(link.parameters["view"]))
            link.problems += problems
        except Refusal as refusal:
            link.tab = link.parameters.get("tab", "start")
            link.problems.append(f"The view cannot be opened. {refusal}")
    elif "s" in given:
        try:
            data = _unpack(given["s"], link.problems)
            carried = data.pop(_LOGS, {})
            kind = TABS[link.tab].state
            portable.rename(kind, data, Role.MEDIA, lambda _: None)
            if portable.rename(kind, data, Role.ADAPTERS, portable.configured_adapter):
                link.problems.append("This app does not offer the link's adapter, so the base model is used.")
            link.state, problems = adopt(TABS[link.tab], data)
            link.problems += problems
            logs.show(link.state, carried if isinstance(carried, dict) else {})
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
