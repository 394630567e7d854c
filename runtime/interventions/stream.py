"""What each layer adds to the residual stream. Its blocks are found by name, and the sum is checked on a real pass."""

import re
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from tokenglass.runtime.base.errors import Refusal
from tokenglass.runtime.models.hooks import Hooks, hidden_of
from tokenglass.runtime.models.network import Network
from tokenglass.runtime.models.self_check import some_text

_ATTENTION = re.compile(r"(self_|linear_)?att(n|ention)|mixer|mamba|conv|temporal_block")
_MLP = re.compile(r"mlp(_block)?|feed_forward|ffn|(block_sparse_)?moe|fc2")
_MLP_CLASS = re.compile(r"MLP|MoE|MOE")  # some hybrids call either block `mixer`
_NORMS_AFTER = {
    "attention": ("post_self_attn_layernorm", "post_attention_layernorm"),
    "mlp": ("post_feedforward_layernorm", "post_mlp_layernorm"),
}
_OTHER = "post_per_layer_input_norm"  # Gemma adds an embedding of the token in each layer
_PROJECTIONS = ("o_proj", "out_proj", "c_proj", "dense", "wo")
_PROBE_TOKENS = 9


@dataclass(frozen=True)
class Block:
    module: nn.Module
    norm: nn.Module | None = None  # some families norm a block's output before they add it
    weight: float = 1

    @property
    def writer(self) -> nn.Module:
        return self.norm or self.module


@dataclass(frozen=True)
class LayerSum:
    """A layer's output is `carry` times its input, plus each block's weight times what it writes."""

    carry: float
    blocks: dict[str, Block]  # "attention", "mlp" and "other", as far as the layer has them


def blocks_of(layer: nn.Module) -> dict[str, Block]:
    children = dict(layer.named_children())
    modules = {}
    for name, child in children.items():
        if _MLP.fullmatch(name) or (name == "mixer" and _MLP_CLASS.search(type(child).__name__)):
            modules["mlp"] = child
        elif _ATTENTION.fullmatch(name):
            modules["attention"] = child
        elif name == _OTHER:
            modules["other"] = child
    # Without a norm after the MLP, "post attention" names the one before the MLP.
    has_norms_after = any(name in children for name in _NORMS_AFTER["mlp"])

    def norm_after(role: str) -> nn.Module | None:
        names = _NORMS_AFTER.get(role, ()) if has_norms_after else ()
        return next((children[name] for name in names if name in children), None)

    return {role: Block(module, norm_after(role)) for role, module in modules.items()}


def head_projection(network: Network, layer: int) -> Any:
    """The linear layer that mixes a layer's heads; None where it has no heads that can be reached."""
    path = head_projection_path(network, layer)
    return network.part(path) if path else None


def head_projection_path(network: Network, layer: int) -> str | None:
    facts = network.model.anatomy.layers[layer]
    anatomy = network.model.anatomy
    block = blocks_of(network.layers[layer]).get("attention")
    if block is None or not isinstance(facts.heads, int) or not facts.heads:
        return None
    if facts.kind == "linear" and not facts.delta_net:
        return None
    for path, (_, inputs) in anatomy.linears.items():
        is_named_so = path.startswith(f"{facts.path}.") and path.rpartition(".")[2] in _PROJECTIONS
        if is_named_so and inputs % facts.heads == 0 and network.part(path) in set(block.module.modules()):
            return path
    return None


def layer_sums(network: Network) -> list[LayerSum]:
    """Ask before any intervention is applied: the first time, it runs the model."""
    sums = network.probed(_probe)
    for layer, found in enumerate(sums):
        if found is None:
            raise Refusal(
                f"Layer {layer} of {network.model.id} is not a sum of an attention block and an MLP that Tokenglass "
                "can tell apart."
            )
    return [found for found in sums if found]


@torch.no_grad()
def _probe(network: Network) -> list[LayerSum | None]:
    all_blocks = [blocks_of(layer) for layer in network.layers]
    seen: list[dict[str, Tensor]] = [{} for _ in all_blocks]

    def note(terms: dict[str, Tensor], name: str, values: Any) -> None:
        terms[name] = hidden_of(values).to("cpu", torch.float64, copy=True)

    with Hooks() as hooks:
        for layer, blocks, terms in zip(network.layers, all_blocks, seen, strict=True):
            hooks.on_input(layer, partial(note, terms, "input"))
            hooks.on_output(layer, partial(note, terms, "output"))
            for role, block in blocks.items():
                hooks.on_output(block.writer, partial(note, terms, role))
        network.forward(torch.tensor([some_text(network, _PROBE_TOKENS)]))
    return [_fitted(network, blocks, terms) for blocks, terms in zip(all_blocks, seen, strict=True)]


def _fitted(network: Network, blocks: dict[str, Block], terms: dict[str, Tensor]) -> LayerSum | None:
    hidden = network.model.anatomy.hidden
    names = ["input", *blocks, "output"]
    if not blocks or any(
        name not in terms or terms[name].numel() != network.last_pass.shape.numel() * hidden for name in names
    ):
        return None
    # Without the first token, whose few huge values would hide an error in all others.
    table = torch.stack([terms[name].reshape(-1, hidden)[1:].flatten() for name in names], dim=1)
    parts = table[:, :-1]
    output = table[:, -1:]
    tolerance = (1e-5 if network.model.is_exact else 2e-2) * output.norm()
    for weights in (torch.ones_like(parts[:1].T), torch.linalg.lstsq(parts, output).solution):
        if (parts @ weights - output).norm() <= tolerance and weights.abs().min() > 1e-3:
            carry, *others = weights[:, 0].tolist()
            pairs = zip(blocks.items(), others, strict=True)
            return LayerSum(carry, {role: Block(old.module, old.norm, weight) for (role, old), weight in pairs})
    return None
