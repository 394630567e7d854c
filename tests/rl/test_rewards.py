"""Reward parts, against worked cases, TRL's own functions and plain transformers."""

import pytest
import transformers as tf
from hypothesis import given
from hypothesis import strategies as st
from trl import rewards as trl_rewards

from tests.helpers import Page, call, close, refused
from tokenglass.rl.rewards import parts
from tokenglass.rl.rewards.parts import Part
from tokenglass.rl.rewards.rules import RULES, Reply
from tokenglass.service.services import services


def scored(reply, answer=None, **part):
    return call("score", replies=[reply], answer=answer, reward=[part])["totals"][0]


@pytest.mark.parametrize(
    ("reply", "answer", "expected"),
    [
        (r"So \boxed{18}.", "18", 1),
        (r"\boxed{17}, no: \boxed{18}", "18", 1),
        (r"\boxed{18}, no: \boxed{17}", "18", 0),
        (r"\boxed{\dfrac{1}{2}}", "0.5", 1),
        (r"\boxed{(3,\frac{\pi}{2})}", r"\left( 3, \frac{\pi}{2} \right)", 1),
        ("Nine eggs.\n#### 1,000", "1000", 1),
        ("It is 18.", "18", 0),
        (r"\boxed{18", "18", 0),
    ],
)
def test_boxed(reply, answer, expected):
    assert scored(reply, answer, rule="boxed") == expected


def test_a_pattern_cannot_hang_and_a_wrong_one_is_named():
    assert scored("a" * 5000 + "b", rule="regex", pattern="^(a+)+$") == 0
    assert scored("<answer>4</answer>", rule="regex", pattern=r"<answer>\d+</answer>") == 1
    assert "reward[0].pattern" in refused("score", replies=["a"], reward=[{"rule": "regex", "pattern": "(a"}])


@given(st.lists(st.integers(0, 3), max_size=20))
def test_the_penalties_equal_trls(ids):
    reply = Reply("", ids=ids, max_new_tokens=20)
    ours = parts.score_each([Part(rule="length", limit=8), Part(rule="repetition")], [reply])
    close(ours[0], trl_rewards.get_soft_overlong_punishment(20, 12)(completion_ids=[ids]), 1e-12)
    close(ours[1], trl_rewards.get_repetition_penalty_reward(3, -1.0)(completion_ids=[ids]), 1e-12)


@given(st.text(max_size=40), st.text(max_size=8))
def test_every_rule_stays_in_its_span(text, answer):
    for rule in RULES.values():
        if rule.score:
            found = rule.score(Reply(text, answer, list(text.encode()), True, 160), {"pattern": "a", "limit": 3})
            assert found is None or rule.span[0] <= found <= rule.span[1]


def test_the_reward_is_the_weighted_sum_of_the_parts_that_can_tell():
    reward = [{"rule": "contains", "weight": 0.5}, {"rule": "exact", "weight": 2}, {"rule": "number"}]
    result = call("score", replies=["Paris", "It is Paris", "Rome"], answer="Paris", reward=reward)
    assert result["totals"] == [2.5, 0.5, 0]
    assert result["parts"] == {"contains": [1, 1, 0], "exact": [1, 0, 0], "number": [None] * 3}
    assert call("score", replies=["Paris"], reward=reward)["totals"] == [None]


def test_the_reward_model_equals_the_pipeline():
    texts, name = ["a wonderful stay", "cold, dirty and rude", "there"], services.config.reward_models[0]
    labels = tf.pipeline("text-classification", name, device="cpu")(texts, top_k=None)
    expected = [next(each["score"] for each in found if each["label"] == "POSITIVE") for found in labels]
    close(call("score", replies=texts, reward=[{"rule": "model"}])["totals"], expected, 1e-5)
    assert "NEGATIVE, POSITIVE" in refused("score", replies=texts, reward=[{"rule": "model", "label": "glad"}])
    assert "not offered" in refused("score", replies=texts, reward=[{"rule": "model", "model": "a/b"}])


def test_the_grpo_tab_takes_parts():
    page = Page("grpo").assign({"form.prefix": "Hi", "form.max_new_tokens": 3, "completions": "yes\nno"}).do("score")
    page.press("Add a part").assign({"settings.reward.1.rule": "regex", "settings.reward.1.weight": 3})
    assert "pattern is empty" in page.text()
    page.assign({"settings.reward.1.pattern": "^y"})
    assert page.parsed().preview().batch.listed_rewards() == [3, 0]
