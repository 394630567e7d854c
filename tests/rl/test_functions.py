"""The owner's reward functions."""

import threading
import time

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.harness.server import ROOT
from tests.helpers import Page, call, refused
from tests.logs import as_upload, healthy_rows
from tokenglass.runtime.base import functions
from tokenglass.runtime.base.config import load_config
from tokenglass.runtime.base.errors import Refusal
from tokenglass.service.services import services

OWN = [{"rule": "python", "function": "mine"}]
QUICK = {"max_new_tokens": 2, "group_size": 3}
COUNTDOWN = functions.load("reward function", [f"{ROOT}/examples/countdown.py:countdown"])["countdown"].function


@pytest.fixture
def mine(monkeypatch):
    def offer(function):
        offered = functions.OwnersFunction("reward function", "mine", function)
        monkeypatch.setitem(services.config.loaded_rewards, "mine", offered)

    return offer


def lengths(completions, **_):
    return [len(completion[0]["content"]) for completion in completions]


def some_set():
    problems = [{"prompt": f"Say {number}", "answer": str(number), "columns": {"n": [number]}} for number in range(4)]
    return call("import_set", problems=problems)["set_id"]


def test_it_gets_prompts_completions_and_columns_in_trls_shapes(mine):
    calls = []
    mine(lambda **given: calls.append(given) or [0.5] * len(given["prompts"]))
    for mode in ("chat", "raw"):
        found = call("evaluate", set_id=some_set(), indices=[2], samples=2, max_new_tokens=2, reward=OWN, mode=mode)
    chat, raw = calls
    assert chat["prompts"] == [[{"role": "user", "content": "Say 2"}]] * 2
    assert [[message["role"] for message in each] for each in chat["completions"]] == [["assistant"]] * 2
    assert (raw["prompts"], raw["completions"]) == (["Say 2"] * 2, found["rows"][0]["replies"])
    assert (raw["answer"], raw["n"], len(raw["completion_ids"]), found["reward"]) == (["2"] * 2, [[2]] * 2, 2, 0.5)


def test_it_is_a_part_like_any_other(mine):
    mine(lengths)
    assert call("status")["reward_functions"] == ["mine"]
    assert call("score", replies=["<think>a</think>b"], reward=OWN)["parts"] == {"mine": [17]}
    group = call("rollouts", prefix="Hi", critic_samples=1, **QUICK)
    expected = [len(rollout["text"]) for rollout in group["rollouts"]]
    for algorithm in ("grpo", "ppo"):
        assert call(f"{algorithm}_preview", group_id=group["group_id"], reward=OWN)["rewards"] == expected
    run = call("train_set", set_id=some_set(), reward=OWN, check=OWN, steps=1, prompts_per_step=1, **QUICK)
    (step,) = call("log", log_id=run["log_id"])["steps"]
    assert step["parts"] == step["checks"] == {"mine": step["reward"]}
    rows = call("changes_on_set", set_id=some_set(), adapter=run["adapter"], reward=OWN, max_new_tokens=2)["rows"]
    assert [row["reward_after"] for row in rows] == [len(row["after"]) for row in rows]
    log_id = call("upload_log", files=as_upload(healthy_rows()))["log_id"]
    mean = np.mean([len(row["completion"]) for row in healthy_rows()])
    assert call("rescore", log_id=log_id, reward=OWN)["reward"] == pytest.approx(mean)
    assert "Own function" in Page("train", reward=OWN, open={"reward": True}).text()


async def awaited(completions, **_):
    return np.array([np.nan] * len(completions))


@pytest.mark.parametrize(
    ("function", "expected"),
    [(awaited, None), (lambda completions: [True], 1), (lambda answer, **_: (np.float32(answer[0]),), 4)],
)
def test_it_may_be_async_take_few_arguments_and_return_any_numbers(mine, function, expected):
    mine(function)
    assert call("score", replies=["x"], answer="4", reward=OWN)["totals"] == [expected]


def forever(**_):
    while True:
        time.sleep(0.001)


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda **_: 1 / 0, "raised ZeroDivisionError: division by zero"),
        (lambda **_: [1, 2], "a list of 2 for 1"),
        (lambda **_: 1.0, "not a list"),
        (lambda **_: ["1"], "not a number"),
        (lambda **_: [float("inf")], "must lie within"),
        (lambda nums, **_: [1], "needs the column nums"),
        (forever, "did not return within"),
    ],
)
def test_a_failure_names_the_function_and_its_cause(mine, limit, function, cause):
    limit(function_seconds=0.2 if function is forever else 30)
    mine(function)
    message = refused("score", replies=["x"], reward=OWN)
    assert message.startswith("The reward function mine ")
    assert cause in message
    for thread in [thread for thread in threading.enumerate() if thread.name == "mine"]:
        thread.join(30)
        assert not thread.is_alive()


def test_a_run_keeps_its_steps_when_the_function_fails(mine):
    scores = iter([[0, 1, 1], [1, 0, 0]])
    mine(lambda **_: next(scores))
    run = call("train_set", set_id=some_set(), reward=OWN, steps=5, prompts_per_step=1, held_out=0, **QUICK)
    assert (run["finish_reason"], len(run["history"])) == ("failed", 2)
    assert "mine raised StopIteration" in run["message"]
    assert len(call("log", log_id=run["log_id"])["steps"]) == 2


def test_a_visitor_can_only_name_what_is_offered(mine):
    assert "Only its owner" in refused("score", replies=["x"], reward=OWN)
    mine(lengths)
    part = {"rule": "python", "function": f"{ROOT}/examples/countdown.py:countdown"}
    assert "It has: mine" in refused("score", replies=["x"], reward=[part])


def test_a_config_names_functions_beside_itself(tmp_path):
    (tmp_path / "rewards.py").write_text("def first(**_): return []\n")
    (tmp_path / "broken.py").write_text("import not_installed\n")
    (tmp_path / "app.toml").write_text('version = 1\nreward_functions = ["rewards.py:first"]\n')
    config = load_config(str(tmp_path / "app.toml"), rewards=[f"{ROOT}/examples/countdown.py:countdown"])
    assert list(functions.load("reward function", config.reward_functions)) == ["first", "countdown"]
    faults = {
        "rewards.py": "FILE.py:NAME",
        "rewards.py:x": "It has: first",
        "no.py:x": "no file",
        "broken.py:x": "not_installed",
    }
    for place, cause in faults.items():
        with pytest.raises(Refusal, match=cause):
            functions.load("reward function", [f"{tmp_path}/{place}"])


@pytest.mark.parametrize(
    ("reply", "reward"),
    [
        ("<think>1</think><answer>(7 - 3) × 6 = 24</answer>", 1),
        ("So:\n6*(7-3)", 1),
        ("<answer>7 + 3 + 6</answer>", 0.1),
        ("<answer>24</answer>", 0),
        ("<answer>6 * (7 - 3) * 1</answer>", 0),
        ("<answer>7 ** 6 ** 3</answer>", 0),
        ("<answer>6 / (3 - 3)</answer>", 0),
        ("<answer>len('x')</answer>", 0),
    ],
)
def test_countdown_is_graded_from_its_row(reply, reward):
    assert COUNTDOWN(completions=[reply], nums=[[3, 6, 7]], target=[24]) == [reward]


@given(st.text(alphabet="0367+-*/() =", max_size=12))
def test_countdown_grades_any_text(text):
    assert COUNTDOWN(completions=[text], nums=[[3, 6, 7]], target=[24])[0] in (0, 0.1, 1)


def test_the_answers_column_reaches_it_under_the_files_name_too(mine):
    mine(
        lambda answer, reward_model, **_: [reward_model == [{"style": "rule", "ground_truth": "4"}] and answer == ["4"]]
    )
    row = {"prompt": "2 + 2?", "reward_model": {"style": "rule", "ground_truth": "4"}}
    set_id = call("upload_set", file=as_upload([row])[0])["set_id"]
    assert call("evaluate", set_id=set_id, samples=1, max_new_tokens=1, reward=OWN)["reward"] == 1


def test_the_page_offers_a_function_that_reads_the_sets_columns(mine):
    mine(COUNTDOWN)
    rows = [{"prompt": f"{'Rules. ' * 40}Reach {n}. {'Go. ' * 60}", "nums": [n], "target": n} for n in (17, 23)]
    page = Page("train").do("upload_problems", files=as_upload(rows))
    assert "Reach 23" in page.text()
    assert page.press("Use mine").parsed().reward[0].function == "mine"
    assert "Use mine" not in page.text()
