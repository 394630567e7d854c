"""Runs the benchmarks that are named, or all but the soak, and prints the table that docs/benchmarks.md holds."""

import argparse
import importlib
from concurrent.futures import ThreadPoolExecutor

import torch
import transformers
from huggingface_hub.utils import disable_progress_bars

from tokenglass.runtime.base.config import RECORDED_ADAPTER, RECORDED_FOLDER, SMALL_MODEL, Config, ModelSpec
from tokenglass.runtime.base.limits import Limits
from tokenglass.service.startup import start

_USUAL = [
    "generation",
    "serving",
    "llama_cpp",
    "inspection",
    "causes",
    "lens",
    "steering",
    "changes",
    "wrapping",
    "page",
    "embeds",
    "posts",
    "critic",
    "refusals",
    "memory",
    "training",
    "sets",
    "hack",
    "methods",
    "logs",
    "report",
    "swelling",
    "gpu_seconds",
]


def main() -> None:
    parser = argparse.ArgumentParser("python -m bench", description=__doc__)
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(_USUAL)}, soak")
    names = parser.parse_args().names or _USUAL
    device = "cuda" if torch.cuda.is_available() else "cpu"
    models = [
        ModelSpec(id=SMALL_MODEL, device=device, adapters={RECORDED_ADAPTER: str(RECORDED_FOLDER)}),
        ModelSpec(id="openai-community/gpt2", device=device),
        ModelSpec(id="HuggingFaceTB/SmolLM2-360M-Instruct", device=device),
        ModelSpec(id="plain", source=SMALL_MODEL, device="cpu", tuned_cpu=False),
        ModelSpec(id="int8", source=SMALL_MODEL, device="cpu", quantization="int8"),
        ModelSpec(id="bfloat16", source=SMALL_MODEL, device="cpu", dtype="bfloat16"),
        ModelSpec(id="float16", source=SMALL_MODEL, device="cpu", dtype="float16"),
    ]
    start(Config(models=models, lenses="", limits=Limits(context_cpu=8192)))
    transformers.logging.disable_progress_bar()
    disable_progress_bars()

    machine = torch.cuda.get_device_name() if device == "cuda" else f"{torch.get_num_threads()} CPU cores"
    print(f"{SMALL_MODEL} on {machine}, torch {torch.__version__}, transformers {transformers.__version__}\n")
    print("| What | Tokenglass | Baseline | Target |\n|---|---|---|---|", flush=True)
    for name in names:
        with ThreadPoolExecutor(1) as own:  # its thread takes along the pool that torch gives it, which slows decoding
            own.submit(_print_rows, name).result()


def _print_rows(name: str) -> None:
    for row in importlib.import_module(f"bench.{name}").run():
        print(row, flush=True)


if __name__ == "__main__":
    main()
