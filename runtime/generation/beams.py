"""Beam search by the rules of transformers' `generate`, with one prefill and with no setting but the request's."""

from dataclasses import dataclass

import torch

from tokenglass.runtime.base.tasks import Progress, Task
from tokenglass.runtime.generation import odds
from tokenglass.runtime.generation.prompts import Encoded
from tokenglass.runtime.generation.rows import Rows
from tokenglass.runtime.generation.sampling import check_choice, processed, processors
from tokenglass.runtime.models.network import Network
from tokenglass.runtime.requests import Sampling


@dataclass(frozen=True)
class Beam:
    logp: float = 0.0
    ids: tuple[int, ...] = ()
    chances: tuple[odds.Odds, ...] = ()

    def score(self, length_penalty: float) -> float:
        return self.logp / len(self.ids) ** length_penalty


@torch.inference_mode()
def search(network: Network, prompt: Encoded, settings: Sampling, max_new_tokens: int) -> Task[Beam]:
    width = settings.num_beams
    penalty = settings.length_penalty
    ends = network.model.end_ids
    texts = Rows(network, [prompt])
    going = [Beam()]
    finished = list[Beam]()
    for length in range(1, max_new_tokens + 1):
        yield Progress("Searching the beams", length / max_new_tokens)
        # Enough that `width` go on, even if every beam's best continuations end it.
        ranked = _continuations(network, texts, going, settings, width * max(2, 1 + len(ends)))
        finished += [beam for _, beam in ranked[:width] if beam.ids[-1] in ends or length == max_new_tokens]
        finished = sorted(finished, key=lambda beam: -beam.score(penalty))[:width]
        chosen = [(parent, beam) for parent, beam in ranked if beam.ids[-1] not in ends][:width]
        going = [beam for _, beam in chosen]
        if not going or length == max_new_tokens:
            break
        if len(finished) == width and going[0].score(penalty) <= finished[-1].score(penalty):
            break
        texts.advance([parent for parent, _ in chosen], [beam.ids[-1] for beam in going])
    return finished[0]


def _continuations(
    network: Network, texts: Rows, beams: list[Beam], settings: Sampling, count: int
) -> list[tuple[int, Beam]]:
    """The likeliest beams that are one token longer, each with the index of the one that it continues."""
    logits = texts.logits
    chain = processors(network.model, settings.model_copy(update={"temperature": 0}))
    so_far = torch.tensor([beam.logp for beam in beams]).to(logits.device, non_blocking=True)
    totals = (processed(logits.log_softmax(dim=-1), texts, chain) + so_far[:, None]).flatten()
    top = totals.topk(min(count, len(totals)))
    parents = top.indices // logits.shape[1]
    tokens = top.indices % logits.shape[1]
    columns = torch.stack([column.double() for column in (top.values, parents, tokens)], dim=1)
    report = torch.cat([columns, odds.measure(logits, parents, tokens)], dim=1).cpu()
    check_choice(bool(report[:, 3:].isfinite().all()), bool(report[0, 0].isfinite()))
    found = []
    for logp, parent, token, *numbers in report[report[:, 0].isfinite()].tolist():
        beam = beams[int(parent)]
        found.append((int(parent), Beam(logp, (*beam.ids, int(token)), (*beam.chances, odds.read(numbers)))))
    return found
