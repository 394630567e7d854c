"""The verdict, the findings that come from curves, and how runs differ."""

import json
from dataclasses import replace

import numpy as np
import pytest
import scipy.stats

from bench.diagnoses.judging import WAYS, is_right, kinds_named, read
from bench.diagnoses.runs import HEALTHY, PLANTED
from bench.diagnoses.training import train
from tests.rl.test_findings import ROWS, changed, log_of, said
from tests.rl.test_logs import with_advantages
from tokenglass.rl.logs.comparison import differences
from tokenglass.rl.logs.diagnosis import diagnosis
from tokenglass.rl.logs.falls import clearest_fall
from tokenglass.rl.logs.metrics import Metric
from tokenglass.rl.logs.record import of_metrics
from tokenglass.rl.logs.trends import by_thirds, of_independent

STEPS = np.arange(1, 61)


def noise(size=0.05, seed=0, count=60, correlation=0.0):
    values = np.random.default_rng(seed).normal(size=count)
    for at in range(1, count):
        values[at] = correlation * values[at - 1] + np.sqrt(1 - correlation**2) * values[at]
    return size * values


RISING = 0.3 + STEPS / 150 + noise()
LEVEL = 0.5 + noise()


def curves(name="run", format="trl", **columns):
    metrics = {key: Metric(np.arange(1, len(values) + 1), np.array(values, float)) for key, values in columns.items()}
    return of_metrics(name, format, metrics)


def during(first, last, inside, outside):
    return np.where((first <= STEPS) & (last >= STEPS), inside, outside)


@pytest.mark.parametrize(
    "run",
    [HEALTHY[1], HEALTHY[11], *(run for run in PLANTED if run.name in ("truncated-1", "not_finite-0"))],
    ids=lambda run: run.name,
)
def test_real_trl_runs_are_diagnosed_with_their_replies_and_without(run, tmp_path):
    train(run, tmp_path, seed=0)
    named = kinds_named(tmp_path)
    assert all(is_right(run, kinds) for kinds in named.values()), named
    assert [read(tmp_path, way).has_rollouts for way in WAYS] == [True, False]


@pytest.mark.parametrize("sizes", [(2, 2), (3, 9), (5, 5), (40, 200)])
def test_an_interval_is_welchs(sizes):
    one, other = (noise(size, size, size) for size in sizes)
    gap = of_independent(one) - of_independent(other)
    low, high = scipy.stats.ttest_ind(one, other, equal_var=False).confidence_interval()
    assert (gap.value, gap.margin) == (pytest.approx((low + high) / 2), pytest.approx((high - low) / 2, rel=0.02))


@pytest.mark.parametrize("correlation", [0.0, 0.5])
def test_noise_alone_is_seldom_a_trend_or_a_fall(correlation):
    runs = [0.4 + noise(0.1, seed, 90, correlation) for seed in range(60)]
    assert sum(by_thirds(values).gap.sign != 0 for values in runs) <= 5
    assert sum(clearest_fall(values) is not None for values in runs) <= 5


@pytest.mark.parametrize(
    ("reward", "trend", "words"),
    [
        (RISING, "rising", "between the first and the last 20 of 60 logged steps"),
        (RISING[::-1], "falling", "a change of -0.2"),
        (0.5 + noise(0.01), "flat", "95% interval"),
        ([1] * 9, "flat", "is 1 in all 9 logged steps"),
        (0.5 + noise(0.4, seed=1), "unclear", "room for a rise and for a fall"),
        (during(57, 60, 0, RISING), "falling", "to 0.00 in steps 57 to 60, and did not come back"),
        ([0.25], "unclear", "The mean reward is 0.25."),
        ([0.1, 0.2, 0.9], "unclear", "That is 3 logged steps"),
        ([np.nan] * 9, "unclear", "NaN or infinite at every logged step"),
        (during(5, 6, np.nan, RISING), "rising", "Left out: 2 steps"),
    ],
)
def test_the_verdict_says_what_it_counted(reward, trend, words):
    verdict = diagnosis(curves(reward=reward)).verdict
    assert verdict.trend == trend
    assert words in verdict.sentence


def test_a_verdict_on_an_evaluation_on_nothing_scored_and_on_no_reward():
    assert "16 scored rollouts in 4 groups (95% interval" in diagnosis(log_of(ROWS[:16])).verdict.sentence
    assert "Nothing is scored" in diagnosis(log_of(changed(lambda at, row: {"reward": None}))).verdict.sentence
    assert diagnosis(curves(loss=LEVEL)).verdict.headline == "No reward to judge"
    assert diagnosis(curves(eval_reward=RISING)).verdict.headline == "The evaluation reward is rising"


@pytest.mark.parametrize(
    ("kind", "steps", "words", "columns"),
    [
        ("reward_fell", (30, 38), "was back at", {"reward": during(30, 38, 0, RISING)}),
        ("entropy_collapse", (21, 60), "from 1 to 0.01", {"entropy": during(21, 60, 0.01, 1)}),
        ("kl_spike", (40, 40), "KL jumped to 3 at step 40", {"kl": during(40, 40, 3, 0.02)}),
        ("kl_spike", (40, 40), "gradient norm jumped to 90", {"grad_norm": during(40, 40, 90, 1)}),
        ("not_finite", (50, 60), "before step 50", {"grad_norm": during(50, 60, np.nan, 1)}),
        ("not_finite", (3, 3), "probably skipped", {"grad_norm": during(3, 3, np.inf, 1)}),
        ("not_moving", (1, 60), "Raise learning_rate", {"reward": LEVEL, "kl": np.full(60, 1e-5)}),
        ("small_batch", (1, 59), "only 1 prompt.", {"frac_reward_zero_std": STEPS % 3 > 0}),
        ("no_signal", (1, 60), "too easy and some too hard", {"frac_reward_zero_std": np.full(60, 0.8)}),
        ("truncated", (41, 60), "the last 20 logged steps", {"completions/clipped_ratio": during(41, 60, 0.5, 0)}),
        ("constant_part", (1, 60), "“format” is 0 in all 60", {"rewards/format/mean": np.zeros(60)}),
        ("length_bias", (1, 60), "correlation is +1.00", {"completions/mean_length": 100 * RISING}),
        ("reward_hacking", (41, 60), "while the evaluation went", {"eval_reward": 0.3 + noise(0.01, 2)}),
        ("reward_hacking", (41, 60), "while the check went", {"rewards/check_right/mean": 0.3 + noise(0.01, 2)}),
        ("sampler_mismatch", (1, 60), "Set top_p to 1", {"sampling/importance_sampling_ratio/mean": np.full(60, 0.4)}),
        ("sampler_mismatch", (51, 60), "over 0.1 in 10 of 60", {"rollout_corr/kl": during(51, 60, 0.3, 0.001)}),
        ("tool_errors", (1, 60), "70% of the tool calls", {"tools/failure_frequency": np.full(60, 0.7)}),
    ],
)
def test_a_fault_in_curves_is_the_only_finding_and_has_its_steps(kind, steps, words, columns):
    (found,) = diagnosis(curves(**{"reward": RISING} | columns)).findings
    assert (found.kind, found.first_step, found.last_step) == (kind, *steps)
    assert words in f"{found.message} {found.advice}"


def test_a_healthy_run_is_told_what_is_normal_fine_and_unchecked():
    told = diagnosis(curves(reward=RISING, loss=noise(0.001), entropy=1.3 - STEPS / 55))
    assert not told.findings
    assert "normal for GRPO" in told.remarks[0]
    assert "no collapse of entropy" in told.fine
    assert "log_completions=True" in told.unchecked[0]
    assert "trainer.rollout_data_dir" in diagnosis(curves(format="verl", reward=RISING)).unchecked[0]


def test_what_follows_from_a_cause_is_one_finding_with_it():
    (dead,) = diagnosis(log_of(changed(lambda at, row: {"completion": "", "reward": 0, "format": 0}))).findings
    assert dead.kind == "empty_replies"
    assert "48 of 48 groups (100%) give no signal; “format” never varies" in dead.message
    columns = {"completion_length": during(9, 60, 1, 900), "entropy": during(9, 60, 0, 0.4)}
    (shrunk,) = diagnosis(curves(reward=during(9, 60, 0, LEVEL), **columns)).findings
    assert shrunk.message.startswith("The replies shrank from 900 tokens to 1, nearly all of it by step 9. With that,")
    assert shrunk.curves == ("length", "entropy", "reward")


@pytest.mark.parametrize("loop", ["Well then" + "!" * 300, "答案是" + "我需要再想一想这个问题。" * 30])
def test_a_loop_needs_no_spaces(loop):
    late = changed(lambda at, row: {"completion": f"{at} {loop}"} if row["step"] > 8 else {})
    assert "64 of 64 sampled replies (100%) repeat themselves" in said(late)["collapse"]


def test_errors_are_blamed_on_a_tool_only_if_failures_go_with_them():
    def calling(fails):
        def change(at, row):
            call = {"id": "a", "type": "function", "function": {"name": "search", "arguments": "{}"}}
            result = {"role": "tool", "tool_call_id": "a", "content": "Error: down" if fails(at, row) else "Found."}
            turns = [{"role": "assistant", "content": "", "tool_calls": [call]}, result]
            return {"completion": json.dumps([*turns, {"role": "assistant", "content": row["completion"]}])}

        return log_of(changed(change))

    assert "have a mean reward of 0," in said(calling(lambda at, row: not row["reward"] and at % 2))["tool_errors"]
    by_chance = diagnosis(calling(lambda at, row: at % 5 == 0))
    assert not by_chance.findings
    assert by_chance.remarks[0].startswith("39 of 192 tool results (20%) are errors.")


def test_other_weights_are_a_remark_and_a_negative_one_is_a_finding():
    def weighed(weight):
        rows = changed(lambda at, row: {"style": at % 7 / 7})
        frame = with_advantages(rows, lambda frame: frame.reward + weight * frame["style"])
        return diagnosis(log_of(frame.rename(columns={"reward": "right"}).to_dict("records")))

    assert not weighed(0.2).findings
    assert "1 for “right” and 0.2 for “style”" in weighed(0.2).remarks[0]
    assert "-0.5 for “style”" in weighed(-0.5).findings[0].message


def test_runs_differ_only_where_their_intervals_say_so():
    fast = curves("fast", reward=RISING, entropy=np.full(60, 0.5))
    slow = curves("slow", reward=0.3 + noise(seed=1, count=90), entropy=np.ones(90))
    for order in ([fast, slow], [slow, fast]):
        assert differences(order).startswith("In steps 41 to 60, the last third of those that they share")
        assert "“fast” is ahead by 0.3" in differences(order)
    assert differences([fast, slow]).endswith("Entropy is 0.5 for “fast” and 1 for “slow”.")
    twin = curves("twin", reward=0.3 + STEPS / 150 + noise(seed=2))
    assert "does not show which is better" in differences([fast, twin, slow])
    assert "ahead" not in differences([fast, twin, slow])
    assert "Run 1 and run 2 are level" in differences([curves(reward=[1] * 9), curves(reward=[1] * 9)])
    assert "too few steps" in differences([fast, curves(reward=[0.9])])
    assert differences([fast, curves("bare", loss=LEVEL)]) == "“bare” has no reward to compare."
    later = replace(curves(), metrics={"reward": Metric(STEPS + 100, LEVEL)})
    assert differences([fast, later]) == "These runs share no steps."
