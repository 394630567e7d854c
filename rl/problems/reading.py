"""Problems from a table, from a file on the Hub, or from pasted lines."""

import re
from collections.abc import Sequence
from pathlib import Path

from tokenglass.rl.budget import Budget
from tokenglass.rl.conversations import listed_turns
from tokenglass.rl.problems.sets import ProblemSet, check_count, make_item
from tokenglass.rl.tables import Table, read_table
from tokenglass.runtime.base.config import in_force
from tokenglass.runtime.base.errors import Refusal
from tokenglass.runtime.base.tasks import finish
from tokenglass.runtime.models import hub
from tokenglass.runtime.requests import Mode

PROMPT_NAMES = (
    "prompt",
    "question",
    "problem",
    "input",
    "messages",
    "instruction",
    "query",
    "responses_create_params.input",
)
ANSWER_NAMES = (
    "answer",
    "ground_truth",
    "reward_model.ground_truth",
    "final_answer",
    "expected_answer",
    "target",
    "solution",
    "label",
)

_BETWEEN = re.compile(r"\t| \| | => ")


def open_table(path: Path) -> Table:
    budget = Budget("set", in_force().limits.problems, in_force().limits.set_file_mb)
    table = finish(read_table(path, budget, PROMPT_NAMES + ANSWER_NAMES))
    if table.cut_off:  # a trainer's log may be unfinished, but a set that is cut off is damaged
        raise Refusal(f"{table.name}: {table.cut_off.fault}.")
    return table


def table_on_the_hub(repo: str, name: str) -> Table:
    if not (in_force().open_models and hub.is_hub_id(repo)):
        raise Refusal("data sets on the Hub are not offered here. Upload the file instead.", field="dataset")
    with hub.data_file(repo, name, in_force().limits.set_file_mb) as path:
        return open_table(path)


def plain_columns(table: Table) -> tuple[list[str], str | None]:
    """The prompt's and the answer's columns, as far as their names tell."""
    prompt = table.column(*PROMPT_NAMES)
    instruction = table.column("instruction")
    if prompt and instruction and prompt == table.column("input"):  # Alpaca's pair
        return [instruction, prompt], table.column(*ANSWER_NAMES, "output")
    only = list(table.frame.columns) if len(table.frame.columns) == 1 else []
    return [prompt] if prompt else only, table.column(*ANSWER_NAMES) if prompt else None


def from_table(table: Table, prompt_fields: Sequence[str] | None, answer_field: str | None, mode: Mode) -> ProblemSet:
    """An empty `answer_field` means that there is none."""
    prompts, answer = plain_columns(table)
    if prompt_fields:
        prompts = [table.require(name, "prompt_fields") for name in prompt_fields]
        answer = table.column(*ANSWER_NAMES)
    if answer_field is not None:
        answer = table.require(answer_field, "answer_field") if answer_field else None
    if not prompts:
        raise Refusal(f"say which column of {table.name} holds the prompt. {table.listing}", field="prompt_fields")
    answers = table.texts(answer) if answer else [""] * len(table.frame)
    items = []
    for row, expected, *cells in zip(table.frame.index, answers, *map(table.texts, prompts), strict=True):
        text = " ".join(filter(None, cells))
        turns = listed_turns(text)
        if text.strip() or expected.strip():
            items.append(make_item(text if turns is None else turns, expected, f"{table.name}, row {row:,}"))
    if not items:
        raise Refusal(f"the column {prompts[0]!r} of {table.name} is empty. {table.listing}", field="prompt_fields")
    return ProblemSet(table.name, tuple(items), mode)


def from_lines(text: str, mode: Mode) -> ProblemSet:
    r"""A prompt on each line, and its answer after the last tab, " | " or " => ". \n is a line break."""
    lines = [(number, line) for number, line in enumerate(text.splitlines(), 1) if line.strip()]
    if not lines:
        raise Refusal("there are none yet. Type a prompt on each line, and its answer after “ | ”.", field="lines")
    check_count(len(lines))
    items = []
    for number, line in lines:
        lone_bar = re.search(r"\|", line) if line.count("|") == 1 else None  # two would be an absolute value
        *_, last = lone_bar, *_BETWEEN.finditer(line)
        prompt, answer = (line[: last.start()], line[last.end() :]) if last else (line, "")
        items.append(make_item(prompt.strip().replace("\\n", "\n"), answer, f"line {number:,}", "lines"))
    return ProblemSet("your lines", tuple(items), mode)
