"""A tab's whole view under its question, or one of its cards with what that needs to stand alone."""

from typing import Any

from tokenglass.ui.framework import blocks, cards
from tokenglass.ui.framework.block_types import Block, Box, Text
from tokenglass.ui.framework.state import State
from tokenglass.ui.framework.tab import Subject, Tab

_PROMPT_LETTERS = 400


def view_of(tab: Tab[Any], state: State, card: str | None = None) -> list[Block]:
    state = state.without_drafts()
    if card and isinstance(drawn := tab.card(state, card), Box):
        return _alone(tab, state, drawn)
    view = blocks.present(tab.draw(state))
    named = cards.named(view)
    if card and card not in named:  # it may be in a fold
        unfolded = state.model_copy(update={"open": state.open | dict.fromkeys(state.owners.folds, True)})
        named = cards.named(blocks.present(tab.draw(unfolded)))
    if card in named:
        return _alone(tab, state, named[card])
    subject = _subject(tab.subject(state))
    is_unknown = card and len(named) > 1
    missing = blocks.warning(f"This view has no card “{card}”, so all of it is shown.") if is_unknown else None
    return blocks.present([Text(tab.question, "question") if tab.question else None, missing, subject, *view])


def _alone(tab: Tab[Any], state: State, card: Box) -> list[Block]:
    drivers = tab.drivers(state, card.card or "")
    subject = tab.card_subjects.get(card.card or "", tab.subject)(state)
    return [blocks.box("stack alone", _subject(subject), *drivers, cards.alone(card))]


def _subject(subject: Subject | None) -> Block | None:
    if subject is None:
        return None
    prompt = Text(blocks.excerpt(subject.prompt, _PROMPT_LETTERS), "prompt") if subject.prompt else None
    return blocks.box("subject", prompt, Text(subject.maker, "maker"))
