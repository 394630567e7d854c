"""Files as people really save them."""

import json
from pathlib import Path
from typing import Any

from runtime.base.errors import Refusal
from runtime.base.limits import MEGABYTE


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


def parse_json(text: str, what: str) -> Any:
    try:
        return json.loads(text)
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
