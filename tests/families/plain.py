"""The parts of a model in plain transformers."""

import torch

from tokenglass.service.services import services


def logits_of(plain, ids):
    return plain(input_ids=torch.tensor([ids]), use_cache=False).logits[0]


def part_of(plain, path):
    """The app may have loaded a multimodal wrapper around the same decoder."""
    parts = dict(plain.named_modules(remove_duplicate=False))
    return parts[path if path in parts else path.replace(".language_model", "")]


def layers_of(name, plain):
    return [part_of(plain, layer.path) for layer in services.catalogue.model(name).anatomy.layers]


def hidden_of(output):
    return output if isinstance(output, torch.Tensor) else output[0]
