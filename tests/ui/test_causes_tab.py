"""The Causes tab, and each claim in the notes of its examples."""

import numpy as np
import pytest

from tests.families.causes import PAIRS
from tests.harness.server import GPT2
from tests.helpers import Page, call, close, in_page_words, next_probabilities
from tokenglass.runtime.attention import maps
from tokenglass.service.explaining import promoted
from tokenglass.ui.server.assets import examples
from tokenglass.ui.sharing import links
from tokenglass.ui.tabs.model_grid import ranked


def example(title):
    page = Page("causes").do("example", index=[each["title"] for each in examples("causes")].index(title))
    assert page.parsed().note in page.text()
    if page.state["recording"]:
        page.do("look_closer")
    return page.parsed()


def test_the_name_circuit():
    state = example("The name circuit")
    writers, effects = ranked(state.attribution.heads), ranked(state.swept.effect)
    assert [cell[1:] for cell in (*writers[:2], writers[-1])] == [(9, 9), (9, 6), (10, 7)]
    for layer, head in ((5, 5), (8, 6)):
        assert (layer, head) in [cell[1:] for cell in effects[:4]]
        assert abs(state.attribution.heads[layer][head]) < 0.2 * writers[0][0]
    for head in (9, 6):
        assert "·Mary" in [token.label for token in promoted(state.detail(), 9, head)[0]]


def test_a_recalled_fact():
    swept = example("A recalled fact").swept
    strongest = [swept.tokens[np.argmax(row)] for row in swept.effect]
    assert (set(strongest[:6]), np.argmax(swept.effect[-1])) == ({"·France"}, len(swept.tokens) - 1)


def test_induction():
    state = example("Induction")
    part, run = state.chosen_part(), state.detail().run
    weights = maps.row(run.layers[part.layer], part.head, len(run.tokens) - 1)
    assert run.tokens[1 + weights[1:].argmax()].text == " tiger"
    assert "·tiger" in [token.label for token in promoted(state.detail(), part.layer, part.head)[0]]


def test_backup_heads():
    state = example("Backup heads")
    before, after = np.array(state.tested.before.heads), np.array(state.tested.after.heads)
    assert before.max() == before[9, 9] > -3 * state.tested.effect > 0
    assert before[10, 7] < after[10, 7] < 0
    assert ((after - before)[10:] > 0.1).sum() >= 3


def test_a_mood_steered():
    made = example("A mood steered").steering
    cheer = call("score", replies=[made.plain, made.steered], reward=[{"rule": "model"}])["totals"]
    assert cheer[1] > max(cheer[0], 0.9)


def asked(**form):
    page = Page("causes")
    page.state["form"] |= PAIRS[0] | {"right": '"a"', "wrong": '"b"'} | form
    return page


def test_a_word_of_several_tokens_is_shown_and_mended():
    page = asked(right="Tokenglass")
    page.state["bar"]["model"] = GPT2
    call("load", model=GPT2)
    assert "The right token is 3 tokens" in page.text()
    assert page.act("run").told["field"] == "form.right"
    assert page.press("Use “·Tok”").do("run").state["attribution"]["right"] == "·Tok"


def test_prompts_of_unequal_length_are_shown_and_have_a_way_on():
    page = asked(corrupt="The cat sat on 2 2 and the mat")
    assert "They part at position" in page.act("run").notice
    assert page.press("Leave the second prompt out").do("run").do("sweep").state["swept"]["kind"] == "zero"


@pytest.mark.parametrize(("more", "words"), [("a | b", "line 1 has 2 parts"), ("\nHi | Tokenglass | a", "line 1")])
def test_a_bad_line_is_named(more, words):
    notice = asked(more=more).act("run").notice
    assert words in notice
    assert in_page_words(notice)


def test_a_link_holds_the_numbers():
    page = asked().do("run").do("sweep").press("Take the top").do("apply_circuit")
    again = links.read(links.write("causes", page.parsed())[0]).state
    assert (again.swept, again.tested) == (page.parsed().swept, page.parsed().tested)


def test_attention_measures_its_heads_and_leads_here_and_back():
    attention = Page("attention", score="effect", open={"heads": True})
    attention.assign({"form.text": "The cat sat"}).do("run").press("Measure it")
    causes = attention.press("Why this token?").follow().do("sweep")
    assert causes.state["swept"]["effect"] == attention.state["effects"]["grid"]
    assert "The lowest is head" in attention.text()
    back = causes.press("Open in Attention").follow()
    assert back.state["shown"]["token_ids"] == attention.state["shown"]["token_ids"]
    assert "Attention map" in back.text()


def test_the_verdict_says_when_the_model_would_write_neither_token():
    page = asked().do("run")
    probs, _ = next_probabilities(mode="raw", text=page.state["form"]["clean"])
    close(page.state["attribution"]["likeliest"]["value"], max(probs.values()), 1e-3)
    assert "would write neither" in page.text()
    assert "would write neither" not in asked(right="", wrong="").do("run").text()


def test_sweep_and_apply_say_when_they_are_about_an_earlier_question():
    page = asked().do("run")
    assert "still about" not in page.text()
    assert f"still about “{PAIRS[0]['clean']}”" in page.assign({"form.clean": "Another"}).text()
