"""Findings on awkward logs, and on logs that have travelled."""

import json
import random
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.helpers import SAMPLES, call, uploaded
from tests.logs import as_upload, healthy_rows, lines
from tests.rl.test_logs import hacked, with_advantages
from tokenglass.rl.logs.findings import findings
from tokenglass.rl.logs.packing import PackedLog, pack, unpack
from tokenglass.rl.logs.record import of_run
from tokenglass.rl.logs.run_file import Evaluation, RunFile
from tokenglass.runtime.base.errors import Refusal
from tokenglass.runtime.base.files import parse_json
from tokenglass.runtime.base.schema import parse
from tokenglass.service.stored import get_log

ROWS = healthy_rows()
FAULTS = [
    hacked,
    lambda at, row: {"reward": None} if at % 3 else {},
    lambda at, row: {"check_format": None if at % 5 else at % 2},
    lambda at, row: {"completion": ""} if at % 4 == 0 else {},
    lambda at, row: {"completion": "Yes."} if row["step"] > 8 else {},
    lambda at, row: {"finish_reason": ["length", "stop", None][at % 3]},
    lambda at, row: {"format": 1, "style": at / 7},
    lambda at, row: {"answer": 72, "completion": f"{72 + at % 2}."},
    lambda at, row: {"advantage": at % 4 - 1.5},
]


def changed(change, rows=ROWS):
    return [row | change(at, row) for at, row in enumerate(rows)]


def log_of(rows):
    return get_log(call("upload_log", files=as_upload(rows))["log_id"])


def said(log):
    log = log_of(log) if isinstance(log, list) else log
    return {found.kind: f"{found.message} {found.advice}" for found in findings(log)}


def travelled(log, with_texts=True):
    text = json.dumps(pack(log, with_texts=with_texts).model_dump(), allow_nan=False)
    return unpack(parse(PackedLog, parse_json(text, "It"), strict=False))


def our_run():
    return parse(RunFile, json.loads((SAMPLES / "run-v1.json").read_text()), strict=False)


@settings(max_examples=25)
@given(st.lists(st.sampled_from(FAULTS), max_size=4), st.sampled_from([1, 4, 192]), st.booleans())
def test_a_packed_log_says_what_the_original_did(faults, count, is_cut):
    rows = ROWS[:count]
    for fault in faults:
        rows = changed(fault, rows)
    content = lines(rows) + (b'{"step": 1' if is_cut else b"")
    log = get_log(call("upload_log", files=[uploaded("a.jsonl", content)])["log_id"])
    back = travelled(log)
    np.testing.assert_equal([vars(found) for found in findings(back)], [vars(found) for found in findings(log)])
    assert len(log.notes) == is_cut + log.is_thinned
    for copy in (back, travelled(log, with_texts=False)):
        assert copy.notes == log.notes
        np.testing.assert_equal(copy.checks, log.checks)


def test_a_check_and_its_finding_travel_and_so_do_a_runs_notes():
    assert "while the check" in said(travelled(log_of(changed(hacked))))["reward_hacking"]
    assert travelled(of_run(our_run(), ("It was stopped.",))).notes == ("It was stopped.",)


def test_a_log_that_was_packed_without_checks_opens_and_a_damaged_one_is_refused():
    content = {"name": "a", "format": "table", "group_step": [1], "sizes": [2], "prompts": ["Hi"], "answers": [""]}
    content |= {"replies": ["a", "b"], "length": [1, 1], "length_unit": "characters", "parts": {}, "weights": {}}

    def opened(**more):
        return unpack(parse(PackedLog, {"version": 1, "has_texts": True, "content": content | more}, strict=False))

    assert opened(total=[0, 1]).total.tolist() == [0, 1]
    with pytest.raises(Refusal, match=r"^content: the log has no reward"):
        opened()
    with pytest.raises(Refusal, match="do not fit"):
        opened(total=[0, 1], checks={"strict": [1]})


def test_a_log_without_its_texts_has_no_finding_about_them():
    for log in (of_run(our_run()), log_of(changed(lambda at, row: {"completion": f"{at:03}."}))):
        assert not said(travelled(log, with_texts=False)).keys() & {"collapse", "empty_replies"}


@pytest.mark.parametrize(
    ("kind", "words", "change"),
    [
        ("no_signal", "48 of 48 groups (100%) have fewer than two rollouts with", lambda at, row: {"reward": None}),
        ("no_signal", "does not score", lambda at, row: {"reward": None} if at % 4 else {}),
        ("no_signal", "every reward is 5. The reward may be broken", lambda at, row: {"reward": 5}),
        ("no_signal", "24 are all high and 24 all low. Some", lambda at, row: {"reward": at // 4 % 2}),
        ("no_signal", "High is above 0.5", lambda at, row: {"reward": at // 4 % 3 / 2}),
        ("empty_replies", "191 of 192 replies (over 99%)", lambda at, row: {"completion": ""} if at else {}),
        ("truncated", "48 of 48 replies whose end is logged", lambda at, row: {} if at % 4 else {"truncated": True}),
        ("constant_part", "96 rollouts that it scored", lambda at, row: {"format": 1} if at < 96 else {}),
        ("collapse", "16 of 16 groups (100%). Training did not", lambda at, row: {"completion": "Yes."}),
        ("collapse", "no earlier steps", lambda at, row: {"step": 1, "completion": f"{at} " + "so on " * 20 + "."}),
        (
            "advantage_mismatch",
            "24 of 24 groups",
            lambda at, row: {"advantage": at % 4 - 1.5} if at < 96 else {},
        ),
        (
            "reward_hacking",
            "from 0.0003 in the first third of the steps to 0.0007",
            lambda at, row: hacked(at, row) | {"reward": hacked(at, row)["reward"] * 0.00108},
        ),
    ],
)
def test_a_sentence_says_what_it_counted(kind, words, change):
    assert words in said(changed(change))[kind]


def test_one_reply_and_one_group():
    (alone,) = said([ROWS[0] | {"completion": "word " * 30 + "and"}]).values()
    assert alone.startswith("1 of 1 prompt (100%) has a single rollout")
    tied = said([row | {"reward": 1} for row in ROWS[:4]])["no_signal"]
    assert tied.startswith("1 of 1 group (100%) has equal rewards and so teaches nothing: 1 is all high and 0 all low.")


def test_a_part_that_is_one_or_missing_does_teach():
    assert "constant_part" not in said(changed(lambda at, row: {"format": 1} if at % 2 else {}))


def test_one_more_odd_group_than_flipped_ones_is_no_reversed_sign():
    rows = changed(lambda at, row: {"reward": float(at % 4 == 0 and at < 20)}, healthy_rows(steps=25))
    frame = with_advantages(rows, lambda frame: frame.reward.where(frame.index >= 12, -frame.reward))
    assert "In 3 of 100 groups" in said(frame.to_dict("records"))["advantage_mismatch"]


@pytest.mark.parametrize("seed", range(10))
def test_noise_alone_is_given_no_cause(seed):
    draw = random.Random(seed)

    def noise(at, row):
        text = f"{row['completion']} {draw.choice([72, 73])}."
        return {"reward": draw.random(), "check_strict": draw.random(), "answer": 72, "completion": text}

    found = said(changed(noise, healthy_rows(seed, size=2)))
    assert found.keys() <= {"inverted_reward"}
    assert "may be reversed" not in found.get("inverted_reward", "")


def test_a_run_is_learnt_by_heart_only_where_the_held_out_problems_can_tell():
    def told(start, end, high):
        run = our_run()
        run.evaluations = [
            Evaluation(step=step, reward=reward, low=0.0, high=high, pass_at=[], rows=[])
            for step, reward in ((0, start), (12, end))
        ]
        log = log_of(changed(lambda at, row: {"reward": hacked(at, row)["reward"]}))
        return said(replace(log, run=run, key=f"{start} {end} {high}")).get("reward_hacking", "")

    assert "may be learning these prompts by heart" in told(0.25, 0.25, 0.3)
    assert "does not show" in told(0.25, 0.25, 0.9)
    assert not told(1.0, 1.0, 1.0)


def test_equal_rewards_teach_something_under_ppo():
    run = our_run()
    run.stages[0].recipe["algorithm"] = "ppo"
    log = replace(log_of(changed(lambda at, row: {"reward": 1})), run=run, key="ppo")
    assert "only through PPO's critic" in said(log)["no_signal"]
