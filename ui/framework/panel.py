"""Puts a tab on the page, as one Gradio component that draws blocks.

Only a job goes through Gradio's queue, which carries the visitor's ZeroGPU quota. All else is a plain call.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import gradio as gr

from tokenglass.runtime.base.errors import explain
from tokenglass.runtime.base.schema import Json
from tokenglass.ui.framework import events
from tokenglass.ui.framework.messages import notice
from tokenglass.ui.framework.tab import Tab
from tokenglass.ui.server import bundling
from tokenglass.ui.server.assets import read_asset
from tokenglass.ui.server.gradio_internals import component_id, sent_with

Call = Callable[[Any], Json]


def _answering(name: str, call: Call) -> Callable[[Any], str]:
    """Gradio finds a server function by its name, and would swallow its exception."""

    def answer(payload: Any) -> str:
        try:
            return events.as_text(call(payload))
        except Exception as error:  # noqa: BLE001 (explain logs what is unexpected)
            return events.as_text({"notice": notice(explain(error).message)})

    answer.__name__ = name
    return answer


def mount(tab: Tab[Any], *more_calls: Call) -> Json:
    """Returns what a page without Gradio's script needs to reach the tab."""

    def act(event: gr.EventData) -> Iterator[str]:
        yield from map(events.as_text, events.frames(tab, sent_with(event)))

    calls: dict[str, Call] = {
        function.__name__: partial(function, tab) for function in (events.draw, events.hints, events.quick)
    }
    calls |= {function.__name__: function for function in (events.stop, events.running, *more_calls)}
    panel = gr.HTML(
        "{}",
        html_template=f'<div class="tg" data-tab="{tab.name}" hidden></div>',
        js_on_load=read_asset("mount.js").replace("PAGE_BUNDLE", bundling.address("page.js")),
        apply_default_css=False,
        server_functions=[_answering(name, call) for name, call in calls.items()],
    )
    acting = panel.act(
        act,
        None,
        panel,
        show_progress="hidden",
        trigger_mode="multiple",
        concurrency_limit=None,
        api_visibility="private",
    )
    return {"component": component_id(panel), "act": acting["id"], "calls": list(calls)}
