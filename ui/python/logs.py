"""`tokenglass.read_log`. Like the report, it loads neither torch nor Gradio."""

from collections.abc import Mapping
from pathlib import Path

from tokenglass.rl.logs.formats import NAMES
from tokenglass.rl.logs.opening import read_path
from tokenglass.rl.logs.summary import summary
from tokenglass.runtime.base.errors import Refusal
from tokenglass.ui.python.progress import with_progress_bar
from tokenglass.ui.python.results import Result


def read(path: Path, fields: Mapping[str, str]) -> Result:
    if unknown := fields.keys() - NAMES.keys():
        raise Refusal(f"{min(unknown)!r} is none of {', '.join(NAMES)}.", field="fields")
    return Result(summary(None, with_progress_bar(read_path(path, fields))))
