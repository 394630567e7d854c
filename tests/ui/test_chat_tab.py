"""The Chat tab's actions, and every sentence that it computes."""

from dataclasses import replace

import pytest

from tests.helpers import Page, call, ids_of, objects
from tokenglass.runtime.generation.prompts import prepare
from tokenglass.service.services import services
from tokenglass.ui.tabs.chat.onward import least_expected
from tokenglass.ui.tabs.chat.reply_figures import how_sure, usage, what_branching_drops
from tokenglass.ui.tabs.chat.state import stored_reply


def talk(*messages, **form):
    page = Page("chat", form={"max_new_tokens": 4, "seed": 3} | form)
    for message in messages:
        page.assign({"draft": message}).do("run")
    return page


@pytest.mark.parametrize(
    ("probabilities", "own", "words"),
    [
        ([0.95, 0.2, 0.5], None, "sure of 1 of these 3 tokens. It was least sure of “{1}”, at 20%."),
        ([0.3, 0.301, 0.5], None, "sure of none of these 3 tokens. It was least sure of “{0}” and “{1}”, at 30%."),
        ([0.9, 0.95, 1.0], None, "sure of each of these 3 tokens."),
        ([0.4, 0.001, 0.001], (True, False, False), "one token, “{0}”, which the model gave 40%."),
    ],
)
def test_how_sure_counts_only_what_the_model_wrote_and_names_ties(probabilities, own, words):
    reply = stored_reply(talk("Hi").parsed().turns[0])
    tokens = reply.reading.tokens[:3]
    odds = [replace(each, prob=prob) for each, prob in zip(reply.odds, probabilities, strict=False)]
    reply = replace(reply, odds=odds, reading=replace(reply.reading, tokens=tokens, trained=own))
    assert words.format(*(token.label for token in tokens)) in how_sure(reply)


def type_reply(page, turn, reply):
    edited = {"edited_message": page.state["turns"][turn]["message"], "edited_reply": reply}
    return page.assign(edited).do("edit", turn=turn)


def prompts_read(page):
    return [list(stored_reply(turn).prompt.ids) for turn in page.parsed().turns]


def forget_replies(page):
    for turn in page.state["turns"]:
        turn["reply_id"] = None


def explained(page, turn):
    page.assign({"examined": turn, "position": 0})
    return page.do("why_this_token", turn=turn).goto["assign"]["shown"]["pairs"][0]["token_ids"]


def test_a_reply_keeps_its_prompt_when_earlier_ones_are_edited():
    page = talk("One", "Two", "Three")
    read = prompts_read(page)
    type_reply(type_reply(page, 0, "Mine"), 0, "Mine again")
    read.append(list(stored_reply(page.assign({"draft": "Four"}).do("run").parsed().turns[3]).prompt.ids))
    type_reply(page, 1, "Also mine")
    forget_replies(page)
    for turn in (2, 3):
        assert explained(page, turn) == read[turn]
        assert ids_of(call("prepare", **page.do("trace", turn=turn).goto["assign"]["shown"])) == read[turn]
    assert list(stored_reply(page.do("restore").parsed().turns[3]).prompt.ids) == read[3]
    page.do("branch", turn=2, position=1, token_id=77)
    assert list(stored_reply(page.parsed().turns[2]).prompt.ids) == read[2]
    assert not any(turn["former"] for turn in page.do("take_back").state["turns"])


def test_a_reply_keeps_its_prompt_when_the_oldest_turns_are_dropped(limit):
    page = talk("One", "Two")
    read = prompts_read(page)
    limit(chat_context_cpu=len(read[1]) + 12)
    page.assign({"draft": "Six"}).act("run").press("Drop the oldest turns")
    assert page.state["note"] == "Dropped 1 turn from the beginning. Undo goes back."
    forget_replies(page)
    assert explained(page, 0) == read[1]
    assert talk().assign({"draft": "Hi"}).do("trim").state["note"] == ""


def test_an_old_link_says_that_it_lacks_the_prompt():
    page = talk("One", "Two").assign({"examined": 1})
    assert "was not kept" not in page.text()
    assert "was not kept" in page.assign({"turns.1.outdated": True}).text()


def test_editing_a_message_while_its_reply_grows_asks_again():
    page = talk("One")
    whole = page.state["turns"][0]["reply"]
    page.assign({"turns.0.reply": "A fragment"}).press("Edit").assign({"turns.0.reply": whole})
    (turn,) = page.assign({"edited_message": "Two"}).press("Save").state["turns"]
    assert (turn["message"], turn["ids"]) == ("Two", talk("Two").state["turns"][0]["ids"])


def test_continue_gives_what_a_longer_reply_would_have():
    page = talk("One", temperature=0)
    assert "cut off at its length limit" in page.text()
    (turn,) = page.press("Continue").state["turns"]
    assert turn["ids"] == ids_of(call("chat", text="One", temperature=0, max_new_tokens=8))
    ended = talk("One", temperature=0, stop=turn["reply"][-1], max_new_tokens=8)
    assert "Continue" not in ended.text()
    assert talk("One", "Two").text().count('"Continue"') == 1


def test_stop_is_marked_on_the_base_models_reply(monkeypatch):
    group = call("rollouts", prefix="Hi", group_size=2, max_new_tokens=2)["group_id"]
    adapter = call("update", group_id=group, rewards=[1, 0])["adapter"]
    monkeypatch.setattr("tokenglass.runtime.base.tasks.Pace.due", lambda *_, **__: True)
    page = talk(max_new_tokens=30).assign({"bar.adapters": [{"id": adapter}], "draft": "One"})
    page.act("run", stop_when=lambda changes: any(turn["base_cut"] for turn in changes.get("turns", [])))
    (turn,) = page.state["turns"]
    assert (turn["cut"], turn["base_cut"], page.text().count("stopped before its end")) == ("length", "stopped", 1)
    assert page.press("Continue").state["turns"][0]["base_reply"] == turn["base_reply"]


@pytest.mark.parametrize(
    ("tokens", "turns", "ending"),
    [
        (0, 0, "place."),
        (1, 0, "and drops the 1 token after it."),
        (0, 1, "and drops 1 later turn."),
        (3, 2, "and drops the 3 tokens after it and 2 later turns."),
    ],
)
def test_what_going_on_from_a_token_drops(tokens, turns, ending):
    assert what_branching_drops(tokens, turns).endswith(ending)


def test_dropped_turns_are_told_before_and_after():
    page = talk("One", "Two", "Three").assign({"examined": 0, "position": 1})
    assert "drops the 2 tokens after it and 2 later turns" in page.text()
    assert "Asking again drops 1 later turn;" in page.assign({"editing": 1}).text()
    assert page.press("Go on from here").state["note"] == "Dropped 2 later turns. Undo goes back."
    assert page.press("Retry").state["note"] == ""


def test_the_least_expected_token_among_ties_end_tokens_and_one_alone():
    reply = stored_reply(talk("One").parsed().turns[0])

    def found(probs, special=()):
        tokens = [replace(token, special=at in special) for at, token in enumerate(reply.reading.tokens[: len(probs)])]
        odds = [replace(reply.odds[0], prob=prob) for prob in probs]
        return least_expected(replace(reply, reading=replace(reply.reading, tokens=tokens), odds=odds), 10)

    at, sentence = found([0.5, 0.2, 0.01], special={2})
    assert (at, "the least expected token" in sentence, sentence.endswith("20%; it was chosen at position 11.")) == (
        1,
        True,
        True,
    )
    assert "the first of 2 least expected tokens" in found([0.5, 0.2, 0.2])[1]
    assert found([0.5]) == found([0.5], special={0}) == found([]) == (0, "")


def test_usage_names_the_model_and_each_ending():
    reply = stored_reply(talk("One", max_new_tokens=1).parsed().turns[0])
    assert usage(reply, False).startswith(f"llama · {len(reply.prompt)} + 1 tokens")
    endings = {usage(replace(reply, finish_reason=why), False) for why in ("stop", "length", "quota", None)}
    assert len(endings) == 4
    assert "not read again" not in usage(replace(reply, cached_tokens=3), cached=True)


def test_the_closed_fold_names_what_is_in_force():
    def title(**form):
        return next(block["title"] for block in objects(Page("chat", form=form).drawing()) if "title" in block)

    assert title(mode="raw") == "System prompt and sampling"
    told = title(system="Be brief", temperature=0, stop="x", banned_words="the")
    assert all(words in told for words in ("“Be brief”", "Temperature 0", "Stop strings", "Banned words"))


@pytest.mark.parametrize("mode", ["chat", "raw"])
def test_a_group_gets_the_whole_prompt(mode):
    page = talk("One", "Two", system="Be brief", mode=mode)
    form = page.do("use_as_prompt", turn=1).follow().parsed().form
    prompt = form.prompt()
    assert list(prepare(services.catalogue.model(None), prompt).encoded.ids) == prompts_read(page)[1]


def test_another_tab_is_told_what_did_not_come_along(limit):
    page = talk("One", "Two", system="Be brief")
    for action in ("inspect", "trace"):
        assert "leaves out the system prompt and 1 earlier turn." in page.do(action, turn=1).goto["assign"]["note"]
        assert "leaves out" not in talk("One").do(action, turn=0).goto["assign"]["note"]
    assert page.do("see_changes", turn=0).goto["assign"]["note"] == ""
    limit(rollout_new_tokens=3)
    assert "first 3 of the reply's 4 tokens" in page.do("see_changes", turn=0).goto["assign"]["note"]
