"""Each of the app's results on one model, against plain transformers. A check passes, is refused, or is wrong."""

import copy
import sys
from unittest import mock

import numpy as np
import torch
import transformers as tf

from tests.families.causes import assert_attribution, assert_steering, assert_sweep, hooked
from tests.families.changes import assert_changes
from tests.families.edges import assert_edges
from tests.families.plain import hidden_of, layers_of, logits_of, part_of
from tests.helpers import call, close, ids_of
from tokenglass.rl import scoring
from tokenglass.rl.learner import fresh_lora
from tokenglass.runtime.adapters import lora
from tokenglass.runtime.base.errors import Refusal
from tokenglass.runtime.models.hooks import Hooks
from tokenglass.service.services import services
from tokenglass.service.stored import get_group

RAW = {"mode": "raw", "text": "The kettle is on and the cat sat on the mat. The kettle is on"}


def assert_candidates(found, logits):
    close([candidate["prob"] for candidate in found], logits.softmax(-1).topk(len(found)).values, 1e-4)


@torch.no_grad()
def chat(name, plain):
    prompt = ids_of(call("prepare", model=name, **RAW))
    reply = call("chat", model=name, **RAW, temperature=0, max_new_tokens=8)
    ids, ends = ids_of(reply), sorted(services.catalogue.model(name).end_ids)
    for at, token in enumerate(reply["tokens"]):
        close(token["prob"], logits_of(plain, prompt + ids[:at])[-1].softmax(-1).max(), 1e-4)
    plain.generation_config = tf.GenerationConfig(eos_token_id=ends, pad_token_id=1)
    everything = torch.ones(1, len(prompt), dtype=torch.long)
    options = {"max_new_tokens": 8, "use_cache": False, "output_logits": True, "return_dict_in_generate": True}
    generated = plain.generate(torch.tensor([prompt]), attention_mask=everything, **options)
    # For a few encoders used as decoders, `generate` gives other positions than the model's own pass does.
    if torch.allclose(generated.logits[0][0], logits_of(plain, prompt)[-1], atol=1e-3):
        assert ids == generated.sequences[0, len(prompt) :].tolist()


@torch.no_grad()
def rollouts(name, plain):
    prompt, asked = ids_of(call("prepare", model=name, **RAW)), {"model": name, "mode": "raw", "prefix": RAW["text"]}
    sampled = call("rollouts", **asked, group_size=4, max_new_tokens=6, temperature=0.8)["rollouts"]
    rows = [{"token_ids": ids_of(rollout)[: 6 - at]} for at, rollout in enumerate(sampled)]
    for rollout in sampled + call("import_group", **asked, rollouts=rows, temperature=0.8)["rollouts"]:
        ids = ids_of(rollout)
        logp = (logits_of(plain, prompt + ids)[len(prompt) - 1 : -1] / 0.8).log_softmax(-1)
        close(rollout["logp"], logp[range(len(ids)), ids], 2e-3)


def update(name, plain):
    """The gradient of the rollouts' log-probabilities, against uncached passes with the same LoRA."""
    group_id = call("rollouts", model=name, mode="raw", prefix=RAW["text"], group_size=3, max_new_tokens=4)["group_id"]
    assert call("update", group_id=group_id, rewards=[1, 0, 0])["stepped"]
    group, network = get_group(group_id), services.catalogue.network(name)
    live = lora.to_device(network, fresh_lora(network.model, seed=0, rank=2))
    completions = scoring.Completions.of(group.source, [rollout.ids for rollout in group.rollouts])
    with lora.hooked(network, live):
        weights = [factors.b.requires_grad_() for factors in live.values()]
        gradient = scoring.Gradient(network, weights)
        with torch.enable_grad():
            for _, scores in gradient.passes(completions):
                gradient.backward(scores.logp.sum())
    found = gradient.total
    theirs = [torch.zeros_like(factors.b, requires_grad=True) for factors in live.values()]
    with Hooks() as hooks:
        for (path, (a, _, scale)), b in zip(live.items(), theirs, strict=True):
            hooks.after(part_of(plain, path), lambda x, y, a=a, b=b, scale=scale: y + scale * x[0] @ a.T @ b.T)
        prompt, total = list(completions.prompts[0].ids), 0
        for ids in completions.ids:
            logp = logits_of(plain, [*prompt, *ids])[len(prompt) - 1 : -1].log_softmax(-1)
            total += logp[range(len(ids)), ids].sum()
    expected = torch.autograd.grad(total, theirs, materialize_grads=True)
    found, expected = (torch.cat([gradient.flatten() for gradient in each]) for each in (found, expected))
    close((found - expected).norm() / expected.norm(), 0, 5e-3)


@torch.no_grad()
def maps(name, plain):
    run = call("analyze", model=name, **RAW)
    mapped = [layer for layer in run["layers"] if "unavailable" not in layer and layer["kind"] != "linear"]
    if not mapped:
        call("attention", run_id=run["run_id"], layer=len(run["layers"]) - 1, head=0)
    seen = {}
    with eager_attention(name, plain, lambda layer, output, weights: seen.update({layer: weights})):
        logits_of(plain, ids_of(run))
    for layer in mapped:
        rows = call("attention", run_id=run["run_id"], layer=layer["index"], head=1)["rows"]
        expected = seen[layer["index"]][0, 1].numpy()
        if np.allclose(expected.sum(axis=1), 1):  # some families take the sink's share off afterwards
            rows = np.array(rows) / np.sum(rows, axis=1, keepdims=True)
        close(rows, expected, 1e-4)


def eager_attention(name, plain, watch):
    """Shows `watch` what the family's own eager attention returns in each layer."""
    layers = layers_of(name, plain)
    source = sys.modules[type(layers[0]).__module__]
    original = getattr(source, "eager_attention_forward", None)

    def attend(module, *args, **options):
        result = original(module, *args, **options)
        watch(next(at for at, layer in enumerate(layers) if module in set(layer.modules())), *result[:2])
        return result

    return mock.patch.object(source, "eager_attention_forward", attend, create=True)


@torch.no_grad()
def lens(name, plain):
    run = call("analyze", model=name, **RAW)
    found, layers, first = call("inspect", run_id=run["run_id"], layer=0, query=5), layers_of(name, plain), []
    with layers[0].register_forward_hook(lambda _, __, output: first.append(hidden_of(output).clone())):
        assert_candidates(found["next"], logits_of(plain, ids_of(run))[5])

    def as_after_the_first(_, __, output):
        return first[0] if isinstance(output, torch.Tensor) else (first[0], *output[1:])

    with layers[-1].register_forward_hook(as_after_the_first):
        assert_candidates(found["lens"], logits_of(plain, ids_of(run))[5])


@torch.no_grad()
def ablation(name, plain):
    layers = services.catalogue.model(name).anatomy.layers
    chosen = next((layer.index for layer in layers if layer.kind != "linear"), 0)
    run = call("analyze", model=name, **RAW, ablate=[[chosen, 1]])
    found = call("inspect", run_id=run["run_id"])

    def silence(layer, output, _):
        if layer == chosen:
            output[:, :, 1] = 0

    with eager_attention(name, plain, silence):
        assert_candidates(found["next"], logits_of(plain, ids_of(run))[-1])
    assert found["next"] != found["next_before"]


def trace(name, plain):
    found, outputs = call("trace", model=name, **RAW, backward=True), []
    hooks = [
        layer.register_forward_hook(lambda _, __, output: outputs.append(hidden_of(output)))
        for layer in layers_of(name, plain)
    ]
    loss = torch.nn.functional.cross_entropy(logits_of(plain, ids_of(found))[:-1], torch.tensor(ids_of(found)[1:]))
    for hook in hooks:
        hook.remove()
    close(found["loss"], loss.item(), 1e-4)
    for layer, output, gradient in zip(found["layers"], outputs, torch.autograd.grad(loss, outputs), strict=True):
        assert len(layer["token_rms"]) == len(found["tokens"])
        close(layer["rms"] / output.square().mean().sqrt().item(), 1, 1e-3)
        close(layer["grad_rms"] / gradient.square().mean().sqrt().item(), 1, 1e-2)
    longer = call("trace", model=name, **RAW, max_new_tokens=2)
    assert len(longer["layers"][0]["token_rms"]) == len(longer["tokens"])


def patching(name, plain):
    for site in ("residual", "head"):
        assert_sweep(name, plain, site, "denoise", cells=3)


def blocks(name, plain):
    for site in ("attention", "mlp"):
        assert_sweep(name, plain, site, "noise", cells=2)


def attribution(name, plain):
    assert_attribution(name, plain)


def circuits(name, plain):
    assert_edges(name, plain)


def steering(name, plain):
    assert_steering(name, plain)


def changes(name, plain):
    vector_id, vector = assert_steering(name, plain)
    steered = copy.deepcopy(plain)
    layers = layers_of(name, steered)
    hooked(layers[min(1, len(layers) - 1)], "output", lambda x: torch.cat([x[:, :1], x[:, 1:] + vector], dim=1))
    assert_changes(name, steered, plain, steer=[{"id": vector_id}])


CHECKS = [chat, rollouts, update, maps, lens, ablation, trace]
CHECKS += [patching, blocks, attribution, circuits, steering, changes]


def verdict(check, name, plain):
    """One of right, refused and wrong, with the reason."""
    try:
        check(name, plain)
    except Refusal as refusal:
        return "wrong" if "Unexpected" in refusal.message else "refused", refusal.message
    except Exception as error:  # noqa: BLE001 (whatever else happens counts against the app)
        return "wrong", f"{type(error).__name__}: {' '.join(str(error).split())[:200]}"
    return "right", ""
