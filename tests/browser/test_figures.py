"""A single figure in Chromium: downloaded, and embedded without Gradio's script or Plotly."""

import csv
import io
import re
from xml.etree import ElementTree

import numpy as np
import pytest
from PIL import Image, ImageFilter
from playwright.sync_api import expect

from tests.harness.blog import post
from tests.harness.browser import Visitor

TITLE = '<img src=x onerror="window.ran=1"> & more'
SMOL = "SmolLM2-135M-Instruct"
# One of each kind: its tab, card and name, its model, what it must hold besides text, and a column of its numbers.
KINDS = (
    ("Attention", "text", "tokens", SMOL, ".tg-arcs path", "weight"),
    ("Attention", "map", "map", SMOL, ".tg-plot svg[x='100%'] image", "1: ·seven"),  # its colour bar
    ("Attention", "heads", "heads", SMOL, ".tg-heads [aria-pressed=true]", None),
    ("Causes", "graph", "circuit", "gpt2", "svg path", "score"),
    ("GRPO", "rollouts", "rollouts", SMOL, ".tg-key", "advantage"),
    ("Logs", "reward", "curves", SMOL, ".tg-plot circle", "series"),
    ("Changes", "replies", "replies", SMOL, "td button", None),
    ("Start", "run", "player", SMOL, ".tg-so-far", None),
)
CONTROLS = ".tg-button:not(td *), [type=range]"
_WORDS = """(sheet, controls) => {
  const walker = sheet.ownerDocument.createTreeWalker(sheet, NodeFilter.SHOW_TEXT);
  const texts = [];
  while (walker.nextNode()) {
    const holder = walker.currentNode.parentElement;
    if (holder.checkVisibility() && !holder.closest(controls)) texts.push(walker.currentNode.data);
  }
  return texts;
}"""


def squeezed(texts):
    return re.sub(r"\s", "", "".join(texts))


def blurred(png, size):
    """Small shifts of a letter or an edge count for little. The margin, where the page shows through, is cut off."""
    picture = Image.open(io.BytesIO(png)).convert("RGB").resize(size, Image.Resampling.BOX)
    return np.array(picture.filter(ImageFilter.BoxBlur(4)), dtype=float)[8:-8, 8:-8]


def saved(visitor, kind):
    return visitor.download(visitor.dialog.get_by_role("button", name=kind, exact=True))


def numbers(visitor):
    return csv.reader(io.StringIO(saved(visitor, "CSV").read_text("utf-8-sig")))


@pytest.mark.main_job
def test_every_kind_of_figure_is_drawn_from_its_file_alone_as_the_page_shows_it(browser, server):
    with (
        Visitor(browser, f"{server.url}?tab=attention", height=1900, scheme="dark") as visitor,
        browser.new_context(offline=True) as elsewhere,
    ):
        reader = elsewhere.new_page()
        preview = visitor.dialog.locator("iframe")
        sheet = preview.content_frame.locator(".tg-paper")
        for title, card, name, model, detail, column in KINDS:
            if not visitor.open(title).card(card).count():
                visitor.root.evaluate("card => window.tokenglass.current.assign({['open.' + card]: true})", card)
            visitor.idle().choose_figure(card, name, "Download")
            expect(sheet.locator(detail).first).to_be_attached()
            file = saved(visitor, "SVG")
            source = file.read_text()
            svg = ElementTree.fromstring(source)
            assert re.findall(r"\w+://[^\"]*|url\([^#]|href=\"(?!data:|#)", source) == ["http://www.w3.org/2000/svg"]
            said = squeezed(svg.itertext())
            assert [text for text in sheet.evaluate(_WORDS, CONTROLS) if squeezed(text) not in said] == [], name
            assert model in said, name
            assert svg.get("width") == "400", name
            assert min(map(float, re.findall(r'font-size="([\d.]+)px', source))) >= 9, name
            size = (400, int(svg.get("height")))
            reader.set_viewport_size({"width": size[0], "height": size[1]})
            reader.goto(file.rename(file.with_suffix(".svg")).as_uri())
            shown = blurred(preview.screenshot(style=f".tg-sheet :is({CONTROLS}) {{ visibility: hidden }}"), size)
            for png in (reader.screenshot(), saved(visitor, "PNG").read_bytes()):
                assert np.quantile(np.abs(blurred(png, size) - shown), 0.999) < 40, name
            if column:
                header, *rows = numbers(visitor)
                assert (column in header, len(rows) > 5) == (True, True), name
            visitor.in_dialog("Close")


@pytest.mark.main_job
def test_an_embedded_map_answers_the_pointer_without_gradio_or_plotly(browser, server, tmp_path):
    with Visitor(browser, f"{server.url}?tab=attention") as author:
        author.at("attention").choose_figure("map", "map", "Download").dialog.get_by_label("Title").fill(TITLE)
        picture = Image.open(saved(author, "PNG"))
        _, *rows = numbers(author)
        author.dialog.press("Escape")
        snippet = author.embed("map", "map")
    assert picture.width == 1200
    with post(tmp_path, snippet) as address, Visitor(browser, address, frame=True) as reader:
        assert reader.at("attention").panel.locator(".tg-own-title").inner_text() == TITLE
        assert reader.root.evaluate("document.documentElement.scrollHeight <= innerHeight")

        def cell(row, column):
            box = reader.panel.locator(".tg-plot image").first.bounding_box()
            shares = (np.array([column, row]) + 0.5) / len(rows)
            return box["x"] + shares[0] * box["width"], box["y"] + shares[1] * box["height"]

        for row, column in ((6, 0), (7, 2), (8, 3)):
            reader.page.mouse.move(*cell(row, column))
            expect(reader.panel.locator(".tg-readout")).to_contain_text(f"{float(rows[row][column + 1]):.4f}")
        expect(reader.panel.locator(".tg-readout")).to_contain_text("“·maple” looks at “·tiger”")
        reader.page.mouse.click(*cell(7, 2))
        assert [reader.idle().state()[field] for field in ("query", "key")] == [7, 2]
        reader.page.mouse.move(*cell(4, 1))
        reader.page.mouse.down()
        reader.page.mouse.move(*cell(8, 5), steps=2)
        reader.page.mouse.up()
        assert reader.idle().state()["window"] == [1, 6, 4, 9]
        fetched = reader.root.evaluate("performance.getEntriesByType('resource').map(({name}) => name)")
        assert {re.sub(r".*/|\?.*", "", name) for name in fetched if "/gradio_api/" not in name} == {
            "light.bundle.js",
            "style.css",
        }
        assert reader.root.evaluate("window.ran") is None
