"""The runs that are exported. Each has a tiny model that gives right and wrong replies, so that there is a signal."""

import io
import json
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from tests import tiny
from tokenglass.rl.algorithms import ALGORITHMS
from tokenglass.rl.export.projects import Library, project
from tokenglass.rl.problems.sets import Item, ProblemSet
from tokenglass.rl.requests import TrainSetRequest
from tokenglass.rl.rewards import parts
from tokenglass.rl.rewards.parts import Part, Scores
from tokenglass.rl.rewards.rules import Reply
from tokenglass.runtime.base.config import Config, ModelSpec
from tokenglass.service.services import services
from tokenglass.service.startup import start

STEPS = 3
PROMPTS_PER_STEP = 4  # more than any case has problems
GROUP_SIZE = 4
MAX_NEW_TOKENS = 12

_COUNTDOWN = Path(__file__).parents[2] / "examples" / "countdown.py"
_TEACHING_STEPS = 40


@dataclass(frozen=True)
class Case:
    name: str
    family: str  # of tests/tiny.py
    items: tuple[Item, ...]
    reward: list[Part]
    replies: tuple[str, ...]  # that its model is taught to choose among

    @property
    def problems(self) -> ProblemSet:
        return ProblemSet(self.name, self.items)

    @property
    def request(self) -> TrainSetRequest:
        return TrainSetRequest(
            set_id=self.name,
            steps=STEPS,
            prompts_per_step=PROMPTS_PER_STEP,
            group_size=GROUP_SIZE,
            max_new_tokens=MAX_NEW_TOKENS,
            held_out=0,
        )

    def export(self, library: Library, folder: Path, algorithm: str = "grpo", **options: Any) -> Path:
        settings = ALGORITHMS[algorithm].settings_type(reward=self.reward, **options)
        request = self.request.model_copy(update={"algorithm": algorithm})
        archive = project(services.catalogue.model(self.family), self.problems, request, settings, library)
        zipfile.ZipFile(io.BytesIO(archive)).extractall(folder)
        return folder

    def scores(self, replies: Sequence[tuple[int, str]]) -> dict[str, Scores]:
        """What the app gives, part by part, for each problem's index and reply."""
        given = [
            Reply(text, self.items[at].answer, context=self.problems.context(at, self.request)) for at, text in replies
        ]
        return dict(zip(parts.names_of(self.reward), parts.score_each(self.reward, given), strict=True))


COUNTDOWN = Case(
    "Countdown",
    "llama",
    tuple(
        Item(f"Reach {target} with 3 and 4.", columns=json.dumps({"nums": [3, 4], "target": target}))
        for target in (7, 12)
    ),
    [Part(rule="python", function="countdown")],
    ("3+4", "3*4", "3+5"),
)
CHOICES = Case(
    "multiple choice",
    "gemma4",
    (Item("Which floats?\nA. cork\nB. lead", "A", choices=("cork", "lead")),),
    [Part(rule="choice", name="score")],  # the name of verl's total
    ("A", "B", "cork"),
)
ANSWERS = Case(
    "several right answers",
    "qwen3_5",
    (Item("Name an even digit.", "2", other_answers=("4",)),),
    [Part(rule="exact")],
    ("2", "3", "4"),
)
CASES = (COUNTDOWN, CHOICES, ANSWERS)


def start_the_app(folder: Path) -> None:
    torch.set_num_threads(1)  # faster, at this size
    models = [ModelSpec(id=case.family, source=_taught(case, folder / case.family), device="cpu") for case in CASES]
    start(Config(models=models, reward_functions=[f"{_COUNTDOWN}:countdown"], share_source=True, work=""))
    for case in CASES:
        services.catalogue.model(case.family)


def _taught(case: Case, folder: Path) -> str:
    config, processor = tiny.ARCHITECTURES[case.family]()
    words = getattr(processor, "tokenizer", processor)
    rows = []
    for item in case.items:
        messages = [turn.as_message() for turn in item.turns]
        prompt = words.apply_chat_template(messages, add_generation_prompt=True, return_dict=False)
        for reply in case.replies:
            ids = [*words.encode(reply, add_special_tokens=False), words.eos_token_id]
            rows.append((prompt + ids, [-100] * len(prompt) + ids))
    pad = torch.nn.utils.rnn.pad_sequence
    inputs = pad([torch.tensor(ids) for ids, _ in rows], batch_first=True, padding_value=words.pad_token_id)
    labels = pad([torch.tensor(ids) for _, ids in rows], batch_first=True, padding_value=-100)
    torch.manual_seed(0)
    model = tiny.auto_class(config).from_config(config)
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)
    for _ in range(_TEACHING_STEPS):
        optimizer.zero_grad()
        model(input_ids=inputs, labels=labels).loss.backward()
        optimizer.step()
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    return str(folder)
