"""Through the real `spaces` fork worker, with a stand-in scheduler."""

import re
import sys
from contextlib import contextmanager
from urllib.parse import urlencode

import pytest
from gradio_client.exceptions import AppError
from playwright.sync_api import expect

from tests.harness.browser import Visitor
from tests.harness.scheduler import Scheduler
from tests.harness.server import SMOL, ZEROGPU, Server, wait_until
from tests.helpers import call, close, flat, ids_of

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="ZeroGPU forks")

CLIENT_FACTOR = 1.5  # `spaces` applies it on some GPUs, and not here
MAIN_BUTTONS = {
    "Chat": "Send",
    "Attention": "Analyze",
    "Layers": "Read without fitting",
    "GRPO": "Sample",
    "PPO": "Sample",
}
COUNTING = {"mode": "raw", "text": "1, 2, 3, 4, 5, 6, 7,", "temperature": 0, "max_new_tokens": 2000}


@pytest.fixture(scope="module")
def space(folders):
    with (
        Scheduler(gpus=1) as scheduler,
        Server(
            [SMOL, folders["qwen3_5_moe"], folders["llama"], "unpacked"],
            config=f"reward_models = []\n[[models]]\nid = 'unpacked'\nsource = '{folders['gemma3']}'\npacked = false",
            scheduler=scheduler,
            command=[sys.executable, *ZEROGPU],  # no fork, so that `spaces` is imported before transformers
            SPACE_ID="owner/name",
        ) as server,
    ):
        server.scheduler = scheduler
        yield server


@contextmanager
def gpu_calls(space, count):
    before = space.scheduler.scheduled
    yield
    assert space.scheduler.scheduled - before == count
    wait_until(lambda: space.scheduler.released == space.scheduler.scheduled, 20)


def test_a_first_view_uses_no_gpu_and_each_tabs_button_uses_it_once(browser, space):
    with Visitor(browser, space.url) as visitor:
        with gpu_calls(space, 0):
            for title in MAIN_BUTTONS:
                assert "SmolLM2-135M-Instruct@cpu" in visitor.open(title).text()
        expect(visitor.bar.get_by_role("link", name="Duplicate")).to_be_visible()
        visitor.bar.get_by_label("Model", exact=True).select_option(index=2)
        visitor.open("Chat").fill("Message", "Hi")
        for title, label in MAIN_BUTTONS.items():
            with gpu_calls(space, 1):
                quoted = int(re.search(r"1 GPU call, about (\d+) seconds", visitor.open(title).text())[1])
                assert "llama" in visitor.press(label).text()
                assert abs(CLIENT_FACTOR * space.scheduler.durations[-1] - quoted) <= 2
            with gpu_calls(space, 0):
                if title == "Chat":
                    visitor.press("Tokens")
                visitor.panel.locator(".tg-strip > span").first.click()
                link = visitor.idle().share().replace("https://huggingface.co/spaces/owner/name", space.url)
                with Visitor(browser, link) as reader:
                    expect(reader.at(title).panel.locator(".tg-strip").first).to_be_visible()


@pytest.mark.parametrize("family", [SMOL, "qwen3_5_moe"])
def test_results_equal_those_in_process(space, folders, family):
    def both(name, count, **request):
        with gpu_calls(space, count):
            return space.call(name, model=folders.get(family, family), **request), call(name, model=family, **request)

    assert len({tuple(ids_of(reply)) for reply in both("chat", 1, text="Hello", seed=3, max_new_tokens=6)}) == 1
    there, here = both("analyze", 1, text="The kettle is on", max_new_tokens=2)
    with gpu_calls(space, 0):
        close(
            *(
                ask("attention", run_id=run["run_id"], layer=2, head=1)["rows"]
                for ask, run in ((space.call, there), (call, here))
            ),
            1e-5,
        )
        lenses = (
            ask("inspect", run_id=run["run_id"], layer=1, query=3)["lens"]
            for ask, run in ((space.call, there), (call, here))
        )
        close(*([candidate["prob"] for candidate in lens] for lens in lenses), 1e-4)
        for name, more in (("heads", {}), ("attention_layers", {}), ("append_preview", {"text": " x"})):
            assert space.call(name, run_id=there["run_id"], **more)
    with gpu_calls(space, 1):
        assert ids_of(space.call("continue", run_id=there["run_id"])) == ids_of(call("continue", run_id=here["run_id"]))
    close(*(trace["saliency"] for trace in both("trace", 1, text="Hi", backward=True)), 1e-3)
    if family != SMOL:  # which would take minutes
        close(*(lens["kl"] for lens in both("fit_lens", 1)), 1e-3)
        searches = both("find_steering", 1, positive=["Yes"], negative=["No"], max_new_tokens=4)
        close(*([trial["subject"] for trial in found["trials"]] for found in searches), 1e-3)

    there, here = both("rollouts", 1, prefix="Hi", group_size=2, max_new_tokens=4, critic_samples=2)
    close(*(flat(rollout["logp"] for rollout in group["rollouts"]) for group in (there, here)), 1e-4)
    with gpu_calls(space, 0):
        for name in ("grpo_preview", "ppo_preview"):
            close(
                *(
                    flat(ask(name, group_id=group["group_id"], rewards=[1, 0])["push"])
                    for ask, group in ((space.call, there), (call, here))
                ),
                1e-6,
            )
        assert space.call(
            "rollouts", model=folders.get(family, family), prefix="Hi", group_size=2, max_new_tokens=4, critic_samples=2
        )["cached"]


def test_a_warm_worker_keeps_nothing_from_training(space, folders):
    def probabilities(unused_stop):  # a different request each time, so that none comes from the cache
        reply = space.call(
            "chat", model=folders["llama"], text="Hi", temperature=0, max_new_tokens=5, stop=[unused_stop]
        )
        return [token["prob"] for token in reply["tokens"]]

    before, workers = probabilities("first"), space.process.children()
    group = space.call("rollouts", model=folders["llama"], prefix="Hi", group_size=2)["group_id"]
    with gpu_calls(space, 2):
        adapter = space.call("update", group_id=group, rewards=[1, 0], learning_rate=0.01)["adapter"]
        assert (
            len(
                space.call("train", model=folders["llama"], adapter=adapter, prefix="Hi", answer="e", steps=2)[
                    "history"
                ]
            )
            == 2
        )
    assert space.scheduler.durations[-1] < 60
    close(probabilities("second"), before, 1e-6)  # the second may reuse the prompt's cache
    assert space.process.children() == workers


def test_a_bad_request_schedules_nothing_and_an_error_keeps_its_message(space, folders):
    with gpu_calls(space, 0):
        for name, request in (
            ("chat", {"text": " "}),
            ("analyze", {"mode": "raw", "text": "a " * 9000}),
            ("analyze", {"text": "Hi", "ablate": [[99, 0]]}),
        ):
            with pytest.raises(AppError):
                space.call(name, **request)
    every_token = {
        "mode": "raw",
        "text": "Hi",
        "reply_ids": [token_id for token_id in range(384) if token_id != 2],
        "no_repeat_ngram_size": 1,
    }
    workers = space.process.children()
    with gpu_calls(space, 1), pytest.raises(AppError, match="leave no token"):
        space.call("chat", model=folders["llama"], banned_words=["<|im_end|>"], max_new_tokens=3, **every_token)
    assert space.process.children() == workers


def test_a_larger_job_asks_for_more_time(space):
    for length in (2, 400):
        space.call("chat", text="Hi", max_new_tokens=length, stop=["e", "a", " "])
    assert 0 < space.scheduler.durations[-2] < space.scheduler.durations[-1] <= 60


def test_a_model_that_is_not_packed_loads_inside_the_call(space):
    with gpu_calls(space, 1):
        there = space.call("analyze", model="unpacked", text="Hi")
    assert next(model for model in space.call("status")["models"] if model["id"] == "unpacked")["state"] == "idle"
    here = call("analyze", model="gemma3", text="Hi")
    lenses = space.call("inspect", run_id=there["run_id"], layer=1), call("inspect", run_id=here["run_id"], layer=1)
    close(*([candidate["prob"] for candidate in found["lens"]] for found in lenses), 1e-5)


def test_the_longest_reply_asks_for_at_most_half_a_day(space):
    space.call("chat", text="Hi", max_new_tokens=2048, stop=["e", "a", " "])
    assert 50 < CLIENT_FACTOR * space.scheduler.durations[-1] <= 60


def test_stop_releases_the_gpu_while_others_are_served(space):
    with gpu_calls(space, 1):
        job = space.new_client().submit(COUNTING, api_name="/chat")
        wait_until(job.outputs)
        job.cancel()
        assert space.call("status")["device"] == "zerogpu"
    assert len(job.outputs()[-1]["tokens"]) < 1000


def test_a_killed_worker_is_a_message_and_the_next_request_works(space):
    job = space.client.submit(COUNTING, api_name="/chat")
    wait_until(job.outputs)
    for worker in space.process.children():
        worker.kill()
    with pytest.raises(AppError, match="ran out of time, or was killed"):
        job.result()
    assert space.call("chat", text="Again", max_new_tokens=2)["tokens"]


def test_a_new_link_waits_for_a_click_and_a_spent_quota_leads_to_the_cpu(browser, space):
    query = urlencode({"tab": "attention", "mode": "raw", "text": "A text that nobody has asked for"})
    with gpu_calls(space, 0), Visitor(browser, f"{space.url}?{query}") as visitor:
        assert "uses some of your GPU quota" in visitor.at("attention").text()
        space.scheduler.quota_spent = True
        try:
            assert "quota exceeded" in visitor.press("Compute it").text()
            assert visitor.field("Text to look inside").input_value() == "A text that nobody has asked for"
            visitor.panel.get_by_role("button", name="costs no quota").click()
            expect(visitor.idle().tokens()).to_have_count(7)
        finally:
            space.scheduler.quota_spent = False


def test_a_visitor_who_stops_while_waiting_does_not_spoil_the_worker(browser, space):
    for worker in space.process.children():
        worker.kill()
    with gpu_calls(space, 1), space.scheduler.free, Visitor(browser, space.url) as visitor:
        asked = space.scheduler.asked
        visitor.at("chat").fill("Message", "Never mind").button("Send").click()
        wait_until(lambda: space.scheduler.asked > asked)
        assert visitor.press("Stop").field("Message").input_value() == "Never mind"
        space.scheduler.free.release()
        wait_until(space.process.children)
        space.scheduler.free.acquire()
    assert space.call("chat", text="After that", max_new_tokens=2)["tokens"]


def test_training_that_times_out_keeps_its_steps(browser, space):
    with gpu_calls(space, 1), Visitor(browser, space.url) as visitor:
        visitor.at("chat").bar.get_by_label("Model", exact=True).select_option(index=2)
        visitor.open("GRPO").fill("Steps", 200).button("Train").click()
        expect(visitor.bar).to_contain_text("GRPO training, step")
        space.scheduler.time_out()
        assert "ran out of time" in visitor.idle().text()
        state = visitor.state()
    request = {"model": state["bar"]["model"], "adapter": state["trained_id"], "prefix": "Hi", "answer": "e"}
    done = next(iter(state["shelf"].values()))["steps"]
    assert space.call("train", steps=1, **request)["history"][0]["step"] == done + 1


def test_a_queue_that_gives_up_leads_to_the_cpu(browser, space):
    with gpu_calls(space, 0), space.scheduler.free, Visitor(browser, space.url) as visitor:
        visitor.at("chat").fill("Message", "Is anybody there?").button("Send").click()
        expect(visitor.panel.get_by_role("status")).to_have_text("Waiting for a GPU")
        space.scheduler.queue_fails = True
        try:
            assert "No GPU was available" in visitor.idle().text()
        finally:
            space.scheduler.queue_fails = False
        assert visitor.field("Message").input_value() == "Is anybody there?"
        expect(visitor.panel.get_by_role("button", name="costs no quota")).to_be_visible()
