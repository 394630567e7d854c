"""The algorithms on a loaded model alone, a loss mask with holes, and a new algorithm."""

import re
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tests.harness.server import ROOT
from tests.helpers import Page, call, close
from tokenglass.rl import batch as batches
from tokenglass.rl.algorithms import ALGORITHMS
from tokenglass.rl.algorithms.base import RolloutSettings
from tokenglass.rl.algorithms.grpo import Grpo
from tokenglass.rl.algorithms.ppo import Ppo
from tokenglass.rl.group import Group, Problem, Rollout, padded
from tokenglass.rl.learner import Learner
from tokenglass.rl.objectives import OBJECTIVES
from tokenglass.rl.rewards.parts import Part
from tokenglass.rl.settings import GrpoSettings, PpoSettings
from tokenglass.rl.training.loop import Recipe, train_step
from tokenglass.runtime.adapters.adapter import base_of
from tokenglass.runtime.base.tasks import finish
from tokenglass.runtime.causes.pairs import EncodedPair
from tokenglass.runtime.causes.sweeps import SweepJob
from tokenglass.runtime.generation.prompts import prepare
from tokenglass.runtime.generation.sampling import GREEDY, generate
from tokenglass.runtime.generation.teacher_forcing import logprobs
from tokenglass.runtime.models.loading import load_network
from tokenglass.runtime.requests import Prompt
from tokenglass.service.services import services

LETTERS = [Part(rule="regex", pattern="[a-m]")]


@pytest.fixture
def network(folders, monkeypatch):
    """With no store, queue or catalogue to reach for."""
    for name in list(vars(services)):
        monkeypatch.delattr(services, name)
    return load_network(folders["llama"])


def train(network, algorithm, steps):
    learner = Learner(network, base_of(network.model.id), learning_rate=0.01, seed=0)
    problem = Problem(prepare(network.model, Prompt(text="Hi")))
    recipe = Recipe(algorithm, RolloutSettings(group_size=16, max_new_tokens=1))
    for _ in range(steps):
        finish(train_step(learner, recipe, [problem]))
    return [step.reward for step in learner.history]


def test_sampling_scoring_a_sweep_and_training_need_only_a_network(network):
    prompt = prepare(network.model, Prompt(text="Hi")).encoded
    (reply,) = finish(generate(network, [prompt], GREEDY, 4))
    assert logprobs(network, prompt, reply).argmax(dim=-1).tolist() == list(reply)
    pair = EncodedPair(clean=(0, 40, 50), corrupt=(0, 41, 50), right=(60,), wrong=(61,))
    job = SweepJob(network.model.id, base_of(network.model.id), (pair,), "residual", "denoise", "exact", ())
    assert finish(job.run(network)).effect[0][1] == pytest.approx(1, abs=1e-3)
    rewards = train(network, Grpo(GrpoSettings(reward=LETTERS)), 10)
    assert np.mean(rewards[-3:]) > np.mean(rewards[:3])


def test_the_architecture_pages_algorithm_trains_through_the_api_and_the_page(monkeypatch):
    text = (ROOT / "docs/architecture.md").read_text()
    module = {}
    exec(re.search(r"```python\n(# rl/algorithms/reinforce.py.*?)```", text, re.DOTALL)[1], module)
    monkeypatch.setitem(ALGORITHMS, "reinforce", module["Reinforce"])
    asked = {"prefix": "Hi", "reward": [LETTERS[0].model_dump()], "group_size": 16, "max_new_tokens": 1}
    history = call("train", **asked, algorithm="reinforce", learning_rate=0.01, steps=12)["history"]
    assert np.mean([step["reward"] for step in history[-3:]]) > np.mean([step["reward"] for step in history[:3]])
    page = Page("train", open={"settings": True}).assign({"form.algorithm": "reinforce", "form.steps": 1})
    page.assign({"form.max_new_tokens": 1, "form.evaluated": 1})
    assert f"Sums, {module['Reinforce'].title}" in page.do("run").text()


ALGORITHM = st.sampled_from(
    [Grpo(GrpoSettings(objective=name, kl_estimator="k3_weighted")) for name in OBJECTIVES]
    + [Ppo(PpoSettings(gamma=0.9, gae_lambda=0.8, normalize=whiten)) for whiten in (False, True)]
)
MASK = st.lists(st.booleans(), min_size=1, max_size=6).filter(any)


@given(ALGORITHM, st.lists(MASK, min_size=2, max_size=4), st.integers(0, 99))
def test_a_hole_in_the_loss_mask_is_as_if_its_tokens_were_not_there(algorithm, masks, seed):
    random = np.random.default_rng(seed)
    numbers = [-random.random((4, len(mask))) for mask in masks]
    rewards = random.random(len(masks)).tolist()

    def pushed(columns, trained):
        rollouts = [
            Rollout((None,) * len(logp), "", logp, old_logp, ref_logp, True, trained=its_mask)
            for (logp, old_logp, ref_logp, _), its_mask in zip(columns, trained, strict=True)
        ]
        batch = batches.of_group(Group(tuple(rollouts), 8), rewards)
        batch = replace(batch, values=padded(each[3] for each in columns))
        terms, push = algorithm.pushes(padded(each[0] for each in columns), batch)
        assert not push[~batch.loss_mask].any()
        return torch.cat([terms.loss.detach()[None], push[batch.loss_mask]])

    without = [each[:, mask] for each, mask in zip(numbers, masks, strict=True)]
    close(pushed(numbers, list(map(np.array, masks))), pushed(without, [None] * len(masks)), 1e-12)
