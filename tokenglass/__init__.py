"""Look inside a language model, train it with rewards, and see what changed.

    glass = tokenglass.wrap(model, tokenizer)
    glass.chat(text="Hello")

Only what `__all__` lists is public. Importing this package loads no other library, and starts nothing.
"""

import importlib as _importlib
from collections.abc import Callable, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

# The wheel has runtime/, rl/ and the others inside this package. A checkout keeps them beside it.
if not (Path(__file__).parent / "runtime").is_dir():
    __path__.append(str(Path(__file__).parent.parent))

from tokenglass.runtime.base.errors import Refusal

if TYPE_CHECKING:
    from tokenglass.ui.python.glass import Glass
    from tokenglass.ui.python.results import Result

__all__ = ["Glass", "Refusal", "Result", "launch", "read_log", "wrap"]

_LOADED_ON_USE = {"Glass": "tokenglass.ui.python.glass", "Result": "tokenglass.ui.python.results"}
_launched: list["Glass"] = []  # their pages serve for as long as the process lives


def wrap(
    model: Any,
    tokenizer: Any = None,
    *,
    rewards: Sequence[Callable[..., Any]] = (),
    tools: Sequence[Callable[..., Any]] = (),
    against: Any = None,
) -> "Glass":
    """Give a model every endpoint as a method, in this process and with no server.

    The weights are not copied, and the object is never changed. You can go on training it between calls.

    Args:
        model: A transformers or PEFT model, a Hub id, or a folder.
        tokenizer: Its tokenizer, or a vision model's processor. Only a model in memory needs it.
        rewards: Reward functions with TRL's signature. A part names one: {"rule": "python", "function": "name"}.
        tools: Functions with type hints and a docstring, which the model may call.
        against: A second model with the same tokenizer, which `changes` compares with the first.

    Raises:
        Refusal: If the model cannot be used. Every method raises it too, with the page's message.
    """
    from tokenglass.ui.python.glass import Glass

    return Glass(model, tokenizer, rewards, tools, against)


def launch(
    model: Any,
    tokenizer: Any = None,
    *,
    rewards: Sequence[Callable[..., Any]] = (),
    tools: Sequence[Callable[..., Any]] = (),
    against: Any = None,
    **options: Any,
) -> str:
    """Serve the whole page on a model, and return its address. It does not block.

    This is `wrap(...).launch(**options)`. Use those two steps to be able to close the page.
    """
    glass = wrap(model, tokenizer, rewards=rewards, tools=tools, against=against)
    url = glass.launch(**options)
    _launched.append(glass)
    return url


def read_log(path: str | PathLike[str], fields: Mapping[str, str] | None = None) -> "Result":
    """Diagnose a training run, and return what the /log endpoint would. No model is used.

    Args:
        path: A trainer's output folder, a log file, or an archive.
        fields: The file's column for `prompt`, `reply`, `reward` and so on, where its names do not tell.

    Raises:
        Refusal: If there is no log to read, with the cause.
    """
    from tokenglass.ui.python.logs import read

    return read(Path(path), fields or {})


def __getattr__(name: str) -> Any:
    if name in _LOADED_ON_USE:
        return getattr(_importlib.import_module(_LOADED_ON_USE[name]), name)
    raise AttributeError(f"module 'tokenglass' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
