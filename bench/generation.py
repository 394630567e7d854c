"""Chat and rollouts against transformers' `generate`."""

from collections.abc import Iterator
from functools import partial

import torch

from bench.measure import Row, call, medians, plain_model, prose, prose_ids

_NEW_TOKENS = 64
_QUESTION = "Tell me a long story about a lighthouse keeper."


def run() -> Iterator[Row]:
    model = plain_model()
    prompt = torch.tensor([[token["id"] for token in call("prepare", text=_QUESTION)["tokens"]]], device=model.device)
    generate = partial(model.generate, prompt, max_new_tokens=_NEW_TOKENS, do_sample=False)
    chat = partial(call, "chat", text=_QUESTION, temperature=0, max_new_tokens=_NEW_TOKENS)
    expected = generate()[0, prompt.shape[1] :].tolist()
    exact, rounded = ([token["id"] for token in chat(model=name)["tokens"]] for name in (None, "int8"))
    plain, ours, quantised = medians(generate, chat, partial(chat, model="int8"))
    baseline = f"{len(expected) / plain:.1f} tokens/s"
    yield Row(
        "Streamed chat with alternatives, float32",
        f"{len(exact) / ours:.1f} tokens/s, {plain / ours:.2f}×, {'the same' if exact == expected else 'OTHER'} tokens",
        baseline,
        "1.3×",
        exact == expected and plain / ours >= 1.3,
    )
    speed_up = len(rounded) / quantised / (len(expected) / plain)
    same = next(
        (at for at, (own, other) in enumerate(zip(rounded, expected, strict=False)) if own != other), len(rounded)
    )
    told = f"{len(rounded) / quantised:.1f} tokens/s, {speed_up:.2f}×, the first {same} tokens the same"
    yield Row("The same in int8", told, baseline, "1.8×", speed_up >= 1.8)

    long_prompt = torch.tensor([prose_ids(256)], device=model.device)
    plain, ours = medians(
        partial(model.generate, long_prompt, max_new_tokens=24, do_sample=True, top_k=0, num_return_sequences=8),
        partial(call, "rollouts", mode="raw", prefix=prose(256), group_size=8, max_new_tokens=24),
    )
    told = f"{ours:.1f} s, {plain / ours:.2f}×"
    yield Row("8 rollouts of 24 tokens from a 256-token prompt", told, f"{plain:.1f} s", "1.7×", plain / ours >= 1.7)

    short, long = (
        call("chat", mode="raw", text="1, 2, 3, 4, 5,", temperature=0, max_new_tokens=count) for count in (64, 640)
    )
    told, baseline = (
        f"{own['timings']['tokens_per_second']:.1f} tokens/s for {len(own['tokens'])}" for own in (long, short)
    )
    yield Row("A reply of ten times the length", told, baseline)
