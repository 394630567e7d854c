"""The attention function that every model runs: transformers' own, with a place for a request to tap in."""

import copy
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

_QUERY_BLOCK = 512


@dataclass(frozen=True)
class Call:
    """One layer's attention, as the model asked for it."""

    module: nn.Module
    query: Tensor  # [batch, heads, queries, size], after RoPE
    key: Tensor  # [batch, kv heads, keys, size]
    value: Tensor
    mask: Tensor | None  # true where a key is visible; None means causal
    options: dict[str, Any]

    def ungrouped(self) -> "Call":
        """With a copy of the keys and values for each query head that shares them."""
        heads = self.query.shape[1]
        key, value = (part.repeat_interleave(heads // part.shape[1], dim=1) for part in (self.key, self.value))
        return replace(self, key=key, value=value)


# Gets the call and its output [batch, queries, heads, size], and returns the output to go on with.
Tap = Callable[[Call, Tensor], Tensor]
# Gets a call before it is computed, and returns the one to compute.
Rewrite = Callable[[Call], Call]
# Attention for one new token, from its query, the keys, the values and the scale.
OneQuery = Callable[[Tensor, Tensor, Tensor, float | None], Tensor]

_taps: ContextVar[tuple[Tap, ...]] = ContextVar("taps", default=())
_rewrites: ContextVar[tuple[Rewrite, ...]] = ContextVar("rewrites", default=())


@contextmanager
def tapped(tap: Tap) -> Iterator[None]:
    """Add a tap. It runs before those that are already there."""
    before = _taps.get()
    _taps.set((tap, *before))
    try:
        yield
    finally:
        _taps.set(before)


@contextmanager
def rewritten(rewrite: Rewrite) -> Iterator[None]:
    """Add a rewrite. It runs after those that are already there."""
    before = _rewrites.get()
    _rewrites.set((*before, rewrite))
    try:
        yield
    finally:
        _rewrites.set(before)


def is_tapped() -> bool:
    return bool(_taps.get() or _rewrites.get())


def install(module: Any, one_query: OneQuery | None = None) -> None:
    """A model that does not use transformers' attention interface keeps its own attention, and has no maps."""
    fused = bool(module._supports_sdpa)
    name = f"tokenglass_{'fused' if fused else 'unfused'}_{'tuned' if one_query else 'plain'}"
    AttentionInterface.register(name, partial(_attend, fused, one_query))
    AttentionMaskInterface.register(name, sdpa_mask)
    module.set_attn_implementation(name)


def _attend(
    fused: bool,
    one_query: OneQuery | None,
    module: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Any,
    **options: Any,
) -> tuple[Tensor, None]:
    call = Call(module, query, key, value, attention_mask, options)
    for rewrite in _rewrites.get():
        call = rewrite(call)
    output = _computed(fused, one_query, call if call.key.shape[1] == key.shape[1] else _sharing_no_keys(call))
    for tap in _taps.get():
        output = tap(call, output)
    return output, None


def _computed(fused: bool, one_query: OneQuery | None, call: Call) -> Tensor:
    options = call.options
    # SDPA refuses a soft cap, and silently ignores sinks.
    if not fused or options.get("softcap") is not None or options.get("s_aux") is not None:
        return _eager(call)
    if one_query and _is_half_precision_step(call):
        return one_query(call.query, call.key, call.value, options.get("scaling"))
    if _would_hold_a_whole_matrix(call):
        call = _sharing_no_keys(call.ungrouped())
    return sdpa_attention_forward(call.module, call.query, call.key, call.value, call.mask, **options)[0]


def _sharing_no_keys(call: Call) -> Call:
    """transformers asks the module how often to repeat the keys. These are repeated already."""
    module: Any = copy.copy(call.module)
    module.num_key_value_groups = 1
    return replace(call, module=module)


def _is_half_precision_step(call: Call) -> bool:
    query = call.query
    is_plain = call.mask is None and call.options.get("position_bias") is None
    return is_plain and query.dtype != torch.float32 and query.shape[2] == 1


def _would_hold_a_whole_matrix(call: Call) -> bool:
    """On a GPU, float32 with shared keys has only SDPA's quadratic kernel. With keys for each head it has another."""
    query = call.query
    shares_keys = call.key.shape[1] < query.shape[1]
    return shares_keys and query.shape[2] > 1 and query.dtype == torch.float32 and query.device.type == "cuda"


def _eager(call: Call) -> Tensor:
    """The model's own eager attention, a block of queries at a time so that no whole matrix is ever held."""
    attend = sys.modules[type(call.module).__module__].eager_attention_forward
    queries = call.query.shape[2]
    keys = call.key.shape[2]
    mask = call.mask
    if mask is None and queries > 1 and getattr(call.module, "is_causal", True):
        mask = torch.ones(1, 1, queries, keys, dtype=torch.bool, device=call.query.device).tril()
    outputs = []
    for start in range(0, queries, _QUERY_BLOCK):
        rows = slice(start, start + _QUERY_BLOCK)
        bias = mask if mask is None or mask.shape[2] == 1 else mask[:, :, rows]
        if bias is not None and bias.dtype == torch.bool:
            bias = call.query.new_zeros(bias.shape).masked_fill(~bias, torch.finfo(call.query.dtype).min)
        outputs.append(attend(call.module, call.query[:, :, rows], call.key, call.value, bias, **call.options)[0])
    return torch.cat(outputs, dim=1)
