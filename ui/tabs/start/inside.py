"""The last lesson: what the recorded sums run changed, as the Changes tab measured it."""

from tokenglass.rl.logs.record import Log
from tokenglass.runtime.changes.records import ChangedReply
from tokenglass.ui.framework import blocks
from tokenglass.ui.framework.block_types import About, Block, Meter, Text
from tokenglass.ui.framework.blocks import counted, excerpt
from tokenglass.ui.tabs.bars import bar, bars
from tokenglass.ui.tabs.changes import sentences
from tokenglass.ui.tabs.changes.state import Findings
from tokenglass.ui.tabs.start.guesses import Estimate, Lesson, paragraph
from tokenglass.ui.tabs.start.starts import three_starts
from tokenglass.ui.viewer import recordings


def lesson(found: Findings, log: Log) -> Lesson:
    skill = found.skill
    assert skill is not None
    assert found.reply is not None
    untrained, *_, trained = skill.curve
    turning = sentences.turning_point(skill)
    point = turning or skill.curve[(len(skill.curve) - 1) // 2]
    opening = counted(point.tokens, "token")
    gain = trained.reward.mean - untrained.reward.mean
    share = (point.reward.mean - untrained.reward.mean) / gain if skill.gain.low > 0 and gain > 0 else None
    if share is None:
        meaning = "The training brought no clear gain, so there is none to explain."
    elif turning and share >= sentences.MOST_OF_IT:
        meaning = "So it could add all along, and the training mostly taught it how to begin."
    elif turning:
        meaning = f"So {share:.0%} of the gain comes from how the reply begins, and the rest from what follows."
    else:
        meaning = "So the gain is more than a new way to begin."
    rows: list[Block] = [
        Text("The share of right replies, when the trained model writes the underlined part", "subtitle")
    ]
    for each in skill.curve:
        handed = "all tokens" if each is trained else counted(each.tokens, "token")
        reply = blocks.box("handed", Text(each.opening, "opening"), Text(each.rest))
        rows.append(bar(reply, Meter(each.reward.mean, f"{handed}: {each.reward.mean:.0%}")))
    about = About(
        "hand-over",
        "The trained model begins, and the untrained one finishes",
        f"Sampled replies to {counted(skill.problems, 'held-out sum')}, with one of them as an example in each row.",
        "A bar is the share of right replies. The underlined text is the trained model's.",
    )
    return Lesson(
        setup=[
            paragraph(
                f"Back to the sums. In a fresh test, the untrained model gets {untrained.reward.mean:.0%} right, and "
                f"the trained one {trained.reward.mean:.0%}. Did it learn to add? To find out, we let the trained "
                f"model write only the first {opening} of each reply, and the untrained one has to finish."
            ),
            blocks.box("exhibit handed", Text(point.opening, "opening"), Text(" …")),
        ],
        guess=Estimate(
            "How many sums does the untrained model now get right?",
            point.reward.mean,
            (point.reward.low, point.reward.high),
        ),
        finding=f"Handed the first {opening}, the untrained model gets {point.reward.mean:.0%} right. {meaning}",
        picture=bars(rows, about),
        remarks=[_where(found.reply)],
        origin=f"{recordings.label(log)} {three_starts(found, log)}",
    )


def _where(reply: ChangedReply) -> str:
    token = reply.tokens[reply.largest]
    said = (
        f"In the reply {excerpt(reply.text)}, the training changed the prediction most at "
        f"{excerpt(token.label.replace('·', ' '))}, whose probability {sentences.course(token)}."
    )
    layers = sentences.carrying_layers(token)
    if not layers:
        return said
    share = sum(sentences.steps_of(token)[layer] for layer in layers)
    where = f"layer {layers[0]}" if len(layers) == 1 else f"layers {layers[0]} to {layers[-1]}"
    return (
        f"{said} Inside, the model works in {len(token.recovered)} layers, one after another, and {share:.0%} of that "
        f"change arises in {where}."
    )
