"""Texts that are packed into one row give what each gives alone in plain transformers."""

import random

import pytest
import torch

from tests import tiny
from tests.helpers import close
from tokenglass.runtime.models.packing import Pack, filled
from tokenglass.service.services import services


def some_texts(seed):
    """Of three tokens only, so that many begin alike, and some are equal or the beginning of another."""
    draw = random.Random(seed)
    return [tuple(draw.choices((40, 41, 42), k=draw.randint(1, 6))) for _ in range(12)]


@pytest.mark.parametrize("family", tiny.ARCHITECTURES)
def test_a_pack_has_each_texts_own_logits(family):
    network = services.catalogue.network(family)
    if any(layer.kind != "full" for layer in network.model.anatomy.layers):
        assert not network.shortcuts.packs
    assert network.shortcuts.packs or family not in ("llama", "gpt2", "qwen3")
    if network.shortcuts.packs:
        texts = some_texts(0)
        pack = Pack(texts)
        with torch.no_grad():
            logits, _ = pack.read(network, range(len(pack)))
            for text, places in zip(texts, pack.places, strict=True):
                close(logits[places], network.module(input_ids=torch.tensor([text])).logits[0], 1e-4)


@pytest.mark.parametrize("seed", range(5))
def test_each_beginning_stands_once_and_no_pack_is_too_full(seed):
    texts = some_texts(seed)
    assert len(Pack(texts)) == len({text[: at + 1] for text in texts for at in range(len(text))})
    packs = list(filled(texts, 10))
    assert [at for pack in packs for at in pack] == list(range(len(texts)))
    assert all(len(Pack([texts[at] for at in pack])) <= 10 for pack in packs)
