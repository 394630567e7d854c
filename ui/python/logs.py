"""`tokenglass.read_log`. Like the report, it loads neither torch nor Gradio, until its result is drawn."""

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
    log = with_progress_bar(read_path(path, fields))

    def draw() -> str:
        from tokenglass.ui.python import cards

        return cards.drawn(lambda: cards.of_log(log))

    return Result.drawn_by("read_log", summary(None, log), draw)
