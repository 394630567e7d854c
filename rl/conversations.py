"""Messages, from the many ways in which data sets and logs write them."""

import re
from dataclasses import dataclass
from typing import Any

import pydantic_core

from tokenglass.runtime.base.files import json_value
from tokenglass.runtime.base.schema import Json

_ROLES = {"human": "user", "gpt": "assistant", "model": "assistant", "developer": "system"}
_MARKED_TURN = re.compile(
    r"<\|im_start\|>|<\|im_end\|>|<\|(?:start|end)_header_id\|>|<\|eot_id\|>|</?(?:start|end)_of_turn>"
)
_BARE_TURN = re.compile(r"^(system|user|assistant|model|tool)\n", re.MULTILINE)


@dataclass(frozen=True)
class Turn:
    role: str
    content: str
    reasoning: str = ""
    calls: str = ""  # to tools, one on each line

    def as_message(self) -> Json:
        return {"role": self.role, "content": self.content}


def listed_turns(cell: str, role: str = "user") -> list[Turn] | None:
    """From the JSON text of a list of messages. None for any other text."""
    if not re.match(r'\s*(\[\s*[{\]]|\{\s*"(role|content)")', cell):
        return None
    try:
        items = json_value(cell)
    except ValueError:  # text that only begins as JSON does
        return None
    items = items if isinstance(items, list) else [items]
    if not all(isinstance(item, dict) and item.keys() & {"role", "from", "type"} for item in items):
        return None
    return [_turn(item, role) for item in items]


def prompt_turns(cell: str) -> list[Turn]:
    """TRL and verl log a prompt as its template's text, mostly without the special tokens."""
    if (turns := listed_turns(cell)) is not None:
        return turns
    before, *pieces = _BARE_TURN.split(_MARKED_TURN.sub("", cell).rstrip() + "\n")
    # The template ends by opening the assistant's turn, where some put an empty reasoning block.
    if before.strip() or len(pieces) < 4 or _ROLES.get(pieces[-2], pieces[-2]) != "assistant":
        return [Turn("user", cell)]
    pairs = zip(pieces[:-2:2], pieces[1:-2:2], strict=True)
    return [Turn(_ROLES.get(role, role), content.strip("\n")) for role, content in pairs]


def reply_turns(cell: str) -> list[Turn]:
    turns = listed_turns(cell, "assistant")
    return [_with_reasoning_apart(turn) for turn in ([Turn("assistant", cell)] if turns is None else turns)]


def written(cell: str) -> str:
    """All that the model itself wrote in a reply."""
    turns = listed_turns(cell, "assistant")
    if turns is None:
        return cell
    pieces = []
    for turn in turns:
        if turn.role == "assistant":
            pieces += [turn.reasoning and f"<think>{turn.reasoning}</think>", turn.content, turn.calls]
    return "\n".join(filter(None, pieces))


def without_reasoning(text: str) -> str:
    return _with_reasoning_apart(Turn("assistant", text)).content


def _with_reasoning_apart(turn: Turn) -> Turn:
    thought, closed, rest = turn.content.partition("</think>")
    if turn.reasoning or not (closed or thought.lstrip().startswith("<think>")):
        return turn
    return Turn(turn.role, rest.lstrip(), thought.strip().removeprefix("<think>").strip(), turn.calls)


def _turn(item: Json, default_role: str) -> Turn:
    match item.get("type"):  # the Responses API has items that are not messages
        case "reasoning":
            return Turn("assistant", "", _text(item.get("content")) or _text(item.get("summary")))
        case "function_call":
            return Turn("assistant", "", calls=_call(item))
        case "function_call_output":
            return Turn("tool", _text(item.get("output")))
    role = str(item.get("role") or item.get("from") or default_role).lower()
    calls = item.get("tool_calls")
    return Turn(
        role=_ROLES.get(role, role),
        content=_text(item.get("content", item.get("value", item.get("text")))),
        reasoning=_text(item.get("reasoning_content") or item.get("reasoning")),
        calls="\n".join(map(_call, calls)) if isinstance(calls, list) else "",
    )


def _call(call: Any) -> str:
    function = call.get("function", call) if isinstance(call, dict) else None
    if not isinstance(function, dict):
        return _text(call)
    arguments = function.get("arguments", "")
    given = arguments if isinstance(arguments, str) else pydantic_core.to_json(arguments).decode()
    return f"{function.get('name')}({given})"


def _text(content: Any) -> str:
    if isinstance(content, list):
        return "".join(map(_text, content))
    if isinstance(content, dict):
        return _text(content.get("text") or f"[{content.get('type', 'data')}]")
    return "" if content is None else str(content)
