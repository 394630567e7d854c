"""Python functions that the owner brings. A visitor can name one, and can never supply one."""

import asyncio
import ctypes
import importlib.util
import inspect
import logging
import sys
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import Future, wait
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

from tokenglass.runtime.base.errors import Refusal, summary

_log = logging.getLogger("tokenglass")


class FunctionFailed(Refusal):
    """Training ends on it, and keeps its steps."""


@dataclass(frozen=True)
class OwnersFunction:
    kind: str  # for messages: "reward function"
    name: str
    function: Callable[..., Any]
    file: Path | None = None  # None for one that was passed in Python

    def failure(self, what: str) -> FunctionFailed:
        return FunctionFailed(f"The {self.kind} {self.name} {what}.")

    def call(self, seconds: float, arguments: dict[str, Any]) -> Any:
        """In a thread of its own, so that one that hangs holds up nobody for longer than `seconds`."""
        outcome: Future[Any] = Future()
        thread = threading.Thread(target=self._run, args=(arguments, outcome), name=self.name, daemon=True)
        thread.start()
        if not wait([outcome], seconds).done:
            _interrupt(thread)
            raise self.failure(f"did not return within {seconds:g} s (the limit function_seconds)")
        if error := outcome.exception():
            _log.warning("The %s %s failed", self.kind, self.name, exc_info=error)
            raise self.failure(f"raised {type(error).__name__}: {summary(error).rstrip('.')}")
        return outcome.result()

    def _run(self, arguments: dict[str, Any], outcome: Future[Any]) -> None:
        try:
            result = self.function(**arguments)
            outcome.set_result(asyncio.run(result) if inspect.iscoroutine(result) else result)
        except BaseException as error:  # noqa: BLE001 (the caller reports it, a `sys.exit` too)
            outcome.set_exception(error)


def _interrupt(thread: threading.Thread) -> None:
    """Ends a loop in Python, which would take half a core for good. A call into C ends only when it returns."""
    ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(thread.ident or 0), ctypes.py_object(SystemExit))


def load(kind: str, places: Iterable[str]) -> dict[str, OwnersFunction]:
    """By name, from places written as FILE.py:NAME. Each file is run once."""
    modules: dict[Path, ModuleType] = {}
    functions = []
    for place in places:
        path, _, name = place.rpartition(":")
        if not path.endswith(".py") or not name.isidentifier():
            raise Refusal(f"Name a {kind} as FILE.py:NAME, not as {place!r}.")
        file = Path(path).expanduser().resolve()
        modules[file] = modules.get(file) or _module(file)
        function = getattr(modules[file], name, None)
        if not callable(function):
            defined = [each for each, value in vars(modules[file]).items() if inspect.isfunction(value)]
            raise Refusal(f"{file.name} has no function {name}. It has: {', '.join(defined) or 'none'}.")
        functions.append(OwnersFunction(kind, name, function, file))
    return by_name(functions)


def by_name(functions: Iterable[OwnersFunction]) -> dict[str, OwnersFunction]:
    named: dict[str, OwnersFunction] = {}
    for each in functions:
        if each.name in named and (each.file is None or each.file != named[each.name].file):
            raise Refusal(f"Two {each.kind}s are named {each.name}. Rename one.")
        named[each.name] = each
    return named


def _module(file: Path) -> ModuleType:
    if not file.is_file():
        raise Refusal(f"There is no file {file}.")
    spec = importlib.util.spec_from_file_location(f"tokenglass_owner_{file.stem}", file)
    assert spec and spec.loader
    module = importlib.util.module_from_spec(spec)
    sys.modules[spec.name] = module  # dataclasses look their module up there
    if str(file.parent) not in sys.path:
        sys.path.append(str(file.parent))  # so that it can import the files beside it
    try:
        spec.loader.exec_module(module)
    except Exception as error:  # noqa: BLE001 (whatever the owner's file raises is reported)
        _log.exception("%s cannot be imported", file)
        raise Refusal(f"{file.name} cannot be imported: {type(error).__name__}: {summary(error)}") from None
    return module
