"""Adapters in PEFT's file format, read and written."""

import json
import math
import re
from collections import Counter
from typing import Annotated, Any

import numpy as np
import safetensors.numpy
import safetensors.torch
import torch
import transformers
from pydantic import BaseModel, ConfigDict, Field
from torch import Tensor

from tokenglass.runtime.adapters import lineage
from tokenglass.runtime.adapters.lineage import Lineage
from tokenglass.runtime.adapters.lora import Factors, Lora, validate
from tokenglass.runtime.base.errors import Refusal, summary
from tokenglass.runtime.base.files import check_size, check_version, decode_text, parse_json
from tokenglass.runtime.base.schema import parse
from tokenglass.runtime.base.tasks import finish
from tokenglass.runtime.models.model import Model

WEIGHTS = "adapter_model.safetensors"
CONFIG = "adapter_config.json"

_FORMAT_VERSION = "1"
_LINEAGE = "tokenglass_lineage"
_CONFIG_MB = 2
_KEY = re.compile(r"(?:base_model\.model\.)?(?P<module>.+)\.lora_(?P<factor>[AB])(?:\.default)?\.weight")
_UNSUPPORTED = (
    "modules_to_save",
    "lora_bias",
    "layer_replication",
    "target_parameters",
    "trainable_token_indices",
    "alora_invocation_tokens",
)
# PEFT turns its variants on by keys named `use_...` and `..._config`. These are the ones that change no number.
_HARMLESS_SWITCHES = ("eva_config", "runtime_config", "megatron_config")
# Any other initialisation may change the base weights too, and the adapter alone would then be wrong.
_PLAIN_INITIALISATIONS = (True, False, "gaussian", "eva", "orthogonal", "nora", "mica")
# Before transformers 4.52, a multimodal model's parts stood beside `model`, and not in it.
_OLDER_PATHS = {
    "language_model.model.": "model.language_model.",
    "language_model.lm_head": "lm_head",
    "vision_tower.vision_model.": "model.vision_tower.",
    "": "model.",
}

Alpha = Annotated[float, Field(gt=0, le=1e6)]
_SavedAlpha = Annotated[
    float, Field(ge=-1e6, le=1e6)
]  # the first release wrote a negative strength as a negative alpha


class _Config(BaseModel):
    model_config = ConfigDict(extra="allow", allow_inf_nan=False)

    peft_type: str = "LORA"
    r: int | None = None
    lora_alpha: _SavedAlpha | None = None
    use_rslora: bool = False
    bias: str = "none"
    init_lora_weights: bool | str = True
    rank_pattern: dict[str, int] | None = None
    alpha_pattern: dict[str, _SavedAlpha] | None = None


def read(weights: bytes, config_file: bytes | None, model: Model, alpha: float | None = None) -> Lora:
    config = _read_config(config_file)
    alpha = alpha or config.lora_alpha
    if alpha is None:
        raise Refusal(f"give the adapter's {CONFIG}, or type its alpha.", field="alpha")
    lora = {}
    for path, (module, a, b) in _pairs(weights, model).items():
        rank = len(a) if a.ndim else 0
        if rank > model.limits.adapter_rank:
            raise Refusal(f"{module} has rank {rank:,}; the limit is {model.limits.adapter_rank:,}.", field="adapter")
        declared = _by_pattern(config.rank_pattern, module, config.r)
        if declared not in (None, rank):
            raise Refusal(
                f"{module} has mismatched ranks: {rank} in the weights, {declared} in the config.", field="adapter"
            )
        divisor = math.sqrt(rank) if config.use_rslora else rank
        lora[path] = Factors(a, b, _by_pattern(config.alpha_pattern, module, alpha) / max(divisor, 1))
    validate(lora, model.anatomy)
    return lora


def metadata_of(content: bytes) -> dict[str, str]:
    """Of a safetensors file that is known to be valid. The library reads it only from a path."""
    header = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])
    return header.get("__metadata__") or {}


def read_lineage(weights: bytes) -> Lineage:
    """From a file that `read` has taken. One without it was trained elsewhere."""
    written = metadata_of(weights).get(_LINEAGE)
    if written is None:
        return lineage.UNKNOWN
    what = "The adapter's record of its training"
    return parse(Lineage, check_version(parse_json(written, what), lineage.VERSION, what))


def write(lora: Lora, model: Model, trained: Lineage = lineage.UNKNOWN) -> dict[str, bytes]:
    """The files of the folder that `PeftModel.from_pretrained` loads."""
    # An alpha is positive by custom, so a negative strength goes into B.
    lora = {path: Factors(old.a, -old.b, -old.scale) if old.scale < 0 else old for path, old in lora.items()}
    shapes = {path: (len(factors.a), factors.scale) for path, factors in lora.items()}
    rank, scale = Counter(shapes.values()).most_common(1)[0][0]
    unusual = {path: shape for path, shape in shapes.items() if shape != (rank, scale)}
    config = {
        "peft_type": "LORA",
        **_loading_class(model),
        "base_model_name_or_path": model.checkpoint.repo,
        "target_modules": sorted(lora),
        "r": rank,
        "lora_alpha": rank * scale,
        "rank_pattern": {path: its_rank for path, (its_rank, _) in unusual.items()},
        "alpha_pattern": {path: its_rank * its_scale for path, (its_rank, its_scale) in unusual.items()},
        "fan_in_fan_out": any(path.endswith("c_attn") for path in lora),
    }
    tensors = {
        f"base_model.model.{path}.lora_{name}.weight": np.ascontiguousarray(values)
        for path, factors in lora.items()
        for name, values in (("A", factors.a), ("B", factors.b))
    }
    metadata = {"format": "pt", "tokenglass": _FORMAT_VERSION, _LINEAGE: trained.model_dump_json()}
    weights = safetensors.numpy.save(tensors, metadata)
    return {CONFIG: json.dumps(config, indent=2).encode(), WEIGHTS: weights}


def _loading_class(model: Model) -> dict[str, Any]:
    """For the task CAUSAL_LM, PEFT would load a multimodal checkpoint's text model alone, whose paths are others."""
    if model.auto_class is transformers.AutoModelForCausalLM:
        return {"task_type": "CAUSAL_LM"}
    whole = transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING[type(model.config)]
    return {"task_type": None, "auto_mapping": {"base_model_class": whole.__name__, "parent_library": whole.__module__}}


def _read_config(data: bytes | None) -> _Config:
    if data is None:
        return _Config()
    check_size(len(data), _CONFIG_MB, CONFIG)
    config = parse(_Config, parse_json(decode_text(data), CONFIG), strict=False)
    unsupported = [name for name, value in (config.model_extra or {}).items() if value and _changes_numbers(name)]
    if config.peft_type != "LORA":
        unsupported.append(f"peft_type {config.peft_type}")
    if config.bias != "none":
        unsupported.append(f"bias {config.bias}")
    if config.init_lora_weights not in _PLAIN_INITIALISATIONS:
        unsupported.append(f"init_lora_weights {config.init_lora_weights}")
    if unsupported:
        raise Refusal(f"{CONFIG}: {unsupported[0]} is not supported. Only plain LoRA and rsLoRA are; DoRA is not.")
    return config


def _changes_numbers(key: str) -> bool:
    is_switch = key.startswith("use_") or key.endswith("_config")
    return key in _UNSUPPORTED or (is_switch and key not in _HARMLESS_SWITCHES)


def _is_the_models_own_table(tensor: Tensor, model: Model) -> bool:
    """Beside a LoRA on the head, PEFT saves the embeddings and the head themselves."""
    if not tensor.is_floating_point() or tensor.ndim != 2 or len(tensor) != model.anatomy.vocabulary:
        return False
    finish(model.checkpoint.download_weights())
    tables = model.checkpoint.tensors_shaped(list(tensor.shape)).values()
    return any(torch.equal(table.to(tensor.dtype), tensor) for table in tables)


def _pairs(weights: bytes, model: Model) -> dict[str, tuple[str, np.ndarray, np.ndarray]]:
    """By the model's module path: the name in the file, and the two factors."""
    try:
        tensors = safetensors.torch.load(weights)
    except (safetensors.SafetensorError, KeyError, ValueError) as error:
        if weights.startswith((b"PK", b"\x80")):
            raise Refusal("The adapter is a pickle file, which can run code. Save it as safetensors.") from None
        raise Refusal(f"The adapter is not a valid safetensors file: {summary(error)}.") from None
    if not tensors:
        raise Refusal("The adapter holds no tensors.")
    factors: dict[str, dict[str, np.ndarray]] = {}
    names = {}
    for key, tensor in sorted(tensors.items()):
        match = _KEY.fullmatch(key)
        if match is None and _is_the_models_own_table(tensor, model):
            continue
        if match is None or not tensor.is_floating_point():
            feature = "DoRA" if "magnitude" in key else "modules_to_save, a bias or a changed embedding"
            raise Refusal(f"{key} is not a LoRA factor; {feature} is not supported.", field="adapter")
        path = _target(match["module"], key, model)
        if match["factor"] in factors.setdefault(path, {}):
            raise Refusal(f"{key} is a duplicate: {path} already has that factor.", field="adapter")
        factors[path][match["factor"]] = tensor.float().numpy()
        names[path] = match["module"]
    if not factors:
        raise Refusal("The adapter holds no LoRA factors.")
    for path, pair in factors.items():
        if len(pair) < 2:
            raise Refusal(
                f"{names[path]}.lora_{next(iter(pair))} is unpaired: its other factor is missing.", field="adapter"
            )
    return {path: (names[path], pair["A"], pair["B"]) for path, pair in factors.items()}


def _target(module: str, key: str, model: Model) -> str:
    # An adapter trained on the text model alone also fits the multimodal wrapper around it.
    wrapped = f"{model.anatomy.decoder}.{module.removeprefix('model.')}"
    renamed = (new + module.removeprefix(old) for old, new in _OLDER_PATHS.items() if module.startswith(old))
    for path in (module, wrapped, *renamed):
        if path in model.anatomy.linears:
            return path
    raise Refusal(f"{key} has an unknown target: {model.id} has no such linear layer.", field="adapter")


def _by_pattern(patterns: dict[str, Any] | None, module: str, default: Any) -> Any:
    """PEFT matches each key as a regular expression against the end of the module's name."""
    for pattern, value in (patterns or {}).items():
        # A visitor's expression could run for ever, so only forms that cannot backtrack far are taken.
        if re.search(r"[(){}?]", pattern) or len(re.findall(r"[*+]", pattern)) > 2:
            raise Refusal(f"{CONFIG}: the pattern {pattern[:80]!r} is too complex. List the modules by name.")
        try:
            if re.fullmatch(rf"(.*\.)?({pattern})", module):
                return value
        except re.error as error:
            raise Refusal(f"{CONFIG}: the pattern {pattern[:80]!r} is not valid: {error}.") from None
    return default
