"""A reply token by token."""

import math

import numpy as np

from tokenglass.runtime.generation.chat import Reply
from tokenglass.service.services import services
from tokenglass.ui.framework import blocks
from tokenglass.ui.framework.block_types import About, Block, Button
from tokenglass.ui.framework.blocks import caption, chip, counted, listed, percent, quoted

_SURE = 0.9
_NAMED = 3
_ENDINGS = {
    "stop": "finished",
    "length": "cut off by the length limit",
    "quota": "cut off: ZeroGPU gave no further call",
    None: "unfinished",
}


def usage(reply: Reply, cached: bool) -> str:
    thinking = f" ({reply.reading.reasoning_tokens:,} reasoning)" if reply.reading.reasoning_tokens else ""
    parts = [
        blocks.short_name(reply.model),
        f"{len(reply.prompt):,} + {len(reply.ids):,} tokens{thinking}",
        f"{reply.cached_tokens:,} not read again" if reply.cached_tokens and not cached else "",
        f"{reply.tokens_per_second:.1f} tokens/s",
        f"first token in {reply.first_token_seconds:.2f} s",
        "" if reply.seed is None else f"seed {reply.seed}",
        "ended by a stop string" if reply.reading.stopped else _ENDINGS[reply.finish_reason],
        "from the cache" if cached else "",
    ]
    return " · ".join(filter(None, parts))


def how_sure(reply: Reply) -> str:
    """Over the tokens that the model wrote itself. Empty if there are none."""
    reading = reply.reading
    is_own = reading.trained or (True,) * len(reading.tokens)
    written = [(token, odds) for token, odds, own in zip(reading.tokens, reply.odds, is_own, strict=False) if own]
    if not written:
        return ""
    token, least = min(written, key=lambda pair: pair[1].prob)
    if len(written) == 1:
        return f"This reply is one token, {quoted(token)}, which the model gave {percent(least.prob)}."
    sure = sum(odds.prob >= _SURE for _, odds in written)
    if sure == len(written):
        return f"The model was at least {_SURE:.0%} sure of each of these {sure} tokens."
    equals = [quoted(each) for each, odds in written if percent(odds.prob) == percent(least.prob)]
    named = equals if len(equals) <= _NAMED else [*equals[: _NAMED - 1], f"{len(equals) - _NAMED + 1} others"]
    return (
        f"The model was at least {_SURE:.0%} sure of {sure or 'none'} of these {len(written)} tokens. "
        f"It was least sure of {listed(named)}, at {percent(least.prob)}."
    )


def what_branching_drops(later_tokens: int, later_turns: int) -> str:
    dropped = [
        f"the {counted(later_tokens, 'token')} after it" if later_tokens else "",
        counted(later_turns, "later turn") if later_turns else "",
    ]
    drops = f", and drops {listed([*filter(None, dropped)])}" if any(dropped) else ""
    return f"“Go on from here” puts the chosen token in this one's place{drops}."


def token_view(reply: Reply, turn: int, later_turns: int, position: int | None, colour: str) -> list[Block]:
    tokens = reply.reading.tokens
    odds = reply.odds[: len(tokens)]
    if colour == "entropy":
        shades = blocks.scaled(np.array([token_odds.entropy for token_odds in odds]))
        key = "The blue is darker where the model's choice was more open (its entropy)."
    else:
        shades = np.array([token_odds.prob - 1 for token_odds in odds])
        key = "The orange is darker where the token was less likely."
    numbers = {name: np.array([getattr(token_odds, name) for token_odds in odds]) for name in ("prob", "entropy")}
    is_own = (reply.reading.trained or (True,) * len(tokens))[: len(tokens)]
    marks = ["" if own else "masked" for own in is_own]
    shades = np.where(is_own, shades, 0)
    about = About(
        "tokens",
        "How sure the model was of each token of its reply",
        "The model's own probabilities as it wrote, before any temperature or filter.",
        key,
    )
    strip = blocks.strip(
        tokens, "Reply tokens", shades, field="position", selected=position, marks=marks, numbers=numbers, about=about
    )
    about_tokens = "A token is a word or a piece of one, and · stands for a space."
    whole: list[Block] = [blocks.takeaway(how_sure(reply)), strip, caption(f"{key} {about_tokens}")]
    if position is None or position >= len(tokens):
        return [*whole, caption("Click a token to see what else could have stood there.")]
    if not is_own[position]:
        return [*whole, caption(f"{quoted(tokens[position])} is a tool's or the template's: the model only read it.")]
    vocabulary = services.catalogue.model(reply.model).vocabulary
    chosen = odds[position]
    place = {"turn": turn, "position": position}
    rows: blocks.Rows = [
        [
            chip(vocabulary.candidate(token_id, prob).token.label),
            blocks.meter(prob),
            Button("Go on from here", "branch", args=place | {"token_id": token_id}, style="quiet"),
        ]
        for token_id, prob in chosen.alternatives
    ]
    return [
        *whole,
        blocks.table("Alternatives", [f"In the place of {quoted(tokens[position])}", "Probability", ""], rows),
        caption(
            f"The model gave {quoted(tokens[position])} {percent(chosen.prob)}, before any temperature or filter. "
            f"Its choice was as open as one between {math.exp(chosen.entropy):.1f} equally likely tokens (an entropy "
            f"of {chosen.entropy:.2f} nats). " + what_branching_drops(len(tokens) - position - 1, later_turns)
        ),
        blocks.row(Button("Why this token?", "why_this_token", {"turn": turn}, style="quiet")),
    ]
