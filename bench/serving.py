"""Going on with a long text, and several visitors at once."""

import statistics
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from typing import Any

from bench.measure import Row, call, going_on, prose, prose_ids, timed
from tokenglass.runtime.base.limits import MEGABYTE
from tokenglass.runtime.base.tasks import Visitor, visitor
from tokenglass.service.services import services
from tokenglass.ui.api import ENDPOINTS

_TOKENS = 1600
_VISITORS = 8
_NEW_TOKENS = 64
_REPEATS = 3
_ENDLESS = {"mode": "raw", "text": "1, 2, 3, 4, 5,", "temperature": 0, "max_new_tokens": 2048}


def _follow_up() -> Row:
    messages = [{"role": "user", "content": prose(_TOKENS - 30)}]
    asked = {"temperature": 0, "max_new_tokens": 8}
    times = []
    for _ in range(_REPEATS):
        first, reply = timed(partial(call, "chat", messages=messages, **asked))
        more = [*messages, {"role": "assistant", "content": reply["text"]}, {"role": "user", "content": "Why?"}]
        second, answer = timed(partial(going_on, "chat", messages=more, **asked))
        times.append((first, second))
    first, second = map(statistics.median, zip(*times, strict=True))
    is_same = answer["text"] == call("chat", messages=more, **asked)["text"]
    measured = f"{second:.2f} s, {first / second:.1f}×; {'the same' if is_same else 'other'} tokens"
    what = f"A follow-up of 8 tokens in a {_TOKENS:,}-token chat"
    return Row(what, measured, f"{first:.2f} s for the first turn", "5×", is_same and first >= 5 * second)


def _append() -> Row:
    times = []
    for _ in range(_REPEATS):
        before = services.store.bytes_used
        whole, run = timed(partial(call, "analyze", token_ids=prose_ids(_TOKENS)))
        kept = services.store.bytes_used
        times.append((whole, timed(partial(going_on, "continue", run_id=run["run_id"]))[0]))
    whole, added = map(statistics.median, zip(*times, strict=True))
    measured = f"{added:.2f} s, {whole / added:.1f}×; {(services.store.bytes_used - kept) / MEGABYTE:.1f} MB more"
    baseline = f"{whole:.2f} s and {(kept - before) / MEGABYTE:.0f} MB for the run"
    return Row(f"Append one token to a {_TOKENS:,}-token run", measured, baseline, "5×", whole >= 5 * added)


def _story(number: int) -> tuple[float, int]:
    """When its first token came, and how many there were."""
    visitor.set(Visitor(f"visitor {number}", f"address {number}"))
    request = {"text": f"Tell me a long story about {number + 2} sailors.", "seed": number}
    request |= {"max_new_tokens": _NEW_TOKENS, "banned_words": ["<|im_end|>"]}
    task = ENDPOINTS["chat"].call(request)
    first, *_ = [time.perf_counter() for progress in task if progress.partial]
    return first, _NEW_TOKENS


def at_once(count: int) -> tuple[float, float]:
    """The seconds until the last reply has begun, and the tokens a second of all together."""
    call("status")
    began = time.perf_counter()
    with ThreadPoolExecutor(count) as pool:
        firsts, tokens = zip(*pool.map(_story, range(count)), strict=True)
    return max(firsts) - began, sum(tokens) / (time.perf_counter() - began)


def _crowd() -> Iterator[Row]:
    rounds = [(at_once(1)[1], *at_once(_VISITORS)) for _ in range(_REPEATS)]
    alone, start, together = map(statistics.median, zip(*rounds, strict=True))
    reply = _NEW_TOKENS / alone
    measured = f"{start:.2f} s, {start / reply:.2f} replies' time"
    yield Row(
        "Eight chats at once: the last starts after", measured, f"{reply:.2f} s for one", "1.5", start <= 1.5 * reply
    )
    measured = f"{together:.0f} tokens/s, {together / alone:.1f}×"
    yield Row(
        "Eight chats at once, together", measured, f"{alone:.1f} tokens/s for one", "2.5×", together >= 2.5 * alone
    )


def _until_it_starts(name: str, request: dict[str, Any]) -> float:
    began = time.perf_counter()
    with closing(ENDPOINTS[name].call(request)) as task:
        next(progress for progress in task if progress.message.startswith(("Reading", "Recording")))
    return time.perf_counter() - began


def _behind_a_long_reply() -> Row:
    with closing(ENDPOINTS["chat"].call(_ENDLESS)) as long:
        next(progress for progress in long if progress.partial)
        wait = max(_until_it_starts(name, {"text": f"Hello {at}"}) for at in range(3) for name in ("chat", "analyze"))
    return Row(
        "The longest wait of six short requests behind a 2,048-token reply", f"{wait:.2f} s", "", "1 s", wait <= 1
    )


def run() -> Iterator[Row]:
    call("chat", text="Hi", max_new_tokens=4)
    yield _follow_up()
    yield from _crowd()
    yield _behind_a_long_reply()
    yield _append()
