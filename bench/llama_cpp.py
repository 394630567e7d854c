"""Decoding against llama.cpp, where that is installed, and one step against reading the weights once."""

import json
import shutil
import statistics
import subprocess
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import gguf
import torch

from bench.measure import Row, call, going_on, medians, on_model_thread
from tokenglass.runtime.base.config import SMALL_MODEL
from tokenglass.runtime.models.cpu.kernels import split_matmul
from tokenglass.service.services import services

_PROMPT_TOKENS = 40
_NEW_TOKENS = 64
_REPEATS = 3
_PROGRAM = "llama-batched-bench"
_PRECISIONS = {
    "float32": (SMALL_MODEL, gguf.GGMLQuantizationType.F32),
    "int8": ("int8", gguf.GGMLQuantizationType.Q8_0),
}


def _write_gguf(path: Path, kind: gguf.GGMLQuantizationType) -> None:
    """For timing only: it has no tokenizer, and the rows of q and k are not in llama.cpp's order."""
    module = services.catalogue.network(SMALL_MODEL).module
    config = module.config
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_vocab_size(config.vocab_size)
    writer.add_tokenizer_model("none")
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for name, weight in module.named_parameters():
        stored = kind if weight.ndim == 2 else gguf.GGMLQuantizationType.F32
        values = gguf.quantize(weight.cpu().numpy(), stored)
        writer.add_tensor(names.get_name(name, try_suffixes=(".weight",)) or name, values, raw_dtype=stored)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _theirs(path: Path, sequences: int) -> float:
    sizes = {"-npp": _PROMPT_TOKENS, "-ntg": _NEW_TOKENS, "-npl": sequences, "-c": 2048, "-t": torch.get_num_threads()}
    options = [str(word) for option in sizes.items() for word in option]
    command = [_PROGRAM, "-m", str(path), *options, "-ctk", "f32", "-ctv", "f32", "--output-format", "jsonl"]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    return json.loads(printed[printed.index("{") :])["speed_tg"]


def _ours(sequences: int, model: str = SMALL_MODEL) -> float:
    """Whole chats, with sampling, alternatives and snapshots, from each one's first token on."""

    def chat(seed: int) -> float:
        request = {"model": model, "text": "Tell me a long story about a lighthouse keeper.", "seed": seed}
        return going_on("chat", **request, max_new_tokens=_NEW_TOKENS)["timings"]["tokens_per_second"]

    services.cache.forget_jobs()
    with ThreadPoolExecutor(sequences) as pool:
        return sum(pool.map(chat, range(sequences)))


def _profile() -> Row:
    network = services.catalogue.network(SMALL_MODEL)
    matrices = [weight for weight in network.module.parameters() if weight.ndim == 2]
    everything = on_model_thread(lambda: torch.cat([weight.flatten() for weight in matrices]))
    inputs = {width: torch.ones(1, width) for width in {weight.shape[1] for weight in matrices}}
    works = (everything.sum, lambda: [split_matmul(inputs[weight.shape[1]], weight) for weight in matrices])
    reading, products = on_model_thread(lambda: medians(*works, repeats=15))
    measured = f"{1000 / _ours(1):.1f} ms, of which the products take {1000 * products:.1f}"
    return Row("One decoding step of a chat", measured, f"{1000 * reading:.1f} ms to read the weights once")


def run() -> Iterator[Row]:
    call("chat", text="Hi", max_new_tokens=4)
    if not services.catalogue.model(SMALL_MODEL).on_cpu:
        return
    yield _profile()
    if shutil.which(_PROGRAM) is None:
        yield Row("Against llama.cpp", f"not measured: {_PROGRAM} is not installed")
        return
    for precision in _PRECISIONS:
        yield from _against(precision)


def _against(precision: str) -> Iterator[Row]:
    model, kind = _PRECISIONS[precision]
    call("chat", model=model, text="Hi", max_new_tokens=4)
    with tempfile.TemporaryDirectory() as folder:
        _write_gguf(path := Path(folder) / "model.gguf", kind)
        for sequences, what in ((1, "One chat"), (8, "Eight chats")):
            rounds = [(_ours(sequences, model), _theirs(path, sequences)) for _ in range(_REPEATS)]
            ours, theirs = map(statistics.median, zip(*rounds, strict=True))
            row = Row(
                f"{what} in {precision}, against llama.cpp's {kind.name}",
                f"{ours:.1f} tokens/s, {ours / theirs:.2f}×",
                f"{theirs:.1f} tokens/s",
            )
            yield row._replace(target="0.8×", met=ours >= 0.8 * theirs) if sequences == 1 else row
