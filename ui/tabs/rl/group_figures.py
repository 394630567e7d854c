"""A group's rollouts, rewards and advantages."""

from collections.abc import Callable

import numpy as np

from tokenglass.rl.critics.values import NAMES
from tokenglass.rl.group import Group
from tokenglass.rl.preview import Preview
from tokenglass.rl.rewards import parts
from tokenglass.ui.framework import blocks, breakdown, figures
from tokenglass.ui.framework.block_types import Block, Pick, Text
from tokenglass.ui.framework.blocks import caption, quoted
from tokenglass.ui.tabs.reward_editor import titles_of

Selection = tuple[int, int]  # a rollout, and a position in it

_MASKED = " Grey tokens are a tool's or the template's: the model reads them, and the loss leaves them out."


def strips(
    group: Group, values: np.ndarray, selection: Selection, name: str, clipped: np.ndarray | None = None
) -> list[Block]:
    """Each rollout as tokens shaded by `values`, on one scale."""
    shades = blocks.scaled(values)
    result: list[Block] = []
    for index, rollout in enumerate(group.rollouts):
        length = len(rollout.tokens)
        is_clipped = [False] * length if clipped is None else clipped[index, :length].tolist()
        marks = [
            "masked" if not is_own else "clipped" if flag else ""
            for is_own, flag in zip(rollout.covered, is_clipped, strict=True)
        ]
        result.append(
            blocks.strip(
                rollout.tokens,
                f"Rollout {index}",
                shades[index, :length],
                field="position",
                selected=selection[1] if index == selection[0] else None,
                assign={"rollout": index},
                marks=marks,
                numbers={name: values[index, :length]},
            )
        )
    return result


def rollout_rows(
    result: Preview, selection: Selection, column: str, editor: Callable[[int, float | None], Block]
) -> list[Block]:
    columns = result.columns()
    shaded = strips(result.group, columns[column].numpy(), selection, column, columns["clipped"].numpy())
    means = (columns["advantage"].sum(dim=1) / result.batch.loss_mask.sum(dim=1)).tolist()
    header = ["", "Rollout", "Reward", "Adv."]
    rows = [
        blocks.box(
            "rollout",
            Text(str(index), "index"),
            strip,
            editor(index, reward),
            Text(f"{mean:+.2f}", "figure"),
        )
        for index, (strip, reward, mean) in enumerate(zip(shaded, result.batch.listed_rewards(), means, strict=True))
    ]
    return [
        blocks.box("rollouts", blocks.box("rollout", *(Text(name, "heading") for name in header)), *rows),
        caption(
            f"Blue tokens have a positive {column} and orange ones a negative one; struck ones are clipped. Click "
            "a token, or edit a reward." + (_MASKED if (result.batch.mask != result.batch.loss_mask).any() else "")
        ),
    ]


def reward_parts(result: Preview, selection: Selection) -> Block:
    """What each part adds to each reward."""
    group = result.group
    listed = result.settings.parts
    scores = parts.score_each(listed, group.replies(group.expected(result.settings)))
    rows = []
    for index, reward in enumerate(result.batch.listed_rewards()):
        own = [of_part[index] for of_part in scores]
        terms = [
            "not scored" if one is None else f"{part.weight * one:z.3g}" for part, one in zip(listed, own, strict=True)
        ]
        total = "none" if reward is None else f"{reward:z.3g}"
        is_replaced = reward is not None and not result.is_unscored and reward != parts.total(listed, own)
        rows.append([str(index), *terms, f"{total}, in place of their sum" if is_replaced else total])
    return blocks.table("Reward by part", ["Rollout", *titles_of(listed), "Reward"], rows, selection[0])


def reasons(result: Preview) -> Block:
    """What each part made of each rollout."""
    group = result.group
    replies = group.replies(group.expected(result.settings))
    marked = parts.mark_each(result.settings.parts, replies)
    return breakdown.of_samples("What the rules took and gave", [reply.text for reply in replies], marked)


def group_advantages(result: Preview, selection: Selection) -> list[Block]:
    first_trained = result.batch.loss_mask.int().argmax(dim=1, keepdim=True)
    advantages = result.terms.advantage.gather(1, first_trained)[:, 0].tolist()
    rewards = result.batch.rewards
    index = selection[0]
    data = [figures.bars(advantages, hovertemplate="rollout %{x}: %{y:+.4f}<extra></extra>")]
    figure = figures.figure(
        "Advantages", data, figures.axis("rollout", dtick=1), figures.axis("advantage"), 230, pick=Pick(x="rollout")
    )
    if not result.batch.scored[index]:
        return [figure, caption(f"Rollout {index} has no reward, so it is left out of the comparison and gets 0.")]
    known = rewards[result.batch.scored]
    gap = f"{rewards[index]:g} − {known.mean():.3g}"
    tokens = "every token" if all(result.group.rollouts[index].covered) else "every token that the model wrote"
    spread = known.std() if len(known) > 1 else 0
    formula = f"({gap}) / ({spread:.3g} + 0.0001)" if result.settings.normalize else gap
    return [
        figure,
        caption(
            f"Each reward is compared with the group's mean. Rollout {index} gets {formula} = "
            f"{advantages[index]:+.3f}, on {tokens}."
        ),
    ]


def along_rollout(result: Preview, selection: Selection) -> list[Block]:
    index, position = selection
    tokens = result.group.rollouts[index].tokens
    series = {name: values[index, : len(tokens)].numpy() for name, values in result.columns().items()}
    steps = range(len(tokens))
    value = figures.line(steps, series["value"], figures.PURPLE, name="value")
    sentence = f"Rollout {index}. {critic_name(result)}"
    if "value_error" in series:
        value["error_y"] = {
            "array": series["value_error"].tolist(),
            "thickness": 1,
            "width": 0,
            "color": figures.PURPLE,
        }
        sentence += " Whiskers are standard errors."
    if "value_held" in series and series["value_held"].any():
        value["marker"] = {"size": 6, "symbol": ["circle-open" if held else "circle" for held in series["value_held"]]}
        sentence += (
            " An open circle was not measured, and repeats the value before it: the samples went to the points after "
            "the least likely tokens, which can change the value most."
        )
    data = [
        figures.bars(series["delta"], name="TD error", opacity=0.45),
        value,
        figures.line(steps, series["return"], figures.GREY, "dot", name="return", mode="lines"),
        figures.line(steps, series["advantage"], name="advantage"),
    ]
    marker = figures.band(position - 0.5, position + 0.5)
    figure = figures.figure(
        "Advantages", data, figures.token_axis("", tokens, steps), {}, 280, shapes=[marker], pick=Pick(x="position")
    )
    sentence += f" Before {quoted(tokens[position])} it expects {series['value'][position]:.2f}."
    return [figure, caption(sentence)]


def critic_name(result: Preview) -> str:
    assert result.critic is not None
    source = result.critic.source
    forks = result.group.forks
    details = {
        "none": "every value is 0",
        "baseline": "the mean reward of the other rollouts",
        "value_head": "a linear head, trained along with PPO",
        "pretrained": "the owner's checkpoint, trained for another policy and reward",
        "imported": "as they came with the file or the link",
        "monte_carlo": f"the rule's mean reward over {len(forks.replies[()]) if forks else 0} fresh continuations",
    }
    edits = ", with your edits" if result.critic.edited else ""
    if (
        source == "monte_carlo"
        and not result.is_unscored
        and any(edit is not None for edit in result.settings.rewards or [])
    ):
        edits += ". Edited rewards do not reach it"
    return f"{NAMES[source]}: {details[source]}{edits}."


def token_table(result: Preview, selection: Selection) -> Block:
    index, position = selection
    columns = {name: values[index].tolist() for name, values in result.columns().items()}
    rows: blocks.Rows = [
        [
            blocks.chip(token.label, assign={"position": at}),
            *(
                ("yes" if values[at] else "no") if isinstance(values[at], bool) else f"{values[at]:.4g}"
                for values in columns.values()
            ),
        ]
        for at, token in enumerate(result.group.rollouts[index].tokens)
    ]
    return blocks.table("Tokens", [f"Rollout {index}", *(name.replace("_", " ") for name in columns)], rows, position)
