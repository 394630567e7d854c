"""What is known about a model without its weights: tokenizer, template, anatomy and limits."""

import json
import threading
from dataclasses import dataclass
from typing import Any

import torch
import transformers

from runtime.base.config import ModelSpec, hardware
from runtime.base.errors import Refusal
from runtime.models.anatomy import Anatomy, read_anatomy, setting
from runtime.models.hub import Checkpoint
from runtime.services import services
from runtime.text.replies import Markers, find_markers
from runtime.text.tokens import Vocabulary

# transformers changes torch's global state while it builds a model. That includes the default dtype, so code that may
# run meanwhile, such as a view, always names its own.
building = threading.Lock()

_FULL_PRECISION_PARAMETERS = 1e9
_MOST_LAYERS = 512
_QUANTIZED_BYTES = {"4bit": 0.75, "8bit": 1.25, "int8": 2.0}


@dataclass(frozen=True, eq=False)
class Model:
    spec: ModelSpec
    checkpoint: Checkpoint
    config: Any
    auto_class: Any
    anatomy: Anatomy
    vocabulary: Vocabulary
    processor: Any  # None unless the model takes images
    template: str | None
    markers: Markers | None
    end_ids: frozenset[int]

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
        return self._capped(services.limits.context_cpu if self.on_cpu else services.limits.context_gpu)

    @property
    def chat_context(self) -> int:
        return self._capped(services.limits.chat_context_cpu if self.on_cpu else services.limits.chat_context_gpu)

    @property
    def dtype(self) -> torch.dtype:
        if self.spec.dtype != "auto":
            return getattr(torch, self.spec.dtype)
        if self.on_cpu or self.anatomy.parameters < _FULL_PRECISION_PARAMETERS:
            return torch.float32
        return torch.bfloat16 if self.on_zerogpu or torch.cuda.is_bf16_supported() else torch.float16

    @property
    def weight_bytes(self) -> float:
        """An estimate, for deciding what fits."""
        return self.anatomy.parameters * _QUANTIZED_BYTES.get(self.spec.quantization or "", self.dtype.itemsize)

    def require_gradients(self) -> None:
        if self.spec.quantization:
            raise Refusal(f"{self.id} is quantised ({self.spec.quantization}), so it cannot give gradients.")

    def _capped(self, limit: int) -> int:
        return min(size for size in (limit, self.anatomy.context, self.spec.context) if size)


def model_config(checkpoint: Checkpoint) -> Any:
    raw = json.loads((checkpoint.folder / "config.json").read_text())
    if raw.get("model_type") not in transformers.CONFIG_MAPPING:
        if "auto_map" in raw:
            raise Refusal("It needs remote code (trust_remote_code), which Tokenglass never runs.")
        raise Refusal(f"transformers does not know the model type {raw.get('model_type')!r}.")
    return transformers.AutoConfig.from_pretrained(checkpoint.folder, trust_remote_code=False)


def describe(spec: ModelSpec, checkpoint: Checkpoint) -> Model:
    config = model_config(checkpoint)
    sees = setting(config, "vision_config") and type(config) in transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING
    if config.is_encoder_decoder or not (sees or _is_causal(config)):
        raise Refusal(f"It is not a causal language model (its type is {config.model_type}).")
    if config.get_text_config().num_hidden_layers > _MOST_LAYERS:
        raise Refusal(f"It has more than {_MOST_LAYERS} layers.")
    auto_class = transformers.AutoModelForImageTextToText if sees else transformers.AutoModelForCausalLM
    with building, torch.device("meta"):
        skeleton = auto_class.from_config(model_config(checkpoint), dtype=torch.float32, trust_remote_code=False)
    anatomy = read_anatomy(skeleton)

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
        checkpoint=checkpoint,
        config=config,
        auto_class=auto_class,
        anatomy=anatomy,
        vocabulary=vocabulary,
        processor=processor,
        template=template,
        markers=find_markers(template or "", tokenizer.get_added_vocab()),
        end_ids=_end_ids(checkpoint, config, tokenizer),
    )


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
