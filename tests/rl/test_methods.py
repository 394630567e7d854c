"""SFT, DPO and distillation, against TRL's trainers."""

import base64
import io
import json
import math
import runpy
import sys
import zipfile

import peft
import pytest
import safetensors.torch
import torch
import transformers
import trl
from datasets import Dataset

from tests.helpers import Page, call, close, objects, refused
from tokenglass.rl.learner import Learner
from tokenglass.rl.logs.run_file import Evaluation
from tokenglass.runtime.adapters import files, snapshots
from tokenglass.service.lookup import keep_adapter, stored_adapter
from tokenglass.service.services import services
from tokenglass.service.stored import get_log
from tokenglass.ui.viewer import methods_card

ROWS = [
    {"prompt": "Say a", "answer": "a", "demonstration": "a cat", "chosen": "a", "rejected": "not that"},
    {"prompt": "Now say b, please", "answer": "b", "demonstration": "b", "chosen": "the b", "rejected": "c"},
]
LETTERS = [{"rule": "regex", "pattern": "[a-m]"}]
SMALL = {"prompts_per_step": 2, "max_new_tokens": 3, "held_out": 0, "learning_rate": 0.01}


@pytest.fixture
def teacher(folders, offer, tmp_path):
    model = transformers.AutoModelForCausalLM.from_pretrained(folders["llama"])
    torch.manual_seed(1)
    for weight in model.parameters():
        weight.data += 0.1 * torch.randn_like(weight)
    model.save_pretrained(tmp_path / "teacher")
    transformers.AutoTokenizer.from_pretrained(folders["llama"]).save_pretrained(tmp_path / "teacher")
    offer("teacher", tmp_path / "teacher")
    return tmp_path / "teacher"


def own_settings(algorithm):
    return {"algorithm": algorithm} | ({"teacher": {"model": "teacher"}} if algorithm == "distill" else {})


def train(algorithm, rows=ROWS, **fields):
    return call(
        "train_set", set_id=call("import_set", problems=rows)["set_id"], **SMALL | own_settings(algorithm) | fields
    )


def in_peft(adapter_id, folder, tmp_path):
    adapter = stored_adapter(adapter_id)
    zipfile.ZipFile(io.BytesIO(files.write(adapter, services.catalogue.model(adapter.model)))).extractall(
        tmp_path / "lora"
    )
    return peft.PeftModel.from_pretrained(
        transformers.AutoModelForCausalLM.from_pretrained(folder), tmp_path / "lora", is_trainable=True
    )


@pytest.mark.parametrize("algorithm", ["sft", "dpo", "distill"])
def test_the_loss_and_its_gradient_are_trls(algorithm, folders, teacher, tmp_path, monkeypatch):
    start = train(algorithm, steps=2, mode="raw")["adapter"]
    seen = {}
    clip = Learner.clip

    def noting(learner, gradient):
        names = (f"{path}.lora_{side}" for path in learner.factors for side in "AB")
        seen.update(zip(names, (each.clone() for each in gradient), strict=True))
        clip(learner, gradient)

    monkeypatch.setattr(Learner, "clip", noting)
    scored = []
    monkeypatch.setattr(
        "tokenglass.rl.training.loop.example", lambda collected, *_: scored.append(collected.completions)
    )
    (step,) = train(algorithm, steps=1, mode="raw", adapter=start)["history"]

    model = in_peft(start, folders["llama"], tmp_path)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folders["llama"])
    options = {
        "output_dir": str(tmp_path),
        "bf16": False,
        "use_cpu": True,
        "report_to": "none",
        "gradient_checkpointing": False,
    }
    (ours,) = scored
    prompts = [list(ours.prompts[at].ids) for at in ours.prompt_of]
    if algorithm == "sft":
        assert sorted(tokenizer.decode(ids) for ids in ours.ids) == [
            row["demonstration"] + tokenizer.eos_token for row in ROWS
        ]
        rows = [
            {"input_ids": [*prompt, *ids], "completion_mask": [0] * len(prompt) + [1] * len(ids)}
            for prompt, ids in zip(prompts, ours.ids, strict=True)
        ]
        config = trl.SFTConfig(**options, completion_only_loss=True)
        trainer = trl.SFTTrainer(model, config, train_dataset=Dataset.from_list(rows), processing_class=tokenizer)
        inputs = trainer.data_collator(list(trainer.train_dataset))
    elif algorithm == "dpo":
        reference = transformers.AutoModelForCausalLM.from_pretrained(folders["llama"])
        rows = Dataset.from_list(ROWS).select_columns(["prompt", "chosen", "rejected"])
        trainer = trl.DPOTrainer(
            model, reference, trl.DPOConfig(**options), train_dataset=rows, processing_class=tokenizer
        )
        pairs = zip(prompts[::2], ours.ids[::2], ours.ids[1::2], strict=True)
        inputs = trainer.data_collator(
            [
                {"prompt_ids": prompt, "chosen_ids": list(chosen), "rejected_ids": list(rejected)}
                for prompt, chosen, rejected in pairs
            ]
        )
    else:
        config = trl.DistillationConfig(**options, beta=1.0)
        rows = Dataset.from_list(ROWS).select_columns(["prompt"])
        trainer = trl.DistillationTrainer(model, str(teacher), config, train_dataset=rows, processing_class=tokenizer)
        left = tokenizer.pad({"input_ids": prompts}, padding_side="left", return_tensors="pt")
        right = tokenizer.pad({"input_ids": list(map(list, ours.ids))}, padding_side="right", return_tensors="pt")
        inputs = {"prompt_ids": left.input_ids, "prompt_mask": left.attention_mask}
        inputs |= {"completion_ids": right.input_ids, "completion_mask": right.attention_mask}
    loss = trainer.compute_loss(trainer.model, inputs)
    loss.backward()
    assert step["loss"] == pytest.approx(loss.item(), rel=1e-3)
    theirs = dict(model.named_parameters())
    largest = max(each.abs().max() for each in seen.values())
    for name, gradient in seen.items():
        close(gradient / largest, theirs[f"base_model.model.{name}.default.weight"].grad / largest, 1e-3)


@pytest.mark.parametrize("algorithm", ["sft", "dpo", "distill"])
def test_it_learns_and_goes_on_from_the_work_folder_as_if_it_had_never_stopped(algorithm, teacher):
    whole = train(algorithm, steps=4)
    first = train(algorithm, steps=2)
    restored = keep_adapter(snapshots.read(snapshots.write(stored_adapter(first["adapter"]))))
    losses = [step["loss"] for step in whole["history"]]
    assert [
        step["loss"] for step in first["history"] + train(algorithm, steps=2, adapter=restored)["history"]
    ] == losses
    assert algorithm == "distill" or losses[-1] < losses[0]
    page = Page("train", log_id=whole["log_id"]).assign({"view.step": 2, "view.token": 0})
    assert "pushes each token, at step 2" in page.text()
    assert "Its push is" in page.text()


def test_each_stage_of_dpo_begins_at_ln_2_and_a_run_keeps_its_stages():
    taught = train("sft", steps=2)
    paired = train("dpo", steps=2, adapter=taught["adapter"])
    assert paired["history"][0]["loss"] == pytest.approx(math.log(2), abs=1e-6)
    rewarded = train("grpo", steps=1, adapter=paired["adapter"], reward=LETTERS)
    run = get_log(rewarded["log_id"]).run
    assert [(stage.method, stage.first_step) for stage in run.stages] == [("SFT", 1), ("DPO", 3), ("GRPO", 5)]
    assert run.steps[4].kl == pytest.approx(0, abs=1e-9)  # from what DPO made, and not from the base model
    later = train("grpo", steps=1, adapter=rewarded["adapter"], reward=LETTERS, seed=5)
    references = (stored_adapter(later["adapter"]).training.reference, stored_adapter(paired["adapter"]).lora)
    assert all((references[0][path].b == factors.b).all() for path, factors in references[1].items())
    chosen, rejected = run.steps[2].example.replies
    assert min(chosen.push) > 0 > max(rejected.push)
    assert "Steps 3 to 4: DPO" in Page("train", log_id=rewarded["log_id"]).text()


def test_a_tools_turn_in_a_demonstration_is_masked():
    turns = [("assistant", "ask"), ("tool", "told"), ("assistant", "done")]
    rows = [{"prompt": "Hi", "demonstration": [{"role": role, "content": text} for role, text in turns]}]
    (reply,) = get_log(train("sft", rows, steps=1)["log_id"]).run.steps[0].example.replies
    own = "".join(label for label, trained in zip(reply.labels, reply.trained, strict=True) if trained)
    assert own == "ask<|im_end|>done<|im_end|>"
    assert [push > 0 for push in reply.push] == reply.trained


def test_pairs_can_come_from_the_reward_and_demonstrations_from_the_answers():
    bare = [{"prompt": row["prompt"], "answer": row["answer"]} for row in ROWS]
    sampled = train("dpo", bare, steps=1, pairs="sampled", reward=LETTERS, group_size=16, max_new_tokens=1)
    assert sampled["history"][0]["loss"] == pytest.approx(math.log(2), abs=1e-6)
    level = train("dpo", bare, steps=1, pairs="sampled", reward=[{"rule": "regex", "pattern": "^"}])
    assert not any(factors.b.any() for factors in stored_adapter(level["adapter"]).lora.values())
    assert {sample["text"] for sample in train("sft", bare, steps=1, on_answers=True)["history"][0]["samples"]} == {
        "a",
        "b",
    }


def test_what_a_method_lacks_is_said_before_anything_runs():
    set_id = call("import_set", problems=[{"prompt": "Hi", "answer": "a"}])["set_id"]
    for fields, cause in [
        ({"algorithm": "sft"}, "needs demonstrations"),
        ({"algorithm": "dpo"}, "needs pairs"),
        ({"algorithm": "distill"}, "needs a teacher"),
        ({"algorithm": "distill", "teacher": {}}, "the student itself"),
        ({"algorithm": "distill", "teacher": {"model": "openai-community/gpt2"}}, "another tokenizer"),
    ]:
        assert cause in refused("train_set", set_id=set_id, **fields)
    assert "/train_set" in refused("train", prefix="Hi", answer="a", algorithm="sft")
    page = Page("train").do("choose_own", kind="lines").assign({"source.lines": "Hi | a"})
    assert "Teach the bare answers" in page.do("choose_method", algorithm="sft").act("run").notice


def test_an_evaluation_measures_drift_and_forgetting_even_without_a_reward():
    rows = [{"prompt": f"Say {number}", "demonstration": "a cat"} for number in range(4)]
    run = train("sft", rows, steps=2, held_out=0.25, samples=1, reward=[{"rule": "number"}])
    before, after = run["evaluations"]
    assert (before["kl"], before["forgetting"], after["scored"]) == (0, 0, 0)
    assert after["kl"] > 0 != after["forgetting"]


def evaluated(reward, low, high, scored=20, series="a"):
    return [Evaluation(step=5, reward=reward, low=low, high=high, pass_at=[], rows=[], scored=scored, series=series)]


@pytest.mark.parametrize(
    ("other", "expected"),
    [
        (evaluated(0.2, 0.1, 0.3), "“ours” lies above the other"),
        (evaluated(0.6, 0.45, 0.7), "no winner"),
        (evaluated(0.8, 0.7, 0.9), "no winner"),
        (evaluated(0.2, 0.1, 0.3, series="b"), "cannot be compared"),
        (evaluated(1, 1, 1, scored=3), "So few problems"),
    ],
)
def test_a_winner_is_named_only_where_the_intervals_name_one(other, expected):
    assert expected in methods_card.sentence({"ours": evaluated(0.8, 0.7, 0.9), "other": other})


def test_the_page_trains_by_each_method_and_compares_them(teacher):
    page = Page("train").do("choose_task", task="capitals")
    page.assign({"form.steps": 1, "form.evaluated": 1, "form.samples": 1, "form.max_new_tokens": 2})
    page.do("choose_method", algorithm="sft").do("run")
    first = page.state["log_id"]
    assert page.press("Distillation").press("teacher").do("run").state["form"]["group_size"] == 2
    assert "The runs compared" in page.assign({"view.overlay_id": first}).text()
    (card,) = (block for block in objects(page.drawing()) if block.get("card") == "methods" and "children" in block)
    (figure,) = (block for block in objects(card) if block.get("type") == "figure")
    drawn = {
        (trace["xaxis"], trace["yaxis"]): trace for trace in figure["data"] if trace.get("name") == "Capitals, SFT"
    }
    found = page.parsed().named(first).run.evaluations
    assert drawn["x2", "y"]["x"] == drawn["x2", "y2"]["x"] == [each.kl for each in found]
    assert drawn["x", "y2"]["y"] == [each.forgetting for each in found]
    assert page.do("choose_method", algorithm="grpo").state["form"]["group_size"] == 6


@pytest.mark.parametrize("algorithm", ["sft", "dpo", "distill"])
def test_its_project_trains_in_trl(algorithm, teacher, tmp_path, monkeypatch):
    set_id = call("import_set", problems=ROWS)["set_id"]
    project = call("export_project", set_id=set_id, steps=1, **SMALL | own_settings(algorithm))
    folder = tmp_path / "project"
    zipfile.ZipFile(io.BytesIO(base64.b64decode(project["zip_base64"]))).extractall(folder)
    monkeypatch.syspath_prepend(folder)
    try:
        runpy.run_path(str(folder / "train.py"), run_name="__main__")
    finally:
        for name in [name for name in sys.modules if name.partition(".")[0] in ("reward", "rewards")]:
            del sys.modules[name]
    weights = safetensors.torch.load_file(folder / "output/adapter/adapter_model.safetensors")
    assert all(values.any() for values in weights.values())
    assert json.loads((folder / "settings.json").read_text())[algorithm]["learning_rate"] == 0.01
