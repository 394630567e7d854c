"""What the page's framework takes for granted: of Gradio, of the browser's code, and of each tab."""

import copy
import dataclasses
import re
from itertools import pairwise

import gradio as gr
import pytest
from gradio import queueing, utils
from gradio_client.utils import apply_diff

from tests.harness.server import ROOT
from tests.helpers import Page, call, snapshots
from tokenglass.ui import bar
from tokenglass.ui.framework import block_types, events
from tokenglass.ui.framework.fields import facts_of
from tokenglass.ui.server import gradio_internals
from tokenglass.ui.tabs.registry import TABS

UPGRADED = f"Gradio {gr.__version__} has changed what ui/server/gradio_internals.py relies on"


def test_gradio_still_has_the_internals_that_are_used():
    assert gradio_internals.sent_with(gr.EventData(None, {"a": 1})) == {"a": 1}, UPGRADED
    assert (gradio_internals.current_request(), gradio_internals.caller_has_left()) == (None, False), UPGRADED
    assert gr.Blocks(analytics_enabled=False)._queue.event_ids_to_events == {}, UPGRADED
    assert "alive" in queueing.Event.__init__.__code__.co_names, UPGRADED
    assert gradio_internals.upload_folder().name == "uploads", UPGRADED


def test_no_other_file_reaches_into_gradio():
    for path in (ROOT / "ui").rglob("*.py"):
        reaches = re.search(r"from gradio\.|import gradio\.|\._data\b|\._queue\b", path.read_text())
        assert not reaches or path.name == "gradio_internals.py", path


@pytest.mark.parametrize(
    ("name", "asked"),
    [
        ("chat", {"text": "Hi", "seed": 1, "max_new_tokens": 12, "stop": ["zz", " t"]}),
        ("rollouts", {"prefix": "Hi", "max_new_tokens": 12, "critic_samples": 1}),
        ("train", {"prefix": "Hi", "answer": "e", "max_new_tokens": 2, "steps": 3}),
    ],
)
def test_streamed_snapshots_survive_gradios_diff(name, asked, monkeypatch):
    monkeypatch.setattr("tokenglass.runtime.base.tasks.Pace.due", lambda *_, **__: True)
    sent = [*snapshots(name, **asked), call(name, **asked)]
    assert len(sent) > 2
    for old, new in pairwise(sent):
        assert apply_diff(copy.deepcopy(old), utils.diff(old, new)) == new


@pytest.mark.parametrize("tab", [*TABS.values(), bar.TAB], ids=lambda tab: tab.name)
def test_every_path_that_a_tab_names_exists(tab):
    owners = tab.state.owners
    paths = [*owners.drafts, *owners.results, *owners.selection, *owners.passing, *owners.edits, *tab.fields.values()]
    for path in [*paths, *(path for action in tab.actions.values() for path in action.needs + action.takes)]:
        assert facts_of(tab.state, path).kind


@pytest.mark.parametrize("kind", block_types.Block.__subclasses__(), ids=lambda kind: kind.__name__)
def test_the_browser_types_each_block_as_python_does(kind):
    source = (ROOT / "assets/web/types.js").read_text()
    described = re.search(rf'\{{\{{type: "{kind.__name__.lower()}",(.*?)\}}\}} {kind.__name__}\b', source, re.DOTALL)
    sent = {field.name for field in dataclasses.fields(kind)} - {"about", "numbers"}
    assert set(re.findall(r"(\w+)\??:", described[1])) == sent


def test_a_drawing_leaves_out_what_the_browser_has():
    page = Page("attention", open={"layers": True}).assign({"form.text": "The kettle is on. " * 30}).do("run")
    first = events.as_text(events.draw(page.tab, {"state": page.state, "known": []}))
    known = re.findall(r'"#":"(\w+)"', first)
    later = events.as_text(events.draw(page.tab, {"state": page.state | {"query": 5}, "known": known}))
    assert (first.count('"bdata"'), later.count('"bdata"')) == (2, 1)
    assert '"labels":{"#"' in later
    assert len(later) < len(first) / 5
