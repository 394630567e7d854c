"""A project's rewards against the app's, what it holds of the owner's functions, and what it cannot do."""

import ast
import io
import json
import runpy
import shlex
import subprocess
import sys
import zipfile

import pandas as pd
import pytest

from tests.harness.server import ROOT
from tests.helpers import Page, call, objects, refused
from tokenglass.rl.algorithms import ALGORITHMS
from tokenglass.rl.export import projects
from tokenglass.rl.group import as_reply
from tokenglass.rl.problems.sets import Item, ProblemSet
from tokenglass.rl.requests import TrainSetRequest
from tokenglass.rl.rewards import parts
from tokenglass.rl.rewards.parts import Part
from tokenglass.rl.rewards.rules import RULES
from tokenglass.runtime.base import functions
from tokenglass.service.services import services

PROBLEMS = ProblemSet(
    "mixed",
    (
        Item("Which floats?\nA. cork\nB. lead", "A", choices=("cork", "lead"), columns='{"image": 1, "nums": "x"}'),
        Item("An even digit?", "2", other_answers=("4",), columns=json.dumps({"nums": [3, 4], "big": 10**25})),
        Item("No answer"),
    ),
)
REPLIES = ["A", "cork", " 4", "\\boxed{4}", "<answer>2</answer>", "<think>4</think> B", "<think>2", "a a a a a a", ""]
EVERY_RULE = [
    Part(rule=name, pattern="think|cork", limit=2, with_reasoning=with_reasoning)
    for name, rule in RULES.items()
    if rule.score
    for with_reasoning in (False, True)
]
MINE = Part(rule="python", function="mine")
DIGEST = """import zlib
async def mine(trainer_state, log_extra, log_metric, completion_ids, **given):
    rows = [{name: column[at] for name, column in given.items()} for at in range(len(completion_ids))]
    texts = [repr(sorted((name, value) for name, value in row.items() if value is not None)) for row in rows]
    return [zlib.crc32(text.encode()) % 1000 if row["answer"] else float("nan") for text, row in zip(texts, rows)]
"""


@pytest.fixture
def own(tmp_path, monkeypatch):
    def offer(source, shared=True):
        (tmp_path / "own.py").write_text(source)
        monkeypatch.setattr(sys, "path", list(sys.path))
        loaded = functions.load("reward function", [f"{tmp_path}/own.py:mine"])
        monkeypatch.setitem(services.config.loaded_rewards, "mine", loaded["mine"])
        monkeypatch.setattr(services.config, "share_source", shared)

    return offer


@pytest.fixture
def export(tmp_path, monkeypatch):
    def write(library, reward, model="llama", objective="grpo", **fields):
        request = TrainSetRequest(**{"set_id": "x", "held_out": 0, "max_new_tokens": 24} | fields)
        settings = ALGORITHMS["grpo"].settings_type(objective=objective).model_copy(update={"reward": reward})
        archive = projects.project(services.catalogue.model(model), PROBLEMS, request, settings, library)
        zipfile.ZipFile(io.BytesIO(archive)).extractall(tmp_path / library)
        monkeypatch.syspath_prepend(tmp_path / library)
        return tmp_path / library, request

    yield write
    for name in [name for name in sys.modules if name.split(".")[0] in ("reward", "rewards")]:
        del sys.modules[name]


def in_the_app(reward, request):
    """Each problem's index with each reply's ids, and every part's scores of them."""
    model = services.catalogue.model("llama")
    encoded = [[*model.vocabulary.encode(text, add_special_tokens=False), min(model.end_ids)] for text in REPLIES]
    asked = [(index, ids) for index in range(len(PROBLEMS.items)) for ids in encoded]
    replies = [as_reply(model, PROBLEMS.problem(index, model, request), ids, 24) for index, ids in asked]
    return asked, parts.score_each(reward, replies)


def options_in(folder):
    command = (folder / "run.sh").read_text().partition("main_ppo")[2]
    return dict(word.split("=", 1) for word in shlex.split(command) if "=" in word)


@pytest.mark.parametrize(
    "fields", [{"system": "Be brief."}, {"mode": "raw"}, {"thinking": True}, {"assistant_prefix": "So"}], ids=str
)
def test_trl_gets_the_apps_score_from_every_rule_and_from_the_owners_function(fields, export, own):
    own(DIGEST)
    folder, request = export("trl", [*EVERY_RULE, MINE], **fields)
    train = runpy.run_path(str(folder / "train.py"))
    asked, ours = in_the_app([*EVERY_RULE, MINE], request)
    data = train["problems"](at_least=1)
    batch = {name: [data[index][name] for index, _ in asked] for name in data.column_names}
    batch |= {"prompts": batch.pop("prompt"), "completion_ids": [ids for _, ids in asked]} | train["NO_TRAINER"]
    assert [function(**batch) for function in train["reward_functions"]()] == ours
    assert len(train["problems"](at_least=32)) == 33


def test_verl_gets_the_apps_scores_and_no_part_takes_the_totals_place(export, own):
    own(DIGEST)
    reward = [*EVERY_RULE, MINE.model_copy(update={"name": "score", "weight": 0.5})]
    folder, request = export("verl", reward, system="Be brief.")
    compute_score = runpy.run_path(str(folder / "reward.py"))["compute_score"]
    rows = pd.read_parquet(folder / "data" / "train.parquet").to_dict("records")
    asked, ours = in_the_app(reward, request)
    for (index, _), text, scores in zip(asked, REPLIES * 3, zip(*ours, strict=True), strict=True):
        truth = rows[index]["reward_model"]["ground_truth"]
        found = compute_score("tokenglass", text, truth, rows[index]["extra_info"])
        assert [found[f"reward_{name}"] for name in parts.names_of(reward)] == [score or 0 for score in scores]
        assert found["score"] == pytest.approx(parts.total(reward, scores))


def test_verls_command_takes_every_step_on_the_layers_that_we_train(export):
    folder, _ = export("verl", [Part(rule="exact")], "gemma4", "dr_grpo", steps=15, prompts_per_step=4)
    options = options_in(folder)
    rows = pd.read_parquet(folder / "data" / "train.parquet")
    assert rows["reward_model"].str["ground_truth"].value_counts().to_dict() == {"A": 16, "2": 16}
    assert len(rows) // (8 * 4) * int(options["trainer.total_epochs"]) >= 15
    assert options["actor_rollout_ref.actor.loss_scale_factor"] == "24"
    targets = options["actor_rollout_ref.model.target_modules"].strip("[]").split(",")
    assert targets == services.catalogue.model("gemma4").anatomy.training_targets()
    assert (folder / "requirements.txt").read_text().split() == ["verl[vllm,fsdp]==0.9.1", "google-re2"]
    for path in folder.rglob("*.py"):
        ast.parse(path.read_text(), feature_version=(3, 10))
        assert "import tokenglass" not in path.read_text()
        assert "from tokenglass" not in path.read_text()


@pytest.mark.parametrize(("model", "has_processor"), [("llama", False), ("qwen3_5", True), ("gemma4", True)])
def test_a_model_with_a_processor_requires_what_that_imports(model, has_processor, export):
    folder, _ = export("trl", [Part(rule="exact")], model)
    assert ({"torchvision", "pillow"} <= set((folder / "requirements.txt").read_text().split())) == has_processor


def test_no_part_takes_the_place_of_another_column_in_trls_log(export):
    reward = [Part(rule="exact", name=name) for name in ("prompt", "check_ended", "kept")]
    folder, _ = export("trl", reward, check=[Part(rule="ended")])
    names = [function.__name__ for function in runpy.run_path(str(folder / "train.py"))["reward_functions"]()]
    assert names == ["reward_prompt", "reward_check_ended", "kept", "check_ended"]


def texts_of(page):
    return json.dumps(page.drawing(), ensure_ascii=False)


@pytest.mark.parametrize(("library", "command"), [("trl", "train.py"), ("verl", "reward.py")])
@pytest.mark.parametrize("has_file", [True, False])
def test_without_its_source_a_function_stops_the_project_at_once(library, command, has_file, export, own, monkeypatch):
    own("def mine(completions): return ['a secret']", shared=not has_file)
    if not has_file:
        unfiled = functions.OwnersFunction("reward function", "mine", len)
        monkeypatch.setitem(services.config.loaded_rewards, "mine", unfiled)
    folder, _ = export(library, [Part(rule="exact")], check=[MINE])
    assert not any(b"a secret" in path.read_bytes() for path in folder.rglob("*") if path.is_file())
    done = subprocess.run([sys.executable, command], cwd=folder, capture_output=True, text=True, check=False)
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert "Replace functions/mine.py with a file that defines mine(prompts, completions" in done.stderr
    why = "does not share its source" if has_file else "has no file"
    assert why in (folder / "README.md").read_text()
    assert why in texts_of(Page("train", check=[MINE.model_dump()], open={"export": True}))


def test_a_shared_function_brings_its_requirements_and_not_the_files_beside_it(export, own, tmp_path):
    (tmp_path / "my_keys.py").write_text("KEY = 'a secret'")
    own("import re, yaml, re2\ndef mine(completions):\n    from my_keys import KEY")
    folder, _ = export("verl", [MINE])
    assert [path.name for path in (folder / "functions").iterdir()] == ["mine.py"]
    assert (folder / "requirements.txt").read_text().split()[1:] == ["google-re2", "PyYAML"]
    assert "imports my_keys, which the project lacks" in (folder / "README.md").read_text()

    own((ROOT / "examples" / "countdown.py").read_text() + "mine = countdown")
    assert "Before you start" not in (export("trl", [MINE])[0] / "README.md").read_text()
    assert "lacks" not in texts_of(Page("train", reward=[MINE.model_dump()], open={"export": True}))


@pytest.mark.parametrize(
    ("form", "disabled", "reason"),
    [
        ({}, [False, False], "A zip with"),
        ({"algorithm": "ppo"}, [True, False], "The TRL project cannot train with PPO. For that, choose verl."),
        ({"mode": "raw"}, [False, True], "cannot train on raw text or with a prefix. For that, choose TRL."),
        ({"algorithm": "ppo", "assistant_prefix": "So"}, [True, True], 'or with a prefix."'),
        ({"algorithm": "other"}, [True, True], "No trainer has a counterpart"),
    ],
)
def test_an_export_that_a_library_cannot_do_is_disabled_with_its_reason(form, disabled, reason, monkeypatch):
    monkeypatch.setitem(ALGORITHMS, "other", ALGORITHMS["grpo"])
    page = Page("train", open={"export": True}).assign({f"form.{name}": value for name, value in form.items()})
    buttons = [block for block in objects(page.drawing()) if block.get("action") == "project_file"]
    assert [bool(button.get("disabled")) for button in buttons] == disabled
    assert texts_of(page).count(reason) == 1
    for button in buttons:
        if button.get("disabled"):
            assert refused("export_project", set_id=call("import_set", task="sums")["set_id"], **form, **button["args"])
