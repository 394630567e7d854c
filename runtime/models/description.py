"""A model's architecture in words, read from its config."""

from collections import Counter
from typing import Any

from tokenglass.runtime.base.limits import MEGABYTE
from tokenglass.runtime.models.anatomy import setting
from tokenglass.runtime.models.model import Model
from tokenglass.runtime.models.network import Network


def architecture_card(model: Model, network: Network | None) -> dict[str, str]:
    config = model.config.get_text_config()
    anatomy = model.anatomy
    heads = setting(config, "num_attention_heads")
    hidden = setting(config, "hidden_size")
    per_layer = list(config.per_layer_config) if getattr(config, "is_heterogeneous", False) else [config]
    head_sizes = sorted({setting(layer_config, "head_dim") or hidden // (heads or 1) for layer_config in per_layer})
    kv_heads = sorted({setting(layer_config, "num_key_value_heads") or heads or 0 for layer_config in per_layer})
    kinds = Counter(layer.kind for layer in anatomy.layers)
    card = {
        "Type": model.config.model_type,
        "Parameters": f"{anatomy.parameters:,}",
        "Layers": ", ".join(f"{count} {kind}" for kind, count in kinds.items()),
        "Layer pattern": _pattern([layer.kind for layer in anatomy.layers]),
        "Hidden size": f"{hidden:,}",
        "MLP size": setting(config, "intermediate_size", "n_inner"),
        "Attention heads": heads and f"{heads} query, {_either(kv_heads)} KV, of size {_either(head_sizes)}",
        "Sliding window": kinds["sliding"] and setting(config, "sliding_window", "attention_chunk_size"),
        "Linear-attention heads": setting(config, "linear_num_value_heads")
        and f"{config.linear_num_value_heads} value, {config.linear_num_key_heads} key, "
        f"of size {config.linear_value_head_dim} and {config.linear_key_head_dim}",
        "RoPE dimensions": _rope(per_layer, hidden // (heads or 1)),
        "Context": anatomy.context and f"{anatomy.context:,} tokens",
        "Vocabulary": f"{anatomy.vocabulary:,}",
        "Experts": any(layer.experts for layer in anatomy.layers)
        and f"{setting(config, 'num_experts_per_tok', 'top_k_experts')} of "
        f"{setting(config, 'num_experts', 'num_local_experts', 'n_routed_experts')} for each token",
        "Vision tower": (tower := setting(model.config, "vision_config"))
        and f"{setting(tower, 'num_hidden_layers', 'depth')} layers of size {setting(tower, 'hidden_size')}",
        "Multi-token prediction": network and (network.mtp_note or (network.mtp and "loaded")),
        "Decoding": network and network.checked and not network.checked.steps and "without a cache, and so slowly",
        "Precision": model.quantization or str(model.dtype).removeprefix("torch."),
        "Memory in use": f"{network.memory_bytes / MEGABYTE:,.1f} MB" if network else "none: not loaded",
    }
    return {name: str(value) for name, value in card.items() if value}


def _either(values: list[int]) -> str:
    return " or ".join(map(str, values))


def _pattern(kinds: list[Any]) -> str:
    size = next(size for size in range(1, len(kinds) + 1) if kinds == (kinds[:size] * len(kinds))[: len(kinds)])
    return f"all {kinds[0]}" if size == 1 else ", ".join(kinds[:size]) + (", repeated" if size < len(kinds) else "")


def _rope(per_layer: list[Any], default_size: int) -> str:
    found = set()
    for index, config in enumerate(per_layer):
        rope = getattr(config, "rope_parameters", None) or {}
        types = getattr(config, "layer_types", None) or [""]
        size = setting(config, "head_dim") or default_size
        for kind in types if len(per_layer) == 1 else [types[index]]:
            if parameters := rope.get(kind, rope):
                found.add(f"{int(size * parameters.get('partial_rotary_factor', 1))} of {size}")
    return ", ".join(sorted(found)) or "none"
