"""A tiny random checkpoint of any causal language model class, by shrinking its default config."""

import copy

import torch
import transformers as tf
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

from tests import tiny

FAMILIES = sorted(MODEL_FOR_CAUSAL_LM_MAPPING_NAMES)
MOST_PARAMETERS = 30e6

_SIZES = {
    tiny.VOCABULARY: "vocab_size vocab_size_per_layer_input encoder_hash_byte_group_vocab",
    256: "max_position_embeddings n_positions max_seq_len context_length max_target_positions",
    64: "hidden_size d_model n_embd emb_dim dim embedding_size word_embed_proj_dim attention_hidden_size lru_width "
    "embedding_dim input_embedding_size output_embedding_size",
    48: "intermediate_size ffn_dim n_inner d_ff dff d_inner decoder_ffn_dim encoder_ffn_dim ffn_hidden_size "
    "intermediate_size_mlp dim_ff shared_intermediate_size dense_intermediate_size",
    16: "head_dim d_head dim_head v_head_dim kv_channels moe_intermediate_size shared_expert_intermediate_size "
    "kv_lora_rank q_lora_rank mamba_d_head mamba_head_dim expert_ffn_hidden_size index_head_dim global_head_dim "
    "moe_shared_expert_intermediate_size linear_head_dim qk_head_dim chunk_size mamba_chunk_size o_lora_rank",
    8: "qk_rope_head_dim qk_nope_head_dim rotary_dim linear_key_head_dim linear_value_head_dim mamba_d_state "
    "ssm_state_size state_size hidden_size_per_layer_input mamba_n_heads mamba_num_heads",
    6: "sliding_window attention_window_size window_size",
    4: "num_hidden_layers n_layer n_layers num_layers decoder_layers encoder_layers num_attention_heads n_head n_heads "
    "num_heads decoder_attention_heads encoder_attention_heads attention_heads num_experts num_local_experts "
    "n_routed_experts moe_num_experts linear_num_value_heads linear_num_heads zero_expert_num",
    2: "num_key_value_heads num_experts_per_tok moe_topk moe_k top_k_experts linear_num_key_heads index_n_heads "
    "num_kv_shared_layers o_groups eos_token_id",
    1: "n_group topk_group n_groups mamba_n_groups first_k_dense_replace pad_token_id",
    0: "bos_token_id",
}
SMALL = {name: size for size, names in _SIZES.items() for name in names.split()}
SMALL |= {"is_decoder": True, "causal": True, "initializer_range": 0.1}
# What is tried in turn, for the families whose sizes depend on each other.
VARIANTS = [
    {},
    {"num_key_value_heads": 4},
    {"num_key_value_heads": 4, "head_dim": 8},
    {"num_kv_shared_layers": 0, "mamba_d_ssm": 128, "num_heads": 8},
    {"num_kv_shared_layers": 0, "mamba_d_ssm": 128},
]
SPECIAL = {
    "bamba": {"attn_layer_indices": [1, 3]},
    "jamba": {"attn_layer_period": 2, "attn_layer_offset": 1},
    "gpt_neo": {"attention_types": [[["global", "local"], 2]]},
    "falcon_h1": {"lm_head_multiplier": 0.25},
    "xmod": {"default_language": "en_XX"},
    "granitemoehybrid": {"layer_types": ["mamba", "attention"] * 2},
    "lfm2_moe": {"layer_types": ["conv", "full_attention"] * 2},
    "zaya": {"num_experts_per_tok": 1},
    "kimi_linear": {"num_experts_per_token": 2},
    "zamba": {"attention_hidden_size": 128, "attention_head_dim": 32},
    "zamba2": {"attention_hidden_size": 128, "attention_head_dim": 32},
    "dots1": {"n_shared_experts": 1},
    "deepseek_v2": {"num_experts_per_tok": 2},
}
_KEPT_IF_NONE = {"sliding_window", "q_lora_rank", "chunk_size", "window_size"}


class CannotBuild(Exception):
    pass


def shrunk(default, sizes):
    """The settings to give its class. Lists with an entry for each layer keep one of each kind."""
    known = vars(default) if getattr(default, "is_heterogeneous", False) else default.to_dict()
    depth = getattr(default, "num_hidden_layers", None)
    settings = {
        name: size
        for name, size in sizes.items()
        if name in known and not isinstance(known[name], list) and not (known[name] is None and name in _KEPT_IF_NONE)
    }
    for name, values in known.items():
        if isinstance(values, list) and len(values) == depth != 4 and name in default.__dataclass_fields__:
            kinds = [value for at, value in enumerate(values) if value not in values[:at]]
            settings[name] = [sizes[name]] * 4 if name in sizes else (kinds * 4)[:4]
    for name in default.sub_configs:
        if isinstance(part := getattr(default, name, None), tf.PreTrainedConfig):
            settings[name] = {"model_type": part.model_type} | shrunk(part, sizes)
    return settings


def small_config(family, **changes):
    """The first variant that builds and runs in plain transformers."""
    failures = []
    for variant in VARIANTS:
        try:
            kind = tf.CONFIG_MAPPING[family]
            config = kind(**shrunk(kind(), SMALL | variant) | SPECIAL.get(family, {}) | changes)
            with torch.device("meta"):
                size = tf.AutoModelForCausalLM.from_config(copy.deepcopy(config)).num_parameters()
            if size > MOST_PARAMETERS:
                raise CannotBuild(f"it stays at {size:,} parameters")
            with torch.no_grad():
                options = {"dtype": torch.float32, "attn_implementation": "eager"}
                model = tf.AutoModelForCausalLM.from_config(copy.deepcopy(config), **options).eval()
                assert model(input_ids=torch.arange(3, 15)[None], use_cache=False).logits.isfinite().all()
            return config
        except Exception as error:  # noqa: BLE001 (a config that does not fit together can raise anything)
            failures.append(f"{type(error).__name__}: {str(error).strip()[:100]}")
    raise CannotBuild(failures[0].replace("\n", " "))


def save(config, folder):
    torch.manual_seed(0)
    model = tf.AutoModelForCausalLM.from_config(config, dtype=torch.float32)
    tiny.unsettle(model)
    try:
        model.save_pretrained(folder)
        plain = tf.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32, attn_implementation="eager").eval()
    except (ValueError, RuntimeError, TypeError) as error:
        raise CannotBuild(f"transformers cannot read back what it saved: {str(error)[:100]}") from error
    tiny.tokenizer().save_pretrained(folder)
    return plain
