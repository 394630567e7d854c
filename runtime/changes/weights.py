"""How far each layer's weights lie apart in two networks of one architecture."""

import math

import torch
from torch import nn

from tokenglass.runtime.base.tasks import raise_if_cancelled
from tokenglass.runtime.models.network import Network

_VALUES_AT_ONCE = 2**20


def why_unreadable(after: Network, before: Network) -> str:
    """Empty where `moved` can be computed."""
    for network in (after, before):
        weights = [weight for layer in network.layers for weight in layer.parameters()]
        if network.model.quantization or not all(weight.is_floating_point() for weight in weights):
            return f"The weights are not compared, since {network.model.id} is quantised."
        if any(weight.is_meta for weight in weights):
            return f"The weights are not compared, since some of {network.model.id}'s are offloaded."
    if list(map(_shapes, after.layers)) != list(map(_shapes, before.layers)):
        return "The weights are not compared, since the two models' layers do not hold the same ones."
    return ""


def moved(after: Network, before: Network) -> list[float]:
    """By layer: the norm of the difference over the norm before, with all of the layer's parameters as one vector."""
    return [_moved(ours, theirs) for ours, theirs in zip(after.layers, before.layers, strict=True)]


def _shapes(layer: nn.Module) -> dict[str, torch.Size]:
    return {name: weight.shape for name, weight in layer.named_parameters()}


def _moved(after: nn.Module, before: nn.Module) -> float:
    raise_if_cancelled()
    difference = 0.0
    size = 0.0
    for name, weight in after.named_parameters():
        ours = torch.atleast_1d(weight)
        theirs = torch.atleast_1d(before.get_parameter(name))
        rows = max(1, _VALUES_AT_ONCE // math.prod(ours.shape[1:]))
        for new, old in zip(ours.split(rows), theirs.split(rows), strict=True):
            widened = old.to(new.device, torch.float32)
            difference += (new.float() - widened).square().sum().item()
            size += widened.square().sum().item()
    return math.sqrt(difference / size) if size else float(difference > 0)
