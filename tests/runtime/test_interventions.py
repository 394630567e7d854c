"""Interventions as values, against plain hooks."""

import pickle
from unittest.mock import Mock

import torch

from tests import tiny
from tests.helpers import base_logits, call, close
from tokenglass.runtime.interventions.applying import intervening
from tokenglass.runtime.interventions.kinds import ZeroHead
from tokenglass.service.services import services


@torch.no_grad()
def test_pickled_interventions_in_several_layers_equal_zeroed_columns(folders):
    heads = [(0, 1), (0, 3), (2, 0)]
    network, before, plain = services.catalogue.network("llama"), base_logits("llama"), tiny.reference(folders["llama"])
    for layer, head in heads:
        plain.model.layers[layer].self_attn.o_proj.weight[:, 8 * head : 8 * head + 8] = 0
    with intervening(network, pickle.loads(pickle.dumps([ZeroHead(*head) for head in heads]))):
        close(base_logits("llama"), plain(torch.tensor([[0, 40, 50, 60]])).logits, 1e-5)
    assert torch.equal(base_logits("llama"), before)


def test_without_an_intervention_decoding_keeps_its_quick_step(monkeypatch):
    network = services.catalogue.network("llama")
    monkeypatch.setattr(network, "quick_step", Mock(wraps=network.quick_step))
    call("analyze", text="Hi", max_new_tokens=3, ablate=[[0, 0]])
    assert network.quick_step.call_count == 0
    call("analyze", text="Hi", max_new_tokens=3)
    assert network.quick_step.call_count == 2
