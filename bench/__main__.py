"""Runs the benchmarks that are named, or all but the soak, and prints the table that docs/benchmarks.md holds."""

import argparse
import importlib
import os

import torch
import transformers
from huggingface_hub.utils import disable_progress_bars

from runtime.base.config import SMALL_MODEL, ModelSpec, settings

_USUAL = ["generation", "inspection", "page", "critic", "refusals", "training", "gpu_seconds"]


def main() -> None:
    parser = argparse.ArgumentParser("python -m bench", description=__doc__)
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(_USUAL)}, soak")
    names = parser.parse_args().names or _USUAL
    os.environ.pop("TOKENGLASS_CONFIG", None)
    os.environ["TOKENGLASS_MODELS"] = SMALL_MODEL
    settings().limits.context_cpu = 8192
    settings().models.append(ModelSpec(id="int8", source=SMALL_MODEL, device="cpu", quantization="int8"))
    for dtype in ("bfloat16", "float16"):
        settings().models.append(ModelSpec(id=dtype, source=SMALL_MODEL, device="cpu", dtype=dtype))
    transformers.logging.disable_progress_bar()
    disable_progress_bars()

    device = torch.cuda.get_device_name() if torch.cuda.is_available() else f"{torch.get_num_threads()} CPU cores"
    print(f"{SMALL_MODEL} on {device}, torch {torch.__version__}, transformers {transformers.__version__}\n")
    print("| What | Tokenglass | Baseline | Target |\n|---|---|---|---|", flush=True)
    for name in names:
        for row in importlib.import_module(f"bench.{name}").run():
            print(row, flush=True)


if __name__ == "__main__":
    main()
