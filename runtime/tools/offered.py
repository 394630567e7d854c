"""The tools on offer, and one call of one. Whatever goes wrong is the call's result, for the model to read."""

import inspect
import typing
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import pydantic
import pydantic_core
from transformers.utils.chat_template_utils import DocstringParsingException, TypeHintParsingException, get_json_schema

from tokenglass.runtime.base.config import in_force
from tokenglass.runtime.base.errors import Refusal, summary
from tokenglass.runtime.base.functions import OwnersFunction, by_name
from tokenglass.runtime.base.schema import Json, parse, printable
from tokenglass.runtime.tools.calculator import calculator

CALCULATOR = OwnersFunction("tool", "calculator", calculator)
UNREADABLE = "(unreadable call)"

_ARGUMENTS = pydantic.ConfigDict(extra="forbid", coerce_numbers_to_str=True, arbitrary_types_allowed=True)


@dataclass(frozen=True)
class Call:
    name: str
    arguments: Json = field(default_factory=dict)
    written: str = ""  # of one that cannot be read, as is the next
    fault: str = ""

    def as_json(self) -> Json:
        arguments = self.written if self.fault else self.arguments
        return {"type": "function", "function": {"name": self.name, "arguments": arguments}}


def tools() -> dict[str, OwnersFunction]:
    return by_name([CALCULATOR, *in_force().loaded_tools.values()])


def schema_of(name: str) -> Json:
    """As chat templates take it."""
    offered = tools()
    if name not in offered:
        raise Refusal(f"this app has no tool {name[:60]!r}. It has: {', '.join(offered)}.", field="tools")
    try:
        schema = get_json_schema(offered[name].function)
    except (DocstringParsingException, TypeHintParsingException) as error:
        needs = "type hints, and a docstring that describes each parameter under Args:"
        raise Refusal(f"The tool {name} needs {needs} {summary(error)}") from None
    schema["function"]["name"] = name
    return schema


def result_of(call: Call, schemas: Mapping[str, Json]) -> str:
    if call.fault:
        return f"Error: {call.fault}"
    if call.name not in schemas:
        return f"Error: there is no tool {call.name[:60]}; use {' or '.join(schemas)}"
    tool = tools()[call.name]
    try:
        arguments = _checked(tool, call.arguments)
        if tool is CALCULATOR:  # which has limits of its own
            return calculator(**arguments)
        result = tool.call(in_force().limits.function_seconds, arguments)
    except Refusal as refusal:
        return f"Error: {refusal.message.rstrip('.')}"
    if isinstance(result, dict | list):
        try:
            return pydantic_core.to_json(result, fallback=str).decode()
        except ValueError as error:
            return f"Error: the result is not JSON: {summary(error)}"
    return str(result)


def cut(result: str) -> str:
    text = printable(result.strip())
    most = in_force().limits.tool_result_chars
    return text if len(text) <= most else f"{text[:most]}… (cut at {most} characters)"


def _checked(tool: OwnersFunction, arguments: Json) -> dict[str, Any]:
    """By the function's type hints. Aliases keep a parameter's name from clashing with one of pydantic's."""
    hints = typing.get_type_hints(tool.function)
    parameters = {f"p{at}": each for at, each in enumerate(inspect.signature(tool.function).parameters.values())}
    fields: dict[str, Any] = {
        key: (hints[each.name], pydantic.Field(... if each.default is each.empty else each.default, alias=each.name))
        for key, each in parameters.items()
    }
    checked = parse(pydantic.create_model("Arguments", __config__=_ARGUMENTS, **fields), arguments, strict=False)
    return {parameters[key].name: getattr(checked, key) for key in checked.model_fields_set}
