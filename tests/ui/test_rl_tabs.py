"""What the GRPO and PPO tabs say of a visitor's own group."""

import math
import re

import numpy as np
import pytest

from tests.harness.server import SMOL
from tests.helpers import Page, call, close
from tests.ui.test_links import opened
from tokenglass.rl.critics.monte_carlo import plan
from tokenglass.rl.presets import PRESETS
from tokenglass.rl.preview import preview
from tokenglass.rl.settings import GrpoSettings, PpoSettings
from tokenglass.runtime.adapters.training_state import StepSummary
from tokenglass.runtime.base.tasks import finish
from tokenglass.service.stored import get_group
from tokenglass.ui.framework import cards, framing
from tokenglass.ui.sharing import links
from tokenglass.ui.tabs.rl import groups, push_steps, sentences
from tokenglass.ui.tabs.rl.learning_figures import outcome
from tokenglass.ui.tabs.rl.state import PpoState


def sampled(tab="grpo", **form):
    page = Page(tab)
    page.state["form"] |= {"prefix": "Hi", "answer": "5", "group_size": 3, "max_new_tokens": 5} | form
    return page.do("run")


@pytest.mark.parametrize(
    ("values", "settings", "words"),
    [
        ([0.2, 0.6], {}, "what the critic expected"),
        ([1, 1], {"critic": False}, "with no critic"),
        ([1, 1], {"reference_drift": 1}, "the KL penalty"),
        ([1, 1], {"gamma": 0.5}, "γ discounts"),
        ([1, 1], {}, "no signal"),
    ],
)
def test_ppo_with_equal_rewards_says_where_its_signal_comes_from(values, settings, words):
    group = call("import_group", rollouts=[{"reward": 1, "logp": [-1, -1], "values": values}] * 2)
    result = call("ppo_preview", group_id=group["group_id"], **settings)
    assert words in result["notes"][0]
    assert ("no signal" in result["notes"][0]) == (result["push"] == [[0, 0]] * 2)


@pytest.mark.parametrize("tab", ["grpo", "ppo"])
def test_an_empty_answer_is_not_called_no_signal(tab):
    text = sampled(tab, answer="").text()
    assert "the rule needs an expected answer" in text
    assert "no signal" not in text


def test_a_short_budget_goes_to_the_points_after_unlikely_tokens():
    completions = [(1, 2, 3, 4), (1, 2, 5, 4)]
    logp = [[-0.1, -0.2, -3, -9], [-0.1, -0.2, -0.05, -9]]
    assert plan(completions, logp, 2, 4, 100) == [(), (1,), (1, 2), (1, 2, 3), (1, 2, 5)]
    assert plan(completions, logp, 2, 4, 14) == [(), (1, 2), (1, 2, 3)]
    assert plan(completions, logp, 2, 4, 1) == [()]


def test_ppos_opening_example_blames_the_wrong_digit():
    state = groups.first_view(PpoState, SMOL)
    finish(groups.restore(state))
    result = state.preview()
    at, rollout = next((at, one) for at, one in enumerate(result.group.rollouts) if one.text.endswith(" to 30."))
    delta = result.terms.gae.delta[at]
    digit = max(position for position, token in enumerate(rollout.tokens) if token.text == "0")
    assert delta[digit] == delta.min() < 0
    assert not delta[digit + 1 :].any()


def test_scoring_the_current_rollouts_gives_the_same_group():
    page = sampled().assign({"settings.reward_rule": "ended", "rewards": {"1": 3}, "open.own": True})
    before = page.parsed().preview()
    assert not all(rollout.ended for rollout in before.group.rollouts)
    after = page.press("Start from the current ones").press("Score them").parsed().preview()
    assert [one.ids for one in after.group.rollouts] == [one.ids for one in before.group.rollouts]
    assert after.batch.listed_rewards() == before.batch.listed_rewards()
    page.state["completions"] = "Yes\n" + page.state["completions"]
    assert page.do("score").parsed().preview().batch.listed_rewards() == [1, *before.batch.listed_rewards()]


def test_a_sum_shows_its_parts_and_a_removed_rule_stays_away():
    page = sampled(answer="").assign({"settings.reward": [{"rule": "exact"}, {"rule": "ended", "weight": 0.5}]})
    text = page.assign({"rewards": {"0": 2}}).text()
    assert all(words in text for words in ("0.5 × Ends by itself", "not scored", "2, in place of their sum"))
    page.do("remove_part", which="reward", index=0).press("Back to one rule")
    assert [part.rule for part in page.parsed().settings.parts] == ["ended"]


def test_closed_folds_name_what_is_in_force():
    text = sampled(system="Be brief").assign({"settings.beta": 0.5}).text()
    assert "System prompt “Be brief”" in text
    assert "From an advantage to a push: β 0.5" in text


def test_a_way_to_another_tab_says_what_it_drops():
    page = sampled(assistant_prefix="So").assign({"rewards": {"0": 2}})
    assert page.do("chat_with_result").goto["assign"]["note"] == "From GRPO, without the assistant prefix."
    assign = page.do("train_on_many").goto["assign"]
    assert assign["form.assistant_prefix"] == "So"
    assert "without the rewards that were edited" in assign["note"]


def test_the_outcome_of_training_says_what_it_counted():
    def step(*rewards):
        return StepSummary(1, 1.0, 0, 0, 0, 0, 0, tuple(("", reward) for reward in rewards))

    assert "began and ended at 1.00" in outcome([step(1, 1)] * 2, "grpo")
    assert "In 2 of 2 steps, all rewards were equal" in outcome([step(1, 1)] * 2, "grpo")
    assert "stood out" not in outcome([step(1, 1)], "ppo")
    assert "leaves out 1 of 2 samples" in outcome([step(1, None)], "ppo")
    assert outcome([step(None, None)], "grpo") == "No sample could be scored."


def previewed(settings, rewards, values=None):
    rows = [{"reward": reward, "logp": [-1, -0.5, -2], "tokens": ["a", "b", "c"]} for reward in rewards]
    for row, own in zip(rows, values or [], strict=False):
        row["values"] = own
    return preview(get_group(call("import_group", rollouts=rows)["group_id"]), settings)


@pytest.mark.parametrize(
    ("rewards", "drift", "words"),
    [
        ([1, 0, 0], 0, "Of 3 rollouts, 1 earned more than the group's mean reward of 0.333, and 2 earned less."),
        ([0.1, 0.2, 0.3], 0, "1 earned more than the group's mean reward of 0.2, and 1 earned less."),
        ([1, 0, 0], 3, "overrules that for 3 tokens."),
        ([1, 1], 0, "no signal"),
    ],
)
def test_grpos_finding_counts_the_rollouts(rewards, drift, words):
    said = sentences.finding(previewed(GrpoSettings(drift=drift), rewards))
    assert words in said
    assert ("overrules" in said) == bool(drift)


@pytest.mark.parametrize(
    ("values", "settings", "words"),
    [
        ([[0.5, 0.6, 0.6], [0.5, 0.5, 0]], {}, "In “abc”, the token “b” makes that prediction fall from 0.5 to 0."),
        ([[0.5, 1, 1], [0.5, 0.5, 0]], {}, "no token moves it further, though 1 moves it as far."),
        ([[0.5] * 3, [0.2] * 3], {}, "This critic expects the same reward all along"),
        ([[0.5, 1, 1], [0.5, 0.5, 0]], {"critic": False}, "With no critic"),
    ],
)
def test_ppos_finding_is_where_the_critic_changes_its_mind(values, settings, words):
    assert words in sentences.finding(previewed(PpoSettings(**settings), [1, 0], values))


@pytest.mark.parametrize("drift", [0, 0.1, 3, -3])
@pytest.mark.parametrize(
    "settings",
    [
        *(GrpoSettings(**preset | {"cispo_cap": 2}) for preset in PRESETS["grpo"].values()),
        PpoSettings(gamma=0.9, normalize=True, reference_drift=1),
    ],
)
def test_the_steps_of_a_push_end_at_the_gradient(settings, drift):
    result = previewed(settings.model_copy(update={"drift": drift}), [1, 0, 0.2], [[0.5, 0.7, 0.1]] * 3)
    for token in np.ndindex(3, 3):
        *_, earlier, before, push = push_steps.steps(result, token)
        close(before.value * result.terms.weight[token], result.push[token], 1e-9)
        assert push.value == result.push[token]
        assert push.name.startswith(f"Divided by {math.prod(map(int, re.findall('[0-9]+', push.reason)))},")
        if before.name.startswith("Plus the KL penalty"):
            gap = result.prob_before[token].log() - result.batch.ref_logp[token]
            close(before.value - earlier.value, -settings.beta * (1 - (-gap).exp()), 1e-9)


@pytest.mark.parametrize("tab", ["grpo", "ppo"])
def test_a_tab_opens_with_its_finding_and_a_link_unfolds_its_card(tab):
    page = sampled(tab).assign({"rewards": {"0": 2}})
    assert sentences.finding(page.parsed().preview()) in page.text()
    assert "objective" not in cards.named(framing.view_of(page.tab, page.parsed()))
    for card in ("rollouts", "advantages", "objective", "update", "training"):
        linked = opened(links.write(tab, page.parsed(), card)[0]).do("open")
        assert card in cards.named(framing.view_of(linked.tab, linked.parsed()))
        assert linked.text()
