"""Causes in bfloat16, as a GPU runs them, against the same weights in float32.

`PRECISION_MODEL` names another model, and `pytest -s` prints the errors that were found.
"""

import os

import numpy as np
import pytest

from tests.families.causes import PAIRS
from tests.helpers import call, refused
from tokenglass.runtime.causes.records import Sweep
from tokenglass.ui.tabs.causes import verdicts

MODEL = os.getenv("PRECISION_MODEL", "HuggingFaceTB/SmolLM2-360M-Instruct")
WIDE = {"clean": "France's capital is", "corrupt": "Italy's capital is", "right": " Paris", "wrong": " Rome"}
NARROW = {"clean": "I like the", "corrupt": "We like the", "right": " way", "wrong": " idea"}
LATE = {"clean": "I like the", "corrupt": "I like this", "right": " way", "wrong": " idea"}
CELLS = [{"site": "head", "layer": 20, "index": head} for head in range(4)]

QUICK = {
    "attribution": ("attribute", {"pairs": [WIDE]}),
    "attention blocks, denoised": ("patch", {"pairs": [LATE], "site": "attention"}),
    "heads, by gradient": ("patch", {"pairs": [WIDE], "method": "gradient"}),
}
SLOW = {
    "attribution, narrow": ("attribute", {"pairs": [NARROW]}),
    "residual stream, denoised": ("patch", {"pairs": [WIDE], "site": "residual"}),
    "MLPs, zeroed": ("patch", {"pairs": [NARROW], "site": "mlp", "kind": "zero"}),
    "circuit": ("circuit", {"pairs": [WIDE], "cells": CELLS, "kind": "noise", "max_new_tokens": 0}),
}


def numbers(found):
    """All that a result gives in logits."""
    if "after" in found:
        return [found["after"]["logit_diff"] - found["before"]["logit_diff"], *np.ravel(found["after"]["heads"])]
    if "mlp" in found:
        return [*np.ravel(found["heads"]), *found["mlp"], found["embedding"], found["rest"], found["logit_diff"]]
    unpatched = found["corrupt" if found["kind"] == "denoise" else "clean"]
    return [unpatched, *(np.ravel(found["logit_diff"]) - unpatched)]


def as_sweep(found):
    return Sweep(**found | {"tokens": [token["label"] for token in found["tokens"]]})


def results(model, checks):
    found = {name: call(endpoint, model=model, **request) for name, (endpoint, request) in checks.items()}
    call("unload", model=model)
    return found


@pytest.mark.parametrize("checks", [QUICK, SLOW], ids=["quick", "slow"])
def test_each_result_is_within_the_error_that_it_states(checks, offer):
    exact, rounded = (results(offer(dtype, MODEL, dtype=dtype), checks) for dtype in ("float32", "bfloat16"))
    for name, found in rounded.items():
        off = np.abs(np.subtract(numbers(found), numbers(exact[name]))).max()
        largest = np.abs(numbers(exact[name])).max()
        print(f"{name}: off by {off:.3f}, stated {found['error']:.3f}, largest {largest:.2f}")
        assert off <= found["error"] < largest
        if "method" in found:  # whatever the page would name works the same way in float32
            for effect, layer, index in verdicts.carrying(as_sweep(found)):
                assert effect * exact[name]["effect"][layer][index] > 0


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
