"""An adapter as files: PEFT's two for its LoRA, and one of ours for its steering vectors."""

import io
import re
import zipfile
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import safetensors.numpy

from tokenglass.runtime.adapters import peft_files
from tokenglass.runtime.adapters.adapter import Adapter, stack
from tokenglass.runtime.adapters.peft_files import CONFIG, WEIGHTS
from tokenglass.runtime.base.errors import Refusal, summary
from tokenglass.runtime.base.files import check_size, check_version, read_bytes
from tokenglass.runtime.base.schema import Schema, parse
from tokenglass.runtime.interventions.kinds import Steer
from tokenglass.runtime.models.model import Model
from tokenglass.runtime.requests import Strength

STEERING = "steering.safetensors"

_STEERING_VERSION = 1
_STEERING_KEY = re.compile(r"v(?P<version>\d{1,6})\.layers\.(?P<layer>\d{1,6})")
_LEAST_STRENGTH = 1e-6
_PICKLES = (".bin", ".pt", ".pth", ".ckpt", ".pkl")


class _Noted(Schema, extra="ignore"):
    strength: Strength = 1.0


def read_files(paths: Sequence[Path], model: Model, alpha: float | None = None) -> Adapter:
    return read_named(
        ((path.name, read_bytes(path, model.limits.adapter_mb, "adapter")) for path in paths), model, alpha
    )


def read_named(files: Iterable[tuple[str, bytes]], model: Model, alpha: float | None = None) -> Adapter:
    """A safetensors file with its config or an alpha, a file of steering vectors, or a zip of these."""
    found: dict[str, bytes] = {}
    for file_name, data in files:
        for name, content in _unzip(data, model) if file_name.endswith(".zip") else [(file_name, data)]:
            if name.endswith(_PICKLES):
                raise Refusal(f"{name} is a pickle file, which can run code. Save the adapter as safetensors.")
            role = STEERING if name == STEERING else CONFIG if name.endswith(".json") else WEIGHTS
            if role in found:
                raise Refusal(f"{name}: give one safetensors file and at most one {CONFIG}.")
            found[role] = content
    if not found.keys() & {WEIGHTS, STEERING}:
        raise Refusal(f"The adapter's weights are missing: add its {WEIGHTS}.")
    steering = _read_steering(found[STEERING], model) if STEERING in found else ()
    if WEIGHTS not in found:
        return Adapter(model.id, {}, steering=steering)
    lora = peft_files.read(found[WEIGHTS], found.get(CONFIG), model, alpha)
    return Adapter(model.id, lora, steering=steering, lineage=peft_files.read_lineage(found[WEIGHTS]))


def write(adapter: Adapter, model: Model) -> bytes:
    """A zip. With a LoRA in it, it is the folder that `PeftModel.from_pretrained` loads."""
    files = peft_files.write(adapter.lora, model, adapter.lineage) if adapter.lora else {}
    if adapter.steering:
        files[STEERING] = safetensors.numpy.save(_by_layer(adapter))
    return _zipped(files)


def write_steering(vector: Adapter, strength: float) -> bytes:
    """The strength is applied, as in any of our files, and also noted, so that `read_steering` can take it out."""
    if abs(strength) < _LEAST_STRENGTH:
        raise Refusal("At strength 0 the vector does nothing. Choose another strength first.")
    applied = _by_layer(stack(vector.model, [(vector, strength)]))
    return _zipped({STEERING: safetensors.numpy.save(applied, {"strength": repr(float(strength))})})


def read_steering(path: Path, model: Model) -> tuple[Adapter, float]:
    """One vector and its strength, from a zip or from the file inside it."""
    data = read_bytes(path, model.limits.adapter_mb, "file")
    members = dict(_unzip(data, model)) if path.suffix.lower() == ".zip" else {STEERING: data}
    if STEERING not in members:
        raise Refusal(f"This zip holds no {STEERING}. Upload a LoRA in the top bar.")
    steering = _read_steering(members[STEERING], model)
    if len(members) > 1 or len(steering) > 1:
        raise Refusal("This file holds more than a single steering vector. Upload it in the top bar, as an adapter.")
    strength = parse(_Noted, peft_files.metadata_of(members[STEERING]), strict=False).strength
    if abs(strength) < _LEAST_STRENGTH:
        raise Refusal(f"The vector's strength is {strength:g}, at which it does nothing.")
    return stack(model.id, [(Adapter(model.id, {}, steering=steering), 1 / strength)]), strength


def _by_layer(adapter: Adapter) -> dict[str, np.ndarray]:
    vectors: dict[str, np.ndarray] = {}
    for steer in adapter.steering:
        key = f"v{_STEERING_VERSION}.layers.{steer.layer}"
        vectors[key] = steer.vector + vectors.get(key, 0)
    return vectors


def _zipped(files: dict[str, bytes]) -> bytes:
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as members:
        for name, content in files.items():
            members.writestr(name, content)
    return archive.getvalue()


def _unzip(data: bytes, model: Model) -> list[tuple[str, bytes]]:
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            wanted = (WEIGHTS, CONFIG, STEERING, "adapter_model.bin")
            members = [member for member in archive.infolist() if Path(member.filename).name in wanted]
            check_size(sum(member.file_size for member in members), model.limits.adapter_mb, "unpacked adapter")
            return [(Path(member.filename).name, archive.open(member).read(member.file_size)) for member in members]
    except Refusal:
        raise
    except Exception as error:  # noqa: BLE001 (each decompressor has errors of its own)
        raise Refusal(f"The zip file cannot be read: {summary(error)}.") from None


def _read_steering(data: bytes, model: Model) -> tuple[Steer, ...]:
    try:
        vectors = safetensors.numpy.load(data)
    except (safetensors.SafetensorError, KeyError, TypeError, ValueError) as error:
        raise Refusal(f"{STEERING} cannot be read: {summary(error)}.") from None
    steering = []
    for key, vector in sorted(vectors.items()):
        match = _STEERING_KEY.fullmatch(key)
        if match is None:
            raise Refusal(f"{STEERING} holds {key[:80]}, which is not a steering vector of Tokenglass.")
        check_version(match.groupdict(), _STEERING_VERSION, "The steering vector")
        if int(match["layer"]) >= len(model.anatomy.layers) or vector.shape != (model.anatomy.hidden,):
            raise Refusal(f"The steering vector for layer {match['layer']} does not fit {model.id}.")
        if not np.isfinite(vector).all():
            raise Refusal(f"The steering vector for layer {match['layer']} holds non-finite values.")
        steering.append(Steer(int(match["layer"]), vector.astype(np.float32)))
    if not steering:
        raise Refusal(f"{STEERING} holds no vectors.")
    return tuple(steering)
