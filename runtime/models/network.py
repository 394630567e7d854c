"""A model's weights in memory. They are shared between visitors and never written to."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from tokenglass.runtime.base.tasks import raise_if_cancelled
from tokenglass.runtime.models.hooks import Hooks, hidden_of
from tokenglass.runtime.models.model import Model
from tokenglass.runtime.models.readout import Readout
from tokenglass.runtime.models.vision import Picture, picture_inputs
from tokenglass.runtime.serving.prefix_cache import PrefixCache

T = TypeVar("T")
_LOSS_SCALES = tuple(2.0**power for power in (10, 4, -2, -8))
_WIDENED_VALUES = 2**22  # of the unembedding at one time: 16 MB in float32


def to_numpy(tensor: Tensor) -> np.ndarray:
    """A float32 copy on the CPU, whatever the tensor's device and precision."""
    return tensor.detach().to("cpu", torch.float32, copy=True).numpy()


class QuickStep(Protocol):
    """A faster way to decode one token, for the passes that it `serves`."""

    def serves(self, ids: Tensor) -> bool: ...

    def __call__(self, ids: Tensor, cache: Any, present: Tensor | None) -> Tensor: ...


@dataclass(frozen=True)
class Shortcuts:
    """The ways of saving work that give this model's plain results."""

    steps: bool  # decoding on a cache, in several rows that can be reordered
    pads: bool  # texts of different lengths in one batch
    extends: bool  # several tokens at once after a cache, through which a gradient can pass
    packs: bool = False  # several texts as one row, in which their common beginning stands once


class Pass(NamedTuple):
    """What a hook may need to know of the forward pass that calls it, and that its module's arguments do not tell."""

    shape: torch.Size  # [rows, tokens]
    first_tokens: Tensor | None  # [rows, tokens], true where a text begins; None after a cache


@dataclass(eq=False)
class Network:
    model: Model
    module: Any
    readout: Readout
    memory_bytes: int
    revision: Callable[[], str]  # names the weights as they are now
    mtp: Any = None  # the multi-token-prediction head
    mtp_note: str | None = None  # why the checkpoint's head is not loaded
    quick_step: QuickStep | None = None
    checked: Shortcuts | None = None  # on ZeroGPU, only inside the worker
    prefixes: PrefixCache | None = None  # where a server keeps the caches of texts that may go on
    is_borrowed: bool = False  # its weights are a user's, which may change between calls and are never copied
    adapted: bool = field(default=False, init=False)
    decoding_batches: list[Any] = field(default_factory=list, init=False)  # that chat replies are sharing now
    last_pass: Pass = field(default=Pass(torch.Size(), None), init=False)
    _probed: dict[Any, Any] = field(default_factory=dict, init=False)

    @property
    def shortcuts(self) -> Shortcuts:
        return self.checked or Shortcuts(steps=False, pads=False, extends=False)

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

    def probed(self, probe: Callable[..., T], *arguments: Hashable) -> T:
        """A fact about these weights, which `probe` works out the first time that it is asked for."""
        key = (probe, *arguments)
        if key not in self._probed:
            self._probed[key] = probe(self, *arguments)
        return self._probed[key]

    def forget_probes(self) -> None:
        self._probed.clear()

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

    def inputs_after(self, cache: Any, ids: Tensor) -> dict[str, Any]:
        """Other texts may have been read since this cache was, so it carries its own images' position offset."""
        if hasattr(self.module.base_model, "rope_deltas"):
            self.module.base_model.rope_deltas = getattr(cache, "rope_deltas", None)
        return {"input_ids": ids.to(self.device), "cache": cache}

    def begin_pass(self, ids: Tensor, first_tokens: Tensor | None = None) -> None:
        self.last_pass = Pass(ids.shape, first_tokens)

    def forward(
        self,
        ids: Tensor,
        pictures: tuple[Picture, ...] = (),
        *,
        keep: int = 1,
        cache: Any = None,
        cached: bool = False,
        present: Tensor | None = None,
    ) -> tuple[Tensor, Any]:
        """The logits of the last `keep` positions (0: of all), and the cache if one is given or asked for.

        `present` is false at padding, for the tokens in the cache and the new ones.
        """
        first_tokens = None
        if cache is None:
            first_tokens = (torch.ones_like(ids) if present is None else present).cumsum(dim=1) <= 1
        self.begin_pass(ids, first_tokens)
        if cache is not None and self.quick_step and self.quick_step.serves(ids):
            raise_if_cancelled()
            return self.quick_step(ids, cache, present), cache
        inputs = self.inputs(ids, pictures) if cache is None else self.inputs_after(cache, ids)
        if present is not None:
            positions = (present.cumsum(dim=1) - 1).clamp(min=0)[:, -ids.shape[1] :]
            inputs |= {"attention_mask": present.long().to(self.device), "position_ids": positions.to(self.device)}
        with Hooks() as hooks:
            # Not `logits_to_keep`: with it, Gemma 4 skips the other positions in its last layers too.
            hooks.before(self.part(self.model.anatomy.head), lambda states: states[0][:, -keep:])
            output = self.module(**inputs, use_cache=cached or cache is not None)
        cache = output.get("cache")
        if cache is not None and hasattr(self.module.base_model, "rope_deltas"):
            cache.rope_deltas = self.module.base_model.rope_deltas
        return output.logits[:, -keep:], cache

    def gradients(self, loss: Tensor, inputs: Sequence[Tensor]) -> list[Tensor]:
        """In float32, leaving nothing on any tensor. float16 has too little range, so its loss is scaled to fit."""
        scales = _LOSS_SCALES if self.module.dtype == torch.float16 else (1.0,)
        for scale in scales:
            found = torch.autograd.grad(loss * scale, inputs, retain_graph=scale != scales[-1], materialize_grads=True)
            if scale == scales[-1] or all(gradient.isfinite().all() for gradient in found):
                break
        return [gradient.float() / scale for gradient in found]


@contextmanager
def final_hidden(network: Network) -> Iterator[list[Tensor]]:
    """Collects the decoder's last hidden state, after its norm, from each pass inside the block."""
    states: list[Tensor] = []
    with Hooks() as hooks:
        hooks.after(network.part(network.model.anatomy.decoder), lambda _, output: states.append(hidden_of(output)))
        yield states


@contextmanager
def float32_logits(network: Network) -> Iterator[None]:
    """Passes inside the block give their logits in float32. bfloat16 would round a logit of 20 to the nearest 0.125.

    Only the head's product is replaced, so a LoRA on the head and the model's own scale and cap follow it in float32.
    The layers below still round as the model's dtype does.
    """
    with Hooks() as hooks:
        if network.module.dtype != torch.float32:
            head = network.part(network.model.anatomy.head)
            hooks.instead(head, partial(_float32_head, head))
        yield


def _float32_head(head: Any, hidden: Tensor) -> Tensor:
    weight = head.weight
    logits = _WidenedProduct.apply(hidden.to(weight.device, torch.float32), weight)
    bias = getattr(head, "bias", None)
    return logits if bias is None else logits + bias.float()


class _WidenedProduct(torch.autograd.Function):
    """`hidden @ weight.T`, widening a few rows at a time. Plain autograd would keep all of them for the gradient."""

    @staticmethod
    def forward(context: Any, hidden: Tensor, weight: Tensor) -> Tensor:
        context.save_for_backward(weight)
        logits = hidden.new_empty(*hidden.shape[:-1], len(weight))
        for rows in _row_blocks(weight):
            logits[..., rows] = functional.linear(hidden, weight[rows].float())
        return logits

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        (weight,) = context.saved_tensors
        (gradient,) = gradients
        total = gradient.new_zeros(*gradient.shape[:-1], weight.shape[1])
        for rows in _row_blocks(weight):
            total += gradient[..., rows] @ weight[rows].float()
        return total, None


def _row_blocks(weight: Tensor) -> list[slice]:
    size = max(1, _WIDENED_VALUES // weight.shape[1])
    return [slice(start, start + size) for start in range(0, len(weight), size)]
