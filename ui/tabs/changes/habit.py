"""Whether a gain is a new skill or a new way to begin: the hand-over, and pass@k."""

from collections.abc import Iterator, Sequence

from tokenglass.rl.changes.hand_over import Estimate, HandOver
from tokenglass.ui.framework import blocks, controls, figures
from tokenglass.ui.framework.block_types import About, Block, Meter, Pick, Text
from tokenglass.ui.framework.blocks import Child, caption, counted, excerpt
from tokenglass.ui.framework.figures import BLUE, GREY, Spec
from tokenglass.ui.tabs.bars import bar, bars
from tokenglass.ui.tabs.changes import sentences
from tokenglass.ui.tabs.changes.state import Asked, ChangesState
from tokenglass.ui.tabs.results import within

_INTERVALS = "A band is a 95% interval over the problems."


def _sampled(asked: Asked, found: HandOver) -> str:
    return f"Sampled replies to {counted(found.problems, 'problem')}, at temperature {asked.drawing.temperature:g}."


def at_a_glance(asked: Asked, found: HandOver) -> Block:
    """The reward before, after, and between them with the opening that explains the gain, if one does."""
    rewards = [point.reward.mean for point in found.curve]
    floor = min(0, *rewards)
    span = max(1, *rewards) - floor

    def row(label: str, reward: float, remark: str) -> Block:
        return bar(label, Meter((reward - floor) / span, f"{reward:z.2f}"), remark)

    rows = [row("Before", rewards[0], asked.before.name), row("After", rewards[-1], asked.after.name)]
    if point := sentences.explaining_opening(found):
        given = f"such as {excerpt(point.opening, 30)}, written by {asked.writer()}"
        rows.insert(1, row("Before, given only an opening", point.reward.mean, given))
    scale = f"A bar is the mean reward, from {floor:z.2g} to {floor + span:z.2g}."
    return bars(rows, About("gain", "The mean reward, before and after", _sampled(asked, found), scale))


def _with_interval(
    x: Sequence[int], values: Sequence[Estimate], colour: str, name: str, dash: str = "solid"
) -> list[Spec]:
    lows = [each.low for each in values]
    highs = [each.high for each in values]
    line = figures.line(x, [each.mean for each in values], colour, dash, name=name)
    return [figures.between(x, lows, highs, colour, name), line]


def draw(state: ChangesState, asked: Asked, found: HandOver) -> Iterator[Child]:
    yield Text(sentences.about_skill(asked, found), "lead")
    yield blocks.columns(_hand_over(state, asked, found), _passes(asked, found))


def _hand_over(state: ChangesState, asked: Asked, found: HandOver) -> Block:
    curve = found.curve
    places = range(len(curve))
    at = curve.index(sentences.turning_point(found) or curve[1]) if state.cut is None else within(state.cut, len(curve))
    names = [*(str(point.tokens) for point in curve[:-1]), "all"]
    data = _with_interval(places, [point.reward for point in curve], BLUE, "the whole reply")
    data.append(figures.line(places, [point.alone for point in curve], GREY, "dot", name="those tokens alone"))
    x = figures.labelled_axis(f"tokens that {asked.writer()} writes", dict(enumerate(names)))
    method = f"{asked.writer('The')} begins each reply, and {asked.before.name} finishes it."
    about = About(
        "hand-over",
        "Hand-over: the reward when one model begins and the other finishes",
        f"{method} {_sampled(asked, found)}",
        f"The dotted line is what the opening earns with nothing after it. {_INTERVALS}",
    )
    marker = figures.band(at - 0.1, at + 0.1)
    return blocks.box(
        "stack",
        figures.figure(
            "Hand-over", data, x, figures.axis("reward"), 260, about=about, shapes=[marker], pick=Pick(x="cut")
        ),
        caption(f"{method} {about.scale}"),
        controls.stops(state, "cut", names, fallback=at),
        blocks.box("bubble assistant", blocks.box("handed", Text(curve[at].opening, "opening"), Text(curve[at].rest))),
        caption(f"One sample. {asked.writer('The')} wrote what is underlined, and {asked.before.name} the rest."),
    )


def _passes(asked: Asked, found: HandOver) -> Block:
    sentence = sentences.about_passes(asked, found)
    if not found.pass_before:
        return caption(sentence)
    tries = range(1, len(found.pass_before) + 1)
    data = _with_interval(tries, found.pass_before, GREY, "before", dash="dot")
    data += _with_interval(tries, found.pass_after, BLUE, "after")
    y = figures.axis("problems solved (pass@k)", tickformat=".0%", range=[0, 1.03])
    about = About("passes", "Problems solved within k tries", _sampled(asked, found), _INTERVALS)
    return blocks.box(
        "stack",
        figures.figure("Pass at k", data, figures.index_axis("tries, k", len(tries)), y, 260, about=about),
        caption(
            f"Could it do this all along, given a few tries? {sentence} These are fresh samples, so by chance their "
            "rewards differ from a run's own evaluation."
        ),
    )
