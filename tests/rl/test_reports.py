"""What leaves the Logs tab: a report, a rescored log, a link, and a followed folder's checkpoints."""

import io
import json
import subprocess
import sys
import zipfile
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from tests.harness.server import ROOT
from tests.helpers import SAMPLES, Page, call, close, refused
from tests.logs import as_upload, healthy_rows, lines
from tokenglass.rl.advantages import group_advantages
from tokenglass.rl.logs import report
from tokenglass.rl.logs.diagnosis import diagnosis
from tokenglass.rl.logs.digest import advantages
from tokenglass.rl.logs.metrics import Metric
from tokenglass.rl.logs.packing import PackedLog, pack, unpack
from tokenglass.rl.logs.record import of_metrics
from tokenglass.rl.logs.series import series
from tokenglass.runtime.adapters import files
from tokenglass.runtime.base.config import ModelSpec
from tokenglass.service import followed
from tokenglass.service.lookup import stored_adapter
from tokenglass.service.services import services
from tokenglass.service.stored import get_log, keep_log
from tokenglass.ui import command
from tokenglass.ui.sharing import links


def opened(rows):
    return call("upload_log", files=as_upload(rows))["log_id"]


def dead_rows(steps=12):
    return [row | {"reward": 0.0} for row in healthy_rows(steps=steps)]


def curves(**values):
    metrics = {name: Metric(np.arange(1, len(each) + 1), np.array(each, dtype=float)) for name, each in values.items()}
    return of_metrics("run", "trl", metrics)


def test_a_report_holds_the_verdict_and_every_finding():
    log_id = opened(dead_rows())
    found = call("log", log_id=log_id)
    tokens = MarkdownIt().enable("table").parse(call("log_report", log_id=log_id)["markdown"])
    text = " ".join("".join(child.content for child in token.children or []) for token in tokens)
    assert found["findings"]
    for sentence in (found["verdict"], *(each[part] for each in found["findings"] for part in ("message", "advice"))):
        assert sentence in text


@given(st.text(alphabet="ab_*`[]()<>!#|~\\&;:/1. -+=\n\x1b$", max_size=30))
def test_a_logs_words_stay_text_in_a_report(text):
    parser = MarkdownIt().enable(["table", "strikethrough"])
    tokens = parser.parse(report._plain(text))
    assert {token.type for token in tokens} <= {"paragraph_open", "inline", "paragraph_close"}
    children = [child for token in tokens for child in token.children or []]
    assert {child.type for child in children} <= {"text"}
    assert "".join(child.content for child in children) == " ".join(text.replace("\x1b", "\ufffd").split())
    assert [token.type for token in parser.parse(report._quoted(text))] == ["fence"]


def test_a_reports_course_shows_a_rise_a_level_line_and_nan():
    text = report.markdown(curves(reward=range(8), kl=[0.1] * 8, grad_norm=[1, 1, 2, np.nan]))
    assert all(course in text for course in ("| ▁▂▃▄▅▆▇█ |", "| ▁▁▁▁▁▁▁▁ |", "| ▁▁█× |"))


def test_the_report_command_loads_neither_torch_nor_gradio(tmp_path):
    (tmp_path / "log.jsonl").write_bytes(lines(dead_rows()))
    command = [sys.executable, "-X", "importtime", "app.py", "report", str(tmp_path), "--json"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "pandas" in imported
    assert not imported & {"torch", "gradio", "transformers", "spaces"}
    assert json.loads(done.stdout) == call("log", log_id=opened(dead_rows())) | {"log_id": None}


def test_the_report_command_says_what_is_missing(tmp_path, capfd):
    (tmp_path / "odd.csv").write_text("a,b,c\nHi,there,1\nHi,you,0\n")
    for path, cause in (("nothing", "no file or folder"), ("odd.csv", "--column")):
        with pytest.raises(SystemExit, match=cause):
            command.main(["report", str(tmp_path / path)])
    command.main(["report", str(tmp_path / "odd.csv"), "--column=prompt=a", "--column=reply=b", "--column=reward=c"])
    assert "# Report on odd.csv" in capfd.readouterr().out


@given(st.lists(st.lists(st.sampled_from([0.1, 0.3, 1.0, None]), min_size=1, max_size=4), min_size=1, max_size=3))
def test_a_logs_advantages_are_those_of_training(groups):
    rows = [
        {"prompt": f"p{at}", "completion": "x", "reward": each} for at, group in enumerate(groups) for each in group
    ]
    log = get_log(opened([*rows, {"prompt": "last", "completion": "x", "reward": 1}]))
    for at, group in enumerate(groups):
        rewards = torch.tensor([[each or 0 for each in group]], dtype=torch.float64)
        scored = torch.tensor([[each is not None for each in group]])
        for estimator in ("grpo", "dr_grpo"):
            expected = group_advantages(rewards, scored, normalize=estimator == "grpo")[0]
            close(advantages(log, None, estimator)[log.rows(at)], expected, 1e-9)


GRADED = [
    {"prompt": prompt, "completion": reply, "reward": reward, "answer": answer}
    for prompt, answer, reply, reward in [
        ("gains", "4", "It is 4.", 0),
        ("gains", "4", "<think>4</think>It is 5.", 0),
        ("loses", "7", "7", 1),
        ("loses", "7", "Seven, so 7", 0),
        ("stays", "1", "1", 1),
        ("stays", "1", "2", 0),
        ("unknown", "", "2", 1),
        ("unknown", "", "3", 1),
    ]
]


def test_rescoring_counts_and_lists_what_changed():
    log_id = opened(GRADED)
    new = call("rescore", log_id=log_id, reward=[{"rule": "number"}])
    assert (new["changed"], new["changed_groups"], new["gained"], new["lost"]) == (4, [0, 1, 3], [0], [1])
    assert "4 of 8 rewards changed: 2 rose, 2 could not be scored. Of 4 groups, 1 gained" in new["sentence"]
    groups = call("log_groups", log_id=new["log_id"])["groups"]
    assert [row["reward"] for group in groups for row in group["rollouts"]] == [1, 0, 1, 1, 1, 0, None, None]
    assert call("log", log_id=log_id)["reward"] == 0.5
    again = call("rescore", log_id=new["log_id"], reward=[{"rule": "number"}])
    assert (again["changed"], again["sentence"]) == (0, "None of the 8 rewards changed.")


def test_a_rescored_log_does_not_draw_the_trainers_reward():
    log = replace(get_log(opened(GRADED)), metrics=curves(reward=[9], kl=[1]).metrics, key="joined")
    new = call("rescore", log_id=keep_log(log), reward=[{"rule": "length", "limit": 1}])
    assert list(new["metrics"]) == ["kl"]
    assert series(get_log(new["log_id"])).known["reward"].values[0] == pytest.approx(new["reward"])


def test_rescoring_says_what_the_log_lacks():
    log_id = opened(healthy_rows())
    assert "right answers" in refused("rescore", log_id=log_id, reward=[{"rule": "exact"}])
    assert "cut off" in refused("rescore", log_id=log_id, reward=[{"rule": "ended"}])
    assert "curves alone" in refused("rescore", log_id=keep_log(curves(reward=[1])), reward=[{"rule": "exact"}])


@given(st.lists(st.floats(), min_size=1, max_size=5))
def test_curves_are_packed_exactly(values):
    packed = pack(curves(kl=values), with_texts=True).model_dump_json()
    np.testing.assert_array_equal(unpack(PackedLog.model_validate_json(packed)).metrics["kl"].values, values)


def test_the_sample_of_a_packed_log_opens():
    log = unpack(PackedLog.model_validate_json((SAMPLES / "log-v2.json").read_text()))
    np.testing.assert_array_equal(log.metrics["kl"].values, [0.1, np.inf, np.nan])
    assert [(each.kind, each.first_step) for each in diagnosis(log).findings] == [("not_finite", 2)]


@pytest.mark.parametrize("steps", [12, 60, 1500])
def test_a_link_to_a_log_of_any_size_keeps_its_findings(steps):
    rows = [
        row | {"completion": "again " * 40, "reward": 0} if row["step"] > steps / 2 else row
        for row in healthy_rows(steps=steps)
    ]
    log_id = opened(rows)
    query, missing = links.write("logs", Page("logs", log_id=log_id).parsed())
    link = links.read(query)
    said = diagnosis(link.state.log())
    whole = diagnosis(get_log(log_id))
    assert not link.problems
    assert "your own run or log" not in missing
    assert said.verdict == whole.verdict
    assert [each.message for each in said.findings] == [each.message for each in whole.findings] != []
    assert series(link.state.log()).known["reward"].steps[-1] == steps
    assert (
        json.dumps(whole.findings[0].advice, ensure_ascii=False)[1:30] in Page("logs", **link.state.model_dump()).text()
    )


def test_a_followed_folders_checkpoints_are_on_the_shelf(tmp_path, monkeypatch):
    reward = [{"rule": "regex", "pattern": "[a-m]"}]
    trained = call("train", prefix="Hi", reward=reward, steps=1, max_new_tokens=1, group_size=8, learning_rate=0.1)
    adapter = stored_adapter(trained["adapter"])
    archive = zipfile.ZipFile(io.BytesIO(files.write(adapter, services.catalogue.model(adapter.model))))
    for folder, base in (("checkpoint-10", adapter.model), ("checkpoint-9", adapter.model), ("other", "some/model")):
        archive.extractall(tmp_path / folder)
        config = tmp_path / folder / "adapter_config.json"
        config.write_text(json.dumps(json.loads(config.read_text()) | {"base_model_name_or_path": base}))
    monkeypatch.setattr(services.config, "logs", str(tmp_path))
    page = Page("bar", open={"shelf": True})
    assert page.text().index("checkpoint-9") < page.text().index("checkpoint-10")
    assert "Start the app with that --model" in page.text()
    assert [use["id"] for use in page.press("checkpoint-10").state["bar"]["adapters"]] == ["checkpoint-10"]
    changes = [call("changes", text="Hi", adapter=name)["logp"] for name in ("checkpoint-10", trained["adapter"])]
    close(*changes, 1e-5)


@pytest.mark.parametrize(
    ("base", "is_it"),
    [("org/tiny", True), ("/data/tiny/", True), ("/hub/models--org--tiny/snapshots/1", True), ("other/tiny", False)],
)
def test_a_checkpoints_base_is_known_under_a_clusters_names(base, is_it):
    assert followed.is_base(ModelSpec(id="org/tiny"), base) == is_it


def test_pasted_lines_open_as_curves():
    text = "".join(f"step:{step} - critic/score/mean:{step / 10} - actor/entropy:1.5\n" for step in (1, 2, 3))
    found = call("upload_log", text=text)
    assert (found["rollouts"], [row["reward"] for row in found["steps"]]) == (0, [0.1, 0.2, 0.3])
    assert found["metrics"]["actor/entropy"] == {"steps": [1, 2, 3], "values": [1.5] * 3}
    assert "or else" in refused("upload_log")


def test_a_report_quotes_each_failing_tools_own_error():
    def episode(result):
        asked = {"role": "assistant", "tool_calls": [{"function": {"name": "book", "arguments": "{}"}}]}
        return [asked, {"role": "tool", "content": result}, {"role": "assistant", "content": "Done"}]

    results = ["booked", *["Error: no seats"] * 3] * 4
    rows = [{"prompt": f"p{at // 4}", "completion": episode(each), "reward": at % 2} for at, each in enumerate(results)]
    text = call("log_report", log_id=opened(rows))["markdown"]
    assert "book: an error in 12 of its results, out of 16. The first:\n\n```text\nError: no seats" in text
