"""Continues one text under many steering vectors at once, a row for each."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

from tokenglass.runtime.base.tasks import Progress, Task
from tokenglass.runtime.generation.prompts import Encoded
from tokenglass.runtime.generation.rows import Rows, can_pad
from tokenglass.runtime.generation.sampling import Sampler, Start, Step, row_bytes, uniforms
from tokenglass.runtime.interventions.applying import intervening
from tokenglass.runtime.interventions.kinds import Intervention, Steer
from tokenglass.runtime.models import memory
from tokenglass.runtime.models.network import Network
from tokenglass.runtime.requests import Sampling
from tokenglass.runtime.steering.contrast import Ids


@dataclass(frozen=True)
class _SteerRows(Intervention):
    skips_first_token = True

    vectors: Tensor  # [rows, hidden], zero for a row that is steered at another layer
    going: list[int]  # the rows that are in the batch, which shrinks as texts end
    site: str = field(default="output", kw_only=True)

    def edit(self, values: Tensor) -> Tensor:
        return values + self.vectors[self.going, None].to(values)


def rows_together(network: Network, prompt: Encoded, new_tokens: int) -> int:
    if not (network.shortcuts.steps and can_pad(network, [prompt], new_tokens)):
        return 1
    return max(1, int(memory.batch_bytes(network.model) // row_bytes(network.model, len(prompt) + new_tokens)))


def continuations(
    network: Network, prompt: Encoded, steers: Sequence[Steer], samples: int, settings: Sampling, new_tokens: int
) -> Task[list[Ids]]:
    """`samples` in a row for each vector. Every vector gets the same random numbers, so that they compare fairly."""
    by_row = [steer for steer in steers for _ in range(samples)]
    uniform = uniforms(settings, new_tokens, samples).repeat(1, len(steers))
    sampler = Sampler(network, settings, [Start()] * len(by_row), uniform, None)
    going: list[int] = []
    edits = [
        _SteerRows(layer, _vectors_at(layer, by_row).to(network.device), going)
        for layer in sorted({steer.layer for steer in steers})
    ]
    written: list[list[int]] = [[] for _ in by_row]
    size = rows_together(network, prompt, new_tokens)
    with intervening(network, edits), torch.inference_mode():
        for first in range(0, len(by_row), size):
            batch = range(len(by_row))[first : first + size]
            going[:] = batch
            texts = Rows(network, [prompt] * len(batch), may_pack=False)
            for step in sampler.decode(texts, {row: row - first for row in batch}):
                assert isinstance(step, Step)  # these rows wait for nobody
                going.clear()
                for row, token in zip(step.rows, step.tokens, strict=True):
                    if token not in network.model.end_ids:
                        written[row].append(token)
                        going.append(row)
                yield Progress("Trying layers and strengths", (first + len(batch) * step.fraction) / len(by_row))
    return list(map(tuple, written))


def _vectors_at(layer: int, by_row: Sequence[Steer]) -> Tensor:
    return torch.stack([torch.from_numpy(steer.vector) * (steer.layer == layer) for steer in by_row])
