"""Makes the file of a post, from the draft that the browser holds."""

import re
from collections.abc import Iterator
from functools import partial
from typing import Annotated

from pydantic import Field

from tokenglass.runtime.base.errors import Refusal
from tokenglass.runtime.base.schema import Json, Schema
from tokenglass.runtime.base.tasks import Progress, Task, relay, visitor
from tokenglass.runtime.requests import Name, at_most, characters
from tokenglass.service.services import services
from tokenglass.ui.framework import cards, framing
from tokenglass.ui.framework.markdown import prose
from tokenglass.ui.framework.portable import result_ids
from tokenglass.ui.framework.salvage import salvage
from tokenglass.ui.framework.tab import Download
from tokenglass.ui.posts import document
from tokenglass.ui.posts.carrying import carried
from tokenglass.ui.posts.trimming import is_waiting
from tokenglass.ui.server.visits import as_visitor
from tokenglass.ui.sharing import links
from tokenglass.ui.tabs.registry import TABS, TabName

Passage = Annotated[str, characters("message_chars")]


class PostedCard(Schema):
    tab: TabName
    state: Json
    card: Name | None = None  # else the whole view
    before: Passage = ""  # the author's text, in Markdown


class Post(Schema):
    title: str = Field("", max_length=200)
    cards: Annotated[list[PostedCard], Field(min_length=1), at_most("post_cards")]
    ending: Passage = ""
    address: links.Address | None = None  # of the app, if the cards are to link to it


def write(post: Post) -> Task[Download]:
    app = post.address and links.app_address(post.address)
    parts = []
    for index, posted in enumerate(post.cards):
        place = f"Card {index + 1} of {len(post.cards)}"
        task = as_visitor(_card(posted, app), visit=visitor.get().id, may_spend=False)
        try:
            card = yield from relay(task, partial(_in_all, place, index, len(post.cards)))
        except Refusal as refusal:
            raise Refusal(f"{place}, from {TABS[posted.tab].title}, cannot be drawn. {refusal.message}") from None
        parts += [*_passage(posted.before), {"card": card}]
    content = document.write(post.title, [*parts, *_passage(post.ending)], app)
    name = "-".join(re.findall(r"[^\W_]+", post.title.lower()))[:60] or "tokenglass"
    return Download(f"{name}.html", content)


def _in_all(place: str, index: int, count: int, progress: Progress) -> Progress:
    return Progress(f"{place}: {progress.message}", (index + (progress.fraction or 0)) / count)


def _passage(text: str) -> Iterator[Json]:
    if text.strip():
        yield {"text": prose(text, "document")}


def _card(posted: PostedCard, app: str | None) -> Task[Json]:
    tab = TABS[posted.tab]
    state = salvage(tab.state, posted.state)[0]
    state.bar.model = state.bar.model or services.catalogue.default().spec.id
    yield from tab.actions["restore"].run(state, {})  # the server may have dropped its result since it was collected
    shown = cards.named(framing.view_of(tab, state, posted.card))
    if all(is_waiting(card) for name, card in shown.items() if posted.card in (name, None)):
        raise Refusal("It has no result, or that has expired. Compute it in its tab, and add it again.")
    card = yield from services.post_queue.run(carried(tab, state, posted.card))
    if app:
        card["link"] = f"{app}?{links.write(posted.tab, state, posted.card)[0]}"
        services.cache.publish(result_ids(state))
    return card
