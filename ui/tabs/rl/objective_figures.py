"""The objective: every token on the clipping curve, and its pushes under two settings."""

import numpy as np
import torch

from tokenglass.rl.preview import Preview
from tokenglass.rl.settings import AnySettings, GrpoSettings
from tokenglass.ui.framework import blocks, figures
from tokenglass.ui.framework.block_types import About, Block, Pick, Text
from tokenglass.ui.framework.blocks import caption
from tokenglass.ui.tabs.rl.group_figures import strips
from tokenglass.ui.tabs.rl.sentences import Selection

_DISTINCT_POINTS = 120  # along each curve; tokens closer than that are drawn as one dot


def _height(ratio: np.ndarray, sign: np.ndarray | float, settings: AnySettings) -> np.ndarray:
    """The objective for an advantage of +1 or -1. For CISPO: the weight that it puts on the log-probability."""
    ratios = torch.tensor(ratio)
    advantage = torch.tensor(sign, dtype=torch.float64)
    return -settings.formula.term(ratios, advantage, torch.ones_like(ratios), settings.bounds)[0].numpy()


def clipping_curve(result: Preview, selection: Selection) -> list[Block]:
    columns = {name: values.numpy() for name, values in result.columns().items()}
    settings = result.settings
    rollouts, positions = np.nonzero(columns["advantage"])
    ratios = columns["ratio"][rollouts, positions]
    signs = np.sign(columns["advantage"][rollouts, positions])
    low, high = settings.clip_range
    margin = min(0.15, high - low)
    span = min(low - margin, ratios.min(initial=1) - margin / 3), max(high + margin, ratios.max(initial=1) + margin / 3)
    is_cispo = settings.formula.is_capped
    corners = [settings.cispo_cap] if isinstance(settings, GrpoSettings) and is_cispo else [low, high]
    curve = np.unique(np.clip([*span, *corners], *span))

    data = []
    for sign, colour, name in ((1.0, figures.BLUE, "good tokens"), (-1.0, figures.ORANGE, "bad tokens")):
        data.append(
            figures.line(
                curve.tolist(), _height(curve, sign, settings), colour, mode="lines", name=name, hoverinfo="skip"
            )
        )
        side = np.flatnonzero(signs == sign)
        side = side[np.unique(np.rint(ratios[side] / (span[1] - span[0]) * _DISTINCT_POINTS), return_index=True)[1]]
        where = list(zip(rollouts[side].tolist(), positions[side].tolist(), strict=True))
        data.append(
            figures.line(
                ratios[side].tolist(),
                _height(ratios[side], sign, settings),
                mode="markers",
                marker={
                    "color": colour,
                    "size": 8,
                    "symbol": ["x" if columns["clipped"][at] else "circle" for at in where],
                },
                customdata=where,
                text=[figures.escaped(result.group.rollouts[index].tokens[at].label) for index, at in where],
                hovertemplate="%{text}: ratio %{x:.3f}<extra></extra>",
                showlegend=False,
            )
        )
    selected_ratio = columns["ratio"][selection][None]
    ring = {"size": 17, "symbol": "circle-open", "color": figures.GREY, "line": {"width": 2}}
    height = _height(selected_ratio, np.sign(columns["advantage"][selection]), settings)
    data.append(
        figures.line(selected_ratio.tolist(), height, mode="markers", marker=ring, hoverinfo="skip", showlegend=False)
    )
    clipped = f"{int(columns['clipped'].sum())} of {blocks.counted(int(result.batch.loss_mask.sum()), 'token')}"
    key = "Each dot is a token, and the ring marks the selected one. A good token is one with a positive advantage. "
    if is_cispo:
        key += "CISPO limits how much a token counts, but never drops it."
    else:
        key += f"Training pushes each dot uphill. Where its line is flat, it is clipped: that holds for {clipped}."
    loss = f"The loss, which training lowers, is {_rounded(result.terms.loss.item())}."
    figure = figures.figure(
        "Clipped objective",
        data,
        figures.axis("ratio: times as likely as when it was sampled"),
        figures.axis("how much it counts" if is_cispo else "objective, for an advantage of ±1"),
        300,
        shapes=[figures.band(low, high)] if settings.clipping and not is_cispo else [],
        pick=Pick(custom=["rollout", "position"]),
        about=About("clipping", "Every token on the clipped objective", loss, key),
    )
    return [figure, caption(f"{key} {loss}")]


def _rounded(value: float) -> str:
    return f"{round(value, 9) + 0.0:.4g}"


def side_by_side(named: list[tuple[str, Preview]], selection: Selection) -> list[Block]:
    """The push of each token under two settings."""
    sides = []
    for side, (name, result) in zip(("left", "right"), named, strict=True):
        shaded = strips(result.group, result.push.numpy(), selection, "push", result.terms.clipped.numpy())
        means = (result.push.sum(dim=1) / result.batch.loss_mask.sum(dim=1)).tolist()
        rows = [
            blocks.box("rollout short", strip, Text(f"{mean:+.4f}", "figure"))
            for strip, mean in zip(shaded, means, strict=True)
        ]
        heading = Text(f"{name}: loss {_rounded(result.terms.loss.item())}", "heading")
        about = About(
            side,
            f"The push on each token under {name}",
            "The push is how fast the loss falls as a token's log-probability rises. A number is its rollout's mean.",
            "Blue tokens are made more likely, and orange ones less.",
            float(result.push.abs().max()),
        )
        sides.append(blocks.box("rollouts", heading, *rows, about=about))
    pushes = " and ".join(f"{result.push[selection]:+.4f} under {name}" for name, result in named)
    return [
        blocks.columns(*sides),
        caption(
            "Blue tokens are pushed up and orange ones down, on each side's own scale. A number is its rollout's mean "
            f"push. The selected token gets {pushes}."
        ),
    ]
