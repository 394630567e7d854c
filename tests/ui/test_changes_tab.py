"""The Changes tab, the ways to it, and its sentences."""

import copy

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.harness.server import SMOL
from tests.helpers import Page, call, close, in_page_words, objects
from tokenglass.rl.changes.hand_over import Estimate, HandedOver, HandOver
from tokenglass.rl.problems.sets import Item
from tokenglass.runtime.base.config import RECORDED_ADAPTER
from tokenglass.runtime.models.catalogue import Entry
from tokenglass.service import gpu
from tokenglass.service.services import services
from tokenglass.ui.sharing import links
from tokenglass.ui.tabs.changes import asking, sentences
from tokenglass.ui.tabs.changes.state import Given, first_view, recording

REWARD = [{"rule": "regex", "pattern": "^[^e]*t"}]


UNFOLDED = dict.fromkeys(("along", "set", "skill", "network", "heads"), True)


def opened():
    return Page("changes", **first_view().model_dump() | {"open": dict(UNFOLDED)})


def test_it_opens_on_its_finding_and_one_picture_of_the_same_numbers():
    page = Page("changes", **first_view().model_dump())
    drawn = list(objects(page.drawing()["view"]))
    (finding,) = (block["text"] for block in drawn if block.get("style") == "takeaway")
    bars = [block["label"] for block in drawn if block.get("type") == "meter"][:3]
    curve = recording().skill.curve
    assert bars[::2] == [f"{point.reward.mean:.2f}" for point in (curve[0], curve[-1])]
    assert all(number in finding for number in bars)
    assert not any(block.get("type") == "figure" for block in drawn)


def test_the_recording_says_what_the_run_learnt_and_needs_no_model():
    text = opened().text()
    assert all(
        words in text
        for words in ("recorded earlier", "Mostly a new habit", "the first token", "After 15 steps", "how to begin")
    )
    assert "Changed since" not in text
    assert len(links.write("changes", first_view())[0]) < 1500


def test_the_recording_is_what_its_adapter_gives():
    found = recording()
    again = call("changes", **asking.on_reply(found, found.row))
    assert (found.shown.model, again["text"]) == (SMOL, found.reply.text)
    close(again["js"], [token.js for token in found.reply.tokens], 2e-3)
    close(again["recovered"], found.reply.tokens[again["largest"]].recovered, 5e-3)


def test_the_recorded_adapter_can_be_asked_further():
    page = opened().press("All others")
    assert "of the change in its log-probability is left" in page.text()
    page.assign({"position": 1}).press("Compute them")
    assert "heads whose attention moved most" in page.text()
    attention = page.press("Open it in Attention").follow()
    assert attention.state["shown"]["adapters"][0]["id"] == RECORDED_ADAPTER
    assert "Compared with" in attention.text()
    assert links.read(links.write("changes", page.parsed())[0]).state.inside.position == 1


def trained(tab):
    page = Page(tab)
    if tab == "train":
        page.state["source"] |= {"kind": "lines", "lines": "\n".join(f"Say {n}" for n in range(8))}
        page.state["form"] |= {"steps": 3, "max_new_tokens": 4, "learning_rate": 0.05, "evaluated": 1}
        return page.assign({"reward": REWARD}).do("run")
    page.state["form"] |= {"prefix": "What is 2 + 3?", "answer": "5", "max_new_tokens": 4}
    return page.assign({"settings.reward": REWARD, "optimiser.steps": 3, "optimiser.learning_rate": 0.05}).do("train")


@pytest.mark.parametrize(("tab", "words"), [("train", "of 2 held-out problems"), ("ppo", "of 12 problems")])
def test_training_leads_here_and_all_four_questions_are_answered(tab, words):
    page = trained(tab).press("See what changed").follow().assign({"open": UNFOLDED})
    assert all(page.state[name] for name in ("answers", "reply", "skill", "inside"))
    assert [each["step"] for each in page.state["reply"]["checkpoints"]] == [0, 1, 2, 3]
    assert words in page.text()
    assert "add up to the logit difference" in page.press("Open it in Causes").follow().text()
    assert "Changed since: Length" in page.assign({"form.max_new_tokens": 5}).text()


def test_chat_leads_here_with_its_exact_reply_and_a_link_keeps_the_numbers():
    source = trained("grpo")
    chat = Page("chat", bar=source.state["bar"], shelf=source.state["shelf"], draft="Hi")
    page = chat.assign({"form.max_new_tokens": 5, "form.seed": 1}).do("run").press("See what changed").follow()
    assert page.parsed().reply.ids == chat.state["turns"][0]["ids"]
    assert page.do("read", row=2).state["row"] == 2  # an unrelated text
    query = links.write("changes", page.assign({"form.against": source.state["trained_id"]}).parsed())[0]
    reader = Page("changes", **links.read(query).state.model_dump())
    assert source.state["trained_id"] not in str(reader.state)
    assert reader.state["reply"] == page.state["reply"]
    assert "without their adapter" in reader.act("read").notice


def after_training(lines):
    source = trained("grpo")
    page = Page("changes", bar=source.state["bar"], shelf=source.state["shelf"], reward=REWARD)
    return page.assign({"form.lines": lines, "form.max_new_tokens": 4, "form.samples": 2})


def test_a_prompt_that_was_trained_on_is_never_called_held_out():
    page = after_training("what is  2 + 3?\nHi")
    assert "in the top bar trained on 1 of these 2 prompts" in page.text()
    given = [Given.of(Item(text)).model_dump() for text in ("What is 2 + 3?", "Hi")]
    page.assign({"form.source": "given", "form.given": given, "form.given_as": "held-out problem"})
    text = page.do("run").text()
    assert "The adapter trained on 1 of these 2 prompts." in text
    assert "held-out" not in text


def test_a_prompt_that_was_trained_on_is_not_among_the_unrelated():
    source = Page("grpo")
    source.state["form"] |= {"prefix": "Suggest a name for a black cat.", "max_new_tokens": 4}
    source.assign({"settings.reward": REWARD, "optimiser.steps": 1}).do("train")
    page = Page("changes", bar=source.state["bar"]).assign({"form.lines": "Hi", "form.max_new_tokens": 2}).do("run")
    assert "On 3 prompts about other things" in page.text()
    assert "cat" not in str([row["prompt"] for row in page.state["answers"]["unrelated"]])


def test_on_zerogpu_compare_is_one_call_with_the_same_results(monkeypatch):
    page = after_training("Hi\nThe kettle\none two")
    before = copy.deepcopy(page.state)
    expected = page.do("run").state
    jobs = []
    run = gpu.run
    monkeypatch.setattr(gpu, "run", lambda job: jobs.append(job) or run(job))
    monkeypatch.setattr(Entry, "on_zerogpu", True)
    found = Page("changes", **copy.deepcopy(before)).do("run").state
    assert len(jobs) == 1
    for name in ("answers", "row", "reply", "inside", "skill"):
        assert found[name] == expected[name] is not None

    whole = jobs[0].workload(services.catalogue.model(jobs[0].model)).passes
    monkeypatch.setattr(gpu, "work_seconds", lambda _, workload: workload.passes)
    for seconds, present in ((whole - 1, [True, True, False]), (1, [True, False, False])):
        monkeypatch.setattr(gpu, "longest_work_seconds", lambda _, seconds=seconds: seconds)
        found = Page("changes", **copy.deepcopy(before)).do("run").state
        assert [found[name] is not None for name in ("answers", "reply", "skill")] == present
    assert len(jobs) == 3


def test_the_recorded_run_leaves_the_visitors_adapter_on():
    page = after_training("Hi")
    bar = page.state["bar"]
    assert page.press("Show the recorded run").state["bar"] == bar
    assert "recorded earlier" in page.text()


def test_a_closed_fold_names_what_is_in_force():
    page = Page("changes", reward=[{"rule": "number"}]).assign({"form.system": "Be brief", "form.seed": 3})
    assert "Reward and sampling: Last number, System prompt “Be brief”, Seed 3" in page.text()


def test_an_adapter_against_itself_shows_nothing():
    source = trained("grpo")
    page = Page("changes", bar=source.state["bar"], shelf=source.state["shelf"], reward=REWARD)
    page.assign({"form.lines": "Hi\nHo", "form.against": source.state["trained_id"], "form.max_new_tokens": 4})
    text = page.do("run").assign({"open": UNFOLDED}).text()
    assert all(words in text for words in ("on 0 of 2", "No token of", "Neither shows", "nothing to locate"))


@pytest.mark.parametrize(("off", "words"), [("", "name some"), ("a-b", "is no layer"), ("99", "out of range")])
def test_bad_layers_are_named_beside_their_box(off, words):
    page = opened().assign({"off": off}).act("switch_off")
    assert words in page.notice
    assert (page.told["field"], in_page_words(page.notice)) == ("off", True)


def test_nothing_to_compare_is_a_message():
    assert "no adapter to compare" in Page("changes").act("run").notice


@given(st.sets(st.integers(0, 40), min_size=1))
def test_ranges_of_layers_are_read_as_they_are_written(layers):
    assert asking.layers_in(asking.as_ranges(sorted(layers))) == sorted(layers)


@pytest.mark.parametrize(
    ("rewards", "alone", "gain", "words"),
    [
        ([0.1, 0.85, 0.9], 0, (0.6, 0.9), "Mostly a new habit"),
        ([0.1, 0.5, 0.9], 0, (0.6, 0.9), "Partly a new habit"),
        ([0.1, 0.2, 0.9], 0, (0.6, 0.9), "More than a new opening"),
        ([0.1, 0.85, 0.9], 0.8, (0.6, 0.9), "More than a new opening"),
        ([0.1, 0.2, 0.2], 0, (-0.1, 0.3), "within its interval"),
        ([0.5, 0.2, 0.1], 0, (-0.6, -0.2), "the reward fell"),
    ],
)
def test_the_verdict_follows_the_curve(rewards, alone, gain, words):
    def estimate(mean):
        return Estimate(mean=mean, low=mean, high=mean)

    curve = [HandedOver(tokens=k, reward=estimate(r), alone=alone, opening="", rest="") for k, r in enumerate(rewards)]
    interval, passes = Estimate(mean=sum(gain) / 2, low=gain[0], high=gain[1]), [estimate(0)]
    skill = HandOver(problems=20, curve=curve, gain=interval, pass_before=passes, pass_after=passes)
    assert words in sentences.about_skill(recording().shown, skill)


def test_layers_that_carry_a_change_and_are_not_needed_for_it_are_explained():
    assert "the other layers stand in" in opened().press("Those that carry it").text()
    everywhere = opened().assign({"off": "0-29"}).do("switch_off").text()
    assert ("0% of the change in its" in everywhere, "stand in" in everywhere) == (True, False)


def test_causes_opens_with_the_model_and_adapter_of_the_reply():
    causes = opened().press("Open it in Causes").follow()
    assert (causes.state["bar"]["model"], causes.state["bar"]["adapters"][0]["id"]) == (SMOL, RECORDED_ADAPTER)
    assert "Changed since" not in causes.text() + opened().assign({"bar": causes.state["bar"]}).text()


def test_the_digests_in_a_released_view_still_fit_its_inputs():
    """The recording of sums was written by the release, with the digests that its links hold."""
    now = asking.fingerprints(first_view())
    assert all(recording().shown.fingerprints[label] == now[label] for label in ("Prompts", "Reward"))
