"""Stop, the cache, and what happens when things break."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from tests.harness.server import wait_until
from tests.helpers import Page, base_logits, call, hook_count, refused
from tokenglass.runtime.base.errors import Refusal
from tokenglass.service.services import services
from tokenglass.ui.api import ENDPOINTS


def test_stop_ends_a_prefill_at_the_next_layer(gate):
    network, reached = services.catalogue.network("llama"), []
    with (
        network.layers[0].register_forward_hook(lambda *_: reached.append(0) or (gate.wait() and None)),
        network.layers[1].register_forward_hook(lambda *_: reached.append(1)),
    ):
        task = ENDPOINTS["analyze"].call({"text": "Hi"})
        next(task)
        wait_until(lambda: reached)
        task.close()
        gate.set()
        call("load", model="gpt2"), call("chat", model="gpt2", text="Hi", max_new_tokens=1)
    assert reached == [0]


def test_identical_requests_that_arrive_together_run_once(gate):
    passes = []
    with (
        services.catalogue.network("llama")
        .layers[0]
        .register_forward_hook(lambda *_: passes.append(1) or (gate.wait() and None))
    ):
        with ThreadPoolExecutor(4) as pool:
            runs = [pool.submit(call, "analyze", text="Together") for _ in range(4)]
            wait_until(lambda: passes)
            gate.set()
        assert len({run.result()["run_id"] for run in runs}) == len(passes) == 1
        assert call("analyze", text="Together")["cached"]
        assert not call("analyze", text="Together", thinking=True)["cached"]


def raising(error):
    def hook(*_):
        raise error

    return hook


@pytest.mark.parametrize(
    ("hook", "message"),
    [
        (raising(torch.OutOfMemoryError("CUDA out of memory")), "Out of memory"),
        (lambda *_: torch.empty(2**50), "Out of memory"),
        (raising(KeyError("/srv/app/secret/file.py")), "Unexpected KeyError: 'file.py'"),
        (lambda _, __, output: output * torch.nan, "NaN"),
    ],
)
@pytest.mark.parametrize(
    ("endpoint", "asked"),
    [
        ("chat", {"text": "Hi"}),
        ("analyze", {"text": "Hi"}),
        ("trace", {"text": "Hi"}),
        ("rollouts", {"prefix": "Hi"}),
        ("embed", {"texts": ["Hi"]}),
    ],
)
def test_a_fault_is_a_message_and_leaves_nothing_behind(endpoint, asked, hook, message):
    group = call("rollouts", prefix="Earlier", group_size=2, max_new_tokens=2)["group_id"]
    adapter = call("update", group_id=group, rewards=[0, 1])["adapter"]
    before, hooks = base_logits("llama"), hook_count("llama")
    with (
        services.catalogue.network("llama").layers[2].register_forward_hook(hook),
        pytest.raises(Refusal, match=message),
    ):
        call(endpoint, adapter=adapter, **asked)
    assert hook_count("llama") == hooks
    assert torch.equal(base_logits("llama"), before)
    assert call("grpo_preview", group_id=group)["rewards"] == [0, 0]
    assert call(endpoint, adapter=adapter, **asked)


def test_a_fault_keeps_the_pages_input_and_its_earlier_result():
    page = Page("attention", form={"mode": "raw", "text": "The kettle"}).do("run")
    page.state["form"]["text"], earlier = "The cat", page.state["run_id"]
    with services.catalogue.network("llama").layers[0].register_forward_hook(raising(MemoryError())):
        assert "Out of memory" in page.act("run").notice
    assert (page.state["form"]["text"], page.state["run_id"]) == ("The cat", earlier)
    assert page.do("run").state["run_id"] != earlier


@pytest.mark.parametrize("tab", ["attention", "layers", "grpo", "ppo"])
def test_an_expired_result_can_be_run_again(tab):
    page = Page(tab)
    page.state["form"] |= (
        {"prefix": "Hi", "max_new_tokens": 4} if tab.endswith("po") else {"text": "The kettle", "max_new_tokens": 2}
    )
    before = page.do("run").text()
    services.store._entries.clear()
    assert "Run it again" in page.text()
    labels = [drawn.partition('"labels"')[2].partition("]")[0] for drawn in (before, page.do("restore").text())]
    assert labels[0] == labels[1] != ""


def test_an_expired_id_says_what_to_run():
    assert "Run /analyze again" in refused("heads", run_id="gone")
    assert "Run /rollouts" in refused("grpo_preview", group_id=call("analyze", text="Hi")["run_id"])
