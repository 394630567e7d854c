"""Whatever comes in, the answer is a right one or a message that names the cause."""

import contextlib
import copy
import csv
import io
import json

import httpx
import pytest
import safetensors.torch
from gradio_client.exceptions import AppError
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.families.causes import PAIRS
from tests.helpers import SAMPLES, Page, call, over_the_wire, refused, uploaded
from tests.logs import as_upload, healthy_rows
from tests.runtime.test_adapters import pair
from tests.runtime.test_media import encoded, shape, video
from tokenglass.rl import requests as rl_requests
from tokenglass.rl.settings import GrpoSettings, PpoSettings
from tokenglass.runtime.base.config import read_config
from tokenglass.runtime.base.errors import Refusal
from tokenglass.runtime.requests import Decoding
from tokenglass.service.services import services
from tokenglass.ui import opening
from tokenglass.ui.api import ENDPOINTS
from tokenglass.ui.framework.fields import facts_of
from tokenglass.ui.server.uploads import Upload
from tokenglass.ui.sharing import saved_views
from tokenglass.ui.tabs.registry import TABS

ODD = st.sampled_from(
    [
        None,
        True,
        -1,
        0,
        1,
        2,
        10**30,
        0.5,
        1e-300,
        1e308,
        float("nan"),
        float("inf"),
        "",
        " ",
        "mean",
        "raw",
        "ppo",
        "\ud800",
        "\0",
        "<s>",
        [],
        {},
        [[0, 0]],
        [None],
        [""],
        [10**9],
    ]
)
JUNK = st.recursive(
    ODD | st.text(max_size=5),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from(["id", "text", "path", "model", "0"]), inner, max_size=2)
    ),
    max_leaves=4,
)
ROWS = [{"reward": 1.0, "logp": [-0.5, -1.5], "text": "é 鱻"}, {"reward": 0.0, "logp": [-2.0], "text": "=1+1"}]
LINES = "\n".join(json.dumps(row, ensure_ascii=False) for row in ROWS)


UPLOADS = {
    "upload_group": lambda: {"file": uploaded("group.jsonl", LINES.encode())},
    "upload_set": lambda: {"file": uploaded("set.csv", b"prompt,answer\nHi,1\nHo,2\n")},
    "upload_log": lambda: {"files": as_upload(healthy_rows(steps=2))},
    "upload_image": lambda: {"file": uploaded("a.png", encoded(shape(size=(20, 20))))},
    "upload_video": lambda: {"file": uploaded("a.mp4", video(3))},
    "upload_adapter": lambda: {"files": [uploaded("a.safetensors", safetensors.torch.save(pair()))], "alpha": 1},
}


def valid(name):
    prompt, sampled = {"text": "Hi"}, {"prefix": "Hi", "answer": "a", "group_size": 2, "max_new_tokens": 2}
    run, group = {"run_id": call("analyze", **prompt)["run_id"]}, {"group_id": call("rollouts", **sampled)["group_id"]}
    requests = {
        **dict.fromkeys(["prepare", "analyze", "trace"], prompt),
        **dict.fromkeys(["attention_layers", "heads", "inspect", "continue"], run),
        **dict.fromkeys(["grpo_preview", "ppo_preview", "update", "export_group"], group),
        "chat": prompt | {"max_new_tokens": 2},
        "attention": run | {"layer": 0},
        "append_preview": run | prompt,
        "embed": {"texts": ["Hi"]},
        "rollouts": sampled,
        "train": sampled | {"steps": 1},
        "import_group": {"rollouts": ROWS},
        "export_config": sampled,
        "score": {"replies": ["a"], "answer": "a"},
        "patch": {"pairs": PAIRS[:1]},
        "attribute": {"pairs": PAIRS[:1]},
        "find_circuit": {"pairs": PAIRS[:1], "edges": 2},
        "patch_edges": {"pairs": PAIRS[:1], "edges": [{"source": "embed", "reader": "m0"}]},
        "circuit": {"pairs": PAIRS[:1], "cells": [{"site": "head", "layer": 0, "index": 1}], "max_new_tokens": 1},
        "steering_vector": {"positive": ["Yes"], "negative": ["No"], "layer": 1},
        "find_steering": {"positive": ["Yes"], "negative": ["No"], "max_new_tokens": 4},
        "import_set": {"problems": [{"prompt": "Hi"}]},
    }
    if name in UPLOADS:
        return UPLOADS[name]()
    if name in ("train_set", "evaluate", "export_project"):
        on_a_set = {"set_id": call("upload_set", **valid("upload_set"))["set_id"], "max_new_tokens": 2, "samples": 1}
        return on_a_set | ({} if name == "evaluate" else {"steps": 1, "group_size": 2, "prompts_per_step": 1})
    if name in ("log", "log_groups", "open_log_group", "log_report", "rescore"):
        log = {"log_id": call("upload_log", **valid("upload_log"))["log_id"]}
        more = {"open_log_group": {"index": 0}, "rescore": {"reward": [{"rule": "regex", "pattern": "a"}]}}
        return log | more.get(name, {})
    if name in ("changes", "switch_off", "changes_on_set", "hand_over"):
        adapted = {"adapter": call("steering_vector", **requests["steering_vector"])["vector"], "max_new_tokens": 2}
        on_a_set = {"set_id": call("upload_set", **valid("upload_set"))["set_id"], "reward": [{"rule": "exact"}]}
        return adapted | {"changes": prompt, "switch_off": prompt | {"layers": [1]}}.get(name, on_a_set)
    if name == "export_adapter":
        return {"adapter": call("update", **group)["adapter"]}
    return requests.get(name, {})


def fields(name):
    kinds = (
        [ENDPOINTS[name].schema]
        if ENDPOINTS[name].schema
        else [rl_requests.TrainRequest, rl_requests.GrpoPreviewRequest, PpoSettings]
    )
    return [*sorted({field for kind in kinds for field in kind.model_fields}), "unknown"]


@contextlib.contextmanager
def answer_or_message():
    try:
        yield
    except Refusal as refusal:
        assert refusal.message.encode()
        assert not any(sign in refusal.message for sign in ("Unexpected", "Traceback", "site-packages", "pytest-of"))


@pytest.fixture
def good(name):
    """A valid request, made once for all of a test's generated cases."""
    return valid(name)


@pytest.mark.parametrize("name", ENDPOINTS)
@given(data=st.data())
def test_every_endpoint(name, good, data):
    changes = data.draw(st.dictionaries(st.sampled_from(fields(name)), ODD | JUNK, min_size=1, max_size=2))
    with answer_or_message():
        call(name, **good | changes)


@pytest.mark.parametrize("name", ENDPOINTS)
def test_the_requests_that_are_damaged_above_succeed_as_they_are(name, good):
    assert call(name, **good)


@pytest.mark.parametrize(
    ("name", "schema", "answered"),
    [
        ("chat", Decoding, "tokens"),
        ("grpo_preview", GrpoSettings, "push"),
        ("ppo_preview", PpoSettings, "push"),
        ("rollouts", rl_requests.Question, "group_id"),
    ],
)
@settings(max_examples=25)
@given(data=st.data())
def test_any_number_within_its_range_is_taken(name, schema, answered, good, data):
    numbers = {}
    for field in schema.model_fields:
        facts = facts_of(schema, field)
        low = facts.find("gt") + 0.01 if facts.find("gt") is not None else facts.find("ge")
        if facts.kind in (int, float):
            numbers[field] = (st.integers if facts.kind is int else st.floats)(low, facts.highest)
    assert call(name, **good | data.draw(st.fixed_dictionaries({}, optional=numbers)))[answered]


@pytest.fixture
def used_state(tab):
    """The tab after a run, with its folds open."""
    page = Page(tab)
    if tab == "chat":
        page.state["draft"] = "Hi"
    if tab in ("train", "logs"):
        page.state["log_id"] = "@guess"
        if tab == "train":
            page.state["form"] |= {"steps": 1, "max_new_tokens": 2, "evaluated": 1, "prompts_per_step": 1}
    elif tab == "changes":
        page.state["bar"]["adapters"] = [{"id": valid("changes")["adapter"]}]
        page.state["form"] |= {"lines": "Hi | a", "max_new_tokens": 2, "samples": 1}
        page.do("run")
    elif tab == "causes":
        page.state["form"] |= PAIRS[0] | {"right": "", "wrong": ""}
        page.state["steer"] |= {"positive": "Yes", "negative": "No"}
        page.state["circuit"] = [{"site": "head", "layer": 0, "index": 1}]
        page.do("run").do("sweep")
    elif tab not in ("bar", "start"):
        page.state["form"] |= {"prefix" if tab.endswith("po") else "text": "Hi", "max_new_tokens": 2}
        page.state |= {"optimiser": {"steps": 1}} if tab.endswith("po") else {}
        page.do("run")
    page.state["open"] = dict.fromkeys(
        ["heads", "pair", "grid", "sampling", "objective", "tokens", "export", "models", "reward", "weights"], True
    )
    return page.state


@pytest.mark.parametrize("tab", [*TABS, "bar"])
@settings(max_examples=80)
@given(data=st.data())
def test_the_pages_own_events(tab, used_state, data):
    page = Page(tab, **copy.deepcopy(used_state))
    holder = data.draw(
        st.sampled_from([page.state, *(value for value in page.state.values() if isinstance(value, dict) and value)])
    )
    holder[data.draw(st.sampled_from(sorted(holder)))] = data.draw(ODD | JUNK)
    args = data.draw(
        st.just({})
        | st.dictionaries(
            st.sampled_from(["turn", "token_id", "layer", "head", "index", "files", "x", "y"]), ODD, max_size=2
        )
    )
    page.act(data.draw(st.sampled_from([*sorted(set(page.tab.actions) - {"example"}), "unknown"])), **args)
    assert page.drawing()["view"]
    kept = {"tab": "chat", "states": {tab: page.state}}
    assert over_the_wire(opening.boot({"query": "", "kept": kept}))["states"]


def damaged(content):
    edits = st.lists(
        st.tuples(
            st.integers(0, len(content)),
            st.integers(0, 8),
            st.binary(max_size=3) | st.sampled_from([b"0", b"-", b'"', b"null", b"["]),
        ),
        min_size=1,
        max_size=3,
    )

    def apply(changes):
        result = content
        for at, length, new in changes:
            result = result[:at] + new + result[at + length :]
        return result

    return edits.map(apply) | st.binary(max_size=40)


READERS = {
    "group": (LINES.encode(), lambda file: call("upload_group", file=file)),
    "adapter": (safetensors.torch.save(pair()), lambda file: call("upload_adapter", files=[file], alpha=1)),
    "image": (encoded(shape(size=(20, 20))), lambda file: call("upload_image", file=file)),
    "video": (video(3), lambda file: call("upload_video", file=file)),
    "config": ((SAMPLES / "config-v1.toml").read_bytes(), lambda file: read_config(Upload(**file).file())),
    "view": ((SAMPLES / "view-v1.json").read_bytes(), lambda file: saved_views.read(Upload(**file).file())),
}


@pytest.mark.parametrize("kind", READERS)
@settings(max_examples=150)
@given(data=st.data())
def test_every_file_reader(kind, data):
    content, read = READERS[kind]
    with answer_or_message():
        read(uploaded("file", data.draw(damaged(content))))


@pytest.mark.parametrize("kind", READERS)
def test_the_files_that_are_damaged_above_open_as_they_are(kind):
    content, read = READERS[kind]
    assert read(uploaded("file", content))


@pytest.mark.parametrize("query", json.loads((SAMPLES / "links-v1.json").read_text()).values())
@given(data=st.data())
def test_a_damaged_link_still_opens_a_page(query, data):
    first = over_the_wire(opening.boot({"query": data.draw(damaged(query.encode())).decode(errors="ignore")}))
    assert Page(first["tab"], **first["states"][first["tab"]]).drawing()["view"]


@pytest.mark.parametrize(
    ("name", "asked", "words"),
    [
        ("chat", {"text": "Hi", "temprature": 1}, ["temprature", "unknown"]),
        ("chat", {"text": "Hi", "temperature": "1"}, ["temperature"]),
        ("chat", {"text": "Hi", "top_p": float("nan")}, ["top_p", "finite"]),
        ("chat", {"text": "Hi", "max_new_tokens": True}, ["max_new_tokens"]),
        ("chat", {"text": "Hi", "max_new_tokens": 2049}, ["max_new_tokens", "2,049", "2,048"]),
        ("chat", {"messages": [{"role": "user", "content": "x"}] * 201}, ["messages", "201", "200"]),
        (
            "chat",
            {"messages": [{"role": "user", "content": "x" * 50_001}]},
            ["messages[0].content", "50,001", "50,000"],
        ),
        ("analyze", {"mode": "raw", "text": "x" * 100_001}, ["text", "100,001", "100,000"]),
        ("analyze", {"mode": "raw", "text": "x" * 600}, ["601", "512"]),
        ("analyze", {"text": "Hi", "max_new_tokens": 129}, ["129", "128"]),
        ("analyze", {"text": "Hi", "assistant_prefix": "x" * 5001}, ["assistant_prefix", "5,000"]),
        ("rollouts", {"prefix": "x" * 20_001}, ["prefix", "20,000"]),
        ("rollouts", {"prefix": "Hi", "group_size": 17}, ["group_size", "17", "16"]),
        ("rollouts", {"prefix": "Hi", "group_size": 1}, ["group_size", "2"]),
        ("rollouts", {"prefix": "Hi", "temperature": 0.05}, ["temperature", "0.1"]),
        ("rollouts", {"prefix": "Hi", "seed": 2**32}, ["seed", "4294967295"]),
        ("import_group", {"rollouts": [ROWS[0], {"reward": 0, "logp": [0.1]}]}, ["rollouts[1].logp[0]"]),
        (
            "import_group",
            {"rollouts": [ROWS[0], {"reward": 0, "logp": [-1], "old_logp": [-1, -1]}]},
            ["rollouts[1]", "old_logp has 2"],
        ),
        ("import_group", {"rollouts": [ROWS[0], {"logp": [-1]}]}, ["rollouts[1].reward", "missing"]),
        ("import_group", {"rollouts": [ROWS[0], {"reward": 1}]}, ["rollouts[1].logp", "missing"]),
    ],
)
def test_a_refusal_names_the_field_the_limit_and_the_size(name, asked, words):
    before = services.store.bytes_used
    message = refused(name, **asked)
    assert all(word in message for word in words), message
    assert services.store.bytes_used <= before


@pytest.mark.parametrize(
    "content",
    [
        LINES.encode(),
        ("\n\n" + LINES.replace("\n", "\r\n \r\n") + "\r\n").encode("utf-8-sig"),
        LINES.encode("utf-16"),
        LINES.encode("utf-16-be"),
        LINES.replace("1.0", '"1.0"').replace("-0.5", '"-0.5"').encode(),
        json.dumps(ROWS).encode(),
        json.dumps({"rollouts": ROWS}, indent=2).replace("\n", "\r\n").encode("utf-8-sig"),
    ],
)
def test_a_rollout_file_reads_the_same_however_it_was_saved(content):
    group = call("upload_group", file=uploaded("group.jsonl", content))
    assert group["rollouts"] == call("import_group", rollouts=ROWS)["rollouts"]
    assert call("grpo_preview", group_id=group["group_id"])["rewards"] == [1, 0]


def test_a_bad_line_is_named():
    assert refused("upload_group", file=uploaded("a", f'{LINES}\n\n{{"logp": [1]}}'.encode())).startswith(
        "Line 4: logp[0]"
    )


def test_an_export_imports_whole_and_its_cells_stay_text():
    group = call(
        "import_group",
        prefix="Hi",
        answer="007",
        rollouts=[{"text": "=1+1"}, {"text": "007", "ended": True}, {"text": '@a,"\n-'}],
    )
    exported = call("export_group", group_id=group["group_id"], algorithm="ppo")
    again = call("upload_group", file=uploaded("group.json", json.dumps(exported["group"]).encode()))
    for name in ("rewards", "advantage", "push", "value"):
        assert (
            call("ppo_preview", group_id=again["group_id"])[name]
            == call("ppo_preview", group_id=group["group_id"])[name]
        )
    cells = [row["token"] for row in csv.DictReader(io.StringIO(exported["csv"]))]
    assert all(cell.startswith('"') for cell in cells)
    assert "".join(map(json.loads, cells)) == '=1+1007<|im_end|>@a,"\n-'


def test_over_the_wire(server):
    with pytest.raises(AppError, match="head: 9 is out of range"):
        server.call("attention", run_id=server.call("analyze", text="Hi")["run_id"], layer=0, head=9)
    with pytest.raises(AppError, match="one JSON object"):
        server.client.predict([1], api_name="/update")
    huge = httpx.post(f"{server.url}gradio_api/queue/join", content=bytes(33_000_000))
    assert (huge.status_code, huge.json()["detail"]) == (413, "The request is 33.0 MB; the limit is 32 MB.")
