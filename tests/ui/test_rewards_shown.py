"""What the page says about a reward: its parts, the rule that fits, and whether it can be cheated."""

import pytest

from tests.helpers import Page, call
from tokenglass.rl.logs.run_file import EvaluatedProblem, Evaluation, LazyReply
from tokenglass.rl.problems.fitting import fitting
from tokenglass.rl.problems.sets import Item
from tokenglass.rl.rewards import parts
from tokenglass.rl.rewards.marks import Mark
from tokenglass.rl.rewards.parts import Part
from tokenglass.ui.tabs.train import cheating


def own(lines):
    return Page("train", open={"reward": True}).assign({"source.kind": "lines", "source.lines": lines})


def test_score_says_what_each_part_took():
    reward = [{"rule": "number"}, {"rule": "tag"}]
    result = call("score", replies=["<answer>8</answer>", r"7\sqrt{3}", "no"], answer=["3", "8"], reward=reward)
    assert result["totals"] == [2, 0, 0]
    assert result["took"] == {"number": ["8", r"7\sqrt{3}", None], "tag": ["8", None, None]}


@pytest.mark.parametrize(
    ("item", "rule"),
    [
        (Item("Which?", "B", choices=("x", "y")), "choice"),
        (Item("Use <answer> tags.", "4"), "tag"),
        (Item(r"Use \boxed{}.", "4"), "boxed"),
        (Item("How much?", r"35\%"), "number"),
        (Item("How much?", r"7\sqrt{3}"), "boxed"),
        (Item("Where?", "Lima"), "contains"),
    ],
)
def test_the_rule_that_fits(item, rule):
    assert fitting([item]).rule == rule


def test_one_press_takes_the_proposed_rule_and_a_trial_has_its_problem():
    page = own(r"Sky?\nA. red\nB. blue | B").press("Use “Choice”")
    assert "The part “choice” read “B”, and gives 1." in page.assign({"trial.reply": "It is blue."}).text()
    assert "fits this set" not in page.text()


def test_a_pattern_that_needs_the_reasoning_is_told():
    page = own("One? | 1").assign({"reward": [{"rule": "regex", "pattern": "</think>"}]})
    assert "gives this reply 0." in page.assign({"trial.reply": "<think>Hm</think>1"}).text()
    assert "gives this reply 1." in page.press("Let it see the reasoning").text()


def test_trying_a_task_finds_that_a_list_contains_any_guess():
    page = Page("train").do("choose_task", task="guess").assign({"form.group_size": 2, "form.max_new_tokens": 40})
    text = page.do("try_task").text()
    assert "A lazy reply earns more than the model. “A list of numbers” gets 1.00" in text
    assert "The part “contains” found nothing, and gives 0." in text


def test_a_recorded_rollout_says_what_was_taken():
    assert "“number” read “" in Page("train", open={"groups": True}).do("choose_task", task="sums").text()


@pytest.mark.parametrize(
    ("model", "lazy", "words", "warns"),
    [
        ([1] * 8, [0] * 8, "0.00 against the model's 1.00, on 8 problems.", False),
        ([1, 0] * 4, [0, 1] * 3 + [0, 0], "That gap could be chance.", False),
        ([0] * 8, [0] * 8, "does not show that the reward is safe", False),
        ([0.5], [0.5], "as much as the model. “Nothing” gets 0.50 against the model's 0.50, on 1 problem.", True),
        ([-0.5] * 8, [0] * 8, "more than the model", True),
        ([0.501] * 8, [0.502] * 8, "0.502 against the model's 0.501", True),
        ([None, 1], [1, None], "no problem has a reward for both", False),
    ],
)
def test_the_verdict_on_lazy_replies(model, lazy, words, warns):
    rows = [EvaluatedProblem(index=0, prompt="", answer="", replies=[""], rewards=[one], ended=[]) for one in model]
    tried = [LazyReply(name="Nothing", rewards=lazy, replies=[""], marks=[])]
    sentence, is_warning = cheating.verdict(Evaluation(reward=0, low=0, high=0, pass_at=[], rows=rows, lazy=tried))
    assert words in sentence
    assert is_warning == warns


@pytest.mark.parametrize(
    ("rule", "score", "tells"),
    [("number", 1, True), ("model", 1, False), ("python", 1, True), ("python", 0.1, False), ("repetition", 0, False)],
)
def test_pass_at_k_needs_a_meaning_of_solved(rule, score, tells):
    assert parts.tells_solved([Part(rule=rule)], [[Mark(name=rule, weight=1, score=score)]]) == tells


def test_penalties_alone_have_no_pass_at_k():
    set_id = call("import_set", task="sums")["set_id"]
    found = call("evaluate", set_id=set_id, indices=[0], max_new_tokens=2, reward=[{"rule": "repetition"}])
    assert found["pass_at"] == []
