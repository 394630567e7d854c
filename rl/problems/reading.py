"""Problems from a table, or from pasted lines."""

import ast
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import takewhile
from typing import Any

import pandas as pd

from tokenglass.rl.conversations import Turn, listed_turns
from tokenglass.rl.problems import lines
from tokenglass.rl.problems.given import Given, Said, make_set
from tokenglass.rl.problems.layout import Layout, layout_of
from tokenglass.rl.problems.sets import ProblemSet, check_count
from tokenglass.rl.tables import Table, as_json
from tokenglass.runtime.base.errors import Refusal
from tokenglass.runtime.base.files import json_value
from tokenglass.runtime.base.schema import Json
from tokenglass.runtime.requests import Mode

_SPEAKER = re.compile(r"\n\n(Human|Assistant): ?")  # as in Anthropic's HH-RLHF
_LONGEST_LITERAL = 10_000
_NAMED_COLUMNS = 12


def from_lines(text: str, mode: Mode) -> ProblemSet:
    filled = [(number, line) for number, line in enumerate(text.splitlines(), 1) if line.strip()]
    if not filled:
        raise Refusal("there are none yet. Type a prompt on each line, and its answer after “ | ”.", field="lines")
    check_count(len(filled))
    problems = [Given(*lines.split(line), where=f"line {number:,}", request_field="lines") for number, line in filled]
    return make_set("Pasted problems", problems, mode)


def from_table(table: Table, prompt_fields: Sequence[str] | None, answer_field: str | None, mode: Mode) -> ProblemSet:
    """An empty `answer_field` means that there is none."""
    layout = layout_of(table, prompt_fields, answer_field)
    if not layout.prompts and not layout.chosen:
        raise Refusal(f"say which column of {table.name} holds the prompt. {table.listing}", field="prompt_fields")
    problems = [given for given in _problems(table, layout) if given.prompt or given.answer != ""]
    if not problems:
        column = layout.prompts[0] if layout.prompts else layout.chosen
        raise Refusal(f"the column {column!r} of {table.name} is empty. {table.listing}", field="prompt_fields")
    return make_set(table.name, problems, mode, _notes(table, layout))


def _problems(table: Table, layout: Layout) -> Iterator[Given]:
    cells = {column: table.texts(column).tolist() for column in layout.used}
    answers = _answers(table, layout.answer)
    rest = _nested(table, _other_columns(table, layout))
    has_own_name = layout.answer and layout.answer != table.column("answer")
    as_in_the_file = _nested(table, [layout.answer] if layout.answer and has_own_name else [])
    for at, row in enumerate(table.frame.index):

        def cell(column: str | None, at: int = at) -> str:
            return cells[column][at] if column else ""

        given = Given(
            prompt=_said(" ".join(filter(str.strip, map(cell, layout.prompts)))),
            answer=answers[at],
            choices=_choices([cell(column) for column in layout.choices]),
            demonstration=_said(cell(layout.demonstration), "assistant"),
            chosen=_said(cell(layout.chosen), "assistant"),
            rejected=_said(cell(layout.rejected), "assistant"),
            columns=rest[at],
            answer_column=as_in_the_file[at],
            where=f"{table.name}, row {row:,}",
        )
        if layout.demonstration == layout.answer:  # a solution, which `make_item` keeps if it is a worked one
            given = replace(given, demonstration="")
        yield _with_system(_with_shared_prompt(given), cell(layout.system))


def _said(cell: str, role: str = "user") -> Said:
    if (turns := listed_turns(cell, role)) is not None:
        return turns
    before, *pieces = _SPEAKER.split(cell)
    if pieces and not before.strip():
        pairs = zip(pieces[::2], pieces[1::2], strict=True)
        return [Turn("user" if speaker == "Human" else "assistant", text) for speaker, text in pairs]
    return texts[0] if role == "assistant" and cell.startswith('["') and (texts := _texts(cell)) else cell


def _with_shared_prompt(given: Given) -> Given:
    """A pair of whole conversations holds its own prompt: what they share."""
    if isinstance(given.chosen, str) or isinstance(given.rejected, str):
        return given
    pairs = zip(given.chosen[:-1], given.rejected[:-1], strict=False)
    shared = [turn for turn, _ in takewhile(lambda pair: pair[0] == pair[1], pairs)]
    if not any(turn.role == "user" for turn in shared):
        return given
    return replace(given, prompt=shared, chosen=given.chosen[len(shared) :], rejected=given.rejected[len(shared) :])


def _with_system(given: Given, system: str) -> Given:
    turns = [Turn("user", given.prompt)] if isinstance(given.prompt, str) else given.prompt
    if not system.strip() or not given.prompt or turns[0].role == "system":
        return given
    return replace(given, prompt=[Turn("system", system), *turns])


def _parsed(cell: str) -> Any:
    """A list or an object, as JSON or as pandas writes one into a CSV. None for any other text."""
    if not cell.startswith(("[", "{")):
        return None
    try:
        return json_value(cell)
    except ValueError:
        # numpy leaves out the commas, and Python would then join the texts.
        spelled = re.sub(r"""(?<=['"])\s+(?=['"])""", ", ", cell)
    try:
        return (
            json_value(as_json(ast.literal_eval(spelled)))
            if len(cell) <= _LONGEST_LITERAL and cell[1:2] == "'"
            else None
        )
    except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):  # text that only begins as a list does
        return None


def _texts(cell: str) -> list[str] | None:
    found = _parsed(cell)
    values = list(found.values()) if isinstance(found, dict) else found
    if not isinstance(values, list) or any(isinstance(value, list | dict) for value in values):
        return None
    return [value if isinstance(value, str) else as_json(value) for value in values if value is not None]


def _choices(cells: list[str]) -> list[str]:
    if len(cells) != 1:
        return [cell for cell in cells if cell.strip()]
    listed = _texts(cells[0])
    lettered = re.split(r"\s*\n\s*|\s*[,;]\s*(?=\(?[A-Za-z] ?[).] )|\s*\|\s*", cells[0].strip())
    return list(filter(None, lettered)) if listed is None else listed


def _answers(table: Table, column: str | None) -> Sequence[str | int | list[str]]:
    if column is None:
        return [""] * len(table.frame)
    texts = table.texts(column).str.strip()
    if table.separator == ";":  # such a file comes from where the comma is the decimal sign
        texts = texts.str.replace(r"^(-?\d+),(\d+)$", r"\1.\2", regex=True)
    # Among other answers, or with its spaces, [1, 2] is an interval.
    are_lists = texts.str.fullmatch(r"(\[\S*\])?").all()
    answers: list[str | int | list[str]] = []
    for cell, text in zip(table.frame[column].tolist(), texts.tolist(), strict=True):
        listed = _texts(text) if text.startswith(('["', "['", "[]")) or are_lists else None
        answers.append(
            listed if listed is not None else int(text) if type(cell) in (int, float) and text.isdecimal() else text
        )
    return answers


def _other_columns(table: Table, layout: Layout) -> list[str]:
    taken = {*layout.prompts, *layout.choices, layout.system, layout.chosen, layout.rejected, layout.answer}
    taken |= {f"{side}.{part}" for side in ("chosen", "rejected") for part in ("from", "role")}
    return [column for column in table.frame.columns if column not in taken and column != table.column("answer")]


def _nested(table: Table, columns: Sequence[str]) -> list[Json]:
    """For each row those columns, inside the objects that the file had them in."""
    rows: list[Json] = [{} for _ in table.frame.index]
    for column in columns:
        outer, dot, _ = column.partition(".")
        *holders, name = column.split(".") if dot and outer not in table.frame.columns else [column]
        for row, value in zip(rows, _values(table, column), strict=True):
            for holder in holders:
                row[holder] = row.get(holder) if isinstance(row.get(holder), dict) else {}
                row = row[holder]
            row.setdefault(name, value)
    return rows


def _values(table: Table, column: str) -> list[Any]:
    cells = table.frame[column]
    if table.separator and table.texts(column).str.fullmatch(r"(-?(0|[1-9]\d{0,17})(\.\d+)?)?").all():
        return [json_value(text) if text else None for text in table.texts(column).tolist()]
    values = [None if pd.isna(cell) else cell for cell in cells.tolist()]
    if pd.api.types.is_float_dtype(cells) and cells.hasnans and (cells.dropna() % 1 == 0).all():
        return [value and int(value) for value in values]  # whole numbers, which the gaps made floats
    parsed = [_parsed(value) if isinstance(value, str) else None for value in values]
    if all(each is not None or not value for each, value in zip(parsed, values, strict=True)) and any(parsed):
        return parsed
    return [value if isinstance(value, str | int | float | None) else str(value) for value in values]


def _notes(table: Table, layout: Layout) -> list[str]:
    def named(columns: Sequence[str]) -> str:
        more = len(columns) - _NAMED_COLUMNS
        return ", ".join(f"“{column[:40]}”" for column in columns[:_NAMED_COLUMNS]) + f" and {more} more" * (more > 0)

    roles: dict[str, Sequence[str | None]] = {
        "the prompt": layout.prompts,
        "the system prompt": [layout.system],
        "the choices": layout.choices,
        "the answer": [layout.answer],
        "the demonstration": [layout.demonstration],
        "the pair": [layout.chosen, layout.rejected],
    }
    taken = [f"{named(columns)} as {role}" for role, given in roles.items() if (columns := list(filter(None, given)))]
    notes = [f"Read {'; '.join(taken)}."]
    unread = [column for column in table.frame.columns if column not in layout.used and not column.endswith(".from")]
    if unread := [column for column in unread if table.texts(column).str.strip().astype(bool).any()]:
        notes.append(f"Left out of what the model reads: {named(unread)}. They stay with each problem.")
    return notes
