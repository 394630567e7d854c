"""An embedded curve in Chromium, in a fresh profile, beside the same curve in the whole app."""

import statistics
from collections.abc import Iterator
from typing import Any, NamedTuple

from bench.measure import Row
from tests.harness.browser import Visitor, chromium
from tests.harness.server import Server

_VISITS = 5
_CARD = "?tab=train&card=reward"
_SKETCH = ".tg-plot path"
_PLOTLYS = ".scatterlayer .point"
_MOST_SECONDS = 1
_MOST_MEGABYTES = 2

# From the start of the navigation to the end of the frame that shows `drawn`.
_PAINTED = """drawn => document.querySelector(drawn)
  && new Promise((resolve) => requestAnimationFrame(() => setTimeout(() => resolve(performance.now() / 1000))))"""
_SIZES = "performance.getEntries().flatMap((entry) => entry.decodedBodySize ?? [])"


class _Visit(NamedTuple):
    seconds: float
    megabytes: float  # unpacked, of all that was fetched until the page came to rest
    requests: float

    def __str__(self) -> str:
        return f"{self.seconds:.2f} s, {self.megabytes:.2f} MB, {self.requests:.0f} requests"


def _visit(browser: Any, url: str, drawn: str) -> _Visit:
    with browser.new_context() as profile:
        page = profile.new_page()
        page.add_init_script("performance.setResourceTimingBufferSize(2000)")
        page.goto(url, wait_until="commit")
        seconds = page.wait_for_function(_PAINTED, arg=drawn).json_value()
        page.wait_for_function("window.tokenglass.current.isIdle")
        sizes = page.evaluate(_SIZES)
    return _Visit(seconds, sum(sizes) / 1e6, len(sizes))


def run() -> Iterator[Row]:
    with Server() as server, chromium() as browser:
        with Visitor(browser, server.url + _CARD) as first:
            first.at("train")
        ways = (
            (f"{_CARD}&figure=curves&embed=1", _SKETCH),
            (f"{_CARD}&embed=1", _SKETCH),
            (_CARD, _SKETCH),
            (_CARD, _PLOTLYS),
        )
        rounds = [[_visit(browser, server.url + query, drawn) for query, drawn in ways] for _ in range(_VISITS)]
    figure, card, sketch, plotly = (
        _Visit(*map(statistics.median, zip(*visits, strict=True))) for visits in zip(*rounds, strict=True)
    )
    for what, visit in (("An embedded curve", figure), ("An embedded card with its curves", card)):
        is_met = visit.seconds <= _MOST_SECONDS and visit.megabytes < _MOST_MEGABYTES
        target = f"{_MOST_SECONDS} s, {_MOST_MEGABYTES} MB"
        yield Row(what, str(visit), f"{plotly} with Gradio and Plotly", target, is_met)
    yield Row("The first curve in the app", f"{sketch.seconds:.2f} s", f"{plotly.seconds:.2f} s until Plotly's")
