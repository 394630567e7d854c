"""Device placement, generators, half precision and the way back to numpy: on a GPU, or else under its rules."""

from unittest import mock

import numpy as np
import pytest
import torch
from torch.overrides import TorchFunctionMode
from transformers.integrations import moe

from tests.families.causes import PAIRS
from tests.harness.fake_gpu import FakeGpu
from tests.helpers import call, close, flat, ids_of
from tests.runtime.test_media import asking, shape, upload
from tokenglass.runtime.generation import odds, sampling
from tokenglass.runtime.generation.prompts import Encoded
from tokenglass.runtime.models import attention_function, graphs, memory
from tokenglass.runtime.models import catalogue as catalogue_module
from tokenglass.runtime.models import model as model_module
from tokenglass.runtime.requests import Sampling
from tokenglass.runtime.serving import job_queue
from tokenglass.service.services import services

needs_a_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")

FAMILIES = ["llama", "gpt2", "qwen3_5_moe", "gemma4", "gpt_oss"]
# Raw: a tiny model's end token has a zero embedding, at which the gradient is beyond any scaling of float16.
ASKED = {"mode": "raw", "prefix": "Hi", "group_size": 2, "max_new_tokens": 3}


@pytest.fixture(autouse=True)
def _some_gpu(monkeypatch):
    if torch.cuda.is_available():
        yield
        return

    def drive(ticket, plainly=job_queue._Ticket.drive):
        with FakeGpu():
            return plainly(ticket)

    monkeypatch.setattr(job_queue._Ticket, "drive", drive)
    monkeypatch.setattr(memory, "device_bytes", lambda *_: 40e9)
    # What transformers chooses on a GPU for a few tokens, after asking the driver.
    monkeypatch.setattr(moe, "get_best_experts_implementation", lambda *_: "batched_mm")
    for module in (model_module, catalogue_module):
        monkeypatch.setattr(module, "hardware", lambda: "cuda")
    with FakeGpu():
        yield


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda there: there + torch.ones(2), "same device"),
        (lambda there: torch.ones(2)[there.long()], "same device"),
        (lambda there: np.asarray(there[:1] * 2), "to numpy"),
        (lambda there: there.multinomial(1, generator=torch.Generator()), "for generator"),
    ],
)
def test_the_rules_are_in_force(mistake, message):
    there = torch.ones(2).to("cuda")
    with pytest.raises((RuntimeError, TypeError), match=message):
        mistake(there)
    mistake(there.cpu())


def everything(model):
    run = call("analyze", model=model, text="The kettle is on", ablate=[[1, 0]])
    assert not any("unavailable" in layer for layer in run["layers"])
    group = call("rollouts", model=model, **ASKED, critic_samples=2)
    update = call("update", group_id=group["group_id"], algorithm="ppo", rewards=[1, 0])
    trained = call("train", model=model, **ASKED, answer="e", algorithm="ppo", adapter=update["adapter"], steps=2)
    assert len(trained["history"]) == 2
    assert call("chat", model=model, text="Hi", num_beams=2, max_new_tokens=3, adapter=trained["adapter"])["tokens"]
    return {
        "reply": ids_of(
            call("chat", model=model, text="Hi", seed=1, top_p=0.9, repetition_penalty=1.2, max_new_tokens=6)
        ),
        "map": call("attention", run_id=run["run_id"], layer=2, head=1)["rows"],
        "lens": [candidate["prob"] for candidate in call("inspect", run_id=run["run_id"], layer=1)["lens"]],
        "saliency": call("trace", model=model, mode="raw", text="Hi", backward=True, max_new_tokens=2)["saliency"],
        "vector": call("embed", model=model, texts=["Hi"])["vectors"],
        "logp": flat(rollout["logp"] for rollout in group["rollouts"]),
    }


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize(
    "placement", [{"device": "cuda"}, pytest.param({"device": None, "device_map": "auto"}, marks=needs_a_gpu)]
)
def test_float32_on_the_gpu_equals_the_cpu(family, placement, folders, offer):
    there, here = everything(offer("gpu", folders[family], **placement)), everything(family)
    assert services.catalogue.network("gpu").device.type == "cuda"
    for name, expected in here.items():
        close(there[name], expected, 5e-3)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_half_precision_keeps_every_action(family, dtype, folders, offer):
    assert everything(offer("gpu", folders[family], device="cuda", dtype=dtype))["reply"]


@pytest.mark.parametrize(("family", "dtype"), [("gemma2", "float32"), ("llama", "float16")])
def test_a_circuit_on_the_gpu_equals_the_cpus(family, dtype, folders, offer):
    def numbers(model):
        found = call("find_circuit", model=model, pairs=PAIRS, edges=5)
        swept = call("patch", model=model, pairs=PAIRS, head=[3, 1], method="gradient")
        writes = [head["up"][0]["value"] for head in found["heads"]]
        return [found["kept"], *(edge["score"] for edge in found["edges"]), *writes, *flat(swept["logit_diff"])]

    there = numbers(offer("gpu", folders[family], device="cuda", dtype=dtype))
    close(there, numbers(family), 1e-3 if dtype == "float32" else 0.05)


def test_no_kernel_is_fetched_from_the_hub(folders, offer):
    assert not services.catalogue.network(offer("gpu", folders["qwen3_5"], device="cuda")).module.use_kernels


@pytest.mark.parametrize("family", ["qwen3_5", "gemma3", "gemma4"])
def test_images(family, folders, offer):
    request = {"messages": asking([upload(shape())]), "temperature": 0, "max_new_tokens": 4}
    there = call("chat", model=offer("gpu", folders[family], device="cuda"), **request)
    assert ids_of(there) == ids_of(call("chat", model=family, **request))


class Waits(TorchFunctionMode):
    """Counts the reads of a device tensor's values, each of which waits for the device."""

    count = 0

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name = getattr(function, "__name__", "")
        self.count += name in ("item", "tolist", "cpu", "__bool__", "__int__") and args[0].device.type == "cuda"
        return function(*args, **kwargs or {})


def test_decoding_waits_for_the_device_once_a_token(folders, offer):
    network = services.catalogue.network(offer("gpu", folders["llama"], device="cuda"))
    settings = Sampling(seed=0, top_p=0.9, repetition_penalty=1.2)
    steps = sampling.sample(network, [Encoded((0, 50, 60))], settings, 6, measure=odds.measure)
    next(steps)
    with Waits() as waits:
        assert len(list(steps)) == 5
    assert waits.count == 5


def test_float32_attention_gets_keys_for_each_head(folders, offer):
    name = offer("gpu", folders["llama"], device="cuda")
    call("load", model=name)
    with mock.patch.object(
        attention_function, "sdpa_attention_forward", wraps=attention_function.sdpa_attention_forward
    ) as sdpa:
        call("analyze", model=name, text="Hi")
    assert {asked.args[2].shape[1] for asked in sdpa.call_args_list} == {4}


@pytest.mark.parametrize(("native", "dtype"), [(True, torch.bfloat16), (False, torch.float16)])
def test_a_gpu_that_only_emulates_bfloat16_gets_float16(native, dtype, folders, offer, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda including_emulation=True: native or including_emulation)
    monkeypatch.setattr(model_module, "_FULL_PRECISION_PARAMETERS", 0)
    assert services.catalogue.model(offer("gpu", folders["llama"], device="cuda")).dtype == dtype


@needs_a_gpu
def test_unloading_returns_the_memory(folders, offer):
    call("load", model=offer("gpu", folders["llama"], device="cuda"))
    loaded, size = torch.cuda.memory_allocated(), services.catalogue.network("gpu").memory_bytes
    call("unload", model="gpu")
    assert loaded - torch.cuda.memory_allocated() >= size


@pytest.mark.parametrize("family", ["llama", "gpt2", "qwen3", "gemma2", "qwen3_5", "gemma4"])
def test_cuda_graphs_give_the_plain_tokens(family, folders, offer, monkeypatch):
    """Without a GPU, a recorded step is run again in place of a replay, on the same static tensors."""
    record = mock.Mock(wraps=graphs.record if torch.cuda.is_available() else lambda step: step)
    monkeypatch.setattr(graphs, "record", record)
    monkeypatch.setattr(graphs, "_STEPS", 5)
    steer = {"positive": ["Yes"], "negative": ["No"], "layer": 1}
    replies = []
    for name in (offer("gpu", folders[family], device="cuda", cuda_graphs=True), family):
        asked = {"model": name, "steer": [{"id": call("steering_vector", model=name, **steer)["vector"]}]}
        reply = call("chat", **asked, text="Hi", seed=1, max_new_tokens=14, banned_words=["<|im_end|>"])
        replies.append([(token["id"], token["prob"]) for token in reply["tokens"]])
    close(*replies, 1e-3)
    assert record.call_count == 1 + 3  # the check, and then once for each cache


def test_cuda_graphs_are_off_unless_asked_for_and_right(folders, offer, monkeypatch):
    monkeypatch.setattr(graphs, "record", lambda step: lambda: step().flip(-1))
    for options in ({}, {"cuda_graphs": True}):
        name, asked = offer(f"gpu{len(options)}", folders["llama"], device="cuda", **options), {"text": "Hi", "seed": 1}
        assert ids_of(call("chat", model=name, **asked, max_new_tokens=5)) == ids_of(
            call("chat", **asked, max_new_tokens=5)
        )
        assert not graphs.are_wanted(services.catalogue.network(name))
