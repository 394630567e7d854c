"""Messages, from the many ways in which data sets and logs write them."""

import re
from collections import deque
from dataclasses import dataclass, field, replace
from typing import Any

import pydantic_core

from tokenglass.runtime.base.files import json_value
from tokenglass.runtime.base.schema import Json

_ROLES = {
    "human": "user",
    "gpt": "assistant",
    "model": "assistant",
    "developer": "system",
    "function": "tool",
    "observation": "tool",
    "ipython": "tool",
}
_MARKED_TURN = re.compile(
    r"<\|im_start\|>|<\|im_end\|>|<\|(?:start|end)_header_id\|>|<\|eot_id\|>|</?(?:start|end)_of_turn>"
)
_LISTED = re.compile(r'\s*(\[\s*[{\]]|\{\s*"(role|content)")')
_BARE_TURN = re.compile(r"^(system|user|assistant|model|tool)\n", re.MULTILINE)
_WRITTEN_CALL = re.compile(r"<tool_call>((?:(?!<tool_call>).)*?)</tool_call>", re.DOTALL)
_WRITTEN_RESULT = re.compile(r"<tool_response>((?:(?!<tool_response>).)*?)</tool_response>", re.DOTALL)
_FAILURE = re.compile(
    r"\s*((?i:error\b(?![ -]free))"
    r"|[A-Z]\w{0,40}(Error|Exception):"
    r"""|\{\s*["']error["']\s*:\s*(["'][^"']|\{\s*["']|true))"""  # and not "error": null
)
_TRACEBACK = "Traceback (most recent call last)"
_LONGEST_NAME = 80
MARK_OF_RESULT = "<tool_response>"
UNREADABLE = "(unreadable call)"


@dataclass(frozen=True)
class Call:
    name: str
    arguments: str
    id: str = ""


@dataclass(frozen=True)
class ToolUse:
    name: str
    arguments: str
    result: str | None  # None if the log has none
    failed: bool
    turn: int = field(default=0, compare=False)  # of the call and of its result, among `reply_turns`
    result_turn: int | None = field(default=None, compare=False)


@dataclass(frozen=True)
class Turn:
    role: str
    content: str
    reasoning: str = ""
    calls: str = ""  # to tools, one on each line
    asked: tuple[Call, ...] = field(default=(), compare=False, repr=False)  # the same calls, taken apart
    call_id: str = field(default="", compare=False, repr=False)  # of the call whose result this is
    is_error: bool = field(default=False, compare=False, repr=False)  # as the log itself says

    def as_message(self) -> Json:
        return {"role": self.role, "content": self.content}


def listed_turns(cell: str, role: str = "user") -> list[Turn] | None:
    """From the JSON text of a list of messages. None for any other text."""
    items = _items(cell)
    return None if items is None else [turn for item in items for turn in _turns(item, role)]


def _items(cell: str) -> list[Json] | None:
    if not _LISTED.match(cell):
        return None
    try:
        items = json_value(cell)
    except ValueError:  # text that only begins as JSON does
        return None
    items = items if isinstance(items, list) else [items]
    for item in items:
        if not (isinstance(item, dict) and ("role" in item or "from" in item or "type" in item)):
            return None
    return items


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
    return [_with_reasoning_apart(turn) for turn in _turns_of_reply(cell, _items(cell))]


def written(cell: str) -> str:
    """All that the model itself wrote in a reply."""
    items = _items(cell)
    match items:
        case [{"role": "assistant", "content": str(content)} as message] if len(message) == 2:
            return content  # as nearly every reply in a large log is
    pieces = []
    for turn in _turns_of_reply(cell, items):
        if turn.role == "assistant":
            pieces += [turn.reasoning and f"<think>{turn.reasoning}</think>", turn.content, turn.calls]
    return "\n".join(filter(None, pieces))


def tool_uses(cell: str) -> list[ToolUse]:
    return uses_among(reply_turns(cell))


def uses_among(turns: list[Turn]) -> list[ToolUse]:
    """A result belongs to the call with its id, or else to the first call of the last turn that still has none."""
    uses: list[ToolUse] = []
    by_id: dict[str, int] = {}
    waiting: deque[int] = deque()
    for at, turn in enumerate(turns):
        if turn.role == "assistant":
            if at and turns[at - 1].role != "assistant":
                waiting.clear()
            for call in turn.asked or map(_written_call, _WRITTEN_CALL.findall(turn.content)):
                by_id[call.id] = len(uses)
                waiting.append(len(uses))
                uses.append(ToolUse(call.name, call.arguments, None, False, at))
            continue
        results = _WRITTEN_RESULT.findall(turn.content) or ([turn.content] if turn.role == "tool" else [])
        for result in results:
            while waiting and uses[waiting[0]].result is not None:
                waiting.popleft()
            place = by_id.pop(turn.call_id, None) if turn.call_id else None
            if place is None and not waiting:
                continue
            place = waiting[0] if place is None else place
            failed = turn.is_error or bool(_FAILURE.match(result)) or _TRACEBACK in result
            uses[place] = replace(uses[place], result=result.strip(), failed=failed, result_turn=at)
    return uses


def _turns_of_reply(cell: str, items: list[Json] | None) -> list[Turn]:
    """verl logs an agent's whole episode as one text, with its template's names of roles around each result."""
    if items is not None:
        return [turn for item in items for turn in _turns(item, "assistant")]
    if MARK_OF_RESULT not in cell or len(pieces := _WRITTEN_RESULT.split(_MARKED_TURN.sub("", cell))) == 1:
        return [Turn("assistant", cell)]
    turns = []
    for at, piece in enumerate(pieces):
        if at % 2:
            turns.append(Turn("tool", piece.strip()))
        elif own := re.sub(r"^assistant$|(?<![^\n>])(user|tool)\Z", "", piece.strip(), count=2, flags=re.M).strip():
            turns.append(Turn("assistant", own))
    return turns


def _with_reasoning_apart(turn: Turn) -> Turn:
    thought, closed, rest = turn.content.partition("</think>")
    if turn.reasoning or not (closed or thought.lstrip().startswith("<think>")):
        return turn
    return replace(turn, content=rest.lstrip(), reasoning=thought.strip().removeprefix("<think>").strip())


def _turns(item: Json, default_role: str) -> list[Turn]:
    match item.get("type"):  # the Responses API has items that are not messages
        case "reasoning":
            return [Turn("assistant", "", _text(item.get("content")) or _text(item.get("summary")))]
        case "function_call":
            return [_asking(Turn("assistant", ""), [item])]
        case "function_call_output":
            return [_result(item, item.get("output"))]
    role = str(item.get("role") or item.get("from") or default_role).lower()
    role = _ROLES.get(role, role)
    content = item.get("content", item.get("value", item.get("text")))
    calls = item.get("tool_calls")
    calls = calls if isinstance(calls, list) else []
    if role == "tool":
        return [_result(item, content)]
    results = []
    if isinstance(content, list):  # Anthropic's API has calls and results among a message's blocks
        kinds = [block.get("type") if isinstance(block, dict) else None for block in content]
        blocks = list(zip(kinds, content, strict=True))
        calls = calls + [block for kind, block in blocks if kind == "tool_use"]
        results = [_result(block, block.get("content")) for kind, block in blocks if kind == "tool_result"]
        content = [block for kind, block in blocks if kind not in ("tool_use", "tool_result")]
    if results and not content:
        return results
    turn = Turn(role, _text(content), _text(item.get("reasoning_content") or item.get("reasoning")))
    return [*results, _asking(turn, calls) if calls else turn]


def _result(item: Json, content: Any) -> Turn:
    call_id = item.get("tool_call_id") or item.get("call_id") or item.get("tool_use_id")
    return Turn("tool", _text(content), call_id=_text(call_id), is_error=item.get("is_error") is True)


def _asking(turn: Turn, calls: list[Any]) -> Turn:
    asked = tuple(map(_call, calls))
    shown = (call.arguments if call.name == UNREADABLE else f"{call.name}({call.arguments})" for call in asked)
    return replace(turn, calls="\n".join(shown), asked=asked)


def _call(call: Any) -> Call:
    if isinstance(call, str):
        return _written_call(call)
    function = call.get("function", call) if isinstance(call, dict) else None
    if not isinstance(function, dict) or not function.get("name"):
        return Call(UNREADABLE, pydantic_core.to_json(call).decode())
    arguments = function.get("arguments", function.get("input", function.get("parameters", "")))
    given = arguments if isinstance(arguments, str) else pydantic_core.to_json(arguments).decode()
    return Call(str(function["name"])[:_LONGEST_NAME], given, _text(call.get("call_id") or call.get("id")))


def _written_call(text: str) -> Call:
    if tagged := re.match(r"\s*<function=([^>]{1,80})>", text):  # as Qwen's later models write it
        return Call(tagged[1], text[tagged.end() :].strip().removesuffix("</function>").strip())
    try:
        call = json_value(text)
    except ValueError:  # models do write calls that are not JSON
        call = None
    return _call(call) if isinstance(call, dict) else Call(UNREADABLE, text.strip())


def _text(content: Any) -> str:
    if isinstance(content, list):
        return "".join(map(_text, content))
    if isinstance(content, dict):
        return _text(content.get("text") or f"[{content.get('type', 'data')}]")
    return "" if content is None else str(content)
