"""The Logs tab: its diagnosis, its curves, and what can be done with a log."""

import base64
import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from tests.helpers import Page, close, objects, uploaded
from tests.logs import as_upload, healthy_rows
from tests.ui.test_links import opened
from tests.ui.test_run_sentences import evaluation, said
from tokenglass.rl.logs import report
from tokenglass.rl.logs.comparison import differences
from tokenglass.rl.logs.diagnosis import diagnosis
from tokenglass.rl.logs.findings import Finding
from tokenglass.rl.logs.metrics import Metric
from tokenglass.rl.logs.record import of_metrics
from tokenglass.service.stored import keep_log
from tokenglass.ui.sharing import links
from tokenglass.ui.viewer import curves, smoothing


def blocks_of(page, kind):
    page.text()
    return [block for block in objects(page.drawing()) if block.get("type") == kind]


def traces(page):
    (figure,) = blocks_of(page, "figure")
    return {trace["name"]: trace for trace in figure["data"] if "name" in trace}


def words(page):
    return " ".join(block["text"] for block in blocks_of(page, "text"))


def log_of(name="run", **columns):
    metrics = {key: Metric(np.arange(1, len(values) + 1), np.array(values, float)) for key, values in columns.items()}
    return of_metrics(name, "trl", metrics)


def trainer_state(steps):
    history = [{"step": step, "reward": step / steps, "entropy": 1.0, "mine": step} for step in range(1, steps + 1)]
    return uploaded("trainer_state.json", json.dumps({"global_step": steps, "log_history": history}).encode())


def test_smoothing_is_a_triangular_mean_that_does_not_lag():
    values = np.random.default_rng(0).random(200)
    size = smoothing.window(values, "medium")
    weights = np.bartlett(size + 2)[1:-1]
    expected = np.convolve(values, weights / weights.sum(), "same")
    close(smoothing.smoothed(values, size)[size:-size], expected[size:-size], 1e-9)
    collapse = np.r_[np.linspace(1759, 1, 12), np.ones(250)]
    assert {
        smoothing.window(values, "none"),
        smoothing.window(values[:5], "strong"),
        smoothing.window(collapse, "strong"),
    } == {1}


def test_a_long_curve_is_thinned_and_keeps_its_spikes_and_its_nan():
    reward = np.random.default_rng(0).random(100_000)
    reward[[31_337, 50_001, 77_777]] = 9, np.nan, -4
    page = Page("logs", log_id=keep_log(log_of(reward=reward)))
    drawn = traces(page)
    raw = dict(zip(drawn["training (raw)"]["x"], drawn["training (raw)"]["y"], strict=True))
    assert (raw[31_338], raw[77_778], drawn["training (not finite)"]["x"]) == (9, -4, [50_002])
    assert max(len(trace["x"]) for trace in drawn.values()) <= 400
    close(drawn["training"]["y"], [0.5] * 400, 0.03)
    assert "A cross marks NaN" in words(page)
    near = traces(page.assign({"view.span": [31_300, 31_400, 0, 1], "view.smoothing": "none"}))["training"]
    assert near["x"] == list(range(31_300, 31_401))
    close(near["y"], reward[31_299:31_400], 1e-4)


@pytest.mark.parametrize("columns", [{"reward": [1]}, {"reward": [np.nan] * 500}, {"mine": [1, np.inf]}])
def test_odd_curves_are_drawn(columns):
    page = Page("logs", log_id=keep_log(log_of(**columns)), open={"checked": True, "files": True})
    assert traces(page) is not None
    assert page.assign({"view.span": [900, 950], "view.step": 3, "view.group": 9, "view.weights": {"0": 2}}).text()


def test_curves_alone_open_on_their_verdict_and_any_metric_can_be_added():
    page = Page("logs").do("upload", files=[trainer_state(30)])
    assert diagnosis(page.parsed().log(), None).verdict.sentence in words(page)
    assert [block["card"] for block in blocks_of(page, "box") if "card" in block] == ["findings", "reward"]
    assert "log_completions" in words(page)
    assert "Click a step" not in words(page)
    adding = next(block for block in blocks_of(page, "control") if block["field"] == "view.curves")
    page.assign({"view.curves": next(keys for keys, title in adding["options"] if title == "mine")})
    assert traces(page)["mine (raw)"]["y"] == list(range(1, 31))
    assert "Entropy" not in traces(page.press("Entropy ✕"))


def test_a_finding_is_marked_on_its_own_curves_at_its_steps():
    run = curves.Plotted("run", log_of(reward=[1] * 99, kl=[1] * 99, entropy=[1] * 99))
    found = [Finding("kl_spike", "", "", np.zeros(0), 40, 44, ("kl", "grad_norm"))]
    layout = curves.stack([run], ["entropy", "kl"], curves.Look(findings=found), None).layout
    assert {(shape["x0"], shape["x1"], shape["yref"]) for shape in layout["shapes"]} == {(39.5, 44.5, "y3 domain")}
    assert layout["annotations"][-1]["text"] == "<b>1</b>"


def test_four_runs_are_drawn_together_and_travel_in_a_link():
    logs = [log_of(f"run {at}", reward=np.arange(12) * at) for at in range(4)]
    first, *others = map(keep_log, logs)
    fields = ("view.overlay_id", "view.second_overlay_id", "view.third_overlay_id")
    page = Page("logs", log_id=first).assign(dict(zip(fields, others, strict=True)))
    assert differences(logs) in words(page)
    assert [traces(page)[f"run {at}: training"]["y"][-1] for at in range(4)] == [0, 11, 22, 33]
    assert traces(opened(links.write("logs", page.parsed())[0])) == traces(page)


def test_pasted_lines_open_and_stay_out_of_links():
    text = "\n".join(f"step:{step} - critic/score/mean:{step / 10} - actor/entropy:0.5" for step in range(1, 5))
    assert "paste some lines" in Page("logs").act("paste").notice.lower()
    page = Page("logs", pasted=text)
    assert not links.read(links.write("logs", page.parsed())[0]).state.pasted
    assert traces(page.press("Paste console output").press("Read these lines"))["training"]["y"] == [0.1, 0.2, 0.3, 0.4]


def test_columns_are_changed_and_the_curves_stay_joined():
    rows = [row | {"Grade": 7.0, "answer": "x"} for row in healthy_rows()]
    page = Page("logs").do("upload", files=[*as_upload(rows), trainer_state(12)])
    assert "reward from “reward”" in page.text()
    page.assign({"columns.reward": "Grade"}).do("run").assign({"columns.answer": ""}).do("run")
    log = page.parsed().log()
    assert (set(log.total), set(log.answers), "entropy" in log.metrics) == ({7.0}, {""}, True)
    assert "reward from “Grade”" in page.assign({"open.columns": True}).text()
    assert len(page.state["seen"]) == 1
    assert "must hold numbers" in page.assign({"columns.reward": "answer"}).act("run").notice
    assert page.parsed().log() is log


def test_a_rescored_log_lists_what_changed():
    scored = {"gains": [("a", 0), ("b", 0)], "loses": [("b", 1), ("b", 0)], "stays": [("a", 1), ("b", 0)]}
    rows = [{"prompt": key, "completion": text, "reward": score} for key in scored for text, score in scored[key]]
    page = Page("logs", reward=[{"rule": "regex", "pattern": "a"}], open={"rescore": True})
    before = page.do("upload", files=as_upload(healthy_rows())).state["log_id"]
    assert page.press("Rescore").state["view"]["overlay_id"] == before
    page.do("upload", files=as_upload(rows))
    assert "2 of 6 rewards changed" in words(page.press("Rescore"))
    assert page.state["view"]["overlay_id"] is None  # one step has no curve, and the earlier overlay is gone
    for label, prompts in {"gained": ["gains"], "lost": ["loses"], "whose rewards": ["gains", "loses"]}.items():
        table = next(block for block in blocks_of(page.press(label), "table") if block["name"] == "Groups")
        assert [cells[1]["label"].strip("“”") for cells in table["rows"]] == prompts
    assert "reward 1, was 0" in page.text()


def test_the_report_is_copied_or_saved():
    page = Page("logs").do("upload", files=as_upload(healthy_rows()))
    expected = report.markdown(page.parsed().log())
    assert page.press("Copy as Markdown").state["report"] == expected
    assert base64.b64decode(page.press("Download the report").file["base64"]).decode() == expected


def test_an_agent_is_read_turn_by_turn_and_its_errors_are_found():
    def episode(result):
        call = {"id": "1", "function": {"name": "search", "arguments": "{}"}}
        asked = {"role": "assistant", "content": "", "tool_calls": [call]}
        return [
            asked,
            {"role": "tool", "tool_call_id": "1", "content": result},
            {"role": "assistant", "content": "Done"},
        ]

    results = {"fine": ["Lima", "Lima"], "broken": ["Error: timeout", "Lima"]}
    rows = [{"prompt": key, "completion": episode(each), "reward": 1} for key in results for each in results[key]]
    page = Page("logs").do("upload", files=as_upload(rows))
    assert "Tools were called in 4 of 4 rollouts, and gave an error in 1." in words(page)
    page.assign(blocks_of(page, "table")[0]["rows"][0][-1]["assign"])
    assert "2 turns · 1 call · 1 error Turn 1 search({}) ✕ Error from search Error: timeout Turn 2 Done" in words(page)
    assert "1 to 1 of 1" in words(page)


def test_logged_tokens_colour_a_reply():
    rows = [{"prompt": "a", "completion": "Hi there", "reward": at} for at in range(2)]
    log = Page("logs").do("upload", files=as_upload(rows)).parsed().log()
    cell = json.dumps({"pieces": ["Hi", " there"], "logprobs": [None, -2.0], "entropies": [1.0, 8.0]})
    page = Page("logs", log_id=keep_log(replace(log, tokens=pd.Series([cell, ""], dtype="str"))))
    for colour, shades in {"logprobs": [[0, -50]], "entropies": [[25, 100]], "none": []}.items():
        assert [strip["shades"] for strip in blocks_of(page.assign({"view.colour": colour}), "strip")] == shades


def test_a_reward_that_came_back_is_not_said_to_have_stayed():
    found = [evaluation(step, [reward] * 9) for step, reward in enumerate([0.4, 0.5, 0.4])]
    assert "the reward began and ended at 0.40" in said(found)
    assert "the true uncertainty is wider" in said([evaluation(0, [0.0, 1.0]), evaluation(1, [1.0, 1.0])])
