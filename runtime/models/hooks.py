"""Forward hooks that last for one block of code."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from torch import Tensor, nn


class Hooks(ExitStack):
    """Forward hooks that are removed when the block ends, however it ends."""

    def after(self, part: nn.Module, hook: Callable[[tuple[Any, ...], Any], Any]) -> None:
        self.enter_context(part.register_forward_hook(lambda _, inputs, output: hook(inputs, output)))

    def before(self, part: nn.Module, hook: Callable[[tuple[Any, ...]], Any]) -> None:
        self.enter_context(part.register_forward_pre_hook(lambda _, inputs: hook(inputs)))


def hidden_of(output: Any) -> Tensor:
    """A layer's hidden state, whether it returns that alone or first among others."""
    return output if isinstance(output, Tensor) else output[0]
