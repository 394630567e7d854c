"""What the owner chose: environment variables and the TOML file, over defaults that depend on the hardware."""

import os
import tomllib
from collections.abc import Sequence
from contextvars import ContextVar
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, PositiveFloat, PositiveInt, PrivateAttr, model_validator

from tokenglass.runtime.base.errors import Refusal
from tokenglass.runtime.base.files import check_version, decode_text
from tokenglass.runtime.base.functions import OwnersFunction
from tokenglass.runtime.base.limits import Limits
from tokenglass.runtime.base.schema import Schema, parse

Hardware = Literal["zerogpu", "cuda", "cpu"]

SMALL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SENTIMENT_MODEL = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
RECORDED_ADAPTER = "recorded-sums"  # of the small model; `make examples` trains it
RECORDED_FOLDER = Path(__file__).resolve().parents[2] / "assets" / "recordings" / RECORDED_ADAPTER
_GPT2 = "openai-community/gpt2"
_COMMON_MODELS = ["HuggingFaceTB/SmolLM2-360M-Instruct", _GPT2]
# Every cold ZeroGPU worker moves all the packed models, at the cost of whoever called it.
_UNPACKED_MODEL = "google/gemma-4-E2B-it"
GPU_MODELS = ["Qwen/Qwen3.5-2B", _UNPACKED_MODEL, *_COMMON_MODELS]
CPU_MODELS = [SMALL_MODEL, _COMMON_MODELS[0], "HuggingFaceTB/SmolVLM-256M-Instruct", _COMMON_MODELS[1]]
_SWITCH = dict.fromkeys(("1", "true", "yes", "on"), True) | dict.fromkeys(("0", "false", "no", "off"), False)


class ModelSpec(Schema):
    id: Annotated[str, Field(min_length=1)]
    source: str | None = None  # a Hub id or a folder, where that is not `id` itself
    revision: str | None = None
    dtype: Literal["auto", "float32", "bfloat16", "float16"] = "auto"
    device: Annotated[str, Field(pattern=r"^(cpu|cuda(:\d+)?)$")] | None = None
    device_map: Literal["auto", "balanced", "balanced_low_0", "sequential"] | dict[str, int | str] | None = None
    quantization: Literal["4bit", "8bit", "int8"] | None = None
    chat_template: str | None = None  # Jinja text, or the path of a .jinja file
    context: PositiveInt | None = None
    adapters: dict[str, str] = Field(default_factory=dict)
    packed: bool = True  # on ZeroGPU: loaded at start-up, or else inside each call that needs it
    cuda_graphs: bool = False  # replay a reply's decoding step on a GPU
    tuned_cpu: bool = True  # false runs transformers' own layers alone, to compare with

    @model_validator(mode="after")
    def _consistent(self) -> "ModelSpec":
        if self.device and self.device_map:
            raise ValueError("give device or device_map, not both")
        if self.quantization == "int8" and (self.device_map or self.device not in (None, "cpu")):
            raise ValueError('quantization "int8" runs on the CPU; on a GPU use "8bit"')
        return self


class CriticSpec(Schema):
    model: str
    revision: str | None = None


class Config(Schema):
    version: Literal[1] = 1
    models: list[ModelSpec] = Field(default_factory=list)
    critic: CriticSpec | None = None
    reward_models: list[str] = Field(default_factory=lambda: [SENTIMENT_MODEL])  # Hub ids or folders
    reward_functions: list[str] = Field(default_factory=list)  # each as FILE.py:NAME
    tools: list[str] = Field(default_factory=list)  # likewise
    share_source: bool = False  # whether a visitor's exported project may hold those files
    logs: str | None = None  # a trainer's output folder, which the Logs tab follows
    views: str = "views"  # a folder of saved views, which a link can name
    work: str = Field(default_factory=lambda: "" if on_space() else "~/.tokenglass/work")  # empty keeps nothing on disk
    work_gb: PositiveFloat = 5
    lenses: str = "~/.tokenglass/lenses"  # the folder of fitted lenses; empty keeps them in memory only
    limits: Limits = Field(default_factory=Limits)
    open_models: bool = Field(default_factory=lambda: not on_space())
    examples: bool = True
    memory_gb: PositiveFloat | None = None  # for weights, on each kind of device
    _rewards: dict[str, OwnersFunction] = PrivateAttr(default_factory=dict)
    _tools: dict[str, OwnersFunction] = PrivateAttr(default_factory=dict)

    @property
    def loaded_tools(self) -> dict[str, OwnersFunction]:
        return self._tools

    @property
    def loaded_rewards(self) -> dict[str, OwnersFunction]:
        return self._rewards


_in_force: list[Config] = []
own_config: ContextVar[Config | None] = ContextVar("own_config", default=None)  # of a model that is wrapped


def put_in_force(config: Config) -> None:
    _in_force[:] = [config]


def in_force() -> Config:
    """The owner's config, or the defaults where no app runs. Only the code that validates outside input asks for it."""
    return own_config.get() or (_in_force[0] if _in_force else Config())


def on_space() -> bool:
    return bool(os.getenv("SPACE_ID") or os.getenv("SPACE_HOST")) or _on_zerogpu()


def _on_zerogpu() -> bool:
    return os.getenv("SPACES_ZERO_GPU", "").lower() in ("1", "t", "true")


def hardware() -> Hardware:
    import torch  # late, since a log's report is made without it

    if _on_zerogpu():
        return "zerogpu"
    return "cuda" if torch.cuda.is_available() else "cpu"


def load_config(
    path: str | None = None,
    models: Sequence[str] = (),
    logs: str | None = None,
    rewards: Sequence[str] = (),
    tools: Sequence[str] = (),
) -> Config:
    """The arguments are the command line's. Where one is left out, its environment variable counts."""
    path = path or os.getenv("TOKENGLASS_CONFIG")
    config = read_config(Path(path)) if path else Config()
    names = ",".join(models) or os.getenv("TOKENGLASS_MODELS", "")
    config.models = _offered(config.models, [name.strip() for name in names.split(",") if name.strip()])
    config.work = os.getenv("TOKENGLASS_WORK", config.work)
    config.lenses = os.getenv("TOKENGLASS_LENSES", config.lenses)
    config.logs = logs or config.logs
    config.reward_functions += rewards
    config.tools += tools
    if config.logs and not Path(config.logs).expanduser().is_dir():
        raise Refusal(f"There is no folder {config.logs} to read logs from.")
    for field in ("open_models", "examples"):
        variable = f"TOKENGLASS_{field.upper()}"
        if value := os.getenv(variable, "").strip().lower():
            if value not in _SWITCH:
                raise Refusal(f"{variable} must be true or false, got {value!r}.")
            setattr(config, field, _SWITCH[value])
    return config


def read_config(path: Path) -> Config:
    try:
        data = check_version(tomllib.loads(decode_text(path.read_bytes())), 1, "It")
        config = parse(Config, data, strict=False)
        ids = [spec.id for spec in config.models]
        for spec in config.models:
            if ids.count(spec.id) > 1:
                raise Refusal(f"the id {spec.id!r} stands twice.", field="models")
            if spec.chat_template and "{" not in spec.chat_template:
                spec.chat_template = decode_text((path.parent / spec.chat_template).read_bytes())
        config.reward_functions = [str(path.parent / Path(place).expanduser()) for place in config.reward_functions]
        config.tools = [str(path.parent / Path(place).expanduser()) for place in config.tools]
    except (OSError, tomllib.TOMLDecodeError, Refusal) as error:
        raise Refusal(f"Mistake in the config file {path.name}: {error}") from None
    return config


def _offered(configured: list[ModelSpec], named: list[str]) -> list[ModelSpec]:
    """The catalogue in order, each model with its device settled."""
    on_cpu = hardware() == "cpu"
    known = {spec.id: spec for spec in configured}
    ids = dict.fromkeys(named or known or (CPU_MODELS if on_cpu else GPU_MODELS))
    specs = [known.get(name) or ModelSpec(id=name, packed=name != _UNPACKED_MODEL) for name in ids]
    for spec in specs:
        if spec.device is None and spec.device_map is None:
            is_for_examples = hardware() == "zerogpu" and spec.id == _GPT2  # which may make no GPU call
            spec.device = "cpu" if on_cpu or is_for_examples or spec.quantization == "int8" else "cuda"
    # ZeroGPU always has a model that costs no quota, for the examples and for when the quota is spent.
    wants_cpu_model = hardware() == "zerogpu" or not (named or known)
    if wants_cpu_model and all(spec.device != "cpu" or spec.id == _GPT2 for spec in specs) and not on_cpu:
        name = f"{SMALL_MODEL}@cpu" if SMALL_MODEL in ids else SMALL_MODEL
        specs.append(ModelSpec(id=name, source=SMALL_MODEL, device="cpu"))
    for spec in specs:
        if (spec.source or spec.id) == SMALL_MODEL and RECORDED_FOLDER.is_dir():
            spec.adapters.setdefault(RECORDED_ADAPTER, str(RECORDED_FOLDER))
    return specs
