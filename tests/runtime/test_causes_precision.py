"""Causes in bfloat16, as a GPU runs them, against the same weights in float32.

`PRECISION_MODEL` names another model, and `pytest -s` prints the errors that were found.
"""

import os

import numpy as np
import pytest

from tests.families.causes import PAIRS
from tests.helpers import call, refused
from tokenglass.runtime.base.config import ModelSpec
from tokenglass.runtime.causes.records import Sweep
from tokenglass.runtime.models.catalogue import Entry
from tokenglass.service.services import services
from tokenglass.ui.tabs.causes import verdicts

MODEL = os.getenv("PRECISION_MODEL", "HuggingFaceTB/SmolLM2-135M-Instruct")
WIDE = {"clean": "France's capital is", "corrupt": "Italy's capital is", "right": " Paris", "wrong": " Rome"}
NARROW = {"clean": "I like the", "corrupt": "We like the", "right": " way", "wrong": " idea"}
LATE = {"clean": "I like the", "corrupt": "I like this", "right": " way", "wrong": " idea"}
CELLS = [{"site": "head", "layer": layer, "index": head} for layer in range(20, 26) for head in range(9)]

CHECKS = {
    "attribution": ("attribute", {"pairs": [WIDE]}),
    "attention blocks, denoised": ("patch", {"pairs": [LATE], "site": "attention"}),
    "heads, by gradient": ("patch", {"pairs": [WIDE], "method": "gradient"}),
    "attribution, narrow": ("attribute", {"pairs": [NARROW]}),
    "residual stream, denoised": ("patch", {"pairs": [WIDE], "site": "residual"}),
    "MLPs, zeroed": ("patch", {"pairs": [NARROW], "site": "mlp", "kind": "zero"}),
    "heads, zeroed": ("patch", {"pairs": [NARROW], "site": "head", "kind": "zero"}),
    "circuit": ("circuit", {"pairs": [WIDE], "cells": CELLS, "kind": "noise", "max_new_tokens": 0}),
    "edges": ("patch_edges", {"pairs": [WIDE], "edges": [{"source": "embed", "reader": "m0"}]}),
}


def numbers(found):
    """All that a result gives in logits."""
    if "value" in found:
        return [found["clean"], found["corrupt"], found["value"]]
    if "after" in found:
        return [found["after"]["logit_diff"] - found["before"]["logit_diff"], *np.ravel(found["after"]["heads"])]
    if "mlp" in found:
        return [*np.ravel(found["heads"]), *found["mlp"], found["embedding"], found["rest"], found["logit_diff"]]
    unpatched = found["corrupt" if found["kind"] == "denoise" else "clean"]
    return [unpatched, *(np.ravel(found["logit_diff"]) - unpatched)]


def as_sweep(found):
    return Sweep(**found | {"tokens": [token["label"] for token in found["tokens"]]})


@pytest.fixture(scope="module")
def precisions():
    """The model under each precision's name, loaded once for all checks."""
    with pytest.MonkeyPatch.context() as patch:
        for dtype in ("float32", "bfloat16"):
            spec = ModelSpec(id=dtype, source=MODEL, device="cpu", dtype=dtype)
            patch.setitem(services.catalogue._entries, dtype, Entry(spec))
        yield
        for dtype in ("float32", "bfloat16"):
            call("unload", model=dtype)


@pytest.mark.usefixtures("precisions")
@pytest.mark.parametrize("name", CHECKS)
def test_each_result_is_within_the_error_that_it_states(name):
    endpoint, request = CHECKS[name]
    exact = call(endpoint, model="float32", **request)
    found = call(endpoint, model="bfloat16", **request)
    off = np.abs(np.subtract(numbers(found), numbers(exact))).max()
    largest = np.abs(numbers(exact)).max()
    print(f"{name}: off by {off:.3f}, stated {found['error']:.3f}, largest {largest:.2f}")
    assert off <= found["error"] < largest
    if "method" in found:  # whatever the page would name works the same way in float32
        for effect, layer, index in verdicts.carrying(as_sweep(found)):
            assert effect * exact["effect"][layer][index] > 0


def test_a_gap_within_the_error_is_refused(offer, folders):
    """Two prompts that swap places cancel, but for rounding."""
    model = offer("half", folders["llama"], dtype="bfloat16")
    swapped = PAIRS[0] | {"clean": PAIRS[0]["corrupt"], "corrupt": PAIRS[0]["clean"]}
    assert "too small to locate" in refused("patch", model=model, pairs=[PAIRS[0], swapped])


@pytest.mark.parametrize("family", ["llama", "gemma4"])  # the second cannot start a pass at a later layer
def test_zeros_for_a_whole_stream_are_within_their_error(family, offer, folders):
    half = offer("half", folders[family], dtype="bfloat16")
    asked = {"pairs": PAIRS[:1], "kind": "zero"}
    exact, rounded = (call("patch", model=model, site="residual", **asked) for model in (family, half))
    assert np.abs(np.subtract(numbers(rounded), numbers(exact))).max() <= rounded["error"]
    cells = [{"site": "residual", "layer": 1, "index": 2}]
    exact, rounded = (call("circuit", model=model, cells=cells, **asked) for model in (family, half))
    assert abs(rounded["effect"] - exact["effect"]) <= rounded["error"]
