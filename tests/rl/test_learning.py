"""Real updates and training, against PEFT, TRL and autograd."""

import base64
import io
import zipfile

import numpy as np
import peft
import pytest
import torch
import transformers as tf

from tests import tiny
from tests.helpers import Page, assert_predicts_like, base_logits, call, close, flat, hook_count, ids_of, refused
from tests.rl.grading import reward
from tokenglass.rl import learner as learning
from tokenglass.rl import scoring
from tokenglass.rl.algorithms.base import Collected
from tokenglass.rl.algorithms.grpo import Grpo
from tokenglass.rl.critics import monte_carlo
from tokenglass.rl.preview import batch_of
from tokenglass.rl.settings import GrpoSettings
from tokenglass.rl.training import loop
from tokenglass.runtime.base import config
from tokenglass.service.lookup import stored_adapter
from tokenglass.service.services import services
from tokenglass.service.stored import get_group
from tokenglass.ui.api import ENDPOINTS

GROUP = {"prefix": "What is 12 times 3?", "group_size": 4, "max_new_tokens": 6}
REWARDS = [1, 0, 0.5, 0]
TRAIN = {
    "prefix": "Hi",
    "answer": "e",
    "reward_rule": "contains",
    "group_size": 16,
    "max_new_tokens": 1,
    "learning_rate": 0.01,
}


def as_peft(adapter, folder, scratch):
    zipfile.ZipFile(io.BytesIO(base64.b64decode(call("export_adapter", adapter=adapter)["zip_base64"]))).extractall(
        scratch
    )
    return peft.PeftModel.from_pretrained(tiny.reference(folder), scratch, is_trainable=True).eval()


def logp_under(model, prompt, ids, temperature=1.0):
    logits = model(input_ids=torch.tensor([[*prompt, *ids]])).logits[0, len(prompt) - 1 : -1]
    return (logits / temperature).log_softmax(-1)[range(len(ids)), list(ids)]


def updated(family="llama", **settings):
    group = call("rollouts", model=family, **GROUP)
    return group, call("update", group_id=group["group_id"], **{"rewards": REWARDS, "learning_rate": 0.003} | settings)


@pytest.fixture
def trainable():
    """A request whose answer the tiny model sometimes gives."""
    top = call("inspect", run_id=call("analyze", text="Hi")["run_id"], top_k=30)["next"]
    return TRAIN | {"answer": next(candidate["text"] for candidate in top if candidate["text"].strip().isalnum())}


@pytest.mark.parametrize("family", ["llama", "gpt2", "qwen3_5_moe", "gemma4", "gpt_oss"])
@pytest.mark.parametrize("batch_mb", [1500, 0.15, 0.01], ids=["whole", "prompt checkpointed", "all checkpointed"])
def test_gradient_measured_change_and_download_agree_with_peft(family, batch_mb, folders, tmp_path, limit, monkeypatch):
    before, hooks = base_logits(family), hook_count(family)
    group, result = updated(family)
    assert torch.equal(base_logits(family), before)
    assert hook_count(family) == hooks
    close(flat(result["push"]), flat(call("grpo_preview", group_id=group["group_id"], rewards=REWARDS)["push"]), 1e-9)

    model = as_peft(result["adapter"], folders[family], tmp_path)
    assert_predicts_like(model, model=family, mode="raw", text="The kettle", adapter=result["adapter"])
    prompt = ids_of(call("prepare", model=family, text=GROUP["prefix"]))
    for rollout, measured in zip(group["rollouts"], result["measured"], strict=True):
        close(measured, logp_under(model, prompt, ids_of(rollout)).detach() - torch.tensor(rollout["logp"]), 1e-3)
    assert np.dot(flat(result["push"]), flat(result["measured"])) > 0

    # A second update starts where both factors are non-zero and the KL is not.
    limit(batch_mb_cpu=batch_mb)
    second = get_group(call("rollouts", model=family, adapter=result["adapter"], temperature=0.7, **GROUP)["group_id"])
    settings = GrpoSettings(rewards=REWARDS, beta=0.3)
    ours = learning.Learner(services.catalogue.network(family), second.source.policy.adapter, 0.0, seed=0)
    completions = scoring.Completions.of(second.source, [rollout.ids for rollout in second.rollouts])
    algorithm = Grpo(settings)
    batch = batch_of(second, algorithm)[0]
    monkeypatch.setattr(learning, "MAX_GRAD_NORM", float("inf"))
    loop.update(ours, algorithm, Collected([second], completions, batch, False), algorithm.credit(batch))
    rewards = torch.tensor(REWARDS)
    for rollout, advantage in zip(second.rollouts, (rewards - rewards.mean()) / (rewards.std() + 1e-4), strict=True):
        with torch.no_grad(), model.disable_adapter():
            reference = logp_under(model, prompt, rollout.ids, 0.7)
        logp = logp_under(model, prompt, rollout.ids, 0.7)
        kl = (reference - logp).exp() - (reference - logp) - 1
        ((-(logp - logp.detach()).exp() * advantage + 0.3 * kl).mean() / 4).backward()
    for path, factors in ours.factors.items():
        theirs = model.base_model.model.get_submodule(path)
        for factor, expected in ((factors.a, theirs.lora_A), (factors.b, theirs.lora_B)):
            torch.testing.assert_close(factor.grad, expected.default.weight.grad, atol=2e-4, rtol=5e-3)


def test_clipping_sets_in_over_the_epochs():
    epochs = updated(epochs=6, learning_rate=0.0003)[1]["epochs"]
    assert len(epochs) == 6
    assert epochs[-1]["clip_fraction"] > epochs[0]["clip_fraction"]


def test_a_group_with_no_signal_moves_nothing():
    assert set(flat(updated(rewards=[0.7] * 4)[1]["measured"])) == {0}


@pytest.mark.parametrize("algorithm", ["grpo", "ppo"])
def test_training_raises_the_reward_and_resumes_exactly(algorithm, trainable):
    whole = call("train", **trainable, algorithm=algorithm, steps=20)
    rewards = [step["reward"] for step in whole["history"]]
    assert np.mean(rewards[-5:]) > 2 * np.mean(rewards[:3])
    assert whole["history"][0]["kl"] == 0 < whole["history"][-1]["kl"]
    first = call("train", **trainable, algorithm=algorithm, steps=8)
    rest = call("train", **trainable, algorithm=algorithm, steps=12, adapter=first["adapter"])
    assert first["history"] + rest["history"] == whole["history"]
    if algorithm == "ppo":
        group = call("rollouts", prefix="Hi", answer=trainable["answer"], max_new_tokens=1, adapter=whole["adapter"])
        result = call("ppo_preview", group_id=group["group_id"])
        assert result["critic_kind"] == "value_head"
        assert result["value"][0][0] == pytest.approx(np.mean(rewards[-3:]), abs=0.15)


def test_stop_and_the_time_budget_keep_the_progress(trainable):
    before = base_logits("llama")
    task = ENDPOINTS["train"].call(trainable | {"steps": 200})
    snapshot = next(progress.partial for progress in task if progress.partial and len(progress.partial["history"]) == 2)
    task.close()
    assert call("train", **trainable, steps=1, adapter=snapshot["adapter"])["history"][0]["step"] == 3
    assert torch.equal(base_logits("llama"), before)
    short = call("train", **trainable, steps=200, seconds=1e-6)
    assert (short["finish_reason"], len(short["history"])) == ("time", 1)


def test_a_non_finite_loss_keeps_the_last_good_adapter(trainable, monkeypatch):
    good, before = call("train", **trainable, steps=2), base_logits("llama")
    collect = Grpo.collect

    def poisoned(self, learner, *arguments):
        collected = yield from collect(self, learner, *arguments)
        if len(learner.history) == 2:
            collected.batch.rewards[0] = float("nan")
        return collected

    monkeypatch.setattr(Grpo, "collect", poisoned)
    result = call("train", **trainable, steps=5)
    assert (result["finish_reason"], result["history"]) == ("diverged", good["history"])
    assert "not finite" in result["message"]
    for path, factors in stored_adapter(good["adapter"]).lora.items():
        assert np.array_equal(stored_adapter(result["adapter"]).lora[path].b, factors.b)
    assert torch.equal(base_logits("llama"), before)


def test_monte_carlo_values_are_mean_rewards_of_kept_forks(limit):
    plain = call("rollouts", **GROUP)
    group = call("rollouts", **GROUP, critic_samples=8)
    assert group["rollouts"] == plain["rollouts"]
    record = get_group(group["group_id"])
    for prefix, replies in record.forks.replies.items():
        start = (
            services.catalogue.model("llama")
            .vocabulary.tokenizer.decode(prefix, skip_special_tokens=True)
            .rstrip("\ufffd")
        )
        assert len(replies) == 8
        assert all(reply.text.startswith(start) for reply in replies)
    answer = record.forks.replies[record.rollouts[0].ids[:5]][0].text
    result = call("ppo_preview", group_id=group["group_id"], answer=answer)
    scores = [reward(reply.text, answer, "exact") for reply in record.forks.replies[record.rollouts[0].ids[:5]]]
    assert result["critic_kind"] == "monte_carlo"
    assert result["value"][0][5] == np.mean(scores) > 0
    assert result["value_error"][0][5] == pytest.approx(np.std(scores, ddof=1) / np.sqrt(8))

    limit(critic_tokens_cpu=150)
    strided = call("ppo_preview", group_id=call("rollouts", **GROUP, critic_samples=8, seed=1)["group_id"])
    held = strided["value_held"]
    assert not any(row[0] for row in held)
    spent = sum(8 * (6 - at) for row in held for at, is_held in enumerate(row) if at and not is_held)
    assert 0 < spent <= 150 - 8 * 6


def test_equal_prefixes_are_scored_once():
    logp = [[-1.0] * 3] * 2
    assert monte_carlo.plan([(1, 2, 3), (1, 2, 4)], logp, 2, 3, 100) == [(), (1,), (1, 2)]


@pytest.mark.parametrize("kind", ["decoder", "encoder"])
@torch.no_grad()
def test_a_pretrained_critic_with_another_tokenizer(kind, tmp_path, monkeypatch):
    words = tf.AutoTokenizer.from_pretrained("openai-community/gpt2")
    sizes = tiny.TEXT | {"vocab_size": len(words), "num_labels": 1, "pad_token_id": None}
    critic = tf.AutoModelForSequenceClassification.from_config(
        (tf.LlamaConfig if kind == "decoder" else tf.BertConfig)(**sizes)
    ).eval()
    critic.save_pretrained(tmp_path)
    words.save_pretrained(tmp_path)
    monkeypatch.setattr(services.config, "critic", config.CriticSpec(model=str(tmp_path)))
    group = call("import_group", mode="raw", prefix="The cat", rollouts=[{"text": " sat on the mat"}, {"text": " is"}])
    result = call("ppo_preview", group_id=group["group_id"])
    assert [token["text"] for token in group["rollouts"][0]["tokens"]] == [" s", "at", " on", " the", " mat"]
    # " s" ends inside the critic's token " sat", which a decoder must not be shown yet.
    prefixes = [
        "The cat",
        "The cat" if kind == "decoder" else "The cat s",
        "The cat sat",
        "The cat sat on",
        "The cat sat on the",
    ]
    assert result["critic_kind"] == "pretrained"
    close(result["value"][0], [critic(**words(text, return_tensors="pt")).logits.item() for text in prefixes], 1e-5)


def test_an_unusable_critic_costs_only_its_own_values(folders, monkeypatch):
    monkeypatch.setattr(services.config, "critic", config.CriticSpec(model=folders["llama"]))
    result = call("ppo_preview", group_id=call("rollouts", **GROUP)["group_id"])
    assert result["critic_kind"] == "baseline"
    assert "with one output" in result["notes"][-1]


@pytest.mark.parametrize("objective", ["grpo", "dapo", "dr_grpo", "gspo", "cispo"])
def test_trl_accepts_the_exported_config(objective, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exported = call("export_config", objective=objective, epsilon_high=0.28, beta=0.1, group_size=8, normalize=False)
    scope = {}
    exec(exported["text"], scope)
    made = scope["config"]
    assert (made.beta, made.num_generations, made.scale_rewards) == (0.1, 8, "none")
    assert (made.loss_type, made.importance_sampling_level) == (
        ("grpo", "sequence") if objective == "gspo" else (objective, "token")
    )
    assert made.epsilon_high == (5 if objective == "cispo" else 0.28)
    assert "drift" in " ".join(exported["no_counterpart"])


def test_ppo_exports_verl_options():
    exported = call("export_config", algorithm="ppo", gae_lambda=0.5)
    assert "algorithm.lam=0.5" in exported["text"]
    assert "always whitens" in exported["text"]


def test_what_cannot_be_trained_says_why():
    numbers = call("import_group", rollouts=[{"reward": 1, "logp": [-1]}] * 2)
    assert "no model" in refused("update", group_id=numbers["group_id"])
    assert "answer" in refused("train", prefix="Hi")
    assert "rewards" in refused("train", **TRAIN, rewards=[1] * 16)
    assert "made for llama" in refused("chat", model="gpt2", text="Hi", adapter=updated()[1]["adapter"])


@pytest.mark.parametrize("algorithm", ["grpo", "ppo"])
def test_the_tab_draws_every_step(algorithm):
    page = Page(algorithm, open=dict.fromkeys(["sampling", "objective", "tokens", "own", "export"], True))
    page.state["form"] |= GROUP | {"answer": "x"}
    page.do("run").state |= {
        "rewards": {"0": 1},
        "values": {"1:0": 0.5},
        "versus": "CISPO" if algorithm == "grpo" else "λ = 0",
    }
    page.state["settings"]["drift"] = 1
    assert "Side by side" in page.text()
    assert "moved against their push" in page.do("apply").text()
    page.state["optimiser"]["steps"] = 2
    assert "Samples of step 2" in page.do("train").text()
    chat = Page("chat", bar=page.state["bar"], draft="Hi")
    chat.state["form"] |= {"max_new_tokens": 6, "temperature": 0}
    assert (
        chat.do("run").state["turns"][0]["base_reply"]
        == call("chat", text="Hi", max_new_tokens=6, temperature=0)["text"]
    )
    attention = Page("attention", bar=page.state["bar"], form={"text": "Hi"}, difference=True)
    assert "Compared with the base model" in attention.do("run").text()
