"""The objective: every token on the clipping curve, and one token's own arithmetic."""

import numpy as np
import torch

from tokenglass.rl.preview import Preview
from tokenglass.rl.settings import AnySettings, GrpoSettings, PpoSettings
from tokenglass.ui.framework import blocks, figures
from tokenglass.ui.framework.block_types import Block, Pick, Text
from tokenglass.ui.framework.blocks import caption, quoted
from tokenglass.ui.tabs.rl.group_figures import Selection, strips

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
    for sign, colour, name in ((1.0, figures.BLUE, "advantage > 0"), (-1.0, figures.ORANGE, "advantage < 0")):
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
    figure = figures.figure(
        "Clipped objective",
        data,
        figures.axis("ratio: p now / p when sampled"),
        figures.axis("weight on log p" if is_cispo else "objective / |advantage|"),
        260,
        shapes=[figures.band(low, high)] if settings.clipping and not is_cispo else [],
        pick=Pick(custom=["rollout", "position"]),
    )
    counts = f"{int(columns['clipped'].sum())} of {blocks.counted(int(result.batch.loss_mask.sum()), 'token')}"
    how = (
        "CISPO caps a token's weight but never drops it"
        if is_cispo
        else f"On a flat part a token's advantage gives it no push. That holds for {counts}"
    )
    return [
        figure,
        caption(
            f"Dots are tokens, and the ring is the selected one. {how}. The loss is "
            f"{_rounded(result.terms.loss.item())}."
        ),
    ]


def _rounded(value: float) -> str:
    return f"{round(value, 9) + 0.0:.4g}"


def token_arithmetic(result: Preview, selection: Selection) -> list[Block]:
    numbers = {name: values[selection].item() for name, values in result.columns().items()}
    settings = result.settings
    terms = result.terms
    ratio = numbers["ratio"]
    advantage = numbers["advantage"]
    (low, high) = settings.clip_range
    steps = _gae_steps(result, settings, selection) if isinstance(settings, PpoSettings) else []
    sampled = result.batch.old_logp[selection].exp().item()
    how = (
        "the rollout's geometric mean"
        if settings.formula.has_rollout_ratio
        else f"{numbers['prob_before']:.4g} / {sampled:.4g}"
    )
    steps.append(("ratio ρ", how, ratio))
    if isinstance(settings, GrpoSettings) and settings.formula.is_capped:
        weight = f"min({ratio:.4g}, {settings.cispo_cap:g})" if settings.clipping else f"{ratio:.4g}"
        how = f"−{weight} × {advantage:.4g} × log {numbers['prob_before']:.4g}"
    elif settings.clipping:
        how = f"−min({ratio:.4g} × {advantage:.4g}, clip({ratio:.4g}, {low:.6g}, {high:.6g}) × {advantage:.4g})"
    else:
        how = f"−{ratio:.4g} × {advantage:.4g}"
    steps.append(("policy term", how, terms.policy[selection].item()))
    if isinstance(settings, GrpoSettings):
        steps.append(("KL term", f"{settings.kl_weight:g} × {numbers['kl']:.4g}", settings.kl_weight * numbers["kl"]))
    weight = f"1/{1 / terms.weight[selection].item():.0f}"
    steps.append(("push", f"−{weight} (its share of the loss) × the slope of that in log p", numbers["push"]))
    steps.append(
        (
            "probability",
            f"{numbers['prob_before']:.4g}, after an idealised step of {settings.step_size:g}",
            numbers["prob_after"],
        )
    )
    token = quoted(result.group.rollouts[selection[0]].tokens[selection[1]])
    rows = [(name, how, _rounded(value)) for name, how, value in steps]
    return [
        blocks.table("This token", [token, "How", "Value"], rows),
        Text(f"{token} {_verdict(numbers, settings)}", "verdict"),
    ]


def _gae_steps(result: Preview, settings: PpoSettings, selection: Selection) -> list[tuple[str, str, float]]:
    gae = result.terms.gae
    assert gae is not None
    index, position = selection

    def pair(values: torch.Tensor) -> tuple[float, float]:
        """At this token and the next."""
        return values[index, position].item(), values[index, position + 1 : position + 2].sum().item()

    (reward, _), (value, next_value), (delta, _), (estimate, following) = map(
        pair, (gae.reward, gae.value, gae.delta, gae.unwhitened)
    )
    steps = [
        (
            "TD error δ",
            f"r + γV′ − V = {reward + 0.0:.3g} + {settings.gamma:g} × {next_value:.3g} − {value:.3g}",
            delta,
        ),
        (
            "advantage",
            f"δ + γλA′ = {delta:.3g} + {settings.gamma * settings.gae_lambda:.3g} × {following:.3g}",
            estimate,
        ),
    ]
    if settings.normalize:
        steps.append(("whitened", "(A − mean) / std over all tokens", gae.advantage[selection].item()))
    return steps


def _verdict(numbers: dict[str, float], settings: AnySettings) -> str:
    advantage = numbers["advantage"]
    push = numbers["push"]
    direction = "up" if push > 0 else "down"
    if numbers["clipped"]:
        rest = f" Only the KL term still pushes it {direction}." if push else ""
        moved = "risen" if advantage > 0 else "fallen"
        subject = "its rollout, per token," if settings.formula.has_rollout_ratio else "it"
        return (
            f"is clipped: {subject} has already {moved} to {numbers['ratio']:.5g} times its old probability, so its "
            f"advantage no longer pushes it.{rest}"
        )
    if not push:
        return "is held: " + (
            "the pulls on it cancel." if advantage else "its advantage is 0, and nothing else pulls on it."
        )
    if advantage * push <= 0:
        return f"is pushed {direction} by the KL term, back towards the reference model."
    did = "better" if advantage > 0 else "worse"
    if isinstance(settings, GrpoSettings):
        return f"is pushed {direction}, because its rollout did {did} than the group's mean."
    return f"is pushed {direction}, because it did {did} than {'average' if settings.normalize else 'expected'}."


def side_by_side(named: list[tuple[str, Preview]], selection: Selection) -> list[Block]:
    """The push of each token under two settings."""
    sides = []
    for name, result in named:
        shaded = strips(result.group, result.push.numpy(), selection, "push", result.terms.clipped.numpy())
        means = (result.push.sum(dim=1) / result.batch.loss_mask.sum(dim=1)).tolist()
        rows = [
            blocks.box("rollout short", strip, Text(f"{mean:+.4f}", "figure"))
            for strip, mean in zip(shaded, means, strict=True)
        ]
        heading = Text(f"{name}: loss {_rounded(result.terms.loss.item())}", "heading")
        sides.append(blocks.box("rollouts", heading, *rows))
    pushes = " and ".join(f"{result.push[selection]:+.4f} under {name}" for name, result in named)
    return [
        blocks.columns(*sides),
        caption(f"Colour is the push, on each side's own scale; numbers are means. The selected token gets {pushes}."),
    ]
