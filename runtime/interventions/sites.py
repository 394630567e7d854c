"""The named places in a layer at which values can be read or changed."""

from collections.abc import Callable

from torch import Tensor

from runtime.models.attention_function import Call, tapped
from runtime.models.hooks import Hooks
from runtime.models.network import Network

# Gets the values at a site, and returns those to go on with.
Edit = Callable[[Tensor], Tensor]
Attach = Callable[[Network, Hooks, int, Edit], None]


def _heads(network: Network, hooks: Hooks, layer: int, edit: Edit) -> None:
    """[batch, tokens, heads, size]: each head's output, before the projection that mixes them."""
    facts = network.model.anatomy.layers[layer]

    def tap(call: Call, output: Tensor) -> Tensor:
        is_here = network.layer_of.get(call.module) == layer and output.shape[2] == facts.heads
        return edit(output) if is_here else output

    if facts.delta_net:
        projection = network.part(facts.delta_net).out_proj
        hooks.before(projection, lambda inputs: edit(inputs[0].unflatten(2, (facts.heads, -1))).flatten(2))
    else:
        hooks.enter_context(tapped(tap))


SITES: dict[str, Attach] = {"head": _heads}
