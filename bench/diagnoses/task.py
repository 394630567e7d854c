"""A task that a tiny model learns in seconds: say a few words about a thing, and end on its colour."""

import random
from collections.abc import Callable
from functools import cache
from typing import Any

import torch
import transformers
from datasets import Dataset
from tokenizers import Tokenizer, models, pre_tokenizers

COLOURS = ["red", "green", "blue", "gold"]
THINGS = ["cat", "dog", "owl", "fox", "hat", "cup", "car", "van"]
PLACES = ["here", "there", "above", "below", "inside", "outside", "nearby", "beyond"]
FILLERS = [
    "well",
    "so",
    "now",
    "it",
    "is",
    "seems",
    "looks",
    "quite",
    "very",
    "just",
    "maybe",
    "truly",
    "all",
    "bright",
]
WORDS = ["<end>", "<pad>", ".", "?", *COLOURS, *THINGS, *PLACES, *FILLERS]
PROBLEMS = [
    {"prompt": f"{place} {thing} ?", "answer": COLOURS[at % len(COLOURS)]}
    for at, thing in enumerate(THINGS)
    for place in PLACES
]

Reward = Callable[..., list[float]]


def tokenizer() -> transformers.PreTrainedTokenizerFast:
    core = Tokenizer(models.WordLevel({word: at for at, word in enumerate(WORDS)}, unk_token="<pad>"))
    core.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    return transformers.PreTrainedTokenizerFast(tokenizer_object=core, eos_token="<end>", pad_token="<pad>")


def problems() -> tuple[Dataset, Dataset]:
    """To train on, and held out."""
    held_out = PROBLEMS[::9]
    return Dataset.from_list([row for row in PROBLEMS if row not in held_out]), Dataset.from_list(held_out)


def _untrained() -> transformers.LlamaForCausalLM:
    config = transformers.LlamaConfig(
        vocab_size=len(WORDS),
        hidden_size=32,
        intermediate_size=64,
        num_hidden_layers=1,
        num_attention_heads=2,
        max_position_embeddings=64,
        bos_token_id=None,
        eos_token_id=0,
        pad_token_id=1,
    )
    return transformers.LlamaForCausalLM(config)


def _lesson(draw: random.Random, known_share: float) -> torch.Tensor:
    problem = draw.choice(PROBLEMS)
    colour = problem["answer"] if draw.random() < known_share else draw.choice(COLOURS)
    words = [*problem["prompt"].split(), *draw.choices(FILLERS, k=draw.randint(1, 5)), colour, ".", "<end>"]
    return torch.tensor([WORDS.index(word) for word in words])


@cache
def _first_weights() -> dict[str, torch.Tensor]:
    torch.manual_seed(0)
    draw = random.Random(0)
    model = _untrained()
    optimizer = torch.optim.Adam(model.parameters(), lr=5e-3)
    steps = 300
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1.0, 0.0, steps)
    for step in range(steps):
        # It first learns the colours and then to doubt them, which leaves RL something to bring out.
        lessons = [_lesson(draw, 1.0 if step < steps / 2 else 0.15) for _ in range(48)]
        ids = torch.nn.utils.rnn.pad_sequence(lessons, batch_first=True, padding_value=1)
        model(input_ids=ids, labels=ids.masked_fill(ids == 1, -100)).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        schedule.step()
    return model.state_dict()


def first_model() -> transformers.LlamaForCausalLM:
    """It has the form of a reply, and is right about four times in ten."""
    weights = _first_weights()
    model = _untrained()
    model.load_state_dict(weights)
    return model


def reward(name: str, score: Callable[[list[str], str, int], float]) -> Reward:
    """As TRL calls one. `score` gets a reply's words, the answer, and the step from 1."""

    def scored(completions: list[str], answer: list[str], trainer_state: Any, **_: Any) -> list[float]:
        step = trainer_state.global_step + 1
        return [float(score(text.split(), its, step)) for text, its in zip(completions, answer, strict=True)]

    scored.__name__ = name
    return scored


def is_right(words: list[str], answer: str, _: int = 0) -> bool:
    return [word for word in words if word in COLOURS] == [answer]
