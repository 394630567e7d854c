"""What Train and the viewer say, on awkward runs."""

import numpy as np
import pytest

from tests.helpers import Page, call, uploaded
from tests.logs import as_upload, healthy_rows
from tests.ui.test_train_and_logs import saved, small_run
from tokenglass.rl.logs.digest import digest
from tokenglass.rl.logs.record import of_run
from tokenglass.rl.logs.run_file import EvaluatedProblem, Evaluation, RunFile
from tokenglass.rl.training.evaluation import interval
from tokenglass.service.services import services
from tokenglass.ui.tabs.train.signal import verdict
from tokenglass.ui.viewer import sentences
from tokenglass.ui.viewer.curves import told_apart


def evaluation(step, rewards, **fields):
    rows = [
        EvaluatedProblem(index=at, prompt="", answer="", replies=["a"], rewards=[reward], ended=[True])
        for at, reward in enumerate(rewards)
    ]
    known = [reward for reward in rewards if reward is not None] or [0]
    low, high = interval(known)
    mean = float(np.mean(known))
    return Evaluation(step=step, reward=mean, low=low, high=high, pass_at=[mean], rows=rows, **fields)


def said(evaluations=(), rewards=(1.0,), **fields):
    def step(number, reward):
        rollout = {"text": "", "token_ids": [1], "ended": True, "parts": [reward], "checks": []}
        return {"step": number, "kl": 0, "entropy": 0, "groups": [{"prompt": [], "answer": "", "rollouts": [rollout]}]}

    about = {"name": "a, GRPO", "model": "m", "mode": "chat", "seed": 1, "recipe": {}, "problems_key": "", "check": {}}
    steps = [step(number, reward) for number, reward in enumerate(rewards, fields.get("first", 1))]
    data = about | {"reward": {"exact": 1}, "steps": steps, "evaluations": list(evaluations)}
    log = of_run(RunFile.model_validate(data, strict=False))
    return sentences.outcome(log, digest(log))


@pytest.mark.parametrize(
    ("before", "after", "words"),
    [
        ([0.0] * 9, [1.0] * 9, "On 9 problems that it never trained on, the reward went from 0.00 to 1.00"),
        ([1.0] * 9, [0.0] * 9, "went from 1.00 to 0.00"),
        ([0.5] * 9, [0.5] * 9, "stayed at 0.50"),
        ([0.0], [1.0], "to 1.00 in 4 steps. One problem says little."),
        ([0.0, None, None], [1.0, None, None], "On 1 problem that"),
        ([None], [None], "could score none"),
    ],
)
def test_the_held_out_sentence(before, after, words):
    assert words in said([evaluation(0, before), evaluation(4, after)])


def test_noise_alone_is_nearly_always_called_chance():
    random = np.random.default_rng(0)
    told = [said([evaluation(step, random.random(16).tolist()) for step in (0, 4)]) for _ in range(40)]
    assert sum("may be chance" in text or "stayed" in text for text in told) >= 38


def test_only_like_is_compared_with_like_and_an_unknown_past_is_said():
    found = [evaluation(0, [0.0] * 9), *(evaluation(step, [step / 8] * 9, series="b") for step in (2, 4))]
    assert "from 0.25 to 0.50 (95% interval 0.50 to 0.50) between steps 2 and 4" in said(found)
    assert "never trained on" not in said(found, first=3)


def test_the_training_reward_says_what_it_left_out():
    assert said(rewards=[None]) == "No rollout has a reward."
    assert said(rewards=[None, 1.0]) == "The mean reward of 1 rollout is 1. That leaves out 1 rollout with no reward."
    assert "was 0 in the first third of the steps, and 2 in the last" in said(rewards=[None, 0.0, 1.0, 2.0])


def test_a_verdict_counts_only_what_was_scored():
    assert "Little signal. Rewards differ within 0 of 2 groups" in verdict(evaluation(0, [0.0, 1.0, None]))
    assert "nothing can be said" in verdict(evaluation(0, [None]))


def test_word_answers_are_told_at_once_and_offered_a_rule():
    page = Page("train").assign({"source.kind": "lines", "source.lines": "Peru? | Lima\nTwo? | 2", "form.samples": 2})
    for action in ("try_task", "run"):
        assert "cannot score 1 of 2 problems" in page.act(action).notice
        assert not page.frames
    assert "Rewards differ within" in page.press("Use “Contains”").do("try_task").text()


def test_train_on_finishes_a_stopped_run_and_a_new_stage_is_told():
    page = small_run().assign({"form.steps": 40, "form.evaluate_every": 100})
    page.act("run", stop_when=lambda changes: "trained_id" in changes)
    log_id = page.state["log_id"]
    assert "Not finished" in page.text()
    assert page.press("Train on").parsed().log().steps.tolist() == list(range(1, 41))
    assert (page.state["log_id"], len(page.state["shelf"]), "Not finished" in page.text()) == (log_id, 1, False)

    page.press("CISPO").assign({"form.steps": 1, "form.rank": 2, "form.seed": 5})
    assert "at its own rank of 8" in page.text()
    text = page.press("Train on").text()
    assert "Steps 1 to 40: GRPO on Pasted problems." in text
    assert "Step 41: CISPO without KL on Pasted problems. Changed: Seed 5." in text
    assert "never trained on, the reward" in text
    assert page.state["log_id"] in Page("logs", shelf=page.state["shelf"]).parsed().known_logs()

    assert "An adapter expires 1 h after" in text
    archive = saved(page, "adapter_file")
    bar = Page("bar", bar=page.state["bar"], shelf=page.state["shelf"], open={"shelf": True})
    assert len(bar.do("upload_adapter", files=[uploaded("a.zip", archive)]).state["bar"]["adapters"]) == 1
    assert bar.text().count("40 steps of GRPO on Pasted problems, then 1 step of CISPO without KL") == 2


def test_a_closed_fold_shows_all_that_is_in_force():
    settings = {"form.temperature": 0.5, "form.system": "Be brief.", "grpo.epsilon": 0.1, "open": {}}
    text = small_run().assign(settings).text()
    assert all(words in text for words in ("Temperature 0.5", "“Be brief.”", "ε below 0.1", "Pattern “[a-m]”"))


def test_long_names_are_cut_where_they_are_alike():
    names = [f"a long name for a file of problems.jsonl, {method}" for method in ("GRPO", "DAPO")]
    assert [told_apart(*pair)[:36][-4:] for pair in (names, names[::-1])] == ["GRPO", "DAPO"]


def test_the_open_group_stays_when_a_sorted_log_grows():
    rows = healthy_rows()
    later = [row | {"step": 99, "reward": -5.0 - at, "prompt": f"late {at // 4}"} for at, row in enumerate(rows[:64])]
    page = Page("logs").do("upload", files=as_upload(rows))
    page.assign({"view.order": "lowest", "view.sorted_among": len(page.parsed().log().sizes)})
    opened = page.text().partition("Open in GRPO")[2][:80]
    grown = call("upload_log", files=as_upload(rows + later))["log_id"]
    assert services.store.find(grown, type(page.parsed().log()))
    assert page.assign({"log_id": grown}).text().partition("Open in GRPO")[2][:80] == opened
