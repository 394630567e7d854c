"""A model's Markdown becomes our own nodes, and nothing else."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tokenglass.ui.framework.block_types import Text
from tokenglass.ui.framework.markdown import one_drawing, prose

PIECES = [
    "*",
    "**",
    "_",
    "`",
    "```py\n",
    "$",
    "$$",
    "\\(",
    "\\)",
    "\\[",
    "\\]",
    "\\frac{",
    "}",
    "^",
    "[a](",
    "![b](",
    ")",
    "|",
    "-",
]
PIECES += [
    "\n",
    "\n\n",
    "> ",
    "1. ",
    "# ",
    "<script>",
    "<http://a.b>",
    "javascript:x",
    "https://a.b",
    "\\href{x}{y}",
    "a",
    " ",
]


def elements(nodes):
    for node in nodes:
        if not isinstance(node, str):
            yield node
            yield from elements(node[2])


def text_of(nodes):
    return "".join(node if isinstance(node, str) else text_of(node[2]) for node in nodes)


@settings(max_examples=500)
@given(st.lists(st.sampled_from(PIECES), max_size=25).map("".join))
def test_any_text_gives_only_inert_nodes(text):
    for tag, attributes, _ in elements(prose(text).nodes):
        assert tag not in ("img", "script")
        assert not attributes.keys() & {"src", "style", "id"}
        assert attributes.get("href", "http://").startswith(("http://", "https://"))
        assert tag == "a" or "href" not in attributes


@pytest.mark.parametrize("text", ["2*3*4 = 24", "It costs $5 or $6.", "<b>a</b> & b", "snake_case_name", "a < b > c"])
def test_plain_text_reads_as_it_was_written(text):
    assert text_of(prose(text).nodes) == text


@pytest.mark.parametrize(
    "text", ["$\\frac{a}{b}$", "\\(\\frac{a}{b}\\)", "$$\n\\frac{a}{b}\n$$", "\\[\n\\frac{a}{b}\n\\]"]
)
def test_each_way_to_write_mathematics(text):
    assert "mfrac" in [tag for tag, _, _ in elements(prose(text).nodes)]


def test_what_cannot_be_set_is_shown_as_its_source():
    assert prose("$\\left( x^$").nodes == [["p", {}, [["code", {}, ["\\left( x^"]], ""]]]
    assert text_of(prose("```nothing\nx = 1").nodes) == "x = 1"
    for text in ("a" * 40_000, "*" * 3000 + "a" + "*" * 3000):
        assert prose(text) == Text(text, "message")


@pytest.mark.parametrize(
    "text",
    [
        f"[a]: https://a.b/{'c' * 15_000}\n\n{'[a] ' * 100}",
        "|a" * 250 + "|\n" + "|-" * 250 + "|\n" + "|a\n" * 250,
        "[" * 20_000,
    ],
    ids=["reference", "table", "brackets"],
)
def test_a_text_that_would_swell_is_shown_as_it_was_written(text):
    assert prose(text) == Text(text, "message")


def test_the_replies_of_a_drawing_share_one_budget():
    def plain_ones(text, count):
        with one_drawing():
            return [isinstance(prose(text), Text) for _ in range(count)]

    heavy = plain_ones("- *a*\n" * 500, 32)
    assert heavy == sorted(heavy) == plain_ones("- *a*\n" * 500, 32)
    assert (heavy[0], heavy[-1]) == (False, True)
    usual = "A **bold** claim, and some words after it.\n\n- one\n- two\n\n```python\nprint(1 + 1)\n```\n\n" * 5
    assert not any(plain_ones(usual, 100))
