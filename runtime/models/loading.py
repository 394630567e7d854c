"""Reads a model's weights and puts them on its device."""

from typing import Any

import torch
import transformers
from transformers import modeling_layers

from tokenglass.runtime.base.config import ModelSpec
from tokenglass.runtime.base.errors import Refusal, summary
from tokenglass.runtime.base.limits import Limits
from tokenglass.runtime.base.tasks import finish, raise_if_cancelled
from tokenglass.runtime.models import attention_function, cpu, hub, readout
from tokenglass.runtime.models.anatomy import setting
from tokenglass.runtime.models.cpu.int8 import quantize_int8
from tokenglass.runtime.models.model import UNPACKED_ON_LOADING, Model, building, describe, stored_quantization
from tokenglass.runtime.models.network import Network
from tokenglass.runtime.models.self_check import find_shortcuts


def load_network(source: str, device: str = "cpu") -> Network:
    """A Hub id or a folder, ready for the algorithms, with no app around it."""
    model = describe(ModelSpec(id=source, device=device), hub.locate(source), Limits())
    finish(model.checkpoint.download_weights())
    network = load(model)
    network.checked = find_shortcuts(network)
    return network


def load(model: Model) -> Network:
    spec = model.spec
    names = model.checkpoint.tensor_names()
    revision = model.revision()  # a trainer may write over the folder later
    placement = _placement(model)
    # On an H100 torch prefers cuDNN's attention, which builds a plan for each new length, and so for each token.
    torch.backends.cuda.enable_cudnn_sdp(False)
    with building:
        module, report = model.auto_class.from_pretrained(
            model.checkpoint.folder,
            dtype=model.dtype,
            use_safetensors=True,
            trust_remote_code=False,
            use_kernels=False,  # on a GPU the default fetches and runs code from the Hub, some of it without gradients
            output_loading_info=True,
            **placement,
            **_unpacking(model),
        )
        if report["missing_keys"]:
            # transformers would fill them with random numbers.
            raise Refusal(f"The checkpoint lacks weights, such as {min(report['missing_keys'])}.")
        module.eval().requires_grad_(False)
        attention_function.install(module)
        mtp, mtp_note = _load_mtp(module, names)
    if spec.quantization == "int8":
        quantize_int8(module)
    network = Network(
        model,
        module,
        readout.of_module(model, module),
        module.get_memory_footprint(),
        revision=lambda: revision,
        mtp=mtp,
        mtp_note=mtp_note,
    )
    if model.on_cpu:
        _keep_odd_shapes_unpacked(module)
    elif not placement:
        module.to(spec.device)
    if mtp is not None:
        mtp.to(next(network.layers[-1].parameters()).device)
    make_stoppable(network)
    if spec.tuned_cpu:
        cpu.tune(network, is_spread=bool(placement))
    return network


def make_stoppable(network: Network) -> None:
    """So that Stop works inside a long prefill."""
    for layer in network.layers + network.vision_layers:
        layer.register_forward_pre_hook(lambda *_: raise_if_cancelled())


def _placement(model: Model) -> dict[str, Any]:
    spec = model.spec
    if spec.device_map and model.on_zerogpu:
        raise Refusal("device_map does not work on ZeroGPU; leave it out.")
    if spec.device != "cpu" and spec.device_map is None and model.on_cpu:
        raise Refusal(f"Its device is {spec.device}, but this machine has no GPU.")
    if model.quantization not in ("4bit", "8bit"):
        return {"device_map": spec.device_map} if spec.device_map else {}
    if not transformers.utils.is_bitsandbytes_available():
        raise Refusal(f"{model.quantization} needs the bitsandbytes package, which is not installed.")
    if spec.quantization is None:  # the checkpoint brings its own settings
        return {"device_map": spec.device_map or spec.device}
    bits = transformers.BitsAndBytesConfig(
        load_in_4bit=spec.quantization == "4bit",
        load_in_8bit=spec.quantization == "8bit",
        bnb_4bit_quant_type="nf4",
        bnb_4bit_compute_dtype=model.dtype,
    )
    return {"quantization_config": bits, "device_map": spec.device_map or spec.device}


def _unpacking(model: Model) -> dict[str, Any]:
    method = stored_quantization(model.config).get("quant_method")
    if method not in UNPACKED_ON_LOADING:
        return {}
    settings = getattr(transformers, UNPACKED_ON_LOADING[method], None)
    if settings is None:
        raise Refusal(f"It is quantised with {method}, which this version of transformers cannot unpack.")
    return {"quantization_config": settings.from_dict(stored_quantization(model.config) | {"dequantize": True})}


def _keep_odd_shapes_unpacked(module: Any) -> None:
    """On some processors bitsandbytes repacks 4-bit weights in blocks of 32 by 64, and fails on other shapes."""
    for part in module.modules():
        if hasattr(part, "support_avx512bf16_for_cpu") and (part.out_features % 32 or part.in_features % 64):
            part.support_avx512bf16_for_cpu = False


def _load_mtp(module: Any, tensor_names: list[str]) -> tuple[Any, str | None]:
    config = module.config.get_text_config()
    not_loaded = "The checkpoint's multi-token-prediction head is not loaded"
    if not setting(config, "num_mtp_layers"):
        has_head = setting(config, "mtp_num_hidden_layers") or any(name.startswith("mtp.") for name in tensor_names)
        return None, f"{not_loaded}: transformers has no class for it." if has_head else None
    if (head_class := getattr(modeling_layers, "MtpModel", None)) is None:
        return None, f"{not_loaded}: this version of transformers has no class for it."
    try:
        if not any(map(head_class.get_mtp_weights_regex(module).search, tensor_names)):
            return None, f"{not_loaded}: transformers finds no weights for it."
        return head_class.from_pretrained(module).eval().requires_grad_(False), None
    except (ValueError, RuntimeError, TypeError) as error:
        return None, f"{not_loaded}: {summary(error)}"
