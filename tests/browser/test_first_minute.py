"""Arriving, finding the way by pointer, keys and finger, and publishing a result."""

import io
import re

import httpx
import pytest
from PIL import Image
from playwright.sync_api import expect

from tests.harness.blog import post
from tests.harness.browser import TABS, Visitor
from tests.harness.server import ROOT
from tokenglass.ui.server.assets import SENTENCE

AXE = (ROOT / "node_modules/axe-core/axe.min.js").read_text()
SERIOUS = """async () => (await axe.run({resultTypes: ["violations"]})).violations
    .filter(({impact}) => ["serious", "critical"].includes(impact))
    .map(({id, nodes}) => `${id}: ${nodes.length}, ${nodes[0].html.slice(0, 150)} ${nodes[0].failureSummary}`)"""
SHADES = "all => all.map(one => one.style.backgroundColor)"
PHONE = {"width": 390, "has_touch": True, "is_mobile": True}
MARKDOWN = """# Sums
**Twelve** is $3 \\times 4$, or 2*3*2, for $5 and $6. [Here](https://example.org/a) and [not](javascript:window.ran=1).

```python
def f():
    return "<b>"
```

| a | b |
|---|---|
| 1 | ![x](http://127.0.0.1:1/a.png) <img src=x onerror="window.ran=1"> |

שלום עולם, 12"""


@pytest.fixture
def visitor(browser, server):
    with Visitor(browser, server.url, bare=True) as opened:
        yield opened.at("start")


def test_start_plays_a_run_and_leads_in_three_ways(visitor):
    assert SENTENCE in visitor.text()
    assert not visitor.page.evaluate("window.Plotly || window.tokenglass.panels.chat.host")
    expect(visitor.panel.locator("output")).to_have_text("step 2")
    visitor.field("Training step").press("Home")
    before = visitor.panel.locator(".tg-player").inner_text()
    assert f"from {visitor.panel.locator('.tg-score strong').inner_text()} right" in visitor.text()
    visitor.field("Training step").press("End")
    assert before.count("✓") < visitor.panel.locator(".tg-player").inner_text().count("✓")
    for label, tab in (("Look inside a model", "attention"), ("Train one", "train"), ("Debug my run", "logs")):
        visitor.button(label).click()
        visitor.at(tab).open("Start")
    visitor.in_bar("Guide").bar.get_by_role("button", name="Tutorial").first.click()
    expect(visitor.bar.get_by_role("heading", name="What does GRPO really teach a model?")).to_be_visible()


@pytest.mark.main_job
def test_a_lesson_is_guessed_by_keys_and_back_and_forward_step_through_the_course(visitor):
    visitor.press("1. How a model predicts")
    assert visitor.page.url.endswith("?tab=start&card=predict")
    assert visitor.panel.locator(".tg-takeaway").count() == 0
    visitor.field("Your guess, in percent").press("End")
    visitor.button("Show the answer").press("Enter")
    assert "You guessed 100%" in visitor.idle().text()
    visitor.press("Next: Learning from examples").panel.locator(".tg-options > button").first.click()
    visitor.idle().page.evaluate(AXE)
    assert visitor.page.evaluate(SERIOUS) == []
    assert not visitor.page.evaluate("window.Plotly")
    visitor.button("Run SFT yourself in Train").click()
    assert visitor.at("train").state()["form"]["algorithm"] == "sft"
    for card in ("sft", "predict", "run"):
        visitor.page.go_back()
        expect(visitor.at("start").card(card)).to_be_visible()
    visitor.page.go_forward()
    expect(visitor.card("predict")).to_be_visible()
    assert "You guessed 100%" in visitor.reload().text()


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_axe_finds_nothing_serious(browser, server, scheme):
    with Visitor(browser, server.url, scheme=scheme, bare=True) as visitor:
        visitor.at("start").page.evaluate(AXE)
        found = {title: visitor.open(title).page.evaluate(SERIOUS) for title in ("Start", *TABS)}
        visitor.open("Start").in_bar("Guide").open("Logs").in_bar("Share").in_bar("Models and adapters")
        found["bar"] = visitor.page.evaluate(SERIOUS)
    assert {title: faults for title, faults in found.items() if faults} == {}


def test_keys_walk_the_tabs_and_a_map_and_a_term_explains_itself(visitor):
    visitor.root.get_by_role("tab", name="Start").press("ArrowRight")
    visitor.at("chat").page.keyboard.press("ArrowRight")
    plot = visitor.at("attention").field("Attention map")
    plot.press("ArrowUp")
    query, key = (visitor.idle().state()[name] for name in ("query", "key"))
    plot.press("ArrowLeft")
    assert (query, visitor.idle().state()["key"]) == (visitor.tokens().count() - 2, key - 1)
    visitor.pick(visitor.tokens().count() - 1)
    expect(visitor.card("text").locator(".tg-arcs path").first).to_be_attached()
    term = visitor.card("text").locator(".tg-term:visible").first
    term.focus()
    assert term.get_attribute("data-meaning") in term.evaluate("term => getComputedStyle(term, '::after').content")


def test_stop_stands_beside_its_button_and_progress_is_announced(tiny_visitor):
    visitor = tiny_visitor
    visitor.open("Train").button("Train").click()
    stop, pressed = visitor.button("Stop").bounding_box(), visitor.button("Train").bounding_box()
    assert abs(stop["x"] - pressed["x"]) + abs(stop["y"] - pressed["y"]) < 100
    expect(visitor.panel.get_by_role("status").last).not_to_be_empty()
    expect(visitor.press("Stop").panel.get_by_role("status").last).to_have_text("Finished")


def test_on_a_phone_targets_are_large_and_a_map_lets_the_page_scroll(browser, server):
    with Visitor(browser, f"{server.url}?tab=attention", **PHONE) as visitor:
        targets = visitor.at("attention").root.locator(".tg :is(.tg-button, select, [role=tab]):visible")
        assert min(targets.evaluate_all("all => all.map(one => one.offsetHeight)")) >= 40
        area = visitor.field("Attention map").locator(".nsewdrag")
        area.scroll_into_view_if_needed()
        box, before = area.bounding_box(), visitor.page.evaluate("scrollY")
        touch, (x, y) = visitor.context.new_cdp_session(visitor.page), (box["x"] + 50, box["y"] + box["height"] - 20)
        for kind, rise in [("touchStart", 0), *(("touchMove", 15 * step) for step in range(1, 9))]:
            touch.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": [{"x": x, "y": y - rise}]})
        touch.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
        visitor.page.wait_for_function("before => scrollY > before + 50", arg=before)
        assert visitor.idle().state()["window"] is None


def test_a_reply_is_markdown_and_stays_inert(tiny_visitor):
    visitor = tiny_visitor
    visitor.context.grant_permissions(["clipboard-read", "clipboard-write"])
    reply = visitor.open("Chat").press("Edit").fill("Reply", MARKDOWN).press("Save").panel.locator(".tg-prose")
    assert [reply.locator(tag).count() for tag in ("h3", "strong", "em", "math mo", "table", "img")] == [
        1,
        1,
        0,
        1,
        1,
        0,
    ]
    assert reply.locator("a").evaluate_all("all => all.map(a => a.href)") == [
        "https://example.org/a",
        "http://127.0.0.1:1/a.png",
    ]
    assert reply.locator(".tg-is-keyword").all_inner_texts() == ["def", "return"]
    assert reply.locator("p").last.evaluate("line => getComputedStyle(line).direction") == "rtl"
    reply.get_by_role("button", name="Copy").click()
    expect(reply.get_by_role("button", name="Copied")).to_be_visible()
    assert visitor.page.evaluate("navigator.clipboard.readText()") == 'def f():\n    return "<b>"'
    assert visitor.page.evaluate("window.ran") is None


def test_a_link_previews_as_ours(server):
    page = httpx.get(f"{server.url}?tab=changes").text
    tags = re.findall(r'<meta\s+(?:property|name)="((?:og|twitter):\w+)"\s+content="([^"]*)"', page)
    assert len(tags) == len(dict(tags))
    assert (dict(tags)["og:title"], dict(tags)["twitter:description"]) == ("Tokenglass", SENTENCE)
    assert Image.open(io.BytesIO(httpx.get(dict(tags)["og:image"]).content)).size == (1200, 630)


@pytest.mark.main_job
def test_a_post_is_written_over_a_reload_and_its_file_answers_with_no_server(browser, server):
    with Visitor(browser, f"{server.url}?tab=attention", scheme="dark", width=390) as visitor:
        visitor.at("attention").choose("Layer", "3").choose("Head", "2").press("Switch this head off").collect("text")
        expected = visitor.pick(5).card("text").locator(".tg-strip > span").evaluate_all(SHADES)
        visitor.bar.get_by_role("textbox", name="Title").fill("Heads")
        visitor.bar.get_by_label("Text before card 1").fill("First **this**.")
        visitor.open("Start").collect("run").collect("run").in_bar("Remove card 3").in_bar("Move card 2 up")
        visitor.reload().in_bar("Your post: 2 cards").bar.get_by_label("Link each card").check()
        file = visitor.read_post()
        assert file.locator("[data-card]").evaluate_all("all => all.map(one => one.dataset.card)") == ["run", "text"]
        assert all(words in file.inner_text("main") for words in ("Heads", "First this.", "“red seven", "3.2 zeroed"))
        link = file.get_by_role("link").last
        authors = link.get_attribute("href")
        file.get_by_role("listbox").get_by_role("option").nth(4).click()
        file.keyboard.press("ArrowRight")
        assert file.locator(".tg-strip > span").evaluate_all(SHADES) == expected
        assert file.locator(".tg-remark:not(:empty)").count() == 0
        expect(link).not_to_have_attribute("href", authors)
        file.evaluate(AXE)
        assert file.evaluate(SERIOUS) == []
        assert file.evaluate("document.documentElement.scrollWidth <= innerWidth")
        assert Image.open(io.BytesIO(file.screenshot())).convert("L").getpixel((3, 3)) < 60
        address = link.get_attribute("href")
        assert visitor.problems == []
        visitor.context.set_offline(False)
        assert file.evaluate("url => fetch(url, {mode: 'no-cors'}).then(() => 'sent', () => 'no')", server.url) == "no"
        file.close()  # so that the policy's report has come
        visitor.problems = [said for said in visitor.problems if not re.search("Content.Security.Policy", said)]
    with Visitor(browser, address) as reader:
        assert [reader.at("attention").state()[name] for name in ("layer", "head", "query")] == [3, 2, 5]


def test_a_post_with_three_embeds_fits_a_laptop_and_a_phone(browser, server, visitor, tmp_path):
    cards = {"GRPO": "advantages", "Train": "reward", "Changes": "tokens"}
    visitor.open("GRPO").unfold("From a reward")
    snippets = [visitor.open(title).embed(card) for title, card in cards.items()]
    script = f'<script src="{server.url}tokenglass/web/embed.js" async></script>'
    for body, device in (("<p>Text.".join(snippets), {}), ("<p>Text.".join(snippets) + script, PHONE)):
        with post(tmp_path, body) as address, Visitor(browser, address, **device) as reader:
            for frame, (title, card) in zip(reader.page.locator("iframe").all(), cards.items(), strict=True):
                frame.scroll_into_view_if_needed()
                reader.root = frame.element_handle().content_frame()
                assert reader.at(title).panel.locator("[data-card]").evaluate_all(
                    "all => all.map(one => one.dataset.card)"
                ) == [card]
                assert "SmolLM2-135M-Instruct" in reader.text()
                assert title != "GRPO" or "What is 12 times 3?" in reader.text()
                fit = "() => innerHeight - document.querySelector('.tg-alone').getBoundingClientRect().bottom"
                reader.root.wait_for_function(f"() => Math.abs(({fit})() - 20) <= 20", timeout=5000)
                assert reader.root.evaluate("document.documentElement.scrollWidth <= innerWidth")
            assert reader.pick(1, "The reply, coloured by its change").state()["position"] == 1


def test_an_embed_plays_once_it_is_seen_keeps_a_chosen_theme_and_has_a_way_back(browser, server, tmp_path):
    frame = f'<iframe src="{server.url}?tab=start&card=run&embed=1&__theme=light" width="100%" height="500"></iframe>'
    with (
        post(tmp_path, f'<p style="height: 2000px">Text.</p>{frame}') as address,
        Visitor(browser, address, scheme="dark", frame=True) as reader,
    ):
        reader.root.locator("output").wait_for()
        reader.page.wait_for_timeout(1500)
        assert (reader.root.inner_text("output"), reader.root.locator("body.dark").count()) == ("step 0", 0)
        reader.page.locator("iframe").scroll_into_view_if_needed()
        expect(reader.root.locator("output")).not_to_have_text("step 0")
        reader.at("start").button("But what did it really learn?").click()
        expect(reader.at("changes").button("Compare")).to_be_visible()
        reader.root.get_by_role("button", name="← Back").click()
        assert reader.at("start").panel.locator(".tg-ways").count() == 0


def test_a_message_as_rl_prompt_leaves_no_group_with_wrong_rewards(tiny_visitor):
    visitor = tiny_visitor
    visitor.open("GRPO").open("Chat").button("Use as RL prompt").click()
    assert visitor.at("grpo").card("rollouts").count() == 0
    assert visitor.in_bar("Undo").card("rollouts").count() == 1
