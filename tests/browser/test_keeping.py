"""What a visitor has made outlasts other work, expiry and odd input."""

import json
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch

from tests.helpers import Page, over_the_wire, uploaded
from tests.runtime.test_adapters import pair
from tests.runtime.test_fairness import keep, kept
from tests.runtime.test_media import encoded, shape
from tests.ui.test_links import opened, packed
from tests.ui.test_results import sampled
from tokenglass.runtime.base.errors import Refusal
from tokenglass.runtime.models import hub
from tokenglass.runtime.serving.store import Store
from tokenglass.service.services import services
from tokenglass.ui import opening
from tokenglass.ui.sharing import saved_views


def test_what_cannot_be_computed_again_is_evicted_last():
    store = Store(1, 100)
    adapter = store.put(np.zeros(100_000, np.uint8), irreplaceable=True)
    runs = [keep(store, 300, "local") for _ in range(12)]
    assert kept(store, [adapter, runs[0], runs[-1]]) == [True, False, True]


def test_uploads_cannot_crowd_out_everything_else():
    store = Store(1, 100)
    uploads = [store.put(np.zeros(100_000, np.uint8), irreplaceable=True) for _ in range(20)]
    assert kept(store, [keep(store, 500, "other"), uploads[-1]]) == [True, True]


def test_every_adapter_of_a_visit_stays_on_the_shelf():
    page = sampled().assign({"optimiser.steps": 1, "rewards.0": 1}).do("train").do("apply").do("apply")
    bar = Page("bar", shelf=page.state["shelf"], bar=page.state["bar"], open={"shelf": True})
    assert [entry["label"] for entry in bar.state["shelf"].values()] == [
        "GRPO training",
        "GRPO update",
        "GRPO update 2",
    ]
    key = next(iter(bar.state["shelf"]))
    bar.press("Reset").assign({"bar.model": "gpt2", f"shelf.{key}.label": "my first"}).press("Use")
    assert (bar.state["bar"]["model"], bar.state["bar"]["adapters"][0]["label"]) == ("llama", "my first")
    assert bar.press("Download").file["name"] == "my-first.zip"
    view = uploaded("view.json", saved_views.write("chat", Page("chat").parsed()))
    assert len(bar.do("open_view", files=[view]).state["shelf"]) == 3


def with_adapter(tab, **state):
    weights = uploaded("mine.safetensors", safetensors.torch.save(pair()))
    bar = Page("bar", alpha=1).do("upload_adapter", files=[weights]).state
    return Page(tab, bar=bar["bar"], shelf=bar["shelf"], **state)


@pytest.mark.parametrize(
    ("tab", "state", "action", "args"),
    [
        ("chat", {"draft": "Hi", "form": {"max_new_tokens": 2}}, "retry", {"turn": 0}),
        ("attention", {"form": {"text": "Hi"}}, "run", {}),
        ("attention", {"form": {"text": "Hi"}}, "ablate", {"layer": 0, "head": 0}),
        ("layers", {"form": {"text": "Hi"}}, "restore", {}),
        ("grpo", {"form": {"prefix": "Hi", "max_new_tokens": 2}}, "restore", {}),
    ],
)
def test_one_button_goes_on_without_an_expired_adapter(tab, state, action, args):
    page = with_adapter(tab, **state).do("run")
    services.store._entries.clear()
    assert "has expired" in page.act(action, **args).notice
    assert page.press("Go on without it").notice == '""'
    assert (page.state["bar"]["adapters"], "expired" in page.text()) == ([], False)


@pytest.mark.parametrize("mending", ["drop", "replace"])
def test_an_expired_picture_is_dropped_or_replaced(mending):
    picture = partial(uploaded, "a.png", encoded(shape()))
    page = Page("chat", bar={"model": "gemma3"}, draft="Look", form={"max_new_tokens": 2})
    page.do("attach", files=[picture()]).do("run")
    services.store._entries.clear()
    assert "A picture that this needs has expired" in page.assign({"draft": "More"}).act("run").notice
    if mending == "drop":
        page.press("Go on without it")
    else:
        page.do("replace_expired", files=[picture()], **page.told["blocks"][0]["children"][2]["args"]).do("run")
    assert [len(turn["media"]) for turn in page.state["turns"]] == [mending == "replace", 0]


def test_an_edit_keeps_both_texts_and_an_empty_one_is_refused():
    page = Page("chat", draft="Hi", form={"max_new_tokens": 2}).do("run").press("Edit")
    assert page.assign({"edited_reply": " "}).act("edit", turn=0).told["field"] == "edited_reply"
    page.assign({"edited_message": "Mine", "edited_reply": "Also mine"}).press("Save")
    assert [(turn["message"], turn["reply"]) for turn in page.state["turns"]] == [("Mine", "Also mine")]


def test_a_question_without_a_reply_can_be_retried():
    page = Page("chat", turns=[{"message": "Hi"}], form={"max_new_tokens": 2})
    assert page.press("Retry").state["turns"][0]["ids"]


def test_stop_does_not_wait_for_a_hub_that_hangs(offer, monkeypatch, gate):
    def hang(*_):
        gate.wait()
        raise Refusal("Too late.")

    monkeypatch.setattr(hub, "locate", hang)
    page = Page("bar", bar={"model": offer("slow", "some/model")}).act("run", stop_when=lambda _: True)
    assert (page.notice, gate.is_set()) == ('""', False)


def test_half_a_surrogate_pair_is_read_as_a_replacement_character():
    page = Page("chat", draft="a\ud83d", form={"max_new_tokens": 2}).do("run")
    assert page.state["turns"][0]["message"] == "a\ufffd"


@pytest.mark.parametrize("key", ["__proto__.x", "__proto__", "constructor", "other"])
def test_an_unknown_key_of_a_link_never_reaches_the_browser(key):
    holders = ("form", "settings", "rewards", "values", "open", "bar", "optimiser")
    state = {name: {key: 1} for name in holders} | {key: 1, "completions": "kept"}
    page = opened(f"tab=grpo&s={packed(state)}")
    assert (f'"{key}"' in json.dumps(page.state), page.state["completions"]) == (False, "kept")


def test_a_wrong_value_is_still_in_its_box_after_a_reload():
    kept = {"tab": "chat", "states": {"chat": {"draft": "kept", "form": {"seed": 10**20}}}}
    state = over_the_wire(opening.boot({"query": "", "kept": kept}))["states"]["chat"]
    assert (state["draft"], state["form"]["seed"]) == ("kept", 10**20)
    assert "form.seed" in Page("chat", **state).drawing()["problems"]


def test_a_saved_view_that_could_not_be_drawn_is_refused(limit):
    file = uploaded("view.json", saved_views.write("chat", Page("chat", draft="x" * 2_000_000).parsed()))
    limit(request_mb=2)
    with pytest.raises(Refusal, match=r"view's text is 2\.0 MB; the limit is 1\.8 MB"):
        saved_views.read(Path(file["path"]))
