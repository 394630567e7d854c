"""What `tokenglass.wrap` returns."""

import os
import tempfile
from collections.abc import Callable, Sequence
from contextlib import closing
from contextvars import copy_context
from pathlib import Path
from typing import Any, Self

import transformers

from tokenglass.runtime.base.config import Config, ModelSpec, hardware
from tokenglass.runtime.base.errors import Refusal
from tokenglass.runtime.base.functions import OwnersFunction, by_name
from tokenglass.runtime.base.limits import Limits
from tokenglass.runtime.base.schema import Json
from tokenglass.runtime.base.tasks import Visitor, visitor
from tokenglass.runtime.models.borrowing import without_peft
from tokenglass.service.loans import Loan
from tokenglass.service.services import services
from tokenglass.service.startup import start_own
from tokenglass.ui import page
from tokenglass.ui.api import ENDPOINTS
from tokenglass.ui.python.methods import as_request, with_endpoints
from tokenglass.ui.python.progress import with_progress_bar
from tokenglass.ui.python.results import Result

_A_WEEK = 7 * 24 * 3600
# Those that protect visitors from each other. Here there is one user, who can interrupt.
_OWN_LIMITS = {"job_seconds": _A_WEEK, "train_set_seconds": _A_WEEK, "store_seconds": _A_WEEK, "function_seconds": 3600}
_COMPARISONS = ("changes", "changes_on_set", "hand_over", "switch_off")


@with_endpoints
class Glass:
    """A model with every endpoint as a method. Make one with `tokenglass.wrap`."""

    def __init__(
        self,
        model: Any,
        tokenizer: Any,
        rewards: Sequence[Callable[..., Any]],
        tools: Sequence[Callable[..., Any]],
        against: Any,
    ) -> None:
        self._folder = tempfile.TemporaryDirectory(prefix="tokenglass-")
        self._context = copy_context()  # in which `services` are this object's own
        self._page: Any = None
        self._url = ""
        self._is_closed = False
        models = [model] if against is None else [model, against]
        config = Config(work="", open_models=False, share_source=True, limits=Limits(**_OWN_LIMITS))
        config.loaded_rewards.update(_named("reward function", rewards))
        config.loaded_tools.update(_named("tool", tools))
        config.models = _specs(models)
        self._ids = [spec.id for spec in config.models]
        self._loans = [
            Loan(spec.id, each, _tokenizer_for(each, tokenizer), Path(tempfile.mkdtemp(dir=self._folder.name)))
            for spec, each in zip(config.models, models, strict=True)
            if spec.source is None
        ]
        self._context.run(self._start, config)

    def _start(self, config: Config) -> None:
        start_own(config, before_a_visit=lambda: self._catch_up(by_checksum=True))
        self._catch_up(by_checksum=False)
        for name in self._ids:
            services.catalogue.model(name)  # so that a wrong name is refused now

    def _catch_up(self, *, by_checksum: bool) -> None:
        for loan in self._loans:
            loan.catch_up(by_checksum=by_checksum)

    def _in_own_context(self, function: Callable[..., Any], *arguments: Any) -> Any:
        if self._is_closed:
            raise Refusal("This Glass is closed. Wrap the model again.")
        return self._context.copy().run(function, *arguments)

    def _call(self, name: str, fields: Json) -> Result:
        return self._in_own_context(self._answer, name, as_request(fields))

    def _answer(self, name: str, request: Json) -> Result:
        visitor.set(Visitor(is_owner=True))
        self._catch_up(by_checksum=False)
        if name in _COMPARISONS:
            request = self._with_a_comparison(name, request)
        with closing(ENDPOINTS[name].call(request)) as task:
            return Result.of(name, request, with_progress_bar(task))

    def _with_a_comparison(self, name: str, request: Json) -> Json:
        """With nothing named to compare, it is the second model, or else the PEFT model's adapter."""
        if request.keys() & {"model", "adapter", "adapters", "steer", "against", "against_model"}:
            return request
        if len(self._ids) > 1 and name != "switch_off":
            return request | {"against_model": self._ids[1]}
        adapters = list(services.catalogue.default().spec.adapters)
        return request | ({"adapter": adapters[0]} if adapters else {})

    def launch(self, **options: Any) -> str:
        """Serve the whole page on this model, and return its address. It does not block.

        In a notebook the page shows below the cell. `options`, such as `server_port`, go to Gradio.
        """
        if self._page is None:
            self._page = self._in_own_context(page.launch, {"quiet": True, "height": 800} | options)
            self._url = self._page.share_url or self._page.local_url
        return self._url

    def close(self) -> None:
        """Stop the page, and let go of the model and of every result."""
        if self._page is not None:
            self._page.close(verbose=False)
        if not self._is_closed:
            self._context.run(services.catalogue.close)
        self._is_closed = True
        self._page = None
        self._loans = []
        self._context = copy_context()
        self._folder.cleanup()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Glass on {' against '.join(self._ids)}{', closed' * self._is_closed}>"


def _specs(models: Sequence[Any]) -> list[ModelSpec]:
    """One with a `source` is loaded from there."""
    specs: list[ModelSpec] = []
    for model in models:
        source = os.fspath(model) if isinstance(model, str | os.PathLike) else None
        if source is None and not isinstance(without_peft(model), transformers.PreTrainedModel):
            raise Refusal(f"Give a transformers or PEFT model, a Hub id or a folder, and not a {type(model).__name__}.")
        name = source or without_peft(model).name_or_path or type(without_peft(model)).__name__
        name += " (against)" if any(spec.id == name for spec in specs) else ""
        specs.append(ModelSpec(id=name, source=source, device="cpu" if hardware() == "cpu" else "cuda"))
    return specs


def _tokenizer_for(model: Any, tokenizer: Any) -> Any:
    if not hasattr(tokenizer, "save_pretrained") or isinstance(tokenizer, transformers.PreTrainedModel):
        raise Refusal(f"A {type(model).__name__} in memory needs its tokenizer: wrap(model, tokenizer).")
    return tokenizer


def _named(kind: str, functions: Sequence[Callable[..., Any]]) -> dict[str, OwnersFunction]:
    listed = [functions] if callable(functions) else functions
    if odd := [each for each in listed if not callable(each)]:
        raise Refusal(f"A {kind} must be a function, and {odd[0]!r} is none.")
    return by_name(OwnersFunction(kind, _name_of(each), each) for each in listed)


def _name_of(function: Any) -> str:
    """As in TRL, a partial has the name of its function, and an object that of its class."""
    return getattr(getattr(function, "func", function), "__name__", type(function).__name__)
