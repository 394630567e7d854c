"""What Layers says of a lens's reading, its recorded example, and the lens on the page."""

import pytest
import torch

from tests.harness.server import SMOL
from tests.helpers import Page, call, close
from tokenglass.runtime.layers.reading import reading_of
from tokenglass.runtime.layers.record import READABLE_TOKENS
from tokenglass.service import lens, lenses
from tokenglass.service.services import services
from tokenglass.ui.framework import cards, framing
from tokenglass.ui.tabs.layers import TAB, knowing
from tokenglass.ui.tabs.layers.recording import recording


def test_it_opens_on_the_colosseum_with_no_model_and_no_lens():
    page = Page("layers", **TAB.recorded().model_dump())
    text = page.do("open").text()
    assert "“Rome” appears at layer 23: it goes from 0.1% to 73%, and “Italy”" in text
    assert "first guess if that is among the rows" in text
    assert "recorded example" in text and "need not use" in text and "RMS" not in text
    assert "“Rome” appears at layer 23" not in page.press("Plain lens").text()
    assert "Forward: each token" in page.assign({"open.traces": True}).do("pick_token", x=1, y=3).text()
    for card in ("lens", "text", "tokens", "sizes", "backward", "table", "embeddings"):
        assert list(cards.named(framing.view_of(TAB, TAB.recorded(), card))) == [card]


def test_the_recording_is_what_the_model_gives():
    state = Page("layers", bar={"model": SMOL}, form={"text": recording().text}).do("run").parsed()
    trace = state.trace()
    close([stats.rms for stats in trace.layers], [stats.rms for stats in recording().trace.layers], 0.01)
    for position, recorded in enumerate(recording().plain):
        close(lens.reading(trace.outputs, position, None).tracks[0].probs, recorded.tracks[0].probs, 2e-3)


def said(*layers):
    """Each layer's probabilities of a, b, c and so on. The rest is spread over the other tokens."""
    vocabulary = services.catalogue.model("llama").vocabulary
    probs = torch.zeros(len(layers), vocabulary.size)
    for row, given in zip(probs, layers, strict=True):
        row[300:310] = (1 - sum(given)) / 10
        row[[vocabulary.encode(letter)[0] for letter in "abc"[: len(given)]]] = torch.tensor(given).float()
    return knowing.finding(reading_of(probs, vocabulary))


@pytest.mark.parametrize(
    ("layers", "start", "end"),
    [
        (
            [(0, 0), (0.6, 0.2), (0.3, 0.4)],
            "“a” appears at layer 1: it goes from 0.0% to 60%, and “b” appears with it.",
            "gives “a” 30%, behind “b” at 40%.",
        ),
        ([(0.2, 0.1), (0.3, 0.1), (0.7, 0.2)], "“a” gains most at layer 2, from 30% to 70%.", "ahead of “b” at 20%."),
        ([(0.25, 0), (0.5, 0), (0.75, 0.2)], "“a” gains most at layer 1, from 25% to 50%. Layer 2 adds as much.", ""),
        ([(0.4, 0.4), (0.42, 0.4), (0.41, 0.41)], "No layer stands out", "41%, about level with “b” at 41%."),
        ([(0.1, 0.1), (0.1, 0.85), (0.3, 0.4), (0.99, 0.002)], "“a” gains most at layer 3", "“b” at 0.2%."),
        ([(0.5, 0.3)], "No layer stands out", "gives “a” 50%, ahead of “b” at 30%."),
    ],
)
def test_the_finding(layers, start, end):
    assert said(*layers).startswith(start) and said(*layers).endswith(end)


def test_one_press_reads_a_text_and_fits_the_lens_that_both_tabs_then_use(lens_folder):
    page = Page("layers", form={"text": "The kettle is on", "max_new_tokens": 2})
    assert "Fit a lens" in page.press("Read without fitting").text()
    attention = Page("attention", form={"text": "The kettle is on"}, open={"lens": True}).do("run")
    before = attention.text()
    text = page.press("Read the layers").text()
    assert "need not use" in text and "Fit a lens" not in text and "Read without fitting" not in text

    trace = page.parsed().trace()
    run = call("analyze", token_ids=[token.id for token in trace.tokens])["run_id"]
    for lens_id in (lenses.of_model("llama").id, None):
        for position in (2, len(trace.tokens) - 1):
            expected = call("inspect", run_id=run, layer=1, query=position, top_k=5, lens_id=lens_id)["lens"]
            guesses = lens.reading(trace.outputs, position, lens_id).guesses[1]
            close([guess.prob for guess in guesses], [token["prob"] for token in expected], 1e-5)
    assert "not fitted on first tokens" in page.assign({"position": 0}).text()
    assert "need not use" not in page.press("Plain lens").text()

    def rank_figure(text):
        return text.split("Rank through the layers")[1][:300]

    assert "need not use" in attention.text() and rank_figure(attention.text()) != rank_figure(before)
    assert rank_figure(attention.press("Plain lens").text()) == rank_figure(before)
    attention.press("Fitted lens").do("ablate", layer=0, head=0)
    assert "fitted on the unchanged model" in attention.text()


def test_a_long_text_and_a_model_that_is_too_wide(limit):
    limit(lens_mb=0.001)
    page = Page("layers", form={"text": " cat" * (READABLE_TOKENS + 9), "backward": False})
    assert "Only the plain lens is available. The lens for a model as wide" in page.press("Read the layers").text()
    assert "last 256 tokens" in page.assign({"position": 9}).text()
    assert "last 256 tokens" not in page.assign({"position": 10}).text()
