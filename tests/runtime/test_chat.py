"""Sampling against transformers, and the Chat tab's actions."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from tests import tiny
from tests.helpers import Page, call, close, ids_of, refused, snapshots
from tokenglass.runtime.generation import sampling
from tokenglass.runtime.generation.prompts import Encoded
from tokenglass.runtime.requests import Sampling
from tokenglass.service.services import services

ASK = {"text": "Hello there", "max_new_tokens": 16}


@pytest.fixture(scope="module")
def llama(folders):
    return tiny.reference(folders["llama"]), torch.tensor([ids_of(call("prepare", text="Hello there"))])


@pytest.mark.parametrize(
    "settings",
    [
        {"temperature": 1.3},
        {"temperature": 0.8, "top_k": 7},
        {"temperature": 1.0, "top_p": 0.6},
        {"temperature": 1.0, "min_p": 0.2},
        {"temperature": 1.0, "typical_p": 0.5},
        {
            "temperature": 1.5,
            "top_k": 40,
            "top_p": 0.9,
            "min_p": 0.02,
            "repetition_penalty": 1.4,
            "no_repeat_ngram_size": 2,
        },
    ],
)
def test_each_draw_comes_from_the_distribution_that_transformers_samples(settings, llama):
    model, ids = llama
    generator = torch.Generator().manual_seed(5)
    for token in ids_of(call("chat", **ASK, **settings, seed=5)):
        options = {"top_k": 0, "do_sample": True, "output_scores": True, "return_dict_in_generate": True} | settings
        probs = model.generate(ids, max_new_tokens=1, **options).scores[0][0].softmax(-1).double()
        uniform = torch.rand(1, generator=generator, dtype=torch.float64).item()
        assert probs[token] > 0
        assert probs[:token].sum() - 1e-5 <= uniform <= probs[: token + 1].sum() + 1e-5
        ids = torch.cat([ids, torch.tensor([[token]])], dim=1)


@pytest.mark.parametrize(
    "settings",
    [
        {"repetition_penalty": 1.8},
        {"no_repeat_ngram_size": 1},
        {"num_beams": 3},
        {"num_beams": 4, "length_penalty": -1.0, "repetition_penalty": 1.3},
    ],
)
def test_deterministic_decoding_equals_generate(settings, llama):
    model, ids = llama
    expected = model.generate(ids, max_new_tokens=16, do_sample=False, **settings)[0, ids.shape[1] :]
    assert ids_of(call("chat", **ASK, **settings, temperature=0)) == expected.tolist()


def test_a_banned_word_is_not_written():
    request = {
        "model": "openai-community/gpt2",
        "mode": "raw",
        "text": "one two three one two three one two",
        "temperature": 0,
        "max_new_tokens": 3,
    }
    assert "three" in call("chat", **request)["text"]
    assert "three" not in call("chat", **request, banned_words=["three"])["text"].lower()


def test_alternatives_are_the_models_own_under_top_k_1(llama):
    model, ids = llama
    first = call("chat", **ASK, top_k=1, temperature=2)["tokens"][0]
    probs = model(ids).logits[0, -1].softmax(-1).detach()
    close([candidate["prob"] for candidate in first["alternatives"]], probs.topk(5).values, 1e-5)
    close([first["prob"], first["entropy"]], [probs.max(), torch.special.entr(probs).sum()], 1e-4)


def test_a_seed_reproduces_whatever_others_do():
    alone = [ids_of(call("chat", **ASK, seed=seed)) for seed in range(4)]
    services.cache.forget_jobs()
    torch.manual_seed(1)
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda seed: ids_of(call("chat", **ASK, seed=seed)), range(4))) == alone
    assert len(set(map(tuple, alone))) == 4
    unseeded = call("chat", **ASK)
    assert unseeded["seed"] != call("chat", **ASK)["seed"]
    assert ids_of(call("chat", **ASK, seed=unseeded["seed"])) == ids_of(unseeded)


def test_every_end_token_ends_and_counts(folders, tmp_path, offer):
    plain = call("chat", **ASK, temperature=0)
    assert (plain["finish_reason"], plain["usage"]["completion_tokens"]) == ("length", 16)
    ends = [2, ids_of(plain)[3], *range(100, 160)]
    shutil.copytree(folders["llama"], tmp_path / "ends")
    (tmp_path / "ends/generation_config.json").write_text(
        json.dumps({"eos_token_id": ends, "pad_token_id": 2, "top_k": 1, "do_sample": True})
    )
    name = offer("ends", tmp_path / "ends")
    reply = call("chat", model=name, **ASK, temperature=0)
    assert (reply["finish_reason"], len(reply["tokens"]) <= 4) == ("stop", True)
    rollouts = call("rollouts", model=name, prefix="Hi", group_size=12, max_new_tokens=6)["rollouts"]
    assert len({ids_of(rollout)[0] for rollout in rollouts}) > 1, "the generation config must not filter"
    assert {rollout["ended"] for rollout in rollouts} == {True, False}
    for rollout in rollouts:
        assert [token in ends for token in ids_of(rollout)] == [False] * (len(rollout["logp"]) - 1) + [rollout["ended"]]


def test_a_group_has_one_prefill_and_forks_share_their_trunk():
    network, shapes = services.catalogue.network("llama"), []
    with network.module.get_input_embeddings().register_forward_hook(
        lambda _, inputs, __: shapes.append(tuple(inputs[0].shape))
    ):
        starts = [sampling.Start(script=script) for script in [(70, 71), (70, 72), (70, 71)]]
        list(sampling.sample(network, [Encoded((0, 50, 60))], Sampling(temperature=0), 3, starts))
    assert shapes == [(1, 3), (1, 1), (2, 1)]


def test_snapshots_grow(monkeypatch):
    monkeypatch.setattr("tokenglass.runtime.base.tasks.Pace.due", lambda *_, **__: True)
    seen = snapshots("chat", **ASK, seed=1)
    assert [len(seen_ids["tokens"]) for seen_ids in seen] == list(range(1, 17))
    assert {seen_ids["finish_reason"] for seen_ids in seen} == {None}


def test_reasoning_opened_by_the_template_and_cut_off():
    reply = call("chat", **ASK, thinking=True, temperature=0)
    assert (reply["text"], reply["finish_reason"]) == ("", "length")
    assert reply["reasoning"]
    assert reply["usage"]["reasoning_tokens"] > 10


def chat_page(**state):
    page = Page("chat", **state)
    page.state["form"] |= {"max_new_tokens": 8, "seed": 3}
    return page


def send(page, message):
    page.state["draft"] = message
    return page.act("run")


def test_inspecting_a_reply_uses_its_exact_ids():
    page = send(send(chat_page(), "Hello"), "And then?")
    first, second = page.state["turns"]
    messages = [
        {"role": role, "content": content}
        for role, content in zip(["user", "assistant", "user"], ["Hello", first["reply"], "And then?"], strict=True)
    ]
    shown = page.do("inspect", turn=1).goto["assign"]["shown"]
    assert ids_of(call("analyze", **shown)) == ids_of(call("prepare", messages=messages)) + second["ids"]


def test_branch_edit_and_take_back():
    page = send(send(chat_page(), "Hello"), "More")
    before = page.state["turns"][0]["ids"]
    page.state |= {"examined": 0, "position": 3}
    assert "Go on from here" in page.text()
    (turn,) = page.do("branch", turn=0, position=3, token_id=77).state["turns"]
    assert turn["ids"][:4] == [*before[:3], 77]
    page.state |= {"edited_message": "Hello", "edited_reply": "Mine"}
    assert page.do("edit", turn=0).state["turns"][0]["reply"] == "Mine"
    page.state["edited_message"] = "Other"
    assert page.do("edit", turn=0).state["turns"][0]["ids"]
    assert (page.do("take_back").state["turns"], page.state["draft"]) == ([], "Other")


def test_an_outgrown_conversation_is_told_so_and_can_be_trimmed(limit):
    page = send(send(chat_page(), "one two three"), "four five")
    limit(chat_context_cpu=60)
    assert "Drop the oldest turns" in send(page, "Hello there").notice
    assert (len(page.state["turns"]), page.state["draft"]) == (2, "Hello there")
    assert [turn["message"] for turn in page.do("trim").state["turns"]] == ["four five", "Hello there"]
    assert "limit is 60" in refused("chat", text="Hi", max_new_tokens=100)
