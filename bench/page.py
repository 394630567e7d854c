"""The page in Chromium: from a click to the next painted frame."""

import json
import random
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from functools import partial
from typing import Any

from bench.measure import Row, prose, timed
from tests.harness.browser import TABS, Visitor, chromium
from tests.harness.http_visitor import HttpVisitor
from tests.harness.server import Server
from tokenglass.runtime.base.config import CPU_MODELS

_CLICKS = 9
_IMPORTS = "import os, gradio, transformers.modeling_layers; os._exit(0)"

# Does what a pointer would, and waits until the answer is drawn and a frame has been painted.
_REPAINT = """async (element, value) => {
  performance.clearResourceTimings();
  const began = performance.now();
  if (value === null) element.click();
  else {
    element[element.tagName === "SELECT" ? "selectedIndex" : "value"] = value;
    element.dispatchEvent(new Event("input"));
  }
  while (!window.tokenglass.current.isIdle) await new Promise((resolve) => setTimeout(resolve));
  await new Promise((resolve) => requestAnimationFrame(() => setTimeout(resolve)));
  const sizes = performance.getEntriesByType("resource").map((entry) => entry.decodedBodySize);
  return [performance.now() - began, Math.max(0, ...sizes)];
}"""


def _repaints(what: str, moves: list[tuple[Any, Any]], most_ms: int, most_kb: int = 1000) -> Row:
    times, sizes = zip(*(element.evaluate(_REPAINT, value) for element, value in moves), strict=True)
    median = statistics.median(times)
    measured = f"{median:.0f} ms, {max(sizes) / 1e3:.0f} kB"
    return Row(what, measured, "", f"{most_ms} ms, {most_kb:,} kB", median <= most_ms and max(sizes) <= 1000 * most_kb)


def _attention(visitor: Any) -> Iterator[Row]:
    visitor.open("Attention").fill("Text to look inside", prose(4096)).button("Analyze").click()
    visitor.idle(seconds=900)
    assert visitor.tokens().count() == 4096
    visitor.field("Attention map").scroll_into_view_if_needed()  # out of sight it would not be drawn
    yield _repaints("Click a token, 4,096 tokens", _tokens(visitor, 4000), 100, 100)
    visitor.pick(4095)
    layers = [(visitor.field("Layer"), 1 + 3 * step) for step in range(_CLICKS)]
    yield _repaints("Choose a layer, 4,096 tokens", layers, 300)
    yield _repaints("Choose a head, 4,096 tokens", [(visitor.field("Head"), 1 + step) for step in range(_CLICKS)], 300)
    visitor.choose("Head", "mean")
    yield _repaints("Choose a layer with the mean of heads, 4,096 tokens", layers, 250)
    for title in ("Which head", "other layers", "logit lens"):
        visitor.unfold(title)
    visitor.choose("Head", "1").field("Tokens").scroll_into_view_if_needed()
    unfolded = _repaints("Click a token, with heads, layers and lens unfolded", _tokens(visitor, 3990), 100)
    yield unfolded._replace(target="", met=None)


def _tokens(visitor: Any, last: int) -> list[tuple[Any, None]]:
    spans = visitor.panel.locator(".tg-strip span")
    return [(spans.nth(last - 400 * step), None) for step in range(_CLICKS)]


def _served_at_the_start() -> Row:
    """As the page asks for them, one tab after the other, but with no browser to share the cores."""
    server = Server(CPU_MODELS)
    server.listen()
    began = time.perf_counter()
    try:
        with HttpVisitor(server.url) as visitor:
            first = visitor.ask("bar", "boot", {"query": ""})
            views = [visitor.open(tab.lower(), first["states"][tab.lower()]) for tab in ("Start", *TABS)]
            seconds = time.perf_counter() - began
    finally:
        server.stop()
    assert "not computed yet" not in json.dumps(views)
    return Row("From listening until all ten tabs are served", f"{seconds:.2f} s", "", "1 s", seconds <= 1)


def _first_visit(browser: Any, url: str) -> Iterator[Row]:
    """It begins the moment that the server listens."""
    began = time.perf_counter()
    with Visitor(browser, url, bare=True) as visitor:
        visitor.root.locator(".tg[data-tab=start] .tg-headline").wait_for()
        seconds = time.perf_counter() - began
        yield Row("From listening until a fresh profile shows Start", f"{seconds:.2f} s", "", "1 s", seconds <= 1)
        buttons = {title: visitor.root.get_by_role("tab", name=title, exact=True) for title in TABS}
        times = {title: button.evaluate(_REPAINT, None)[0] / 1000 for title, button in buttons.items()}
    slowest = max(times, key=times.__getitem__)
    measured = f"{statistics.median(times.values()):.2f} s; the slowest, {slowest}, {times[slowest]:.2f} s"
    yield Row("Then each tab, from its first click until it is finished", measured, "", "1 s", times[slowest] <= 1)


def _preview(visitor: Any, title: str) -> Row:
    draw = random.Random(0)
    words = prose(400).split()
    rows = [
        {
            "reward": draw.random(),
            "logp": [-draw.expovariate(1) for _ in range(256)],
            "tokens": [f" {word}" for word in draw.choices(words, k=256)],
        }
        for _ in range(16)
    ]
    file = {"name": "group.json", "mimeType": "application/json", "buffer": json.dumps(rows).encode()}
    visitor.open(title).unfold("Bring your own").panel.locator("input[type=file]").set_input_files(file)
    visitor.panel.locator(".tg-badge", has_text="Imported numbers").wait_for()
    visitor.idle().choose("Colour by", "Push").unfold("From an advantage").field("Drift").scroll_into_view_if_needed()
    visitor.panel.locator(".main-svg").first.wait_for()  # the sketches that come before Plotly's are quicker
    moves = [(visitor.field("Drift"), 0.2 * (step + 1)) for step in range(_CLICKS)]
    return _repaints(f"Move a {title} slider, 16 rollouts of 256 tokens", moves, 200)


def run() -> Iterator[Row]:
    yield _served_at_the_start()
    server = Server(CPU_MODELS)
    with chromium() as browser:
        floor, _ = timed(partial(subprocess.run, [sys.executable, "-c", _IMPORTS], check=True))
        started, _ = timed(server.listen)
        try:
            yield from _first_visit(browser, server.url)
            yield Row(
                "From the command to a listening server", f"{started:.1f} s", f"{floor:.1f} s to import the libraries"
            )
            yield _opening("Start, in a fresh profile", browser, server.url, ".tg-answer", 1.5)
            visitor = Visitor(browser, server.url).at("chat")
            with visitor:
                yield from (_preview(visitor, title) for title in ("GRPO", "PPO"))
                yield from _attention(visitor)
        finally:
            server.stop()


def _opening(what: str, browser: Any, url: str, drawn: str, most: float) -> Row:
    """From the start of the navigation to the frame in which `drawn` is there."""
    times = []
    for _ in range(5):
        with browser.new_context() as profile:
            page = profile.new_page()
            page.goto(url, wait_until="commit")
            moment = page.wait_for_function("drawn => document.querySelector(drawn) && performance.now()", arg=drawn)
            times.append(moment.json_value() / 1000)
    seconds = statistics.median(times)
    return Row(what, f"{seconds:.2f} s", "", f"{most:g} s", seconds <= most)
