"""Calls the app's endpoints and tabs in this process."""

import json
import re
import secrets
from pathlib import Path

import numpy as np
import plotly.graph_objects as go
import pytest
import torch

from tokenglass.runtime.base.errors import Refusal
from tokenglass.runtime.base.schema import parse
from tokenglass.runtime.base.tasks import finish
from tokenglass.service.services import services
from tokenglass.ui import bar
from tokenglass.ui.api import ENDPOINTS
from tokenglass.ui.framework import events
from tokenglass.ui.framework.fields import facts_of
from tokenglass.ui.framework.salvage import salvage
from tokenglass.ui.server.gradio_internals import upload_folder
from tokenglass.ui.tabs.registry import TABS

SAMPLES = Path(__file__).parent / "samples"


def objects(tree):
    """Every JSON object in a tree."""
    if isinstance(tree, dict):
        yield tree
    for child in tree.values() if isinstance(tree, dict) else tree if isinstance(tree, list) else ():
        yield from objects(child)


def call(name, /, **request):
    # Through JSON, as over the wire: an array or a NaN in a reply fails here.
    return json.loads(json.dumps(finish(ENDPOINTS[name].call(request)), allow_nan=False))


def snapshots(name, /, **request):
    return [progress.partial for progress in ENDPOINTS[name].call(request) if progress.partial is not None]


def refused(name, /, **request):
    with pytest.raises(Refusal) as caught:
        call(name, **request)
    assert "Unexpected" not in caught.value.message
    return caught.value.message


def ids_of(result):
    return [token["id"] for token in result["tokens"]]


def uploaded(name, content):
    path = upload_folder() / secrets.token_hex(8) / name
    path.parent.mkdir(parents=True)
    path.write_bytes(content)
    return {"path": str(path)}


def close(actual, expected, tolerance):
    np.testing.assert_allclose(
        np.asarray(actual, dtype=float), np.asarray(expected, dtype=float), atol=tolerance, rtol=0
    )


def flat(rows):
    return [value for row in rows for value in row]


def next_probabilities(**request):
    """The app's whole next-token distribution, as far as /inspect lists it: token id to probability."""
    run = call("analyze", **request)
    return {
        candidate["id"]: candidate["prob"] for candidate in call("inspect", run_id=run["run_id"], top_k=50)["next"]
    }, ids_of(run)


def assert_predicts_like(module, tolerance=1e-5, **request):
    probabilities, ids = next_probabilities(**request)
    with torch.no_grad():
        expected = module(input_ids=torch.tensor([ids])).logits[0, -1].softmax(-1)
    close(list(probabilities.values()), expected[list(probabilities)], tolerance)


def base_logits(name):
    with torch.no_grad():
        return services.catalogue.network(name).forward(torch.tensor([[0, 40, 50, 60]]), keep=0)[0]


def hook_count(name):
    return services.catalogue.network(name).hooks


def over_the_wire(reply):
    return json.loads(events.as_text(reply), parse_constant=pytest.fail)


def in_page_words(text):
    """No endpoint, request field or pydantic phrase."""
    return not re.search(r"Unexpected|Run /|max_new|_id\b|critic_|Input should|instance of|after validation", text)


class Page:
    """One tab without a browser: its state as JSON, and the frames of its actions."""

    def __init__(self, name, **state):
        self.tab = bar.TAB if name == "bar" else TABS[name]
        self.state = self.tab.state().model_dump() | state
        self.told = None

    def act(self, action, mend=None, stop_when=None, **args):
        event = {"state": self.state, "action": action, "args": args, "mend": mend, "ticket": secrets.token_hex(8)}
        if action == "open":
            event |= {"action": "restore", "opening": True}
        known = self.tab.actions.get(event["action"])
        self.frames = []
        is_stopped = False
        for frame in [events.quick(self.tab, event)] if known and not known.is_job else events.frames(self.tab, event):
            self.frames.append(over_the_wire(frame))
            if stop_when and stop_when(self.frames[-1].get("changes", {})):
                events.stop({"ticket": event["ticket"]})
                is_stopped = True
        last = self.frames.pop()
        self.state |= last.get("changes", {})
        if "again" in last and not is_stopped:
            earlier = self.frames
            self.act(last["again"]["action"], stop_when=stop_when, **last["again"]["args"])
            self.frames[:0] = earlier
            return self
        self.goto, self.file, self.told = last.get("goto"), last.get("file"), last.get("notice")
        self.notice = json.dumps(self.told or "", ensure_ascii=False)
        assert "Unexpected" not in self.notice
        self._check_names(self.told)
        return self

    def do(self, action, **args):
        assert self.act(action, **args).notice == '""'
        return self

    def press(self, label):
        """Presses a button of the last notice, or else of the view."""
        blocks = [*objects(self.told), *objects(self.drawing())]
        button = next(block for block in blocks if block.get("type") == "button" and label in block["label"])
        assert not button.get("disabled")
        self.assign(button.get("assign", {}))
        return self.act(button["action"], button.get("mend"), **button.get("args", {})) if "action" in button else self

    def assign(self, fields):
        for path, value in fields.items():
            *names, last = path.split(".")
            holder = self.state
            for name in names:
                holder = holder[int(name) if isinstance(holder, list) else name]
            holder[last] = value
        return self

    def follow(self):
        """The tab that the last action led to."""
        page = Page(self.goto["tab"], bar=self.state["bar"], shelf=self.state["shelf"])
        page.assign(self.goto["assign"] | self.goto["add"])
        return page.do(self.goto["action"], **self.goto["args"]) if self.goto["action"] else page

    def parsed(self):
        state, problems = salvage(self.tab.state, self.state)
        assert not problems
        return state

    def drawing(self):
        drawing = over_the_wire(events.draw(self.tab, {"state": self.state}))
        self._check_names(drawing)
        return drawing

    def text(self):
        """Draws the tab, checks each figure against Plotly's own schema, and returns everything as text."""
        drawing = self.drawing()
        for block in objects(drawing):
            if block.get("type") == "figure":
                go.Figure(block["data"], block["layout"])
        return json.dumps(drawing, ensure_ascii=False)

    def _check_names(self, drawn):
        """Every field and action that a block names exists, and a button's arguments fit its action."""
        for block in objects(drawn):
            if block.get("type") in ("control", "fold", "strip", "zoom", "button", "chip", "pick", "upload"):
                picked = [block.get("x"), block.get("y"), *block.get("custom", [])]
                for path in filter(None, [block.get("field"), *block.get("assign", {}), *picked]):
                    facts_of(self.tab.state, path)
                    assert not path.startswith("open.") or self.tab.state(open={path[5:]: True}).open
                for name in filter(None, map(block.get, ("action", "submit", "on_change"))):
                    schema = self.tab.actions[name].args_schema
                    if schema and block["type"] == "button" and not (block.get("disabled") or block.get("mend")):
                        parse(schema, block.get("args", {}))
            if block.get("type") == "control":
                assert block["label"]
