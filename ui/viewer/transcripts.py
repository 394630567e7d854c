"""One reply as it is read: an agent's turn by turn, and token by token where the log has their numbers."""

from collections.abc import Iterator, Sequence

import numpy as np

from tokenglass.rl.conversations import ToolUse, Turn, reply_turns, uses_among
from tokenglass.rl.logs.record import Log, LoggedTokens
from tokenglass.rl.logs.tokens import is_spelled, logged_tokens
from tokenglass.rl.logs.tools import tool_counts
from tokenglass.runtime.text.tokens import Token, visible
from tokenglass.service.services import services
from tokenglass.ui.framework import blocks, controls
from tokenglass.ui.framework.block_types import Block, Button, Text
from tokenglass.ui.framework.blocks import Child, caption, counted, fold
from tokenglass.ui.framework.cards import result_card
from tokenglass.ui.viewer.state import UNFILTERED, LogState

_FIRST_LETTERS = 1500
_MOST_LETTERS = 200_000
_TURN_LETTERS = 400  # until the transcript is shown in full
_FIRST_TURNS = 12
_MOST_TURNS = 400
_MOST_TOOLS = 30
_FIRST_TOKENS = 400
_MOST_TOKENS = 8000
_DEEPEST = 4.0  # nats, at which a token has the full colour
_COLOURS = {"logprobs": "log-probability", "entropies": "entropy", "none": "nothing"}
_KEYS = {
    "logprobs": f"The more orange a token, the less likely the sampler found it, down to −{_DEEPEST:g} nats.",
    "entropies": f"The bluer a token, the less sure the model was there, up to {_DEEPEST:g} nats.",
}


def reply(state: LogState, log: Log, row: int) -> Iterator[Child]:
    turns = reply_turns(log.replies.iloc[row]) or [Turn("assistant", "")]
    uses = uses_among(turns)
    strip = _coloured(state, log, row)
    tokens = fold(f"tokens{row}", "Its tokens, coloured", state.open, lambda: strip) if strip else None
    if len(turns) > 1 and (uses or any(turn.role != "assistant" for turn in turns)):
        yield from _episode(state, turns, uses, row)
        yield tokens
        return
    if strip and (logged := _tokens(state, log, row)) and is_spelled(logged):
        yield from strip
        return
    *before, last = turns
    hidden = [*before, *([Turn(last.role, "", last.reasoning)] if last.reasoning else [])]
    if hidden:
        title = "Reasoning" if any(turn.reasoning for turn in hidden) else "Earlier turns"
        yield fold(f"reasoning{row}", title, state.open, lambda: map(whole, hidden))
    if last.content.strip():
        yield from text(state, last.content, f"rest{row}")
    if last.calls:
        yield Text(_ends(last.calls, _FIRST_LETTERS), "code")
    elif not last.content.strip():
        yield blocks.warning("The reply is empty.")
    yield tokens


def _ends(content: str, letters: int) -> str:
    """A reply's answer and a traceback's error are at the end, so both ends are shown."""
    return content if len(content) <= letters else f"{content[: letters // 2]}\n[…]\n{content[-(letters // 2) :]}"


def _toggle(state: LogState, name: str, label: str) -> Block:
    is_open = bool(state.open.get(name))
    return blocks.row(Button("Show less" if is_open else label, assign={f"open.{name}": not is_open}, style="quiet"))


def text(state: LogState, content: str, name: str) -> Iterator[Block]:
    if len(content) <= _FIRST_LETTERS:
        yield Text(content, "message")
        return
    yield Text(_ends(content, _MOST_LETTERS if state.open.get(name) else 2 * _FIRST_LETTERS // 3), "message")
    yield _toggle(state, name, f"Show all {len(content):,} characters")


def _pieces(turn: Turn, letters: int) -> Iterator[Block]:
    pieces = ((turn.reasoning, "message faint"), (turn.content, "message"), (turn.calls, "code"))
    return (Text(_ends(content, letters), style) for content, style in pieces if content)


def whole(turn: Turn) -> Block:
    return blocks.box("stack", Text(turn.role[:40], "heading"), *_pieces(turn, _MOST_LETTERS))


def _episode(state: LogState, turns: Sequence[Turn], uses: Sequence[ToolUse], row: int) -> Iterator[Child]:
    is_open = bool(state.open.get(f"turns{row}"))
    most = _MOST_TURNS if is_open else _FIRST_TURNS
    letters = max(_MOST_LETTERS // len(turns), _TURN_LETTERS) if is_open else _TURN_LETTERS
    left_out = range(most // 2, len(turns) - most // 2)
    roles = ["", *(turn.role for turn in turns)]
    numbers = np.cumsum([role == "assistant" != roles[at] for at, role in enumerate(roles[1:])]).tolist()
    counts = [
        counted(numbers[-1], "turn"),
        counted(len(uses), "call"),
        counted(sum(use.failed for use in uses), "error"),
    ]
    yield caption(" · ".join(counts if uses else counts[:1]))
    for at, turn in enumerate(turns):
        if at not in left_out:
            yield _turn(turn, numbers[at], [use for use in uses if use.result_turn == at], letters)
        elif at == left_out.start:
            failed = [use for use in uses if use.failed and use.result_turn is not None and use.result_turn in left_out]
            errors = len(failed)
            yield caption(
                f"[…] {counted(len(left_out), 'message')}" + (f", with {counted(errors, 'error')}" if errors else "")
            )
            for use in failed[:1]:
                yield blocks.warning(f"{use.name}: {_ends(use.result or '', _TURN_LETTERS)}")
    if unanswered := [use.name for use in uses if use.result is None]:
        yield caption(f"The log has no result for {blocks.listed(list(dict.fromkeys(unanswered))[:8])}.")
    is_cut = any(
        len(content) > _TURN_LETTERS for turn in turns for content in (turn.content, turn.reasoning, turn.calls)
    )
    if is_cut or len(turns) > _FIRST_TURNS:
        yield _toggle(state, f"turns{row}", "Show it in full")


def _turn(turn: Turn, number: int, answered: Sequence[ToolUse], letters: int) -> Block:
    if turn.role == "assistant":
        return blocks.box("turn", Text(f"Turn {number}", "heading"), *_pieces(turn, letters))
    if not answered:
        return blocks.box("turn heard", Text(turn.role[:40].capitalize(), "heading"), *_pieces(turn, letters))
    results = []
    for use in answered:
        results.append(Text(f"✕ Error from {use.name}" if use.failed else f"Result of {use.name}", "heading"))
        results.append(Text(_ends(use.result or "(empty)", letters), "code"))
    return blocks.box("turn heard failed" if any(use.failed for use in answered) else "turn heard", *results)


def tools(log: Log) -> Child:
    found = tool_counts(log)
    if not found.tools:
        return None
    rows: blocks.Rows = [
        [
            name,
            f"{tool.calls:,}",
            f"{tool.calls - tool.results:,}",
            f"{tool.errors:,}",
            blocks.meter(tool.errors / tool.results) if tool.results else "none",
            Button(
                f"Show {counted(len(np.unique(log.group[tool.failed_in])), 'group')}",
                assign=UNFILTERED | {"view.failing_tool": name},
                style="quiet",
                reveals="groups",
            )
            if tool.errors
            else "",
        ]
        for name, tool in list(found.tools.items())[:_MOST_TOOLS]
    ]
    sentence = (
        f"Tools were called in {np.count_nonzero(found.calls):,} of {counted(len(found.calls), 'rollout')}, "
        f"and gave an error in {np.count_nonzero(found.errors):,}."
    )
    more = f" These are the {_MOST_TOOLS} most called of {len(found.tools):,}." if len(found.tools) > len(rows) else ""
    return result_card(
        "tools",
        "Tools",
        Text(sentence, "lead"),
        blocks.table("Calls by tool", ["Tool", "Calls", "No result", "Errors", "Errors among results", ""], rows),
        caption(f"A result is an error if the log marks it so, if it begins as one, or if it holds a traceback.{more}"),
    )


def colouring(state: LogState, log: Log) -> Child:
    if log.tokens is None:
        return None
    key = _KEYS.get(state.view.colour)
    return blocks.row(controls.select(state, "view.colour", _COLOURS), caption(key) if key else None)


def _tokens(state: LogState, log: Log, row: int) -> LoggedTokens | None:
    """Where the log has only ids, the top bar's model may spell them."""
    logged = logged_tokens(log, row)
    if logged is None or is_spelled(logged):
        return logged
    return logged_tokens(log, row, services.catalogue.model(state.bar.model).vocabulary)


def _coloured(state: LogState, log: Log, row: int) -> list[Child]:
    """Empty where there is nothing to colour by."""
    measure = state.view.colour
    if measure == "none" or (logged := _tokens(state, log, row)) is None:
        return []
    count = len(logged["pieces"])
    if not count or len(logged[measure]) != count:
        return []
    name = f"rest{row}"
    shown = _MOST_TOKENS if state.open.get(name) else _FIRST_TOKENS
    tokens = [Token(0, piece, visible(piece)) for piece in logged["pieces"][:shown]]
    values = np.array(logged[measure], dtype=float)
    known = values[np.isfinite(values)]
    mean = f"Mean {_COLOURS[measure]} {known.mean():.3g} over {counted(len(known), 'token')}." if len(known) else ""
    return [
        blocks.strip(
            tokens, f"Rollout {row - log.starts[log.group[row]] + 1}", np.nan_to_num(values[:shown]) / _DEEPEST
        ),
        caption(mean + (f" The first {shown:,} of {count:,} are shown." if count > shown else "")),
        None if is_spelled(logged) else caption("The log has only ids, which the top bar's model does not spell."),
        _toggle(state, name, "Show more") if count > _FIRST_TOKENS else None,
    ]
