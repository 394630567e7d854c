"""What Causes, Attention and Layers say about awkward results, and what their buttons take along."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from tests import tiny
from tests.families import causes
from tests.families.causes import PAIRS
from tests.helpers import Page, call, close, objects, refused
from tokenglass.runtime.causes.records import Attribution, Circuit, Outcome, Sweep
from tokenglass.runtime.text.tokens import Token
from tokenglass.service import lens
from tokenglass.service.services import services
from tokenglass.ui.server.assets import examples
from tokenglass.ui.tabs.attention import effects, head_figures, lens_figures, map_figures
from tokenglass.ui.tabs.attention.state import HeadEffects, focus_of, followed_token
from tokenglass.ui.tabs.causes import patches, verdicts, writers
from tokenglass.ui.tabs.layers import trace_figures


def swept(effect, site="residual", kind="denoise", **fields):
    known = {"method": "exact", "tokens": list("abcd"), "layers": len(effect), "clean": 2, "corrupt": -2, "error": 1e-4}
    return Sweep(site=site, kind=kind, effect=effect, logit_diff=effect, **known | fields)


WAY = [[0, 1, 0, 0], [0, 0.9, 0.1, 0], [0, 0.2, 0.7, 0.1], [0, 0, 0.1, 0.9], [0, 0, 0, 1]]
STOPS = (
    "the most at “b” (position 1) before layers 0 to 1, then at “c” (position 2) before layer 2, then at “d” (the "
    "last token) before layers 3 to 4."
)


@pytest.mark.parametrize(
    ("sweep", "words"),
    [
        (swept(WAY), f"Patching restores {STOPS}"),
        (swept((-np.array(WAY)).tolist(), kind="noise"), f"Patching takes away {STOPS}"),
        (swept([[0, 0.5, 0.5, 0]]), "“b” (position 1) and “c” (position 2) alike before layer 0."),
        (swept([[0, 0.9, 0, 0], [0, 0.48, 0.5, 0], [0, 0.6, 0.4, 0]], error=0.2), "(position 1) before layers 0 to 2."),
        (swept([[0.01, 0, 0, 0], [0, 0, 0, 1]], error=0.2), "no token that can be told before layer 0, then at “d”"),
        (swept(WAY[:2], layers=5), "In the first 2 of 5 layers, patching"),
        (
            swept([[0.04, -0.03], [0.01, 0]], "head", error=0.2),
            "by 5.0% of the gap, so the effect is too small to locate",
        ),
        (
            swept([[0.5, 0.5, 0.1]], "head"),
            "head 0.0 restores 50% of the gap. That cannot be told apart from head 0.1.",
        ),
        (swept([[0.5, 0.2, 0.01]], "head", error=0.2), "Next: 0.1 (20%)."),
        (swept([[-0.5]], "head"), "No single patch narrows the gap by 0.5% of the gap. Patching head 0.0 widens"),
        (
            swept([[-0.5]], "head", "zero", method="gradient"),
            "Estimated: patching head 0.0 lowers the logit difference",
        ),
    ],
)
def test_a_sweeps_verdict(sweep, words):
    assert words in verdicts.verdict(sweep)


def test_a_gap_says_which_way_it_runs():
    assert not verdicts.gap_warning(swept(WAY))
    assert not verdicts.gap_warning(swept(WAY, kind="zero", clean=-2, corrupt=2))
    assert "runs backwards" in verdicts.gap_warning(swept(WAY, clean=1, corrupt=3))
    assert "right token leads in both" in verdicts.about_the_gap(swept(WAY, clean=3, corrupt=1))
    assert "leads in both" not in verdicts.about_the_gap(swept(WAY))
    shown = [asked(right=right, wrong=wrong).do("run").do("sweep") for right, wrong in (('"a"', '"b"'), ('"b"', '"a"'))]
    for page in shown:
        assert ("runs backwards" in page.text()) == (page.state["swept"]["clean"] < page.state["swept"]["corrupt"])


def test_a_circuit_claims_nothing_of_noise():
    before = Outcome(logit_diff=1, next=[], text="x", heads=[[0.5, 0.1]])
    after = Outcome(logit_diff=0.95, next=[], text="x", heads=[[0, 0.15]])
    cells = [{"site": "head", "layer": 0, "index": 0}]
    fields = {"kind": "zero", "clean": 1, "corrupt": None, "effect": -0.05, "error": 0.2}
    said = str(list(patches.circuit_view(Circuit(cells=cells, before=before, after=after, **fields), 3)))
    for words in ("too small to tell", "No other head changes by as much as 0.2", "means over 3 pairs"):
        assert words in said


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"logit_diff": 0}, "too close to tell which leads"),
        ({"logit_diff": -0.1, "error": 0.2}, "too close to tell which leads"),
        ({"logit_diff": -1}, "“r” trails “w” by 1.00"),
        ({"heads": [[0.1, -0.1]], "error": 0.2}, "as much as 0.2 logits, which is too small to locate"),
        ({"heads": [[1, 1, 1]]}, "(+1.00), with about as much from head 0.0"),
        ({"heads": [[-1]]}, "logits. Most against “r”: head 0.0 (-1.00)."),
        ({"embedding": 3}, "The embedding gives more than any one head or MLP"),
    ],
)
def test_an_attributions_verdict(fields, words):
    known = {"tokens": ["a"], "right": "r", "wrong": "w", "logit_diff": 1, "heads": [[1]], "mlp": [0]}
    assert words in writers.verdict(Attribution(**known | {"embedding": 0, "rest": 0} | fields), 1)


def asked(**form):
    page = Page("causes")
    page.state["form"] |= PAIRS[0] | {"right": '"a"', "wrong": '"b"'} | form
    return page


def test_an_examples_pairs_go_with_its_prompt():
    page = asked(more=next(each for each in examples("causes") if each["title"] == "Backup heads")["form"]["more"])
    assert "the next run will clear the example's 7 more pairs" in page.text()
    page.do("run")
    assert (page.state["form"]["more"], len(page.state["shown"]["pairs"])) == ("", 1)
    assert "7 other pairs were cleared" in page.text()


def test_ones_own_pairs_stay_and_show_on_the_closed_fold():
    page = asked(more='The cat | "c" | "a"')
    assert "The next run will average over the first pair and 1 more pair." in page.text()
    page.do("run").assign({"form.clean": PAIRS[1]["clean"]}).do("run")
    assert "More pairs: 1 is averaged in" in page.text()
    assert "the first of its 2 pairs" in page.press("Open in Attention").follow().text()


def test_a_trailing_space_is_said_before_and_after_asking():
    page = asked(clean="The cat ", corrupt="")
    assert page.text().count("ends in a space") == 1
    assert page.do("run").text().count("ends in a space") == 2
    assert "ends in a space" not in page.press("Remove the space").do("run").text()


def test_aligned_prompts_begin_near_their_difference():
    table = next(block for block in objects(asked().drawing()) if block.get("name") == "Both prompts, token by token")
    first, second = table["rows"]
    assert (first[0], first[:3], first[3] != second[3]) == ("…", second[:3], True)


@pytest.mark.parametrize("family", ["llama", "gpt2"])
def test_an_ablated_head_is_zero_in_every_method(family, folders):
    plain, policy = tiny.reference(folders[family]), {"ablate": [[1, 1]]}
    size = (model := services.catalogue.model(family)).anatomy.hidden // model.anatomy.layers[1].heads
    with causes.hooked(
        causes.layers_of(family, plain)[1],
        "head",
        lambda values: values.index_fill(-1, torch.arange(size, 2 * size), 0),
    ):
        causes.assert_sweep(family, plain, "head", "denoise", cells=3, **policy)
        assert causes.assert_attribution(family, plain, **policy)["heads"][1][1] == 0
        with torch.no_grad():
            expected = causes.patched(family, plain, PAIRS, "noise", [("mlp", 0, 5)])
    cells = [{"site": "mlp", "layer": 0, "index": 5}]
    found = call("circuit", model=family, pairs=PAIRS, cells=cells, kind="noise", **policy)
    close(found["after"]["logit_diff"], expected, 1e-3)
    assert "ablate: the model" in refused("attribute", model=family, pairs=PAIRS, ablate=[[99, 0]])


def analyzed(text="The cat sat", **state):
    return Page("attention", **state).assign({"form.text": text}).do("run")


def test_effect_and_why_are_about_the_typed_token_under_the_ablation():
    page = analyzed(score="effect", open={"heads": True}).press("Measure it").do("ablate", layer=0, head=1)
    page.press("Measure it").assign({"sought": "cat"}).press("Measure it")
    focus = focus_of(page.parsed())
    followed = followed_token(page.parsed(), focus)
    assert services.catalogue.model("llama").vocabulary.decode((followed,)).strip() in ("cat", "c")
    assert page.state["effects"]["grid"][0][1] == pytest.approx(0, abs=1e-5)
    why = page.press("Why this token?").follow().do("sweep")
    logits = lens.logits(focus.run, focus.query)
    close(why.state["attribution"]["logit_diff"], logits[followed] - np.delete(logits, followed).max(), 1e-3)
    assert why.state["swept"]["effect"] == page.state["effects"]["grid"]
    assert "with 0.1 zeroed" in why.text()
    assert focus_of(why.press("Open in Attention").follow().parsed()).run.ablated == [(0, 1)]
    assert "zeroed" not in why.press("Ablated 0.1").do("run").text()


def test_the_sentence_after_an_ablation_gives_the_change():
    page = analyzed()
    before = lens.distribution(focus_of(page.parsed()).run, -1 + len(page.state["shown"]["token_ids"]))
    run = focus_of(page.do("ablate", layer=0, head=1).parsed()).run
    top = services.catalogue.model("llama").vocabulary.candidate(int(before.argmax()), 0).token
    after = lens.distribution(run, len(run.tokens) - 1)[top.id]
    assert f"Zeroing 0.1 {lens_figures.moved(f'“{top.label}”', float(before.max()), float(after))}" in page.text()


@pytest.mark.parametrize(
    ("before", "after", "words"),
    [
        (0.6, 0.25, "lowers x from 60% to 25%"),
        (0.601, 0.604, "raises x from 60.1% to 60.4%"),
        (0.00001, 0.00002, "raises x from 0.001% to 0.002%"),
        (0.5, 0.5, "leaves x at 50%"),
    ],
)
def test_a_change_has_the_digits_that_show_it(before, after, words):
    assert lens_figures.moved("x", before, after) == words


@pytest.mark.parametrize(
    ("weights", "arcs", "words"),
    [
        ([0.9995, 0.0004, 0.0001, 0], [], "gives <1% of its attention to each token but the first"),
        ([0.98, 0.02, 0, 0], [(1, 0.2)], "More, 98%, rests on the first token"),
        ([0, 0.5, 0.5, 0], [(1, 1), (2, 1)], "as much to 1 other token."),
    ],
)
def test_no_arc_or_claim_without_weight(weights, arcs, words, monkeypatch):
    focus = replace(focus_of(analyzed().parsed()), query=3)
    row = np.pad(weights, (0, len(focus.run.tokens) - 4))
    monkeypatch.setattr(map_figures.Focus, "weights", lambda _: row)
    assert sorted(map_figures.text_strip(focus, shaded=True).arcs) == arcs
    assert words in map_figures.reading(focus)


@pytest.mark.parametrize(
    ("key", "weight", "head", "ending"),
    [
        (5, 1, 0, "That is the token itself."),
        (4, 1, 0, "That is the token just before it."),
        (1, 1, 0, "That is an earlier copy of the same token."),
        (2, 0.9, 0, "That token followed an earlier “a”, which is where an induction head looks."),
        (2, 0.2, 0, "That token followed an earlier “a”."),
        (2, 0.9, "mean", "That token followed an earlier “a”."),
        (3, 1, 0, "head 0)."),
    ],
)
def test_the_finding_says_which_token_that_is(key, weight, head, ending, monkeypatch):
    ids = [services.catalogue.model("llama").vocabulary.encode_continuation(letter)[-1] for letter in "xabcda"]
    page = Page("attention", shown={"model": "llama", "token_ids": ids}, head=head).do("restore")
    monkeypatch.setattr(map_figures.Focus, "weights", lambda _: weight * np.eye(6)[key])
    assert map_figures.reading(focus_of(page.parsed())).endswith(ending)


def test_a_map_that_an_ablation_cannot_reach_is_said_not_to_change():
    page = analyzed(layer=0, difference=True).do("ablate", layer=2, head=1)
    assert "changes by as much as 0.0001" in page.text()


@pytest.mark.parametrize(
    ("text", "typed", "args", "whole"),
    [
        ("The cat", "sat", {}, "The cat sat"),
        ("The cat.", "It", {}, "The cat. It"),
        ("The cat", " sat", {}, "The cat sat"),
        ("The cat", ", no", {}, "The cat, no"),
        ("The (", "cat", {}, "The (cat"),
        ("猫", "が", {}, "猫が"),
        ("The cat", "s", {"joined": True}, "The cats"),
    ],
)
def test_an_appended_word_is_not_glued_on(text, typed, args, whole):
    page = analyzed(text, typed=typed)
    assert ("without the space" in page.text()) == (whole != text + typed or bool(args))
    run = focus_of(page.do("append_typed", **args).parsed()).run
    assert "".join(token.text for token in run.tokens[1:]) == whole


def test_the_display_fold_names_what_it_changes():
    assert "Display: the first token is in the colour scale" in analyzed(skip_first=False).text()


@pytest.mark.parametrize(
    ("grid", "words"),
    [
        ([[-1, -0.95]], "cannot be told apart from head 0.1"),
        ([[-0.05, 0.05]], "too small to locate"),
        ([[1]], "No head lowers it"),
    ],
)
def test_the_effects_of_heads(grid, words):
    assert words in effects.finding(HeadEffects(grid=grid, method="exact", basis="", error=0.1))


@pytest.mark.parametrize(
    ("values", "words"),
    [([1, 1, 1], "All 3 heads have the same"), ([1, 0, 1], "apart from head 0.2"), ([0.001, 0, 0], "No head reaches")],
)
def test_the_highest_head(values, words):
    assert words in head_figures.highest([(0, 0), (0, 1), (0, 2)], np.array(values))


def test_a_text_of_one_token_works_in_every_tab():
    layers = Page("layers").assign({"form.text": "a", "form.bos": False}).do("run")
    assert "There is no backward pass" in layers.text()
    assert "There is no backward pass" in layers.assign({"form.max_new_tokens": 2}).do("run").do("restore").text()
    attention = Page("attention", open=dict.fromkeys(("heads", "layers", "lens", "pair", "grid"), True), head=0)
    attention.assign({"form.text": "a", "form.bos": False}).do("run")
    for score in head_figures.MEANINGS:
        assert "The highest" not in attention.assign({"score": score}).text()
    assert "Who writes the answer?" in attention.press("Why this token?").follow().do("sweep").text()


def test_saliency_and_similarity_name_their_ties():
    tokens = [Token(at, word, word) for at, word in enumerate("ab")]
    assert "0 for every token" in trace_figures.most_salient(tokens, np.zeros(2))
    assert "apart from “b” at position 1" in trace_figures.most_salient(tokens, np.array([1.0, -1.0]))
    assert "Add a second text" in trace_figures.closest("a", np.eye(1), 2)
    assert "These two are at 0.00" in trace_figures.closest("ab", np.eye(2), 2)
    assert "apart from the pair (1, 3) and the pair (2, 3)" in trace_figures.closest(list("abc"), np.eye(3), 2)
