"""One figure alone: its sketch without Plotly, what it says of itself, and its author's words."""

import html
import re
from urllib.parse import urlparse
from xml.etree import ElementTree

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.helpers import Page, objects, over_the_wire
from tests.ui.test_publishing import first_view
from tokenglass.ui import opening
from tokenglass.ui.framework import blocks, cards, events, excerpts, figures, plots
from tokenglass.ui.framework.block_types import About, Strip
from tokenglass.ui.framework.plot_axes import Axis
from tokenglass.ui.sharing import dialog

ABOUT = About("plot", "What is shown", "How it was made.", "What the colours mean.")
HOSTILE = '"><img src=x onerror=alert(1)> & <b>x</b> ${y} 100% 🙂'


def plot(data, x=None, y=None, **more):
    return figures.figure("plot", data, x or {}, y or {}, about=ABOUT, **more)


def drawn(figure):
    return ElementTree.fromstring(plots.svg(figure))


def share(page, **chosen):
    request = {"tab": page.tab.name, "state": page.state, "address": "http://127.0.0.1/"} | chosen
    return over_the_wire(dialog.share(request))


def texts(view):
    return [block["text"] for block in objects(view) if block.get("type") == "text"]


@given(low=st.floats(-1e6, 1e6), span=st.floats(1e-3, 1e6), most=st.integers(2, 8))
def test_a_tick_stands_where_its_label_says(low, span, most):
    span = max(span, abs(low) / 1e4)  # a label has seven digits
    ticks = Axis({}, low, low + span, 0, 1).ticks(most)
    assert len(ticks) <= most + 1
    for place, label in ticks:
        assert float(label.replace(",", "")) == pytest.approx(low + place * span, abs=span / 100)


@pytest.mark.parametrize(
    ("low", "high", "labels"),
    [(0, 4.2, ["1", "100", "10,000"]), (0.2, 1.4, ["2", "5", "10", "20"]), (0, 0.5, ["1", "2", "3"])],
)
def test_a_logarithmic_axis_has_round_ticks(low, high, labels):
    assert [label for _, label in Axis({"type": "log"}, low, high).ticks(3)] == labels


VALUES = st.lists(st.none() | st.floats(-1e30, 1e30) | st.sampled_from([float("nan"), float("inf")]), max_size=5)


@given(values=VALUES, kind=st.sampled_from(["linear", "log"]), is_bar=st.booleans())
def test_any_values_give_a_sketch_of_finite_numbers(values, kind, is_bar):
    trace = figures.line(range(len(values)), []) | {"y": values} | ({"type": "bar"} if is_bar else {})
    sketch = plots.sketch(plot([trace], y={"type": kind}))
    assert not re.search(r"nan|inf", events.as_text(vars(sketch)), re.IGNORECASE)


def test_bars_rise_from_zero_and_stand_side_by_side():
    figure = plot([figures.bars([2, -1]), figures.bars([1, 1])], {"range": [-0.5, 1.5]}, {"range": [-2, 2]})
    axis = plots.sketch(figure).axes["y"]
    edges = [list(map(float, re.findall(r"[\d.]+", bar.get("d"))))[:4] for bar in drawn(figure).iterfind(".//{*}path")]
    left, top, right, bottom = np.array(edges).T
    values = np.interp([top, bottom], [axis["end"], axis["start"]], [2, -2])
    np.testing.assert_allclose(values, [[2, 0, 1, 1], [0, -1, 0, 0]], atol=0.01)
    np.testing.assert_allclose(np.array([left, right]) / 200 - 0.5, [[-0.4, 0.6, 0, 1], [0, 1, 0.4, 1.4]])


def test_a_new_selection_changes_only_the_shapes_of_a_sketch():
    data = [figures.heatmap(np.eye(4), "")]
    first, second = (plots.sketch(plot(data, shapes=[figures.outline((at, at), (0, 0))])).nodes for at in (0, 3))
    assert first[:-1] == second[:-1]
    assert [(nodes[-1][2][1]["x"], nodes[-1][2][1]["width"]) for nodes in (first, second)] == [
        ("0%", "25%"),
        ("75%", "25%"),
    ]


def test_a_label_stays_text_in_a_sketch():
    lines = [figures.line([0], [1], name=figures.escaped(HOSTILE, 99)), figures.line([0], [2], name="other")]
    file = drawn(plot(lines, figures.labelled_axis("", {0: HOSTILE}, 99)))
    assert list(file.itertext()).count(HOSTILE) == 2


def test_a_figure_travels_in_its_embed_with_its_authors_words():
    chosen = {"card": "skill", "figure": "hand-over", "title": HOSTILE, "caption": f"One.\n{HOSTILE}"}
    reply = share(first_view("changes"), way="embed", **chosen)
    snippet = next(text for text in texts(reply["form"]) if text.startswith("<iframe"))
    assert snippet.count("<") == 2
    first = over_the_wire(opening.boot({"query": urlparse(html.unescape(snippet.split('"')[1])).query}))
    assert (first["embed"], first["excerpt"], first["notice"]) == (True, chosen, None)
    reader = Page("changes", **first["states"]["changes"])
    view = over_the_wire(events.draw(reader.tab, {"state": reader.state, "sketches": True} | chosen))["view"]
    assert texts(view) == texts(reply["preview"])
    assert {chosen["title"], chosen["caption"]} < set(texts(view))
    assert ["sketch" in block for block in objects(view) if block.get("type") == "figure"] == [True]
    assert any("blank while" in text for text in texts(reply["form"]))


def test_a_figure_that_is_gone_leaves_its_card_and_says_so():
    page = first_view("changes")
    view = over_the_wire(events.draw(page.tab, {"state": page.state, "card": "skill", "figure": "gone"}))["view"]
    assert "no figure “gone”" in view[0]["text"]
    assert view[1]["children"][-1]["card"] == "skill"


def test_a_title_that_is_too_long_is_named_and_left_out():
    first = over_the_wire(opening.boot({"query": f"tab=train&embed=1&card=reward&title={'a' * 121}"}))
    assert first["excerpt"] == {"card": "reward"}
    assert re.search(r"title.*120", " ".join(texts(first["notice"])))


@pytest.mark.parametrize(
    ("shades", "key"), [([0, 100], ["0", "0.5", "1", "1.5", "2"]), ([-50, 100], ["-2", "-1", "0", "1", "2"])]
)
def test_a_coloured_text_has_a_key_and_its_method(shades, key):
    strip = Strip("Tokens", ["a", "b"], ["", ""], shades, about=About("text", "Subject", "Method.", "Scale.", top=2))
    view = [cards.result_card("card", "Title", strip, blocks.caption("Click a token."))]
    sheet = over_the_wire(excerpts.cut_from(view, excerpts.Excerpt(card="card", figure="text")))
    assert texts(sheet) == ["Subject", "Method. Scale."]
    assert [block["label"] for block in objects(sheet) if block.get("type") == "chip"] == key
