"""How a call is written: as plain text, or in the JSON or the XML of Qwen's templates."""

import ast
import json
import re
from collections.abc import Mapping
from typing import Literal

from transformers.utils.chat_parsing import parse_response

from tokenglass.runtime.base.files import json_value
from tokenglass.runtime.base.schema import Json
from tokenglass.runtime.tools.offered import CALCULATOR, UNREADABLE, Call

Form = Literal["plain", "json", "xml"]
Schemas = Mapping[str, Json]  # by the tool's name

OPENING = "<tool_call>"
_CLOSING = "</tool_call>"
_SHORT_NAMES = {CALCULATOR.name: "calc"}
_LONGEST_PLAIN_CALL = 4000
_XML = {
    "start_anchor": OPENING,
    "fields": {
        "call": {
            "open_pattern": r"<function=(?P<name>[^>\n]+)>",
            "close": "</function>",
            "content": "xml-inline",
            "content_args": {"tag_pattern": r"<parameter=(?P<key>[^>\n]+)>\n?(?P<value>.*?)\n?</parameter>"},
            "transform": {"type": "function", "function": {"name": "{name}", "arguments": "{content}"}},
        },
    },
}


def description(schemas: Schemas) -> str:
    """For the system prompt, where the template has no place for tools."""
    lines = ["To use a tool, write its call and end your turn. The result comes as the next message."]
    for name, schema in schemas.items():
        about = " ".join(schema["function"]["description"].split())
        lines.append(f"{_SHORT_NAMES.get(name, name)}({', '.join(_parameters(schema))}): {about}")
    return "\n".join(lines)


def write(form: Literal["json", "xml"], call: Call) -> str:
    if form == "json":
        body = json.dumps({"name": call.name, "arguments": call.arguments}, ensure_ascii=False)
    else:
        parameters = "".join(
            f"<parameter={name}>\n{json.dumps(value) if isinstance(value, dict | list) else value}\n</parameter>\n"
            for name, value in call.arguments.items()
        )
        body = f"<function={call.name}>\n{parameters}</function>"
    return f"{OPENING}\n{body}\n{_CLOSING}"


def read(form: Form, text: str, schemas: Schemas) -> tuple[str, list[Call]]:
    """A turn's other words, and its calls."""
    if form == "plain":
        return _read_plain(text, schemas)
    words, *blocks = text.split(OPENING)
    calls = []
    for block in blocks:
        body, closed, after = block.partition(_CLOSING)
        words += after
        call = _json_call(body) if form == "json" else _xml_call(body, schemas)
        fault = "the call cannot be read" if closed else f"the call does not end with {_CLOSING}"
        calls.append(call if call and closed else Call(UNREADABLE, written=body.strip(), fault=fault))
    return words.strip(), calls


def _parameters(schema: Json) -> Json:
    return schema["function"]["parameters"]["properties"]


def _as_call(function: object) -> Call | None:
    if not isinstance(function, dict) or not isinstance(function.get("name"), str):
        return None
    arguments = function.get("arguments", {})
    return Call(function["name"], arguments) if isinstance(arguments, dict) and _is_json(arguments) else None


def _is_json(arguments: Json) -> bool:
    """A call is passed on in messages, which can hold no NaN, no set and no half of a surrogate pair."""
    try:
        json.dumps(arguments, allow_nan=False, ensure_ascii=False).encode()
    except (TypeError, ValueError):
        return False
    return True


def _json_call(body: str) -> Call | None:
    try:
        return _as_call(json_value(body))
    except ValueError:
        return None


def _xml_call(body: str, schemas: Schemas) -> Call | None:
    try:
        message = parse_response(body, _XML, prefix="", tools=list(schemas.values()))
    except ValueError:
        return None
    return _as_call(message.get("call", {}).get("function"))


def _read_plain(text: str, schemas: Schemas) -> tuple[str, list[Call]]:
    """A turn is a call if its last line ends with one, or begins as one."""
    names = {_SHORT_NAMES.get(name, name): name for name in schemas} | {name: name for name in schemas}
    before, _, line = text.strip().rpartition("\n")
    found = re.search(rf"(?<![\w.])({'|'.join(map(re.escape, names))})\(", line)
    if not found:
        return text, []
    name = names[found[1]]
    lead = line[: found.start()].rstrip("` ")
    given = line[found.end() :].rstrip("`. ")
    if lead and not given.endswith(")"):
        return text, []
    arguments = _plain_arguments(given[:-1], _parameters(schemas[name])) if given.endswith(")") else None
    fault = f"write {found[1]}({', '.join(_parameters(schemas[name]))}) and end your turn"
    call = Call(name, written=given, fault=fault) if arguments is None else Call(name, arguments)
    return f"{before}\n{lead}".strip(), [call]


def _plain_arguments(given: str, parameters: Json) -> Json | None:
    """Python's literals. A tool that takes one text gets it without quotes too."""
    literals = _literals(given, list(parameters))
    if [each.get("type") for each in parameters.values()] != ["string"]:
        return literals
    is_quoted = literals is not None and all(isinstance(value, str) for value in literals.values())
    (name,) = parameters
    return literals if is_quoted else {name: given.strip().removeprefix(f"{name}=")}


def _literals(given: str, names: list[str]) -> Json | None:
    if len(given) > _LONGEST_PLAIN_CALL:
        return None
    try:
        call = ast.parse(f"tool({given})", mode="eval").body
        if not isinstance(call, ast.Call) or not isinstance(call.func, ast.Name) or len(call.args) > len(names):
            return None
        nodes = dict(zip(names, call.args, strict=False)) | {str(each.arg): each.value for each in call.keywords}
        arguments = {name: ast.literal_eval(node) for name, node in nodes.items()}
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):  # the last two are the parser's limits
        return None
    return arguments if _is_json(arguments) else None
