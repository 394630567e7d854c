"""All heads at a glance."""

from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np
from PIL import Image

from tokenglass.runtime.attention import head_scores
from tokenglass.runtime.attention.record import Run
from tokenglass.runtime.serving.derived import derived
from tokenglass.ui.framework import blocks
from tokenglass.ui.framework.block_types import About, Block, Heads
from tokenglass.ui.framework.blocks import caption
from tokenglass.ui.tabs import certainty
from tokenglass.ui.tabs.attention.map_figures import Focus

_ALIKE = 1e-4
MEANINGS = {
    "thumbnails": "Each square is one head's whole map, in small. Its colours have a scale of their own.",
    "previous_token": "This is the share of its attention that a head gives to the token just before, on average.",
    "first_token": "This is the average share that a head gives to the first token, where it rests when idle.",
    "induction": "Where a token repeats, this is the average share that a head gives to what followed it before.",
    "entropy": "This is the entropy of a head's attention, in nats: 0 if it looks at one token, more if at many.",
}


def head_grid(focus: Focus, score: str, ablated: Collection[tuple[int, int]]) -> list[Block]:
    survey = head_scores.survey(focus.run)
    marked = [at for at, head in enumerate(survey.heads) if head in ablated]
    grid = Heads(survey.heads, (focus.layer.index, focus.head), marked)
    sentence = MEANINGS[score]
    scale = "A stronger blue means more attention."
    top = None
    if score == "thumbnails":
        grid = replace(grid, sprite=_sprite(focus.run, focus.skip_first))
    else:
        values = survey.scores[score]
        top = float(values.max()) if score == "entropy" else 1
        scale = "A stronger blue means a higher score. Only the highest are printed."
        shades = np.rint(100 * blocks.scaled(values, top)).astype(int).tolist()
        grid = replace(grid, values=[f"{value:.2f}" for value in values], shades=shades, numbers=values.tolist())
        if score == "induction" and not survey.induction_queries:
            sentence += " No token repeats here, so there is nothing to measure."
        else:
            sentence += highest(survey.heads, values)
    if survey.sampled:
        sentence += f" It is taken from a sample of {survey.queries} of the {len(focus.run.tokens):,} tokens."
    if any(layer.kind == "linear" for layer in focus.run.layers):
        sentence += " A linear layer counts each weight's share of the total size."
    about = About("heads", f"All heads: {score.replace('_', ' ')}", sentence, scale, top)
    return [replace(grid, about=about), caption(sentence + " Click a head to open it.")]


def highest(heads: Sequence[tuple[int, int]], values: np.ndarray) -> str:
    if len(heads) > 1 and np.ptp(values) <= _ALIKE:
        return f" All {len(heads):,} heads have the same, {values.max():z.2f}."
    if values.max() < certainty.LEAST_SHOWN:
        return f" No head reaches {certainty.LEAST_SHOWN}."
    order = np.argsort(-values, kind="stable")
    ranking = [(float(values[at]), "head {}.{}".format(*heads[at])) for at in order]
    layer, head = heads[order[0]]
    return f" The highest is layer {layer}, head {head}, with {values.max():.2f}.{certainty.tie(ranking, _ALIKE)}"


@derived
def _sprite(run: Run, skip_first: bool) -> str:
    """All thumbnails in one tall image, each on its own scale."""
    thumbnails = head_scores.survey(run).thumbnails
    top = thumbnails[:, :, int(skip_first) :].max(axis=(1, 2), keepdims=True, initial=1e-9)
    alpha = np.concatenate(np.clip(thumbnails / top, 0, 1) * 255).astype(np.uint8)
    image = Image.new("RGBA", alpha.shape[::-1], (37, 122, 235))
    image.putalpha(Image.fromarray(alpha))
    return blocks.data_url(image)
