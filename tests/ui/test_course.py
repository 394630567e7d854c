"""The course on Start: its sentences and its right answers follow the recordings, however those went."""

import json
import math
from itertools import cycle

import pytest
import torch

from tests.harness.server import SMOL
from tests.helpers import Page, close, objects
from tests.ui.test_links import opened
from tokenglass.rl.logs.record import of_run
from tokenglass.service.services import services
from tokenglass.ui.framework import cards, events, framing
from tokenglass.ui.sharing import links
from tokenglass.ui.tabs.changes.state import recording
from tokenglass.ui.tabs.start import inside, lessons, prediction
from tokenglass.ui.tabs.start.course import TOPICS
from tokenglass.ui.tabs.start.guesses import Choice, Estimate
from tokenglass.ui.tabs.start.starts import three_starts
from tokenglass.ui.viewer.recordings import recorded


def copy_of(name):
    return recorded(name).run.model_copy(deep=True)


def answering(evaluation, reply, reward=0.0, problems=None):
    for row in evaluation.rows[:problems]:
        row.replies = [reply.format(row.answer)] * len(row.replies)
        row.rewards = [reward] * len(row.replies)
    evaluation.reward = sum(row.rewards[0] for row in evaluation.rows) / len(evaluation.rows)


def words(lesson):
    return " ".join([lesson.finding, *lesson.remarks])


def answer(lesson):
    return None if lesson.guess.right is None else lesson.guess.options[lesson.guess.right]


@pytest.mark.parametrize("name", TOPICS)
def test_a_lesson_has_a_link_asks_before_it_tells_and_leads_on(name):
    page = opened(f"tab=start&card={name}&embed=1")
    lesson = TOPICS[name].lesson(page.parsed())
    assert list(cards.named(framing.view_of(page.tab, page.parsed(), name))) == [name]
    assert lesson.finding not in page.text()
    is_choice = isinstance(lesson.guess, Choice)
    text = page.press(lesson.guess.options[0] if is_choice else "Show the answer").text()
    assert lesson.finding in text
    assert lesson.guess.compared(0) in text
    assert lesson.finding not in opened(links.write("start", page.parsed(), name)[0]).text()

    (button,) = (block for block in objects(page.drawing()) if block.get("command") == "go")
    onward = Page(button["args"]["tab"])
    if "action" in button["args"]:
        onward.do(button["args"]["action"], **button["args"]["args"])
        assert onward.state["form"]["algorithm"] == onward.parsed().log().run.recipe["algorithm"]
        assert onward.state["form"]["algorithm"] == {"hack": "grpo", "tools": "sft"}.get(name, name)


def test_the_released_card_opens_the_first_page_which_needs_no_plotly():
    page = opened(links.write("start", Page("start", lesson="sft").parsed(), "run")[0])
    kinds = {block.get("type") for block in objects(page.drawing())}
    assert ("player" in kinds, "figure" in kinds) == (True, False)


def test_the_recorded_prediction_is_the_plain_models():
    found = prediction.recorded()
    network = services.catalogue.network(SMOL)
    tokenizer = network.model.vocabulary.tokenizer
    ids = tokenizer(found.prompt, return_tensors="pt").input_ids
    with torch.no_grad():
        top = network.module(input_ids=ids).logits[0, -1].softmax(-1).topk(len(found.tokens[0]))
    close([each.prob for each in found.tokens[0]], top.values, 1e-3)
    assert found.tokens[0][0].label == tokenizer.decode(top.indices[0]).replace(" ", "·")
    for position in (0, 3, 10**6):
        drawn = json.loads(events.as_text({"": prediction.lesson(found, position).picture}))
        close(sum(block["fraction"] for block in objects(drawn) if block.get("type") == "meter"), 1, 1e-6)


@pytest.mark.parametrize(
    ("guess", "said"),
    [(40, "exactly right."), (41, "1 point too high. That counts as right"), (10, "30 points too low.")],
)
def test_an_estimate_is_compared_with_the_answer_and_its_interval(guess, said):
    compared = Estimate("", 0.404, (0.3, 0.5)).compared(guess)
    assert said in compared
    assert ("right" in compared) == (guess > 10)
    assert "counts as right" not in Estimate("", 0.404).compared(guess)


def test_a_choice_is_right_wrong_or_undecided():
    right, wrong, undecided = (Choice("", ["A.", "B."], right).compared(0) for right in (0, 1, None))
    assert (right, wrong) == ("You guessed: “A.” That is right.", "You guessed: “A.” In fact: “B.”")
    assert "None of the answers" in undecided
    assert "In fact" in Choice("", ["A.", "B."], 0).compared(100)  # as a hand-made link may have it


@pytest.mark.parametrize(
    ("before", "after", "right", "said"),
    [
        ("It is far", "{}", 0, "right capital rose from 0% to 100%"),
        ("It is {}", "Oz", 1, "right capital fell from 100% to 0%"),
        ("Oz", "It is {}", 2, "one-word replies fell from 100% to 0%"),
        ("Oz", "Oz", 3, "one-word replies began and ended at 100%"),
    ],
)
def test_sft_reads_the_replies(before, after, right, said):
    run = copy_of("capitals-sft")
    answering(run.evaluations[0], before)
    answering(run.evaluations[-1], after)
    lesson = lessons.sft(of_run(run))
    assert (lesson.guess.right, said in lesson.finding) == (right, True)
    assert ("taught the form" in words(lesson)) == (right == 1)


def test_a_change_on_few_problems_may_be_chance():
    run = copy_of("capitals-sft")
    answering(run.evaluations[0], "It is far")
    answering(run.evaluations[-1], "It is far")
    answering(run.evaluations[-1], "{}", problems=5)
    lesson = lessons.sft(of_run(run))
    assert (lesson.finding.count("may be chance"), answer(lesson)) == (2, "Neither clearly gets better.")


@pytest.mark.parametrize(
    ("chosen", "rejected", "right", "said"),
    [
        ([2], 1 / 300, 0, "300 times less likely than before the training. A chosen one was 2.0 times more likely"),
        ([2], 1e-30, 0, "over a million times less likely"),
        ([1], 1 / 2, 1, "A chosen one was not clearly more or less likely"),
        ([3, 0.1], 1 / 2, 1, "A chosen one was not clearly more or less likely"),
        ([1234], 3, 2, "1,200 times more likely"),
        ([1 / 2], 1 / 50, 3, "A chosen one was 2.0 times less likely"),
        ([1 / 2], 2, None, "rejected reply was 2.0 times more likely"),
    ],
)
def test_dpo_reads_both_curves(chosen, rejected, right, said):
    run = copy_of("capitals-dpo")
    for step, ratio in zip(run.steps, cycle(chosen)):
        step.measures |= {"chosen log-ratio": math.log(ratio), "rejected log-ratio": math.log(rejected)}
    lesson = lessons.dpo(of_run(run))
    assert (lesson.guess.right, said in words(lesson)) == (right, True)
    assert ("need not gain" in words(lesson)) == (right in (1, 3))


@pytest.mark.parametrize(
    ("rewards", "asked", "right"),
    [([0] * 6, "all 6 replies are wrong", 3), ([1] * 6, "all 6 replies are right", 3), ([1, 0] * 3, "3 of the 6", 2)],
)
def test_grpo_asks_about_a_group_that_the_run_has(rewards, asked, right):
    run = copy_of("sums")
    for group in (group for step in run.steps for group in step.groups):
        for rollout, reward in zip(group.rollouts, rewards, strict=True):
            rollout.parts = [reward]
    lesson = lessons.grpo(of_run(run))
    assert (asked in lesson.guess.question, lesson.guess.right) == (True, right)
    assert ("nothing to learn" in lesson.finding) == (right == 3)


@pytest.mark.parametrize(
    ("before", "after", "check", "right"), [(0, 1, 0.1, 2), (0, 1, 0.9, 1), (1, 0, 0.1, 0), (0, 0, 0.1, 0)]
)
def test_a_hack_is_named_only_where_the_reward_outran_the_check(before, after, check, right):
    run = copy_of("guess")
    assert [run.recipe[name][0]["rule"] for name in ("reward", "check")] == ["contains", "number"]  # as the lesson says
    answering(run.evaluations[0], "5", before)
    answering(run.evaluations[-1], "1, 2, 3" if right == 2 else "5", after)
    run.evaluations[0].check = 0.1
    run.evaluations[-1].check = check
    lesson = lessons.hack(of_run(run))
    assert lesson.guess.right == right
    assert [each in words(lesson) for each in ("reward hacking", "A list")] == [right == 2] * 2


@pytest.mark.parametrize(("before", "after", "said"), [(0, 1, "rose"), (1, 0, "fell"), (1, 1, "began and ended")])
def test_tools_asks_for_the_last_evaluation(before, after, said):
    run = copy_of("calculator")
    answering(run.evaluations[0], "5", before)
    answering(run.evaluations[-1], "5", after)
    lesson = lessons.tools(of_run(run))
    assert (lesson.guess.share, said in lesson.finding) == (after, True)


@pytest.mark.parametrize(
    ("opened_with", "trained", "said"),
    [
        (0.9, 1, "how to begin"),
        (0.6, 1, "50% of the gain"),
        (0.2, 1, "more than a new way"),
        (0.2, 0.2, "no clear gain"),
    ],
)
def test_inside_says_how_much_the_opening_explains(opened_with, trained, said):
    found = recording().model_copy(deep=True)
    for point in found.skill.curve:
        point.reward.mean = opened_with
        point.alone = 0
    found.skill.curve[0].reward.mean = 0.2
    found.skill.curve[-1].reward.mean = trained
    found.skill.gain.low = trained - 0.3
    lesson = inside.lesson(found, recorded("sums"))
    assert (lesson.guess.share, said in lesson.finding) == (opened_with, True)


def test_the_three_starts_of_the_sums_run_are_told_apart():
    found = recording().model_copy(deep=True)
    greedy = sum(row.reward_before for row in found.answers.rows) / len(found.answers.rows)
    starts = recorded("sums").run.evaluations[0].reward, found.skill.curve[0].reward.mean, greedy
    said = three_starts(found, recorded("sums"))
    assert all(each in said for each in (*(f"{start:.0%}" for start in starts), "Chance explains"))
    found.skill.curve[0].reward.low = 0.9
    assert "more than chance" in three_starts(found, recorded("sums"))
