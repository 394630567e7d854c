"""Files as people really save them."""

import json
import re
from pathlib import Path
from typing import Any

import pydantic_core

from tokenglass.runtime.base.errors import Refusal
from tokenglass.runtime.base.limits import MEGABYTE

# Parsed, a bracket or a comma of JSON takes about so many bytes.
_CONTAINER_BYTES = 72
_VALUE_BYTES = 32
_MOST_PARSED_BYTES = 700 * MEGABYTE
_HIGH = r"\\u[dD][89abAB][0-9a-fA-F]{2}"
_LOW = r"\\u[dD][c-fC-F][0-9a-fA-F]{2}"
_HALF_A_PAIR = re.compile(rf"{_HIGH}(?!{_LOW})|{_LOW}(?<!{_HIGH}{_LOW})")


def check_size(size: int, limit_mb: float, what: str) -> None:
    if size > limit_mb * MEGABYTE:
        raise Refusal(f"The {what} is {size / MEGABYTE:,.1f} MB; the limit is {limit_mb:g} MB.")


def read_bytes(path: Path, limit_mb: float, what: str) -> bytes:
    check_size(path.stat().st_size, limit_mb, what)
    return path.read_bytes()


def decode_text(data: bytes) -> str:
    """UTF-8, UTF-16 or UTF-32, with or without a byte-order mark, and with any line ending."""
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        raise Refusal(f"The file is not UTF-8 or UTF-16 text (byte {error.start}). Save it as UTF-8.") from None
    return text.replace("\r\n", "\n").replace("\r", "\n")


def check_parsed_size(text: str, what: str) -> None:
    """Three bytes of `[{},{},…]` become eighty, so they are counted before they are parsed."""
    if len(text) * _CONTAINER_BYTES <= _MOST_PARSED_BYTES:
        return
    brackets = text.count("{") + text.count("[")
    commas = text.count(",")
    if brackets * _CONTAINER_BYTES + commas * _VALUE_BYTES > _MOST_PARSED_BYTES:
        raise Refusal(f"{what} has {brackets + commas:,} brackets and commas, too many to read in one piece.")


def _with_whole_characters(text: str) -> str:
    """JSON in which half an emoji, as a cut reply may end in, is a replacement character."""
    if not re.search(r"\\u[dD]", text):
        return text
    # With the escaped backslashes respelled, each one that is left begins an escape.
    return _HALF_A_PAIR.sub("\N{REPLACEMENT CHARACTER}", text.replace("\\\\", "\\u005c"))


def json_value(text: str) -> Any:
    """For the rows and cells of a table, which are many. It raises ValueError for what is not JSON."""
    check_parsed_size(text, "its JSON")
    try:
        return pydantic_core.from_json(text, cache_strings="keys")
    except ValueError:
        return pydantic_core.from_json(_with_whole_characters(text), cache_strings="keys")


def parse_json(text: str, what: str) -> Any:
    check_parsed_size(text, what)
    try:
        return json.loads(_with_whole_characters(text))
    except json.JSONDecodeError as error:
        raise Refusal(f"{what} is not valid JSON: {error.msg} at line {error.lineno}, column {error.colno}.") from None
    except (RecursionError, ValueError):
        raise Refusal(f"{what} is nested too deeply, or holds too long a number.") from None


def check_version(data: Any, newest: int, what: str) -> Any:
    """A file of one of our formats, with its version as a number. One from the future is refused by name."""
    version = str(data.get("version")).removesuffix(".0") if isinstance(data, dict) else ""
    if not (version.isdecimal() and len(version) < 10):
        return data
    if int(version) > newest:
        raise Refusal(f"{what} is of version {version}, from a newer Tokenglass; this one reads version {newest}.")
    return data | {"version": int(version)}
