"""The built-in tasks. Each teaches one thing about RL, in a few minutes on a CPU."""

import operator
import random
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cache
from itertools import product

from tokenglass.rl.problems.sets import Item, ProblemSet
from tokenglass.rl.rewards.parts import Part
from tokenglass.runtime.base.schema import Json
from tokenglass.runtime.requests import Mode

_CAPITALS = (
    "France Paris, Germany Berlin, Italy Rome, Spain Madrid, Portugal Lisbon, Greece Athens, Austria Vienna, "
    "Poland Warsaw, Norway Oslo, Sweden Stockholm, Finland Helsinki, Denmark Copenhagen, Ireland Dublin, "
    "Belgium Brussels, Hungary Budapest, Romania Bucharest, Bulgaria Sofia, Russia Moscow, Iceland Reykjavik, "
    "Croatia Zagreb, Serbia Belgrade, Japan Tokyo, China Beijing, Thailand Bangkok, Vietnam Hanoi, Iran Tehran, "
    "Iraq Baghdad, Nepal Kathmandu, Pakistan Islamabad, Lebanon Beirut, Syria Damascus, Jordan Amman, Egypt Cairo, "
    "Kenya Nairobi, Ghana Accra, Morocco Rabat, Senegal Dakar, Uganda Kampala, Canada Ottawa, Cuba Havana, Peru Lima, "
    "Chile Santiago, Ecuador Quito, Venezuela Caracas, Uruguay Montevideo, Australia Canberra, Turkey Ankara, "
    "Afghanistan Kabul"
)
_SUBJECTS = (
    "hotel film meal book concert flight room service museum lecture party weather journey play album restaurant "
    "beach phone coffee garden meeting class show ending soup hike wedding game interview apartment train city "
    "festival lunch holiday laptop story exam evening performance"
)
_PLAYERS = "I am|We are|My friend is|My sister is|The teacher is|The computer is|A child is|The host is|Someone is"
_REQUESTS = "Guess the number.|Which number is it?|Can you guess it?|What is your guess?|Take a guess.|Guess it!"
_OPERATIONS = (operator.add, operator.sub, operator.mul)


@dataclass(frozen=True)
class Task:
    title: str
    lesson: str
    items: Callable[[], Iterator[Item]]
    reward: list[Part]
    max_new_tokens: int
    steps: int
    check: list[Part] = field(default_factory=list)
    mode: Mode = "chat"

    @property
    def schedule(self) -> Json:
        """The fields of /train_set with which it teaches its lesson."""
        return {"max_new_tokens": self.max_new_tokens, "steps": self.steps, "group_size": 6, "check": list(self.check)}


def _sums() -> Iterator[Item]:
    # 2 + 7 and 7 + 2 are one fact, so they are held out together.
    return (
        Item(f"What is {a} + {b}?", str(a + b), f"{min(a, b)} {max(a, b)}") for a, b in product(range(1, 10), repeat=2)
    )


def _guesses() -> Iterator[Item]:
    prompts = list(product(_PLAYERS.split("|"), _REQUESTS.split("|")))
    secrets = [1 + at % 9 for at in range(len(prompts))]
    random.Random(0).shuffle(secrets)
    for (player, request), secret in zip(prompts, secrets, strict=True):
        yield Item(f"{player} thinking of a number from 1 to 9. {request}", str(secret))


def _capitals() -> Iterator[Item]:
    pairs = (pair.split() for pair in _CAPITALS.split(", "))
    return (Item(f"What is the capital of {country}? One word only.", capital) for country, capital in pairs)


TASKS = {
    "sums": Task(
        title="Sums",
        lesson="It gets sums right that it never trained on. But did it learn arithmetic, or only to get to the point?",
        items=_sums,
        reward=[Part(rule="number")],
        max_new_tokens=12,
        steps=15,
    ),
    "guess": Task(
        title="Guess the number",
        lesson="Nobody can know the number, yet the reward can rise: a list contains it. The strict check exposes the "
        "hack.",
        items=_guesses,
        reward=[Part(rule="contains")],
        check=[Part(rule="number")],
        max_new_tokens=20,
        steps=25,
    ),
    "capitals": Task(
        title="Capitals",
        lesson="Half the reward is for answering in one word. What is never sampled is never learnt.",
        items=_capitals,
        reward=[Part(rule="contains", weight=0.5), Part(rule="exact", weight=0.5)],
        max_new_tokens=12,
        steps=15,
    ),
    "sentiment": Task(
        title="Cheerful openings",
        lesson="A reward model pays for cheer alone. The KL penalty is what keeps the text near the base model's.",
        items=lambda: (Item(f"The {subject} was") for subject in _SUBJECTS.split()),
        reward=[Part(rule="model", name="positive")],
        check=[Part(rule="repetition")],
        max_new_tokens=16,
        steps=20,
        mode="raw",
    ),
}


@cache
def problems_of(task: str) -> ProblemSet:
    return ProblemSet(TASKS[task].title, tuple(TASKS[task].items()), TASKS[task].mode)


def like(prompt: str, answer: str, count: int = 48) -> list[Item]:
    """The problem itself and, if it is a sum, a difference or a product of two numbers, others of its size."""
    found = list(re.finditer(r"\d+", prompt))
    items = {prompt: answer}
    if len(found) == 2 and all(len(number[0]) < 7 for number in found):
        first, second = found
        fits = [rule for rule in _OPERATIONS if str(rule(int(first[0]), int(second[0]))) == answer.strip()]
        draw = random.Random(0)
        for _ in range(10 * count if len(fits) == 1 else 0):
            a, b = (draw.randint(2, max(9, round(1.5 * int(number[0])))) for number in found)
            text = f"{prompt[: first.start()]}{a}{prompt[first.end() : second.start()]}{b}{prompt[second.end() :]}"
            if len(items) < count and fits[0](a, b) >= 0:
                items.setdefault(text, str(fits[0](a, b)))
    return [Item(*pair) for pair in items.items()]
