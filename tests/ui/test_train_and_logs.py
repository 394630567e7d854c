"""The Train and Logs tabs without a browser, and what their recordings are said to show."""

import base64
import csv
import io
import json

import pytest

from tests.helpers import Page, uploaded
from tests.logs import as_upload, healthy_rows
from tokenglass.rl.logs.findings import findings
from tokenglass.rl.logs.run_file import EvaluatedProblem, Evaluation
from tokenglass.rl.problems.tasks import TASKS, problems_of
from tokenglass.ui.framework.block_types import Table
from tokenglass.ui.sharing import links
from tokenglass.ui.tabs.train import setup
from tokenglass.ui.tabs.train.signal import verdict
from tokenglass.ui.viewer import recordings
from tokenglass.ui.viewer.state import FOLDS

ALL_OPEN = dict.fromkeys([*FOLDS, "problems", "reward", "settings", "export"], True)


def small_run():
    lines = "\n".join(f"Say {count} | e" for count in range(8))
    form = {"steps": 2, "max_new_tokens": 2, "group_size": 4, "prompts_per_step": 2, "samples": 2}
    page = Page("train", reward=[{"rule": "regex", "pattern": "[a-m]"}], open=ALL_OPEN)
    return page.assign({"source.kind": "lines", "source.lines": lines} | {f"form.{name}": form[name] for name in form})


def saved(page, action):
    return base64.b64decode(page.do(action).file["base64"])


@pytest.mark.parametrize("name", recordings.TITLES)
def test_a_recording_is_small_drawn_and_labelled(name):
    text = Page("train", log_id=f"@{name}", open=ALL_OPEN).text()
    assert "on SmolLM2-135M-Instruct with seed 42" in text
    assert max(path.stat().st_size for path in recordings.FOLDER.iterdir()) < 3e6
    if name in TASKS:
        run = recordings.recorded(name).run
        own_steps = len(run.steps) - run.stages[-1].first_step + 1
        assert (run.problems_key, own_steps) == (problems_of(name).key, TASKS[name].steps)


def test_each_lesson_is_what_its_recording_shows():
    logs = {name: recordings.recorded(name) for name in TASKS}
    for log in logs.values():
        assert log.run.evaluations[-1].reward > log.run.evaluations[0].high
    assert logs["sums"].run.evaluations[-1].reward > 0.7
    assert "reward_hacking" in [finding.kind for finding in findings(logs["guess"])]
    assert not logs["capitals"].parts["exact"].any()
    too_far = recordings.recorded("capitals-dpo-too-far").run
    assert too_far.steps[-1].measures["loss"] < 0.01
    assert too_far.evaluations[-1].reward < too_far.evaluations[0].reward
    assert recordings.recorded("sentiment-no-kl").run.evaluations[-1].kl > logs["sentiment"].run.evaluations[-1].kl
    before, *_, after = recordings.recorded("capitals-dpo").run.evaluations
    assert after.low > before.high
    after_sft, *_, after_grpo = logs["word_problems"].run.comparable_evaluations
    assert after_grpo.low > max(0.75, after_sft.high)
    assert after_grpo.step <= 40
    compared = Page("train").do("choose_task", task="capitals").press("Compare them").text()
    assert "There is no winner" in compared
    assert "lies above that of “Capitals, SFT” and “Capitals, DPO pushed too far”" in compared


def test_train_train_on_overlay_and_open_a_group():
    page = small_run()
    assert "6 to train on and 2 held out" in page.text()
    first = page.do("run").state["log_id"]
    assert "On 2 problems that it never trained on" in page.text()
    assert "Changed since" not in page.text()
    assert page.press("Train on").parsed().log().steps.tolist() == [1, 2, 3, 4]
    assert [seen["id"] for seen in page.state["seen"]] == [page.state["log_id"]] != [first]

    earlier = page.state["log_id"]
    assert "Changed since: Objective" in page.press("Dr. GRPO").text()
    page.do("run").assign({"view.overlay_id": earlier})
    assert page.parsed().log().steps.tolist() == [1, 2]
    assert "Pasted problems, GRPO 2: held out" in page.text()
    assert len(page.state["shelf"]) == 3

    logged = page.parsed().log().run.steps[0].groups[0].rollouts
    grpo = page.press("Open in GRPO").follow()
    assert [list(rollout.ids) for rollout in grpo.parsed().group().rollouts] == [row.token_ids for row in logged]
    assert grpo.parsed().preview().batch.listed_rewards() == [row.parts[0] for row in logged]
    assert "are not the sampler's" in grpo.text()

    again = Page("logs").do("upload", files=[uploaded("run.json", saved(page, "run_file"))])
    assert saved(again, "curves_file") == saved(page, "curves_file")


def test_a_runs_name_goes_wherever_the_run_does():
    page = small_run().do("run")
    page.assign({page.parsed().name_field(): "Tiny <b>try"})
    assert "Pasted problems, GRPO" not in page.text()
    assert json.loads(saved(page, "run_file"))["name"] == "Tiny <b>try"
    assert page.file["name"] == "Tiny-b-try-run.json"
    assert links.read(links.write("train", page.parsed())[0]).state.log().name == "Tiny <b>try"
    assert page.press("Train on").parsed().log().name == "Tiny <b>try 2"

    logs = Page("logs").do("upload", files=as_upload(healthy_rows()))
    logs.assign({logs.parsed().name_field(): "Monday"})
    assert saved(logs, "report_file").startswith(b"# Report on Monday")
    assert Page("logs", log_id="@sums").parsed().name_field() is None


def test_a_lesson_brings_its_settings_and_takes_them_away_again():
    page = Page("train").do("choose_task", task="sentiment").press("without KL")
    assert (page.state["log_id"], page.state["grpo"]["kl"]) == ("@sentiment-no-kl", False)
    page.do("choose_task", task="capitals", lesson="capitals-dpo")
    recipe = page.parsed().log().run.recipe
    assert (page.state["form"]["learning_rate"], page.state["grpo"]["kl"]) == (recipe["learning_rate"], True)


def test_a_link_never_names_a_private_log():
    page = Page("logs").do("upload", files=as_upload(healthy_rows()))
    page.assign({"view.overlay_id": page.state["log_id"]})
    assert page.state["log_id"] not in links.read(links.write("logs", page.parsed())[0]).state.model_dump_json()
    query, missing = links.write("train", Page("train", log_id="@guess").assign({"view.step": 7}).parsed())
    assert (links.read(query).state.log_id, links.read(query).state.view.step, missing) == ("@guess", 7, [])


def test_a_file_of_problems_waits_for_its_columns():
    page = small_run().do("upload_problems", files=[uploaded("a.csv", b"left,right\nHi,1\nHo,2\n")])
    assert "say which column" in page.text()
    assert "Prompt column" in page.act("run").notice
    assert "2 problems" in page.assign({"source.prompt_field": "left", "source.answer_field": "right"}).text()
    assert "Rewards differ within" in page.do("try_task").text()


def test_the_preview_shows_the_replies_that_would_be_learned():
    pairs = b"prompt,rejected,chosen\nGreet me,Go away,Good morning\nThank me,Never," + b"So kind " * 40 + b"friend\n"
    page = small_run().do("upload_problems", files=[uploaded("pairs.csv", pairs)])
    table = next(block for block in setup.preview(page.parsed()) if isinstance(block, Table))
    assert table.header == ["Prompt", "Answer", "Chosen", "Rejected", "Used for"]
    short, long = table.rows
    assert short[2:4] == ["Good morning", "Go away"]
    assert long[2].endswith("friend")
    assert len(long[2]) < 200


def test_the_preview_shows_a_worked_solution_only_when_it_would_be_taught():
    rows = b"question,answer\nWhat is 2 + 3?,Count on from two. #### 5\n"
    page = Page("train").do("upload_problems", files=[uploaded("worked.csv", rows)])
    assert "Count on from two." not in page.text()
    assert "Count on from two." in page.press("SFT").text()


@pytest.mark.parametrize(("columns", "method"), [("chosen,rejected", "DPO"), ("demonstration,source", "SFT")])
def test_problems_that_no_reward_can_score_name_the_method_that_can_use_them(columns, method):
    rows = f"prompt,{columns}\nGreet me,Good morning,Go away\nThank me,So kind,Never\n"
    page = Page("train").do("upload_problems", files=[uploaded("given.csv", rows.encode())])
    page.assign({"reward": [{"rule": "number"}]})
    assert f"{method} can learn from their" in page.text()
    text = page.press(method).text()
    assert "can learn from their" not in text
    assert "1 to train on and 1 held out" in text


def test_an_unknown_rule_is_named_though_a_rule_has_no_default():
    assert "Clear it" in Page("train").assign({"reward": [{"rule": "gone"}]}).text()


def test_a_look_at_a_task_keeps_the_setup_for_ones_own_problems():
    page = small_run()
    before = page.parsed().fingerprints()
    assert page.press("Capitals").parsed().reward[0].rule == "contains"
    assert "not a run on your problems" in page.press("Paste lines").text()
    assert page.parsed().fingerprints() == before
    items = page.assign({"source.lines": "Peru?|Lima\n|-2| | 2\nIs |x| big"}).parsed().problems().items
    assert [(item.question, item.answer) for item in items] == [("Peru?", "Lima"), ("|-2|", "2"), ("Is |x| big", "")]


def test_a_reply_is_tried_against_the_parts():
    page = Page("train", open=ALL_OPEN).do("choose_task", task="capitals")
    text = page.assign({"trial": {"reply": "It is Lima", "answer": "Lima"}}).text()
    assert "The reward gives this reply 0.5." in text
    assert all(words in text for words in ("gives 0.5 × 1 = 0.5.", "“exact” read “It is Lima”, and gives 0.5 × 0 = 0."))


@pytest.mark.parametrize(
    ("rewards", "ended", "words"),
    [
        ([0, 1], True, "There is signal"),
        ([1, 1], True, "Too easy"),
        ([0, 0], True, "Too hard"),
        ([0, 0], False, "cut off"),
    ],
)
def test_the_verdict_on_a_task(rewards, ended, words):
    row = EvaluatedProblem(index=0, prompt="", answer="", replies=["a", "b"], rewards=rewards, ended=[ended] * 2)
    mean = sum(rewards) / 2
    assert words in verdict(Evaluation(reward=mean, low=0, high=1, pass_at=[mean], rows=[row]))


def test_train_on_many_like_this():
    page = Page("ppo").assign({"form.prefix": "What is 7 + 8?", "form.answer": "15", "settings.reward_rule": "number"})
    state = page.press("Train on many like this").follow().parsed()
    assert (len(state.problems().items), state.form.algorithm, state.reward[0].rule) == (48, "ppo", "number")


def test_the_rollout_upload_sends_a_log_to_logs():
    rows = [
        {"input": row["prompt"], "output": row["completion"], "score": row["reward"], "step": row["step"]}
        for row in healthy_rows()
    ]
    assert "Read as verl" in Page("grpo").do("upload", files=as_upload(rows)).follow().text()


def test_a_table_waits_for_its_columns_and_its_text_stays_text():
    rows = [{"q": "=1+1", "a": reply, "r": at} for at, reply in enumerate(["@SUM(A1)", "<b>x</b>", ""])]
    page = Page("logs").do("upload", files=as_upload(rows))
    assert "Which column is which?" in page.text()
    page.assign({"columns": {"prompt": "q", "reply": "a", "reward": "r"}}).do("run")
    assert "The reply is empty" in page.text()
    table = list(csv.DictReader(io.StringIO(saved(page, "groups_file").decode("utf-8-sig"))))
    assert [json.loads(row["reply"]) for row in table] == [row["a"] for row in rows]


def test_a_space_says_where_a_file_goes(monkeypatch):
    assert "uploaded to" not in Page("logs").text()
    monkeypatch.setenv("SPACE_ID", "owner/name")
    assert "uploaded to the Space owner/name" in Page("logs").text()
