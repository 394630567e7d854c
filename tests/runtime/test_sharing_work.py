"""Kept prefixes, shared decoding steps and appended runs give what the plain path gives."""

import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from unittest import mock

import numpy as np
import pytest

from tests import tiny
from tests.harness.server import wait_until
from tests.helpers import call, close, hook_count, ids_of
from tests.runtime.test_fairness import acting_as
from tests.runtime.test_media import asking, shape, upload
from tokenglass.runtime.attention import checking
from tokenglass.runtime.base.errors import Refusal
from tokenglass.runtime.base.tasks import Progress, finish
from tokenglass.runtime.generation import batches, turns
from tokenglass.runtime.serving.prefix_cache import Prefix, PrefixCache
from tokenglass.runtime.serving.result_cache import ResultCache
from tokenglass.runtime.serving.store import Store
from tokenglass.service.services import services
from tokenglass.service.stored import get_run
from tokenglass.ui.api import ENDPOINTS

TEXT = "The kettle is on and the cat sat on the mat."


def numbers(reply):
    return [(token["id"], token["prob"], token["entropy"]) for token in reply["tokens"]]


def afresh(name, **request):
    """As a visitor whom nothing is kept for."""
    services.cache.forget_jobs()
    try:
        with mock.patch.object(services.prefixes, "_kept", PrefixCache(services.limits)._kept):
            return call(name, **request)
    finally:
        services.cache.forget_jobs()


def vector(model):
    return [{"id": call("steering_vector", model=model, positive=["Yes"], negative=["No"], layer=1)["vector"]}]


@pytest.mark.parametrize("family", tiny.ARCHITECTURES)
def test_a_follow_up_a_retry_and_a_branch_have_their_plain_tokens(family, monkeypatch):
    asked = {"model": family, "mode": "raw", "text": TEXT, "max_new_tokens": 5, "seed": 1}
    first = call("chat", **asked | {"max_new_tokens": 1})
    later = [{"text": f"{TEXT} one two"}, {"seed": 2}, {"reply_ids": [*ids_of(first), 50]}]
    replies = [call("chat", **asked | change) for change in later]
    for change, reply in zip(later, replies, strict=True):
        close(numbers(reply), numbers(afresh("chat", **asked | change)), 1e-4)
    reused, length = [reply["usage"]["cached_tokens"] for reply in (first, *replies)], first["usage"]["prompt_tokens"]
    if family in ("llama", "gpt2", "qwen3"):
        assert reused == [0, length, length - 1, length - 1]
    if family == "gemma2":  # its sliding window cannot be cut back
        assert reused[:3] == [0, length, 0]
    monkeypatch.setattr(turns, "_CPU_TOKENS_A_TURN", 4)
    close(numbers(afresh("chat", **asked | later[2])), numbers(replies[2]), 1e-4)


def test_a_prefix_is_of_one_visitor_one_adapter_and_one_picture():
    asked = {"model": "llama", "text": TEXT, "max_new_tokens": 1}
    call("chat", **asked)
    assert acting_as("another", partial(call, "chat", **asked))["usage"]["cached_tokens"] == 0
    steer = vector("llama")
    for scale, is_reused in ((1, False), (2, False), (1, True)):
        assert bool(call("chat", **asked, steer=[steer[0] | {"scale": scale}])["usage"]["cached_tokens"]) == is_reused
    for colour in ("red", "blue"):
        seeing = {"model": "gemma3", "messages": asking([upload(shape(colour))]), "max_new_tokens": 1, "seed": 1}
        assert call("chat", **seeing)["usage"]["cached_tokens"] == 0
        seeing["assistant_prefix"] = "It is"
        close(numbers(reply := call("chat", **seeing)), numbers(afresh("chat", **seeing)), 1e-4)
        assert reply["usage"]["cached_tokens"]


def test_prefixes_stay_within_their_budget_and_go_with_their_model(limit, folders, offer, monkeypatch):
    limit(prefix_cache_mb=0.05)
    monkeypatch.setattr(services.prefixes, "_kept", PrefixCache(services.limits)._kept)
    name = offer("own", folders["llama"])
    for number in range(12):
        acting_as(str(number), partial(call, "chat", model=name, text=TEXT, max_new_tokens=2))
        assert 0 < services.prefixes.bytes_used <= 50_000
    call("unload", model=name)
    assert services.prefixes.bytes_used == 0


def test_the_cache_of_a_short_text_goes_sooner_than_that_of_a_long_one():
    now = [0]
    prefixes = PrefixCache(services.limits, clock=lambda: now[0])
    for token, length in enumerate((1600, 40)):
        prefixes.keep(Prefix("model", None, (token,) * length, None, nbytes=length))
    for now[0], lengths in ((100, [1600, 40]), (130, [1600]), (810, [])):
        acting_as("another", partial(prefixes.keep, Prefix("model", None, (7,), None, nbytes=0)))
        assert [len(prefix.ids) for prefix in prefixes.like("model", None)] == lengths
        assert prefixes.bytes_used == sum(lengths)


def test_a_visitors_oldest_cache_makes_way_whatever_its_length():
    prefixes = PrefixCache(services.limits)
    for token, length in enumerate((2000, 10, 900, 20, 700, 30, 40, 50)):
        prefixes.keep(Prefix("model", None, (token,) * length, None, nbytes=length))
    assert sorted(prefix.ids[0] for prefix in prefixes.like("model", None)) == [2, 3, 4, 5, 6, 7]


def together(requests, gate):
    """Lets all wait behind a job, so that they start at once."""

    def hold():
        yield Progress("")
        gate.wait()

    holder = services.queue.run(hold())
    next(holder)
    services.cache.forget_jobs()
    with ThreadPoolExecutor(len(requests)) as pool:
        jobs = [pool.submit(acting_as, f"v{at}", partial(call, "chat", **asked)) for at, asked in enumerate(requests)]
        wait_until(lambda: len(services.queue._waiting) == len(requests))
        gate.set()
        finish(holder)
    return jobs


@pytest.mark.parametrize("family", tiny.ARCHITECTURES)
def test_replies_that_share_steps_get_the_tokens_that_they_get_alone(family, gate, monkeypatch):
    steer = vector(family)
    settings = [
        {"text": TEXT * 2, "max_new_tokens": 3, "temperature": 0},
        {"text": "Hi", "max_new_tokens": 12, "top_k": 5},
        {"text": TEXT, "max_new_tokens": 8, "repetition_penalty": 1.5, "stop": ["e"]},
        {"text": "one two three", "max_new_tokens": 9, "temperature": 1.5},
        {"text": TEXT, "max_new_tokens": 7, "steer": steer},
        {"text": "Hello", "max_new_tokens": 5, "steer": steer},
    ]
    requests = [{"model": family, "mode": "raw", "seed": at} | each for at, each in enumerate(settings)]
    if family == "qwen3_5":  # which keeps an image's position offset on the model
        requests.insert(0, {"model": family, "messages": asking([upload(shape())]), "seed": 9, "max_new_tokens": 6})
    alone, sizes, hooks = [afresh("chat", **asked) for asked in requests], [], hook_count(family)
    step = batches.DecodingBatch.step
    monkeypatch.setattr(batches.DecodingBatch, "step", lambda batch: sizes.append(len(batch.slots)) or step(batch))
    monkeypatch.setattr(turns, "_CPU_TOKENS_A_TURN", 20)  # so that the longest joins late
    for job, expected in zip(together(requests, gate), alone, strict=True):
        close(numbers(job.result()), numbers(expected), 2e-4)
    network = services.catalogue.network(family)
    assert (max(sizes) >= 3, hook_count(family), network.decoding_batches) == (True, hooks, [])


def test_a_failed_step_is_told_to_all_who_shared_it(gate, monkeypatch):
    call("chat", text="Hi", max_new_tokens=3, temperature=0)

    def fail(*_):
        raise MemoryError

    with monkeypatch.context() as patch:
        patch.setattr(batches.DecodingBatch, "_logits", fail)
        jobs = together([{"text": "Hi", "temperature": 0}] * 2, gate)
    assert all(isinstance(job.exception(), Refusal) for job in jobs)
    assert len(call("chat", text="Hi", max_new_tokens=3, temperature=0)["tokens"]) == 3


def test_other_jobs_get_their_turn_and_stop_ends_one_reply_only(monkeypatch):
    long = {"text": "Hi", "max_new_tokens": 60, "temperature": 0, "banned_words": ["<|im_end|>"]}
    expected, steps, step = afresh("chat", **long), threading.Semaphore(0), batches.DecodingBatch.step

    def when_allowed(batch):
        steps.acquire(timeout=0.2)
        step(batch)

    monkeypatch.setattr(batches.DecodingBatch, "step", when_allowed)
    staying, leaving = (ENDPOINTS["chat"].call(long | {"stop": [name]}) for name in ("\0a", "\0b"))
    for task in (staying, leaving):
        next(progress for progress in task if progress.partial)
    assert call("trace", text="Hi", backward=True)["saliency"]
    assert len(services.queue._sharing) == 2
    leaving.close()
    steps.release(200)
    close(numbers(finish(staying)), numbers(expected), 1e-4)


def views(run_id, layers=(0, 3)):
    maps = [call("attention", run_id=run_id, layer=layer, head=1)["rows"] for layer in layers]
    looks = [call("inspect", run_id=run_id, layer=2, query=query) for query in (3, None)]
    lens = [[each["prob"] for each in look[name]] for look in looks for name in ("lens", "next", "next_before")]
    return np.concatenate([np.ravel(maps), np.ravel(lens)])


@pytest.mark.parametrize("halved", [False, True])
@pytest.mark.parametrize("family", ["llama", "gpt2", "gemma2", "qwen3_5"])
def test_an_appended_run_equals_one_that_is_read_whole(family, halved, monkeypatch):
    monkeypatch.setattr(checking, "FULL_PRECISION_TOKENS", 8 if halved else 1024)
    asked = {"model": family, "ablate": [[3, 0]]}
    first = call("analyze", **asked, mode="raw", text=TEXT * 4)["run_id"]
    before = views(first)
    second = call("continue", run_id=first, token_id=50)
    later = [
        second,
        call("continue", run_id=second["run_id"], text=" the cat"),
        call("continue", run_id=first, token_id=60),  # its room is taken
        call("continue", run_id=first, token_id=70, at=20, max_new_tokens=2),
    ]
    for run in later:
        whole = afresh("analyze", **asked, token_ids=ids_of(run))
        close(views(run["run_id"]), views(whole["run_id"]), 5e-3 if halved else 1e-4)
    assert (views(first) == before).all()
    shared = [np.shares_memory(get_run(first).normed[0], get_run(run["run_id"]).normed[0]) for run in later]
    assert shared == [family in ("llama", "gpt2")] * 2 + [False] * 2


def test_shared_memory_counts_once_and_until_its_last_holder_goes(monkeypatch):
    monkeypatch.setattr(services, "store", Store(1, 100))
    monkeypatch.setattr(services, "cache", ResultCache(services.store))
    run = call("analyze", mode="raw", text=TEXT * 20)
    alone, first = services.store.bytes_used, run["run_id"]
    for _ in range(3):
        run = call("continue", run_id=run["run_id"], token_id=50)
    assert alone < services.store.bytes_used < 2 * alone
    assert get_run(first)
    services.store.put(np.zeros(1_000_000 - alone // 2, np.uint8))
    assert len(services.store._entries) == 1
