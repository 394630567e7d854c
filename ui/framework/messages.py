"""A refusal in the page's words, with the field that it is about and the buttons that mend the matter."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from tokenglass.runtime.base.errors import Refusal
from tokenglass.runtime.base.schema import Json
from tokenglass.service.services import services
from tokenglass.ui.framework import blocks
from tokenglass.ui.framework.block_types import Block, Button, Text
from tokenglass.ui.framework.expiry import replace_button
from tokenglass.ui.framework.fields import facts_of, labelled_paths, title_of
from tokenglass.ui.framework.misplaced import advice_for
from tokenglass.ui.framework.salvage import Problem
from tokenglass.ui.framework.state import State
from tokenglass.ui.framework.tab import Tab

_EXPIRED = "This result has expired. Your input and settings are kept."


@dataclass(frozen=True)
class Notice:
    blocks: list[Block]
    field: str | None = None  # it stands beside this one, and goes when that changes


def notice(message: str, *buttons: Block, field: str | None = None) -> Notice:
    close = Button("✕", command="dismiss", style="quiet", hint="Dismiss")
    return Notice([blocks.box("notice", Text(message, "alert"), *buttons, close)], field)


def label_of(kind: type[State], path: str) -> str:
    """A control's label, less what it says in brackets or after a comma."""
    title = title_of(kind, path) or path.rpartition(".")[2].replace("_", " ").capitalize()
    return re.split(r" \(|, ", title)[0]


def sentence_for(kind: type[State], problem: Problem) -> str:
    return f"{label_of(kind, problem.path) or 'The view'}: {problem.reason}."


def about_problem(kind: type[State], problem: Problem) -> Block:
    """What stands beside a field for as long as its value is wrong."""
    sentence = sentence_for(kind, problem)
    default = facts_of(kind, problem.path).default
    if isinstance(default, str):  # text is never thrown away for the visitor
        return blocks.box("notice", Text(sentence, "alert"))
    label = f"Put it back to the default, {default:g}" if isinstance(default, int | float) else "Clear it"
    return blocks.box("notice", Text(sentence, "alert"), Button(label, assign={problem.path: default}, style="quiet"))


def in_page_words(
    kind: type[State], refusal: Refusal, renamed: Mapping[str, str] | None = None
) -> tuple[str, str | None]:
    """The sentence, and the path of the control that it is about. `renamed` is as a tab's `fields`."""
    paths = {path.rpartition(".")[2]: path for path in labelled_paths(kind)} | dict(renamed or {})
    name, index, *_ = [*refusal.path, None, None]
    path = paths.get(str(name))
    if path is None or path.startswith("bar."):
        return refusal.sentence, None
    which = f", number {index + 1}" if isinstance(index, int) and name != "messages" else ""
    return f"{label_of(kind, path)}{which}: {refusal.on_page}", path


def about_refusal(tab: Tab[Any], refusal: Refusal, action: str, args: Json) -> Notice:
    if refusal.remedy == "rerun":
        return notice(_EXPIRED, Button("Run it again", "restore"))
    if refusal.remedy == "expired":
        return _about_expiry(refusal, action, args)
    if "files" in args and refusal.remedy is None:  # a file's fault is told in the file's own names
        return notice(advice_for(action, args) or (refusal.sentence if refusal.field == "file" else refusal.message))
    sentence, path = in_page_words(tab.state, refusal, tab.fields)
    if refusal.remedy == "trim":
        path = tab.fields.get("text")
    return notice(sentence, *_remedies(tab, refusal, action, args), field=path)


def _about_expiry(refusal: Refusal, action: str, args: Json) -> Notice:
    is_media = refusal.field == "media"
    return notice(
        f"{'A picture' if is_media else 'An adapter'} that this needs has expired: the server was restarted, or it lay "
        "unused for too long.",
        Button("Go on without it", action, args, mend="drop_expired", style="primary"),
        replace_button("media" if is_media else "adapters", refusal.missing_id or ""),
    )


def _remedies(tab: Tab[Any], refusal: Refusal, action: str, args: Json) -> Iterator[Block]:
    if refusal.remedy == "spend":
        yield Button("Compute it", action, args, style="primary")
    if refusal.remedy == "again":
        yield Button("Try again", action, args, style="primary")
    if refusal.remedy in ("cpu", "spend", "again") and (free := services.catalogue.quota_free()):
        label = f"Go on with {blocks.short_name(free.spec.id)}, which costs no quota"
        yield Button(label, action, args, mend="quota_free")
    if refusal.remedy == "trim" and "trim" in tab.actions:
        yield Button("Drop the oldest turns", "trim")


def in_place_of_a_result(refusal: Refusal) -> Block:
    """Where one cause spoils several cards, the browser shows only the first of these."""
    return blocks.box("failure", _why_no_result(refusal))


def _why_no_result(refusal: Refusal) -> Block:
    if refusal.remedy == "rerun":
        return blocks.box("notice", Text(_EXPIRED), Button("Run it again", "restore"))
    if refusal.remedy == "expired":
        return blocks.warning("The adapter that this belongs to has expired.")
    return blocks.warning(refusal.sentence)
