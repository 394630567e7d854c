"""Edges the slow way: in plain transformers, each layer runs again for every reader, on that reader's own input."""

import random
import sys
from contextlib import ExitStack
from functools import partial
from unittest import mock

import torch

from tests.families.causes import PAIRS, difference, hooked, ids_for, projection, writer
from tests.families.plain import hidden_of, layers_of
from tests.helpers import call, close
from tokenglass.service.services import services


class Rerun(ExitStack):
    """Runs a layer with some of its sites forced, and returns its result and what was at each site."""

    def __init__(self, layer, forward):
        super().__init__()
        self.forward, self.forced, self.seen = forward, {}, {}
        source = sys.modules[type(layer).__module__]
        attend = partial(self.attend, getattr(source, "eager_attention_forward", None))
        self.enter_context(mock.patch.object(source, "eager_attention_forward", attend, create=True))
        for site in ("head", "attention", "mlp"):
            self.enter_context(hooked(layer, site, partial(self.at, site)))

    def attend(self, original, module, query, key, value, *args, **options):
        self.seen |= {"key": key, "value": value}
        key, value = (self.forced.get(site, self.seen[site]).expand_as(self.seen[site]) for site in ("key", "value"))
        return original(module, query, key, value, *args, **options)

    def at(self, site, values):
        self.seen[site] = self.forced.get(site, values).reshape(*self.shape, -1)
        return self.seen[site].reshape(values.shape).clone()

    def __call__(self, values, **forced):
        self.shape, self.forced, self.seen = values.shape[:2], forced, {}
        return self.forward(values.clone()), self.seen


class SlowPass:
    """`corrupted` edges get their source's output from the pass `other`. `whole` attention blocks are one node."""

    def __init__(self, name, plain, whole, measure, corrupted=(), other=None, embedding=None):
        self.whole, self.corrupted, self.other, self.embedding = whole, corrupted, other, embedding
        self.facts = services.catalogue.model(name).anatomy.layers
        self.outputs = {}  # by source, in the embedding's scale
        self.probes = {}  # by reader: zeros that are added to its input, and the stream's scale there
        self.scale = 1
        with ExitStack() as stack:
            for index, layer in enumerate(layers_of(name, plain)):
                stack.enter_context(
                    mock.patch.object(layer, "forward", partial(self.layer, index, layer, layer.forward))
                )
            self.value = measure()

    def change(self, reader):
        probe = torch.zeros_like(self.outputs["embed"], requires_grad=True)
        self.probes[reader] = probe, self.scale
        sources = [source for source in self.outputs if (source, reader) in self.corrupted]
        return probe + self.scale * sum(self.other.outputs[source] - self.outputs[source] for source in sources)

    def layer(self, index, layer, original, values=None, *args, **options):
        values = options.pop("hidden_states") if values is None else values
        with Rerun(layer, lambda values: original(values, *args, **options)) as run:
            return self.result(index, layer, run, values)

    def result(self, index, layer, run, values):
        if index == 0:
            values = self.outputs["embed"] = values if self.embedding is None else self.embedding
        carry, weights = self.sum_of(layer, run, values)
        written = {}
        if "attention" in weights:
            written["attention"], parts = self.attention(index, layer, run, values)
            self.outputs |= {name: part * weights["attention"] / (carry * self.scale) for name, part in parts.items()}
        if "mlp" in weights:
            written["mlp"] = run(values + self.change(f"m{index}"), **written)[1]["mlp"]
            self.outputs[f"m{index}"] = written["mlp"] * weights["mlp"] / (carry * self.scale)
        self.scale *= carry
        result, _ = run(values, **written)
        output = hidden_of(result) + (self.change("logits") if index == len(self.facts) - 1 else 0)
        return output if isinstance(result, torch.Tensor) else (output, *result[1:])

    @torch.no_grad()
    def sum_of(self, layer, run, values):
        """How much of its input a layer passes on, and of each block's output."""
        zeros, ones = torch.zeros_like(values), torch.ones_like(values)
        silent = {site: zeros for site in ("attention", "mlp") if writer(layer, site)}
        carry = hidden_of(run(ones, **silent)[0]).mean().item()
        return carry, {site: hidden_of(run(zeros, **silent | {site: ones})[0]).mean().item() for site in silent}

    def attention(self, index, layer, run, values):
        """The block's output, and each source's part of it."""
        if f"a{index}" in self.whole:
            output = run(values + self.change(f"a{index}"))[1]["attention"]
            return output, {f"a{index}": output}
        count = self.facts[index].heads
        alone = {}
        for head in range(count):
            name = f"a{index}.h{head}"
            given = {}
            for site in ("key", "value"):
                vectors = run(values + self.change(f"{name}.{site[0]}"))[1][site]
                given[site] = vectors[:, [head * vectors.shape[1] // count]]
            outputs = run(values + self.change(f"{name}.q"), **given)[1]["head"].unflatten(2, (count, -1))
            alone[name] = (outputs * (torch.arange(count) == head)[:, None]).flatten(2)
        heads = sum(alone.values())
        output = run(values, head=heads)[1]["attention"]
        project = projection(layer).forward  # round the hook that forces its input
        mixed = project(heads)
        norm = torch.where(mixed == 0, 1, output / mixed).detach()  # of an RMS norm after the block
        bias = project(0 * heads) * (count - 1) / count
        return output, {name: norm * (project(one) - bias) for name, one in alone.items()}


def named(edges):
    return [{"source": source, "reader": reader} for source, reader in edges]


def assert_edges(name, plain, pairs=PAIRS, metric="logit_diff", **policy):
    """Every score, the curve's ends and one of its points, and a random half of the edges corrupted and kept."""
    asked = {"model": name, "pairs": pairs, "metric": metric, **policy}
    found = call("find_circuit", **asked, edges=10_000)
    scores = {(edge["source"], edge["reader"]): edge["score"] for edge in found["edges"]}
    clean_ids, corrupt_ids = ids_for(name, pairs, "clean"), ids_for(name, pairs, "corrupt")
    on_clean, on_corrupt = (partial(difference, name, plain, ids, pairs, metric) for ids in (clean_ids, corrupt_ids))
    slow = partial(SlowPass, name, plain, {reader for _, reader in scores})
    with torch.no_grad():
        clean, corrupt = slow(on_clean), slow(on_corrupt)
        ends = [on_clean(), on_corrupt()]
        tolerance = 2e-4 * (max(1, *map(abs, ends)) if metric == "logit_diff" else max(map(abs, ends)))
        close([clean.value, corrupt.value], ends, tolerance)
        close([found["clean"], found["corrupt"], found["kept"]], [*ends, ends[0]], tolerance)
        close(call("patch_edges", **asked, edges=named(scores))["value"], ends[1], tolerance)
        point = found["curve"][len(found["curve"]) // 2]
        close(point["value"], slow(on_clean, set(list(scores)[point["edges"] :]), corrupt).value, tolerance)
        half = set(random.Random(0).sample(list(scores), len(scores) // 2))
        expected = slow(on_clean, half, corrupt).value
        close(call("patch_edges", **asked, edges=named(half))["value"], expected, tolerance)
        close(call("patch_edges", **asked, edges=named(scores.keys() - half), keep=True)["value"], expected, tolerance)
    gradients = dict.fromkeys(clean.probes, 0)
    for step in range(5):
        between = slow(on_clean, embedding=torch.lerp(corrupt.outputs["embed"], clean.outputs["embed"], step / 5))
        probes = [probe for probe, _ in between.probes.values()]
        for reader, gradient in zip(between.probes, torch.autograd.grad(between.value, probes), strict=True):
            gradients[reader] += gradient * between.probes[reader][1] / 5
    assert {source for source, _ in scores} == set(clean.outputs)
    assert {reader for _, reader in scores} == set(clean.probes)
    expected = [
        ((clean.outputs[source] - corrupt.outputs[source]) * gradients[reader]).sum() for source, reader in scores
    ]
    close(list(scores.values()), expected, 2e-3 * max(map(abs, expected)))
    return found
