"""Many replies at once, turn by turn where they have tools. Their ids are kept, and never tokenised again."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from tokenglass.runtime.generation.prompts import Encoded, Prepared
from tokenglass.runtime.generation.sampling import Measure, Start, sample
from tokenglass.runtime.models.model import Model
from tokenglass.runtime.models.network import Network
from tokenglass.runtime.requests import Sampling


@dataclass
class Row:
    prompt: Prepared
    group: int  # its rows have one prompt, which is read once for all with the same history
    ids: list[int] = field(default_factory=list)
    measures: dict[int, list[float]] = field(default_factory=dict)  # by the place of each token that was drawn

    def room(self, model: Model) -> int:
        return model.context - len(self.prompt) - len(self.ids)


def play(
    network: Network, rows: Sequence[Row], settings: Sampling, max_new_tokens: int, measure: Measure
) -> Iterator[float]:
    """Fills the rows, and yields the share that is done. All that go on after a turn make the next batch."""
    model = network.model
    going = list(rows)
    turn = 0
    done = 0.0
    while going:
        share = (1 - done) / (2 if any(_may_call(row, turn + 1) for row in going) else 1)
        prompts: dict[tuple[int, tuple[int, ...]], int] = {}
        texts: list[Encoded] = []
        starts = []
        for row in going:
            at = prompts.setdefault((row.group, tuple(row.ids)), len(texts))
            if at == len(texts):
                texts.append(row.prompt.encoded.extended(row.ids))
            left = min(max_new_tokens - len(row.measures), row.room(model)) if turn else max_new_tokens
            starts.append(Start(at, most=left))
        longest = max(start.most or 0 for start in starts)
        for step in sample(network, texts, _of_turn(settings, turn), longest, starts, measure=measure):
            for at, token, numbers in zip(step.rows, step.tokens, step.measures, strict=True):
                going[at].measures[len(going[at].ids)] = numbers
                going[at].ids.append(token)
            yield done + share * step.fraction
        done += share
        turn += 1
        waiting = [row for row in going if _may_call(row, turn) and len(row.measures) < max_new_tokens]
        going = []
        for row in waiting:
            if results := _results(model, row):
                row.ids += results
                going.append(row)
            yield done  # a tool may be slow, and Stop is heard only here


def _may_call(row: Row, turns_taken: int) -> bool:
    return row.prompt.tools is not None and turns_taken < row.prompt.tools.max_turns


def _results(model: Model, row: Row) -> tuple[int, ...]:
    prompt = row.prompt
    if prompt.tools is None or row.ids[-1] not in model.end_ids:
        return ()
    reading = prompt.reader.read(model.vocabulary.spell(row.ids, after=prompt.encoded.ids))
    return prompt.tools.answer(model, reading.text, row.room(model))


def _of_turn(settings: Sampling, turn: int) -> Sampling:
    """Each turn has random numbers of its own."""
    if not turn:
        return settings
    seed = np.random.SeedSequence(settings.seed or 0, spawn_key=(turn,)).generate_state(1)[0]
    return settings.model_copy(update={"seed": int(seed)})
