"""Chat and rollouts against transformers' `generate`."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import torch

from bench.measure import Row, call, medians, on_model_thread, plain_model, prose, prose_ids

_NEW_TOKENS = 64
_QUESTION = "Tell me a long story about a lighthouse keeper."


def run() -> Iterator[Row]:
    call("load")
    model = on_model_thread(plain_model)

    def generating(ids: torch.Tensor, **options: Any) -> Any:
        return on_model_thread(partial(model.generate, ids, **options))

    prompt = torch.tensor([[token["id"] for token in call("prepare", text=_QUESTION)["tokens"]]], device=model.device)
    generate = partial(generating, prompt, max_new_tokens=_NEW_TOKENS, do_sample=False)
    chat = partial(call, "chat", text=_QUESTION, temperature=0, max_new_tokens=_NEW_TOKENS)
    expected = generate()[0, prompt.shape[1] :].tolist()
    models = {
        "float32": None,
        "float32, tuned_cpu off": "plain",
        "int8": "int8",
        "bfloat16": "bfloat16",
        "float16": "float16",
    }
    replies = [[token["id"] for token in chat(model=name)["tokens"]] for name in models.values()]
    plain, *seconds = medians(generate, *(partial(chat, model=name) for name in models.values()))
    baseline = len(expected) / plain
    speeds = [len(ids) / took for ids, took in zip(replies, seconds, strict=True)]
    for precision, ids, speed in zip(models, replies, speeds, strict=True):
        same = next((at for at, pair in enumerate(zip(ids, expected, strict=False)) if pair[0] != pair[1]), len(ids))
        measured = (
            f"{speed:.1f} tokens/s, {speed / baseline:.2f}×; the first {same} of {len(expected)} tokens are the same"
        )
        row = Row(f"Streamed chat with alternatives, {precision}", measured, f"{baseline:.1f} tokens/s")
        if precision == "float32":
            row = row._replace(target="1.3×", met=ids == expected and speed >= 1.3 * baseline)
        elif speed == max(speeds[2:]):
            row = row._replace(target="1.8×", met=speed >= 1.8 * baseline)
        yield row

    long_prompt = torch.tensor([prose_ids(256)], device=model.device)
    plain, ours = medians(
        partial(generating, long_prompt, max_new_tokens=24, do_sample=True, top_k=0, num_return_sequences=8),
        partial(call, "rollouts", mode="raw", prefix=prose(256), group_size=8, max_new_tokens=24),
    )
    measured = f"{ours:.1f} s, {plain / ours:.2f}×"
    yield Row(
        "8 rollouts of 24 tokens from a 256-token prompt", measured, f"{plain:.1f} s", "1.7×", plain / ours >= 1.7
    )

    short, long = (
        call("chat", mode="raw", text="1, 2, 3, 4, 5,", temperature=0, max_new_tokens=count) for count in (64, 640)
    )
    measured, usual = (
        f"{reply['timings']['tokens_per_second']:.1f} tokens/s for {len(reply['tokens'])}" for reply in (long, short)
    )
    yield Row("A reply of ten times the length", measured, usual)
