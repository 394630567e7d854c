"""The store and the queue: nobody takes them from everybody else."""

import base64
import io
import secrets
import threading
import zipfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from safetensors.numpy import load

from tests.harness.http_visitor import HttpVisitor
from tests.harness.server import Server, wait_until
from tests.helpers import call, refused
from tokenglass.runtime.adapters.peft_files import WEIGHTS
from tokenglass.runtime.base.errors import Refusal
from tokenglass.runtime.base.tasks import Progress, Visitor, finish, visitor
from tokenglass.runtime.serving.store import Store
from tokenglass.service.services import services
from tokenglass.ui.api import ENDPOINTS


def acting_as(name, function, address=""):
    token = visitor.set(Visitor(name, address))
    try:
        return function()
    finally:
        visitor.reset(token)


def test_the_store_is_bounded_in_age_and_use_renews_it():
    now = [0]
    store = Store(1, 100, lambda: now[0])
    used, idle = store.put("a"), store.put("b")
    now[0] = 60
    assert store.find(used, str) == "a"
    assert store.find(used, bytes) is None
    now[0] = 120
    assert (store.find(used, str), store.find(idle, str)) == ("a", None)


def test_one_visitor_cannot_push_out_the_results_of_another():
    store = Store(1, 100)
    modest = acting_as("modest", lambda: store.put(np.zeros(100_000, np.uint8)))
    greedy = [acting_as("greedy", lambda: store.put(np.zeros(300_000, np.uint8))) for _ in range(10)]
    assert store.bytes_used <= 1_000_000
    assert [store.find(key, np.ndarray) is not None for key in (modest, greedy[0], greedy[-1])] == [True, False, True]
    with pytest.raises(Refusal, match=r"2\.0 MB; the limit is 1 MB"):
        store.put(np.zeros(2_000_000, np.uint8))


def test_waiting_visitors_see_their_place_and_take_turns(gate, limit):
    limit(jobs_per_visitor=2)
    order = []

    def job(name):
        yield Progress("started")
        gate.wait()
        order.append(name)

    tasks, places = [], []
    for name in ("a1", "a2", "a3", "b1"):
        tasks.append(services.queue.run(job(name)))
        places.append(acting_as(name[0], lambda: next(tasks[-1])).message)
    assert places == ["started", *(f"Waiting for the model: you are number {place} in line" for place in (1, 2, 3))]
    with pytest.raises(Refusal, match="2 jobs waiting"):
        acting_as("a", lambda: next(services.queue.run(job("a4"))))
    gate.set()
    for task in tasks:
        finish(task)
    assert order == ["a1", "b1", "a2", "a3"]


def test_nobody_holds_the_model_for_ever(limit):
    def endless():
        while True:
            threading.Event().wait(0.01)
            yield Progress("")

    limit(job_seconds=0.05)
    with pytest.raises(Refusal, match=r"limit of 0\.05 seconds"):
        finish(services.queue.run(endless()))
    limit(job_seconds=600)
    assert call("chat", text="Hi", max_new_tokens=2)["tokens"]


def keep(store, kilobytes, name, address=""):
    return acting_as(name, partial(store.put, np.zeros(1000 * kilobytes, np.uint8)), address)


def kept(store, keys):
    return [key in store._entries for key in keys]


def test_one_large_result_takes_at_most_half_the_store_from_others():
    store = Store(1, 100)
    modest = [keep(store, 100, f"modest {number}") for number in range(7)]
    with pytest.raises(Refusal, match=r"0\.9 MB; beside other visitors' results the limit is 0\.5 MB"):
        keep(store, 900, "greedy")
    assert all(kept(store, modest))
    for _ in range(5):
        keep(store, 500, "greedy")
    assert sum(kept(store, modest)) == 5


def test_a_visitor_alone_may_fill_the_store():
    store = Store(1, 100)
    assert kept(store, [keep(store, 900, "alone") for _ in range(2)]) == [False, True]


def test_new_sessions_bring_no_more_room():
    store = Store(1, 100)
    modest = keep(store, 300, "modest", "one address")
    for number in range(50):
        keep(store, 100, f"session {number}", "another")
    assert kept(store, [modest]) == [True]


@given(st.lists(st.tuples(st.integers(1, 500), st.sampled_from("abc"), st.sampled_from("xy")), max_size=30))
def test_eviction_equals_taking_from_the_heaviest_one_at_a_time(puts):
    now = [0]
    factor, expected = Store(1, 10_000, clock=lambda: now[0]), {}
    for number, (size, name, address) in enumerate(puts):
        now[0] += 100  # so that nothing is in view
        size = 1000 * size + 2**number % 997  # so that two owners hardly ever hold the same
        newcomer = (size, name, address)

        def weight(key, newcomer=newcomer):
            _, name, address = expected[key]
            near = [entry for entry in [*expected.values(), newcomer] if entry[2] == address]
            return sum(entry[0] for entry in near), sum(entry[0] for entry in near if entry[1] == name)

        if size <= 500_000:
            while sum(entry[0] for entry in expected.values()) + size > 1_000_000:
                del expected[max(expected, key=weight)]
            expected[acting_as(name, partial(factor.put, np.zeros(size, np.uint8)), address)] = newcomer
        assert list(factor._entries) == list(expected)


@pytest.mark.parametrize("is_clicked", [True, False])
@pytest.mark.parametrize(("idle_seconds", "stays"), [(5, True), (90, False)])
def test_a_result_in_view_outlasts_idle_ones_though_its_owner_holds_an_adapter(idle_seconds, stays, is_clicked):
    now = [0]
    store = Store(1, 1000, clock=lambda: now[0])
    acting_as("trainer", partial(store.put, np.zeros(300_000, np.uint8), irreplaceable=True), "a")
    idle = [keep(store, 100, name, name) for name in "bcdef"]
    now[0] += 100
    shown = keep(store, 100, "trainer", "a")
    if is_clicked:
        now[0] += 100
        store.find(shown, np.ndarray)
    now[0] += idle_seconds
    keep(store, 200, "newcomer", "g")
    assert kept(store, [shown]) == [stays]
    assert sum(kept(store, idle)) == 5 - stays


def test_of_more_results_in_view_than_fit_the_latest_click_counts_most():
    now = [0]
    store = Store(1, 1000, clock=lambda: now[0])
    for name in "abcde":
        store.find(keep(store, 100, name, name), np.ndarray)
    acting_as("trainer", partial(store.put, np.zeros(300_000, np.uint8), irreplaceable=True), "f")
    clicked = keep(store, 110, "trainer", "f")
    now[0] += 30
    store.find(clicked, np.ndarray)
    keep(store, 200, "newcomer", "g")
    assert kept(store, [clicked]) == [True]


def test_a_log_in_view_stays_when_adapters_fill_the_protected_half():
    now = [0]
    store = Store(1, 1000, clock=lambda: now[0])
    uploads = [(100, "reader"), (200, "reader"), (150, "b"), (150, "c")]
    log, *_ = [
        acting_as(name, partial(store.put, np.zeros(1000 * size, np.uint8), irreplaceable=True), name)
        for size, name in uploads
    ]
    for name in "defg":
        keep(store, 90, name, name)
    now[0] += 100
    store.find(log, np.ndarray)
    keep(store, 400, "newcomer", "h")
    assert kept(store, [log]) == [True]


def test_a_growing_result_replaces_itself_and_nothing_else():
    store = Store(1, 100)
    other, growing = keep(store, 400, "other"), keep(store, 400, "local")
    store.put(np.zeros(550_000, np.uint8), growing)
    assert kept(store, [other, growing]) == [True, True]


def test_a_run_too_large_to_keep_is_refused_before_it_is_computed(monkeypatch):
    request, passes = {"mode": "raw", "text": "The kettle is on. " * 20}, []
    size = services.store._entries[call("analyze", **request)["run_id"]].size
    with services.catalogue.network("llama").layers[0].register_forward_hook(lambda *_: passes.append(1)):
        monkeypatch.setattr(services, "store", Store(size / 3e6, 100))
        assert "result to keep" in refused("analyze", thinking=True, **request | {"text": request["text"] + "!"})
        assert not passes
        monkeypatch.setattr(services, "store", Store(size / 1e6, 100))
        assert call("analyze", **request)["tokens"]


def test_one_address_gets_half_the_queue_and_every_other_turn(gate, limit):
    limit(waiting_jobs=6)
    order, tasks = [], []

    def job(name):
        yield Progress("started")
        gate.wait()
        order.append(name)

    def join(name):
        tasks.append(services.queue.run(job(name)))
        return acting_as(name, partial(next, tasks[-1]), name[0]).message

    for name in ("a1", "a2", "a3", "a4"):
        join(name)
    with pytest.raises(Refusal, match="Your network has 3 jobs waiting"):
        join("a5")
    assert "number 4" in join("b1")
    assert "number 5" in join("b2")
    tasks.pop(1).close()
    assert "number 4" in next(tasks[-1]).message
    gate.set()
    for task in tasks:
        finish(task)
    assert order == ["a1", "b1", "a3", "b2", "a4"]


@pytest.mark.parametrize("algorithm", ["grpo", "ppo"])
def test_training_makes_way_between_steps_and_ends_as_it_would_alone(algorithm, limit):
    request = {"prefix": "Hi", "answer": "1", "reward_rule": "number", "steps": 4, "algorithm": algorithm}
    group = call("rollouts", prefix="Hi", group_size=2, max_new_tokens=4)["group_id"]
    request["adapter"] = call("update", group_id=group, rewards=[0, 1], learning_rate=0.01)["adapter"]
    layer = services.catalogue.network("llama").layers[0]
    with layer.register_forward_hook(lambda *_: None):  # any hook leaves the tuned step, which rounds differently
        alone = call("train", **request)
    assert len({step["kl"] for step in alone["history"]}) == 4
    limit(turn_seconds=1e-6)
    events, over = [], threading.Event()

    def other():
        yield Progress("")
        events.append("other")

    def keep_asking():
        while not over.is_set():
            finish(services.queue.run(other()))

    def wait_for_company(*_):
        wait_until(services.queue.others_wait)
        events.append("training")

    with layer.register_forward_hook(wait_for_company), ThreadPoolExecutor(1) as pool:
        pool.submit(keep_asking)
        try:
            shared = finish(ENDPOINTS["train"].call(request))
        finally:
            over.set()
    assert "".join(event[0] for event in events).count("to") == 4
    assert shared["history"] == alone["history"]
    exported = (call("export_adapter", adapter=result["adapter"])["zip_base64"] for result in (shared, alone))
    assert len({weights_of(archive) for archive in exported}) == 1


def weights_of(archive):
    with zipfile.ZipFile(io.BytesIO(base64.b64decode(archive))) as files:
        return tuple(sorted((name, weight.tobytes()) for name, weight in load(files.read(WEIGHTS)).items()))


@pytest.fixture
def space():
    """A server for each test: a job that one test cancels may still be ending, with its hooks, as the next begins."""
    with Server(
        config="examples = false\n[limits]\nwaiting_jobs = 2\nshared_replies = 1", SPACE_ID="owner/name"
    ) as running:
        running.call("load")
        yield running


ENDLESS = {"mode": "raw", "text": "1, 2, 3, 4, 5,", "temperature": 0, "max_new_tokens": 2000}


def test_a_space_tells_visitors_apart_by_the_address_that_its_proxy_names(space):
    def caller(address):
        return HttpVisitor(space.url, headers={"x-forwarded-for": f"{secrets.token_hex(4)}, {address}, 10.0.0.1"})

    job = space.client.submit(ENDLESS, api_name="/chat")
    wait_until(job.outputs)
    with ExitStack() as stack:
        first, second, third = (stack.enter_context(caller(f"192.0.2.{last}")) for last in (1, 1, 2))
        frames = stack.enter_context(first.acting("chat", "run", {"draft": "One"}))
        assert any("number 1 in line" in frame for frame in frames)
        with pytest.raises(RuntimeError, match="Your network has 1 jobs"):
            second.call("chat", {"text": "Two"})
        later = stack.enter_context(third.acting("chat", "run", {"draft": "Three"}))
        assert any("number 2 in line" in frame for frame in later)
    job.cancel()


@pytest.mark.parametrize("leave", ["stop", "closed"])
def test_a_plain_call_ends_when_its_caller_leaves(space, leave):
    before = space.call("status")
    with (
        HttpVisitor(space.url) as caller,
        caller.asking("analyze", {"mode": "raw", "text": leave + " a" * 4000}) as messages,
    ):
        next(messages)
        wait_until(lambda: space.call("status")["hooks"] > before["hooks"])
        if leave == "stop":
            caller.stop()
    wait_until(lambda: space.call("status")["hooks"] == before["hooks"])
    space.call("chat", text=leave, max_new_tokens=1)
    assert space.call("status")["stored_bytes"] - before["stored_bytes"] < 1e6
