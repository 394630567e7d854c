"""The adapters that a request names: trained, uploaded, configured by the owner, or on the Hub."""

from pathlib import Path

from tokenglass.runtime.adapters import files, peft_files
from tokenglass.runtime.adapters.adapter import Adapter, stack
from tokenglass.runtime.base.errors import Refusal
from tokenglass.runtime.models import hub
from tokenglass.runtime.models.model import Model
from tokenglass.runtime.requests import PolicyRequest, SteerUse
from tokenglass.service.followed import offered_adapters
from tokenglass.service.services import services


def resolve(model: Model, request: PolicyRequest) -> Adapter:
    """A request's adapters as one, which is empty for the base model."""
    uses = [
        (get_adapter(model, use.id, "steer" if isinstance(use, SteerUse) else "adapter"), use.scale)
        for use in request.stack()
    ]
    if len(uses) == 1 and uses[0][1] == 1:
        return uses[0][0]
    return stack(model.id, uses)


def get_adapter(model: Model, name: str, field: str = "adapter") -> Adapter:
    if source := offered_adapters(model.spec).get(name):
        return _published(model, source, owners=True)
    if "/" in name:
        if not (services.config.open_models and hub.is_hub_id(name)):
            raise Refusal("that adapter is not offered here. Upload its files instead.", field=field)
        return _published(model, name, owners=False)
    adapter = stored_adapter(name, field)
    if adapter.model != model.id:
        raise Refusal(f"it was made for {adapter.model}, not for {model.id}.", field=field)
    return adapter


def stored_adapter(adapter_id: str, field: str = "adapter") -> Adapter:
    again = "Run /steering_vector again" if field == "steer" else "Run /update or /train again, or upload it again"
    return services.store.get(adapter_id, Adapter, field, again, "expired")


def keep_adapter(adapter: Adapter, adapter_id: str | None = None) -> str:
    return services.store.put(adapter, adapter_id, irreplaceable=True)


def _published(model: Model, source: str, *, owners: bool) -> Adapter:
    folder = Path(source).expanduser()
    weights = folder / peft_files.WEIGHTS
    saved_at = weights.stat().st_mtime_ns if owners and weights.is_file() else 0  # a trainer may write over it
    key = f"adapter/{owners}/{model.id}/{source}/{saved_at}"  # no visitor's id can reach it: those hold no slash
    adapter = services.store.find(key, Adapter)
    if adapter is None:
        names = [peft_files.WEIGHTS, peft_files.CONFIG]
        try:
            if not (owners and folder.is_dir()):
                folder = hub.fetch_files(source, names, services.limits.adapter_mb, "adapter")
        except Refusal as refusal:
            raise Refusal(f"it is unavailable. {refusal.sentence}", field="adapter") from None
        paths = [folder / name for name in names if (folder / name).exists()]
        adapter = files.read_files(paths, model)
        services.store.put(adapter, key)
    return adapter
