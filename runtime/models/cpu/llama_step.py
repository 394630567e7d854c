"""One decoding step of a plain Llama on a CPU, in fewer operations.

For a small model, the operations around the weights' products take as long as the products. The weights, the cache and
the rotary angles are the model's own; prefills, and steps that anything looks into, take transformers' way.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from tokenglass.runtime.models import attention_function
from tokenglass.runtime.models.cpu import int8
from tokenglass.runtime.models.cpu.kernels import SplitLinear, attend_one_query, split_matmul


class LlamaStep:
    """Made after the model's permanent hooks: any further one on a module that it skips turns it off."""

    def __init__(self, module: Any, *, may_join: bool) -> None:
        """`may_join` lets it move weights that read the same input into one tensor."""
        self._decoder = module.model
        self._head = module.lm_head
        self._layers = [_Layer(layer, may_join) for layer in self._decoder.layers]
        self._norm = _Norm(self._decoder.norm)
        called = {self._decoder.embed_tokens, self._head, *(part for layer in self._layers for part in layer.linears)}
        skipped = [part for part in module.modules() if part not in called]
        self._hooks = [hooks for part in skipped for hooks in (part._forward_hooks, part._forward_pre_hooks)]
        self._resting_hooks = sum(map(len, self._hooks))

    def serves(self, ids: Tensor) -> bool:
        is_watched = attention_function.is_tapped() or sum(map(len, self._hooks)) != self._resting_hooks
        return ids.shape[1] == 1 and torch.is_inference_mode_enabled() and not is_watched

    def __call__(self, ids: Tensor, cache: Any, present: Tensor | None) -> Tensor:
        """The logits after one more token in each row. The cache grows by it."""
        hidden = self._decoder.embed_tokens(ids)
        positions = torch.tensor([[cache.get_seq_length()]]) if present is None else present.sum(1, keepdim=True) - 1
        rotation = _rotation(*self._decoder.rotary_emb(hidden, positions))
        mask = None if present is None else present[:, None, None]
        hidden = hidden[:, 0]
        for layer in self._layers:
            hidden = layer(hidden, rotation, cache, mask)
        return self._head(self._norm(hidden)[:, None])


class _Layer:
    def __init__(self, layer: Any, may_join: bool) -> None:
        attention = layer.self_attn
        mlp = layer.mlp
        self._products = (
            _Product([attention.q_proj, attention.k_proj, attention.v_proj], may_join),
            _Product([attention.o_proj], may_join),
            _Product([mlp.gate_proj, mlp.up_proj], may_join),
            _Product([mlp.down_proj], may_join),
        )
        self.linears = [linear for product in self._products for linear in product.linears]
        self._norms = _Norm(layer.input_layernorm), _Norm(layer.post_attention_layernorm)
        self._index = attention.layer_idx
        self._scale = attention.scaling
        self._activation = mlp.act_fn.forward
        self._heads = attention.config.num_attention_heads, attention.config.num_key_value_heads

    def __call__(self, hidden: Tensor, rotation: Tensor, cache: Any, mask: Tensor | None) -> Tensor:
        projections, output, gate_and_up, down = self._products
        heads, kv_heads = self._heads
        projected = projections(self._norms[0](hidden)).view(len(hidden), heads + 2 * kv_heads, -1)
        queries, keys, _ = (projected @ rotation).unsqueeze(2).split((heads, kv_heads, kv_heads), dim=1)
        keys, values = cache.update(keys, projected[:, -kv_heads:, None], self._index)
        hidden = hidden + output(attend_one_query(queries, keys, values, self._scale, mask).flatten(1))
        gate, up = gate_and_up(self._norms[1](hidden)).chunk(2, dim=1)
        return hidden + down(self._activation(gate) * up)


class _Product:
    """Linear layers of the same input, as one product where they allow it."""

    def __init__(self, linears: list[Any], may_join: bool) -> None:
        self.linears = linears
        self._hooks = [hooks for linear in linears for hooks in (linear._forward_hooks, linear._forward_pre_hooks)]
        self._parts = _products(linears, may_join)

    def __call__(self, inputs: Tensor) -> Tensor:
        if not self._parts or any(self._hooks):  # an adapter is a hook
            return torch.cat([linear(inputs[:, None])[:, 0] for linear in self.linears], dim=1)
        products = [multiply(inputs) for multiply in self._parts]
        return torch.cat(products, dim=1) if len(products) > 1 else products[0]


def _products(linears: list[Any], may_join: bool) -> list[Callable[[Tensor], Tensor]]:
    """The fewest bare products that stand for these layers, or none if the layers themselves must be called."""
    if any(linear.bias is not None for linear in linears):
        return []
    if all(isinstance(linear, int8.Int8Linear) for linear in linears):
        return [int8.joined(linears)]
    if not all(isinstance(linear, SplitLinear) for linear in linears):
        return []
    weights = [linear.weight for linear in linears]
    if may_join:
        joined = torch.cat(weights)
        for linear, rows in zip(linears, joined.split([one.out_features for one in linears]), strict=True):
            linear.weight.data = rows
        weights = [joined]
    return [partial(split_matmul, weight=weight) for weight in weights]


class _Norm:
    """RMSNorm, which for one row takes two operations in place of eight."""

    def __init__(self, norm: Any) -> None:
        self._plain = norm.forward
        self._weight = norm.weight
        self._epsilon = norm.variance_epsilon
        self._zeros = torch.zeros_like(norm.weight)

    def __call__(self, hidden: Tensor) -> Tensor:
        if hidden.shape[0] > 1:
            return self._plain(hidden)
        length = torch.linalg.vector_norm(hidden, dtype=torch.float32).item()
        factor = (length * length / hidden.shape[-1] + self._epsilon) ** -0.5
        return torch.addcmul(self._zeros, hidden, self._weight, value=factor)


def _rotation(cos: Tensor, sin: Tensor) -> Tensor:
    """RoPE as a matrix, so that it is one operation: [size, size], or [rows, size, size] where rows differ."""
    half = cos.shape[-1] // 2
    sines = sin[..., :half]
    matrices = cos.diag_embed() + sines.diag_embed(half) - sines.diag_embed(-half)
    return matrices[0, 0] if len(matrices) == 1 else matrices[:, 0]
