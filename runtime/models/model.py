"""What is known about a model without its weights: tokenizer, template, anatomy and limits."""

import json
import threading
from dataclasses import dataclass
from typing import Any

import torch
import transformers

from tokenglass.runtime.base.config import ModelSpec, hardware
from tokenglass.runtime.base.errors import Refusal
from tokenglass.runtime.base.limits import Limits
from tokenglass.runtime.models.anatomy import Anatomy, read_anatomy, setting
from tokenglass.runtime.models.hub import Checkpoint
from tokenglass.runtime.text.replies import Markers, find_markers
from tokenglass.runtime.text.tokens import Vocabulary

# transformers changes torch's global state while it builds a model. That includes the default dtype, so code that may
# run meanwhile, such as a view, always names its own.
building = threading.Lock()

_FULL_PRECISION_PARAMETERS = 1e9
_MOST_LAYERS = 512
# Left packed, these would fetch kernels from the Hub and give no gradients.
UNPACKED_ON_LOADING = {"mxfp4": "Mxfp4Config", "fp8": "FineGrainedFP8Config"}
_TURN_MARKER = "<|im_start|>"  # some tokenizers call it their BOS, but it opens a turn and not a text
_QUANTIZED_BYTES = {"4bit": 0.75, "8bit": 1.25, "int8": 2.0}


@dataclass(frozen=True, eq=False)
class Model:
    spec: ModelSpec
    limits: Limits
    checkpoint: Checkpoint
    config: Any
    auto_class: Any
    anatomy: Anatomy
    vocabulary: Vocabulary
    processor: Any  # None unless the model takes images
    template: str | None
    markers: Markers
    end_ids: frozenset[int]
    lacks_its_bos: bool  # its chat template starts with a BOS token that its tokenizer does not add to raw text

    @property
    def id(self) -> str:
        return self.spec.id

    @property
    def on_cpu(self) -> bool:
        return self.spec.device == "cpu" or hardware() == "cpu"

    @property
    def on_zerogpu(self) -> bool:
        return hardware() == "zerogpu" and not self.on_cpu

    @property
    def can_think(self) -> bool:
        return "enable_thinking" in (self.template or "")

    @property
    def context(self) -> int:
        """The most tokens to inspect or train on."""
        return self._capped(self.limits.context_cpu if self.on_cpu else self.limits.context_gpu)

    @property
    def chat_context(self) -> int:
        return self._capped(self.limits.chat_context_cpu if self.on_cpu else self.limits.chat_context_gpu)

    @property
    def dtype(self) -> torch.dtype:
        if self.spec.dtype != "auto":
            return getattr(torch, self.spec.dtype)
        if self.on_cpu or self.anatomy.parameters < _FULL_PRECISION_PARAMETERS:
            return torch.float32
        return torch.bfloat16 if self.on_zerogpu or _has_bfloat16() else torch.float16

    @property
    def quantization(self) -> str | None:
        """The owner's, or one that the checkpoint is stored in and stays in."""
        stored = stored_quantization(self.config)
        if stored.get("quant_method") == "bitsandbytes":
            return "4bit" if stored.get("load_in_4bit") else "8bit"
        return self.spec.quantization

    @property
    def is_exact(self) -> bool:
        """Whether two ways to the same number should agree to float32's rounding."""
        return self.dtype in (torch.float32, torch.float64) and not self.quantization

    @property
    def weight_bytes(self) -> float:
        """An estimate, for deciding what fits. On a CPU it includes the lens's float32 copy of the unembedding."""
        weights = self.anatomy.parameters * _QUANTIZED_BYTES.get(self.quantization or "", self.dtype.itemsize)
        has_copy = self.on_cpu and not self.is_exact
        return weights + (4 * self.anatomy.vocabulary * self.anatomy.hidden if has_copy else 0)

    def revision(self) -> str:
        """Names the weights that loading would give now."""
        return f"{self.checkpoint.revision()} in {self.quantization or str(self.dtype).removeprefix('torch.')}"

    def encode_raw(self, text: str, bos: bool | None = None) -> tuple[int, ...]:
        """Text outside the chat template. With `bos` None, it starts as this model is used to."""
        words = self.vocabulary
        ids = words.encode(text, add_special_tokens=bos is not False)
        first = words.tokenizer.bos_token_id
        if bos and first is None:
            raise Refusal(f"the model {self.id} has no token for the start of a text.", field="bos")
        wants_first = self.lacks_its_bos if bos is None else bos
        return (first, *ids) if wants_first and ids[:1] != (first,) else ids

    def require_gradients(self) -> None:
        if self.quantization:
            raise Refusal(f"{self.id} is quantised ({self.quantization}), so it cannot give gradients.")

    def _capped(self, limit: int) -> int:
        return min(size for size in (limit, self.anatomy.context, self.spec.context) if size)


def _has_bfloat16() -> bool:
    return torch.cuda.is_bf16_supported(including_emulation=False)  # a T4 only emulates it, slowly


def stored_quantization(config: Any) -> dict[str, Any]:
    """How a checkpoint's weights are stored, if not as plain floats."""
    return dict(
        setting(config, "quantization_config") or setting(config.get_text_config(), "quantization_config") or {}
    )


def _check_quantization(spec: ModelSpec, config: Any) -> None:
    stored = stored_quantization(config)
    method = stored.get("quant_method")
    if stored and method not in ("bitsandbytes", *UNPACKED_ON_LOADING):
        raise Refusal(
            f"It is quantised with {method}, which Tokenglass cannot run. Use the model that it was made from."
        )
    if stored and spec.quantization:
        raise Refusal(f"It is already quantised, with {method}. Leave quantization out of its settings.")


def model_config(checkpoint: Checkpoint) -> Any:
    raw = json.loads((checkpoint.folder / "config.json").read_text())
    if raw.get("model_type") not in transformers.CONFIG_MAPPING:
        if "auto_map" in raw:
            raise Refusal("It needs remote code (trust_remote_code), which Tokenglass never runs.")
        raise Refusal(f"transformers does not know the model type {raw.get('model_type')!r}.")
    return transformers.AutoConfig.from_pretrained(checkpoint.folder, trust_remote_code=False)


def describe(spec: ModelSpec, checkpoint: Checkpoint, limits: Limits, module: Any = None) -> Model:
    """`module` is the model itself, where it is in memory already."""
    config = model_config(checkpoint)
    sees = setting(config, "vision_config") and type(config) in transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING
    if config.is_encoder_decoder or not (sees or _is_causal(config)):
        raise Refusal(f"It is not a causal language model (its type is {config.model_type}).")
    if config.get_text_config().num_hidden_layers > _MOST_LAYERS:
        raise Refusal(f"It has more than {_MOST_LAYERS} layers.")
    _check_quantization(spec, config)
    auto_class = transformers.AutoModelForImageTextToText if sees else transformers.AutoModelForCausalLM
    if module is None:
        with building, torch.device("meta"):
            module = auto_class.from_config(model_config(checkpoint), dtype=torch.float32, trust_remote_code=False)
    anatomy = read_anatomy(module)

    folder = checkpoint.folder
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
    vocabulary = Vocabulary(tokenizer, anatomy.vocabulary)
    if not vocabulary.encode("a"):
        raise Refusal("It has no tokenizer files.")
    processor = None
    if sees and any(folder.glob("*processor_config.json")):
        processor = transformers.AutoProcessor.from_pretrained(folder, trust_remote_code=False)
    template = spec.chat_template or getattr(processor, "chat_template", None) or tokenizer.chat_template
    if isinstance(template, dict):
        template = template.get("default")
    return Model(
        spec=spec,
        limits=limits,
        checkpoint=checkpoint,
        config=config,
        auto_class=auto_class,
        anatomy=anatomy,
        vocabulary=vocabulary,
        processor=processor,
        template=template,
        markers=find_markers(template or "", tokenizer.get_added_vocab()),
        end_ids=_end_ids(checkpoint, config, tokenizer),
        lacks_its_bos=_lacks_its_bos(template, tokenizer),
    )


def _lacks_its_bos(template: str | None, tokenizer: Any) -> bool:
    bos = tokenizer.bos_token
    if not template or bos in (None, _TURN_MARKER) or tokenizer("a")["input_ids"][0] == tokenizer.bos_token_id:
        return False
    return "bos_token" in template or bos in template


def _is_causal(config: Any) -> bool:
    masked = any(name.endswith("ForMaskedLM") for name in config.architectures or [])
    return type(config) in transformers.MODEL_FOR_CAUSAL_LM_MAPPING and not masked


def _end_ids(checkpoint: Checkpoint, config: Any, tokenizer: Any) -> frozenset[int]:
    """Checkpoints name their end tokens in up to three places, and often disagree."""
    generation = checkpoint.folder / "generation_config.json"
    declared = json.loads(generation.read_text()).get("eos_token_id") if generation.exists() else None
    if declared is None:
        declared = setting(config.get_text_config(), "eos_token_id")
    ids = [*(declared if isinstance(declared, list) else [declared]), tokenizer.eos_token_id]
    return frozenset(token_id for token_id in ids if token_id is not None)
