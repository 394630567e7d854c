"""Steering vectors and the search over them, against plain transformers with hooks that are written here."""

import math

import pytest
import torch
import transformers
from torch.nn import functional

from tests.families.causes import hooked
from tests.harness.server import SMOL
from tests.helpers import call, close, hook_count, refused
from tokenglass.runtime.base.tasks import finish
from tokenglass.runtime.generation.prompts import Encoded
from tokenglass.runtime.generation.sampling import GREEDY
from tokenglass.runtime.interventions.kinds import Steer
from tokenglass.runtime.steering import search, trials
from tokenglass.runtime.steering.judging import Judged
from tokenglass.service.lookup import stored_adapter
from tokenglass.service.services import services

SIDES = {"positive": ["The cat sat on the mat", "Hello there"], "negative": ["What is 12 times 3?"]}


@pytest.fixture(scope="module")
def plain(folders):
    return transformers.AutoModelForCausalLM.from_pretrained(folders["llama"]).requires_grad_(False)


def output_of(plain, ids, layer):
    seen = []
    with hooked(plain.model.layers[layer], "output", lambda values: seen.append(values[0]) or values):
        logits = plain(input_ids=torch.tensor([ids])).logits[0]
    return seen[0], logits


def side_means(plain, layer):
    encode = services.catalogue.model("llama").encode_raw
    assert encode("a")[0] == 0  # BOS
    return [
        torch.stack([output_of(plain, encode(text), layer)[0][1:].mean(0) for text in side]).mean(0)
        for side in SIDES.values()
    ]


@pytest.mark.parametrize("pooling", ["last", "mean"])
def test_one_word_is_not_read_at_position_0(pooling):
    made = call("steering_vector", model=SMOL, positive=["Love"], negative=["Hate"], layer=15, pooling=pooling)
    assert 20 < made["norm"] < 300  # at position 0 it is 24,877


def test_the_mean_over_tokens(plain):
    made = call("steering_vector", model="llama", layer=2, pooling="mean", **SIDES)
    positive, negative = side_means(plain, 2)
    close(stored_adapter(made["vector"]).steering[0].vector, positive - negative, 1e-4)


@pytest.mark.parametrize("together", [1, 4, 99])
def test_each_row_gets_its_own_vector_also_as_others_end(plain, monkeypatch, together):
    network = services.catalogue.network("llama")
    prompt = network.model.encode_raw("The kettle is")
    vectors = torch.randn(6, 32, generator=torch.Generator().manual_seed(0)) * 3
    vectors[1] = 200 * plain.lm_head.weight[2]  # which makes the end token at once
    steers = [Steer(layer, vector.numpy()) for layer, vector in zip([0, 3, 1, 1, 2, 0], vectors, strict=True)]
    monkeypatch.setattr(trials, "rows_together", lambda *_: together)
    written = finish(trials.continuations(network, Encoded(prompt), steers, 1, GREEDY, 5))
    assert written[1] == () and len(written[-1]) == 5
    for steer, text in zip(steers, written, strict=True):

        def add(values, steer=steer):
            return torch.cat([values[:, :1], values[:, 1:] + torch.tensor(steer.vector)], dim=1)

        with hooked(plain.model.layers[steer.layer], "output", add):
            likeliest = plain(input_ids=torch.tensor([prompt + text])).logits[0].argmax(-1)
        assert tuple(likeliest[len(prompt) - 1 : -1].tolist()) == text


def test_a_search_scores_its_texts_with_the_unsteered_model(plain, monkeypatch):
    written = []

    def noting(*arguments):
        written.extend((yield from trials.continuations(*arguments)))
        return written

    monkeypatch.setattr(search, "continuations", noting)
    hooks = hook_count("llama")
    found = call("find_steering", model="llama", text="The kettle", max_new_tokens=6, **SIDES)
    assert hook_count("llama") == hooks
    assert [(trial["layer"], trial["scale"]) for trial in found["trials"][::7]] == [(1, 0.5), (2, 1.5), (3, 3)]
    prompt = services.catalogue.model("llama").encode_raw("The kettle")
    positive, negative = side_means(plain, 3)
    direction = positive - negative
    for at, trial in enumerate([found["unsteered"], *found["trials"]]):
        places, surprises = [], []
        for text in written[4 * at : 4 * at + 4]:
            states, logits = output_of(plain, prompt + text, 3)
            places.append(
                (states[len(prompt) :].mean(0) - negative) @ direction / direction.square().sum() if text else 0
            )
            surprises += functional.cross_entropy(
                logits[len(prompt) - 1 : -1], torch.tensor(text).long(), reduction="none"
            )
        close(
            [trial["subject"], math.log(trial["perplexity"])], [sum(places) / 4, sum(surprises) / len(surprises)], 1e-3
        )
    (chosen,) = (
        trial for trial in found["trials"] if (trial["layer"], trial["scale"]) == (found["layer"], found["scale"])
    )
    assert (chosen["vector"], chosen["text"]) == (found["vector"], found["steered"])
    assert (
        found["vector"]
        == call("steering_vector", model="llama", layer=found["layer"], pooling="mean", **SIDES)["vector"]
    )


def texts(*subjects, surprise=1.0, ids=tuple(range(10))):
    return [Judged(ids, subject, surprise) for subject in subjects]


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ([texts(0.5, 0.5), texts(0.8, 0.9), texts(2, 2, surprise=2.2)], (1, True)),
        ([texts(0.8, 0.9), texts(2, 2, ids=(1, 2) * 5), texts(2, 2, ids=(1, 2))], (0, True)),  # a loop; cut short
        ([texts(0.7, 0.7), texts(3) + texts(3, surprise=9)], (0, True)),  # half is not most
        ([texts(0.9, 0.9), texts(0.9, 0.9)], (0, True)),
        ([texts(0.1, 0.2), texts(0.45, 0.5)], (1, False)),  # within what the unsteered texts reach
        ([texts(1, 1, surprise=9), texts(0, 0, ids=())], (0, False)),
    ],
)
def test_the_choice(settings, expected):
    assert search.choose(settings, texts(0.3, 0.5)) == expected


def test_a_search_refuses_what_has_no_direction_or_no_start():
    assert "negative: these are the same" in refused("find_steering", model="llama", positive=["a"], negative=["a"])
    assert "text: it is empty" in refused("find_steering", model="llama", text=" ", **SIDES)
