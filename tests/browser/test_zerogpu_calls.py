"""ZeroGPU's limit on calls and its expiring token, with tiny models on both devices."""

import shutil
import sys

import pytest
import transformers
from playwright.sync_api import expect

from tests.browser.test_zerogpu import gpu_calls
from tests.harness.browser import TABS, Visitor
from tests.harness.scheduler import Scheduler
from tests.harness.server import Server
from tokenglass.ui.server.assets import examples
from tokenglass.ui.tabs.start.course import TOPICS

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="ZeroGPU forks")

ON_THE_CPU = "Go on with small, which costs no quota"
CONFIG = """
reward_models = ['{judge}']
reward_functions = ['{own}:has_e']
limits = {{ zerogpu_train_seconds = 0.001 }}  # a call for each step
models = [
    {{ id = 'large', source = '{model}' }},
    {{ id = 'small', source = '{model}', device = 'cpu' }},
    {{ id = 'teacher', source = '{model}' }},
]
"""


@pytest.fixture(scope="module")
def running(folders, tmp_path_factory):
    judge, model = tmp_path_factory.mktemp("judge"), folders["llama"]
    transformers.AutoModelForSequenceClassification.from_pretrained(model, num_labels=1).save_pretrained(judge)
    tokenizer = transformers.AutoTokenizer.from_pretrained(model)
    tokenizer.pad_token = None
    tokenizer.save_pretrained(judge)
    own = tmp_path_factory.mktemp("own") / "own.py"
    own.write_text(
        "def has_e(completions, **_):\n    return [float('e' in each[-1]['content']) for each in completions]\n"
    )
    config = CONFIG.format(judge=judge, model=model, own=own)
    with (
        Scheduler() as scheduler,
        Server(["large", "small", "teacher"], config=config, scheduler=scheduler, LONG_REPLIES="1") as server,
    ):
        shutil.rmtree(judge)  # it must be in memory by now
        server.scheduler = scheduler
        yield server


@pytest.fixture
def space(running):
    running.scheduler.calls_left = running.scheduler.calls_per_token = None
    running.scheduler.expired = 0
    return running


def paste_problems(visitor, steps):
    visitor.open("Train").press("Paste lines")
    visitor.panel.locator("textarea").first.fill("\n".join(f"Say {number} | {number}" for number in range(8)))
    return visitor.idle().unfold("Training:").fill("Length", 2).fill("Steps", steps)


def test_the_course_the_examples_and_the_embeds_make_no_gpu_call(browser, space):
    with gpu_calls(space, 0), Visitor(browser, space.url, bare=True) as visitor:
        visitor.at("start")
        for number, topic in enumerate(TOPICS.values(), 1):
            visitor.press(f"{number}. {topic.title}")
            visitor.panel.locator(".tg-options > button, .tg-estimate > button").first.click()
            expect(visitor.panel.locator(".tg-takeaway")).to_be_visible()
        for title in ("Attention", "Causes", "GRPO", "PPO"):
            visitor.open(title)
            for example in examples(title.lower()):
                visitor.bar.get_by_label("Model", exact=True).select_option(label="large")
                assert "quota" not in visitor.idle().press(example["title"]).text()
                assert visitor.state()["bar"]["model"] == "small"
        for title in TABS:
            visitor.page.goto(f"{space.url}?embed=1&tab={title.lower()}")
            assert "quota" not in visitor.at(title).text()


def test_a_job_in_an_embed_streams_and_carries_its_readers_token(browser, space):
    used = set(space.scheduler._uses)
    address = f"{space.url}?embed=1&tab=chat&text=Hi"
    with gpu_calls(space, 1), space.scheduler.sign(Visitor(browser, address)) as visitor:
        visitor.at("chat").root.evaluate("window.tokenglass.current.assign({'form.max_new_tokens': 4})")
        assert "large · " in visitor.idle().press("Send").text()
    assert [token[:5] for token in set(space.scheduler._uses) - used] == ["head."]


def test_two_calls_a_day_go_round_the_whole_loop(browser, space):
    space.scheduler.calls_left = 2
    with gpu_calls(space, 2), space.scheduler.sign(Visitor(browser, space.url)) as visitor:
        visitor.at("chat").unfold("System prompt and sampling").fill("Longest reply", 4)
        assert "1 GPU call, about" in visitor.fill("Message", "Hi").text()
        assert "large · " in visitor.press("Send").text()
        visitor.button("Inspect this reply").click()
        expect(visitor.at("attention").panel.locator(".tg-badge").first).to_contain_text("large")

        told = visitor.open("GRPO").press("Sample").text()
        assert ("as many GPU calls as ZeroGPU allows" in told, "seconds left" in told) == (True, False)
        state = visitor.press(ON_THE_CPU).state()
        assert (state["bar"]["model"], state["shown"]["model"], state["note"]) == ("small", "small", "")
        assert "GPU call" not in paste_problems(visitor, 2).text()
        assert "Trained on small" in visitor.press("Train").text()
        visitor.button("See what changed").click()
        expect(visitor.at("changes").panel.locator(".tg-provenance")).to_contain_text("small with ")


def test_an_expired_token_is_told_as_that_and_a_long_reply_meets_none(browser, space):
    scheduler = space.scheduler
    with scheduler.sign(Visitor(browser, space.url)) as visitor:
        visitor.at("chat").unfold("System prompt and sampling").fill("Longest reply", 400)
        visitor.fill("Banned words, one on each line", "<|im_end|>").fill("Message", "Hi")
        assert "about 2 GPU calls" in visitor.text()
        scheduler.calls_per_token = 0
        told = visitor.press("Send").text()
        assert ("token for this request has expired" in told, "exceeded" in told) == (True, False)

        scheduler.calls_per_token, scheduler.calls_left = 1, 3
        with gpu_calls(space, 3):
            assert "kept as far as it came. You have made as many GPU calls" in visitor.press("Try again").text()
        (turn,) = visitor.state()["turns"]
        assert (scheduler.expired, turn["cut"], len(turn["ids"]) > 90) == (1, "quota", True)
        assert visitor.in_bar("Undo").field("Message").input_value() == "Hi"

        visitor.in_bar("Redo").fill("Longest reply", 3).press("Continue").press(ON_THE_CPU)
        assert visitor.state()["turns"][0]["usage"].startswith("small · ")


def test_training_in_pieces_meets_no_expired_token(browser, space):
    space.scheduler.calls_per_token = 1
    with gpu_calls(space, 3), space.scheduler.sign(Visitor(browser, space.url)) as visitor:
        assert " GPU calls, " in paste_problems(visitor.at("chat"), 3).text()
        (adapter,) = visitor.press("Train").state()["shelf"].values()
        assert (adapter["steps"], space.scheduler.expired) == (3, 0)
        assert visitor.in_bar("Undo").state()["bar"]["adapters"] == []


def test_the_reward_model_is_there_before_any_call(space):
    with gpu_calls(space, 1):
        trained = space.call("train", prefix="Hi", reward=[{"rule": "model"}], steps=1, group_size=2, max_new_tokens=3)
    assert len(trained["history"]) == 1


def test_each_method_goes_through_the_worker_as_it_does_on_the_cpu(space):
    shown = [{"role": "assistant", "content": "calc(1 + 1)"}, {"role": "tool", "content": "2"}]
    shown.append({"role": "assistant", "content": "Two"})
    rows = [{"prompt": f"Say {at}", "demonstration": shown, "chosen": "Yes", "rejected": "No"} for at in range(4)]
    common = {"set_id": space.call("import_set", problems=rows)["set_id"], "steps": 2, "prompts_per_step": 2}
    common |= {"max_new_tokens": 4, "samples": 1, "reward": [{"rule": "python", "function": "has_e"}]}

    def losses(model, **fields):
        trained = space.call("train_set", model=model, **common, **fields)
        assert (trained["finish_reason"], trained["evaluations"][-1]["scored"]) == ("steps", 1)
        return trained["adapter"], [step["loss"] for step in trained["history"]]

    for fields in ({"algorithm": "dpo"}, {"algorithm": "grpo", "tools": ["calculator"]}):
        with gpu_calls(space, 2):
            assert losses("large", **fields)[1] == pytest.approx(losses("small", **fields)[1], abs=1e-4)
    with gpu_calls(space, 2):
        adapter, taught = losses("teacher", algorithm="sft", tools=["calculator"])
    assert taught == pytest.approx(losses("small", algorithm="sft", tools=["calculator"])[1], abs=1e-4)
    with gpu_calls(space, 2):
        assert min(losses("large", algorithm="distill", teacher={"model": "teacher", "adapter": adapter})[1]) > 0
