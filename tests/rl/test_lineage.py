"""An adapter remembers its stages and its prompts, and its work outlives the process."""

import base64
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.harness.server import SMOL
from tests.helpers import SAMPLES, call, refused, uploaded
from tests.rl.test_sets import RUN
from tokenglass.rl.logs.record import Log
from tokenglass.rl.logs.run_file import RunFile
from tokenglass.rl.problems.sets import Item, ProblemSet
from tokenglass.rl.problems.tasks import problems_of
from tokenglass.runtime.adapters import snapshots
from tokenglass.runtime.adapters.adapter import Adapter
from tokenglass.runtime.adapters.lineage import Lineage
from tokenglass.runtime.base.config import RECORDED_ADAPTER
from tokenglass.runtime.serving.disk import Codec, Disk
from tokenglass.runtime.serving.store import Store, size_of
from tokenglass.service.lookup import get_adapter, stored_adapter
from tokenglass.service.services import services
from tokenglass.service.stored import get_log, get_set
from tokenglass.ui.server.work import CODECS
from tokenglass.ui.sharing.forgetting import forget


def set_of(count):
    return call("import_set", problems=[{"prompt": f"Say {n}", "answer": "e"} for n in range(count)])["set_id"]


def trained_prompts(result):
    groups = call("log_groups", log_id=result["log_id"], limit=500)["groups"]
    return {group["prompt"][-1]["content"] for group in groups}


def held_prompts(set_id, result):
    return {get_set(set_id).items[at].question for at in result["held_out"]}


@pytest.fixture
def disk(tmp_path, monkeypatch):
    monkeypatch.setattr(services.store, "disk", Disk(tmp_path, 1e9, CODECS))
    return tmp_path


@given(
    st.lists(st.sampled_from("abcdefgh"), min_size=1, max_size=20),
    st.sets(st.sampled_from("ABCDEFGH")),
    st.floats(0, 0.9),
    st.integers(0, 99),
)
def test_what_was_trained_on_is_never_held_out(prompts, seen, share, seed):
    lineage = Lineage(trained_on=[Item(f" {prompt} ").key for prompt in seen])
    trained_on, held_out = ProblemSet("", tuple(map(Item, prompts))).split(share, seed, lineage)
    assert sorted(trained_on + held_out) == list(range(len(prompts)))
    assert not {prompts[at].upper() for at in held_out} & seen


def test_another_seed_more_problems_a_download_and_a_stack_hold_out_nothing_that_was_seen():
    first_set, larger = set_of(8), set_of(12)
    first = call("train_set", **RUN, set_id=first_set, steps=3)
    second = call("train_set", **RUN, set_id=larger, steps=1, seed=7, adapter=first["adapter"])
    assert held_prompts(first_set, first) < held_prompts(larger, second)
    assert not held_prompts(larger, second) & trained_prompts(second)

    archive = base64.b64decode(call("export_adapter", adapter=second["adapter"])["zip_base64"])
    assert b"Say 1" not in archive
    again = call("upload_adapter", files=[uploaded("adapter.zip", archive)])["adapter"]
    assert stored_adapter(again).lineage == stored_adapter(second["adapter"]).lineage
    stacked = [{"id": again, "scale": 0.5}, {"id": first["adapter"]}]
    third = call("train_set", **RUN, set_id=larger, steps=1, seed=3, held_out=0.9, adapters=stacked)
    assert held_prompts(larger, third) == {f"Say {n}" for n in range(12)} - trained_prompts(second)


def test_one_prompt_and_one_update_are_remembered_too():
    asked = {"prefix": "Say 3", "answer": "e", "max_new_tokens": 2}
    update = call("update", group_id=call("rollouts", **asked, group_size=2)["group_id"], rewards=[0, 1])
    trained = call("train", **asked | {"prefix": "Say 5"}, steps=1, adapter=update["adapter"])
    assert set(stored_adapter(trained["adapter"]).lineage.trained_on) == {Item("Say 3").key, Item("Say 5").key}


def test_an_adapter_from_elsewhere_has_no_known_history_and_the_recorded_one_has():
    files = [uploaded(path.name, path.read_bytes()) for path in (SAMPLES / "adapter-v1").iterdir()]
    result = call("train_set", **RUN, set_id=set_of(8), steps=1, adapter=call("upload_adapter", files=files)["adapter"])
    assert not get_log(result["log_id"]).run.is_history_known
    lineage, sums = get_adapter(services.catalogue.model(SMOL), RECORDED_ADAPTER).lineage, problems_of("sums")
    assert (lineage.is_complete, lineage.stages[0].steps) == (True, 15)
    assert sums.split(0.25, 1, lineage) == sums.split(0.25, 42)


def test_each_stage_keeps_its_own_settings_and_rewards():
    run = RUN | {"set_id": set_of(8)}
    first = call("train_set", **run, steps=2, objective="dapo")
    other = {"objective": "cispo", "rank": 2, "reward": [{"rule": "regex", "pattern": "[a-m]", "weight": 3}]}
    second = call("train_set", **run | other, steps=1, adapter=first["adapter"])
    saved = get_log(second["log_id"]).run
    assert [(stage.first_step, stage.method, stage.recipe["rank"]) for stage in saved.stages] == [
        (1, "DAPO", 8),
        (3, "CISPO", 8),
    ]
    rewards = [step["reward"] for step in call("log", log_id=second["log_id"])["steps"]]
    assert rewards == pytest.approx([step["reward"] for step in first["history"] + second["history"]])
    assert [found.step for found in saved.comparable_evaluations] == [2, 3]
    assert RunFile.model_validate_json(saved.model_dump_json()) == saved


def test_problems_that_the_reward_cannot_score_are_left_out():
    problems = [{"prompt": f"Say {n}", "answer": "word" if n % 3 == 0 else n} for n in range(12)]
    set_id = call("import_set", problems=problems)["set_id"]
    result = call("train_set", **RUN | {"reward": [{"rule": "number"}]}, set_id=set_id, steps=4)
    assert trained_prompts(result) | held_prompts(set_id, result) == {f"Say {n}" for n in range(12) if n % 3}
    assert result["evaluations"][-1]["scored"] == len(result["held_out"])
    call("train_set", **RUN | {"reward": [{"rule": "number"}, {"rule": "ended"}]}, set_id=set_id, steps=5)


def test_a_run_that_outgrows_the_store_stops_with_its_steps(monkeypatch):
    short = call("train_set", **RUN, set_id=set_of(8), steps=3)
    size = size_of(stored_adapter(short["adapter"])) + size_of(get_log(short["log_id"]))
    monkeypatch.setattr(services, "store", Store(2 * size / 1e6, 3600))
    result = call("train_set", **RUN, set_id=set_of(8), steps=30)
    assert (result["finish_reason"], 0 < len(result["history"]) < 30) == ("room", True)
    assert len(get_log(result["log_id"]).steps) == len(stored_adapter(result["adapter"]).history)


@pytest.mark.parametrize("algorithm", ["grpo", "ppo"])
def test_a_run_goes_on_from_disk_as_if_it_had_never_stopped(disk, algorithm):
    run = RUN | {"algorithm": algorithm}
    whole = call("train_set", **run, set_id=set_of(8), steps=4)
    first = call("train_set", **run, set_id=set_of(8), steps=2)
    services.store._entries.clear()
    rest = call("train_set", **run, set_id=set_of(8), steps=2, adapter=first["adapter"])
    assert first["history"] + rest["history"] == whole["history"]
    assert rest["evaluations"] == whole["evaluations"]
    ours, theirs = (stored_adapter(result["adapter"]) for result in (whole, rest))
    assert all(np.array_equal(ours.lora[path].b, theirs.lora[path].b) for path in ours.lora)
    assert ours.lineage == theirs.lineage


def test_a_stored_result_opens_only_by_its_id_and_can_be_forgotten(disk):
    result = call("train_set", **RUN, set_id=set_of(8), steps=1)
    services.store._entries.clear()
    names = [path.name for path in disk.iterdir()]
    assert (len(names), result["adapter"] in "".join(names)) == (2, False)
    for name in (*names, *(name.partition(".")[0] for name in names)):
        assert "unknown" in refused("export_adapter", adapter=name)
    forget({"shelf": {"a": {"id": result["adapter"]}}, "states": {"gone": {}}})
    assert (list(disk.iterdir()), services.store.find(result["log_id"], Log)) == ([], None)


def test_a_write_that_fails_or_a_damaged_file_loses_nothing_else(tmp_path, monkeypatch, caplog):
    disk = Disk(tmp_path, 25, {str: Codec(".txt", str.encode, json.loads)})
    (tmp_path / "notes.txt").write_text("the owner's own, and larger than the limit")
    for key in "abc":
        disk.write(key, f'"{key * 8}"')
    assert [disk.read(key, str) for key in "abc"] == [None, "b" * 8, "c" * 8]
    monkeypatch.setattr("os.fsync", lambda _: (_ for _ in ()).throw(OSError("No space left")))
    disk.write("c", '"x"')
    assert (disk.read("c", str), "No space left" in caplog.text) == ("c" * 8, True)
    monkeypatch.undo()
    disk.write("d", '"')
    assert (disk.read("d", str), (tmp_path / "notes.txt").exists()) == (None, True)


def test_the_samples_of_the_work_folder_and_of_a_staged_run_open():
    adapter = snapshots.read((SAMPLES / "work-v1" / "adapter.safetensors").read_bytes())
    assert isinstance(adapter, Adapter)
    assert ([stage.method for stage in adapter.lineage.stages], len(adapter.history)) == (["GRPO", "DAPO"], 2)
    opened = {
        kind.__name__: codec.read((SAMPLES / "work-v1" / codec.suffix[1:]).read_bytes())
        for kind, codec in CODECS.items()
    }
    assert opened["Log"].steps.tolist() == [1, 2]
    assert opened["Table"].texts("answer").tolist() == ["2"]
    assert opened["Media"].frames[0].shape == (2, 3, 3)
    run = call("upload_log", files=[uploaded("run.json", (SAMPLES / "run-v2.json").read_bytes())])
    assert [stage.first_step for stage in get_log(run["log_id"]).run.stages] == [1, 2]
