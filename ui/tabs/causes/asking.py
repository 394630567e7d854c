"""From what a visitor types to a question, and what the page says of it while they type."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from tokenglass.runtime.base.errors import Refusal
from tokenglass.runtime.base.schema import parse
from tokenglass.runtime.causes import pairs
from tokenglass.runtime.causes.requests import AttributeRequest, Pair
from tokenglass.runtime.models.model import Model
from tokenglass.runtime.requests import Template
from tokenglass.ui.framework import blocks
from tokenglass.ui.framework.block_types import Block, Button, Text
from tokenglass.ui.framework.blocks import Child, caption, chip
from tokenglass.ui.framework.state import AdapterChoice, Bar
from tokenglass.ui.server.assets import examples
from tokenglass.ui.tabs import certainty
from tokenglass.ui.tabs.causes.answers import as_typed, texts_of
from tokenglass.ui.tabs.causes.state import CausesForm
from tokenglass.ui.tabs.inputs import mode_for

_COLUMNS = {"clean": "prompt", "corrupt": "second prompt", "right": "right token", "wrong": "wrong token"}
_LISTED_TOKENS = 6
_ALIGNED_TOKENS = 64
_CONTEXT_TOKENS = 2  # on each side of a difference: so few that a phone shows the first one without scrolling
TRAILING_SPACE = (
    "The prompt ends in a space, which is a token of its own. A word's token usually begins with its space, so the "
    "model now expects a number or a piece of a word."
)


def more_lines(form: CausesForm) -> list[str]:
    return [line for line in form.more.splitlines() if line.strip()]


def has_leftover_pairs(form: CausesForm) -> bool:
    """Whether the further pairs came with an example whose prompt has since been replaced."""
    forms = [CausesForm(**example["form"]) for example in examples("causes") if "form" in example]
    prompts = [other.clean for other in forms if more_lines(other) == more_lines(form)]
    return bool(more_lines(form) and prompts) and form.clean.strip() not in prompts


def _rows(form: CausesForm) -> Iterator[list[str]]:
    yield [form.clean, form.corrupt, form.right, form.wrong]
    for number, line in enumerate(more_lines(form), 1):
        cells = [cell.strip() for cell in re.split(r"[|\t]", line)]
        if len(cells) not in (3, 4):
            raise Refusal(
                f"line {number} has {len(cells)} parts. Write: prompt | second prompt | right | wrong.", field="more"
            )
        yield cells if len(cells) == 4 else [cells[0], "", *cells[1:]]


def _template(model: Model, form: CausesForm) -> Template:
    return Template(mode=mode_for(model, form.mode), thinking=form.thinking, bos=form.bos)


def question(model: Model, form: CausesForm, bar: Bar) -> AttributeRequest:
    listed = []
    for at, (clean, corrupt, right, wrong) in enumerate(_rows(form)):
        pair: dict[str, object] = {"clean": clean, "corrupt": corrupt if corrupt.strip() else None}
        for name, typed in (("right", right), ("wrong", wrong)):
            texts = texts_of(model, form, clean, typed, f"pairs[{at}].{name}")
            pair[name] = texts[0] if len(texts) == 1 else texts
        listed.append(pair)
    fields = _template(model, form).model_dump() | bar.policy() | form.model_dump(include={"ablate", "metric"})
    return parse(AttributeRequest, fields | {"model": model.id, "pairs": listed, "propose": True})


def with_answers(request: AttributeRequest, encoded: tuple[pairs.EncodedPair, ...]) -> AttributeRequest:
    """With the tokens that the model proposed, so that later questions are about the same ones. No list is proposed."""
    answered = []
    for pair, ids in zip(request.pairs, encoded, strict=True):
        named = {name: one[0] for name, one in (("right_id", ids.right), ("wrong_id", ids.wrong)) if len(one) == 1}
        answered.append(Pair.model_validate(pair.model_dump(exclude_defaults=True) | named))
    return request.model_copy(update={"pairs": answered})


@contextmanager
def in_form_words() -> Iterator[None]:
    """A refusal about a pair names the box, or the line, that the pair was typed in."""
    try:
        yield
    except Refusal as refusal:
        field, number, name, *_ = [*refusal.path, None, None, None]
        if field != "pairs":
            raise
        if number is None:  # there are too many
            raise refusal.about("more") from None
        box = str(name or "").partition("_")[0]  # `right_id` is typed as `right`
        if number:
            raise Refusal(f"line {number}, {_COLUMNS.get(box, 'pair')}: {refusal.on_page}", field="more") from None
        raise refusal.about(box or "corrupt") from None


def preview(model: Model, form: CausesForm) -> Iterator[Child]:
    """The first pair as the model will read it."""
    if not form.clean.strip():
        return
    template = _template(model, form)
    clean = pairs.encode(model, template, form.clean, "clean")
    corrupt = pairs.encode(model, template, form.corrupt, "corrupt") if form.corrupt.strip() else ()
    if corrupt:
        yield _aligned(model, clean, corrupt)
    if corrupt and len(corrupt) != len(clean):
        drop = Button(
            "Leave the second prompt out", assign={"form.corrupt": "", "patching.kind": "zero"}, style="quiet"
        )
        yield blocks.box("notice", Text(f"Second prompt: {pairs.unequal(model, clean, corrupt)}"), drop)
    if template.mode == "raw":
        yield _trailing_spaces(form)
    for name in ("right", "wrong"):
        texts = texts_of(model, form, form.clean, getattr(form, name), name)
        spelled = list(map(model.vocabulary.encode_continuation, texts))
        if len(texts) > 1:
            yield _token_set(model, name, dict(zip(texts, spelled, strict=True)))
        elif len(spelled[0]) > 1:
            yield _too_many_tokens(model, form, name, spelled[0])


def _token_set(model: Model, name: str, spelled: dict[str, pairs.Ids]) -> Block:
    longer = [blocks.excerpt(text, 20) for text, ids in spelled.items() if len(ids) != 1]
    if longer:
        which = f"{certainty.some(longer)} {'is' if len(longer) == 1 else 'are'} not"
        return blocks.warning(f"Each {name} answer must be one token of this model, and {which}.")
    labels = pairs.labels(model, [ids[0] for ids in spelled.values()])
    named = labels if len(labels) <= _LISTED_TOKENS else [*labels[: _LISTED_TOKENS - 2], "…", labels[-1]]
    return blocks.box("row choices", caption(f"{len(labels)} tokens count as {name}:"), *map(chip, named))


def _trailing_spaces(form: CausesForm) -> Child:
    prompts = {"form.clean": form.clean, "form.corrupt": form.corrupt}
    trimmed = {path: text.rstrip(" ") for path, text in prompts.items() if text.strip() and text.endswith(" ")}
    if not trimmed:
        return None
    sentence = (
        TRAILING_SPACE if "form.clean" in trimmed else "The second prompt ends in a space, and the first does not."
    )
    return blocks.box("notice", Text(sentence), Button("Remove the space", assign=trimmed, style="quiet"))


def _aligned(model: Model, clean: pairs.Ids, corrupt: pairs.Ids) -> Block:
    """Only the tokens that differ, and a few around them. A column of dots stands for each stretch between."""
    length = max(len(clean), len(corrupt))
    differing = {at for at in range(length) if clean[at : at + 1] != corrupt[at : at + 1]}
    near = {at + step for at in differing for step in range(-_CONTEXT_TOKENS, _CONTEXT_TOKENS + 1)}
    shown = set([at for at in range(length) if at in near or not differing][:_ALIGNED_TOKENS])
    columns = [at for at in range(length) if at in shown or at == 0 or at - 1 in shown]
    rows: blocks.Rows = []
    for ids, shade in ((clean, 0.6), (corrupt, -0.6)):
        labels = dict(enumerate(token.label for token in model.vocabulary.spell(ids[: columns[-1] + 1])))
        rows.append([chip(labels.get(at, ""), shade * (at in differing)) if at in shown else "…" for at in columns])
    return blocks.table("Both prompts, token by token", [str(at) if at in shown else "" for at in columns], rows)


def _too_many_tokens(model: Model, form: CausesForm, name: str, ids: pairs.Ids) -> Block:
    first = next((token for token in ids if model.vocabulary.decode((token,)).strip()), ids[0])
    label = pairs.labels(model, [first])[0]
    # A space that is a token of its own comes first, and so belongs to the prompts.
    spaced = {f"form.{field}": f"{text} " for field in ("clean", "corrupt") if (text := getattr(form, field))}
    taken = {f"form.{name}": as_typed(model, form, first)} | (spaced if first != ids[0] else {})
    return blocks.box(
        "notice",
        Text(f"The {name} token is {len(ids)} tokens:"),
        *(chip(label, 0.3) for label in pairs.labels(model, ids[:8])),
        caption("Only the next one can be measured."),
        Button(f"Use “{label}”", assign=taken, style="quiet"),
    )


def about_a_token(
    model: Model,
    ids: list[int],
    token_id: int,
    adapters: list[AdapterChoice],
    *,
    wrong_id: int | None = None,
    second: Sequence[int] = (),
    ablated: Sequence[tuple[int, int]] = (),
) -> dict[str, object]:
    """The fields with which the tab opens on the question why `token_id` follows these exact tokens.

    The top bar follows, as the prompt is in this model's template. With a `second` prompt, `wrong_id` is its answer.
    """
    form = CausesForm(clean=model.vocabulary.decode(tuple(ids)), bos=False, ablate=[list(head) for head in ablated])
    form.right = as_typed(model, form, token_id)
    bar = Bar(model=model.id, adapters=adapters)
    pair: dict[str, object] = {"token_ids": ids, "right_id": token_id, "wrong_id": wrong_id}
    if second and wrong_id is not None:
        form.corrupt = pair["corrupt"] = model.vocabulary.decode(tuple(second))
        form.wrong = as_typed(model, form, wrong_id)
    kind = "denoise" if second else "zero"
    shown = bar.policy() | {"bos": False, "pairs": [pair], "ablate": form.ablate, "propose": True}
    cleared = dict.fromkeys(("attribution", "detail_id", "swept", "checked", "tested", "part", "spot"))
    cleared |= dict.fromkeys(("found", "recording", "edge_test", "size", "node"))
    return cleared | {
        "bar": bar.model_dump(),
        "form": form.model_dump(),
        "origin": {"form": form.model_dump(), "bar": bar.model_dump()},
        "shown": shown,
        "unavailable": "",
        "circuit": [],
        "chosen": [],
        "patching.kind": kind,
        "circuit_kind": "zero",
        "note": "",
        "note_basis": "",
    }
