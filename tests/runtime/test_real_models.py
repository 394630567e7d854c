"""SmolLM2-135M-Instruct and GPT-2 with their real weights, in float32."""

import re

import numpy as np
import pytest
import torch
import transformers

from tests import tiny
from tests.families import causes, changes, checks, edges
from tests.harness.server import GPT2, SMOL
from tests.helpers import Page, call, close, flat, ids_of, refused, snapshots
from tokenglass.runtime.attention import checking
from tokenglass.runtime.base.config import CPU_MODELS
from tokenglass.service import lens
from tokenglass.service.services import services
from tokenglass.ui.server.assets import examples
from tokenglass.ui.tabs.attention.state import focus_of


@pytest.fixture(scope="module", params=[SMOL, GPT2])
def real(request):
    mode = "chat" if request.param == SMOL else "raw"
    return {"model": request.param, "mode": mode}, tiny.reference(request.param).requires_grad_(False)


def test_greedy_chat_equals_generate(real):
    asked, model = real
    prompt = ids_of(call("prepare", **asked, text="The kettle is on"))
    expected = model.generate(torch.tensor([prompt]), max_new_tokens=20, do_sample=False)[0, len(prompt) :].tolist()
    reply = call("chat", **asked, text="The kettle is on", temperature=0, max_new_tokens=20)
    assert ids_of(reply) == expected
    assert reply["text"] == transformers.AutoTokenizer.from_pretrained(asked["model"]).decode(
        expected, skip_special_tokens=True
    )


@pytest.mark.parametrize(("full_precision", "tolerance"), [(1024, 5e-5), (0, 5e-3)])
def test_maps_and_lens(real, full_precision, tolerance, monkeypatch):
    monkeypatch.setattr(checking, "FULL_PRECISION_TOKENS", full_precision)
    asked, model = real
    run = call("analyze", **asked, text="The kettle is on")
    expected = model(torch.tensor([ids_of(run)]), output_attentions=True)
    for layer in run["layers"]:
        for head in range(layer["heads"]):
            rows = call("attention", run_id=run["run_id"], layer=layer["index"], head=head)["rows"]
            close(rows, expected.attentions[layer["index"]][0, head], tolerance)
            assert not np.triu(rows, 1).any()
    through = call("attention_layers", run_id=run["run_id"], query=2, head=1)["layers"]
    close([layer["weights"] for layer in through], [eager[0, 1, 2] for eager in expected.attentions], tolerance)
    found = call("inspect", run_id=run["run_id"], layer=len(run["layers"]) - 1, query=2)
    top = expected.logits[0, 2].softmax(-1).topk(10)
    assert [candidate["id"] for candidate in found["lens"]] == top.indices.tolist()
    close([candidate["prob"] for candidate in found["lens"]], top.values, 1e-4)


def test_rollout_log_probabilities(real):
    asked, model = real
    prompt = ids_of(call("prepare", **asked, text="What is 12 times 3?"))
    group = call("rollouts", **asked, prefix="What is 12 times 3?", temperature=0.6, max_new_tokens=12, group_size=3)
    for rollout in group["rollouts"]:
        ids = ids_of(rollout)
        logp = (model(torch.tensor([prompt + ids])).logits[0, len(prompt) - 1 : -1] / 0.6).log_softmax(-1)
        close(rollout["logp"], logp[range(len(ids)), ids], 1e-3)
    assert set(flat(call("grpo_preview", group_id=group["group_id"])["ratio"])) == {1}


def test_embeddings(real):
    asked, model = real
    texts = ["Yes", "A much longer sentence, which would have made the other one need padding."]
    vectors = call("embed", model=asked["model"], texts=texts)["vectors"]
    assert vectors[0] == call("embed", model=asked["model"], texts=["Yes"])["vectors"][0]
    ids = torch.tensor([ids_of(call("prepare", model=asked["model"], mode="raw", text=texts[1]))])
    close(vectors[1], torch.nn.functional.normalize(model.base_model(ids).last_hidden_state[0].mean(0), dim=0), 1e-5)


def test_split_characters_read_as_themselves(real):
    model, text = real[0]["model"], "鱻 café 🦩"
    run = call("analyze", model=model, mode="raw", text=text)
    assert "".join(token["text"] for token in run["tokens"]) == text
    labels = "".join(token["label"] for token in run["tokens"])
    assert all(letter in labels for letter in "鱻é🦩")
    assert not set(labels) & {"Ġ", "\ufffd"}
    assert (run["tokens"][0]["text"], run["tokens"][0]["split"]) == ("", True)
    assert all(
        "\ufffd" not in candidate["label"] + candidate["text"]
        for candidate in call("inspect", run_id=run["run_id"], query=0)["next"]
    )

    half = call("continue", run_id=run["run_id"], at=1, text=" x")
    assert ids_of(half)[0] == ids_of(run)[0]
    whole = call("continue", run_id=run["run_id"], at=len(run["tokens"]) - 1, token_id=ids_of(run)[-1])
    assert [token["text"] for token in whole["tokens"]] == [token["text"] for token in run["tokens"]]


def test_gpt2_has_the_heads_known_from_the_literature():
    ids = np.random.default_rng(0).integers(1000, 20000, 40).tolist()
    heads = call("heads", run_id=call("analyze", model=GPT2, token_ids=[50256, *ids, *ids])["run_id"])["heads"]

    def best(score, count):
        return {(entry["layer"], entry["head"]) for entry in sorted(heads, key=lambda item: -item[score])[:count]}

    assert best("previous_token", 1) == {(4, 11)}
    assert best("induction", 5) == {(5, 1), (5, 5), (6, 9), (7, 2), (7, 10)}


def test_a_base_model_continues_the_text_and_leaves_the_mode_alone():
    assert "no chat template" in refused("chat", model=GPT2, text="Hi")
    page = Page("chat", bar={"model": GPT2}, draft="Hi", form={"max_new_tokens": 4, "temperature": 0}).do("run")
    assert (
        page.state["turns"][0]["reply"] == call("chat", model=GPT2, mode="raw", text="Hi", **page.state["form"])["text"]
    )
    page.state |= {"bar": {"model": SMOL}, "draft": "Hi", "turns": []}
    assert page.do("run").state["turns"][0]["asked"]["mode"] == "chat"


def test_one_token_and_repeated_tokens():
    run = call("analyze", model=GPT2, mode="raw", text="Hi")
    assert call("attention", run_id=run["run_id"], layer=0, head=0)["rows"] == [[1.0]]
    assert (
        Page(
            "attention",
            bar={"model": GPT2},
            form={"mode": "raw", "text": "Hi"},
            open={"heads": True, "pair": True},
            head=0,
        )
        .do("run")
        .text()
    )
    drawn = Page("attention", bar={"model": GPT2}, form={"mode": "raw", "text": "the the the the"}).do("run").text()
    assert '"tickvals": [0, 1, 2, 3]' in drawn


def test_a_stop_string_across_tokens_is_never_shown(monkeypatch):
    monkeypatch.setattr("tokenglass.runtime.base.tasks.Pace.due", lambda *_, **__: True)
    request = {
        "model": SMOL,
        "mode": "raw",
        "text": "one two three four five one two three four five one",
        "temperature": 0,
        "stop": ["ee fou"],
    }
    for snapshot in snapshots("chat", **request):
        assert " two thr".startswith(snapshot["text"])
        assert " two thr".startswith("".join(token["text"] for token in snapshot["tokens"]))
    reply = call("chat", **request)
    assert (reply["text"], reply["finish_reason"], reply["usage"]["completion_tokens"]) == (" two thr", "stop", 3)


def test_the_opening_example_has_mixed_rewards_and_the_guided_ones_teach():
    page, shown = Page("grpo"), {}
    for index, example in enumerate(examples("grpo")):
        assert page.do("example", index=index).text()
        shown[example["title"]] = page.parsed().preview()
    assert set(shown["Clipping at work"].batch.rewards.tolist()) == {0, 1}
    assert shown["Clipping at work"].terms.clipped.any()
    assert not shown["No signal"].push.any()
    assert shown["KL pulls back"].push.max() == 0 > shown["KL pulls back"].push.min()
    assert shown["Length bias"].push[2, 0] < shown["Length bias"].push[3, 0] < 0
    assert shown["A gamed reward"].batch.rewards.tolist() == [1, 1, 1, 0]


@pytest.mark.parametrize("model", CPU_MODELS)
def test_the_attention_examples_show_what_they_say(model, offer):
    page = Page("attention", bar={"model": offer("own", model)})

    def opened(index):
        state = page.do("example", index=index).parsed()
        assert state.current_note() == examples("attention")[index]["note"]
        return focus_of(state)

    assert "attention to “·river”" in page.do("example", index=0).text()
    assert opened(0).weights().max() > 0.5
    stripe = opened(1).rows(np.arange(1, 10))
    assert stripe.argmax(axis=1).tolist() == list(range(9))
    assert "attention to “·Mary”" in page.do("example", index=2).text()
    assert "the model gives “·Mary”" in page.text()
    fact = opened(3)
    assert "“·Paris” leads from layer" in page.text()
    assert lens.column(fact.run, fact.query).ranks[0] > 1000


def test_a_head_that_rests_on_the_first_token_says_so():
    page = Page("attention", bar={"model": GPT2}, form={"text": "The cat sat because it was tired"}, layer=5, head=1)
    assert re.search(r"More, 9\d.*%, rests on the first token, “The”", page.do("run").text())


def test_the_lens_follows_the_likelier_spelling_and_offers_the_other():
    page = Page("attention", bar={"model": GPT2}).do("example", index=3).assign({"sought": "Paris"})
    assert "“·Paris” leads" in page.text()
    assert examples("attention")[3]["note"] not in page.text()
    assert "“Paris” ends at rank" in page.press("Follow “Paris”").text()
    count = len(services.catalogue.model(GPT2).vocabulary.encode(" Ouagadou"))
    assert f"That is {count} tokens" in page.assign({"sought": "Ouagadou", "followed": None}).text()


def test_texts_that_begin_alike_are_told_apart_in_embeddings():
    texts = "The old lighthouse keeper sleeps.\nThe old lighthouse keeper eats.\nThe old lighthouse keeper was sold."
    drawn = Page("layers", bar={"model": GPT2}, texts=texts, open={"embeddings": True}).do("embed").text()
    assert '["1 …sleeps.", "2 …eats.", "3 …was sold."]' in drawn
    assert re.search(r"%\{z:\.[3-6]f\}", drawn)


def test_the_ppo_examples_teach():
    page, shown = Page("ppo"), {}
    for index, example in enumerate(examples("ppo")):
        shown[example["title"]] = page.do("example", index=index).parsed().preview()
    columns = shown["λ from 0 to 1"].columns()
    close(columns["advantage"], columns["delta"], 1e-12)
    bare = shown["No critic"]
    assert not bare.terms.advantage[bare.batch.rewards == 0].any()
    assert (bare.push[bare.batch.mask & (bare.batch.rewards == 1)[:, None]] > 0).all()
    charged = shown["KL pulls back"]
    assert (charged.terms.kl[charged.batch.mask] >= 0).all()
    assert charged.terms.gae.reward[:, 0].max() < 0


@pytest.mark.parametrize(
    ("name", "chosen", "least"),
    [
        # Its logits reach 1,000, and plain transformers' gradient in float32 is itself 0.8% from that in float64.
        ("EleutherAI/pythia-70m", checks.CHECKS, 2e-2),
        ("HuggingFaceTB/SmolLM2-360M-Instruct", [checks.chat, checks.maps, checks.lens, checks.ablation], 0),
    ],
    ids=["pythia-70m", "SmolLM2-360M"],
)
def test_further_real_weights_pass_the_families_checks(name, chosen, least, offer, monkeypatch):
    for module in (checks, causes, changes, edges):
        monkeypatch.setattr(module, "close", lambda found, wanted, usual: close(found, wanted, max(least, usual)))
    plain = tiny.reference(offer(name, name))
    verdicts = {check.__name__: checks.verdict(check, name, plain) for check in chosen}
    call("unload", model=name)
    assert verdicts == dict.fromkeys(verdicts, ("right", ""))
