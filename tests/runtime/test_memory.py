"""A request costs what its job needs, and no more."""

import base64
import json
from unittest import mock

import pytest
import torch

from tests.helpers import Page, call, close, flat, ids_of, refused, uploaded
from tests.runtime.test_adapters import Q, files
from tests.runtime.test_fairness import acting_as
from tests.runtime.test_media import encoded, shape
from tokenglass.runtime.generation import media
from tokenglass.runtime.generation.prompts import Encoded
from tokenglass.runtime.generation.sampling import Start, sample
from tokenglass.runtime.models import memory
from tokenglass.runtime.requests import Sampling
from tokenglass.service.services import services
from tokenglass.ui.sharing import dialog

GROUP = {"prefix": "The kettle is on", "group_size": 7, "max_new_tokens": 6, "critic_samples": 2}


def prefills(name, **request):
    lengths = []
    embeddings = services.catalogue.network(request.get("model", "llama")).module.get_input_embeddings()
    with embeddings.register_forward_pre_hook(
        lambda _, inputs: lengths.append(inputs[0].numel() * (inputs[0].shape[1] > 1))
    ):
        result = call(name, **request)
    return result, [length for length in lengths if length]


@pytest.mark.parametrize("family", ["llama", "qwen3_5", "gemma3"])
def test_small_batches_give_the_same_rollouts_from_one_prefill(family, limit):
    whole, reads = prefills("rollouts", model=family, **GROUP)
    services.cache.forget_jobs()
    limit(batch_mb_cpu=0.1)
    split, split_reads = prefills("rollouts", model=family, **GROUP)
    assert split_reads == reads == reads[:1] * 2  # once for the rollouts, and once for the critic
    assert [ids_of(row) for row in split["rollouts"]] == [ids_of(row) for row in whole["rollouts"]]
    close(*(flat(row["logp"] for row in group["rollouts"]) for group in (split, whole)), 1e-4)


@pytest.mark.parametrize("family", ["llama", "gpt2", "qwen3_5", "gemma4", "gpt_oss"])
def test_prompts_of_different_lengths_decode_as_they_would_alone(family):
    network, prompts = services.catalogue.network(family), [Encoded((0, *range(40, 40 + size))) for size in (2, 15, 7)]
    assert network.shortcuts.pads
    together = list(sample(network, prompts, Sampling(temperature=0), 4, [Start(at) for at in range(3)]))
    assert len(together) == 4
    for at, prompt in enumerate(prompts):
        for joint, alone in zip(together, sample(network, [prompt], Sampling(temperature=0), 4), strict=True):
            close(joint.logits[at], alone.logits[0], 1e-4)


def test_beams_read_the_prompt_once():
    reply, reads = prefills("chat", text="Hi", num_beams=4, max_new_tokens=5)
    assert reads == [reply["usage"]["prompt_tokens"]]


def test_a_checkpointed_trace_equals_a_plain_one(limit):
    plain = call("trace", text="The kettle is on", backward=True)
    services.cache.forget_jobs()
    limit(batch_mb_cpu=0.01)
    assert call("trace", text="The kettle is on", backward=True) == plain


def test_what_cannot_fit_is_refused_before_it_runs(monkeypatch):
    weights = services.catalogue.model("llama").weight_bytes
    monkeypatch.setattr(memory, "device_bytes", lambda *_: (weights + 1e6) / 0.9)
    assert call("chat", text="Hi", max_new_tokens=2)["tokens"]
    assert "GB of memory" in refused("chat", text="Hi " * 100, num_beams=8, max_new_tokens=100)


def test_a_rank_past_the_limit_is_refused():
    tensors = {f"{Q}.lora_A.weight": torch.ones(70_000, 32), f"{Q}.lora_B.weight": torch.ones(32, 70_000)}
    assert "rank 70,000; the limit is 4,096" in refused("upload_adapter", files=files(tensors))


def test_a_saved_views_unused_pictures_are_not_decoded():
    frames = [base64.b64encode(encoded(shape())).decode()]
    view = {"format": "tokenglass-view", "version": 1, "tab": "chat", "state": {"media": ["used", "used"]}}
    file = uploaded("view.json", json.dumps(view | {"media": {"used": frames, "unused": frames}}).encode())
    with mock.patch.object(media.Image, "open", wraps=media.Image.open) as opened:
        assert len(Page("bar").do("open_view", files=[file]).goto["assign"]["media"]) == 2
    assert opened.call_count == 1


def test_a_result_reaches_another_visitor_only_once_it_is_shared():
    def ask():
        return call("analyze", text="A secret")

    first = acting_as("one", ask)
    assert (acting_as("one", ask)["cached"], acting_as("two", ask)["cached"]) == (True, False)
    dialog.share({"tab": "attention", "state": {"run_id": first["run_id"]}, "address": "http://127.0.0.1/"})
    assert acting_as("three", ask)["run_id"] == first["run_id"]


@pytest.mark.parametrize("family", ["llama", "gpt2", "gpt_neox", "gemma3"])
def test_the_lens_of_an_unloaded_model_loads_nothing(family, folders, offer):
    run = call("analyze", model=offer("gone", folders[family]), text="Hi")
    expected = call("inspect", run_id=call("analyze", model=family, text="Hi")["run_id"], layer=1)
    call("unload", model="gone")
    found = call("inspect", run_id=run["run_id"], layer=1)
    close(*([candidate["prob"] for candidate in result["lens"]] for result in (found, expected)), 1e-6)
    assert services.catalogue.entry("gone").state == "idle"
