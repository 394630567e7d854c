"""Keeps the prompt that made each reply, when the turns before it are edited or dropped.

A turn names the exchanges that it was written after, so that each text is kept only once.
"""

from tokenglass.ui.tabs.chat.state import Exchange, Turn


def written_after(turns: list[Turn]) -> list[Exchange] | None:
    """The exchanges that the last of these turns followed when it was written, or None if they were not kept."""
    *earlier, turn = turns
    if turn.written_after is None:
        return None if turn.outdated else [*earlier]
    known = {exchange.key: exchange for holder in turns for exchange in (*holder.former, holder)}
    return [known[key] for key in turn.written_after] if known.keys() >= set(turn.written_after) else None


def context_of(turns: list[Turn]) -> list[Exchange]:
    """As `written_after`, and else the turns as they stand."""
    kept = written_after(turns)
    return [*turns[:-1]] if kept is None else kept


def with_one_replaced(turns: list[Turn], index: int, typed: Turn) -> list[Turn]:
    later = [turn.model_copy(update={"outdated": True}) for turn in _pinned(turns)[index + 1 :]]
    return without_unused([*turns[:index], _holding(typed, [turns[index]]), *later])


def without_the_oldest(turns: list[Turn], count: int) -> list[Turn]:
    if count in (0, len(turns)):
        return turns[count:]
    first, *later = _pinned(turns)[count:]
    return without_unused([_holding(first, turns[:count]), *later])


def without_unused(turns: list[Turn]) -> list[Turn]:
    """Text that the visitor has removed stays, and goes into links, only while a reply rests on it."""
    named = {key for turn in turns for key in turn.written_after or ()}
    return [turn.model_copy(update={"former": [old for old in turn.former if old.key in named]}) for turn in turns]


def _pinned(turns: list[Turn]) -> list[Turn]:
    keys = [turn.key for turn in turns]
    return [
        turn.model_copy(update={"written_after": keys[:index]})
        if turn.ids and turn.written_after is None and not turn.outdated
        else turn
        for index, turn in enumerate(turns)
    ]


def _holding(holder: Turn, gone: list[Turn]) -> Turn:
    former = [Exchange(message=turn.message, media=turn.media, reply=turn.reply) for turn in gone]
    former += [old for turn in (*gone, holder) for old in turn.former]
    return holder.model_copy(update={"former": former})
