"""Two models side by side, against plain transformers."""

import pickle

import pytest
import torch
import transformers as tf

import tokenglass
from tests import tiny
from tests.families.changes import PROMPT, assert_changes
from tests.helpers import Page, call, close, hook_count, ids_of, refused
from tests.runtime.test_causes import with_lora
from tests.ui.test_changes_tab import UNFOLDED
from tokenglass.runtime.base.limits import GIGABYTE
from tokenglass.runtime.models.model import Model
from tokenglass.service import gpu
from tokenglass.service.services import services
from tokenglass.ui.sharing import links
from tokenglass.ui.tabs.changes import sentences
from tokenglass.ui.tabs.changes.state import first_view
from tokenglass.ui.tabs.registry import TABS

TEXTS = ["Hi", "The kettle is on", "one two three"]
REWARD = [{"rule": "regex", "pattern": "^[^e]*t"}]


@pytest.fixture(scope="module")
def tuned_folder(folders, tmp_path_factory):
    """The tiny Llama with all but its first layer moved, and its unembedding."""
    model = tiny.reference(folders["llama"])
    torch.manual_seed(1)
    with torch.no_grad():
        for weight in (*model.model.layers[1:].parameters(), model.lm_head.weight):
            weight.add_(0.05 * torch.randn_like(weight))
    folder = tmp_path_factory.mktemp("tuned")
    model.save_pretrained(folder)
    tiny.tokenizer().save_pretrained(folder)
    return str(folder)


@pytest.fixture
def tuned(offer, tuned_folder):
    return offer("tuned", tuned_folder)


def on_set(model, other):
    set_id = call("import_set", problems=[{"prompt": text, "answer": "a"} for text in TEXTS], mode="raw")["set_id"]
    return {"model": model, "against_model": other, "set_id": set_id, "reward": REWARD, "max_new_tokens": 5}


@torch.no_grad()
def test_every_number_equals_two_plain_models(tuned, tuned_folder, folders):
    after, before = tiny.reference(tuned_folder), tiny.reference(folders["llama"])
    hooks = hook_count("llama")
    found = assert_changes(tuned, after, before, against_model="llama")
    assert hook_count("llama") == hooks

    at = found["position"]
    ids = torch.tensor([ids_of(call("prepare", model=tuned, **PROMPT)) + ids_of(found)[:at]])
    ours, theirs = (model(ids, output_attentions=True, output_hidden_states=True) for model in (after, before))
    rows = zip(ours.attentions, theirs.attentions, strict=True)
    close(found["heads"], torch.stack([(new - old)[0, :, -1].abs().sum(-1) / 2 for new, old in rows]), 1e-4)
    for side, model, output in (("after", after, ours), ("before", before, theirs)):
        lens = model.lm_head(model.model.norm(output.hidden_states[2][0, -1])).softmax(-1)
        close(found["lens"][1][side], lens[ids_of(found)[at]], 1e-4)

    flat = torch.nn.utils.parameters_to_vector
    layers = zip(after.model.layers, before.model.layers, strict=True)
    vectors = [(flat(new.parameters()), flat(old.parameters())) for new, old in layers]
    close(found["weights_moved"], [(new - old).norm() / old.norm() for new, old in vectors], 1e-5)
    assert found["weights_moved"][0] == 0


def test_the_adapters_in_against_go_on_the_other_model(tuned, tuned_folder, folders, tmp_path):
    merged, files = with_lora(folders["llama"], tmp_path, target_modules=["down_proj"])
    adapter = call("upload_adapter", model="llama", files=files)["adapter"]
    assert_changes(tuned, tiny.reference(tuned_folder), merged, against_model="llama", against=[{"id": adapter}])


def test_another_architecture_gives_the_tokens_and_says_why_no_more(offer, folders, tmp_path):
    config = tf.GPT2Config(**tiny.TEXT | {"vocab_size": tiny.VOCABULARY + 16, "num_hidden_layers": 2})
    folder = tiny.save(config, tiny.tokenizer(), tmp_path)
    other = offer("padded", folder)
    found = call("changes", model="llama", against_model=other, **PROMPT, max_new_tokens=3)
    prompt, reply = ids_of(call("prepare", model="llama", **PROMPT)), ids_of(found)
    with torch.no_grad():
        logp = tiny.reference(folder)(torch.tensor([prompt + reply])).logits[0, len(prompt) - 1 : -1].log_softmax(-1)
    close(found["base_logp"], logp[range(len(reply)), reply], 1e-3)
    assert all(0 < value < 0.7 for value in found["js"])
    assert [found[name] for name in ("recovered", "heads", "lens", "weights_moved")] == [None] * 4
    assert "differ in their type (llama and gpt2)" in found["note"]


@pytest.mark.parametrize("other", ["llama", "gpt2"])
def test_on_a_set_each_side_writes_as_it_does_alone(tuned, other):
    found = call("changes_on_set", **on_set(tuned, other))
    for side, model in (("after", tuned), ("before", other)):
        alone = [call("chat", model=model, mode="raw", text=text, temperature=0, max_new_tokens=5) for text in TEXTS]
        assert [row[side] for row in found["rows"]] == [reply["text"] for reply in alone]
    assert found["knows_its_training"] is False

    forth, back = (call("hand_over", **on_set(*models), samples=4) for models in ((tuned, other), (other, tuned)))
    assert (forth["pass_before"], forth["pass_after"]) == (back["pass_after"], back["pass_before"])
    assert forth["curve"][0]["rest"] == back["curve"][-1]["opening"] != forth["curve"][-1]["opening"]


def test_what_cannot_be_compared_is_refused_with_the_reason(tuned, offer, folders, tmp_path, monkeypatch):
    tokenizer = tiny.tokenizer()
    tokenizer.add_tokens(["<extra>"])
    other = offer("worded", tiny.save(tf.LlamaConfig(**tiny.TEXT), tokenizer, tmp_path))
    assert "different tokenizers" in refused("changes", model=tuned, against_model=other, **PROMPT)
    assert "against_model: that model is not offered" in refused("changes", model=tuned, against_model="a/b", **PROMPT)
    assert "nothing to compare" in refused("changes", model=tuned, against_model=tuned, **PROMPT)
    assert "only an adapter" in refused("switch_off", model=tuned, against_model="llama", layers=[0], **PROMPT)
    monkeypatch.setattr(services.config, "memory_gb", 1.5 * services.catalogue.model(tuned).weight_bytes / GIGABYTE)
    assert "do not fit in memory together" in refused("hand_over", **on_set(tuned, "llama"))


def test_neither_model_is_unloaded_for_the_other(tuned, offer, folders, monkeypatch):
    first, bystander = (offer(name, folders["llama"]) for name in ("first", "bystander"))
    entries = {name: services.catalogue.entry(name) for name in (tuned, first, bystander)}
    monkeypatch.setattr(services.catalogue, "_entries", entries)
    monkeypatch.setattr(services.config, "memory_gb", 2.5 * services.catalogue.model(tuned).weight_bytes / GIGABYTE)
    used_longest_ago = services.catalogue.network(first)
    services.catalogue.network(bystander)
    call("changes", model=tuned, against_model=first, **PROMPT, max_new_tokens=1)
    assert entries[first].network is used_longest_ago
    assert entries[bystander].network is None


def test_a_zerogpu_call_is_priced_for_both_models(tuned, offer, folders, monkeypatch):
    other = offer("unpacked", folders["llama"], packed=False)
    jobs = []
    run = gpu.run
    monkeypatch.setattr(gpu, "run", lambda job: run(jobs.append(job) or pickle.loads(pickle.dumps(job))))
    call("changes", model=tuned, against_model=other, **PROMPT, max_new_tokens=1)
    model = services.catalogue.model(tuned)
    workload = jobs[0].workload(model)
    alone = gpu.work_seconds(model, jobs[0].comparison.workload(model))
    assert gpu.work_seconds(model, workload) == alone + gpu.loading_seconds(workload.beside) > alone

    monkeypatch.setattr(Model, "on_zerogpu", property(lambda each: each.id == other))
    assert "one runs on ZeroGPU" in refused("changes", model=tuned, against_model=other, **PROMPT)


def test_wrapped_models_are_compared_by_default(tuned_folder, folders):
    after, before = tiny.reference(tuned_folder), tiny.reference(folders["llama"])
    with tokenglass.wrap(after, tiny.tokenizer(), against=before) as glass:
        found = glass.changes(**PROMPT, max_new_tokens=2)
    assert [value > 0 for value in found["weights_moved"]] == [False, True, True, True]


@pytest.mark.parametrize(("other", "words"), [("llama", "weights differ most"), ("gpt2", "architectures differ")])
def test_the_page_compares_two_models_and_speaks_of_no_adapter(tuned, other, words):
    page = Page("changes", bar={"model": tuned, "adapters": []}, reward=REWARD)
    form = {"against_model": other, "lines": "\n".join(TEXTS), "max_new_tokens": 4, "samples": 2, "mode": "raw"}
    text = page.assign({f"form.{name}": value for name, value in form.items()} | {"open": UNFOLDED}).do("run").text()
    assert f"tuned, against {other}" in text
    assert words in text
    assert "Nothing here records what the two models were trained on" in text
    assert "adapter" not in text
    assert links.read(links.write("changes", page.parsed())[0]).state.shown.before.model == other
    assert "is shown alone" in page.do("open_attention", layer=1).follow().text()


def test_the_recording_of_instruction_tuning_needs_no_model(monkeypatch):
    monkeypatch.setattr(gpu, "run", pytest.fail)
    page = Page("changes", **first_view().model_dump()).press("What did instruction tuning change?")
    text = page.assign({"open": UNFOLDED}).text()
    assert "SmolLM2-135M-Instruct, against SmolLM2-135M" in text
    assert "The weights differ most" in text
    assert "It is not about llama, the model in the top bar" in text
    assert "Changed since" not in text
    assert links.read(links.write("changes", page.parsed())[0]).state.findings() == page.parsed().findings()
    assert "does not offer HuggingFaceTB/SmolLM2-135M," in page.act("read", row=1).notice


@pytest.mark.parametrize("tab", ["changes", "logs", "train"])
def test_a_recording_says_when_it_is_not_about_the_top_bars_model(tab):
    state = TABS[tab].recorded().model_dump()
    for model, is_said in (("gpt2", True), ("HuggingFaceTB/SmolLM2-135M-Instruct", False)):
        text = Page(tab, **state | {"bar": {"model": model, "adapters": []}}).text()
        assert ("the model in the top bar" in text) == is_said


@pytest.mark.parametrize(
    ("moved", "words"),
    [
        ([0, 0], "every layer are the same"),
        ([0.1], "each layer differ by 10%"),
        ([0.2, 0.2, 0.05], "most in layers 0–1, by 20% of their size, and by at least 5%"),
        ([0, 0.01], "most in layer 1, by 1% of their size. In 1 of the 2 layers they are the same"),
    ],
)
def test_the_sentence_about_the_weights(moved, words):
    assert words in sentences.about_weights(moved)
