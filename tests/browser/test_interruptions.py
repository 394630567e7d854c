"""A visitor in Chromium who changes their mind, goes back, and does not wait."""

import pytest
from playwright.sync_api import expect

from tests.runtime.test_media import encoded, shape


@pytest.fixture
def visitor(tiny_visitor):
    return tiny_visitor


def start_a_long_reply(visitor, message="Hello there"):
    visitor.unfold("System prompt").fill("Longest reply", 400).fill("Banned words, one on each line", "<|im_end|>")
    visitor.fill("Message", message).field("Message").press("Enter")
    expect(visitor.panel).to_contain_text("unfinished")
    return visitor


def messages(visitor):
    return [turn["message"] for turn in visitor.state()["turns"]]


def test_a_new_chat_during_a_reply_wins_and_can_be_undone(visitor):
    assert messages(start_a_long_reply(visitor).press("New chat")) == []
    assert messages(visitor.in_bar("Undo")) == ["Hello there"]
    assert messages(visitor.in_bar("Redo")) == []


def test_letters_and_pictures_that_come_during_a_reply_are_kept(visitor):
    start_a_long_reply(visitor).page.keyboard.type("and then some more", delay=20)
    for name in ("a.png", "b.png"):
        file = {"name": name, "mimeType": "image/png", "buffer": encoded(shape())}
        visitor.panel.locator("input[type=file]").set_input_files(file)
    expect(visitor.panel.get_by_alt_text("Attachment")).to_have_count(2)
    state = visitor.press("Stop").state()
    assert (state["draft"], len(state["media"])) == ("and then some more", 2)


def test_enter_during_a_reply_waits_its_turn_and_says_so(visitor):
    start_a_long_reply(visitor).field("Message").fill("Next")
    visitor.field("Message").press("Enter")
    expect(visitor.panel.locator(".tg-status")).to_contain_text("1 more after this")
    assert visitor.press("Stop").field("Message").input_value() == "Next"


def test_a_reload_during_a_reply_keeps_the_question_with_retry(visitor):
    assert messages(start_a_long_reply(visitor).reload()) == ["Hello there"]
    expect(visitor.button("Retry")).to_be_visible()


def test_a_model_chosen_during_training_stays_and_the_adapter_is_shelved(visitor):
    visitor.open("GRPO").fill("Steps", 200).button("Train").click()
    expect(visitor.bar).to_contain_text("GRPO training, step")
    visitor.bar.get_by_label("Model", exact=True).select_option(index=1)
    visitor.page.wait_for_timeout(1000)  # for another step
    bar = visitor.press("Stop").state()["bar"]
    assert (bar["model"].endswith("gemma3"), bar["adapters"]) == (True, [])
    bar = visitor.in_bar("Shelf (1)").in_bar("Use").state()["bar"]
    assert (bar["model"].endswith("llama"), len(bar["adapters"])) == (True, 1)


def test_undo_brings_back_what_a_click_replaced_in_every_tab(visitor):
    visitor.open("Attention").fill("Text to look inside", "The kettle is on").press("Analyze")
    before = visitor.tokens().all_inner_texts()
    assert visitor.pick(1).press("Append predicted").tokens().count() == 3
    assert visitor.in_bar("Undo").tokens().all_inner_texts() == before

    before = visitor.open("Layers").tokens().all_inner_texts()
    visitor.fill("Text to trace", "one two").press("Read the layers").page.keyboard.press("Control+z")
    assert visitor.idle().tokens().all_inner_texts() == before

    for title, example in (("GRPO", "Length bias"), ("PPO", "No critic")):
        visitor.open(title).unfold("Bring your own").panel.get_by_label("Completions").fill("one\ntwo")
        before = visitor.press("Score them").fill("Reward of rollout 1", 3).state()
        assert visitor.press(example).in_bar("Undo").state() == before


def test_back_and_reload_restore_the_page_and_its_history(visitor, tiny_server):
    visitor.fill("Message", "A draft").open("Attention").fill("Text to look inside", "one two").press("Analyze").pick(1)
    before = visitor.state()
    visitor.page.goto(f"{tiny_server.url}tokenglass/web/style.css")
    visitor.page.go_back()
    assert visitor.at("attention").state() == before == visitor.reload().state()
    assert visitor.in_bar("Undo").tokens().count() > 3
    assert visitor.open("Chat").field("Message").input_value() == "A draft"


def test_a_wrong_value_is_named_beside_its_box_until_it_is_mended(visitor):
    visitor.unfold("System prompt").fill("Seed", "99999999999999999999").reload()
    expect(visitor.panel.locator("label:has([aria-label=Seed]) + .tg-beside")).to_contain_text("Seed: it")
    expect(visitor.press("Clear it").panel.get_by_role("alert")).to_have_count(0)


def test_a_double_click_counts_once_and_two_clicks_count_twice(visitor):
    visitor.open("Attention").fill("Text to look inside", "one two " * 30).press("Analyze").choose("Head", "1")
    visitor.press("Zoom to token").button("Whole text").dblclick()
    count = visitor.idle().tokens().count()
    visitor.button("Append predicted").dblclick()
    assert (visitor.idle().tokens().count(), visitor.state()["shown"]["ablate"]) == (count + 1, [])
    visitor.button("Append predicted").click()
    visitor.button("Switch this head off").click()
    assert (visitor.idle().tokens().count(), len(visitor.state()["shown"]["ablate"])) == (count + 2, 1)


def test_typing_asks_for_no_drawing(visitor):
    calls = []
    visitor.open("Attention").page.on("request", lambda request: calls.append(request.post_data or ""))
    visitor.field("Text to look inside").press_sequentially(" and more", delay=60)
    visitor.root.wait_for_function("window.tokenglass.current.isIdle")
    assert (any('"hints"' in call for call in calls), any('"draw"' in call for call in calls)) == (True, False)
    assert "As of your earlier input" in visitor.text()


def test_an_open_link_follows_the_selection_and_the_tab(visitor):
    first = visitor.open("Attention").in_bar("Share").bar.locator(".tg-shared").inner_text()
    assert visitor.pick(1).bar.locator(".tg-shared").inner_text() != first
    expect(visitor.open("Layers").bar.locator(".tg-shared")).to_contain_text("tab=layers")
