"""Calls the app's endpoints and tabs in this process."""

import json
import secrets
from pathlib import Path

import numpy as np
import plotly.graph_objects as go
import pytest
import torch
from gradio.utils import get_upload_folder

from runtime.catalogue import catalogue
from runtime.errors import Refusal
from runtime.tasks import finish
from ui import panel
from ui.api import ENDPOINTS
from ui.portable import objects
from ui.registry import TABS
from ui.tabs import bar

SAMPLES = Path(__file__).parent / "samples"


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
    path = Path(get_upload_folder()) / secrets.token_hex(8) / name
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
    return {own["id"]: own["prob"] for own in call("inspect", run_id=run["run_id"], top_k=50)["next"]}, ids_of(run)


def assert_predicts_like(module, tolerance=1e-5, **request):
    probabilities, ids = next_probabilities(**request)
    with torch.no_grad():
        expected = module(input_ids=torch.tensor([ids])).logits[0, -1].softmax(-1)
    close(list(probabilities.values()), expected[list(probabilities)], tolerance)


def base_logits(name):
    with torch.no_grad():
        return catalogue().network(name).forward(torch.tensor([[0, 40, 50, 60]]), keep=0)[0]


def hook_count(name):
    return catalogue().network(name).hooks


class Page:
    """One tab without a browser: its state as JSON, and the frames of its actions."""

    def __init__(self, name, **state):
        self.tab = bar.TAB if name == "bar" else TABS[name]
        self.state = self.tab.state().model_dump() | state

    def act(self, action, **args):
        *self.frames, last = panel.frames(self.tab, {"state": self.state, "action": action, "args": args})
        self.state |= json.loads(json.dumps(last.get("patch", {})))
        self.notice, self.goto = json.dumps(last.get("notice", ""), ensure_ascii=False), last.get("goto")
        assert "Unexpected" not in self.notice
        return self

    def do(self, action, **args):
        assert self.act(action, **args).notice == '""'
        return self

    def text(self):
        """Draws the tab, checks each figure against Plotly's own schema, and returns everything as text."""
        view = panel.view(self.tab, self.tab.state.model_validate(self.state))
        drawn = json.dumps(view, allow_nan=False, ensure_ascii=False)
        for block in objects(json.loads(drawn), depth=-50):
            if block.get("type") == "figure":
                go.Figure(block["data"], block["layout"])
        return drawn
