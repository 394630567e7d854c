"""Logits in float32 from a half-precision model, against the same head worked out in float64."""

import numpy as np
import pytest
import torch

from tests.helpers import close
from tokenglass.runtime.adapters import lora
from tokenglass.runtime.adapters.adapter import Adapter
from tokenglass.runtime.models import network as networks
from tokenglass.runtime.models.network import final_hidden, float32_logits
from tokenglass.service.services import services


@pytest.mark.parametrize("family", ["llama", "gemma2", "granite"])
def test_the_head_with_its_lora_scale_and_cap_is_not_rounded(family, offer, folders, monkeypatch):
    monkeypatch.setattr(networks, "_WIDENED_VALUES", 100 * 32)
    network = services.catalogue.network(offer(f"half-{family}", folders[family], dtype="bfloat16"))
    anatomy = network.model.anatomy
    random = np.random.default_rng(0)
    factors = lora.Factors(random.normal(size=(2, 32)), random.normal(size=(anatomy.vocabulary, 2)), 0.1)
    ids = torch.tensor([[0, 40, 50, 60]])
    with (
        Adapter(network.model.id, {anatomy.head: factors}).active(network),
        final_hidden(network) as states,
        float32_logits(network),
    ):
        logits, _ = network.forward(ids, keep=0)

    table = network.part(anatomy.head).weight.double() + 0.1 * torch.tensor(factors.b @ factors.a)
    expected = states[0].double() @ table.T * anatomy.logit_scale
    if anatomy.logit_cap:
        expected = torch.tanh(expected / anatomy.logit_cap) * anatomy.logit_cap
    assert logits.dtype == torch.float32
    close(logits.detach(), expected.detach(), 1e-5)
    assert network.forward(ids)[0].dtype == torch.bfloat16

    hidden = torch.ones(1, 32, requires_grad=True)
    head = network.part(anatomy.head)
    with float32_logits(network):
        (gradient,) = torch.autograd.grad(head(hidden)[0, [5, 350]].sum(), hidden)
    close(gradient[0], head.weight.detach()[[5, 350]].float().sum(dim=0), 1e-6)
