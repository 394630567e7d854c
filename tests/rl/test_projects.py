"""An exported project under real TRL: its rewards, its gradient and its log."""

import base64
import io
import runpy
import sys
import zipfile
from types import SimpleNamespace

import pandas as pd
import pytest
import torch
import transformers as tf
import trl

from tests.helpers import call, close, refused, uploaded
from tokenglass.rl.algorithms import base
from tokenglass.service.lookup import stored_adapter
from tokenglass.service.stored import get_group

PROBLEMS = [{"prompt": "Hi" + " there" * count, "answer": "e"} for count in (0, 1, 3)]
RUN = {
    "reward": [
        {"rule": "regex", "pattern": "[a-f]"},
        {"rule": "contains", "weight": 0.25},
        {"rule": "regex", "pattern": "[A-Z]", "weight": -2, "name": "capital"},
    ],
    "check": [{"rule": "ended"}],
    "prompts_per_step": 3,
    "group_size": 4,
    "max_new_tokens": 6,
    "held_out": 0,
    "temperature": 0.9,
}


def all_of(paths):
    return [uploaded(path.name, path.read_bytes()) for path in paths]


def unpack(folder, **fields):
    archive = call("export_project", set_id=call("import_set", problems=PROBLEMS)["set_id"], **RUN | fields)
    zipfile.ZipFile(io.BytesIO(base64.b64decode(archive["zip_base64"]))).extractall(folder)


@pytest.fixture
def run_project(tmp_path, monkeypatch):
    """Runs train.py, from a LoRA that is not zero, and notes what TRL sampled and its first gradient."""
    seen = SimpleNamespace(samples=[], gradient={})

    class Noting(tf.TrainerCallback):
        def on_pre_optimizer_step(self, *_, model, **__):
            gradient = {name: weight.grad.clone() for name, weight in model.named_parameters() if weight.requires_grad}
            seen.gradient = seen.gradient or gradient

    class Trainer(trl.GRPOTrainer):
        def train(self):
            for name, weight in self.model.named_parameters():
                if "lora_B" in name:
                    torch.nn.init.normal_(weight, std=0.02)
            self.model.save_pretrained(tmp_path / "start")
            self.add_callback(Noting())
            return super().train()

        def _calculate_rewards(self, inputs, prompts, completions, completion_ids_list):
            seen.samples += zip((prompt[-1]["content"] for prompt in prompts), completion_ids_list, strict=True)
            return super()._calculate_rewards(inputs, prompts, completions, completion_ids_list)

    def run(**fields):
        unpack(tmp_path, **fields)
        monkeypatch.setattr(trl, "GRPOTrainer", Trainer)
        monkeypatch.syspath_prepend(tmp_path)
        runpy.run_path(str(tmp_path / "train.py"), run_name="__main__")
        return seen

    yield run
    for name in [name for name in sys.modules if name.split(".")[0] in ("reward", "rewards")]:
        del sys.modules[name]


@pytest.mark.parametrize(
    "settings",
    [
        {"objective": "grpo"},
        {"objective": "dapo", "kl": False},
        {"objective": "dr_grpo", "normalize": False},
        {"objective": "gspo"},
        {"objective": "cispo", "kl_estimator": "k3_weighted"},
    ],
    ids=lambda settings: settings["objective"],
)
def test_a_step_on_several_groups_has_trls_gradient(settings, run_project, tmp_path, monkeypatch):
    seen = run_project(steps=1, **settings)
    start = call("upload_adapter", files=all_of((tmp_path / "start").glob("adapter_*")))["adapter"]
    groups = {}
    for problem in PROBLEMS:
        rows = [{"token_ids": ids} for prompt, ids in seen.samples if prompt == problem["prompt"]]
        imported = call(
            "import_group", prefix=problem["prompt"], rollouts=rows, adapter=start, temperature=0.9, max_new_tokens=6
        )
        groups[problem["prompt"]] = get_group(imported["group_id"])

    def as_trl_sampled(_, sources, *__):
        yield from ()
        return [groups[source.problem.turns[-1].content] for source in sources]

    monkeypatch.setattr(base, "draw_groups", as_trl_sampled)
    ours = call(
        "train_set", set_id=call("import_set", problems=PROBLEMS)["set_id"], adapter=start, steps=1, **RUN, **settings
    )
    adapter = stored_adapter(ours["adapter"])
    names = [f"base_model.model.{path}.lora_{side}.default.weight" for path in adapter.lora for side in "AB"]
    assert sorted(names) == sorted(seen.gradient)
    largest = max(gradient.abs().max().item() for gradient in seen.gradient.values())
    assert largest > 1e-4
    for at, name in enumerate(names):  # after one step, Adam's first moment is a tenth of the gradient
        close(10 * adapter.training.moments[at]["exp_avg"], seen.gradient[name], 1e-3 * largest)


def test_the_log_that_trl_writes_opens_with_our_rewards(run_project, tmp_path):
    run_project(steps=2)
    paths = sorted((tmp_path / "output" / "completions").glob("*.parquet"))
    written = pd.concat(map(pd.read_parquet, paths))
    log = call("upload_log", files=all_of(paths))
    assert (log["format"], log["rollouts"], log["groups"], log["parts"]) == (
        "trl",
        24,
        6,
        ["regex", "contains", "capital"],
    )
    assert "advantage_mismatch" in [finding["kind"] for finding in log["findings"]]

    weighed = {"log_id": log["log_id"], "weights": {"contains": 0.25, "capital": -2}}
    assert "advantage_mismatch" not in [finding["kind"] for finding in call("log", **weighed)["findings"]]
    groups = call("log_groups", **weighed)["groups"]
    rollouts = [rollout for group in groups for rollout in group["rollouts"]]
    close([rollout["advantage"] for rollout in rollouts], written["advantage"], 1e-4)
    ours = call("score", replies=[rollout["text"] for rollout in rollouts], answer="e", reward=RUN["reward"])
    close([rollout["reward"] for rollout in rollouts], ours["totals"], 1e-6)
    assert {group["prompt"][-1]["content"] for group in groups} == {problem["prompt"] for problem in PROBLEMS}
    assert call("upload_adapter", files=all_of((tmp_path / "output" / "adapter").glob("adapter_*")))["adapter"]


def test_a_visitors_text_is_never_in_a_projects_code(tmp_path):
    odd = 'quoted" $(boom)'
    for library in ("trl", "verl"):
        unpack(
            tmp_path / library, library=library, system=odd, reward=[{"rule": "regex", "pattern": "boom", "name": odd}]
        )
        code = [path.read_text() for path in (tmp_path / library).rglob("*") if path.suffix in (".py", ".sh")]
        assert "boom" not in "".join(code)
    first = pd.read_parquet(tmp_path / "verl" / "data" / "train.parquet").iloc[0]
    assert (first["prompt"][0]["content"], first["reward_model"]["ground_truth"]) == (odd, "e")
    assert "choose verl" in refused("export_project", set_id=call("import_set", task="sums")["set_id"], algorithm="ppo")
