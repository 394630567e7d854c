"""On ZeroGPU a long reply takes several calls. Here those run in this process."""

import pytest

from tests.helpers import Page, call, close, ids_of
from tokenglass.runtime.base.errors import Refusal
from tokenglass.runtime.base.tasks import finish
from tokenglass.runtime.models.model import Model
from tokenglass.runtime.requests import ChatRequest
from tokenglass.service import gpu
from tokenglass.service.chatting import chat
from tokenglass.service.services import services
from tokenglass.ui.framework import events

ASKED = {"text": "Hi", "seed": 3, "repetition_penalty": 1.3, "max_new_tokens": 12, "reply_ids": [50]}


@pytest.fixture
def split(monkeypatch):
    """From here on every call ends after one token, and the quota after so many calls."""

    def begin(quota, remedy="cpu"):
        jobs = []

        def run(job):
            jobs.append(job)
            if len(jobs) > quota:
                raise Refusal("ZeroGPU quota exceeded", remedy)
            return services.queue.run(gpu._execute(job))

        services.cache.forget_jobs()
        monkeypatch.setattr(Model, "on_zerogpu", True)
        monkeypatch.setattr(gpu, "longest_work_seconds", lambda _: 1e-9)
        monkeypatch.setattr(gpu, "run", run)
        return jobs

    return begin


def test_a_reply_in_many_calls_equals_one_in_a_single_call(split):
    whole = finish(chat(ChatRequest(**ASKED), beside_base=True)).record
    jobs = split(100)
    pieces = finish(chat(ChatRequest(**ASKED), beside_base=True)).record
    assert len(jobs) == 23
    for ours, expected in zip(pieces.each, whole.each, strict=True):
        assert (ours.ids, ours.reading, ours.finish_reason) == (expected.ids, expected.reading, "length")
        close([odds.prob for odds in ours.odds], [odds.prob for odds in expected.odds], 1e-5)


@pytest.mark.parametrize("remedy", ["cpu", "again"])
def test_a_reply_keeps_what_it_has_when_the_quota_ends(split, remedy):
    whole = call("chat", **ASKED)
    jobs = split(4, remedy)
    cut = call("chat", **ASKED)
    assert (ids_of(cut), cut["finish_reason"], cut["message"]) == (ids_of(whole)[:5], "quota", "ZeroGPU quota exceeded")
    jobs.clear()
    assert not call("chat", **ASKED)["cached"]
    jobs.clear()
    page = Page("chat", draft="Hi", form={"temperature": 0}).act("run")
    assert (len(page.state["turns"][0]["ids"]), "kept as far as it came" in page.notice) == (4, True)


def test_the_page_starts_each_call_as_an_event_of_its_own(split, monkeypatch):
    form = {"seed": 3, "repetition_penalty": 1.3, "max_new_tokens": 5}
    (whole,) = Page("chat", draft="Hi", form=form).do("run").state["turns"]
    jobs, begun, frames = split(100), [], events.frames
    monkeypatch.setattr(events, "frames", lambda *given: begun.append(len(jobs)) or frames(*given))
    (pieces,) = Page("chat", draft="Hi", form=form).do("run").state["turns"]
    assert (pieces["ids"], pieces["cut"], begun) == (whole["ids"], "length", [0, 1, 2, 3, 4])


def test_a_price_counts_waking_for_each_call(monkeypatch):
    model = services.catalogue.model("llama")
    assert gpu.price_of(model, 10) is None
    monkeypatch.setattr(Model, "on_zerogpu", True)
    monkeypatch.setattr(gpu, "waking_seconds", lambda _: 4)
    assert str(gpu.price_of(model, 4)) == str(gpu.price_of(model, 4, 4)) == "1 GPU call, about 12 seconds"
    assert str(gpu.price_of(model, 70, 30)) == "about 3 GPU calls, 123 seconds"
