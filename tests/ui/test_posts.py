"""An interactive file shows what the app would, within its limits, and says what it lacks."""

import base64
import json
import re
from contextlib import closing

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.helpers import SAMPLES, Page, objects, over_the_wire
from tests.posts import data_of, rows_of, views_of
from tests.ui.test_links import opened
from tokenglass.runtime.base.tasks import Progress
from tokenglass.runtime.models.model import Model
from tokenglass.runtime.models.network import Network
from tokenglass.service.services import services
from tokenglass.ui.framework import cards, events, framing
from tokenglass.ui.posts.columns import Columns, packed
from tokenglass.ui.posts.trimming import without_invitations
from tokenglass.ui.tabs.registry import TABS

APP = "https://app.example/"


def posted(page, card, **more):
    return {"tab": page.tab.name, "state": page.state, "card": card} | more


def written(*posted_cards, **post):
    return base64.b64decode(Page("bar").do("write_post", cards=list(posted_cards), **post).file["base64"])


def carried(page, card, **post):
    return data_of(written(posted(page, card), **post))["parts"][0]["card"]


def of_type(tree, kind):
    return [block for block in objects(tree) if block.get("type") == kind]


def words(tree):
    return " ".join(block["text"] for block in of_type(tree, "text"))


def analyzed(text="the cat sat"):
    return Page("attention").assign({"form.text": text, "form.mode": "raw"}).do("run")


def in_the_app(page, card, selection):
    other = Page(page.tab.name, **json.loads(json.dumps(page.state))).assign(selection)
    return over_the_wire(events.draw(page.tab, {"state": other.state, "card": card}))["view"]


LEAVES = st.none() | st.booleans() | st.integers(-3, 3) | st.text(max_size=2)
KEYS = st.sampled_from(["children", "data", "text", "x"])
TREES = st.recursive(LEAVES, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner), max_leaves=8)


@settings(max_examples=25)
@given(st.lists(st.dictionaries(KEYS, TREES), min_size=1, max_size=8), st.data())
def test_any_first_rows_come_back_as_they_were(rows, data):
    columns = Columns()
    for row in rows:
        columns.add(row)
    count = data.draw(st.integers(1, len(rows)))
    table = data_of(f'id="post">{packed(columns.first(count))}'.encode())
    assert json.dumps(list(rows_of(table))) == json.dumps(rows[:count])


def test_the_sample_is_read():
    post = json.loads((SAMPLES / "post-v1.json").read_text())
    assert (post["format"], post["version"]) == ("tokenglass-post", 1)
    assert len({words(view) for _, view in views_of(post["parts"][1]["card"])}) > 1


def test_every_token_layer_and_head_is_drawn_as_the_app_draws_it(monkeypatch):
    page = analyzed()
    monkeypatch.setattr(Network, "forward", None)
    card = carried(page, "text")
    views = views_of(card)
    layers, heads = (len(control["options"]) for control in of_type(views[0][1], "control")[:2])
    tokens = len(of_type(views[0][1], "strip")[0]["labels"])
    chosen = {(each["query"], each["layer"], each["head"]) for each, _ in views}
    assert sum(None not in place for place in chosen) == tokens * layers * heads > 20
    assert "any token, layer or head" in card["note"]
    for selection, view in views[::7]:
        expected = in_the_app(page, "text", selection)
        assert of_type(view, "strip") == of_type(expected, "strip")
        assert all(without_invitations(block["text"]) in words(view) for block in of_type(expected, "text")[:4])


def test_a_map_keeps_the_digits_that_it_shows_and_its_cells_select(limit):
    limit(post_card_kb=8)
    page = analyzed()
    card = carried(page, "map")
    (shown,), (exact,) = (of_type(view, "heatmap") for view in (views_of(card)[0][1], in_the_app(page, "map", {})))
    weights = np.frombuffer(base64.b64decode(exact["z"]["bdata"]), "<f4")
    assert [f"{float(value):.4f}" for value in shown["z"]["values"].split()] == [f"{value:.4f}" for value in weights]
    assert [[0, 1], {"key": 0, "query": 1}] in card["cells"]["pick_pair"]


def test_a_long_text_stays_within_its_size_and_counts_what_it_lacks(limit):
    limit(post_card_kb=4)
    card = carried(analyzed("the cat sat on a mat " * 12), "text")
    views = views_of(card)
    tokens = len(of_type(views[0][1], "strip")[0]["labels"])
    held = {selection["query"] for selection, _ in views} - {None}
    assert len(packed({name: card[name] for name in card if name != "note"})) <= 4000
    assert f"leaves out {tokens - len(held)} of {tokens} tokens" in card["note"]
    assert {0, tokens - 1} < held


def test_with_no_time_the_authors_own_view_is_still_there(limit):
    limit(post_card_seconds=1e-9)
    card = carried(analyzed(), "text")
    assert len(views_of(card)) == 1
    assert "You can choose" not in card["note"]


@pytest.mark.parametrize("tab", TABS)
def test_no_card_needs_the_app(tab, limit):
    limit(post_card_kb=0.001)  # which ends the drawing at the first weighing
    first = TABS[tab].recorded() if TABS[tab].recorded else TABS[tab].example and TABS[tab].example("llama")
    page = Page(tab, **(first.model_dump() if first else {})).do("open")
    content = written(posted(page, None))
    (_, view), *_ = views_of(data_of(content)["parts"][0]["card"])
    shown = [block for block in objects(view) if block.get("card")]
    assert shown
    assert {block["card"] for block in shown} <= set(cards.named(framing.view_of(page.tab, page.parsed())))
    assert all(len(card["children"]) > 1 for card in shown)
    assert not [block for block in of_type(view, "button") if {"action", "command"} & set(block)]
    assert not [block for block in of_type(view, "control") if block["kind"] in ("text", "textarea", "number")]
    assert not of_type(view, "upload") + of_type(view, "slot") + of_type(view, "zoom")
    assert all("sketch" in figure for figure in of_type(view, "figure"))
    assert not re.search(r"\b[cC]lick |\d\.\d{7}", words(view))
    assert not re.search(r"\b[0-9a-f]{32}\b", json.dumps(data_of(content))), "the id of a stored result"


def test_a_click_that_changes_only_another_card_is_taken_out(limit):
    limit(post_card_kb=0.001)
    page = Page("logs", **TABS["logs"].recorded().model_dump())
    assert [block for block in of_type(in_the_app(page, "findings", {}), "button") if block.get("reveals")]
    assert not of_type(views_of(carried(page, "findings"))[0][1], "button")


def test_a_circuit_keeps_its_sizes_its_heads_and_its_edges(limit):
    limit(post_card_kb=0.001)
    page = Page("causes", **TABS["causes"].recorded().model_dump())
    edge = of_type(page.drawing(), "graph")[0]["edges"][0]["id"]
    card = carried(page.assign({"chosen": [edge]}), "graph")
    view = views_of(card)[0][1]
    assert ("chosen" in card["own"], card["start"]["chosen"]) == (True, [edge])
    assert "1 edge chosen" in words(view)
    assert [control["field"] for control in of_type(view, "control")] == ["size"]
    assert {field for button in of_type(view, "button") for field in button["assign"]} == {"chosen"}
    assert "You can choose any edge here." in card["note"]
    assert re.search(r"of \d+ heads", card["note"])


def test_the_offer_of_a_lens_goes_with_its_button(limit, lens_folder):
    limit(post_card_kb=0.001)
    page = Page("layers", form={"text": "The kettle is on", "backward": False}).do("run")
    assert "early layers readable" in page.text()
    assert "early layers readable" not in words(views_of(carried(page, "lens"))[0][1])


def test_a_group_names_its_answer_and_marks_an_edited_reward(limit):
    limit(post_card_kb=0.001)
    form = {"form.prefix": "2 + 2", "form.answer": "4", "form.group_size": 2, "form.max_new_tokens": 3}
    page = Page("grpo").assign(form).do("run").assign({"rewards": {"1": 1 / 3}})
    said = words(views_of(carried(page, "rollouts"))[0][1])
    assert "The expected answer is “4”." in said
    assert (said.count("(edited)"), said.count("0.3333 (edited)")) == (1, 1)


def test_cards_and_text_keep_their_order_and_text_stays_text(limit):
    limit(post_card_kb=0.001)
    hostile = "</title></script><img src=x>"
    page = analyzed(hostile)
    content = written(
        posted(page, "text", before=f"**One** {hostile}"), posted(page, "map"), title=hostile, ending="End", address=APP
    )
    parts = data_of(content)["parts"]
    assert [next(iter(part)) for part in parts] == ["text", "card", "card", "text"]
    assert parts[0]["text"]["nodes"][0][2][-1] == f" {hostile}"
    assert b"<img" not in content
    assert b"default-src 'none'" in content
    assert opened(parts[2]["card"]["link"].removeprefix(APP)).state["form"]["text"] == hostile
    assert "link" not in carried(page, "text")


def test_a_dropped_result_is_computed_again_unless_that_takes_quota(limit, monkeypatch):
    limit(post_card_kb=0.001)
    page = analyzed()
    expected = carried(page, "text")
    services.store._entries.clear()
    assert carried(page, "text") == expected
    services.store._entries.clear()
    services.cache.forget_jobs()
    monkeypatch.setattr(Model, "on_zerogpu", True)
    monkeypatch.setattr(Network, "forward", None)
    bar = Page("bar").act("write_post", cards=[posted(page, "text")])
    assert bar.file is None
    assert "Card 1 of 1, from Attention, cannot be drawn" in bar.notice


def test_making_it_can_be_stopped():
    bar = Page("bar").act("write_post", stop_when=lambda _: True, cards=[posted(analyzed(), "text")])
    assert (bar.file, bar.told) == (None, None)
    assert bar.frames[0]["progress"]["message"].startswith("Card 1 of 1")


def test_one_card_is_drawn_at_a_time_and_the_next_visitor_is_told(gate):
    def drawing():
        gate.wait()
        yield Progress("Drawn")

    card = posted(analyzed(), "text")
    with closing(services.post_queue.run(drawing())) as other:
        next(other)
        bar = Page("bar").act("write_post", stop_when=lambda _: True, cards=[card])
    assert bar.frames[0]["progress"]["message"].endswith("Waiting for other visitors' files: you are number 1 in line")


@pytest.mark.parametrize(
    ("count", "card", "message"), [(1, "text", "It has no result"), (1, None, "It has no result"), (13, None, "12")]
)
def test_what_cannot_be_drawn_is_refused(count, card, message):
    assert message in Page("bar").act("write_post", cards=[posted(Page("attention"), card)] * count).notice


@pytest.mark.parametrize(
    ("caption", "left"),
    [
        ("Each row is one token. Click a cell to select it.", "Each row is one token."),
        ("Click a head, and add it. Then patch them. It is slow.", "It is slow."),
        (
            "Each shows the largest of 2 × 2: click to select it, or drag to zoom in.",
            "Each shows the largest of 2 × 2.",
        ),
        ("It said “Hi. Click here.” and stopped.", "It said “Hi. Click here.” and stopped."),
        ("It gave “·of” 98%. “Go on from here” drops the rest.", "It gave “·of” 98%."),
        ("Pressure rises.", "Pressure rises."),
    ],
)
def test_a_caption_loses_only_its_invitation(caption, left):
    assert without_invitations(caption, frozenset({"Go on from here"})) == left
