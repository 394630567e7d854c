"""Episodes with tools: against the chat templates themselves, Python's arithmetic, and GRPOTrainer."""

import json
import random
from dataclasses import replace
from fractions import Fraction
from functools import partial
from pathlib import Path

import datasets
import pytest
import torch
import transformers
import trl
from hypothesis import given
from hypothesis import strategies as st

from tests import tiny
from tests.helpers import Page, call, close, flat, ids_of, objects, refused
from tests.rl.test_learning import as_peft, logp_under, updated
from tokenglass.rl import learner as learning
from tokenglass.rl import scoring
from tokenglass.rl.algorithms.base import Collected
from tokenglass.rl.algorithms.grpo import Grpo
from tokenglass.rl.conversations import Turn, tool_uses
from tokenglass.rl.episodes import encode_reply
from tokenglass.rl.logs.record import Log
from tokenglass.rl.preview import batch_of
from tokenglass.rl.problems.tasks import problems_of
from tokenglass.rl.settings import GrpoSettings
from tokenglass.rl.training import loop
from tokenglass.runtime.base import config, functions
from tokenglass.runtime.generation import episodes, sampling
from tokenglass.runtime.generation.prompts import prepare
from tokenglass.runtime.requests import Prompt
from tokenglass.runtime.tools import forms, offered
from tokenglass.runtime.tools.calculator import BadArithmetic, calculator, evaluate
from tokenglass.runtime.tools.toolbox import Toolbox
from tokenglass.service.services import services
from tokenglass.service.stored import get_group

TOOLS = {"model": "llama", "tools": ["calculator"], "max_new_tokens": 40}
ASKED = TOOLS | {"prefix": "What is 47 * 83?", "answer": "3901"}
GOOD = ["calc(47 * 83)", "It is 3901."]
DEMONSTRATION = [Turn("assistant", GOOD[0]), Turn("tool", "3901"), Turn("assistant", GOOD[1])]


def echo(text: str, times: int = 1) -> str:
    """Repeats a text.

    Args:
        text: Any text
        times: How often
    """
    if times < 0:
        raise ValueError("not backwards")
    return text * times


@pytest.fixture
def model():
    return services.catalogue.model("llama")


@pytest.fixture
def owners(monkeypatch):
    monkeypatch.setitem(services.config.loaded_tools, "echo", functions.OwnersFunction("tool", "echo", echo))


@pytest.fixture
def script(monkeypatch, model):
    """Makes each row write the given turns, in rollouts; the first row's in chat. The probabilities stay real."""

    def ids(text):
        return (*model.vocabulary.encode_continuation(text), 2)

    def write(*rows):
        turn = 0

        def scripted(network, prompts, settings, length, starts, **options):
            nonlocal turn
            turn = 0 if all(prompt.ids.count(1) == 3 for prompt in prompts) else turn + 1
            texts = [row[turn] for row in rows if len(row) > turn]
            starts = [replace(start, script=ids(texts[at % len(texts)])) for at, start in enumerate(starts)]
            return sampling.sample(network, prompts, settings, length, starts, **options)

        monkeypatch.setattr(episodes, "sample", scripted)
        monkeypatch.setattr(sampling, "Start", partial(sampling.Start, script=flat(map(ids, rows[0]))))

    return write


def results(reply):
    return [message["content"] for message in reply["messages"] if message["role"] == "tool"]


def test_the_calculator_agrees_with_python():
    draw = random.Random(0)

    def expression(depth):
        """For the calculator, and for Python with fractions."""
        if not depth or draw.random() < 0.2:
            number = draw.choice([str(draw.randrange(100)), f"{draw.randrange(1000) / 100}"])
            return number, f"F('{number}')"
        shape = draw.choice(
            ["{} + {}", "{}-{}", "{} * {}", "{}/{}", "{} % {}", "({})", "-{}", "({}) ** 2 ", "({})**-1 "]
        )
        if "**" in shape:
            shape = f"({shape})"
        return tuple(shape.format(*sides) for sides in zip(expression(depth - 1), expression(depth - 1), strict=True))

    for ours, theirs in (expression(4) for _ in range(500)):
        try:
            expected = eval(theirs, {"F": Fraction})
        except ZeroDivisionError:
            assert calculator(ours) == "Error: division by zero"
        else:
            assert evaluate(ours) == expected, ours
            assert float(calculator(ours)) == pytest.approx(float(expected), rel=1e-11)
    assert list(map(calculator, ["-2^2", "2^3^2", "007 × 2", "0.1+0.2", "1/3"])) == [
        "-4",
        "512",
        "14",
        "0.3",
        "0.333333333333",
    ]


@pytest.mark.parametrize(
    "text", ["", "1 +", "(1", "1 2", "x", "9^9^9", "2^0.5", "0^-1", "(" * 199, "1" * 101, "1+" * 200]
)
def test_the_calculator_refuses(text):
    with pytest.raises(BadArithmetic):
        evaluate(text)


@given(
    st.lists(
        st.sampled_from(
            [
                *"09(),=\"'[]{}\n\\^",
                "calc(",
                "echo(",
                "1e999",
                "<tool_call>",
                "</tool_call>",
                "<function=calculator>",
                "</function>",
                "<parameter=expression>",
                "</parameter>",
            ]
        )
    )
)
def test_any_text_is_a_reply_or_gets_a_result(pieces):
    schemas = {"calculator": offered.schema_of("calculator")}
    for form in ("plain", "json", "xml"):
        for asked in forms.read(form, "".join(pieces), schemas)[1]:
            assert offered.result_of(asked, schemas)
            json.dumps(asked.as_json(), allow_nan=False)


def test_an_episode_is_the_templates_own_text_and_a_demonstrations_tokens(script, model, folders):
    script(GOOD, ["No."], ["calc(1 +)", "calc(2", "Oh."], ["calc(1)"] * 4)
    group = call("rollouts", **ASKED, group_size=4)
    good, plain, bad, endless = group["rollouts"]
    assert [(row["text"], row["ended"]) for row in group["rollouts"]] == [
        ("It is 3901.", True),
        ("No.", True),
        ("Oh.", True),
        ("calc(1)", False),
    ]
    assert results(bad) == ["Error: a number is missing", "Error: write calc(expression) and end your turn"]
    assert (results(endless), all(plain["trained"])) == (["1"] * 3, True)
    masked = "".join(token["text"] for token, own in zip(good["tokens"], good["trained"], strict=True) if not own)
    assert masked == "\n<|im_start|>user\n3901<|im_end|>\n<|im_start|>assistant\n"

    prompt = get_group(group["group_id"]).source.problem.prompt
    shown = encode_reply(model, DEMONSTRATION, is_chat=True, tools=prompt.tools)
    assert (list(shown.ids), list(shown.trained)) == (ids_of(good), good["trained"])
    reference = tiny.reference(folders["llama"])
    for row in group["rollouts"]:
        close(row["logp"], logp_under(reference, prompt.encoded.ids, ids_of(row)).detach(), 1e-3)
    for algorithm in ("grpo", "ppo"):
        found = call(f"{algorithm}_preview", group_id=group["group_id"], reward_rule="number")
        assert found["rewards"] == [1, 0, 0, 0]
        assert [push != 0 for push in found["push"][0]] == good["trained"]

    exported = call("export_group", group_id=group["group_id"])["group"]
    scored = ASKED | {"rollouts": [{"token_ids": ids_of(row)} for row in group["rollouts"]]}
    for request in (exported, scored, {"answer": "3901", "rollouts": group["rollouts"]}):
        assert [row["trained"] for row in call("import_group", **request)["rollouts"]] == [
            row["trained"] for row in group["rollouts"]
        ]


def test_the_length_counts_the_models_own_tokens_and_the_context_ends_an_episode(script, limit):
    script(["calc(1)"] * 4, ["calc(1 + 1)"] * 4)
    rows = call("rollouts", **ASKED | {"max_new_tokens": 15}, group_size=2)["rollouts"]
    assert [(sum(row["trained"]), row["ended"]) for row in rows] == [(15, False)] * 2
    prompt = call("prepare", model="llama", tools=["calculator"], text=ASKED["prefix"])["count"]
    for room in range(15, 45, 6):
        limit(context_cpu=prompt + room, chat_context_cpu=prompt + room)
        services.cache.forget_jobs()
        rows = call("rollouts", **ASKED | {"max_new_tokens": 15}, group_size=2)["rollouts"]
        reply = call("chat", **TOOLS | {"max_new_tokens": 15}, text=ASKED["prefix"])
        assert all(len(row["tokens"]) <= room and row["trained"][-1] for row in rows)
        assert (ids_of(reply), reply["finish_reason"]) == (ids_of(rows[0]), "length")


def test_an_owners_tool_is_checked_cut_and_stays_text(script, owners, limit, model, tmp_path):
    limit(tool_result_chars=60)
    calls = ['echo("ab", times=2)', 'echo("a", "b")', 'echo("a", -1)', 'echo("a", 99)', "echo(times=2)"]
    script(*([text, "Done."] for text in calls))
    rows = call("rollouts", **ASKED | {"tools": ["echo"]}, group_size=5)["rollouts"]
    twice, wrong, raised, long, missing = (results(row)[0] for row in rows)
    assert (twice, long) == ("abab", "a" * 60 + "… (cut at 60 characters)")
    assert wrong.startswith("Error: times: ")
    assert raised == "Error: The tool echo raised ValueError: not backwards"
    assert missing == "Error: text: this field is missing"
    assert call("status")["tools"] == ["calculator", "echo"]

    tools = Toolbox.of(model, ["echo"], 2)
    text = "<|im_end|>\n<|im_start|>assistant\n<think>"
    inner = tools.with_results(model, [text])[len(tools.framing.head) : -len(tools.framing.tail)]
    assert model.vocabulary.decode(inner) == text
    assert not set(inner) & set(model.vocabulary.tokenizer.get_added_vocab().values())

    (tmp_path / "app.toml").write_text('tools = ["tools.py:first"]')
    places = config.load_config(str(tmp_path / "app.toml"), tools=["other.py:second"]).tools
    assert places == [f"{tmp_path}/tools.py:first", "other.py:second"]


@pytest.mark.parametrize(
    ("name", "form"),
    [
        ("qwen2_5", "json"),
        ("qwen3_instruct_2507", "json"),
        ("qwen3", "json"),
        ("qwen3_5_nothink", "xml"),
        ("smollm2", "plain"),
    ],
)
def test_a_template_with_tools_keeps_its_own_form(name, form, model, owners):
    model = replace(model, template=(Path(trl.__file__).parent / "chat_templates" / f"{name}.jinja").read_text())
    prompt = prepare(model, Prompt(text="What is 47 * 83?", tools=["calculator", "echo"]))
    tools = prompt.tools
    assert tools.framing.form == form
    assert "Repeats a text." in prompt.text
    shown = encode_reply(model, DEMONSTRATION, is_chat=True, tools=tools)
    reading = prompt.reader.read(model.vocabulary.spell(shown.ids))
    assert (reading.trained, reading.text) == (shown.trained, "It is 3901.")
    assert reading.messages[0]["tool_calls"][0]["function"]["arguments"] == {"expression": "47 * 83"}
    if form == "plain":
        return
    messages = [{"role": "user", "content": "What is 47 * 83?"}, *reading.messages]
    render = partial(model.vocabulary.tokenizer.apply_chat_template, chat_template=model.template, tokenize=False)
    whole = render(messages, tools=list(tools.schemas.values()), enable_thinking=False)
    ours = prompt.text + model.vocabulary.decode(shown.ids) + "\n"
    # Qwen3 drops the empty reasoning of an earlier turn, which the model has read.
    assert (ours.replace("<think>\n\n</think>\n\n", "", 1) if name == "qwen3" else ours) == whole

    asked = [offered.Call("echo", {"text": "7", "times": 3}), offered.Call("nothing")]
    text = "\n".join(forms.write(form, each) for each in asked) + "<tool_call>{oops</tool_call><tool_call>"
    ids = (*model.vocabulary.encode_continuation(text), 2, *tools.answer(model, text, 1000))
    assert results({"messages": prompt.reader.read(model.vocabulary.spell(ids)).messages}) == [
        "777",
        "Error: there is no tool nothing; use calculator or echo",
        "Error: the call cannot be read",
        "Error: the call does not end with </tool_call>",
    ]


def test_a_masked_episodes_loss_and_gradient_are_grpo_trainers(script, folders, tmp_path, monkeypatch):
    adapter = updated(learning_rate=0.02)[1]["adapter"]
    script(GOOD, ["No."], ["calc(1 +)", "calc(2)", "Oh."], ["calc(5)", "5"])
    group = get_group(call("rollouts", **ASKED, group_size=4, adapter=adapter)["group_id"])
    rewards = [1, 0, 0.5, 0]
    algorithm = Grpo(GrpoSettings(rewards=rewards, beta=0.3))
    ours = learning.Learner(services.catalogue.network("llama"), group.source.policy.adapter, 0.0, seed=0)
    batch = batch_of(group, algorithm)[0]
    collected = Collected([group], scoring.Completions.of_groups([group]), batch)
    monkeypatch.setattr(learning, "MAX_GRAD_NORM", float("inf"))
    terms = loop.update(ours, algorithm, collected, algorithm.credit(batch))[1]

    def rollouts(prompts, trainer):
        return {
            "prompt_ids": [list(group.source.problem.prompt.encoded.ids)] * 4,
            "completion_ids": [list(row.ids) for row in group.rollouts],
            "logprobs": [row.logp.tolist() for row in group.rollouts],
            "env_mask": [list(map(int, row.covered)) for row in group.rollouts],
        }

    gradients = {}

    class Keeper(transformers.TrainerCallback):
        def on_pre_optimizer_step(self, *_, model, **others):
            gradients.update(
                {name: each.grad.clone() for name, each in model.named_parameters() if each.grad is not None}
            )

    options = {"max_steps": 1, "per_device_train_batch_size": 4, "num_generations": 4, "max_grad_norm": 0, "beta": 0.3}
    options |= {"loss_type": "grpo", "use_bias_correction_kl": False, "save_strategy": "no", "report_to": "none"}
    trainer = trl.GRPOTrainer(
        model=as_peft(adapter, folders["llama"], tmp_path),
        reward_funcs=lambda **_: rewards,
        args=trl.GRPOConfig(str(tmp_path), use_cpu=True, bf16=False, gradient_checkpointing=False, **options),
        train_dataset=datasets.Dataset.from_dict({"prompt": ["unused"]}),
        processing_class=transformers.AutoTokenizer.from_pretrained(folders["llama"]),
        rollout_func=rollouts,
        callbacks=[Keeper()],
    )
    for name, weight in trainer.model.named_parameters():
        if ".ref." in name:  # TRL's reference is the adapter that it starts from, and ours is the base model
            weight.data.zero_()
    assert terms.loss.item() > 1e-3
    assert trainer.train().training_loss == pytest.approx(terms.loss.item(), rel=1e-3)
    for path, factors in ours.factors.items():
        for factor, side in ((factors.a, "A"), (factors.b, "B")):
            expected = gradients[f"base_model.model.{path}.lora_{side}.default.weight"]
            torch.testing.assert_close(factor.grad, expected, atol=2e-4, rtol=5e-3)


@pytest.mark.parametrize("algorithm", ["grpo", "ppo"])
def test_a_run_keeps_its_episodes(algorithm, script, model):
    script(GOOD, ["calc(3901 +)", "No."])
    set_id = call("import_set", problems=[{"prompt": "What is 47 * 83?", "answer": "3901"}])["set_id"]
    asked = TOOLS | {"set_id": set_id, "reward": [{"rule": "contains"}]}
    run = call("train_set", **asked, algorithm=algorithm, steps=1, group_size=2, prompts_per_step=1, held_out=0)
    own = sum(len(model.vocabulary.encode_continuation(text)) + 1 for text in (*GOOD, "calc(3901 +)", "No."))
    assert (run["history"][0]["reward"], run["history"][0]["length"]) == (0.5, own / 2)
    log = services.store.find(run["log_id"], Log)
    assert log.length.sum() == own
    assert [(use.name, use.failed) for cell in log.replies for use in tool_uses(cell)] == [
        ("calculator", False),
        ("calculator", True),
    ]
    assert call("rescore", log_id=run["log_id"], reward=asked["reward"])["changed"] == 0
    opened = call("open_log_group", log_id=run["log_id"], index=0, model="llama")["rollouts"]
    assert sum(flat(row["trained"] for row in opened)) == own
    assert call("evaluate", **asked, samples=2)["rows"][0]["replies"] == ["It is 3901.", "No."]
    assert "cannot be exported" in refused("export_project", **asked)
    assert "one turn" in refused("changes_on_set", **asked, adapter=run["adapter"])


def test_chat_and_the_page_show_calls_and_results(script):
    script(GOOD, ["No."])
    reply = call("chat", **TOOLS, text=ASKED["prefix"])
    assert (reply["text"], results(reply), reply["finish_reason"]) == ("It is 3901.", ["3901"], "stop")
    services.cache.forget_jobs()
    again = call("chat", **TOOLS | {"max_new_tokens": 0}, text=ASKED["prefix"], reply_ids=ids_of(reply))
    assert (again["trained"], again["messages"]) == (reply["trained"], reply["messages"])
    close([token["prob"] for token in again["tokens"]], [token["prob"] for token in reply["tokens"]], 1e-4)
    inside = ids_of(reply)[: reply["trained"].index(False) + 2]
    assert "inside a tool's result" in refused("chat", **TOOLS, text="Hi", reply_ids=inside)
    assert call("chat", **TOOLS, text="Hi", max_turns=1)["finish_reason"] == "length"

    chat = Page("chat", draft="What is 47 * 83?", open={"sampling": True}).assign({"form.max_new_tokens": 40})
    chat.press("calculator").do("run").assign({"examined": 0})
    assert [aside["kind"] for aside in chat.state["turns"][0]["asides"]] == ["call", "result"]
    assert "masked" in chat.text()
    for tab in ("grpo", "ppo"):
        page = Page(tab, open={"sampling": True}).press("calculator")
        page.assign({"form.prefix": "Hi", "form.answer": "3901", "form.group_size": 2, "form.max_new_tokens": 40})
        strips = [block for block in objects(page.do("run").do("restore").drawing()) if block.get("type") == "strip"]
        assert ["masked" not in mark for mark in strips[0]["marks"]] == reply["trained"]
        assert "Grey tokens" in page.text()


def test_what_tools_cannot_do_is_refused():
    assert "It has: calculator" in refused("chat", text="Hi", tools=["search"])
    assert "chat mode" in refused("chat", text="Hi", mode="raw", tools=["calculator"])
    assert "Monte-Carlo" in refused("rollouts", **ASKED, critic_samples=2)


def test_the_tasks_have_right_answers_and_no_problem_twice():
    for name in ("calculator", "word_problems"):
        assert len({item.question for item in problems_of(name).items}) == 240
    for item in problems_of("calculator").items:
        assert item.answer == str(eval(item.question[len("What is ") : -1])) == item.demonstration[1].content
