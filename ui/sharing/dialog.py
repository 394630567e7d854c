"""The dialog in which a visitor links to, embeds or downloads a view, a card or one figure."""

import html
from collections.abc import Iterator, Mapping
from typing import Any, Literal

from pydantic import Field

from tokenglass.runtime.base.errors import Refusal
from tokenglass.runtime.base.schema import Json, parse
from tokenglass.service.services import services
from tokenglass.ui.framework import blocks, cards, excerpts, figure_numbers, framing
from tokenglass.ui.framework.block_types import Block, Button, Control, Slot, Text
from tokenglass.ui.framework.blocks import Child, caption
from tokenglass.ui.framework.events import file_reply
from tokenglass.ui.framework.excerpts import Excerpt
from tokenglass.ui.framework.portable import result_ids
from tokenglass.ui.framework.salvage import salvage
from tokenglass.ui.framework.sketching import sketched
from tokenglass.ui.framework.state import State
from tokenglass.ui.framework.tab import Download
from tokenglass.ui.sharing import links, logs, saved_views
from tokenglass.ui.tabs.registry import TABS, TabName
from tokenglass.ui.viewer.state import LogState

_WAYS = {"link": "Link", "embed": "Embed", "download": "Download"}
_WIDTHS = ((400, "for a phone, 400 pixels"), (700, "for a column, 700 pixels"), (960, "for a page, 960 pixels"))
_PUBLISHING = (
    "To publish all of it, press Saved view under Download.",
    "Upload that file to a public repository on the Hub, or put it into the app's views folder.",
    "In the address, put view=datasets/OWNER/NAME/FILE.json, or view=FILE, in place of s=….",
)
_FILES = "An interactive file is a web page for your readers. A saved view opens in Tokenglass, to go on working."
_ASLEEP = "An embed is blank while this app is off or its Space sleeps. A downloaded file is not: it needs no server."
_HEIGHT = "The height fits a column of 700 pixels. This line, once in your page, keeps it right at any width:"
_THEME = "It follows the reader's theme. For a site that is always light, add &__theme=light to the address."


class Sharing(Excerpt):
    tab: TabName
    state: Json
    address: links.Address
    way: Literal["link", "embed", "download"] = "link"
    width: int = 400  # of a downloaded picture, which the browser draws
    height: int = Field(640, ge=1, le=100_000)  # of an embed in pixels, as the browser has measured it

    def valid_state(self) -> State:
        return salvage(TABS[self.tab].state, self.state)[0]

    @property
    def file_name(self) -> str:
        return "-".join(dict.fromkeys(filter(None, ("tokenglass", self.tab, self.card, self.figure))))


def share(payload: Any) -> Json:
    request = parse(Sharing, payload)
    state = request.valid_state()
    state.bar.model = state.bar.model or services.catalogue.default().spec.id
    is_drawn = request.card or request.way == "embed"
    view = framing.view_of(TABS[request.tab], state, request.card) if is_drawn else []
    figures = cards.figures_of(view, request.card)
    if request.figure not in figures:  # the visitor has gone on to something else
        request.figure = None
    figure = figures.get(request.figure or "")
    ways = (Button(name, assign={"way": way}, style="chip", pressed=way == request.way) for way, name in _WAYS.items())
    form = [
        blocks.box("row ways-to-share", *ways, Button("Close", command="share", style="quiet")),
        _choice(figures) if figures else None,
        *(_words(figure) if request.way != "link" else ()),
        *(_downloads(request, state, figure) if request.way == "download" else _addresses(request, state, figure)),
    ]
    return {"form": blocks.present(form), "preview": sketched(excerpts.cut_from(view, request))}


def _choice(figures: Mapping[str, Block]) -> Block:
    options = [(name, figure.about.subject[:80]) for name, figure in figures.items() if figure.about]
    return Control("select", "figure", "What", options=[(None, "The whole card"), *options])


def _words(figure: Block | None) -> Iterator[Block]:
    subject = figure.about.subject if figure and figure.about else None
    yield Control("textarea", "title", "Title", placeholder=subject, maxlength=excerpts.TITLE_LETTERS)
    yield Control("textarea", "caption", "Caption", rows=2, maxlength=excerpts.CAPTION_LETTERS)


def _downloads(request: Sharing, state: State, figure: Block | None) -> Iterator[Child]:
    if figure:
        kinds = ("PNG", "SVG", "CSV") if figure_numbers.has_numbers(figure) else ("PNG", "SVG")
        buttons = (Button(kind, command="download", args={"name": request.file_name, "kind": kind}) for kind in kinds)
        yield blocks.row(*buttons, Control("select", "width", "Width", bare=True, options=_WIDTHS))
    yield blocks.row(
        Button("Interactive file", command="post", hint="Adds the whole card to a post that needs no server"),
        Button("Saved view", command="save", hint="The whole view, to open in this app again"),
    )
    yield caption(_FILES)
    if logs.own_logs(state):
        yield blocks.warning("Whoever has the file can read as much of your run as it holds.")


def _addresses(request: Sharing, state: State, figure: Block | None) -> Iterator[Child]:
    is_embed = request.way == "embed"
    query, missing = links.write(request.tab, state, request.card, request.parameters() if is_embed else {})
    if is_embed and request.card and isinstance(state, LogState):  # such a card is drawn from the log alone
        missing = [each for each in missing if each not in (links.TABLE, links.ADAPTER)]
    services.cache.publish(result_ids(state))
    address = links.app_address(request.address, embed=is_embed)
    url = f"{address}?{query}"
    subject = figure.about.subject if figure and figure.about else f"Tokenglass: {TABS[request.tab].title}"
    snippet = (
        f'<iframe src="{html.escape(url)}&amp;embed=1" title="{html.escape(request.title or subject)}" width="100%" '
        f'height="{request.height}" style="border:0" loading="lazy" allow="clipboard-write"></iframe>'
    )
    yield Text(snippet if is_embed else url, "code shared")
    yield blocks.row(Button("Copy", command="copy", style="primary"), Slot("copied"))
    if missing:
        yield blocks.warning(f"A link cannot carry {' or '.join(missing)}. A saved view can.")
        yield blocks.box("steps", *map(caption, _PUBLISHING))
    yield from map(blocks.warning, _warnings(request.tab, state))
    if is_embed:
        script = f'<script src="{html.escape(address)}tokenglass/web/embed.js" async></script>'
        yield caption(_ASLEEP)
        yield blocks.box("stack small-print", caption(_HEIGHT), Text(script, "code"), caption(_THEME))


def _warnings(tab: str, state: State) -> Iterator[str]:
    if logs.own_logs(state):
        yield "Whoever has the link can read as much of your run as it holds."
    shown = getattr(state, "shown", None)
    model = shown.model if shown and tab in ("attention", "layers") else None
    if model in services.catalogue.offered_ids() and services.catalogue.entry(model).on_zerogpu:
        yield "This run is too large to travel. Once the server has dropped it, it costs a reader GPU quota."


def save(payload: Any) -> Json:
    request = parse(Sharing, payload)
    return file_reply(Download(f"tokenglass-{request.tab}.json", saved_views.write(request.tab, request.valid_state())))


def numbers(payload: Any) -> Json:
    request = parse(Sharing, payload)
    view = framing.view_of(TABS[request.tab], request.valid_state(), request.card)
    figure = cards.figures_of(view, request.card).get(request.figure or "")
    if figure is None or not figure_numbers.has_numbers(figure):
        raise Refusal("That figure is no longer on the page.")
    return file_reply(Download(f"{request.file_name}.csv", figure_numbers.csv_of(figure).encode(errors="replace")))
