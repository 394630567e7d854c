"""Logs of replies in every shape, and the ways in which they are easily misread."""

import io
import json
import random
import tempfile
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import pandas as pd
import pyarrow
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.logs import healthy_rows, lines
from tokenglass.rl.budget import Budget
from tokenglass.rl.conversations import UNREADABLE, ToolUse, reply_turns, tool_uses, written
from tokenglass.rl.logs.agreement import agreement, fitting_weights
from tokenglass.rl.logs.apart import set_apart
from tokenglass.rl.logs.files import Found
from tokenglass.rl.logs.metrics import Metric
from tokenglass.rl.logs.reading import read_files
from tokenglass.rl.logs.tokens import is_spelled, logged_tokens
from tokenglass.rl.logs.tools import tool_counts
from tokenglass.rl.tables import read_table
from tokenglass.runtime.base.errors import Refusal
from tokenglass.runtime.base.tasks import finish

ROWS = healthy_rows(steps=2)


def read(files, **fields):
    files = files if isinstance(files, dict) else {"log.jsonl": lines(files)}
    with tempfile.TemporaryDirectory() as folder:
        for name, content in files.items():
            (Path(folder) / name).write_bytes(content)
        return finish(read_files([Found(name, Path(folder) / name) for name in files], fields))


def standard(values):
    return (values - np.mean(values)) / (np.std(values, ddof=1) + 1e-4)


def trl_group(step, prompt, size, seed=0, formula=standard):
    draw = random.Random(f"{step} {prompt} {seed}")
    right = np.array([draw.random() for _ in range(size)])
    return [
        {"step": step, "prompt": prompt, "completion": f"{score}.", "right": score, "advantage": advantage}
        for score, advantage in zip(right, formula(right), strict=True)
    ]


def trl_step(step, sizes=(4, 4), name=None, **options):
    return [row for at, size in enumerate(sizes) for row in trl_group(step, f"{name or step} {at}", size, **options)]


@pytest.mark.parametrize("sizes", [[8, 8, 8, 4], [8, 2, 2, 2, 2, 2], [3, 8, 8], [6, 6, 4]])
def test_groups_of_several_sizes_stay_whole(sizes):
    log = read(trl_step(1, sizes))
    assert log.sizes.tolist() == sizes
    assert agreement(log).agrees


@pytest.mark.parametrize("formula", [standard, lambda right: right - right.mean(), lambda right: standard(right**3)])
def test_advantages_show_the_groups_that_share_a_prompts_text(formula):
    rows = [row for at in range(16) for row in trl_group(at // 4, "What is shown?", 4, at, formula)]
    assert read(rows).sizes.tolist() == [4] * 16


def test_a_dead_run_on_pictures_has_only_level_groups():
    rows = [{"step": 1, "prompt": "What?", "completion": "A", "right": at // 4 % 2, "advantage": 0} for at in range(16)]
    assert read(rows).sizes.tolist() == [4] * 4


@pytest.mark.parametrize("name", ["gts", "uid"])
def test_verls_answers_or_names_tell_its_groups(name):
    rows = [{"input": "What?", "output": "A", "score": at % 3, name: f"x{at % 3}", "step": 1} for at in range(12)]
    assert read(rows).total.tolist() == [0] * 4 + [1] * 4 + [2] * 4


def test_a_name_for_each_rollout_or_the_models_own_answer_splits_no_group():
    assert read([row | {"uid": f"x{at}", "answer": at} for at, row in enumerate(ROWS)]).sizes.tolist() == [4] * 8


@pytest.mark.parametrize("sizes", [(4, 4), (2, 2, 2, 2)])
def test_steps_that_an_evaluation_wrote_over_are_set_apart(sizes):
    log = read([row for step in range(1, 8) for row in (trl_step(step) if step % 2 else trl_step(step, sizes, "Test"))])
    assert (log.steps.tolist(), set(log.sizes)) == ([1, 3, 5, 7], {4})
    assert "steps 2, 4 and 6 are set apart" in log.notes[0]


def test_an_unshuffled_set_is_no_evaluation_and_the_trainers_metrics_decide():
    log = read([row for step in range(1, 9) for row in trl_step(step, name=f"Batch {step % 2}")])
    assert (len(log.steps), log.notes) == (8, ())

    def evaluated(steps):
        return set_apart(replace(log, metrics={"eval_reward": Metric(steps, np.zeros(len(steps)))}))

    assert evaluated(np.array([4, 8])).steps.tolist() == [1, 2, 3, 5, 6, 7]
    assert len(evaluated(log.steps).steps) == 8
    assert "evaluated at every step" in evaluated(log.steps).notes[0]


def test_a_repeated_batch_counts_once_but_a_collapsed_model_does_not():
    rows = [row | {"step": step + again} for step in (1, 3) for again in (0, 1) for row in trl_step(step)]
    log = read(rows)
    assert log.steps.tolist() == [1, 3]
    assert "steps 2 and 4 are those of the step before" in log.notes[0]
    assert len(read([row | {"completion": "Yes."} for row in rows]).steps) == 4


@pytest.mark.parametrize("weights", [(1, 1), (1, 0.25)])
def test_parts_that_are_normalised_before_they_are_summed(weights):
    frame = pd.DataFrame([row for step in range(4) for row in trl_step(step)])
    frame["tidy"] = np.random.default_rng(0).random(len(frame)) * 10
    parts = frame.groupby("prompt")[["right", "tidy"]].transform(standard)
    log = read(frame.assign(advantage=(parts @ weights).groupby(frame.step).transform(standard)).to_dict("records"))
    assert fitting_weights(log) == weights
    assert agreement(log, weights).formula.startswith("each part")


def test_an_unknown_formula_is_told_from_advantages_that_favour_worse_replies():
    ranked = agreement(read(trl_step(1, [4] * 8, formula=lambda right: right.argsort().argsort() - 1.5)))
    unrelated = agreement(read(trl_step(1, [4] * 8, formula=lambda right: np.arange(4) - 1.5)))
    assert (ranked.agrees, ranked.is_unknown_formula) == (False, True)
    assert (unrelated.agrees, unrelated.is_unknown_formula) == (False, False)


def test_a_thinned_table_is_recognised():
    log = read([row for step in range(4) for row in trl_step(step)[::4]])
    assert log.is_thinned
    assert agreement(log) is None
    assert "log_unique_prompts" in log.notes[0]


CALL = {"role": "assistant", "tool_calls": [{"id": "a", "function": {"name": "add", "arguments": {"x": 1}}}]}
EPISODE = [CALL, {"role": "tool", "content": "Error: no y"}, {"role": "assistant", "content": "Sorry."}]


def test_messages_that_parquet_holds_as_json_are_messages():
    messages = pyarrow.ListArray.from_arrays([0, 3], pyarrow.array(map(json.dumps, EPISODE), pyarrow.json_()))
    prompts = pyarrow.array(['"Hi"'], pyarrow.json_())
    file = io.BytesIO()
    pyarrow.parquet.write_table(pyarrow.table({"prompt": prompts, "completion": messages, "reward": [1]}), file)
    log = read({"a.parquet": file.getvalue()})
    assert (log.prompts[0], json.loads(log.replies[0])) == ("Hi", EPISODE)
    assert log.length.tolist() == [len('add({"x":1})\nSorry.')]


def test_megatron_swifts_steps():
    frame = pd.DataFrame(trl_step(0) + trl_step(4)).rename(columns={"step": "gen_step", "advantage": "advantages"})
    log = read([part.to_dict("list") for _, part in frame.groupby("gen_step")])
    assert (log.format, log.steps.tolist(), list(log.parts)) == ("swift", [0, 4], ["right"])


@pytest.mark.parametrize(
    ("cells", "steps"),
    [(["999", "1,000"], [999, 1000]), (["999", "1.000"], [999, 1000]), (["1.000", "2.000"], [1, 2]), (["1,0"], [1])],
)
def test_steps_with_their_thousands_parted(cells, steps):
    table = "step;prompt;completion;reward\n" + "".join(f"{cell};Hi;Ho;0,5\n" for cell in cells)
    log = read({"a.csv": table.encode()})
    assert (log.steps.tolist(), set(log.total)) == (steps, {0.5})


def test_a_columns_letter_case_may_differ_between_files():
    second = [{name.title(): cell for name, cell in row.items()} for row in ROWS[16:]]
    log = read({"1.jsonl": lines(ROWS[:16]), "2.jsonl": lines(second)})
    assert log.total.tolist() == [row["reward"] for row in ROWS]


@pytest.mark.parametrize(("cell", "notes"), [("#N/A", 0), ("timed out", 1)])
def test_one_cell_that_is_no_number_loses_only_itself(cell, notes):
    log = read([row | {"style": cell if at == 2 else at} for at, row in enumerate(ROWS)])
    np.testing.assert_equal(log.parts["style"][:4], [0, 1, np.nan, 3])
    assert ["Row 3 has 'timed out'" in note for note in log.notes] == [True] * notes


def test_settings_and_counts_are_no_parts_of_the_reward():
    log = read([row | {"presence_penalty": 0, "trial": 1, "num_turns": 3, "length_penalty": 0} for row in ROWS])
    assert (list(log.parts), list(log.others)) == (["length_penalty"], ["presence_penalty", "trial", "num_turns"])


def test_the_columns_taken_are_told_and_any_can_be_changed():
    files = {"a.csv": b"Runde,question,text,model said,score,Grade\n1,Hi,x,Ho,7,1\n2,Hi,x,No,8,0\n"}
    log = read(files)
    assert log.columns == {"prompt": "question", "reply": "text", "reward": "score"}
    assert log.all_columns == ("Runde", "question", "text", "model said", "score", "Grade")
    log = read(files, reply="model said", reward="Grade", step="Runde")
    assert (log.replies.tolist(), log.total.tolist(), log.steps.tolist()) == (["Ho", "No"], [1, 0], [1, 2])
    assert (list(log.parts), list(log.others)) == ([], ["score"])
    log = read(files, reward="", step="Runde")
    assert (log.total, list(log.parts)) == (None, ["score", "Grade"])
    assert read(ROWS, step="").steps.tolist() == [0]


@pytest.mark.parametrize("name", ["responses", "code"])
def test_an_evaluation_has_lists_of_replies_and_scores(name):
    prompt = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Hi"}]
    rows = [{"prompt": prompt, name: ["a", f"b{at}"], "score": [True, at == 1], "answer": "b"} for at in range(2)]
    log = read(rows)
    assert (log.replies.tolist(), log.total.tolist()) == (["a", "b0", "a", "b1"], [1, 0, 1, 1])
    assert (log.sizes.tolist(), json.loads(log.prompts[1])) == ([2, 2], prompt)
    with pytest.raises(Refusal, match=r"row 2 .* has 2 entries, and that of scores has 1"):
        read([rows[0], rows[1] | {"score": [1]}])


def test_rows_that_stand_for_many_are_counted(limit):
    limit(log_rollouts=100, log_mb=1)
    with pytest.raises(Refusal, match="limit is 100"):
        read([{"prompt": "Hi", "responses": ["a"] * 60, "scores": [1] * 60}] * 2)
    with pytest.raises(Refusal, match="unpacked log"):
        read([{"prompt": "Hi" * 10_000, "responses": ["a"] * 40, "scores": [1] * 40}] * 2)


def test_skyrl_may_score_each_token():
    rows = [
        {"input_prompt": "Hi", "output_response": "Ho", "score": [0, 0.5, at], "stop_reason": reason}
        for at, reason in enumerate(["stop", "length"])
    ]
    log = read({"global_step_5.jsonl": lines(rows)})
    assert (log.format, log.steps.tolist()) == ("skyrl", [5])
    assert (log.total.tolist(), log.ended.tolist()) == ([0.5, 1.5], [1, 0])


def test_verls_wide_table_whose_later_files_repeat_the_earlier():
    columns = ["step", *(f"{name}_{at}" for at in (1, 2) for name in ("input", "output", "score"))]
    data = [[step, "One?", f"a{step}", 1, "Two?", f"b{step}", 0.5] for step in (0, 5)]
    log = read(
        {f"{count}.table.json": json.dumps({"columns": columns, "data": data[:count]}).encode() for count in (1, 2)}
    )
    assert (log.format, log.group_step.tolist()) == ("verl", [0, 0, 5, 5])
    assert (log.replies.tolist(), log.total.tolist()) == (["a0", "b0", "a5", "b5"], [1, 0.5, 1, 0.5])


def test_a_trajectory_is_parted_at_the_models_first_turn_and_its_tools_are_counted():
    rows = [
        {"task_id": 7, "trial": at, "reward": at, "traj": [{"role": "user", "content": f"Hi {at}"}, *EPISODE[2 * at :]]}
        for at in range(2)
    ]
    log = read({"a.json": json.dumps(rows).encode()})
    assert (log.format, log.sizes.tolist(), log.parts) == ("tau-bench", [2], {})
    assert json.loads(log.replies[0]) == EPISODE
    counts = tool_counts(log)
    assert vars(counts.tools["add"]) == {"calls": 1, "results": 1, "errors": 1, "failed_in": [0]}
    assert (counts.calls.tolist(), counts.errors.tolist(), counts.turns.tolist()) == ([1, 0], [1, 0], [2, 1])
    assert not tool_counts(read(ROWS)).tools


def episode(group, score, work="train", **more):
    said = {"token_ids": [1, 5, 6], "mask": [False, True, True], "logprobs": [-0.5, -1], "entropies": [1, 2]}
    nodes = [
        {"message": {"role": "user", "content": "Hi"}},
        {"message": {"role": "assistant", "content": "Ho"}, "parent": 0, "sampled": True} | said,
    ]
    rewards = {"right": {"score": score, "weight": 1}, "num_steps": {"score": 1, "weight": 0.25}}
    trace = {"nodes": nodes, "rewards": rewards, "metrics": {"style": 3}, "stop_condition": "done"} | more
    judge = {"agent": {"name": "judge", "trainable": False}}
    return {"group": {"id": group}, "run": {"work": {"type": work, "step": 3}}, "traces": [trace, judge]}


def test_episodes_give_rollouts_their_weights_and_an_evaluation():
    rows = [episode("a", 1), episode("b", 0, stop_condition="max_turns"), episode("a", 0), episode("c", 0.5, "eval")]
    log = read([*rows, rows[0] | {"traces": []}])
    assert (log.format, log.sizes.tolist(), log.steps.tolist()) == ("prime-rl", [2, 1], [3])
    assert (log.total.tolist(), log.weights) == ([1.25, 0.25, 0.25], {"right": 1, "num_steps": 0.25})
    assert {name: metric.values.tolist() for name, metric in log.metrics.items()} == {
        "eval_reward": [0.75],
        "entropy": [1.5],
    }
    assert (log.others["style"].tolist(), tool_counts(log).out_of_turns.tolist()) == ([3] * 3, [0, 0, 1])
    assert "left out: 1 of 5" in log.notes[0]
    assert written(log.replies[0]) == "Ho"
    assert logged_tokens(log, 0) == {
        "pieces": ["#5 ", "#6 "],
        "ids": [5, 6],
        "logprobs": [-0.5, -1],
        "entropies": [1, 2],
    }
    assert read(rows[:1]).total.tolist() == [1.25]
    with pytest.raises(Refusal, match=r"Row 2 .*nodes\.0\.message"):
        read([rows[0], episode("a", 1, nodes=[{}])])


def test_results_are_paired_by_id_and_else_by_order():
    calls = [
        {"id": "a", "name": "f", "arguments": "1"},
        json.dumps({"id": "b", "function": {"name": "g"}}),
        {"name": "h"},
    ]
    results = [
        {"role": "tool", "tool_call_id": "b", "content": "no", "is_error": True},
        {"role": "tool", "content": "Errors: 0"},
    ]
    assert tool_uses(json.dumps([{"role": "assistant", "tool_calls": calls}, *results])) == [
        ToolUse("f", "1", "Errors: 0", False),
        ToolUse("g", "", "no", True),
        ToolUse("h", "", None, False),
    ]


def test_an_episode_that_is_one_text_is_read_turn_by_turn():
    asking = '<tool_call>{"name": "f", "arguments": {}}</tool_call><tool_call>{oops</tool_call>'
    results = "<tool_response>\n2\n</tool_response>\n<tool_response>KeyError: x</tool_response>"
    cell = f"{asking}\nuser\n{results}\nassistant\nTwo"
    assert [turn.role for turn in reply_turns(cell)] == ["assistant", "tool", "tool", "assistant"]
    assert tool_uses(cell) == [ToolUse("f", "{}", "2", False), ToolUse(UNREADABLE, "{oops", "KeyError: x", True)]
    assert written(cell) == f"{asking}\nTwo"


@pytest.mark.parametrize(
    ("result", "failed"),
    [
        ('{"error": "no"}', True),
        ('{"error": null}', False),
        ("No error", False),
        ("a\nTraceback (most recent call last)", True),
    ],
)
def test_a_failure_is_recognised_soberly(result, failed):
    asking = {"role": "assistant", "content": [{"type": "tool_use", "id": "a", "name": "f", "input": {}}]}
    answer = {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "a", "content": result}]}
    assert tool_uses(json.dumps([asking, answer])) == [ToolUse("f", "{}", result, failed)]


def test_logged_ids_are_spelled_only_by_a_vocabulary_that_gives_the_reply():
    def vocabulary(words):
        return SimpleNamespace(size=7, spell=lambda ids: [SimpleNamespace(text=words[token]) for token in ids])

    log = read([episode("a", 1)] * 2)
    assert logged_tokens(log, 0, vocabulary({5: "H", 6: "o"}))["pieces"] == ["H", "o"]
    assert not is_spelled(logged_tokens(log, 0, vocabulary({5: "N", 6: "o"})))


@given(st.lists(st.sampled_from(["a,b\n", '"a\n""b",é\r\n', "a", ",", '"', "\n", " ", "NA"]), max_size=8).map("".join))
def test_both_parsers_of_csv_give_the_same_table(body):
    def outcome(least_bytes):
        with tempfile.TemporaryDirectory() as folder, patch("tokenglass.rl.regular_csv.LEAST_BYTES", least_bytes):
            path = Path(folder) / "a.csv"
            path.write_bytes(f"prompt,reply\nHi,Ho\n{body}".encode())
            try:
                table = finish(read_table(path, Budget("log", 100, 1), ("prompt", "reply")))
            except Refusal as refusal:
                return refusal.message
        return [table.texts(name).to_dict() for name in table.frame], table.cut_off

    assert outcome(0) == outcome(1000)


@pytest.mark.parametrize(
    ("body", "prompts"),
    [
        ('"Hamlet" is by?\t"a ""b"""\nHi\tc\n', ['"Hamlet" is by?', "Hi"]),
        ('"Hamlet is by?\ta "b"\nHi\tc\n', ['"Hamlet is by?', "Hi"]),
        ('Hi\ta "b"\n"Hamlet\tc\nHo\td\n', ["Hi", '"Hamlet', "Ho"]),
        ('Hi\ta "b"\n"Hamlet\tc\nAdd 5"\td\n', ["Hi", '"Hamlet', 'Add 5"']),
        ('"One\ntwo"\t"a ""b"""\nHi\t"c\nd"\nHo\t"cut\noff', ["One\ntwo", "Hi"]),
    ],
)
def test_between_tabs_a_quotation_mark_may_be_text(body, prompts, tmp_path):
    (tmp_path / "a.tsv").write_text(f"prompt\treply\n{body}")
    table = finish(read_table(tmp_path / "a.tsv", Budget("log", 100, 1), ("prompt", "reply")))
    assert (table.separator, table.texts("prompt").tolist(), table.texts("reply").iloc[0]) == ("\t", prompts, 'a "b"')
    assert bool(table.cut_off) == body.endswith("off")


def test_a_long_whole_number_keeps_its_digits_beside_a_fraction():
    log = read([ROWS[0] | {"answer": 2**53 + 1}, ROWS[4] | {"answer": 0.5}])
    assert log.answers.tolist() == [str(2**53 + 1), "0.5"]
