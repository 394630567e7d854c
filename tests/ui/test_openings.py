"""Every tab opens on a recording, which is what the code computes, and from which a visitor can go on."""

import dataclasses
import json

import numpy as np
import pytest
import safetensors.numpy
import torch
from pydantic import BaseModel

from scripts.openings import OPENINGS, computed
from tests.harness.server import SMOL
from tests.helpers import Page, close, next_probabilities
from tokenglass.rl.group import Forks
from tokenglass.runtime.base.errors import Refusal
from tokenglass.runtime.generation.prompts import Encoded
from tokenglass.runtime.models.hub import Checkpoint
from tokenglass.runtime.serving import recording
from tokenglass.runtime.serving.result_cache import fingerprint
from tokenglass.service import lens, replaying, stored
from tokenglass.service.services import services
from tokenglass.ui import opening
from tokenglass.ui.tabs.registry import TABS

TIMINGS = {"seconds", "first_token_seconds", "tokens_per_second"}
AGAIN = "`make examples ONLY=opening-{}` records it again"


def assert_alike(recorded, fresh, path):
    assert type(recorded) is type(fresh), path
    if isinstance(fresh, Forks):  # among thousands of draws, another processor's rounding may tip one
        same = [recorded.replies.get(prefix) == replies for prefix, replies in fresh.replies.items()]
        assert recorded.replies.keys() == fresh.replies.keys(), path
        assert np.mean(same) > 0.95, path
    elif isinstance(fresh, BaseModel):
        assert_alike(dict(recorded), dict(fresh), path)
    elif dataclasses.is_dataclass(fresh):
        for name in {field.name for field in dataclasses.fields(fresh)} - TIMINGS:
            assert_alike(getattr(recorded, name), getattr(fresh, name), f"{path}.{name}")
    elif isinstance(fresh, dict):
        assert recorded.keys() == fresh.keys(), path
        for key in fresh:
            assert_alike(recorded[key], fresh[key], f"{path}[{key}]")
    elif isinstance(fresh, list | tuple):
        assert len(recorded) == len(fresh), path
        for index, pair in enumerate(zip(recorded, fresh, strict=True)):
            assert_alike(*pair, f"{path}[{index}]")
    elif isinstance(fresh, torch.Tensor):
        assert_alike(recorded.numpy(), fresh.numpy(), path)
    elif isinstance(fresh, np.ndarray | np.floating | float):
        tolerance = 2e-4 * max(1, np.abs(fresh).max(initial=0))
        np.testing.assert_allclose(recorded, fresh, atol=tolerance, rtol=0, err_msg=path, strict=True)
    else:
        assert recorded == fresh, path


def first_page(name):
    return Page(name, **opening.boot({"query": ""})["states"][name]).do("open")


@pytest.mark.parametrize("name", OPENINGS.values())
def test_a_recording_is_what_the_tabs_example_computes(name):
    path = replaying.path_of(name)
    jobs, results = zip(*computed(name, SMOL), strict=True)
    recorded_jobs = recording.read_jobs(path, SMOL)
    assert list(map(fingerprint, recorded_jobs)) == list(map(fingerprint, jobs)), AGAIN.format(name)
    assert_alike(recording.read_results(path, SMOL), list(results), f"{AGAIN.format(name)}: results")


def test_no_recording_is_left_over():
    assert {path.stem for path in replaying.path_of("*").parent.glob("opening-*")} == set(OPENINGS)


@pytest.mark.parametrize("name", TABS)
def test_a_tab_opens_without_the_weights_and_says_that_it_is_recorded(name, offer, monkeypatch):
    renamed = offer("renamed@cpu", SMOL)
    monkeypatch.setattr(services.catalogue, "quota_free", lambda: services.catalogue.entry(renamed))
    for needs_weights in ("open", "unembedding"):
        monkeypatch.setattr(services.catalogue, needs_weights, lambda *_, **__: pytest.fail("the weights are needed"))
    text = first_page(name).text()
    assert "not computed yet" not in text
    assert "recorded" in text.lower()
    assert name not in OPENINGS.values() or "renamed@cpu" in text


@pytest.mark.parametrize("options", [{"dtype": "bfloat16"}, {"chat_template": "{{ messages[0].content }}"}, {}])
def test_another_model_computes_its_own_example(options, offer, folders, monkeypatch):
    other = offer("other", SMOL if options else folders["llama"], **options)
    model = services.catalogue.model(other)
    monkeypatch.setattr(services.catalogue, "quota_free", lambda: services.catalogue.entry(other))
    state = opening.boot({"query": ""})["states"]["attention"]
    (job,) = recording.read_jobs(replaying.path_of("attention"), other)
    assert state["shown"]["model"] == other
    assert "recorded" not in state["note"].lower()
    assert replaying.result_of(model, job) is None


def test_the_label_stays_through_clicks_and_goes_with_the_recording():
    page = first_page("attention").assign({"query": 8, "layer": 3})
    assert "recorded earlier" in page.text()
    assert "recorded earlier" not in page.press("Switch this head off").text()


def test_a_click_does_not_wait_for_weights_that_are_on_their_way(monkeypatch):
    page = first_page("attention").assign({"query": 7})
    monkeypatch.setattr(services.catalogue.entry(SMOL), "network", None)
    monkeypatch.setattr(services.catalogue.entry(SMOL), "loading", True)
    monkeypatch.setattr(Checkpoint, "has_weights", False)
    page.state["run_id"] = services.store.put(dataclasses.replace(stored.get_run(page.state["run_id"]), key="unseen"))
    assert all(words in page.text() for words in ("of its attention to", "still being downloaded"))


def test_going_on_from_a_recorded_run_gives_the_models_own_numbers():
    page = first_page("attention").do("append")
    assert "recorded" not in page.text().lower()
    run = stored.get_run(page.state["run_id"])
    services.cache.forget_jobs()
    services.prefixes.forget()
    expected, _ = next_probabilities(model=SMOL, token_ids=list(run.encoded.ids))
    close(lens.distribution(run, len(run.tokens) - 1)[list(expected)], list(expected.values()), 1e-4)


def test_a_recording_keeps_types_and_takes_the_models_new_name(tmp_path):
    path = tmp_path / "kept.safetensors"
    job = {"model": "old", (1, 2): [Encoded((3, 4)), None, True, 1.0, "older"]}
    recording.write(path, "old", [(job, (np.arange(6, dtype=np.float16).reshape(2, 3).T, np.float32(0.1)))])
    assert fingerprint(recording.read_jobs(path, "new")) == fingerprint([job | {"model": "new"}])
    ((array, scalar),) = recording.read_results(path, "new")
    np.testing.assert_array_equal(array, np.array([[0, 3], [1, 4], [2, 5]], dtype=np.float16), strict=True)
    assert (type(scalar), scalar) == (np.float32, np.float32(0.1))


@pytest.mark.parametrize(
    ("version", "job", "words"),
    [
        (2, None, "version 2"),
        (1, {"pathlib:Path": {}}, "not a record"),
        (1, {f"{Encoded.__module__}:Gone": {}}, "does not fit"),
        (1, {f"{Encoded.__module__}:Encoded": {"gone": 1}}, "does not fit"),
    ],
)
def test_a_recording_that_does_not_fit_is_refused(version, job, words, tmp_path):
    path = tmp_path / "other.safetensors"
    path.write_bytes(safetensors.numpy.save({}, {"recording": json.dumps({"version": version, "jobs": [job]})}))
    with pytest.raises(Refusal, match=words):
        recording.read_jobs(path, SMOL)
