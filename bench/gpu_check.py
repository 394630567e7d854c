"""`make gpu-check`: the CUDA tests, and then each action's time on models of full size with random weights.

It downloads nothing, and needs neither a browser nor Gradio. Without a GPU it runs one tiny model.
"""

import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from typing import Any

import torch
import transformers

from bench.gpu_seconds import actions
from bench.measure import Row, call, timed
from tests import tiny
from tokenglass.runtime.base.config import Config, ModelSpec
from tokenglass.service.startup import start

_MOST_SECONDS = 8 * 60
_MARGIN_SECONDS = 60  # no further action starts so near the end
_COMMON = {"max_position_embeddings": 8192, "tie_word_embeddings": True, "bos_token_id": 0, "eos_token_id": 2}


def _sized(layers: int, hidden: int, mlp: int, heads: tuple[int, int], vocabulary: int) -> dict[str, Any]:
    return _COMMON | {
        "num_hidden_layers": layers,
        "hidden_size": hidden,
        "intermediate_size": mlp,
        "num_attention_heads": heads[0],
        "num_key_value_heads": heads[1],
        "vocab_size": vocabulary,
    }


def _configs(on_gpu: bool) -> dict[str, Any]:
    """About the sizes of the default models' text decoders."""
    if not on_gpu:
        return {"a tiny Llama": transformers.LlamaConfig(**tiny.TEXT)}
    return {
        "the shape of Qwen3.5-2B": transformers.Qwen3_5TextConfig(
            **_sized(24, 2048, 6144, (8, 2), 248_320), linear_num_value_heads=16
        ),
        "the shape of SmolLM2-360M": transformers.LlamaConfig(**_sized(32, 960, 2560, (15, 5), 49_152)),
        "the shape of Gemma 4 E2B": transformers.Gemma4TextConfig(
            **_sized(35, 1536, 6144, (8, 1), 262_144), num_kv_shared_layers=20, use_double_wide_mlp=True
        ),
    }


def _rows(on_gpu: bool) -> Iterator[Row]:
    device = "cuda" if on_gpu else "cpu"
    for name, config in _configs(on_gpu).items():
        with tempfile.TemporaryDirectory() as folder:
            with torch.device(device):
                transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).save_pretrained(folder)
            tiny.tokenizer().save_pretrained(folder)
            start(Config(models=[ModelSpec(id=name, source=folder, device=device)], lenses=""))
            yield Row(f"Loading {name}", f"{timed(lambda: call('load'))[0]:.1f} s")
            yield from actions(name, shrink=1 if on_gpu else 16)
            call("unload")


def main(tests: bool = True) -> None:
    deadline = time.monotonic() + _MOST_SECONDS - _MARGIN_SECONDS
    on_gpu = torch.cuda.is_available()
    command = [sys.executable, "-m", "pytest", "tests/runtime/test_cuda.py"]
    has_failed = tests and subprocess.run(command, timeout=_MOST_SECONDS / 2, check=False).returncode != 0
    transformers.logging.disable_progress_bar()
    print(f"On {torch.cuda.get_device_name() if on_gpu else 'the CPU, with a tiny model'}\n")
    print("| What | Tokenglass | Baseline | Target |\n|---|---|---|---|")
    for row in _rows(on_gpu):
        print(row, flush=True)
        has_failed |= on_gpu and row.met is False
        if time.monotonic() > deadline:
            sys.exit("Out of time: the rest was not measured.")
    sys.exit(int(has_failed))


if __name__ == "__main__":
    main(tests="--no-tests" not in sys.argv)
