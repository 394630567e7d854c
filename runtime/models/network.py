"""A model's weights in memory. They are shared between visitors and never written to."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
import transformers
from torch import Tensor, nn
from transformers.modeling_layers import MtpModel

from runtime.base.errors import Refusal, summary
from runtime.base.tasks import raise_if_cancelled
from runtime.models import attention_function
from runtime.models.anatomy import setting
from runtime.models.cpu import kernels
from runtime.models.cpu.llama_step import LlamaStep
from runtime.models.model import Model, building
from runtime.models.vision import Picture, picture_inputs

_LOSS_SCALES = tuple(2.0**power for power in (10, 4, -2, -8))


def to_numpy(tensor: Tensor) -> np.ndarray:
    """A float32 copy on the CPU, whatever the tensor's device and precision."""
    return tensor.detach().to("cpu", torch.float32, copy=True).numpy()


@dataclass(frozen=True)
class Readout:
    """The way from a normed hidden state to logits, on the CPU: outside a ZeroGPU worker the model's own is zeros."""

    weight: Tensor
    bias: Tensor | None
    scale: float
    cap: float | None
    update: tuple[Tensor, Tensor] | None = None  # a LoRA on the head

    def __call__(self, hidden: Tensor) -> Tensor:
        hidden = hidden.float()
        logits = kernels.split_matmul(hidden, self.weight)
        if self.bias is not None:
            logits += self.bias
        if self.update is not None:
            logits += hidden @ self.update[0].T @ self.update[1].T
        if self.scale != 1:
            logits *= self.scale
        return torch.tanh(logits / self.cap) * self.cap if self.cap else logits

    def updated(self, a: np.ndarray, scaled_b: np.ndarray) -> "Readout":
        return replace(self, update=(torch.tensor(a), torch.tensor(scaled_b)))


@dataclass(eq=False)
class Network:
    model: Model
    module: Any
    readout: Readout
    memory_bytes: int
    mtp: Any = None  # the multi-token-prediction head
    mtp_note: str | None = None  # why the checkpoint's head is not loaded
    quick_step: LlamaStep | None = None
    adapted: bool = field(default=False, init=False)

    @property
    def device(self) -> torch.device:
        return self.module.get_input_embeddings().weight.device

    @cached_property
    def layers(self) -> list[nn.Module]:
        return [self.part(layer.path) for layer in self.model.anatomy.layers]

    @cached_property
    def vision_layers(self) -> list[nn.Module]:
        parts = self.part(self.model.anatomy.vision).modules() if self.model.anatomy.vision else []
        stacks: list[Any] = [part for part in parts if isinstance(part, nn.ModuleList)]
        return list(max(stacks, key=len, default=[]))

    @cached_property
    def layer_of(self) -> dict[nn.Module, int]:
        """The index of the decoder layer that holds a module. A vision tower's modules are not in it."""
        return {part: index for index, layer in enumerate(self.layers) for part in layer.modules()}

    @property
    def hooks(self) -> int:
        """How many hooks are on the model. Between jobs the number never changes."""
        return sum(len(part._forward_hooks) + len(part._forward_pre_hooks) for part in self.module.modules())

    def part(self, path: str) -> Any:
        return self.module.get_submodule(path)

    def inputs(self, ids: Tensor, pictures: tuple[Picture, ...] = ()) -> dict[str, Any]:
        """The arguments for a pass that starts at position 0."""
        base = self.module.base_model
        if getattr(base, "rope_deltas", None) is not None:
            base.rope_deltas = None  # Qwen keeps the last image's position offset on the shared model
        inputs = {"input_ids": ids} | (picture_inputs(self.model, ids, pictures) if pictures else {})
        return {
            name: value.to(self.device, self.module.dtype if value.is_floating_point() else None)
            for name, value in inputs.items()
        }

    def forward(
        self, ids: Tensor, pictures: tuple[Picture, ...] = (), *, keep: int = 1, cache: Any = None, cached: bool = False
    ) -> tuple[Tensor, Any]:
        """The logits of the last `keep` positions (0: of all), and the cache if one is given or asked for."""
        if cache is not None and self.quick_step and self.quick_step.serves(ids):
            raise_if_cancelled()
            return self.quick_step(ids, cache), cache
        inputs = self.inputs(ids, pictures) if cache is None else {"input_ids": ids.to(self.device), "cache": cache}
        with Hooks() as hooks:
            # Not `logits_to_keep`: with it, Gemma 4 skips the other positions in its last layers too.
            hooks.before(self.part(self.model.anatomy.head), lambda states: states[0][:, -keep:])
            output = self.module(**inputs, use_cache=cached or cache is not None)
        return output.logits, output.get("cache")

    def gradients(self, loss: Tensor, inputs: Sequence[Tensor]) -> list[Tensor]:
        """In float32, leaving nothing on any tensor. float16 has too little range, so its loss is scaled to fit."""
        scales = _LOSS_SCALES if self.module.dtype == torch.float16 else (1.0,)
        for scale in scales:
            found = torch.autograd.grad(loss * scale, inputs, retain_graph=scale != scales[-1], materialize_grads=True)
            if scale == scales[-1] or all(gradient.isfinite().all() for gradient in found):
                break
        return [gradient.float() / scale for gradient in found]


class Hooks(ExitStack):
    """Forward hooks that are removed when the block ends, however it ends."""

    def after(self, part: nn.Module, hook: Callable[[tuple[Any, ...], Any], Any]) -> None:
        self.enter_context(part.register_forward_hook(lambda _, inputs, output: hook(inputs, output)))

    def before(self, part: nn.Module, hook: Callable[[tuple[Any, ...]], Any]) -> None:
        self.enter_context(part.register_forward_pre_hook(lambda _, inputs: hook(inputs)))


def hidden_of(output: Any) -> Tensor:
    """A layer's hidden state, whether it returns that alone or first among others."""
    return output if isinstance(output, Tensor) else output[0]


@contextmanager
def final_hidden(network: Network) -> Iterator[list[Tensor]]:
    """Collects the decoder's last hidden state, after its norm, from each pass inside the block."""
    states: list[Tensor] = []
    with Hooks() as hooks:
        hooks.after(network.part(network.model.anatomy.decoder), lambda _, output: states.append(hidden_of(output)))
        yield states


def load(model: Model) -> Network:
    spec = model.spec
    names = model.checkpoint.tensor_names()
    placement = _placement(model)
    with building:
        module, report = model.auto_class.from_pretrained(
            model.checkpoint.folder,
            dtype=model.dtype,
            use_safetensors=True,
            trust_remote_code=False,
            use_kernels=False,  # on a GPU the default fetches and runs code from the Hub, some of it without gradients
            output_loading_info=True,
            **placement,
        )
        if report["missing_keys"]:
            # transformers would fill them with random numbers.
            raise Refusal(f"The checkpoint lacks weights, such as {min(report['missing_keys'])}.")
        module.eval().requires_grad_(False)
        attention_function.install(module)
        mtp, mtp_note = _load_mtp(module, names)
    if spec.quantization == "int8":
        kernels.quantize_int8(module)
    network = Network(model, module, _readout(model, module), module.get_memory_footprint(), mtp, mtp_note)
    if model.on_cpu:
        kernels.speed_up(module)
        _keep_odd_shapes_unpacked(module)
    elif not placement:
        module.to(spec.device)
    if mtp is not None:
        mtp.to(next(network.layers[-1].parameters()).device)
    for layer in network.layers + network.vision_layers:
        layer.register_forward_pre_hook(lambda *_: raise_if_cancelled())  # Stop works inside a long prefill
    if model.on_cpu and not placement and type(module) is transformers.LlamaForCausalLM:
        network.quick_step = LlamaStep(module)
    return network


def _placement(model: Model) -> dict[str, Any]:
    spec = model.spec
    if spec.device_map and model.on_zerogpu:
        raise Refusal("device_map does not work on ZeroGPU; leave it out.")
    if spec.device != "cpu" and spec.device_map is None and model.on_cpu:
        raise Refusal(f"Its device is {spec.device}, but this machine has no GPU.")
    if spec.quantization not in ("4bit", "8bit"):
        return {"device_map": spec.device_map} if spec.device_map else {}
    if not transformers.utils.is_bitsandbytes_available():
        raise Refusal(f"{spec.quantization} needs the bitsandbytes package, which is not installed.")
    bits = transformers.BitsAndBytesConfig(
        load_in_4bit=spec.quantization == "4bit",
        load_in_8bit=spec.quantization == "8bit",
        bnb_4bit_quant_type="nf4",
        bnb_4bit_compute_dtype=model.dtype,
    )
    return {"quantization_config": bits, "device_map": spec.device_map or spec.device}


def _keep_odd_shapes_unpacked(module: Any) -> None:
    """On some processors bitsandbytes repacks 4-bit weights in blocks of 32 by 64, and fails on other shapes."""
    for part in module.modules():
        if hasattr(part, "support_avx512bf16_for_cpu") and (part.out_features % 32 or part.in_features % 64):
            part.support_avx512bf16_for_cpu = False


def _readout(model: Model, module: Any) -> Readout:
    head = module.get_output_embeddings()
    weight = head.weight.detach().to("cpu", torch.float32, copy=not model.on_cpu).contiguous()
    bias = None if head.bias is None else head.bias.detach().to("cpu", torch.float32, copy=True)
    return Readout(weight, bias, model.anatomy.logit_scale, model.anatomy.logit_cap)


def _load_mtp(module: Any, tensor_names: list[str]) -> tuple[Any, str | None]:
    config = module.config.get_text_config()
    not_loaded = "The checkpoint's multi-token-prediction head is not loaded"
    if not setting(config, "num_mtp_layers"):
        has_head = setting(config, "mtp_num_hidden_layers") or any(name.startswith("mtp.") for name in tensor_names)
        return None, f"{not_loaded}: transformers has no class for it." if has_head else None
    try:
        if not any(map(MtpModel.get_mtp_weights_regex(module).search, tensor_names)):
            return None, f"{not_loaded}: transformers finds no weights for it."
        return MtpModel.from_pretrained(module).eval().requires_grad_(False), None
    except (ValueError, RuntimeError, TypeError) as error:
        return None, f"{not_loaded}: {summary(error)}"
