"""Problem sets, and training on them."""

import io
import json
import math

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.helpers import call, close, hook_count, refused, snapshots, uploaded
from tokenglass.rl import scoring
from tokenglass.rl.problems.sets import Item, ProblemSet, chosen_for_steps
from tokenglass.rl.problems.tasks import like, problems_of
from tokenglass.rl.training import evaluation
from tokenglass.service.lookup import stored_adapter
from tokenglass.service.services import services
from tokenglass.service.stored import get_group, get_set

PROBLEMS = [{"prompt": "Café, 1 + 1?", "answer": "2"}, {"prompt": 'Say "007"', "answer": "007"}]
CLEAN = 'prompt,answer\n"Café, 1 + 1?",2\n"Say ""007""",007\n'
RUN = {
    "reward": [{"rule": "regex", "pattern": "[a-m]"}, {"rule": "repetition", "weight": 0.5}],
    "check": [{"rule": "ended"}],
    "prompts_per_step": 2,
    "group_size": 4,
    "max_new_tokens": 2,
    "learning_rate": 0.01,
    "evaluate_every": 2,
    "samples": 2,
}


def uneven_set():
    problems = [{"prompt": "Hi" + " there" * count, "answer": "e"} for count in range(8)]
    return call("import_set", problems=problems)["set_id"]


def parquet(rows):
    buffer = io.BytesIO()
    pd.DataFrame(rows).to_parquet(buffer)
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", CLEAN.encode()),
        ("a.csv", CLEAN.encode("utf-8-sig").replace(b"\n", b"\r\n")),
        ("a.txt", CLEAN.encode("utf-16")),
        ("a.csv", 'My set;;\n\n QUESTION ;Notes;Answer\nCafé, 1 + 1?;x;2\n;;\n"Say ""007""";;007\n\n'.encode()),
        ("a.tsv", 'id\tProblem\tsolution\n1\tCafé, 1 + 1?\tSo. #### 2\n2\t"Say ""007"""\t007\n'.encode()),
        ("a.csv", f"```csv\n{CLEAN}   \n```\n".encode()),
        ("a.csv", 'answer, prompt\n2, "Café, 1 + 1?"\n007, "Say ""007"""\n'.encode()),
        ("a.json", json.dumps(PROBLEMS, indent=2).encode()),
        ("a.jsonl", "\n\n".join(map(json.dumps, [PROBLEMS[0] | {"answer": 2.0}, PROBLEMS[1]])).encode()),
        (
            "a.parquet",
            parquet([{"prompt": row["prompt"], "reward_model": {"ground_truth": row["answer"]}} for row in PROBLEMS]),
        ),
    ],
    ids=range(10),
)
def test_a_set_as_people_save_it(name, content):
    problems = call("upload_set", file=uploaded(name, content))["problems"]
    assert [{name: each[name] for name in each.keys() - {"columns"}} for each in problems] == PROBLEMS


def test_what_is_wrong_with_a_set_is_named(limit):
    def told(name, text, **fields):
        return refused("upload_set", file=uploaded(name, text.encode()), **fields)

    assert "row 3" in told("a.csv", "prompt,answer\nHi,1\n,2\n")
    assert "line 2" in told("a.jsonl", '{"prompt": "a"}\n{"prompt"\n{"prompt": "b"}\n').lower()
    assert "'left', 'right'" in told("a.csv", "left,right\nHi,1\n")
    assert "pickle" in told("a.pkl", "x")
    assert "not offered" in refused("import_set", dataset="a/b", dataset_file="c.jsonl")
    chosen = call(
        "upload_set", file=uploaded("a.csv", b"left,right\nHi,1\n"), prompt_fields=["left"], answer_field="right"
    )
    assert chosen["problems"] == [{"prompt": "Hi", "answer": "1"}]
    limit(problems=1)
    assert "limit is 1" in told("a.csv", CLEAN)


@given(st.lists(st.sampled_from("abcdefg"), min_size=1, max_size=30), st.floats(0, 0.9), st.integers(0, 99))
def test_no_prompt_is_on_both_sides(prompts, share, seed):
    trained_on, held_out = ProblemSet("", tuple(map(Item, prompts))).split(share, seed)
    assert sorted(trained_on + held_out) == list(range(len(prompts)))
    assert trained_on
    assert bool(held_out) == (share > 0 and len(set(prompts)) > 1)
    assert not {prompts[at] for at in trained_on} & {prompts[at] for at in held_out}


def test_a_sum_and_its_mirror_are_held_out_together():
    sums = problems_of("sums")
    sides = [{frozenset(sums.items[at].question[8:-1].split(" + ")) for at in side} for side in sums.split(0.25, 42)]
    assert not sides[0] & sides[1]


def test_steps_go_through_every_problem_before_any_again():
    chosen = chosen_for_steps([3, 5, 7, 9, 11, 13], range(6), 2, 1)
    assert sorted(np.ravel(chosen[:3])) == sorted(np.ravel(chosen[3:])) == [3, 5, 7, 9, 11, 13]
    assert chosen_for_steps([3, 5, 7, 9, 11, 13], range(4, 6), 2, 1) == chosen[4:]


def test_problems_like_a_product_are_right():
    items = like("What is 12 times 3?", "36")
    assert len(items) == 48
    for item in items:
        assert math.prod(int(word) for word in item.question[:-1].split() if word.isdigit()) == int(item.answer)
    assert like("Capital of Peru?", "Lima") == [Item("Capital of Peru?", "Lima")]


@given(st.integers(1, 8).flatmap(lambda count: st.tuples(st.just(count), st.integers(0, count))))
def test_pass_at_k_is_the_published_product(counts):
    samples, passed = counts
    expected = [
        1.0 if samples - passed < k else 1 - np.prod(1 - k / np.arange(samples - passed + 1, samples + 1))
        for k in range(1, samples + 1)
    ]
    close(evaluation.pass_at(passed, samples), expected, 1e-12)


def test_the_interval_is_near_the_normal_one():
    values = np.random.default_rng(1).normal(size=200)
    half = 1.96 * values.std() / math.sqrt(200)
    close(evaluation.interval(values), [values.mean() - half, values.mean() + half], 0.015)


@pytest.mark.parametrize("algorithm", ["grpo", "ppo"])
def test_training_on_equals_never_stopping_and_evaluating_changes_nothing(algorithm):
    run = RUN | {"set_id": uneven_set(), "algorithm": algorithm}
    whole = call("train_set", **run, steps=4)
    hooks = hook_count("llama")
    first = call("train_set", **run | {"evaluate_every": 1}, steps=1)
    rest = call("train_set", **run, steps=3, adapter=first["adapter"])
    assert first["history"] + rest["history"] == whole["history"]
    assert rest["evaluations"][-1] == whole["evaluations"][-1]
    assert [found["step"] for found in whole["evaluations"]] == [0, 2, 4]
    ours, theirs = (stored_adapter(result["adapter"]).lora for result in (whole, rest))
    assert all(np.array_equal(ours[path].b, theirs[path].b) and ours[path].b.any() for path in ours)
    assert call("log", log_id=rest["log_id"])["steps"] == call("log", log_id=whole["log_id"])["steps"]
    assert hook_count("llama") == hooks


def test_held_out_problems_are_never_trained_on_and_are_evaluated_as_evaluate_does():
    set_id = uneven_set()
    result = call("train_set", **RUN, set_id=set_id, steps=3, rank=2)
    held = {get_set(set_id).items[at].question for at in result["held_out"]}
    trained = {group["prompt"][-1]["content"] for group in call("log_groups", log_id=result["log_id"])["groups"]}
    assert (len(held), len(trained), held & trained) == (2, 6, set())
    assert {factors.a.shape[0] for factors in stored_adapter(result["adapter"]).lora.values()} == {2}
    asked = {name: RUN[name] for name in ("reward", "samples", "max_new_tokens")}
    again = call("evaluate", set_id=set_id, indices=result["held_out"], adapter=result["adapter"], **asked)
    assert again["reward"] == result["evaluations"][-1]["reward"]


@pytest.mark.parametrize("family", ["llama", "gpt2", "qwen3_5_moe"])
def test_a_padded_batch_gives_each_prompt_its_own_replies_and_log_probabilities(family):
    asked = {"model": family, "set_id": uneven_set(), "mode": "raw", "temperature": 0, "max_new_tokens": 6}
    together = call("evaluate", **asked, samples=2)["rows"]
    groups = []
    for row in together[::3]:
        alone = call("chat", model=family, mode="raw", text=row["prompt"], temperature=0, max_new_tokens=6)
        assert row["replies"] == [alone["text"]] * 2
        sampled = call("rollouts", model=family, mode="raw", prefix=row["prompt"], group_size=2, max_new_tokens=4)
        groups.append(get_group(sampled["group_id"]))
    scores = scoring.score(services.catalogue.network(family), scoring.Completions.of_groups(groups))
    for logp, rollout in zip(scores.logp, [rollout for group in groups for rollout in group.rollouts], strict=True):
        close(logp[: len(rollout.ids)], rollout.logp, 1e-4)


def test_a_run_streams_and_keeps_to_its_time():
    seen = snapshots("train_set", **RUN, set_id=uneven_set(), steps=2)
    assert len(seen[-1]["history"]) == 2
    short = call("train_set", **RUN, set_id=uneven_set(), steps=50, seconds=0.001)
    assert (short["finish_reason"], len(short["history"])) == ("time", 1)


def test_a_reward_that_can_score_nothing_is_refused_before_training():
    assert "answers that are numbers" in refused("train_set", set_id=uneven_set(), reward=[{"rule": "number"}])
