"""What `wrap`'s calls return: their cards and their tables."""

import base64
import copy
import io
import json
import pickle
import re
import subprocess
import sys
from xml.etree import ElementTree

import numpy as np
import pytest
import torch
import transformers
from bs4 import BeautifulSoup
from PIL import Image

import tokenglass
from tests.harness.server import ROOT
from tests.logs import healthy_rows, lines
from tokenglass.service import gpu
from tokenglass.ui.framework import blocks, figures, plots
from tokenglass.ui.python import still

MARKUP = "<img src=x onerror=alert(1)> $a$"
TAGS = {"div", "span", "code", "br", "img", "table", "tr", "th", "td", "details", "summary"}
PAIRS = [{"clean": "a b", "corrupt": "c b", "right": "d", "wrong": "e"}]
REWARD = [{"rule": "python", "function": "letters"}]
# Words that each card must have, beyond what an outline of the reply would.
SAYS = {
    "chat": "less likely",
    "analyze": "of its attention",
    "attention": "layer 1, head 0",
    "attention_layers": "looks in one layer",
    "heads": "gives to the token just before",
    "inspect": "Logit lens",
    "trace": "The loss is how surprised",
    "embed": "Embeddings",
    "attribute": "add up to the logit difference",
    "patch": "Where does the information travel?",
    "circuit": "unpatched",
    "rollouts": "less likely",
    "grpo_preview": "Objective",
    "ppo_preview": "Objective",
    "update": "moved against their push",
    "train": "Samples of step 2",
    "train_set": "Curves",
    "evaluate": "95% interval",
    "changes": "Jensen-Shannon",
    "changes_on_set": MARKUP,
    "hand_over": "When sampling on",
    "upload_log": "Diagnosis",
    "rescore": "Diagnosis",
    "read_log": "Diagnosis",
    "switch_off": "With the adapter off in layer 0, the reply is",
    "status": "default_model",
    "prepare": MARKUP,
    "import_set": MARKUP,
    "log_groups": "to_pandas('groups')",
}


@pytest.fixture(scope="module")
def made(folders, tmp_path_factory):
    """Results that are not drawn yet, of a model that has since been ruined, and of a Glass that is closed."""
    model = transformers.AutoModelForCausalLM.from_pretrained(folders["llama"])
    path = tmp_path_factory.mktemp("log") / "log.jsonl"
    path.write_bytes(lines(healthy_rows()))
    results = {"read_log": tokenglass.read_log(path)}
    is_open = True

    def letters(completions, **_):
        assert is_open
        return [sum(map(ord, str(each))) % 7 / 6 for each in completions]

    def call(name, **fields):
        results[name] = getattr(glass, name)(**fields)
        return results[name]

    with tokenglass.wrap(
        model, transformers.AutoTokenizer.from_pretrained(folders["llama"]), rewards=[letters]
    ) as glass:
        short = {"max_new_tokens": 3}
        call("status")
        call("prepare", text=MARKUP)
        call("chat", text="Hi", **short)
        run_id = call("analyze", text=MARKUP, mode="raw")["run_id"]
        call("attention", run_id=run_id, layer=1, head=0, start=1, stop=4)
        call("attention_layers", run_id=run_id)
        call("heads", run_id=run_id)
        call("inspect", run_id=run_id)
        call("trace", text="Hello", mode="raw", backward=True)
        call("embed", texts=["a", MARKUP])
        call("attribute", pairs=PAIRS)
        call("patch", pairs=PAIRS, site="residual")
        call("circuit", pairs=PAIRS, cells=[{"site": "head", "layer": 0, "index": 0}])
        group = {"group_id": call("rollouts", prefix="Hi", **short)["group_id"], "reward": REWARD}
        call("grpo_preview", **group)
        call("ppo_preview", **group)
        call("update", **group)
        adapter = call("train", prefix="Hi", reward=REWARD, steps=2, learning_rate=0.01, **short)["adapter"]
        problems = [{"prompt": prompt, "answer": "1"} for prompt in (MARKUP, "a", "b", "c")]
        on_set = {"set_id": call("import_set", problems=problems)["set_id"], "reward": REWARD, **short}
        call("train_set", steps=1, **on_set)
        call("evaluate", samples=2, **on_set)
        call("changes", text="Hi", adapter=adapter, **short)
        call("switch_off", text="Hi", adapter=adapter, layers=[0], **short)
        call("changes_on_set", adapter=adapter, **on_set)
        call("hand_over", adapter=adapter, samples=2, **on_set)
        log_id = call("upload_log", files=[path])["log_id"]
        call("rescore", log_id=log_id, reward=REWARD)
        call("log_groups", log_id=log_id)
        early = glass.analyze(text=MARKUP, mode="raw")._repr_html_()
        with torch.no_grad():
            for weight in model.parameters():
                weight.zero_()
        glass.status()
    is_open = False
    return results, early


def svg_of(image):
    return ElementTree.fromstring(base64.b64decode(image["src"].removeprefix("data:image/svg+xml;base64,")))


@pytest.mark.parametrize("name", SAYS)
def test_a_card_is_still_html_and_needs_no_model(made, name):
    result = made[0][name]
    html = result._repr_html_()
    page = BeautifulSoup(html, "html.parser")
    assert SAYS[name] in page.get_text()
    assert "click" not in page.get_text().lower()
    assert {tag.name for tag in page()} <= TAGS
    assert {key for tag in page() for key in tag.attrs} <= {"style", "class", "src", "alt"}
    assert all(len(list(svg_of(image).iter())) > 10 for image in page("img"))
    assert len(html) < 100_000
    assert len(repr(result)) < 200
    assert result.to_pandas().shape[1]


def test_a_card_shows_the_numbers_of_its_call(made):
    results, early = made
    assert results["analyze"]._repr_html_() == early
    found = results["attribute"]
    rows = BeautifulSoup(found._repr_html_(), "html.parser")("tr")
    assert [cell.text for cell in rows[2]("td")] == [f"{layer[1]:z.2f}" for layer in found["heads"]]


def test_a_result_is_its_reply_in_json_a_pickle_and_a_copy(made):
    result = made[0]["attribute"]
    html = result._repr_html_()
    assert json.loads(json.dumps(result)) == result
    for twin in (pickle.loads(pickle.dumps(result)), copy.copy(result), copy.deepcopy(result)):
        assert (type(twin), twin, twin._repr_html_()) == (tokenglass.Result, result, html)
    undrawn = tokenglass.Result.drawn_by("score", {"totals": [0.25]}, lambda: pytest.fail("It was drawn"))
    assert "0.25" in pickle.loads(pickle.dumps(undrawn))._repr_html_()


def test_taking_hold_of_a_record_runs_no_second_job(folders, monkeypatch):
    jobs = []
    run = gpu.run

    def counted(job, *arguments, **options):
        jobs.append(type(job).__name__)
        return (yield from run(job, *arguments, **options))

    with tokenglass.wrap(folders["llama"]) as glass:
        vector = glass.steering_vector(positive=["a"], negative=["b"], layer=1)["vector"]
        monkeypatch.setattr(gpu, "run", counted)
        glass.trace(text="Hi")._repr_html_()
        glass.changes(text="Hi", steer=[{"id": vector}], max_new_tokens=2)._repr_html_()
    assert jobs == ["TraceJob", "OnBothSides"]


def test_tables_convert_to_pandas(made):
    results, _ = made
    heads = results["attribute"].to_pandas()
    assert (heads.index.name, heads.columns.name) == ("layer", "head")
    assert heads.to_numpy().tolist() == results["attribute"]["heads"]
    assert results["patch"].to_pandas().columns.name == "position"
    assert results["circuit"].to_pandas("before.heads").loc[1, 0] == results["circuit"]["before"]["heads"][1][0]
    assert results["changes"].to_pandas()["js"].tolist() == results["changes"]["js"]
    tokens = results["grpo_preview"].to_pandas()
    assert tokens[tokens.rollout == 1].push.tolist() == results["grpo_preview"]["push"][1]
    assert results["train"].to_pandas().step.tolist() == [1, 2]
    with pytest.raises(tokenglass.Refusal, match="tables are: tokens, heads, mlp"):
        results["attribute"].to_pandas("head")
    with pytest.raises(tokenglass.Refusal, match="no table"):
        tokenglass.Result(count=1).to_pandas()


def test_reading_a_log_loads_neither_torch_nor_gradio(tmp_path):
    (tmp_path / "log.jsonl").write_bytes(lines(healthy_rows()))
    code = (
        "import sys, tokenglass as t; t.read_log(sys.argv[1]).to_pandas(); print({'torch', 'gradio'} & {*sys.modules})"
    )
    assert subprocess.check_output([sys.executable, "-c", code, tmp_path], cwd=ROOT, text=True) == "set()\n"


@pytest.mark.parametrize(("y", "top_row"), [({}, [0, 51]), ({"range": [1.5, -0.5]}, [255, 0])])
def test_a_heatmap_runs_along_its_axis(y, top_row):
    figure = figures.figure("map", [figures.heatmap(np.array([[1, 0], [0, 0.2]]), "")], {}, y, about=None)
    source = ElementTree.fromstring(plots.svg(figure)).find(".//{*}image").get("href")
    pixels = np.array(Image.open(io.BytesIO(base64.b64decode(source.partition(",")[2]))))
    assert pixels[0, :, 3].tolist() == top_row


def test_a_line_meets_its_ticks_and_breaks_at_a_gap():
    line = figures.line(range(4), [0, 1, float("nan"), 2])
    drawing = ElementTree.fromstring(plots.svg(figures.figure("line", [line], {}, {"dtick": 1}, about=None)))
    points = re.findall(r"([ML])[\d.]+ ([\d.]+)", drawing.find(".//{*}path").get("d"))
    ticks = [tick.get("y1") for tick in drawing.findall(".//{*}line[@x2='100%']")]
    assert points == list(zip("MLM", ticks, strict=True))


def test_a_share_that_stays_at_zero_has_no_negative_tick():
    y = {"rangemode": "tozero", "tickformat": ".0%"}
    figure = figures.figure("share", [figures.line([1, 2], [0, 0])], {}, y, about=None)
    assert ">0%<" in plots.svg(figure)
    assert ">-" not in plots.svg(figure)


def test_only_the_pages_own_invitations_are_left_out():
    captions = ["It is 3. Click a cell to select it.", "“Stop. Click a link.” is the prompt."]
    assert list(BeautifulSoup(still.html(map(blocks.caption, captions)), "html.parser").strings) == [
        "It is 3.",
        captions[1],
    ]
