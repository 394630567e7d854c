"""Tiny random checkpoints of each supported architecture, built from the real config classes."""

from pathlib import Path

import torch
import transformers as tf
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers

CORPUS = [
    "The kettle is on and the cat sat on the mat. What is 12 times 3? one two three four five",
    "user assistant system Hello there, how are you today? Yes No",
]
QWEN_MARKERS = ["<|vision_start|>", "<|vision_end|>", "<|image_pad|>", "<|video_pad|>"]
GEMMA_MARKERS = {
    "boi_token": "<boi>",
    "eoi_token": "<eoi>",
    "image_token": "<img>",
    "audio_token": "<aud>",
    "boa_token": "<boa>",
    "eoa_token": "<eoa>",
}
TEMPLATE = (
    "{{ bos_token }}{% for m in messages %}<|im_start|>{{ m.role }}\n"
    "{% if m.content is string %}{{ m.content }}{% else %}{% for part in m.content %}"
    "{% if part.type == 'text' %}{{ part.text }}{% else %}IMAGE{% endif %}{% endfor %}{% endif %}"
    "<|im_end|>\n{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n"
    "{% if enable_thinking %}<think>\n{% endif %}{% endif %}"
)
VOCABULARY = 384
TEXT = {
    "vocab_size": VOCABULARY,
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 4,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 512,
    "initializer_range": 0.2,
    "bos_token_id": 0,
    "eos_token_id": 2,
    "pad_token_id": 2,
}
WINDOW = 6
ALTERNATING = {"sliding_window": WINDOW, "layer_types": ["sliding_attention", "full_attention"] * 2, "head_dim": 8}
EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 16}
HYBRID = {
    "head_dim": 16,
    "layer_types": ["linear_attention"] * 3 + ["full_attention"],
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "linear_key_head_dim": 8,
    "linear_value_head_dim": 8,
    "rope_parameters": {
        "rope_type": "default",
        "rope_theta": 1e4,
        "partial_rotary_factor": 0.5,
        "mrope_section": [2, 1, 1],
        "mrope_interleaved": True,
    },
}
TOWER = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}


def tokenizer(image_markup="", markers=None):
    """A byte-level BPE that adds a BOS by itself, under a chat template that also has one."""
    core = Tokenizer(models.BPE())
    core.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    core.decoder = decoders.ByteLevel()
    special = ["<s>", "<|im_start|>", "<|im_end|>", *QWEN_MARKERS, *GEMMA_MARKERS.values(), "<|video|>"]
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    core.train_from_iterator(
        CORPUS, trainers.BpeTrainer(vocab_size=330, special_tokens=special, initial_alphabet=alphabet)
    )
    core.add_tokens(["<think>", "</think>"])
    core.post_processor = processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 0)])
    return tf.PreTrainedTokenizerFast(
        tokenizer_object=core,
        bos_token="<s>",
        eos_token="<|im_end|>",
        pad_token="<|im_end|>",
        extra_special_tokens=markers or {},
        chat_template=TEMPLATE.replace("IMAGE", image_markup),
    )


def _qwen35(config_class, text):
    words = tokenizer("<|vision_start|><|image_pad|><|vision_end|>")
    start, end, image, video = words.convert_tokens_to_ids(QWEN_MARKERS)
    config = config_class(
        text_config=TEXT | HYBRID | text,
        vision_config={"depth": 2, "hidden_size": 16, "intermediate_size": 16, "num_heads": 2, "out_hidden_size": 32},
        vision_start_token_id=start,
        vision_end_token_id=end,
        image_token_id=image,
        video_token_id=video,
    )
    images = tf.Qwen2VLImageProcessor(patch_size=16, size={"shortest_edge": 32 * 32, "longest_edge": 160 * 160})
    return config, tf.Qwen3VLProcessor(images, words, tf.Qwen3VLVideoProcessor(), chat_template=words.chat_template)


def _gemma3():
    words = tokenizer("<boi>", GEMMA_MARKERS)
    config = tf.Gemma3Config(
        text_config=TEXT | ALTERNATING,
        vision_config=TOWER | {"image_size": 32, "patch_size": 8},
        mm_tokens_per_image=4,
        boi_token_index=words.boi_token_id,
        eoi_token_index=words.eoi_token_id,
        image_token_index=words.image_token_id,
    )
    images = tf.Gemma3ImageProcessor(size={"height": 32, "width": 32})
    return config, tf.Gemma3Processor(images, words, chat_template=words.chat_template, image_seq_length=4)


def _gemma4():
    words = tokenizer("<img>", GEMMA_MARKERS)
    text = {
        "global_head_dim": 16,
        "num_kv_shared_layers": 2,
        "vocab_size_per_layer_input": VOCABULARY,
        "hidden_size_per_layer_input": 8,
        "final_logit_softcapping": 5.0,
    }
    config = tf.Gemma4Config(
        text_config=TEXT | ALTERNATING | text,
        vision_config=TOWER | {"num_key_value_heads": 2, "head_dim": 8},
        boi_token_id=words.boi_token_id,
        eoi_token_id=words.eoi_token_id,
        image_token_id=words.image_token_id,
    )
    processor = tf.Gemma4Processor(
        feature_extractor=tf.Gemma4AudioFeatureExtractor(),
        image_processor=tf.Gemma4ImageProcessor(max_soft_tokens=70),
        tokenizer=words,
        video_processor=tf.Gemma4VideoProcessor(),
        chat_template=words.chat_template,
    )
    return config, processor


def _text(config_class, **settings):
    return lambda: (config_class(**TEXT | settings), tokenizer())


ARCHITECTURES = {
    "gpt2": _text(tf.GPT2Config, scale_attn_by_inverse_layer_idx=True),
    "llama": _text(tf.LlamaConfig),
    "qwen3": _text(tf.Qwen3Config, head_dim=8),
    "qwen3_moe": _text(tf.Qwen3MoeConfig, norm_topk_prob=True, mlp_only_layers=[0], **EXPERTS),
    "qwen3_5": lambda: _qwen35(tf.Qwen3_5Config, {}),
    "qwen3_5_moe": lambda: _qwen35(tf.Qwen3_5MoeConfig, EXPERTS | {"shared_expert_intermediate_size": 16}),
    "gemma2": _text(
        tf.Gemma2Config, attn_logit_softcapping=1.0, final_logit_softcapping=3.0, query_pre_attn_scalar=4, **ALTERNATING
    ),
    "gemma3": _gemma3,
    "gemma4": _gemma4,
    "gpt_oss": _text(tf.GptOssConfig, num_local_experts=4, num_experts_per_tok=2, **ALTERNATING),
    # Families that the product does not list: a window of their own, scaled logits, another layout.
    "mistral": _text(tf.MistralConfig, sliding_window=WINDOW),
    "granite": _text(tf.GraniteConfig, logits_scaling=4.0, attention_multiplier=0.2),
    "cohere": _text(tf.CohereConfig, logit_scale=0.5),
    "gpt_neox": _text(tf.GPTNeoXConfig),
}
MULTIMODAL = ["qwen3_5", "qwen3_5_moe", "gemma3", "gemma4"]


def auto_class(config):
    return tf.AutoModelForImageTextToText if hasattr(config, "vision_config") else tf.AutoModelForCausalLM


def unsettle(model):
    with torch.no_grad():
        # A norm left at its initial weight would hide being applied twice; a zero matrix would hide its input.
        for name, weight in model.named_parameters():
            if "norm" in name or "ln_" in name or not weight.any():
                weight.add_(torch.randn_like(weight) * 0.2)
            if "A_log" in name:
                weight.fill_(-2.0)  # a slow decay, so that distant tokens count


def save(config, processor, folder: Path) -> str:
    torch.manual_seed(0)
    model = auto_class(config).from_config(config)
    unsettle(model)
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    return str(folder)


def reference(name):
    """The same checkpoint in plain transformers, with eager attention."""
    model_class = auto_class(tf.AutoConfig.from_pretrained(name))
    return model_class.from_pretrained(name, dtype=torch.float32, attn_implementation="eager").eval()
