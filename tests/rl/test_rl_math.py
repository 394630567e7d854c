"""The preview against cases computed by TRL and verl, and against plain loops."""

import json
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.helpers import SAMPLES, call, close, flat, refused
from tests.rl.grading import reward
from tokenglass.rl.presets import PRESETS
from tokenglass.rl.requests import parse_settings

CASES = json.loads((SAMPLES / "rl-vectors.json").read_text())


def imported(rewards, length=3, logp=-1.0):
    return call("import_group", rollouts=[{"reward": value, "logp": [logp] * length} for value in rewards])["group_id"]


def check_case(case, call):
    group = call("import_group", **case["group"])
    result = call(f"{case['algorithm']}_preview", group_id=group["group_id"], **case["settings"])
    for name, expected in case["expected"].items():
        close(*([value] if name == "loss" else flat(value) for value in (result[name], expected)), 2e-6)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_vectors(case):
    check_case(case, call)


def test_vectors_over_the_wire(server):
    for case in CASES:
        check_case(case, server.call)


@pytest.mark.parametrize("algorithm", ["grpo", "ppo"])
def test_twelve_equal_rewards_give_exact_zeros_and_a_note(algorithm):
    result = call(f"{algorithm}_preview", group_id=imported([0.7] * 12), normalize=True)
    assert set(flat(result["advantage"])) == set(flat(result["push"])) == {0}
    assert "no signal" in result["notes"][0]


@pytest.mark.parametrize("algorithm", ["grpo", "ppo"])
@pytest.mark.parametrize("normalize", [True, False])
def test_a_rollout_without_a_reward_is_left_out(algorithm, normalize):
    def advantages(rewards):
        return call(f"{algorithm}_preview", group_id=imported(rewards), normalize=normalize)

    assert set(flat(advantages([1, None, 1])["advantage"])) == {0}
    result = advantages([1, None, 0, 0.5])
    assert (result["rewards"], result["advantage"].pop(1)) == ([1, None, 0, 0.5], [0, 0, 0])
    close(result["advantage"], advantages([1, 0, 0.5])["advantage"], 1e-12)


@pytest.mark.parametrize(
    ("preset", "paper"),
    [
        ("GRPO", {"range": (0.8, 1.2), "beta": 0.04, "normalize": True}),  # arXiv 2402.03300
        ("DAPO", {"range": (0.8, 1.28), "beta": 0, "normalize": True}),  # 2503.14476
        ("Dr. GRPO", {"range": (0.8, 1.2), "beta": 0, "normalize": False}),  # 2503.20783
        ("GSPO", {"range": (0.9997, 1.0004), "beta": 0, "normalize": True}),  # 2507.18071
        ("CISPO", {"beta": 0, "normalize": True}),  # 2506.13585
    ],
)
def test_a_preset_has_its_papers_settings(preset, paper):
    settings = parse_settings("grpo", PRESETS["grpo"][preset])
    assert (settings.kl_weight, settings.normalize) == (paper["beta"], paper["normalize"])
    assert settings.formula.is_capped or settings.clip_range == pytest.approx(paper["range"])


def test_a_fresh_group_has_no_loss_but_a_push():
    result = call("grpo_preview", group_id=imported([1, 0, 0]))
    assert result["loss"] == pytest.approx(0, abs=1e-12)
    assert all(flat(result["push"]))
    assert not any(flat(result["clipped"]))
    assert "nothing is clipped" in result["notes"][0]
    assert "The loss is 0" in result["notes"][1]


def test_drift_and_step_act_on_the_logit():
    def logit(p):
        return math.log(p / (1 - p))

    result = call("grpo_preview", group_id=imported([1, 0]), drift=0.5, reference_drift=1, step_size=7)
    start, before = math.exp(-1), result["prob_before"][1][0]
    assert logit(before) == pytest.approx(logit(start) + 0.5)
    assert logit(result["prob_after"][1][0]) == pytest.approx(logit(before) + 7 * result["push"][1][0] * (1 - before))
    x = math.log(before) + math.log1p(math.exp(1 - logit(start)))
    assert result["kl"][0][0] == pytest.approx(math.exp(-x) + x - 1)
    assert result["clipped"] == [[True] * 3, [False] * 3]


def test_a_certain_token_stays_finite():
    result = call("ppo_preview", group_id=imported([1, 0], logp=0), drift=-3, reference_drift=3, step_size=100)
    assert set(flat(result["prob_after"])) == {1}


def test_edits_and_critics():
    group = imported([1, 0, 0.5], length=2)
    assert call("grpo_preview", group_id=group, rewards=[None, 5, None])["rewards"] == [1, 5, 0.5]
    assert call("ppo_preview", group_id=group)["value"] == [[0.25] * 2, [0.75] * 2, [0.5] * 2]
    assert call("ppo_preview", group_id=group, values=[[None, 9], None, None])["value"][0] == [0.25, 9]
    assert set(flat(call("ppo_preview", group_id=group, critic=False)["value"])) == {0}
    assert "rewards" in refused("grpo_preview", group_id=group, rewards=[1])
    assert "values[1]" in refused("ppo_preview", group_id=group, values=[None, [1], None])
    assert "critic_samples" in refused("ppo_preview", group_id=group, critic_kind="monte_carlo")
    assert "gamma" in refused("grpo_preview", group_id=group, gamma=1)


@st.composite
def rollouts(draw):
    def row(length):
        numbers = st.lists(st.floats(-4, -0.01), min_size=length, max_size=length)
        return st.fixed_dictionaries(
            {"reward": st.floats(-2, 2)} | dict.fromkeys(["logp", "old_logp", "ref_logp", "values"], numbers)
        )

    return [draw(row(length)) for length in draw(st.lists(st.integers(1, 6), min_size=2, max_size=5))]


@given(rollouts(), st.floats(0, 1), st.floats(0, 1), st.floats(0, 2))
def test_gae_equals_the_backward_recursion(rows, gamma, lam, beta):
    group = call("import_group", rollouts=rows)["group_id"]
    result = call("ppo_preview", group_id=group, gamma=gamma, gae_lambda=lam, beta=beta)
    for index, row in enumerate(rows):
        advantage = next_value = 0
        for t in reversed(range(len(row["logp"]))):
            token_reward = -beta * (row["old_logp"][t] - row["ref_logp"][t]) + row["reward"] * (
                t == len(row["logp"]) - 1
            )
            delta = token_reward + gamma * next_value - row["values"][t]
            advantage, next_value = delta + gamma * lam * advantage, row["values"][t]
            close(
                [result[name][index][t] for name in ("delta", "advantage", "return")],
                [delta, advantage, advantage + next_value],
                1e-9,
            )


@given(rollouts(), st.sampled_from(["grpo", "dapo", "dr_grpo", "gspo"]))
def test_a_token_is_pushed_with_its_advantage_unless_it_is_clipped(rows, objective):
    result = call(
        "grpo_preview", group_id=call("import_group", rollouts=rows)["group_id"], objective=objective, kl=False
    )
    advantage, push, clipped = (np.array(flat(result[name])) for name in ("advantage", "push", "clipped"))
    assert sum(row[0] for row in result["advantage"]) == pytest.approx(0, abs=1e-9)
    assert not push[clipped].any()
    pushed = ~clipped & (np.abs(advantage) > 1e-100)
    assert (np.sign(push[pushed]) == np.sign(advantage[pushed])).all()


@pytest.mark.parametrize(
    ("rule", "answer", "right", "wrong"),
    [
        (
            "contains",
            "4",
            ["4", "It is 4.", "(4)", "3-4", "答案是4。", "４", "3, 4, 5"],
            ["42", "3.4", "", "4.5", "-4", "4,000", "4th", ".4"],
        ),
        ("contains", "Paris", ["in PARIS, France", "Paris's"], ["Parisian", "comparison"]),
        ("contains", "東京", ["首都は東京です"], ["京都"]),
        ("contains", "c++", ["I like C++."], ["c+"]),
        ("contains", "-4", ["it is −4"], ["4", "-42"]),
        ("exact", "Straße", [" strasse. ", "STRASSE"], ["strasse..", "the strasse", ""]),
        ("exact", "", [], ["", "x"]),
        ("number", "1000", ["1,000", "2 then 1000.0.", "$1000"], ["1000 then 2", "-1000", "none", "10,00"]),
        ("number", "-0.5", ["x = -.5", "−0.50"], ["0.5", "1-0.5"]),
        *[
            (rule, answer, right, wrong)
            for rule in ("number", "contains")
            for answer, right, wrong in (
                ("7250", [r"\boxed{7{,}250}", r"7\,250", "7,250", "7.25e3", r"7.25 \times 10^{3}"], ["250"]),
                ("250", ["$250."], [r"\boxed{7{,}250}"]),
                ("0.4", [r"\frac{2}{5}", r"\dfrac25", "2/5", "⅖"], ["2/0", "4"]),
                ("5", ["1/2/5"], [r"\frac{2}{5}"]),
                (r"\frac{3}{2}", ["1½", r"1\frac{1}{2}", "1.5"], ["11/2"]),
                ("32", ["2^5"], ["3²"]),
                ("9", ["9 cm²", "9 cm^2", r"9 \text{cm}^{2}", "3²", "x₁ = 9"], ["9²", "9^99"]),
                ("-8", ["-$8", r"-\$8", "$-8$"], ["8", "9-$8"]),
            )
        ],
        ("contains", "007", ["agent 007"], ["7"]),
        ("exact", "H2O", ["H₂O"], ["HO"]),
        ("exact", "32", ["32"], ["3²"]),
    ],
)
def test_reward_rules(rule, answer, right, wrong):
    assert {reply: reward(reply, answer, rule) for reply in right + wrong} == dict.fromkeys(right, 1) | dict.fromkeys(
        wrong, 0
    )


@given(st.integers(0, 10**9), st.integers(0, 10**9), st.sampled_from(["contains", "number"]))
def test_a_number_is_rewarded_only_as_itself(written, answer, rule):
    assert reward(f"It is {written}.", str(written), rule) == 1
    assert reward(f"It is {written}.", str(answer), rule) == (written == answer)


@given(st.text("0123456789.,/-^{}e²½$\\ frac", max_size=30), st.sampled_from(["exact", "contains", "number"]))
def test_any_spelling_is_scored_without_a_failure(text, rule):
    assert reward(text, "12", rule) in (0, 1)
    assert reward("12", text, rule) in (0, 1)
