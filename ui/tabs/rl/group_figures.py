"""A group's rollouts, rewards and advantages."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from tokenglass.rl.critics.values import NAMES
from tokenglass.rl.group import Group
from tokenglass.rl.preview import Preview
from tokenglass.rl.rewards import parts
from tokenglass.ui.framework import blocks, breakdown, figures
from tokenglass.ui.framework.block_types import About, Block, Pick, Text
from tokenglass.ui.framework.blocks import caption
from tokenglass.ui.tabs.bars import signed
from tokenglass.ui.tabs.reward_editor import titles_of
from tokenglass.ui.tabs.rl.sentences import Selection, rollout_advantages

_LABELLED = 16  # rollouts or tokens; more leave no room for large labels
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
    means = rollout_advantages(result)
    top = float(np.abs(means).max())
    header = ["", "Rollout: one reply of the model", "Reward", "Mean advantage" if result.critic else "Advantage"]
    rows = [
        blocks.box(
            "rollout", Text(str(index), "index"), strip, editor(index, reward), signed(mean, top, f"{mean:+z.2f}")
        )
        for index, (strip, reward, mean) in enumerate(
            zip(shaded, result.batch.listed_rewards(), means.tolist(), strict=True)
        )
    ]
    is_credit = result.critic and column == "advantage" and not result.settings.normalize
    key = f"Blue tokens have a positive {column}, and orange ones a negative one."
    key += " From an uncoloured token on, things went as the critic expected." if is_credit else ""
    key += " Tokens that are struck out are clipped." if columns["clipped"].any() else ""
    key += _MASKED if (result.batch.mask != result.batch.loss_mask).any() else ""
    method = "the critic's predictions" if result.critic else "the group's mean reward"
    about = About(
        "rollouts",
        f"{len(rows)} rollouts, coloured by each token's {column}",
        f"An advantage compares what was earned with {method}.",
        key,
        float(columns[column].abs().max()),
    )
    heading = blocks.box("rollout", *(Text(name, "heading") for name in header))
    return [
        blocks.box("rollouts", heading, *rows, about=about),
        caption(f"{key} Click a token, or type another reward."),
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
    return breakdown.of_samples("Why each rollout got its reward", [reply.text for reply in replies], marked)


def group_advantages(result: Preview, selection: Selection) -> list[Block]:
    """Each reward, hanging from the group's mean."""
    advantages = rollout_advantages(result)
    scored = np.flatnonzero(result.batch.scored.numpy())
    rewards = result.batch.rewards.numpy()
    mean = float(rewards[scored].mean())
    colours = [figures.BLUE if advantages[at] >= 0 else figures.ORANGE for at in scored]
    dots = figures.line(
        scored.tolist(),
        rewards[scored],
        mode="markers+text" if len(rewards) <= _LABELLED else "markers",
        marker={"size": 12, "color": colours},
        text=[f"{advantages[at]:+z.2f}" for at in scored],
        textposition="middle right",
        textfont={"color": figures.GREY, "size": 13},
        name="reward, with its advantage",
        hovertemplate="rollout %{x}: reward %{y:.4g}, advantage %{text}<extra></extra>",
    )
    span = [-0.5, len(rewards) - 0.5]
    level = figures.line(span, [mean, mean], figures.GREY, "dash", mode="lines", name="mean reward", hoverinfo="skip")
    stems = [
        {
            "type": "line",
            "x0": at,
            "x1": at,
            "y0": mean,
            "y1": rewards[at].item(),
            "line": {"color": colour, "width": 3},
        }
        for at, colour in zip(scored.tolist(), colours, strict=True)
    ]
    index = selection[0]
    scaled = ", divided by the group's standard deviation" if result.settings.normalize else ""
    about = About(
        "advantages",
        "Each reward against its group's mean",
        f"An advantage is the reward minus the group's mean{scaled}.",
        "A dot is a rollout's reward, and the number beside it its advantage. The dashed line is the mean.",
    )
    figure = figures.figure(
        "Advantages",
        [dots, level],
        figures.index_axis("rollout", len(rewards), range=span, showgrid=False, zeroline=False),
        figures.axis("reward"),
        280,
        shapes=[*stems, figures.band(index - 0.5, index + 0.5)],
        pick=Pick(x="rollout"),
        about=about,
    )
    if index not in scored:
        return [figure, caption(f"Rollout {index} has no reward, so it is left out of the comparison and gets 0.")]
    gap = rewards[index] - mean
    place = f"{abs(gap):.3g} {'above' if gap > 0 else 'below'}" if advantages[index] else "exactly"
    said = f"Rollout {index} earned {rewards[index]:zg}, which is {place} the group's mean of {mean:z.3g}."
    if result.settings.normalize and advantages[index]:
        said += (
            f" That is divided by the rewards' standard deviation, {rewards[scored].std(ddof=1):.3g}, so that every "
            "group pushes about as hard."
        )
    tokens = "Each of its tokens" if all(result.group.rollouts[index].covered) else "Each token that the model wrote"
    return [figure, caption(f"{said} {tokens} gets the advantage {advantages[index]:+z.3f}.")]


def along_rollout(result: Preview, selection: Selection) -> list[Block]:
    """A value stands between two tokens, so the line moves across the token that changed it."""
    index, position = selection
    tokens = result.group.rollouts[index].tokens
    series = {name: values[index, : len(tokens)].numpy() for name, values in result.columns().items()}
    own = np.flatnonzero(result.group.rollouts[index].covered)
    value = figures.line(
        (own - 0.5).tolist(), series["value"][own], figures.PURPLE, name="predicted reward", hoverinfo="skip"
    )
    value["line"]["width"] = 3
    key = "The line is the reward that the critic predicts so far. A bar is a token's advantage."
    if "value_error" in series:
        errors = series["value_error"][own].tolist()
        value["error_y"] = {"array": errors, "thickness": 1, "width": 0, "color": figures.PURPLE}
        key += " The thin whiskers show how unsure the prediction is, as one standard error."
    if "value_held" in series and series["value_held"].any():
        value["marker"] = {"size": 9, "symbol": np.where(series["value_held"][own], "circle-open", "circle").tolist()}
        key += " To save time, the critic was not asked at the hollow points, so they repeat its last answer."
    data = [figures.bars(series["advantage"], name="advantage", opacity=0.55, showlegend=False), value]
    if result.batch.scored[index]:
        diamond = {"size": 13, "symbol": "diamond", "color": figures.PURPLE}
        earned = [result.batch.rewards[index].item()]
        data.append(
            figures.line(
                [len(tokens) - 0.5], earned, mode="markers", marker=diamond, name="real reward", hoverinfo="skip"
            )
        )
    across = figures.token_axis("", tokens, range(len(tokens))) | {"range": [-0.8, len(tokens) - 0.2]}
    if len(tokens) <= _LABELLED:  # they read as a text, and turn only where they must
        del across["tickangle"]
        across["tickfont"] = {"size": 14}
    figure = figures.figure(
        "Advantages",
        data,
        across,
        figures.axis(f"reward of rollout {index}"),
        300,
        shapes=[figures.band(position - 0.5, position + 0.5)],
        pick=Pick(x="position"),
        about=About("advantages", f"The critic's prediction along rollout {index}", critic_name(result), key),
    )
    whole_columns = replace(figure, layout={**figure.layout, "hovermode": "x"})  # or a flat bar could not be clicked
    return [whole_columns, caption(f"{key} {critic_name(result)}")]


def critic_name(result: Preview) -> str:
    assert result.critic is not None
    source = result.critic.source
    forks = result.group.forks
    details = {
        "none": "every prediction is 0",
        "baseline": "it predicts the mean reward of the other rollouts",
        "value_head": "it is a small layer on top of the model, trained along with PPO",
        "pretrained": "it is the owner's own, trained for another model and reward",
        "imported": "its predictions came with the file or the link",
        "monte_carlo": f"it lets the model finish {len(forks.replies[()]) if forks else 0} times from a point, and "
        "takes the mean reward",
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
    if not result.settings.step_size:  # it would only repeat the probability before
        del columns["prob_after"]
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
