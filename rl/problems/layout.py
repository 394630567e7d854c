"""Which columns of a table hold which part of a problem, as far as their names tell."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from tokenglass.rl.tables import Table, plain_name

PROMPT_NAMES = (
    *("prompt", "question", "problem", "input", "messages", "instruction", "query"),
    *("responses_create_params.input", "conversations", "conversation", "question.stem"),
)
ANSWER_NAMES = (
    *("answer", "ground_truth", "reward_model.ground_truth", "final_answer", "expected_answer", "target"),
    *("answers", "answers.text", "answer.aliases", "answerkey", "answer_key", "answer_index", "correct_answer"),
    *("correct", "gold", "solution", "label"),
)
_BEFORE_THE_QUESTION = ("body", "context", "passage", "story")
_DEMONSTRATION = ("demonstration", "solution", "completion", "response", "output", "rationale", "extra_info.solution")
_CHOICES = ("choices", "options", "choices.text", "endings")
_ONE_CHOICE = re.compile(r"((?:choices?|options?|op)?[._]?)([a-z])")  # A, options.B, option_c
_SIDES = ("chosen", "rejected")
KNOWN_NAMES = (*PROMPT_NAMES, *ANSWER_NAMES, *_CHOICES, *_SIDES)


@dataclass(frozen=True)
class Layout:
    prompts: list[str]  # joined by a space
    answer: str | None
    choices: list[str]  # one column of lists, or a column for each letter
    system: str | None
    demonstration: str | None
    chosen: str | None
    rejected: str | None

    @property
    def used(self) -> set[str]:
        single = (self.answer, self.system, self.demonstration, self.chosen, self.rejected)
        return {*self.prompts, *self.choices, *filter(None, single)}


def layout_of(table: Table, prompt_fields: Sequence[str] | None = None, answer_field: str | None = None) -> Layout:
    """An empty `answer_field` means that there is none."""
    prompts = [table.require(name, "prompt_fields") for name in prompt_fields] if prompt_fields else _prompts(table)

    def free(*names: str) -> str | None:
        return _filled(table, *(name for name in names if table.column(name) not in prompts))

    answer = free(*ANSWER_NAMES)
    if answer_field is not None:
        answer = table.require(answer_field, "answer_field") if answer_field else None
    chosen, rejected = (free(side, f"{side}.value", f"{side}.content", f"{side}_response") for side in _SIDES)
    listed = free(*_CHOICES)
    return Layout(
        prompts=prompts,
        answer=answer,
        choices=[listed] if listed else [name for name in _lettered(table) if name not in (*prompts, answer)],
        system=free("system", "system_prompt"),
        demonstration=free(*_DEMONSTRATION),
        chosen=chosen if rejected else None,
        rejected=rejected if chosen else None,
    )


def _filled(table: Table, *names: str) -> str | None:
    """The first of these columns that holds anything."""
    columns = filter(None, map(table.column, names))
    return next((column for column in columns if not table.texts(column).str.strip().isin(["", "[]"]).all()), None)


def _prompts(table: Table) -> list[str]:
    prompt = _filled(table, *PROMPT_NAMES) or table.column(*PROMPT_NAMES)
    if prompt is None:
        return list(table.frame.columns) if len(table.frame.columns) == 1 else []
    if prompt == table.column("input") and (instruction := table.column("instruction")):  # Alpaca's pair
        return [instruction, prompt]
    before = _filled(table, *_BEFORE_THE_QUESTION) if prompt == table.column("question") else None
    return [before, prompt] if before else [prompt]


def _lettered(table: Table) -> list[str]:
    """A, B, C and so on, all with one stem. Bare letters may be operands, unless the answers are letters too."""
    by_stem: dict[str, dict[str, str]] = {}
    for column in table.frame.columns:
        if match := _ONE_CHOICE.fullmatch(plain_name(column)):
            by_stem.setdefault(match[1], {})[match[2]] = column
    for stem, columns in by_stem.items():
        is_a_run = sorted(columns) == [chr(ord("a") + at) for at in range(len(columns))]
        has_letters = (answer := table.column(*ANSWER_NAMES)) and table.texts(answer).str.fullmatch(
            r"\W*[A-Za-z]?\W*"
        ).all()
        if is_a_run and len(columns) >= 2 and (stem or has_letters):
            return [columns[letter] for letter in sorted(columns)]
    return []
