"""The named places in a layer at which values can be read or changed."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from tokenglass.runtime.base.errors import Refusal
from tokenglass.runtime.interventions import stream
from tokenglass.runtime.models.attention_function import Call, rewritten, tapped
from tokenglass.runtime.models.hooks import Hooks
from tokenglass.runtime.models.network import Network

# Gets the values at a site, and returns those to go on with.
Edit = Callable[[Tensor], Tensor]
Attach = Callable[[Network, Hooks, int, Edit], None]


def _by_token(network: Network, edit: Edit, values: Tensor) -> Tensor:
    """Edits values as [batch, tokens, hidden], also where a family runs them as one list of tokens."""
    shape = (*network.last_pass.shape, network.model.anatomy.hidden)
    if values.shape not in (shape, (network.last_pass.shape.numel(), shape[-1])):
        raise Refusal(f"The layers of {network.model.id} do not pass on one vector for each token.")
    return edit(values.reshape(shape)).reshape(values.shape)


def _runs_each_layer_once(network: Network) -> bool:
    calls: list[int] = []
    with Hooks() as hooks, torch.no_grad():
        for index, layer in enumerate(network.layers):
            hooks.before(layer, partial(lambda at, _: calls.append(at), index))
        network.forward(torch.zeros(1, 2, dtype=torch.long))
    return len(calls) == len(set(calls))


def _require_single_runs(network: Network) -> None:
    if not network.probed(_runs_each_layer_once):
        raise Refusal(f"{network.model.id} runs some layers several times, so a layer is not one place in it.")


def _layer(network: Network, index: int) -> nn.Module:
    _require_single_runs(network)
    return network.layers[index]


def _residual(network: Network, hooks: Hooks, layer: int, edit: Edit) -> None:
    """A layer's input."""
    hooks.on_input(_layer(network, layer), partial(_by_token, network, edit))


def _output(network: Network, hooks: Hooks, layer: int, edit: Edit) -> None:
    hooks.on_output(_layer(network, layer), partial(_by_token, network, edit))


def _block(role: str, network: Network, hooks: Hooks, layer: int, edit: Edit) -> None:
    """What a block adds to the residual stream. `stream.layer_sums` tells whether it is that."""
    if block := stream.blocks_of(_layer(network, layer)).get(role):
        hooks.on_output(block.writer, partial(_by_token, network, edit))


def _head(network: Network, hooks: Hooks, layer: int, edit: Edit) -> None:
    """[batch, tokens, heads, size]: each head's output as it enters the projection that mixes them, after any gate."""
    _require_single_runs(network)
    heads = network.model.anatomy.layers[layer].heads
    if projection := stream.head_projection(network, layer):
        hooks.on_input(
            projection, lambda values: edit(values.reshape(*network.last_pass.shape, heads, -1)).reshape(values.shape)
        )


def _attention_output(network: Network, hooks: Hooks, layer: int, edit: Edit) -> None:
    """As `_head`, but straight from the attention function, which more families have than a known projection."""
    facts = network.model.anatomy.layers[layer]

    def tap(call: Call, output: Tensor) -> Tensor:
        is_here = network.layer_of.get(call.module) == layer and output.shape[2] == facts.heads
        return edit(output) if is_here else output

    if facts.delta_net:
        _head(network, hooks, layer, edit)
    else:
        hooks.enter_context(tapped(tap))


def _attention_input(name: str, network: Network, hooks: Hooks, layer: int, edit: Edit) -> None:
    """[batch, tokens, heads, size]: queries, keys or values as attention gets them, after any norm and rotation.

    Heads that share keys and values each get a copy. Those in a cache are left alone.
    """
    _require_single_runs(network)

    def rewrite(call: Call) -> Call:
        if network.layer_of.get(call.module) != layer or call.query.shape[1] != heads:
            return call
        call = call.ungrouped()
        values = getattr(call, name)
        tokens = call.query.shape[2]
        edited = edit(values[:, :, -tokens:].transpose(1, 2)).transpose(1, 2)
        changed: dict[str, Any] = {name: torch.cat([values[:, :, :-tokens], edited], dim=2)}
        return replace(call, **changed)

    heads = network.model.anatomy.layers[layer].heads
    hooks.enter_context(rewritten(rewrite))


SITES: dict[str, Attach] = {
    "residual": _residual,
    "output": _output,
    "attention": partial(_block, "attention"),
    "mlp": partial(_block, "mlp"),
    "other": partial(_block, "other"),
    "head": _head,
    "attention output": _attention_output,
    "query": partial(_attention_input, "query"),
    "key": partial(_attention_input, "key"),
    "value": partial(_attention_input, "value"),
}
