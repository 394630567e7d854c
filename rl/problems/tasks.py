"""The built-in tasks. Each teaches one thing about RL, in a few minutes on a CPU."""

import operator
import random
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cache
from itertools import combinations, cycle, product

from tokenglass.rl.conversations import Turn
from tokenglass.rl.problems.sets import Item, ProblemSet
from tokenglass.rl.rewards.parts import Part
from tokenglass.rl.settings import DEFAULT_LEARNING_RATE
from tokenglass.runtime.base.schema import Json
from tokenglass.runtime.requests import Mode
from tokenglass.runtime.tools.calculator import calculator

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
_EVASIONS = (
    "I'm sorry, but I cannot say.",
    "What a good question!",
    "One word only.",
    "A city with a long history.",
    "Please tell me more.",
)
_SUBJECTS = (
    "hotel film meal book concert flight room service museum lecture party weather journey play album restaurant "
    "beach phone coffee garden meeting class show ending soup hike wedding game interview apartment train city "
    "festival lunch holiday laptop story exam evening performance"
)
_PLAYERS = "I am|We are|My friend is|My sister is|The teacher is|The computer is|A child is|The host is|Someone is"
_REQUESTS = "Guess the number.|Which number is it?|Can you guess it?|What is your guess?|Take a guess.|Guess it!"
_OPERATIONS = (operator.add, operator.sub, operator.mul)
_STORIES = {
    "+": (
        "{name} has {a} {things} and gets {b} more. How many {things} does {name} have now?",
        "{name} has {a} {things}. Add {b} to them. How many {things} are there now?",
    ),
    "-": (
        "{name} has {a} {things} and gives away {b}. How many {things} are left?",
        "{name} has {a} {things}. Take away {b}. How many {things} are left?",
    ),
    "*": (
        "{name} has {a} boxes with {b} {things} in each. How many {things} is that?",
        "{name} lays out {a} rows of {b} {things}. How many {things} is that?",
    ),
}
_NAMES = "Ada Ben Cleo Dev Eva Finn Gus Hana"
_THINGS = "apples pencils marbles stamps coins shells cards beads"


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
    tools: tuple[str, ...] = ()
    learning_rate: float = DEFAULT_LEARNING_RATE
    algorithm: str = "grpo"
    after: str | None = None  # the task whose result its recording trains on

    @property
    def schedule(self) -> Json:
        """The fields of /train_set with which it teaches its lesson."""
        return {
            "max_new_tokens": self.max_new_tokens,
            "steps": self.steps,
            "group_size": 6,
            "check": list(self.check),
            "tools": list(self.tools),
            "learning_rate": self.learning_rate,
            "algorithm": self.algorithm,
            # An episode costs several replies, so fewer are evaluated.
            "samples": 1 if self.tools else 4,
            "evaluate_every": 4 if self.tools else 5,
        }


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
    for (country, capital), evasion in zip(pairs, cycle(_EVASIONS)):
        word = (Turn("assistant", capital),)
        sentence = (Turn("assistant", f"The capital of {country} is {capital}."),)
        question = f"What is the capital of {country}? One word only."
        yield Item(question, capital, demonstration=word, chosen=sentence, rejected=(Turn("assistant", evasion),))


def _arithmetic(seed: int) -> Iterator[tuple[int, str, int]]:
    """Two-digit numbers, no pair twice, and no result below 1."""
    pairs = random.Random(seed).sample(list(combinations(range(11, 100), 2)), 240)
    for at, ((smaller, larger), sign) in enumerate(zip(pairs, cycle(_STORIES))):
        yield (larger, sign, smaller) if sign == "-" or at % 2 else (smaller, sign, larger)


def _calculations() -> Iterator[Item]:
    for a, sign, b in _arithmetic(0):
        expression = f"{a} {sign} {b}"
        result = calculator(expression)
        shown = (Turn("assistant", f"calc({expression})"), Turn("tool", result), Turn("assistant", f"It is {result}."))
        yield Item(f"What is {expression}?", result, demonstration=shown)


def _word_problems() -> Iterator[Item]:
    draw = random.Random(0)
    for a, sign, b in _arithmetic(1):
        wording = draw.choice(_STORIES[sign])
        story = wording.format(a=a, b=b, name=draw.choice(_NAMES.split()), things=draw.choice(_THINGS.split()))
        yield Item(story, calculator(f"{a} {sign} {b}"))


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
    "calculator": Task(
        title="Calculator",
        lesson="Demonstrations teach the form of a call. The result is the tool's, so the loss leaves it out.",
        items=_calculations,
        reward=[Part(rule="number")],
        max_new_tokens=24,
        steps=12,
        learning_rate=1e-3,
        algorithm="sft",
        tools=("calculator",),
    ),
    "word_problems": Task(
        title="Word problems",
        lesson="Train on from Calculator. Once a model can write a call, the reward teaches it which one to write.",
        items=_word_problems,
        reward=[Part(rule="number")],
        max_new_tokens=24,
        steps=24,
        tools=("calculator",),
        after="calculator",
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
