"""Where a model keeps its parts."""

import sys
from dataclasses import dataclass
from typing import Any, Literal

from torch import nn
from transformers.pytorch_utils import Conv1D

from tokenglass.runtime.base.errors import Refusal

Kind = Literal["full", "sliding", "linear"]

_FINAL_NORMS = (
    "norm",
    "ln_f",
    "final_layer_norm",
    "final_layernorm",
    "norm_f",
    "final_norm",
    "embedding_norm",
    "ln_out",
    "out_norm",
    "layer_norm",
    "layernorm",
)
_DELTA_PARTS = ("in_proj_qkv", "in_proj_a", "in_proj_b", "conv1d", "A_log", "dt_bias", "norm", "out_proj")
# Queries, values and the MLP's way back into the residual stream; fused where a family fuses them.
_TRAINED = ("q_proj", "v_proj", "down_proj", "qkv_proj", "in_proj_qkv", "c_attn", "mlp.c_proj", "query_key_value")


@dataclass(frozen=True)
class LayerFacts:
    index: int
    path: str
    kind: Kind
    heads: int
    delta_net: str | None  # the path of its Gated DeltaNet, if it has one
    experts: str | None  # the path of the module that is handed the chosen experts and their weights


@dataclass(frozen=True)
class Anatomy:
    """Module paths and plain facts, so that they are known before the weights load and after they are freed."""

    layers: tuple[LayerFacts, ...]
    decoder: str
    final_norm: str | None
    head: str
    vision: str | None
    linears: dict[str, tuple[int, int]]  # path: (outputs, inputs)
    parameters: int
    vocabulary: int
    context: int | None
    logit_scale: float
    logit_cap: float | None
    hidden: int
    mlp: int  # the width that one token meets in a layer
    cached_values: int  # keys and values of one token in one layer
    has_interface: bool  # its attention goes through transformers' interface, and so never holds a whole matrix
    rope_switch: int | None  # LongRoPE: a text longer than this gets other rotary angles, from its first token on

    @property
    def recurrent(self) -> bool:
        return any(layer.kind == "linear" for layer in self.layers)

    def training_targets(self) -> list[str]:
        prefixes = tuple(f"{layer.path}." for layer in self.layers)
        inside = [path for path in self.linears if path.startswith(prefixes)]
        return [path for path in inside if path.endswith(tuple(f".{name}" for name in _TRAINED))] or inside


def setting(config: Any, *names: str) -> Any:
    """The first of these settings that the config has. One that varies by layer is read from the first layer."""
    if getattr(config, "is_heterogeneous", False):
        config = config.per_layer_config[0]
    return next((value for name in names if (value := getattr(config, name, None)) is not None), None)


def read_anatomy(module: Any) -> Anatomy:
    config = module.config.get_text_config()
    paths = {part: path for path, part in module.named_modules()}
    decoder = module.get_decoder()
    stacks = (part for part in decoder.modules() if isinstance(part, nn.ModuleList))
    stack = next((part for part in stacks if len(part) == config.num_hidden_layers), None)
    head = module.get_output_embeddings()
    if stack is None or head is None:
        raise Refusal("It is not a decoder with a stack of layers and a language-model head.")
    holders = decoder, module.get_submodule(paths[stack].rpartition(".")[0])
    norm = next((getattr(holder, name) for holder in holders for name in _FINAL_NORMS if hasattr(holder, name)), None)
    tower = module.get_encoder("image") if setting(module.config, "vision_config") else None
    hidden = _largest(setting(config, "hidden_size")) or head.weight.shape[1]
    return Anatomy(
        layers=tuple(_read_layer(index, layer, config, paths) for index, layer in enumerate(stack)),
        decoder=paths[decoder],
        final_norm=paths.get(norm),
        head=paths[head],
        vision=paths.get(tower) or None,
        linears={path: shape for part, path in paths.items() if (shape := _linear_shape(part))},
        parameters=sum(weight.numel() for weight in module.parameters()),
        vocabulary=head.weight.shape[0],
        context=max(setting(config, "max_position_embeddings", "n_positions", "max_seq_len") or 0, 0) or None,
        logit_scale=(setting(config, "logit_scale") or 1.0) / (setting(config, "logits_scaling") or 1.0),
        logit_cap=setting(config, "final_logit_softcapping", "logits_soft_cap", "output_logit_soft_cap"),
        hidden=hidden,
        mlp=_largest(setting(config, "intermediate_size", "n_inner", "ffn_dim")) or 4 * hidden,
        cached_values=2 * _key_width(config, hidden),
        has_interface=module._supports_attention_backend or any(map(_calls_the_interface, stack)),
        rope_switch=_rope_switch(config),
    )


def _largest(size: Any) -> int:
    """Some configs give a size for each layer."""
    return max(size, default=0) if isinstance(size, list | tuple) else size or 0


def _key_width(config: Any, hidden: int) -> int:
    heads = _largest(setting(config, "num_attention_heads")) or 1
    kv_heads = _largest(setting(config, "num_key_value_heads")) or heads
    return kv_heads * (_largest(setting(config, "head_dim")) or hidden // heads)


def _calls_the_interface(layer: nn.Module) -> bool:
    return hasattr(sys.modules[type(layer).__module__], "ALL_ATTENTION_FUNCTIONS")


def _rope_switch(config: Any) -> int | None:
    rope = setting(config, "rope_parameters") or {}
    switches = rope.get("rope_type") == "longrope" or "long_mscale" in rope
    return rope.get("original_max_position_embeddings") if switches else None


def _read_layer(index: int, layer: nn.Module, config: Any, paths: dict[nn.Module, str]) -> LayerFacts:
    delta: Any = next((part for part in layer.modules() if all(hasattr(part, name) for name in _DELTA_PARTS)), None)
    experts = next((paths[part] for part in layer.modules() if paths[part].endswith(".experts")), None)
    types = getattr(config, "layer_types", None)
    declared = types[index] if types else "sliding" if setting(config, "sliding_window") else "full"
    kind: Kind = "full"
    if delta is not None or any(word in declared for word in ("linear", "mamba", "conv")):
        kind = "linear"
    elif "sliding" in declared or "chunked" in declared:
        kind = "sliding"
    heads = delta.num_v_heads if delta is not None else setting(config, "num_attention_heads") or 0
    return LayerFacts(index, paths[layer], kind, heads, paths.get(delta), experts)


def _linear_shape(part: Any) -> tuple[int, int] | None:
    if isinstance(part, nn.Linear):
        return part.out_features, part.in_features
    return (part.nf, part.nx) if isinstance(part, Conv1D) else None
