"""What was on screen is what a reader gets: cards, links, saved views, views by name, and downloads."""

import base64
import csv
import io
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote

import pytest
from huggingface_hub import constants
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.harness.server import ROOT, SMOL
from tests.helpers import SAMPLES, Page, call, close, objects, over_the_wire
from tests.logs import as_upload, healthy_rows
from tests.ui.test_bad_input import ODD
from tests.ui.test_changes_tab import trained
from tests.ui.test_links import opened, packed
from tokenglass.runtime.models.network import Network
from tokenglass.service.services import services
from tokenglass.ui import opening
from tokenglass.ui.framework import cards, events, figure_numbers, figures, framing
from tokenglass.ui.sharing import dialog, links, saved_views
from tokenglass.ui.tabs.registry import TABS
from tokenglass.ui.viewer import recordings


def card_of(page, card):
    """Its sentences, and its figures' numbers to the digits that a link keeps."""
    view = over_the_wire(events.draw(page.tab, {"state": page.state, "card": card}))["view"]
    assert view[0]["style"] == "stack alone"
    shown = list(objects(view[0]["children"][-1]))
    numbers = [value or 0 for block in shown for trace in block.get("data", []) for value in trace["y"]]
    words = [
        block["text"] for block in shown if block.get("style") in ("lead", "caption") and "LoRA" not in block["text"]
    ]
    return [text.replace("Click a step for its groups. ", "") for text in words if "for at most" not in text], numbers


def assert_travels(page, card, monkeypatch):
    expected, query = card_of(page, card), links.write(page.tab.name, page.parsed(), card)[0]
    content = saved_views.write(page.tab.name, page.parsed())
    monkeypatch.setattr(Network, "forward", None)
    for read in (
        lambda: opened(query),
        lambda: Page(page.tab.name, **saved_views.read_content(content)[1].model_dump()),
    ):
        services.store._entries.clear()
        words, numbers = card_of(read().do("open"), card)
        assert words == expected[0]
        close(numbers, expected[1], 1e-3)


@pytest.mark.parametrize("card", ["training", "update", "advantages"])
def test_training_and_a_measured_update_travel_without_the_model(card, monkeypatch):
    page = trained("grpo").do("run").assign({"rewards": {"0": 3}, "optimiser.epochs": 2}).do("apply")
    assert_travels(page, card, monkeypatch)


def test_a_critics_values_travel(monkeypatch):
    page = trained("ppo").assign({"form.group_size": 2}).do("run")
    expected, query = page.parsed().preview(), links.write("ppo", page.parsed())[0]
    monkeypatch.setattr(Network, "forward", None)
    reader = opened(query).do("open")
    close(reader.parsed().preview().push, expected.push, 1e-3)
    assert "with PPO training" in reader.text()


def test_an_own_run_travels_with_its_overlay(monkeypatch):
    page = trained("train")
    first = page.state["log_id"]
    assert_travels(page.assign({"form.seed": 1}).do("run").assign({"view.overlay_id": first}), "reward", monkeypatch)


def test_a_log_travels_whole_or_as_curves_and_the_share_card_says_which(limit, monkeypatch):
    page = Page("logs").do("upload", files=as_upload(healthy_rows()))

    def told():
        return events.as_text(dialog.share({"tab": "logs", "state": page.state, "address": "http://localhost/"}))

    assert "cannot carry" not in told()
    limit(link_chars=len(links.write("logs", page.parsed())[0]) - 1)
    assert "its curves and findings fit" in told()
    assert "without its prompts" in opened(links.write("logs", page.parsed())[0]).text()
    limit(link_chars=700)
    assert "your own run or log" in told()
    limit(link_chars=8000)
    assert_travels(page, "groups", monkeypatch)


@settings(max_examples=120)
@given(data=st.data())
def test_a_damaged_log_or_update_in_a_link_still_opens_a_page(carried, data):
    tab, text = data.draw(st.sampled_from(carried))
    state = json.loads(text)
    holder = data.draw(st.sampled_from([each for each in objects(state.get("logs") or state) if each]))
    holder[data.draw(st.sampled_from(sorted(holder)))] = data.draw(ODD)
    assert opened(f"tab={tab}&s={packed(state)}").act("open").drawing()["view"]


@pytest.fixture(scope="module")
def carried():
    pages = (
        trained("grpo").do("run").do("apply"),
        trained("train"),
        Page("logs").do("upload", files=as_upload(healthy_rows(steps=3))),
    )
    queries = ((page.tab.name, links.write(page.tab.name, page.parsed())[0]) for page in pages)
    return [(tab, json.dumps(links._unpack(query.partition("s=")[2], []))) for tab, query in queries]


def test_a_card_whose_view_is_too_long_for_a_link_leaves_the_others_behind(limit):
    page = trained("train").press("See what changed").follow()
    limit(link_chars=len(links.write("changes", page.parsed())[0]) - 200)
    assert card_of(opened(links.write("changes", page.parsed(), "skill")[0]), "skill") == card_of(page, "skill")


def first_view(name):
    first = over_the_wire(opening.boot({"query": f"tab={name}"}))
    return Page(name, **first["states"][name]).do("open")


@pytest.mark.parametrize("name", TABS)
def test_every_card_stands_alone_is_documented_and_gives_its_numbers(name):
    page = first_view(name)
    page.state["open"] = dict.fromkeys(page.tab.state.owners.folds, True)
    view = framing.view_of(page.tab, page.parsed())
    named, documented = cards.named(view), (ROOT / "docs/sharing.md").read_text()
    assert sum(len(cards.figures_in(card.children)) for card in named.values()) == sum(
        block.about is not None for block in cards.walk(view)
    )
    assert [getattr(block, "name", block) for block in undescribed(view)] == []
    for card_name, card in named.items():
        assert f"`{card_name}`" in documented
        assert list(cards.named(framing.view_of(page.tab, page.parsed(), card_name))) == [card_name]
        for figure_name, figure in cards.figures_in(card.children).items():
            assert all((figure.about.subject, figure.about.method, figure.about.scale)), figure.about
            assert "Click" not in figure.about.method + figure.about.scale
            if figure_numbers.has_numbers(figure):
                header, *rows = figure_rows(page, card_name, figure_name)
                assert {len(row) for row in rows} == {len(header)}


def undescribed(view):
    """Whatever has numbers to download, and neither is a figure nor lies in one."""
    for block in view:
        if block.about is None and hasattr(block, "children"):
            yield from undescribed(block.children)
        elif block.about is None and figure_numbers.has_numbers(block):
            yield block


def figure_rows(page, card, figure):
    request = {"tab": page.tab.name, "state": page.state, "address": "http://localhost/"}
    file = dialog.numbers(request | {"card": card, "figure": figure})
    return list(csv.reader(io.StringIO(base64.b64decode(file["file"]["base64"]).decode("utf-8-sig"))))


def test_a_maps_and_a_texts_numbers_are_the_apis():
    page = Page("attention", layer=1, head=2).assign({"form.text": "=1+1 cat"}).do("run")
    expected = call("attention", run_id=page.state["run_id"], layer=1, head=2)["rows"]
    close([row[1:] for row in figure_rows(page, "map", "map")[1:]], expected, 1e-7)
    close([row[3] for row in figure_rows(page, "text", "tokens")[1:]], expected[-1], 1e-7)
    assert all(row[2].startswith('"') for row in figure_rows(page, "text", "tokens")[1:])


@pytest.mark.parametrize(
    ("query", "tab"),
    [
        ("", "start"),
        ("__theme=dark", "start"),
        ("embed=1", "chat"),
        ("text=Hi", "chat"),
        ("model=gpt2", "chat"),
        ("layer=1", "attention"),
    ],
)
def test_only_the_bare_address_opens_start(query, tab):
    assert opened(query).tab.name == tab


def test_the_version_2_sample_opens():
    tab, state, problems = saved_views.read(SAMPLES / "view-v2.json")
    assert (tab, problems, len(state.log().steps)) == ("logs", [], 2)


def test_a_view_opens_from_the_owners_folder_and_from_no_other(tmp_path, monkeypatch):
    (tmp_path / "views").mkdir()
    for path in (tmp_path / "views/mine.json", tmp_path / "secret.json"):
        path.write_bytes((SAMPLES / "view-v2.json").read_bytes())
    monkeypatch.setattr(services.config, "views", str(tmp_path / "views"))
    assert {opened(f"view={name}").tab.name for name in ("mine", "mine.json")} == {"logs"}
    for name in ("secret", "../secret", str(tmp_path / "secret.json"), "http://127.0.0.1:1/a/b.json", "a/b/../c.json"):
        page = opened(f"view={quote(name)}")
        assert (page.tab.name, "cannot be opened" in page.problems) == ("start", True)


class Hub(BaseHTTPRequestHandler):
    """Has one public file."""

    def do_HEAD(self):
        self.server.seen.append((self.command, self.headers.get("authorization")))
        content = (SAMPLES / "view-v2.json").read_bytes()
        is_there = self.path == "/datasets/me/posts/resolve/main/runs/one.json"
        self.send_response(200 if is_there else 404)
        found = {"X-Repo-Commit": "a" * 40, "ETag": '"1"', "Content-Length": len(content)}
        for name, value in (found if is_there else {"X-Error-Code": "RepoNotFound", "Content-Length": 0}).items():
            self.send_header(name, value)
        self.end_headers()
        if is_there and self.command == "GET":
            self.wfile.write(content)

    do_GET = do_HEAD

    def log_message(self, *_):
        pass


def test_a_view_opens_from_a_public_repository_within_the_limit(monkeypatch, limit):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as hub:
        hub.seen, address = [], f"http://127.0.0.1:{hub.server_port}"
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        monkeypatch.setattr(
            constants, "HUGGINGFACE_CO_URL_TEMPLATE", address + "/{repo_id}/resolve/{revision}/{filename}"
        )
        monkeypatch.setattr(constants, "ENDPOINT", address)
        monkeypatch.setenv("HF_TOKEN", "the owner's")
        limit(view_file_mb=0.001)
        assert "the limit is" in opened("view=datasets/me/posts/runs/one.json").problems
        assert "GET" not in dict(hub.seen)
        limit(view_file_mb=50)
        for _ in range(2):
            assert "Reward" in opened("view=datasets/me/posts/runs/one.json&card=reward&embed=1").text()
        assert "not found on the Hub" in opened("view=me/private/one.json").problems
        hub.shutdown()
    assert [command for command, _ in hub.seen].count("GET") == 1
    assert {token for _, token in hub.seen} == {None}


def test_the_tutorials_links_open_and_its_quotations_are_the_pages(monkeypatch):
    monkeypatch.setattr(services.catalogue, "quota_free", lambda: services.catalogue.entry(SMOL))
    sections = (ROOT / "docs/tutorial.md").read_text().split("\n## ")[1:]
    assert len(sections) >= 5
    for section in sections:
        for query in re.findall(r"127\.0\.0\.1:7860/\?([^)]+)", section):
            page, card = opened(query).do("open"), links.read(query).parameters.get("card")
            assert page.problems == "[]"
            assert card is None or card in cards.named(framing.view_of(page.tab, page.parsed()))
        for quotation in re.findall(r"^> (.+)$", section, re.MULTILINE):
            assert quotation in page.assign({"open.set": True}).text()


def test_a_curves_numbers_have_plain_names_and_both_ends_of_their_interval():
    page = first_view("changes")
    header, *rows = figure_rows(page, "skill", "hand-over")
    assert header == ["series", "position", "tokens that the adapter writes", "reward"]
    curve = page.parsed().findings().skill.curve
    for suffix, name in (("", "mean"), (" (95% low)", "low"), (" (95% high)", "high")):
        found = [row for row in rows if row[0] == f"the whole reply{suffix}"]
        assert [row[2] for row in found] == [*(str(point.tokens) for point in curve[:-1]), "all"]
        close([row[3] for row in found], [getattr(point.reward, name) for point in curve], 1e-9)


@pytest.mark.parametrize("name", ["=1+1", "+x", "-x", "@x", "007", "a\n=b", "\t=1"])
def test_a_series_name_that_a_spreadsheet_might_run_is_quoted(name):
    figure = figures.figure(
        "Plot", [figures.line([0], [1], name=name)], figures.axis("x"), figures.axis("y"), about=None
    )
    assert json.loads(list(csv.reader(io.StringIO(figure_numbers.csv_of(figure))))[1][0]) == name


def test_start_marks_a_reply_by_its_last_number_as_it_says():
    assert [part["rule"] for part in recordings.recorded("sums").run.recipe["reward"]] == ["number"]
    assert "its last number" in Page("start").text()
