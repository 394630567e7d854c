"""The circuit on the page: its layout, its sentences, its buttons, and how it travels."""

import base64
import csv
import io
import re
from itertools import combinations
from xml.etree import ElementTree

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.families.causes import PAIRS
from tests.harness.server import GPT2, SMOL
from tests.helpers import Page, call, close, objects
from tests.ui.test_changes_tab import opened
from tokenglass.runtime.base.config import RECORDED_ADAPTER
from tokenglass.runtime.base.errors import Refusal
from tokenglass.runtime.causes import pairs
from tokenglass.runtime.causes.nodes import EMBED, LOGITS, Node
from tokenglass.runtime.causes.records import CircuitHead, PatchedEdges
from tokenglass.runtime.causes.requests import AttributeRequest
from tokenglass.runtime.models.catalogue import Entry
from tokenglass.service import gpu
from tokenglass.service.services import services
from tokenglass.ui.framework import cards, framing
from tokenglass.ui.framework.figure_numbers import csv_of
from tokenglass.ui.framework.state import Bar
from tokenglass.ui.python import still
from tokenglass.ui.server.assets import examples
from tokenglass.ui.sharing import links, saved_views
from tokenglass.ui.tabs.causes import TAB, answers, asking
from tokenglass.ui.tabs.causes.graph import layout, names, sentences
from tokenglass.ui.tabs.causes.graph.picture import links_of
from tokenglass.ui.tabs.causes.graph.records import DrawnCircuit
from tokenglass.ui.tabs.causes.recordings import recorded
from tokenglass.ui.tabs.causes.state import CausesForm

RECORDED = {each["recording"]: (index, each) for index, each in enumerate(examples("causes")) if "recording" in each}
NODES = st.sampled_from([EMBED, LOGITS]) | st.builds(
    lambda layer, head: Node("mlp", layer) if head < 0 else Node("attention", layer, head),
    st.sampled_from([0, 1, 2, 30]),
    st.integers(-3, 15),
)


@settings(max_examples=25)
@given(st.lists(st.tuples(NODES, NODES, st.sampled_from("qkv"), st.floats(0.05, 1)), min_size=1, max_size=80))
def test_any_graph_runs_upwards_and_no_edge_passes_through_a_node(drawn):
    edges = [layout.Link(EMBED, LOGITS, 1)]
    for *ends, inlet, strength in drawn:
        source, reader = sorted(ends, key=layout.depth)
        if layout.depth(source) < layout.depth(reader):
            edges.append(layout.Link(source, reader._replace(inlet=None if reader.head is None else inlet), strength))
    made = layout.lay_out(tuple(edges))
    depths = [layout.depth(node) for row in made.rows for node in row.nodes]
    assert depths == sorted(depths)
    for row in made.rows:
        places = sorted(made.x[node] for node in row.nodes)
        assert all(right - left > layout.NODE_WIDTH for left, right in combinations(places, 2))
        assert layout.GUTTER < places[0] - layout.NODE_WIDTH / 2 < places[-1] + layout.NODE_WIDTH / 2 < made.width
    row_at = {y: row for row in made.rows for y in (row.top, row.bottom)}
    for edge, route in zip(edges, made.routes, strict=True):
        assert [y for _, y in route] == sorted({y for _, y in route}, reverse=True)
        assert abs(route[0][0] - made.x[edge.source]) < layout.NODE_WIDTH / 2
        assert abs(route[-1][0] - made.x[edge.reader.owner]) < layout.NODE_WIDTH / 2
        for x, y in route[1:-1]:
            others = set(row_at[y].nodes) - {edge.reader.owner}
            assert all(abs(x - made.x[node]) > layout.NODE_WIDTH / 2 for node in others)


@pytest.mark.parametrize("name", RECORDED)
def test_the_layout_crosses_fewer_edges_than_heads_in_their_own_order(name):
    edges = links_of(recorded(name).found.edges[:50])
    made = layout.lay_out(edges)
    y = {node: row.top for row in made.rows for node in row.nodes}

    def crossings(x):
        def side(one, other, point):
            return (x[other] - x[one]) * (y[point] - y[one]) - (y[other] - y[one]) * (x[point] - x[one])

        ends = [(edge.source, edge.reader.owner) for edge in edges]
        return sum(
            side(*one, other[0]) * side(*one, other[1]) < 0 and side(*other, one[0]) * side(*other, one[1]) < 0
            for one, other in combinations(ends, 2)
        )

    in_order = {node: (at + 1) / (len(row.nodes) + 1) for row in made.rows for at, node in enumerate(row.nodes)}
    assert crossings(made.x) < 0.75 * crossings(in_order)


def circuit(*shares, edges=("embed>m0", "m0>logits", "embed>logits"), **fields):
    listed = [dict(zip(("source", "reader"), edge.split(">"), strict=True), score=1) for edge in edges]
    curve = [{"edges": at + 1, "value": share, "faithfulness": share} for at, share in enumerate(shares)]
    known = {"metric": "logit_diff", "tokens": ["a"], "layers": 1, "total_edges": 9, "clean": 1, "corrupt": 0}
    return DrawnCircuit.model_validate(known | {"kept": 0, "edges": listed, "curve": curve, "heads": []} | fields)


@pytest.mark.parametrize(
    ("found", "place", "words"),
    [
        (circuit(0, 0.9), 1, "shifts the answer. These 2 of the model's 9 edges alone bring back 90% of that swing.$"),
        (circuit(0, 0.9, corrupt=-1), 1, "^The second prompt flips the answer"),
        (circuit(0, 0.6), 1, "bring back 60% .* The rest needs edges that are left out.$"),
        (circuit(0, 0.2, 0.7), 1, "bring back 20% .* explains little of it. With 3 edges it is 70%.$"),
        (circuit(0, 0.2, 0.3), 1, "explains little of it. No circuit of up to 3 edges that was tried reaches half.$"),
        (circuit(0, 0.97, 0.7), 1, "bring back 97% .* That is fragile: with 3 edges it falls to 70%.$"),
        (circuit(0, 0.2), 1, "That is under half, so this circuit explains little of it.$"),
        (circuit(0, 1.4), 1, "bring back 140.0% .* They overshoot"),
        (circuit(0, -0.3), 1, "push it further the same way, by 30% .* does not explain it.$"),
        (circuit(0, 0.9), 0, "bring back none .* no path in them leads from the input to the answer. With 2 edges"),
        (circuit(0, 0.001), 1, "bring back none of that swing.$"),
        (circuit(0, 0.1, error=0.2), 1, "bring back none"),
        (circuit(0, 0.9, corrupt=1), 1, "bring back none"),
    ],
)
def test_the_verdict_says_how_much_the_circuit_explains(found, place, words):
    assert re.search(words, sentences.verdict(found, found.curve[place]))


@pytest.mark.parametrize(
    ("fields", "is_slight"),
    [({}, False), ({"clean": -1}, False), ({"clean": 0.1}, True), ({"error": 0.2}, True)]
    + [({"clean": clean, "metric": "prob_diff"}, clean < 0.02) for clean in (0.01, 0.1)],
)
def test_a_slight_gap_is_said(fields, is_slight):
    assert ("nearly the same answer" in sentences.slight_gap(circuit(1, **fields))) == is_slight


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"value": -1}, "patching these 2 edges lowers the logit difference by 3.00, from the first prompt's +2.00"),
        ({"value": 2.1, "error": 0.2}, "leaves the logit difference within 0.2 of the first prompt's"),
        ({"value": 0, "keep": True}, "second prompt's -2.00 to +0.00. That is a faithfulness of 50%."),
        ({"value": -2, "keep": True, "edges": 1}, "keeping only this edge leaves"),
    ],
)
def test_patched_edges_claim_nothing_of_noise(fields, words):
    known = {"metric": "logit_diff", "edges": 2, "keep": False, "clean": 2, "corrupt": -2, "faithfulness": 0.5}
    assert words in sentences.patched(PatchedEdges(**known | {"next": []} | fields))


def test_a_head_without_a_clear_behaviour_or_target_is_said_to_be_so():
    shares = {"induction": 0.3, "copies": 0.01}
    head = CircuitHead(name="a0.h0", position=1, attention=[0.5, 0.5], up=[], down=[], shares=shares, behaviour=None)
    assert sentences.behaviour(head).endswith("no one behaviour is clear. The shares of its attention: induction 30%.")
    assert sentences.attention(head, "abc").endswith("50% of its attention to each of “a” (position 0) and itself.")
    head.attention = [0.7, 0.3]
    assert sentences.attention(head, "abc").endswith("first token. Next it gives 30% of its attention to itself.")


@pytest.mark.parametrize(
    ("typed", "words"),
    [
        *((alone, [alone]) for alone in ("", ",", "he", "he,", '"a, b"', '"1-2"', "-1", "1-")),
        ("he, him,his,", ["he", "him", "his"]),
        ('",", ".", and', ['","', '"."', "and"]),
        ("08-11", ["08", "09", "10", "11"]),
        ("10 to 8, none", ["8", "9", "10", "none"]),
    ],
)
def test_typed_answers(typed, words):
    assert answers.words_in(typed, "right") == words


def test_a_huge_range_is_refused_at_its_box():
    with pytest.raises(Refusal, match="more than 1,000 tokens"):
        answers.words_in("0-999999999", "right")
    assert asked(right="0-999999999").act("find_circuit").told["field"] == "form.right"


def asked(**form):
    page = Page("causes")
    page.state["form"] |= PAIRS[0] | {"right": '"a", "c"', "wrong": '"b"', "metric": "prob_diff"} | form
    return page


def graph_in(page):
    return next(block for block in objects(page.drawing()) if block.get("type") == "graph")


def test_the_slider_shows_what_keeping_those_edges_measures():
    page = asked(metric="logit_diff").press("Find the circuit").assign({"size": 3})
    found = page.parsed().found
    point = found.curve[3]
    drawn = [edge["id"] for edge in graph_in(page)["edges"]]
    assert (page.notice, set(drawn)) == ('""', set(map(names.edge_id, found.edges[: point.edges])))
    assert "2 tokens count as right" in page.text()
    page.assign({"chosen": drawn}).press("Keep only them")
    close(page.state["edge_test"]["faithfulness"], point.faithfulness, 1e-3)
    assert "Measured: keeping only these" in page.text()
    assert "Measured" not in page.assign({"chosen": drawn[:1]}).text()
    assert page.do("run").state["found"]
    assert not page.assign({"form.wrong": '"d"'}).do("run").state["found"]


def test_a_circuit_needs_a_second_prompt_and_loses_nothing_without_one():
    page = asked().do("run").assign({"form.corrupt": ""})
    assert page.act("find_circuit").told["field"] == "form.corrupt"
    assert page.state["attribution"]


def test_on_zerogpu_a_circuit_is_one_call(monkeypatch):
    jobs = []

    def on_the_cpu(job, run=gpu.run):
        jobs.append(job)
        with monkeypatch.context() as patch:
            patch.setattr(Entry, "on_zerogpu", False)
            patch.setattr(type(services.catalogue.model("llama")), "on_zerogpu", False)
            return (yield from run(job))

    monkeypatch.setattr(gpu, "run", on_the_cpu)
    monkeypatch.setattr(type(services.catalogue.model("llama")), "on_zerogpu", True)
    page = asked(metric="logit_diff").do("find_circuit").do("open")
    assert (len(jobs), page.state["attribution"]) == (1, None)
    assert "press Quick look" in asked(right="").act("find_circuit").notice


@pytest.mark.parametrize("site", ["query", "key", "value", "one head"])
def test_a_sweep_of_a_heads_inputs_is_the_endpoints(site):
    page = asked().do("run").assign({"patching.site": site, "patching.layer": 1, "patching.head": 2}).do("sweep")
    where = {"site": "head", "head": [1, 2]} if site == "one head" else {"site": site}
    question = {"pairs": [PAIRS[0] | {"right": ["a", "c"], "wrong": "b"}], "metric": "prob_diff"}
    close(page.state["swept"]["effect"], call("patch", **question | where)["effect"], 1e-3)
    assert "probability difference" in page.text()
    assert "made with other choices" not in page.text()
    assert ("made with other choices" in page.assign({"patching.head": 1}).text()) == (site == "one head")


def shown(name):
    return Page("causes").do("example", index=RECORDED[name][0])


@pytest.mark.parametrize("name", RECORDED)
def test_a_recording_is_of_its_examples_question_and_needs_no_model(name, monkeypatch):
    monkeypatch.setattr(gpu, "run", pytest.fail)
    example = RECORDED[name][1]
    model = services.catalogue.model(example["model"])
    question = asking.question(model, CausesForm(**example["form"]), Bar())
    assert pairs.encode_pairs(model, recorded(name).shown) == pairs.encode_pairs(model, question)
    page = shown(name).do("open")
    assert all(words in page.text() for words in ("recorded earlier", example["note"], "Faithfulness, measured"))
    assert "Changed since" not in page.text()
    again = links.read(links.write("causes", page.parsed())[0])
    assert (again.problems, again.state.drawn_circuit()) == ([], recorded(name).found)


def test_a_circuit_names_its_answers_and_the_button_does_not_scroll_to_an_old_one():
    def reveals(page):
        return next(each for each in objects(page.drawing()) if each.get("label") == "Find the circuit").get("reveals")

    page = shown("names")
    assert (reveals(asked()), reveals(page)) == ("graph", None)
    assert "In the first pair, the right answer is “Mary” and the wrong one “John”." in page.text()
    assert "the right answer is “Mary” and the wrong one “John”." in page.assign({"attribution": None}).text()


def test_the_name_circuit_has_the_published_roles():
    """Wang and others (2022), and the values of a plain implementation of EAP-IG."""
    found = recorded("names").found
    close(
        [point.faithfulness for point in found.curve if point.edges in (50, 100, 200, 400)],
        [0.2, 0.53, 0.68, 0.9],
        0.01,
    )
    heads = {names.label(names.node_of(head.name)): head for head in found.heads}
    roles = {"0.1 3.0": "duplicate token", "5.5": "induction", "9.9 9.6": "copies", "10.7 11.10": "suppresses"}
    assert all(heads[head].behaviour == role for listed, role in roles.items() for head in listed.split())
    drawn = set(map(names.edge_id, found.edges_at(None)))
    assert {"a3.h0>a5.h5.q", "a5.h5>a8.h6.v", "a8.h6>a9.h9.q", "a8.h6>a9.h6.q"} <= drawn
    text = shown("names").assign({"node": "a5.h5"}).text()
    assert "It matters most at “·John” (position 10)" in text


def test_an_edge_of_the_recording_is_patched_on_its_own_model():
    page = Page("causes", **TAB.recorded().model_dump()).press("9.9 → logits").press("Patch it")
    close(page.state["edge_test"]["value"] - page.state["edge_test"]["clean"], -5.967, 2e-3)
    assert page.state["shown"]["model"] == GPT2
    attention = page.assign({"node": "a5.h5"}).press("Open in Attention").goto["assign"]
    assert (attention["layer"], attention["head"], attention["query"]) == (5, 5, 10)


def test_greater_than_is_as_its_note_says():
    found = recorded("years").found
    head = next(head for head in found.heads if head.name == "a9.h1")
    assert found.tokens[head.attention.index(max(head.attention))] == "32"
    writers = [edge.source for edge in found.edges if edge.reader == "logits"]
    assert {"m9", "m10", "m11"} == set(writers[:3])


def test_she_or_he_is_as_its_note_says():
    found = recorded("pronouns").found
    looks = {
        head.name: (found.tokens[head.position], found.tokens[1 + np.argmax(head.attention[1:] or [0])])
        for head in found.heads
    }
    assert (looks["a25.h2"], looks["a26.h2"]) == (("·said", "·Mary"), ("·that", "·said"))
    assert next(edge.source for edge in found.edges if edge.reader == "logits") == "a26.h2"
    assert "a25.h2>a26.h2.v" in map(names.edge_id, found.edges_at(None))


def own(name, **fields):
    """As if the visitor had found it."""
    return shown(name).assign({"recording": None, "found": recorded(name).found.model_dump()} | fields).parsed()


@pytest.mark.parametrize(("name", "size"), [("names", 99), ("years", None), ("pronouns", 2)])
def test_a_link_keeps_the_picture_and_says_what_it_lacks(name, size):
    state = own(name, size=size)
    state.node = state.found.heads[-1].name
    query, missing = links.write("causes", state)
    again = links.read(query)
    assert (len(query) <= 8000, len(missing), again.problems) == (True, 1, [])
    pictures = [cards.figures_of(framing.view_of(TAB, each), "graph")["circuit"] for each in (state, again.state)]
    assert pictures[0] == pictures[1]


def test_a_link_without_room_for_the_circuit_keeps_its_question(limit):
    limit(link_chars=3000)
    query, missing = links.write("causes", own("names", size=99))
    assert ("the question fits" in missing[0], links.read(query).state.form.right) == (True, "Mary")


def test_a_saved_view_holds_the_whole_circuit():
    state = own("years")
    assert saved_views.read_content(saved_views.write("causes", state))[1].found == state.found


@pytest.mark.parametrize("edge", ["m1>m0", "a0.h0>a0.h1.q", "a0.h0.q>logits", "x>logits", "logits>embed"])
def test_a_circuit_that_cannot_be_drawn_is_left_out(edge):
    page = shown("names").assign({"recording": None, "found": circuit(1).model_dump()})
    page.state["found"]["edges"][0] |= dict(zip(("source", "reader"), edge.split(">"), strict=True))
    assert "Faithfulness, measured" not in page.text()


def test_the_circuit_as_a_table_and_in_a_notebook():
    graph = cards.figures_of(framing.view_of(TAB, TAB.recorded()), "graph")["circuit"]
    rows = list(csv.DictReader(io.StringIO(csv_of(graph).lstrip("\ufeff"))))
    edges = TAB.recorded().drawn_circuit().edges_at(None)
    assert [(row["source"], row["reader"], float(row["score"])) for row in rows] == [
        (edge.source, edge.reader, edge.score) for edge in edges
    ]
    svg = ElementTree.fromstring(base64.b64decode(re.search(r'base64,([^"]+)', still.html([graph]))[1]))
    lines = svg.findall("{*}g[@fill='none']/{*}path")[::-1]
    assert [bool(line.get("stroke-dasharray")) for line in lines] == [edge.score < 0 for edge in edges]
    assert {"embedding", "logits", "works against it"} <= set(svg.itertext())


def test_changes_leads_to_a_whole_question_with_its_adapter():
    goto = opened().press("Find its circuit").goto
    question = AttributeRequest.model_validate(goto["assign"]["shown"])
    (pair,) = pairs.encode_pairs(services.catalogue.model(SMOL), question, needs_corrupt=True)
    assert (goto["action"], question.adapters[0].id) == ("find_circuit", RECORDED_ADAPTER)
    decode = services.catalogue.model(SMOL).vocabulary.decode
    for prompt, answer in ((pair.clean, pair.right), (pair.corrupt, pair.wrong)):
        one, other, result = map(int, re.search(r"(\d) \+ (\d) = (\d)$", decode(prompt + answer)).groups())
        assert str(one + other).startswith(str(result))
