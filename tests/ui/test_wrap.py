"""`tokenglass.wrap`, on models in memory."""

import _thread
import inspect
import signal
import subprocess
import sys
import threading

import peft
import pytest
import torch
import transformers
from gradio_client import Client

import tokenglass
from tests.harness.server import ROOT
from tests.helpers import call, close, ids_of, refused
from tests.logs import healthy_rows, lines
from tokenglass.service.services import services
from tokenglass.ui.api import ENDPOINTS

LETTERS = [{"rule": "regex", "pattern": "[a-m]"}]
PAIR = {"clean": "a b", "corrupt": "c b", "right": "d", "wrong": "e"}


def loaded(folder, **options):
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, **options)
    return model, transformers.AutoTokenizer.from_pretrained(folder)


@pytest.fixture
def llama(folders):
    return loaded(folders["llama"], attn_implementation="eager")


def assert_predicts_like(glass, model, tolerance=1e-5, **policy):
    run = glass.analyze(text="Hello there", mode="raw", **policy)
    found = {each["id"]: each["prob"] for each in glass.inspect(run_id=run["run_id"])["next"]}
    with torch.no_grad():
        expected = model.eval()(input_ids=torch.tensor([ids_of(run)])).logits[0, -1].float().softmax(-1)
    close(list(found.values()), expected[list(found)], tolerance)


def state_of(model):
    parts = [
        (type(part), part.training, sorted(vars(part)), list(part._forward_hooks), list(part._forward_pre_hooks))
        for part in model.modules()
    ]
    weights = [(each.data_ptr(), each.requires_grad, each.grad, each.tolist()) for each in model.parameters()]
    return parts, weights, model.config.to_dict(), model.config._attn_implementation


def test_importing_loads_no_library():
    code = "import sys, threading as t, tokenglass; print({'torch', 'numpy'} & {*sys.modules}, t.active_count())"
    assert subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True) == "set() 1\n"
    assert all(getattr(tokenglass, name).__doc__ for name in tokenglass.__all__)


def test_every_endpoint_is_a_method_with_its_fields():
    for name, endpoint in ENDPOINTS.items():
        method = getattr(tokenglass.Glass, name)
        assert list(inspect.signature(method).parameters) == ["self", *endpoint.json_schema()["properties"]]
        assert method.__doc__.startswith(endpoint.description.partition("\n")[0])
    assert inspect.signature(tokenglass.Glass.rollouts).parameters["group_size"].default == 5
    assert tokenglass.Glass.continue_.__name__ == "continue_"


def test_it_answers_as_the_server_and_leaves_the_model_as_it_was(llama):
    model, tokenizer = llama
    model.train().get_input_embeddings().requires_grad_(False)
    seen = []
    model.model.layers[0].register_forward_hook(lambda *_: seen.append(1))
    before = state_of(model)
    with tokenglass.wrap(model, tokenizer) as glass:
        asked = {"prefix": "Hi", "reward": LETTERS, "steps": 2, "max_new_tokens": 3}
        trained = glass.train(**asked)
        assert [step["samples"] for step in trained["history"]] == [
            step["samples"] for step in call("train", **asked)["history"]
        ]
        glass.changes(text="Hi", adapter=trained["adapter"], max_new_tokens=2)
        glass.trace(text="Hi", backward=True)
        glass.patch(pairs=[PAIR], method="gradient")
        assert glass.attribute(pairs=[PAIR])["logit_diff"] == pytest.approx(
            call("attribute", pairs=[PAIR])["logit_diff"], abs=1e-5
        )
        twin = glass._context.run(lambda: services.catalogue.default().network.module)
        assert [each.data_ptr() for each in twin.parameters()] == [each.data_ptr() for each in model.parameters()]
        with pytest.raises(tokenglass.Refusal) as caught:
            glass.chat(text="Hi", temperature=-1)
        assert str(caught.value) == refused("chat", text="Hi", temperature=-1)
    assert state_of(model) == before
    assert not seen
    with pytest.raises(tokenglass.Refusal, match="closed"):
        glass.status()


def sgd_step(model):
    model(input_ids=torch.tensor([[5, 6, 7]]), labels=torch.tensor([[5, 6, 7]])).loss.backward()
    torch.optim.SGD([each for each in model.parameters() if each.requires_grad], lr=1).step()


def test_no_result_is_stale_after_the_model_changes(llama):
    model, tokenizer = llama
    glass = tokenglass.wrap(model, tokenizer)
    old = glass.analyze(text="Hello there", mode="raw")
    changes = [
        lambda: sgd_step(model),
        lambda: model.model.layers[0].self_attn.q_proj.weight.data.mul_(30),
        lambda: setattr(model.model.norm, "weight", torch.nn.Parameter(2 * model.model.norm.weight)),
        model.double,
    ]
    for change in changes:
        change()
        assert_predicts_like(glass, model)
        reply = glass.chat(text="Hello", mode="raw", temperature=0, max_new_tokens=4)
        ids = tokenizer("Hello", return_tensors="pt").input_ids
        assert ids_of(reply) == model.generate(ids, do_sample=False, max_new_tokens=4)[0, ids.shape[1] :].tolist()
    with pytest.raises(tokenglass.Refusal, match="/analyze again"):
        glass.inspect(run_id=old["run_id"])


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_half_precision_is_used_as_it_is(folders, dtype):
    model, tokenizer = loaded(folders["llama"], dtype=dtype)
    glass = tokenglass.wrap(model, tokenizer)
    assert_predicts_like(glass, model, 0.02)
    assert glass.attribute(pairs=[PAIR])["heads"]


def test_a_peft_models_adapter_is_offered_as_it_trains(llama):
    model, tokenizer = llama
    model = peft.get_peft_model(model, peft.LoraConfig(r=2, target_modules="all-linear", init_lora_weights=False))
    glass = tokenglass.wrap(model, tokenizer)
    assert glass.status()["models"][0]["adapters"] == ["default"]
    for _ in range(2):
        assert_predicts_like(glass, model, adapter="default")
        sgd_step(model)
    with model.disable_adapter():
        assert_predicts_like(glass, model)
    changed = glass.changes(text="Hi", max_new_tokens=2)
    assert changed["logp"] != changed["base_logp"]


def test_two_pages_serve_two_models_with_their_own_rewards(llama, folders):
    def mine(completions, **_):
        return [7] * len(completions)

    model, tokenizer = llama
    with tokenglass.wrap(model, tokenizer, rewards=[mine]) as first, tokenglass.wrap(folders["gpt2"]) as second:
        clients = [Client(glass.launch(mcp_server=False), verbose=False) for glass in (first, second)]
        found = [client.predict({}, api_name="/status") for client in clients]
        assert [each["default_model"] for each in found] == [str(folders["llama"]), str(folders["gpt2"])]
        assert [each["reward_functions"] for each in found] == [["mine"], []]
        assert first.score(replies=("x",), reward=[{"rule": "python", "function": "mine"}])["totals"] == [7]

        def is_cached():
            return clients[0].predict({"text": "Hi"}, api_name="/analyze")["cached"]

        assert [is_cached(), is_cached()] == [False, True]
        model.lm_head.weight.data[3, 3] += 1
        assert not is_cached()
    assert call("status")["default_model"] == "llama"


def test_an_interrupt_stops_the_work(llama):
    steps = []

    def interrupting(completions, **_):
        steps.append(1)
        if len(steps) == 2:
            _thread.interrupt_main()
            stopped.wait(10)
        return list(range(len(completions)))

    stopped = threading.Event()
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a process in the background ignores it
    glass = tokenglass.wrap(*llama, rewards=[interrupting])
    with pytest.raises(KeyboardInterrupt):
        glass.train(prefix="Hi", reward=[{"rule": "python"}], steps=50, max_new_tokens=1)
    stopped.set()
    assert glass.chat(text="Hi", max_new_tokens=1)["text"] is not None
    assert len(steps) == 2


def test_files_are_paths_and_a_log_needs_no_model(llama, tmp_path):
    (tmp_path / "log.jsonl").write_bytes(lines(healthy_rows()))
    found = tokenglass.wrap(*llama).upload_log(files=[tmp_path / "log.jsonl"])
    assert tokenglass.read_log(tmp_path) == found | {"log_id": None}
    assert "only an upload" in refused("upload_log", files=[{"path": str(tmp_path / "log.jsonl")}])


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (lambda model, _: [model], "needs its tokenizer"),
        (lambda _, words: [words], "Give a transformers"),
        (lambda *_: ["/no/such"], "unavailable"),
    ],
)
def test_a_mistake_is_a_refusal(llama, arguments, cause):
    with pytest.raises(tokenglass.Refusal, match=cause):
        tokenglass.wrap(*arguments(*llama))
