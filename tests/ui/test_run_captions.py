"""What stands around a run or a reply says what is shown: in a link, an embed, the player and the lessons."""

import pytest

from tests.helpers import Page
from tests.ui.test_course import answering, copy_of, words
from tests.ui.test_links import opened
from tokenglass.rl.logs.record import of_run
from tokenglass.service.services import services
from tokenglass.ui.framework import cards, events, framing
from tokenglass.ui.sharing import dialog, links
from tokenglass.ui.tabs.start import lessons
from tokenglass.ui.viewer import player_card
from tokenglass.ui.viewer.methods_card import INCOMPARABLE
from tokenglass.ui.viewer.recordings import recorded


def staged(*later):
    run = copy_of("capitals-sft")
    run.stages += [run.stages[0].model_copy(update={"first_step": step, "method": method}) for step, method in later]
    return run


def page_of(run, tab="train"):
    return Page(tab, log_id=services.store.put(of_run(run)))


def about(page, card, figure):
    return cards.figures_of(framing.view_of(page.tab, page.parsed(), card), card)[figure].about


@pytest.mark.parametrize("tab", ["train", "logs"])
def test_a_runs_curve_needs_neither_its_adapter_nor_its_table(tab):
    page = page_of(staged(), tab).assign({"bar.adapters": [{"id": "mine"}], "table_id": "table"})
    assert not opened(links.write(tab, page.parsed(), "reward")[0]).state["note"]
    asked = {"tab": tab, "state": page.state, "address": "http://localhost/", "card": "reward"}
    assert "cannot carry" not in events.as_text(dialog.share(asked | {"way": "embed"}))
    assert f"{links.TABLE} or {links.ADAPTER}" in events.as_text(dialog.share(asked))


@pytest.mark.parametrize(
    ("later", "said"),
    [
        ([(4, "DPO")], "in 3 steps of SFT, then 3 steps of DPO"),
        ([(3, "SFT"), (6, "DPO")], "in 5 steps of SFT, then 1 step of DPO"),
        ([(1, "DPO")], "in 6 steps of DPO"),
        ([(7, "DPO")], "in 6 steps of SFT"),
    ],
)
def test_the_players_title_names_the_stages_that_it_plays(later, said):
    run = staged(*later)
    run.evaluations[-1].step = 6
    assert player_card.title(run).endswith(said)


@pytest.mark.parametrize("method", ["SFT", "DPO"])
def test_the_losses_of_two_methods_are_said_to_differ(method):
    scale = about(page_of(staged((4, method))), "reward", "curves").scale
    assert ("loss of its own kind" in scale) == (method == "DPO")


@pytest.mark.parametrize("name", ["calculator", "word_problems", "sums"])
def test_replies_without_their_calls_are_said_to_be_so(name):
    page = Page("train", log_id=f"@{name}")
    captions = (
        player_card.about_held_out(recorded(name).run),
        about(page, "run", "player").method,
        about(page, "replies", "before-and-after").scale,
    )
    assert {"Only its final turn" in each for each in captions} == {name != "sums"}


@pytest.mark.parametrize(("other", "warns"), [("sums", True), ("capitals-dpo-too-far", False)])
def test_curves_alone_count_each_runs_problems_and_say_if_they_differ(other, warns):
    page = Page("train", log_id="@capitals-dpo").assign({"view.overlay_id": f"@{other}"})
    method = about(page, "reward", "curves").method
    assert (INCOMPARABLE in method) == warns
    for log in map(recorded, ("capitals-dpo", other)):
        assert f"{log.run.evaluations[-1].scored_problems} problems for “{log.name}”" in method


def test_a_click_on_a_step_changes_the_card_that_the_caption_names():
    text = Page("train", log_id="@capitals-sft").assign({"view.step": 2}).text()
    assert "in the card on how each token is pushed" in text
    assert "pushes each token, at step 2" in text


def test_the_lesson_on_preferences_explains_trains_figure_and_shows_a_gain_only_if_there_is_one():
    run = copy_of("capitals-dpo")
    answering(run.evaluations[0], "Oz")
    answering(run.evaluations[-1], "It is {}", 0.5)
    run.evaluations[-1].rows[0].replies[0] = "Oz"
    said = words(lessons.dpo(of_run(run)))
    assert "0.00 before and 0.50 after. There a reply earns 0.5" in said
    assert f"wrong to right is “{run.evaluations[0].rows[1].prompt}”" in said
    answering(run.evaluations[-1], "Oz")
    assert "wrong to right" not in words(lessons.dpo(of_run(run)))


@pytest.mark.parametrize(
    ("fields", "is_said"),
    [
        ({}, True),
        ({"cut": "length"}, True),
        ({"cut": "stopped"}, False),
        ({"usage": "edited"}, False),
        ({"asked": {}}, False),
        ({"asides": [{"kind": "call", "text": "2 * 3"}, {"kind": "result", "text": "6"}]}, False),
    ],
)
def test_chat_says_when_an_offered_tool_was_not_run(fields, is_said):
    turn = {"message": "What is 2 * 3?", "reply": "It is 6.", "asked": {"tools": ["calculator"]}} | fields
    assert ("(calculator), but none was run" in Page("chat", turns=[turn]).text()) == is_said
