"""Logs of curves, in each form in which trainers and trackers write them."""

import contextlib
import gzip
import io
import json
import pickle
import random
import tarfile

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors.numpy import save
from torch.utils.tensorboard import SummaryWriter
from transformers import Trainer, TrainingArguments

from tests.logs import healthy_rows, lines, zipped
from tokenglass.rl.logs import following
from tokenglass.rl.logs.files import Found, in_folder, is_likely_a_log
from tokenglass.rl.logs.formats import FORMATS
from tokenglass.rl.logs.metrics import known_among, parts_among, trainer_of
from tokenglass.rl.logs.reading import read_files, read_text
from tokenglass.rl.logs.rollouts import NeedsColumns
from tokenglass.rl.logs.series import series
from tokenglass.runtime.base.errors import Refusal
from tokenglass.runtime.base.tasks import finish

STEPS = [2, 4, 6, 8]
REWARDS = [0.125, 0.25, 0.5, 0.75]
ROWS = [{"loss": -0.5, "reward": reward, "epoch": 0.5, "step": at} for at, reward in zip(STEPS, REWARDS, strict=True)]
EXPECTED = dict(zip(STEPS, REWARDS, strict=True))
WANDB = [
    {
        "_step": 3 * at,
        "_runtime": 1.5,
        "train/global_step": row["step"],
        "train/reward": row["reward"],
        "train/epoch": 1,
    }
    for at, row in enumerate(ROWS)
]


@pytest.fixture
def opened(tmp_path):
    def read(files, **fields):
        for number, content in enumerate(files.values()):
            (tmp_path / str(number)).write_bytes(content if isinstance(content, bytes) else content.encode())
        return finish(read_files([Found(name, tmp_path / str(at)) for at, name in enumerate(files)], fields))

    return read


def state(rows):
    return json.dumps({"global_step": 8, "log_history": rows, "max_steps": 8}, indent=2).encode()


def each(pattern):
    return "".join(pattern.replace("STEP", str(at)).replace("REWARD", str(value)) for at, value in EXPECTED.items())


def points(log, name="reward"):
    metric = log.metrics[known_among(log.metrics).get(name, name)]
    return dict(zip(metric.steps.tolist(), metric.values.tolist(), strict=True))


def tarred(files, mode="w:gz"):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode=mode) as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


def pasted(text):
    return finish(read_text(text))


FORMS = {
    "the Trainer's state": ("trainer_state.json", state(ROWS), "trl"),
    "a state on one line": ("a.json", json.dumps({"log_history": ROWS}), "trl"),
    "its history alone": ("a.json", json.dumps(ROWS, indent=1), "trl"),
    "UTF-16": ("trainer_state.json", state(ROWS).decode().encode("utf-16"), "trl"),
    "wandb's lines": ("wandb-history.jsonl", lines(WANDB), "trl"),
    "wandb's CSV": ("history.csv", pd.DataFrame(WANDB).to_csv(), "trl"),
    "wandb's parquet": ("0.parquet", pd.DataFrame(WANDB).to_parquet(), "trl"),
    "a spreadsheet's CSV": ("a.csv", pd.DataFrame(WANDB).to_csv(sep=";", decimal=",", lineterminator="\r\n"), "trl"),
    "a CSV under a title": ("a.csv", "My run\n\nstep,reward\n" + each("STEP,REWARD\n"), "table"),
    "a chart": (
        "wandb_export.csv",
        '"train/global_step","a - b - _step","a - b - train/reward","a - b - train/reward__MIN"\n'
        + each('"STEP","1","REWARD","0"\n'),
        "table",
    ),
    "trackio": ("a.csv", "run,step,timestamp,reward\n" + each("one,STEP,2026-01-01T10:00:00,REWARD\n"), "table"),
    "a row for each number": ("a.csv", "step,tag,value\n" + each("STEP,reward,REWARD\nSTEP,kl,1\n"), "table"),
    "TensorBoard's download": (
        "run-.-tag-train_reward.csv",
        "Wall time,Step,Value\n" + each("9,STEP,REWARD\n"),
        "table",
    ),
    "verl's file logger": ("a.jsonl", each('{"step": STEP, "data": {"critic/score/mean": REWARD}}\n'), "verl"),
    "tinker": ("metrics.jsonl", each('{"step": STEP, "env/all/reward/total": REWARD}\n'), "tinker"),
    "prime-rl": (
        "metrics.jsonl",
        each('{"step": STEP, "producer": "orchestrator", "train/agg/all/agent/reward/mean": REWARD}\n'),
        "prime-rl",
    ),
    "ms-swift's file": (
        "logging.jsonl",
        each('{"reward": REWARD, "global_step/max_steps": "STEP/8", "elapsed_time": "1m 3s"}\n')
        + json.dumps({"global_step": 8, "log_history": ROWS}),
        "swift",
    ),
    "ms-swift's console": (
        "a.log",
        each("{'loss': '1', 'reward': 'REWARD', 'global_step/max_steps': 'STEP/8'}\n"),
        "swift",
    ),
    "verl's console": (
        "slurm-1.out",
        each("\x1b[36m(TaskRunner pid=12)\x1b[0m step:STEP - critic/score/mean:np.float64(REWARD) - a/b:1\n"),
        "verl",
    ),
    "SkyRL's console": (
        "a.log",
        each(
            "(main pid=1) INFO - Step STEP: \n(main pid=1) {'a/b': '1',\n"
            "(main pid=1)  'reward/avg_raw_reward': 'REWARD'}\n"
        ),
        "skyrl",
    ),
    "prime-rl's console": ("a.log", each("10:00 SUCCESS Step STEP | Time: 9.5s | Reward: REWARD | a\n"), "prime-rl"),
    "a notebook's table": (
        "a.txt",
        " [8/8 05:11, Epoch 0/1]\nStep\tTraining Loss\treward\tcompletions / mean_length\n"
        + each("STEP\t0.0\tREWARD\t9\n"),
        "trl",
    ),
    "a .gz": ("trainer_state.json.gz", gzip.compress(state(ROWS)), "trl"),
    "a .tar.gz": ("a.tar.gz", tarred({"./run/trainer_state.json": state(ROWS), "./run/config.json": b"{}"}), "trl"),
    "a .tar": ("a.tar", tarred({"run/a.jsonl": lines(ROWS)}, "w"), "trl"),
    "a .gz in a .zip": ("a.zip", zipped({"run/a.jsonl.gz": gzip.compress(lines(ROWS))}), "trl"),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_curve(form, opened):
    name, content, trainer = FORMS[form]
    log = opened({name: content})
    assert (points(log), log.format, log.notes, log.has_rollouts) == (EXPECTED, trainer, (), False)
    assert log.format in FORMATS
    assert not [name for name in log.metrics if "step" in name.lower() or "__M" in name]


def test_a_spoilt_file_opens_or_is_refused(opened):
    draw = random.Random(0)
    scraps = [b"", b"0", b"-", b'"', b"null", b"[", b"{", b"\n", b",", b"\t", b"\xff", b"\0", b"1e999", b"nan"]
    for name, written, _ in [*FORMS.values()] * 8:
        content = written if isinstance(written, bytes) else written.encode()
        at = draw.randrange(len(content))
        with contextlib.suppress(Refusal):
            log = opened({name: content[:at] + draw.choice(scraps) + content[at + draw.choice([0, 1, 8, 9999]) :]})
            assert all(len(its.steps) and (np.diff(its.steps) > 0).all() for its in log.metrics.values())


def test_what_the_real_trainer_writes_agrees_with_its_own_history(tmp_path):
    class Line(torch.nn.Linear):
        def forward(self, x, labels):
            return {"loss": (super().forward(x) - labels).pow(2).mean()}

    data = [{"x": torch.tensor([at / 8]), "labels": torch.ones(1)} for at in range(8)]
    steps = {"max_steps": 12, "logging_steps": 2, "eval_steps": 4, "save_steps": 4, "eval_strategy": "steps"}
    arguments = TrainingArguments(tmp_path, use_cpu=True, report_to="tensorboard", disable_tqdm=False, **steps)
    console = io.StringIO()
    with contextlib.redirect_stdout(console), contextlib.redirect_stderr(console):
        trainer = Trainer(Line(1, 1), arguments, train_dataset=data, eval_dataset=data)
        trainer.train()
    files = in_folder(tmp_path)
    assert sorted(file.name.split("/")[0] for file in files) == ["checkpoint-12", "runs"]
    logs = [finish(read_files(some, {})) for some in (files[:1], files[1:], files)]
    for log in (*logs, pasted(console.getvalue())):
        assert (log.format, log.notes) == ("trl", ())
        assert "reward" not in series(log).known
        for name in ("loss", "eval_loss", "grad_norm", "learning_rate"):
            theirs = {row["step"]: row[name] for row in trainer.state.log_history if name in row}
            assert points(log, name) == pytest.approx(theirs, rel=1e-3)


def test_event_files_of_a_resumed_run_with_a_half_written_end(tmp_path):
    for folder, steps, value, new_style in (("a", range(1, 9), 0.25, False), ("b", range(5, 8), 0.5, True)):
        with SummaryWriter(tmp_path / folder) as writer:
            writer.add_text("args", "text is no scalar")
            for step in steps:
                writer.add_scalar("critic/score/mean", value, step, new_style=new_style)
    [later] = (tmp_path / "b").iterdir()
    later.write_bytes(later.read_bytes()[:-6])
    log = finish(read_files(in_folder(tmp_path), {}))
    assert points(log) == {1: 0.25, 2: 0.25, 3: 0.25, 4: 0.25, 5: 0.5, 6: 0.5}
    assert "resumes the run at step 5" in log.notes[0]
    assert "half written" in log.notes[1]


def test_the_latest_checkpoints_state_is_joined_to_the_replies(opened):
    evaluated = [*ROWS, {"eval_reward": 0.5, "step": 8}]
    files = {"./run/checkpoint-9/trainer_state.json": b"{", "./run/checkpoint-10/trainer_state.json": state(evaluated)}
    log = opened({"run.zip": zipped(files | {"./run/log.csv": pd.DataFrame(healthy_rows()).to_csv(index=False)})})
    assert (points(log), points(log, "evaluation"), log.notes) == (EXPECTED, {8: 0.5}, ())
    assert (log.format, len(log.replies)) == ("trl", len(healthy_rows()))


def test_the_state_tells_which_replies_an_evaluation_wrote_over(opened):
    replies = lines(row | {"advantage": 0} for row in healthy_rows())
    log = opened({"trainer_state.json": state([*ROWS, {"eval_reward": 0.5, "step": 8}]), "a.jsonl": replies})
    assert log.steps.tolist() == [step for step in range(1, 13) if step != 8]


def test_columns_are_chosen_with_the_curves_kept(opened):
    files = {"trainer_state.json": state(ROWS), "a.csv": "Frage,Antwort,Note\nwhy,so,1\nwhy,no,0\n"}
    with pytest.raises(NeedsColumns):
        opened(files)
    log = opened(files, prompt="Frage", reply="Antwort", reward="Note")
    assert (points(log), log.replies.tolist()) == (EXPECTED, ["so", "no"])


def test_a_problem_set_beside_curves_is_only_noted(opened):
    log = opened({"trainer_state.json": state(ROWS), "set.jsonl": lines([{"question": "1+1", "answer": 2}] * 2)})
    assert points(log) == EXPECTED
    assert log.notes[0].startswith("set.jsonl seems to be a problem set")


@pytest.mark.parametrize(
    ("steps", "expected", "note"),
    [
        ([1, 2, 3, 4, 3, 4, 5], {1: 0, 2: 1, 3: 4, 4: 5, 5: 6}, "goes back to step 3"),
        ([1, 2, 3, 4, 5, 2, 3], {1: 0, 2: 5, 3: 6}, "goes back to step 2"),
        ([1, 2, 2, 3], {1: 0, 2: 2, 3: 3}, ""),
        ([3, 2, 1], {1: 2, 2: 1, 3: 0}, ""),
        ([1, 1, 2, 2], {1: 0.5, 2: 2.5}, "their mean"),
    ],
)
def test_steps_that_repeat(steps, expected, note, opened):
    log = opened({"a.jsonl": lines({"step": step, "reward": at} for at, step in enumerate(steps))})
    assert points(log) == expected
    assert note in log.notes[0] if note else not log.notes


def test_another_run_is_never_mixed_in(opened):
    other = [row | {"reward": 9, "kl": 1} for row in ROWS[:3]]
    log = opened({"a/trainer_state.json": state(other), "b/trainer_state.json": state(ROWS)})
    assert (points(log), "kl" in log.metrics) == (EXPECTED, False)
    assert log.notes == ("a/trainer_state.json is left out: it is of another run than b/trainer_state.json.",)
    log = opened({"a.csv": "Step,short - reward,long - reward\n" + each("STEP,,REWARD\n") + "1,9,\n"})
    assert (points(log), log.notes) == (EXPECTED, ("a.csv holds 2 runs; the longest, long, is shown.",))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        (
            "a.jsonl",
            '{"step": 1, "kl": 1}\n{"step": 2, "kl": null}\n{"step": 3, "kl": NaN}\n{"step": 4, "kl": "Infinity"}',
        ),
        ("a.csv", "step,kl\n1,1\n2,\n3,NaN\n4,inf\n"),
        ("a.log", "step:1 - kl:1\nstep:2 - kl:None - a:1\nstep:3 - kl:nan\nstep:4 - kl:inf\n"),
    ],
)
def test_a_missing_value_is_no_logged_nan(name, content, opened):
    assert str(points(opened({name: content}), "kl")) == "{1: 1.0, 3: nan, 4: inf}"


@pytest.mark.parametrize(
    "content",
    [
        'Global Step,Reward\n500,0.5\n"1,000","1,234.5"\n',
        "step;reward\n500;0,5\n1.000;1234,5\n",
        "step;reward\r500;0,5\r1 000;1 234,5\r",
        "step\treward\n500.0\t0.5\n750.0\t#N/A\n1000.0\t1234.5\n",
    ],
)
def test_numbers_as_a_spreadsheet_writes_them(content, opened):
    assert points(opened({"a.csv": content})) == {500: 0.5, 1000: 1234.5}


def test_a_number_that_cannot_be_read_is_noted(opened):
    [note] = opened({"a.csv": "step,reward,loss\n1,1,(0.5)\n2,1,(0.25)\n"}).notes
    assert note == "a.csv: cells such as '(0.5)' in 'loss' are not plain numbers, and are left out."


def test_half_a_line_is_noted(opened):
    log = opened({"a.jsonl": lines(ROWS[:2]) + b'{"step": 5, "rew\n' + lines(ROWS[2:])})
    assert (points(log), log.notes) == (EXPECTED, ("a.jsonl: line 3 is not whole JSON, and is left out.",))


def test_verls_lines_keep_their_step_when_they_are_cut_short():
    whole = "step:1 - actor/entropy:1 - training/global_step:1\n"
    long = "step:2 - actor/entropy:2" + " - val-aux/a/b:1" * 253
    log = pasted(whole + (long + " - actor/pg_loss:1.23456789012345e-05")[:4096] + "\n")
    assert (points(log, "entropy"), "actor/pg_loss" in log.metrics) == ({1: 1, 2: 2}, False)


def test_a_learning_rate_that_was_rounded_away_is_not_zero():
    assert "actor/lr" not in pasted("step:1 - actor/lr:0.000 - actor/entropy:0.125\n").metrics
    assert points(pasted("step:1 - actor/lr:0.0 - actor/entropy:0.1254\n"), "actor/lr") == {1: 0}


def test_lines_without_steps_are_counted_or_take_the_replies_steps(opened):
    console = each("{'loss': 0.0, 'reward': REWARD, 'epoch': 0.1}\n") + "{'eval_loss': 2.0, 'epoch': 0.1}\n"
    log = pasted(console)
    assert (points(log), points(log, "eval_loss")) == (dict(enumerate(REWARDS, 1)), {4: 2})
    assert "counted from 1" in log.notes[0]
    replies = [row for row in healthy_rows() if row["step"] in STEPS]
    assert points(opened({"a.log": console, "a.jsonl": lines(replies)})) == EXPECTED
    log = opened({"a.log": console, "a.jsonl": lines(healthy_rows())})
    assert not log.metrics
    assert "cannot be joined" in log.notes[0]


NOISE = [
    "",
    "Map: 100%|██████████| 7473/7473 [00:01<00:00, 5000 examples/s]\n",
    "INFO 01-01 engine.py:12] step: done - all is well\n",
    "{'learning_rate': 1e-06, 'beta': 0.04}\n",
    "{'score': 1.0, 'answer': __import__('os').getcwd()}\n",
    "Question: what is {x | x > 0}? {'\n",
    "\x1b[A\x00\ud800 }}} {{{\n",
]


@settings(max_examples=60, derandomize=True, deadline=None)
@given(
    values=st.lists(st.tuples(st.floats(), st.floats(width=32)), min_size=2, max_size=6),
    noise=st.lists(st.sampled_from(NOISE), min_size=6, max_size=6),
    style=st.sampled_from(["verl", "numpy", "plain", "quoted"]),
    prefix=st.sampled_from(["", "\x1b[36m(TaskRunner pid=7, ip=1.2.3.4)\x1b[0m ", "[rank0]: ", "2026-01-01 10:00:00 "]),
    ending=st.sampled_from(["\n", "\r\n"]),
    every=st.integers(1, 50),
)
def test_a_console_gives_back_what_was_printed(values, noise, style, prefix, ending, every):
    text = ""
    for at, (loss, reward) in enumerate(values, 1):
        row = {"loss": loss, "rewards/a b/mean": reward}
        printed = {
            "verl": f"step:{at * every} - " + " - ".join(f"{name}:{value}" for name, value in row.items()),
            "numpy": str({name: np.float64(value) for name, value in row.items()}),
            "plain": str(row),
            "quoted": str({name: str(value) for name, value in row.items()}),
        }[style]
        text += f"{noise[at - 1]}\r 10%|█  | {at * every}/500 [00:01<00:09, 1.2it/s]{prefix}{printed}{ending}"
    log = pasted(text)
    assert list(log.metrics) == ["loss", "rewards/a b/mean"]
    for metric, printed in zip(log.metrics.values(), zip(*values, strict=True), strict=True):
        assert metric.steps.tolist() == [every * at for at in range(1, len(values) + 1)]
        np.testing.assert_array_equal(metric.values, printed)


def test_opposites_and_means_over_data_sets(opened):
    row = {"step": 1, "env/all/by_group/frac_mixed": 0.75, "val-core/a/acc/mean@8": 0.25, "val-core/b/acc/mean@1": 0.75}
    log = opened({"a.jsonl": lines([row | {"val-core/a/acc/best@8/mean": 1}])})
    assert (points(log, "level"), points(log, "evaluation")) == ({1: 0.25}, {1: 0.5})
    assert series(log).known["level"].source == "1 − env/all/by_group/frac_mixed"


def test_names_with_and_without_prefixes():
    names = ["reward", "rewards/old", "rewards/new/mean", "rewards/new/std", "rewards/chosen", "completion_length"]
    for prefix, evaluation in (("", "eval_reward"), ("train/", "eval/reward")):
        logged = [*(prefix + name for name in names), "eval_rewards/format_reward", evaluation]
        known = {"reward": f"{prefix}reward", "evaluation": evaluation, "length": f"{prefix}completion_length"}
        assert (known_among(logged), list(parts_among(logged)), trainer_of(logged)) == (known, ["old", "new"], "trl")
    assert not known_among(["eval_rewards/format_reward"])


@pytest.mark.parametrize(
    ("name", "content", "told"),
    [
        ("config.json", json.dumps({"model_type": "llama", "learning_rate": 1e-6, "steps": 9}, indent=2), "a config"),
        ("args.json", json.dumps({"learning_rate": 1e-6, "loss": "grpo", "steps": 9}), "a config"),
        ("config.yaml", "lr: 1\n", "a config"),
        ("all_results.json", json.dumps({"train_runtime": 9, "train_loss": 1}), "only the last numbers"),
        ("set.jsonl", lines([{"question": "1+1", "answer": "2"}] * 3), "a problem set"),
        ("model.safetensors", save({"a": np.zeros(2)}), "weights"),
        ("rollouts.dat", pickle.dumps(ROWS), "a pickle"),
        ("run-a1.wandb", b":W&B\xe1\xbe\x00" + bytes(50), "wandb's own"),
        ("chart.png", b"\x89PNG\r\n\x1a\n" + bytes(50), "a picture"),
        ("train.log", "Loading the model, please wait\nTraceback, most recent call last\n", "no metrics"),
        ("core", bytes(range(1, 256)) + bytes(range(256)), "a binary file"),
        ("trainer_state.json", "version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
        ("trainer_state.json", state([]), "log_history is empty"),
        ("trainer_state.json", state(ROWS)[:-60], "half written"),
        ("a.log", "", "is empty"),
        ("a.tar.gz", tarred({"optimizer.pt": b"a"}), "pickle files are never read"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 30 else "",
)
def test_a_file_that_is_no_log_is_told_what_it_seems_to_be(name, content, told, opened):
    with pytest.raises(Refusal) as refused:
        opened({name: content})
    assert told in refused.value.message
    assert name in refused.value.message
    assert "damaged" not in refused.value.message


def test_which_of_a_folders_files_are_logs():
    logs = (
        "./run/log.csv run/new_config.csv checkpoint-5/trainer_state.json runs/a/events.out.tfevents.1.host.2.0 a.LOG"
    )
    others = (
        ".git/a.json __MACOSX/a.csv checkpoint-5/a.json tokenizer_config.json a.safetensors wandb/debug-internal.log"
    )
    assert all(map(is_likely_a_log, logs.split()))
    assert not any(map(is_likely_a_log, others.split()))


def test_archives_and_points_stay_within_the_budget(opened, limit):
    limit(log_mb=1)
    spaces = b" " * 600_000
    for files in (
        {"a.log.gz": gzip.compress(spaces * 2)},
        {"a.log.gz": gzip.compress(spaces), "b.log.gz": gzip.compress(spaces)},
        {"a.tar.gz": tarred({"weights.bin": spaces * 2})},
        {"a.zip": zipped({"a.log.gz": gzip.compress(spaces * 2)})},
        {"a.csv": "step,kl,a,b,c\n" + "".join(f"{step},1,1,1,1\n" for step in range(20_000))},
    ):
        with pytest.raises(Refusal, match="the limit is 1 MB"):
            opened(files)


def test_a_followed_folder_reads_only_what_changed(tmp_path, monkeypatch):
    read = []
    read_file = following.read_file
    monkeypatch.setattr(following, "read_file", lambda file, budget: read.append(file.name) or read_file(file, budget))
    folder = following.FollowedFolder(tmp_path)
    (tmp_path / "a.jsonl").write_bytes(lines(healthy_rows()))
    (tmp_path / "notes.txt").write_text("No numbers here")
    for count in (2, 4):
        (tmp_path / f"checkpoint-{count}").mkdir()
        (tmp_path / f"checkpoint-{count}/trainer_state.json").write_bytes(state(ROWS[:count]))
        assert list(points(folder.log())) == STEPS[:count]
    assert read == ["a.jsonl", "checkpoint-2/trainer_state.json", "notes.txt", "checkpoint-4/trainer_state.json"]
