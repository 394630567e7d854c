"""The adapters that a request names: trained, uploaded, configured by the owner, or on the Hub."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from runtime.adapters import peft_files
from runtime.adapters.lora import Lora, stack
from runtime.base.errors import Refusal
from runtime.models import hub
from runtime.models.model import Model
from runtime.requests import PolicyRequest
from runtime.services import services


@dataclass(frozen=True)
class Adapter:
    model: str
    lora: Lora
    training: Any = None  # what a trainer needs to go on from here


def resolve(model: Model, request: PolicyRequest) -> Adapter:
    """A request's adapters as one, which is empty for the base model."""
    uses = [(get_adapter(model, use.id), use.scale) for use in request.stack()]
    if len(uses) == 1 and uses[0][1] == 1:
        return uses[0][0]
    return Adapter(model.id, stack([(adapter.lora, scale) for adapter, scale in uses if scale]))


def get_adapter(model: Model, name: str) -> Adapter:
    if name in model.spec.adapters:
        return _published(model, model.spec.adapters[name], owners=True)
    if "/" in name:
        if not (services.config.open_models and hub.is_hub_id(name)):
            raise Refusal("adapter: that adapter is not offered here. Upload its files instead.")
        return _published(model, name, owners=False)
    adapter = stored_adapter(name)
    if adapter.model != model.id:
        raise Refusal(f"adapter: it was made for {adapter.model}, not for {model.id}.")
    return adapter


def stored_adapter(adapter_id: str) -> Adapter:
    return services.store.get(
        adapter_id, Adapter, "adapter", "Run /update or /train again, or upload it again", "expired"
    )


def keep_adapter(adapter: Adapter, adapter_id: str | None = None) -> str:
    return services.store.put(adapter, adapter_id, irreplaceable=True)


def _published(model: Model, source: str, *, owners: bool) -> Adapter:
    key = f"adapter/{owners}/{model.id}/{source}"  # no visitor's id can reach it: those hold no slash
    adapter = services.store.find(key, Adapter)
    if adapter is None:
        names = [peft_files.WEIGHTS, peft_files.CONFIG]
        folder = Path(source).expanduser()
        try:
            if not (owners and folder.is_dir()):
                folder = hub.fetch_files(source, names, services.limits.adapter_mb, "adapter")
        except Refusal as refusal:
            raise Refusal(f"adapter: it is unavailable. {refusal}") from None
        paths = [folder / name for name in names if (folder / name).exists()]
        adapter = Adapter(model.id, peft_files.read_files(paths, model))
        services.store.put(adapter, key)
    return adapter
