"""Forward hooks that last for one block of code."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from torch import Tensor, nn

Edit = Callable[[Tensor], Tensor | None]


class Hooks(ExitStack):
    """Forward hooks that are removed when the block ends, however it ends."""

    def after(self, part: nn.Module, hook: Callable[[tuple[Any, ...], Any], Any]) -> None:
        self.enter_context(part.register_forward_hook(lambda _, inputs, output: hook(inputs, output)))

    def before(self, part: nn.Module, hook: Callable[[tuple[Any, ...]], Any]) -> None:
        self.enter_context(part.register_forward_pre_hook(lambda _, inputs: hook(inputs)))

    def on_input(self, part: nn.Module, edit: Edit) -> None:
        """For the hidden state that a part is given, first or by name. An `edit` that returns None only reads."""

        def hook(_: nn.Module, args: tuple[Any, ...], options: dict[str, Any]) -> Any:
            if not args and "hidden_states" not in options:
                return None
            edited = edit(args[0] if args else options["hidden_states"])
            if edited is None:
                return None
            return ((edited, *args[1:]), options) if args else (args, options | {"hidden_states": edited})

        self.enter_context(part.register_forward_pre_hook(hook, with_kwargs=True))

    def on_output(self, part: nn.Module, edit: Edit) -> None:
        """For the hidden state that a part returns, alone or first among others."""

        def hook(_: Any, output: Any) -> Any:
            edited = edit(hidden_of(output))
            return edited if edited is None or isinstance(output, Tensor) else (edited, *output[1:])

        self.after(part, hook)

    def instead(self, part: nn.Module, forward: Callable[..., Any]) -> None:
        """Another `forward`. The part's hooks still run around it."""
        if "forward" in vars(part):  # accelerate's own wrapper
            self.callback(setattr, part, "forward", part.forward)
        else:
            self.callback(delattr, part, "forward")
        part.forward = forward


def hidden_of(output: Any) -> Tensor:
    """A layer's hidden state, whether it returns that alone or first among others."""
    return output if isinstance(output, Tensor) else output[0]
