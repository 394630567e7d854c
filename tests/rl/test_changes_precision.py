"""Changes in bfloat16, as the GPU defaults run, against the same weights in float32."""

import os

import numpy as np

from tokenglass.rl.changes.answers import HARDLY_MOVED
from tokenglass.runtime.adapters.adapter import Adapter
from tokenglass.runtime.adapters.lora import Factors
from tokenglass.runtime.base.tasks import finish
from tokenglass.runtime.changes.requests import ChangesRequest
from tokenglass.service.comparing import changes
from tokenglass.service.inside import inside
from tokenglass.service.lookup import keep_adapter
from tokenglass.service.services import services
from tokenglass.ui.tabs.changes.sentences import about_layers

MODEL = os.getenv("PRECISION_MODEL", "HuggingFaceTB/SmolLM2-360M-Instruct")


def planted(model):
    """A random change in the middle layers' MLPs."""
    random = np.random.default_rng(0)
    depth = len(model.anatomy.layers)
    lora = {}
    for layer in model.anatomy.layers[depth // 2 : depth // 2 + 3]:
        path = f"{layer.path}.mlp.down_proj"
        outputs, inputs = model.anatomy.linears[path]
        a = random.normal(size=(4, inputs)) / np.sqrt(inputs)
        lora[path] = Factors(a.astype(np.float32), random.normal(size=(outputs, 4)).astype(np.float32), 3)
    return keep_adapter(Adapter(model.id, lora))


def measured(name):
    """The reply's tokens, and the heads at its last."""
    model = finish(services.catalogue.choose(name))
    reply = list(model.vocabulary.encode_continuation(" Paris, a large old"))
    request = ChangesRequest(
        model=name, adapter=planted(model), mode="raw", text="France's capital is", reply_ids=reply
    )
    found = finish(changes(request)).record
    heads = inside(found, len(reply) - 1)
    finish(services.catalogue.unload(name))
    return found.numbers.tokens, heads


def test_each_result_is_within_its_stated_error_or_too_small_to_locate(offer):
    tokens, heads = measured(offer("half", MODEL, dtype="bfloat16"))
    exact_tokens, exact_heads = measured(offer("full", MODEL, dtype="float32"))
    attention = np.abs(np.subtract(heads.heads, exact_heads.heads)).max()
    print(f"\nheads are off by {attention:.3f} of {heads.heads_error}")
    assert attention <= heads.heads_error
    for token, exact in zip(tokens, exact_tokens, strict=True):
        nats = max(abs(token.logp - exact.logp), abs(token.base_logp - exact.base_logp), abs(token.gap - exact.gap))
        share = np.abs(np.subtract(token.recovered, exact.recovered)).max()
        divergence = abs(token.js - exact.js)
        print(
            f"{token.label} gap {exact.gap:+.3f}, off by {nats:.3f} of {token.error:.3f}; "
            f"divergence by {divergence:.4f}; located: {token.can_be_located}, "
            f"shares by {share:.3f} of {token.share_error:.3f}"
        )
        assert nats <= token.error
        assert divergence < HARDLY_MOVED
        if token.can_be_located:
            assert share <= token.share_error
        else:
            assert "to locate" in about_layers(token)
    assert {token.can_be_located for token in tokens} == {True, False}
