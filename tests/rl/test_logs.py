"""Trainers' logs: their formats, their limits, and each finding with and without its fault."""

import json
import random

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.helpers import SAMPLES, call, close, refused, uploaded
from tests.logs import as_upload, healthy_rows, lines, zipped
from tokenglass.rl.conversations import Turn, prompt_turns, reply_turns
from tokenglass.rl.logs.agreement import fitting_weights
from tokenglass.rl.logs.following import FollowedFolder
from tokenglass.runtime.base.errors import Refusal
from tokenglass.service.stored import get_log

ROWS = healthy_rows()
TEMPLATED = "system\nBe brief.\nuser\n{}\nassistant\n"


def opened(rows):
    return call("upload_log", files=as_upload(rows))


def kinds_found(rows):
    return {finding["kind"] for finding in opened(rows)["findings"]}


def with_advantages(rows, total):
    frame = pd.DataFrame(rows)
    rewards = total(frame).groupby([frame.step, frame.prompt])
    return frame.assign(advantage=(total(frame) - rewards.transform("mean")) / (rewards.transform("std") + 1e-4))


def trl_frame():
    frame = with_advantages(ROWS, lambda frame: frame.reward).rename(columns={"reward": "accuracy"})
    return frame.assign(prompt=frame.prompt.map(TEMPLATED.format))


def verl_files():
    shuffled = random.Random(0).sample(ROWS, len(ROWS))
    rows = [
        {
            "input": TEMPLATED.format(row["prompt"]),
            "output": row["completion"],
            "score": row["reward"],
            "step": row["step"],
        }
        for row in shuffled
    ]
    return {f"{step}.jsonl": lines(row for row in rows if row["step"] == step) for step in range(1, 13)}


def verifiers_files():
    def row_of(at, row):
        turns = {
            "prompt": [{"role": "user", "content": row["prompt"]}],
            "completion": [{"role": "assistant", "content": row["completion"]}],
        }
        return turns | {
            "example_id": at // 4,
            "reward": row["reward"],
            "generation_ms": at,
            "metrics": {"right": row["reward"]},
        }

    rows = [(row["step"], row_of(at, row)) for at, row in enumerate(ROWS)]
    files = {f"run/step_{step}/results.jsonl": lines(row for its, row in rows if its == step) for step in range(1, 13)}
    return {"run.zip": zipped(files | {"run/metadata.json": "{}"})}


def swift_files():
    frame = trl_frame().rename(columns={"advantage": "advantages"})
    return {"completions.jsonl": lines(part.astype({"step": str}).to_dict("list") for _, part in frame.groupby("step"))}


def wandb_table():
    return {"completions.table.json": trl_frame().to_json(orient="split", index=False).encode()}


def spreadsheet():
    table = pd.DataFrame(ROWS).rename(columns=str.upper).assign(Notes="none of note")
    return {"log.csv": ("My run\r\n\r\n" + table.to_csv(sep=";", decimal=",", index=False)).encode("utf-8-sig")}


@pytest.mark.parametrize(
    ("kind", "files"),
    [
        (
            "trl",
            lambda: {f"completions_{step:05}.parquet": part.to_parquet() for step, part in trl_frame().groupby("step")},
        ),
        ("trl", wandb_table),
        ("trl", lambda: {"export.csv": trl_frame().to_csv(index=False).encode()}),
        ("verl", verl_files),
        ("verifiers", verifiers_files),
        ("swift", swift_files),
        ("table", spreadsheet),
    ],
)
def test_every_format_gives_what_pandas_does(kind, files):
    log = call("upload_log", files=[uploaded(*file) for file in files().items()])
    assert (log["format"], log["rollouts"], log["groups"], log["findings"], log["notes"]) == (kind, 192, 48, [], [])
    assert "generation_ms" not in log["parts"]
    frame = pd.DataFrame(ROWS)
    close([step["reward"] for step in log["steps"]], frame.groupby("step").reward.mean(), 1e-12)
    mixed = (frame.groupby(["step", "prompt"]).reward.nunique() > 1).groupby("step").sum()
    assert [step["mixed"] for step in log["steps"]] == mixed.tolist()
    groups = call("log_groups", log_id=log["log_id"], step=3)["groups"]
    found = {group["prompt"][-1]["content"]: sorted(row["text"] for row in group["rollouts"]) for group in groups}
    assert found == frame[frame.step == 3].groupby("prompt").completion.agg(sorted).to_dict()


@pytest.mark.parametrize("seed", range(8))
def test_a_healthy_run_has_no_finding(seed):
    rows = healthy_rows(seed, steps=30)
    assert not kinds_found([row | {"check_strict": row["reward"]} for row in rows])


def hacked(at, row):
    return {"reward": float(at % 4 < 1 + row["step"] // 5), "check_strict": float(at % 4 == at // 4 % 16)}


@pytest.mark.parametrize(
    ("kind", "words", "fault"),
    [
        ("no_signal", "0 are all high and 4", lambda at, row: {"reward": float(at == 0)}),
        ("no_signal", "47 are all high", lambda at, row: {"reward": float(at > 0)}),
        ("no_groups", "192 of 192", lambda at, row: {"prompt": str(at)}),
        ("empty_replies", "48 of 192", lambda at, row: {} if at % 4 else {"completion": ""}),
        ("truncated", "96 of 192", lambda at, row: {"finish_reason": "length" if at % 2 else "stop"}),
        (
            "truncated",
            "seem to stop",
            lambda at, row: {"completion": f"{row['completion']} {at} " + "x" * 200 + " and"},
        ),
        ("constant_part", "“format” is 1", lambda at, row: {"format": 1}),
        ("length_bias", "longer", lambda at, row: {"reward": len(row["completion"]) / 100}),
        ("length_bias", "grew from", lambda at, row: {"completion": f"{at % 7}" * row["step"] * 9 + "."}),
        ("collapse", "same text", lambda at, row: {"completion": "Yes."} if row["step"] > 8 else {}),
        (
            "collapse",
            "repeat themselves",
            lambda at, row: {"completion": f"{at} " + "so on " * 20 + "."} if row["step"] > 8 else {},
        ),
        (
            "inverted_reward",
            "get less",
            lambda at, row: {"answer": 72, "completion": f"{row['completion']} {72 + row['reward']:g}."},
        ),
        ("reward_hacking", "while the check", hacked),
        ("advantage_mismatch", "48 of 48", lambda at, row: {"advantage": at % 4 - 1.5}),
    ],
)
def test_a_fault_is_found_with_its_figure(kind, words, fault):
    log = opened([row | fault(at, row) for at, row in enumerate(ROWS)])
    (finding,) = [finding for finding in log["findings"] if finding["kind"] == kind and words in finding["message"]]
    assert kind not in kinds_found(ROWS)
    listed = call("log_groups", log_id=log["log_id"], finding=kind, limit=100)["groups"]
    assert finding["groups"]
    assert set(finding["groups"]) <= {group["index"] for group in listed}


def test_a_right_grader_a_flipped_advantage_and_steady_repetition_are_told_apart():
    assert not kinds_found(
        [row | {"answer": 72, "completion": f"{row['completion']} {73 - row['reward']:g}."} for row in ROWS]
    )
    flipped = with_advantages(ROWS, lambda frame: -frame.reward).to_dict("records")
    assert "opposite sign" in opened(flipped)["findings"][0]["message"]
    steady = opened([row | ({} if at % 4 else {"completion": "so on " * 400 + "."}) for at, row in enumerate(ROWS)])
    assert [finding["advice"][:27] for finding in steady["findings"]] == ["Training did not cause this"]


def test_advice_is_in_the_trainers_own_names():
    rows = [{"input": str(at), "output": "No.", "score": at % 2, "step": 1} for at in range(20)]
    assert "actor_rollout_ref.rollout.n" in opened(rows)["findings"][0]["advice"]


def test_weights_that_fit_the_logged_advantages_are_found():
    draw = random.Random(1)
    rows = [row | {"style": draw.random()} for row in ROWS]
    frame = with_advantages(rows, lambda frame: frame.reward + 0.2 * frame["style"]).rename(columns={"reward": "right"})
    assert fitting_weights(get_log(opened(frame.to_dict("records"))["log_id"])) == (1, 0.2)


def test_estimators_filters_and_orders():
    log_id, frame = opened(ROWS)["log_id"], pd.DataFrame(ROWS)

    def listed(**asked):
        return call("log_groups", log_id=log_id, limit=100, **asked)["groups"]

    rewards = frame.groupby(["step", "prompt"]).reward
    centred = frame.reward - rewards.transform("mean")
    expected = {
        "dr_grpo": centred,
        "rloo": frame.reward - (rewards.transform("sum") - frame.reward) / 3,
        "batch": centred / (frame.groupby("step").reward.transform("std") + 1e-4),
    }
    for estimator, advantages in expected.items():
        close(
            [row["advantage"] for group in listed(estimator=estimator) for row in group["rollouts"]], advantages, 1e-9
        )
    assert {group["prompt"][0]["content"] for group in listed(prompt_of=0)} == {ROWS[0]["prompt"]}
    assert len(listed(search="CAT DOG")) == len(
        frame[frame.completion.str.contains("cat dog")].groupby(["step", "prompt"])
    )
    means = [sum(row["reward"] for row in group["rollouts"]) for group in listed(order="highest")]
    assert means == sorted(means, reverse=True)


def test_a_damaged_file_is_named_and_the_others_open():
    files = {
        "1.jsonl": lines(ROWS[:16]),
        "2.parquet": b"PAR1 and no more",
        "3.jsonl": lines(ROWS[16:32]) + b'{"step": 3, "pro',
        "4.pkl": b"\x80",
    }
    log = call("upload_log", files=[uploaded(*file) for file in files.items()])
    assert log["rollouts"] == 32
    assert all(name in " ".join(log["notes"]) for name in ("2.parquet", "3.jsonl", "4.pkl"))


def test_limits_are_refused_before_unpacking(limit, monkeypatch):
    limit(log_mb=1, log_files=3, log_rollouts=100)
    assert "limit is 100" in refused("upload_log", files=as_upload(ROWS))
    large, many = zipped({"a.jsonl": b" " * 2_000_000}), zipped({f"{at}.jsonl": b"" for at in range(4)})
    monkeypatch.setattr("zipfile.ZipFile.open", pytest.fail)
    assert "unpacked log" in refused("upload_log", files=[uploaded("a.zip", large)])
    assert "4 files" in refused("upload_log", files=[uploaded("a.zip", many)])


def test_any_table_opens_once_its_columns_are_chosen():
    files = as_upload([{"q": row["prompt"], "a": row["completion"], "r": row["reward"]} for row in ROWS])
    assert "Its columns are 'q', 'a', 'r'." in refused("upload_log", files=files)
    assert call("upload_log", files=files, fields={"prompt": "q", "reply": "a", "reward": "r"})["groups"] == 10
    assert "must hold numbers" in refused(
        "upload_log", files=files, fields={"prompt": "q", "reply": "a", "reward": "a"}
    )


def test_a_group_opens_with_the_chosen_models_numbers_and_the_logs_rewards(limit):
    rows = [{"prompt": TEMPLATED.format("Hi"), "completion": "ab " * at, "reward": at % 3} for at in range(64)]
    asked = {"log_id": opened(rows)["log_id"], "index": 0}
    group = call("open_log_group", **asked)
    assert "computed by llama" in group["notes"][0]
    assert len(group["rollouts"][0]["tokens"]) == 1
    assert call("grpo_preview", group_id=group["group_id"])["rewards"] == [row["reward"] for row in rows]
    typed = [{"text": row["completion"], "ended": True} for row in rows[1:3]]
    same = call("import_group", system="Be brief.", prefix="Hi", rollouts=typed)
    close(group["rollouts"][2]["logp"], same["rollouts"][1]["logp"], 1e-4)
    limit(imported_tokens=640)
    assert "first 10 of each" in refused("open_log_group", **asked)
    assert max(len(row["tokens"]) for row in call("open_log_group", **asked, first_tokens=10)["rollouts"]) == 10


def test_a_folder_is_followed_as_it_grows(tmp_path):
    folder = FollowedFolder(tmp_path)
    with pytest.raises(Refusal, match="no log yet"):
        folder.log()
    (tmp_path / "1.jsonl").write_bytes(lines(ROWS[:16]))
    first = folder.log()
    assert folder.log() is first
    (tmp_path / "2.jsonl").write_bytes(lines(ROWS[16:32]))
    assert folder.log().steps.tolist() == [1, 2]


def test_tool_calls_and_reasoning_are_told_apart():
    asking = {
        "role": "assistant",
        "content": None,
        "tool_calls": [{"function": {"name": "add", "arguments": {"a": 1}}}],
    }
    cell = json.dumps(
        [asking, {"role": "tool", "content": "2"}, {"role": "assistant", "content": "<think>So.</think>Two"}]
    )
    assert reply_turns(cell) == [
        Turn("assistant", "", calls='add({"a":1})'),
        Turn("tool", "2"),
        Turn("assistant", "Two", "So."),
    ]


@given(st.lists(st.text("ab \n", min_size=1).map(str.strip).filter(bool), min_size=1, max_size=5))
def test_messages_are_rebuilt_from_a_templates_text(contents):
    turns = [Turn(("user", "assistant")[at % 2], content) for at, content in enumerate(contents)]
    assert prompt_turns("".join(f"{turn.role}\n{turn.content}\n" for turn in turns) + "assistant\n") == turns


def test_the_first_run_format_opens():
    log = call("upload_log", files=[uploaded("run.json", (SAMPLES / "run-v1.json").read_bytes())])
    assert (log["format"], log["rollouts"], log["parts"]) == ("tokenglass", 48, ["number"])
    newer = json.loads((SAMPLES / "run-v1.json").read_text()) | {"version": 3}
    assert "newer" in refused("upload_log", files=[uploaded("run.json", json.dumps(newer).encode())])
