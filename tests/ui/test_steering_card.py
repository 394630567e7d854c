"""The steering card: its search, what marks it as outdated, and its file."""

import base64
import io
import zipfile

import numpy as np
import pytest
import safetensors.numpy

from tests.helpers import SAMPLES, Page, close, uploaded
from tokenglass.runtime.steering.records import Search
from tokenglass.service.lookup import stored_adapter
from tokenglass.ui.framework import events, framing
from tokenglass.ui.sharing import links
from tokenglass.ui.tabs.causes.steering_view import verdict


def steered(**form):
    page = Page("causes", open={"steer": True})
    page.state["steer"] |= {"positive": "The cat sat\nHello there", "negative": "What is 12 times 3?"} | form
    return page.do("make_vector")


def vector_of(adapter_id):
    return stored_adapter(adapter_id).steering[0].vector


def test_one_press_searches_and_a_click_takes_another_setting():
    page = steered()
    assert "15 settings" in page.text()
    search = page.parsed().search
    other = next(row for row in range(3) if row != search.chosen[0])
    page.do("pick_setting", x=4, y=other)
    assert f"You chose layer {other + 1} at strength 3: " in page.text()
    assert page.parsed().steering.steered == search.trials[other][4].text
    (choice,) = page.do("chat_with_vector").goto["assign"]["bar"]["adapters"]
    assert (choice["scale"], stored_adapter(choice["id"]).steering[0].layer) == (3, other + 1)

    alone = events.as_text({"view": framing.view_of(page.tab, page.parsed(), "steer")})
    assert "llama, with a steering vector" in alone

    query, missing = links.write("causes", page.parsed(), "steer")
    arrived = Page("causes", **links.read(query).state.model_dump()).do("pick_setting", x=0, y=99)
    assert not missing and "Make the vector again" in arrived.text() and arrived.parsed().search == search


def test_the_verdict_says_when_nothing_worked():
    search = steered().parsed().search
    made = search.at(*search.chosen)
    assert verdict(search.model_copy(update={"worked": False}), made).startswith("None of 15 settings clearly")
    best = verdict(search.model_copy(update={"worked": True}), made)
    assert "did best" in best and "more than half of the texts are fluent" in best
    with pytest.raises(ValueError, match="do not fit"):
        Search.model_validate(search.model_dump() | {"chosen": [3, 0]})


@pytest.mark.parametrize(
    ("change", "label"),
    [
        ({"steer.positive": "No"}, "Texts to steer toward"),
        ({"steer.layer": 1}, "Layer"),
        ({"steer.scale": 2.0}, "Strength"),
        ({"steer.pooling": "last"}, "Read each text"),
        ({"bar.model": "qwen3"}, "Model"),
    ],
)
def test_an_outdated_vector_is_marked(change, label):
    page = steered(layer=2)
    assert not page.drawing()["slots"]["steered"]
    assert label in str(page.assign(change).drawing()["slots"]["steered"])


def test_its_file_keeps_the_strength():
    page = steered(layer=2, scale=-2.5)
    made = vector_of(page.state["vector_id"])
    archive = base64.b64decode(page.do("download_vector").file["base64"])
    inner = zipfile.ZipFile(io.BytesIO(archive)).read("steering.safetensors")
    close(safetensors.numpy.load(inner)["v1.layers.2"], -2.5 * made, 1e-5)  # for readers that know no strength
    for name, content in (("steering-at-2 (1).zip", archive), ("mine.safetensors", inner)):
        other = Page("causes", open={"steer": True}).do("upload_vector", files=[uploaded(name, content)])
        (choice,) = other.state["bar"]["adapters"]
        close(vector_of(choice["id"]), made, 1e-5)
        assert choice["scale"] == -2.5 and "at layer 2, at strength -2.5" in other.text()
    old = page.do("upload_vector", files=[uploaded("old.zip", (SAMPLES / "steering-v1.zip").read_bytes())])
    assert old.state["bar"]["adapters"][0]["scale"] == 1


@pytest.mark.parametrize(
    ("layers", "strength", "reason"),
    [
        ([1], "0", "does nothing"),
        ([1], "nan", "strength"),
        ([1], "9", "strength"),
        ([1, 2], "1", "top bar"),
        ([9], "1", "does not fit"),
    ],
)
def test_a_wrong_file_is_refused(layers, strength, reason):
    vectors = {f"v1.layers.{layer}": np.ones(32, np.float32) for layer in layers}
    file = uploaded("a.safetensors", safetensors.numpy.save(vectors, {"strength": strength}))
    page = Page("causes").act("upload_vector", files=[file])
    assert reason in page.notice and page.state["steering"] is None
