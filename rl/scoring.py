"""Teacher-forced log-probabilities of completions, and the gradient of a loss on them.

Where the model allows it, nothing is read twice. Short texts are packed, so that all they begin with in common is read
once. A long prompt is read once, and its completions go on from its cache. Either way, a pass holds as many as fit.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from tokenglass.rl.group import Group, Source
from tokenglass.runtime.base.errors import require_finite
from tokenglass.runtime.generation.prompts import Encoded
from tokenglass.runtime.generation.rows import can_pad
from tokenglass.runtime.generation.sampling import batches_by_prompt
from tokenglass.runtime.generation.teacher_forcing import forced_logits
from tokenglass.runtime.models import caches, memory, packing
from tokenglass.runtime.models.checkpointing import checkpointed
from tokenglass.runtime.models.model import Model
from tokenglass.runtime.models.network import Network, final_hidden

_MEASURED_POSITIONS = 512  # at a time: their logits are the largest tensors of a pass
_TEXTS_IN_A_PACK = 4  # at least. With fewer, reading the prompt again for each pack costs more than packing saves.


@dataclass(frozen=True)
class Completions:
    prompts: Sequence[Encoded]
    prompt_of: Sequence[int]  # for each completion
    ids: Sequence[tuple[int, ...]]
    temperature: float
    teacher: Tensor | None = None  # [completions, longest, vocabulary]: its log-probabilities

    @classmethod
    def of(cls, source: Source, ids: Sequence[tuple[int, ...]]) -> "Completions":
        return cls([source.problem.prompt.encoded], [0] * len(ids), ids, source.policy.temperature)

    @classmethod
    def of_groups(cls, groups: Sequence[Group]) -> "Completions":
        sources = [group.source for group in groups if group.source]
        return cls(
            prompts=[source.problem.prompt.encoded for source in sources],
            prompt_of=[at for at, group in enumerate(groups) for _ in group.rollouts],
            ids=[rollout.ids for group in groups for rollout in group.rollouts],
            temperature=sources[0].policy.temperature,
        )

    @property
    def longest(self) -> int:
        return max(map(len, self.ids))

    def fed(self, row: int) -> tuple[int, ...]:
        """All that is read to predict a completion: its prompt, and itself without its last token."""
        return (*self.prompts[self.prompt_of[row]].ids, *self.ids[row][:-1])


@dataclass(frozen=True)
class Scores:
    """On the CPU, [rollouts, longest], zero beyond each rollout's end."""

    logp: Tensor
    features: Tensor  # [rollouts, longest, hidden]: the state before each token, at unit length
    teacher_kl: Tensor | None = None  # KL(policy ‖ teacher), where the completions have a teacher


def working_bytes(model: Model, prompt_tokens: int, new_tokens: int) -> float:
    """The peak of a `Gradient`, which is above that of `score`."""
    whole = prompt_tokens + new_tokens
    row = 5 * memory.cache_bytes(model, whole) + memory.logits_bytes(model, new_tokens)
    return memory.backward_bytes(model, whole) + max(row, memory.batch_bytes(model))


@torch.no_grad()
def score(network: Network, completions: Completions) -> Scores:
    parts = {tuple(rows): reader.score(rows) for reader in _readers(network, completions) for rows in reader.passes}
    order = torch.tensor([row for rows in parts for row in rows]).argsort()
    names = "logp", "features"
    result = Scores(*(torch.cat([getattr(part, name) for part in parts.values()])[order] for name in names))
    require_finite(result.logp)
    return result


@torch.no_grad()
def distributions(network: Network, completions: Completions) -> tuple[Tensor, Tensor]:
    """All log-probabilities before each token, as in `Completions.teacher`, and those of the tokens themselves."""
    shape = len(completions.ids), completions.longest
    whole = torch.zeros(*shape, network.model.anatomy.vocabulary, dtype=torch.float32)
    own = torch.zeros(shape, dtype=torch.float64)
    for reader in _readers(network, completions):
        for rows in reader.passes:
            read = reader.read(rows)
            logp = (read.logits.float() / completions.temperature).log_softmax(dim=-1).cpu()
            places = torch.tensor(rows)[read.row], read.position
            whole[places] = logp
            own[places] = logp.gather(-1, read.targets[:, None])[:, 0].double() * read.is_real
    require_finite(own)
    return whole, own


class Gradient:
    """The gradient of a loss that is a sum over rollouts, gathered from as many passes as memory requires.

    with torch.enable_grad():
        for rows, scores in gradient.passes(completions):
            gradient.backward(loss_of(rows, scores.logp))
    """

    def __init__(self, network: Network, weights: list[Tensor]) -> None:
        self.total = [torch.zeros_like(weight) for weight in weights]
        self._network = network
        self._weights = weights
        self._prompts: list[Tensor] = []  # the keys and values that the present pass goes on from
        self._at_prompts: list[Tensor] = []

    def passes(
        self, completions: Completions, only: Collection[int] | None = None
    ) -> Iterator[tuple[list[int], Scores]]:
        """Some rollouts' numbers, and their scores with a graph to the weights."""
        for reader in _readers(self._network, completions, only):
            self._prompts = reader.cuts
            self._at_prompts = [torch.zeros_like(cut, dtype=torch.float32) for cut in reader.cuts]
            for rows in reader.passes:
                yield rows, reader.score(rows)
            if reader.cuts:
                # From the prompts' keys and values back through the prompts, once for all their rollouts.
                pairs = zip(reader.states, self._at_prompts, strict=True)
                product = torch.stack([(state * gradient).sum().cpu() for state, gradient in pairs]).sum()
                torch._foreach_add_(self.total, self._network.gradients(product, self._weights))

    def backward(self, loss: Tensor) -> None:
        """Adds the gradient of the present pass's share of the loss."""
        found = self._network.gradients(loss, self._weights + self._prompts)
        torch._foreach_add_(self.total + self._at_prompts, found)


class _Read(NamedTuple):
    """A line for each position of a pass at which a token is predicted."""

    logits: Tensor  # [lines, vocabulary]
    hidden: Tensor  # [lines, hidden]
    targets: Tensor
    row: Tensor  # among those of the pass
    position: Tensor  # in its completion
    is_real: Tensor  # false at padding


class _Reader:
    """Rollouts that are read with their prompt before each."""

    def __init__(self, network: Network, completions: Completions, passes: list[list[int]]) -> None:
        self.passes = passes  # the rows of each
        self.states: list[Tensor] = []  # what the rollouts share, with its graph
        self.cuts: list[Tensor] = []  # the same without, where the rollouts' gradient stops
        self._network = network
        self._completions = completions

    def read(self, rows: list[int]) -> _Read:
        """Padding comes after each rollout, where a causal model cannot see it."""
        texts = [self._completions.ids[row] for row in rows]
        length = max(map(len, texts))
        targets = torch.tensor([[*ids] + [ids[-1]] * (length - len(ids)) for ids in texts])
        with final_hidden(self._network) as states:
            logits = self._logits(rows, targets[:, :-1])
        hidden = states[0] if len(states) == 1 else torch.cat([states[0], states[1][:, states[0].shape[1] :]], dim=1)
        row, position = torch.ones_like(targets).nonzero().T
        is_real = position < torch.tensor([len(ids) for ids in texts])[row]
        return _Read(logits.flatten(0, 1), hidden[:, -length:].flatten(0, 1), targets.flatten(), row, position, is_real)

    def score(self, rows: list[int]) -> Scores:
        completions = self._completions
        read = self.read(rows)

        def in_rows(lines: Tensor) -> Tensor:
            table = torch.zeros(len(rows), completions.longest, *lines.shape[1:], dtype=lines.dtype)
            places = read.row[read.is_real], read.position[read.is_real]
            return table.index_put(places, lines.cpu()[read.is_real])

        logp = _of_targets(read.logits, read.targets.to(read.logits.device), completions.temperature)
        features = functional.normalize(read.hidden.detach().float(), dim=-1)
        teacher_kl = None
        if completions.teacher is not None:
            taught = completions.teacher[torch.tensor(rows)[read.row], read.position]
            teacher_kl = in_rows(_reverse_kl(read.logits.float() / completions.temperature, taught).double())
        return Scores(in_rows(logp.double()), in_rows(features), teacher_kl)

    def _prompts(self, rows: list[int]) -> list[tuple[int, ...]]:
        return [self._completions.prompts[self._completions.prompt_of[row]].ids for row in rows]

    def _logits(self, rows: list[int], fed: Tensor) -> Tensor:
        ids = torch.cat([torch.tensor(self._prompts(rows)), fed], dim=1)
        with checkpointed(self._network, ids.numel()):
            return forced_logits(self._network, ids, fed.shape[1] + 1)


class _SharingReader(_Reader):
    """Rollouts that go on from their prompts' cache."""

    def __init__(self, network: Network, completions: Completions, passes: list[list[int]]) -> None:
        super().__init__(network, completions, passes)
        self._lines = list(dict.fromkeys(self._prompts([row for rows in passes for row in rows])))
        ids, self._present = caches.left_padded([prompt[:-1] for prompt in self._lines])
        with checkpointed(network, ids.numel()):
            _, self._cache = network.forward(ids, cached=True, present=self._present)
        for layer in self._cache.layers:
            for name in ("keys", "values"):
                if (state := getattr(layer, name)) is not None and state.requires_grad:
                    self.states.append(state)
                    self.cuts.append(state.detach().requires_grad_())
                    setattr(layer, name, self.cuts[-1])

    def _logits(self, rows: list[int], fed: Tensor) -> Tensor:
        prompts = self._prompts(rows)
        cache = caches.duplicate(self._cache)
        lines = [self._lines.index(prompt) for prompt in prompts]
        cache.reorder_cache(torch.tensor(lines))
        ids = torch.cat([torch.tensor([prompt[-1:] for prompt in prompts]), fed], dim=1)
        present = caches.continued(self._present, lines, ids.shape[1])
        return forced_logits(self._network, ids, ids.shape[1], cache=cache, present=present)


class _PackingReader(_Reader):
    """Rollouts that are read with their prompts as one row, without padding."""

    def read(self, rows: list[int]) -> _Read:
        pack = packing.Pack([self._completions.fed(row) for row in rows])
        texts = [self._completions.ids[row] for row in rows]
        wanted = [place for places, ids in zip(pack.places, texts, strict=True) for place in places[-len(ids) :]]
        with final_hidden(self._network) as states:
            logits, _ = pack.read(self._network, wanted)
        lines = [(token, row, position) for row, ids in enumerate(texts) for position, token in enumerate(ids)]
        targets, row, position = torch.tensor(lines).T
        return _Read(logits, states[0][0, wanted], targets, row, position, torch.ones_like(row, dtype=torch.bool))


def _readers(network: Network, completions: Completions, only: Collection[int] | None = None) -> Iterator[_Reader]:
    """The same with and without a gradient, so that both round alike."""
    model = network.model
    prompts = completions.prompts
    longest = completions.longest
    whole = max(map(len, prompts)) + longest
    room = memory.batch_bytes(model)
    pack_size = min(packing.MOST_TOKENS, int(room // (memory.graph_bytes(model, 1) + memory.logits_bytes(model, 1))))
    if network.shortcuts.packs and whole * _TEXTS_IN_A_PACK <= pack_size:
        yield _PackingReader(network, completions, _packed_passes(completions, only, pack_size))
        return
    may_switch = whole > (model.anatomy.rope_switch or whole)
    new_bytes = memory.graph_bytes(model, longest) + memory.logits_bytes(model, longest)
    shares = network.shortcuts.extends and min(map(len, prompts)) > 1 and not may_switch and new_bytes <= room
    if shares:
        size = max(1, int(room // (new_bytes + 3 * memory.cache_bytes(model, whole))))
    elif network.shortcuts.steps and not may_switch:
        size = max(1, int(room // (memory.graph_bytes(model, whole) + memory.logits_bytes(model, longest))))
    else:
        size = 1
    together = size if shares and can_pad(network, prompts, longest) else 1
    for family in batches_by_prompt(completions.prompt_of, together):
        rows = [row for members in family.values() for row in members if only is None or row in only]
        passes = [rows[first : first + size] for first in range(0, len(rows), size)]
        if passes:
            yield (_SharingReader if shares else _Reader)(network, completions, passes)


def _packed_passes(completions: Completions, only: Collection[int] | None, tokens: int) -> list[list[int]]:
    """Equal completions share their tokens but not their logits, so a pass's rows are limited too."""
    rows = [row for row in range(len(completions.ids)) if only is None or row in only]
    packs = packing.filled([completions.fed(row) for row in rows], tokens)
    size = 2 * tokens // completions.longest
    return [[rows[at] for at in pack[first : first + size]] for pack in packs for first in range(0, len(pack), size)]


def _reverse_kl(logits: Tensor, teacher: Tensor) -> Tensor:
    """Two models of one tokenizer may pad their vocabularies to different sizes."""
    size = min(logits.shape[-1], teacher.shape[-1])
    own = logits[..., :size].log_softmax(dim=-1)
    taught = teacher[..., :size].to(own.device).log_softmax(dim=-1)
    return torch.linalg.vecdot(own.exp(), own - taught)


def _of_targets(logits: Tensor, targets: Tensor, temperature: float) -> Tensor:
    """The targets' log-probabilities."""
    logp = []
    for block, wanted in zip(logits.split(_MEASURED_POSITIONS), targets.split(_MEASURED_POSITIONS), strict=True):
        distribution = (block.float() if temperature == 1 else block.float() / temperature).log_softmax(dim=-1)
        logp.append(distribution.gather(-1, wanted[:, None])[:, 0])
    return torch.cat(logp)
