"""Numbers in a saved state that another program has put in quotes, or given a decimal point."""

import re
from typing import Any, get_args

from rl.requests import GrpoSettings, PpoSettings, Row, TrainRequest
from runtime.requests import AdapterUse, AnalyzeRequest, ChatRequest
from runtime.schema import Schema
from ui.portable import objects
from ui.registry import TABS
from ui.tab import Form
from ui.tabs.chat.state import Turn

_NUMBER = re.compile(r"-?\d{1,20}(\.\d{1,30})?([eE][-+]?\d{1,2})?", re.ASCII)


def _holds_numbers(annotation: Any) -> bool:
    return annotation in (int, float) or any(map(_holds_numbers, get_args(annotation)))


# A state's forms are free dicts, so what is a number shows only in the requests that they become.
_SCHEMAS: tuple[type[Schema], ...] = (
    ChatRequest,
    AnalyzeRequest,
    TrainRequest,
    GrpoSettings,
    PpoSettings,
    Row,
    AdapterUse,
    Turn,
)
_FIELDS = {
    name
    for schema in (*_SCHEMAS, *(tab.state for tab in TABS.values()))
    for name, field in schema.model_fields.items()
    if _holds_numbers(field.annotation)
}


def restore_numbers(state: Form) -> None:
    for own in list(objects(state)):
        own.update({name: _plain(own[name]) for name in _FIELDS & own.keys()})


def _plain(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_plain, value))
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, str) and _NUMBER.fullmatch(value.strip()):
        value = float(value)
    return int(value) if isinstance(value, float) and value.is_integer() else value
