"""Links and embeds in Chromium, across a restart of the server."""

import html
import re
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import httpx
import pytest
from playwright.sync_api import expect

from tests.harness.browser import TABS, Visitor
from tests.harness.server import Server


def explore(visitor, title):
    visitor.open(title)
    if title == "Chat":
        visitor.unfold("System prompt").fill("Longest reply", 8).fill("Message", "Hello").press("Send")
        visitor.press("Tokens").pick(2, "Reply tokens")
    elif title == "Attention":
        visitor.fill("Text to look inside", "The kettle is on").press("Options").fill("Generate", 3).press("Analyze")
        visitor.choose("Layer", "1").choose("Head", "2").press("Switch this head off").pick(3)
    elif title == "Layers":
        visitor.fill("Text to trace", "The cat sat on").press("Read without fitting").pick(1)
    elif title == "Causes":
        for label in ("Second prompt", "Right token", "Wrong token"):
            visitor.field(label).fill("")
        visitor.fill("Prompt", "The cat sat").press("Quick look").choose("Patch", "MLPs").press("Sweep")
        visitor.press("Take the top 3 as the parts to patch").press("Apply")
    elif title == "Changes":
        visitor.pick(1, "The reply, coloured by its change").press("Unrelated texts")
    elif title in ("Train", "Logs"):
        visitor.choose("Run", "Recorded: Guess the number, GRPO").choose("Compare with", "Recorded: Sums, GRPO")
        (visitor.unfold("Every reply") if title == "Train" else visitor).fill("Step", 20)
    else:
        visitor.fill("Prompt", "Hello").press("Sample").fill("Reward of rollout 2", 3)
        visitor.unfold("From an advantage").fill("Drift", 0.5).pick(1, "Rollout 2")
        if title == "PPO":
            visitor.unfold("Change the critic").fill("Value here", 0.4)


def seen(visitor):
    """All the words, numbers and selections on the tab that an embed shows too."""
    return visitor.panel.evaluate(
        """panel => [...panel.querySelectorAll('.tg-strip, .tg-caption, .tg-message, .tg-table, [aria-selected]')]
            .map(part => part.textContent)"""
    )


@pytest.fixture(scope="module")
def shared(browser, folders):
    with Server([folders["llama"]]) as server:
        views = {}
        with Visitor(browser, server.url) as visitor:
            visitor.at("chat")
            for title in TABS:
                explore(visitor, title)
                views[title] = visitor.share(), visitor.share("Embed"), seen(visitor)
        server.stop()
        server.start()
        yield server, views


@pytest.mark.parametrize("title", TABS)
def test_a_link_gives_the_same_view_after_a_restart(browser, shared, title):
    link, _, expected = shared[1][title]
    with Visitor(browser, link) as visitor:
        assert seen(visitor.at(title)) == expected


@pytest.mark.parametrize(("width", "scheme", "half"), [(700, "light", 0), (390, "dark", 1)])
def test_an_embed_works_from_another_origin(browser, shared, tmp_path, width, scheme, half):
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as blog:
        threading.Thread(target=blog.serve_forever, daemon=True).start()
        for title, (_, snippet, expected) in list(shared[1].items())[half::2]:
            (tmp_path / "post.html").write_text(f'<link rel="icon" href="data:,"><body style="margin:0">{snippet}')
            with Visitor(
                browser, f"http://localhost:{blog.server_port}/post.html", width, scheme=scheme, frame=True
            ) as visitor:
                assert seen(visitor.at(title)) == expected
                expect(visitor.root.get_by_role("tab", name="Chat")).to_be_hidden()
                assert "embed" not in visitor.root.get_by_role("link", name="Open in Tokenglass").get_attribute("href")
                assert visitor.root.evaluate("document.documentElement.scrollWidth") <= width
                assert visitor.root.evaluate("document.body.classList.contains('dark')") == (scheme == "dark")
                visitor.panel.locator(".tg-heads button, .tg-strip > span, .tg-finding button").first.click()
                assert seen(visitor.idle()) != expected
        blog.shutdown()


def test_the_web_component_works_from_another_origin(browser, shared, tmp_path):
    server, views = shared
    link, _, expected = views["Attention"]
    entry = re.search(r"assets/index-[\w-]+\.js", httpx.get(server.url).text)[0]
    (tmp_path / "post.html").write_text(
        f'<link rel="icon" href="data:,"><script type="module" src="{server.url}{entry}"></script>'
        f'<h1>A post</h1><gradio-app src="{html.escape(link)}"></gradio-app>'
    )
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as blog:
        threading.Thread(target=blog.serve_forever, daemon=True).start()
        with Visitor(browser, f"http://localhost:{blog.server_port}/post.html") as visitor:
            assert seen(visitor.at("attention")) == expected
            assert visitor.fill("Text to look inside", "One two").press("Analyze").state()["form"]["text"] == "One two"
            assert seen(visitor) != expected
            assert visitor.share().startswith(server.url)
            assert visitor.open("Logs").page.url.endswith("/post.html")
            assert visitor.page.evaluate("[history.state, /tokenglass/.test(Object.keys(localStorage))]") == [
                None,
                False,
            ]
        blog.shutdown()


def test_a_restart_in_mid_visit_loses_nothing(browser, shared):
    server = shared[0]
    with Visitor(browser, server.url) as visitor:
        explore(visitor.at("chat"), "Attention")
        expected = seen(visitor)
        server.stop()
        visitor.button("Analyze").click()
        expect(visitor.panel.get_by_role("alert")).to_contain_text("did not answer")
        with visitor.page.expect_event("load", timeout=120_000):  # Gradio reloads once the server is back
            server.start()
        assert seen(visitor.at("attention")) == expected
        visitor.problems.clear()  # the browser logs each refused connection
