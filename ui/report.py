"""`tokenglass report`: a run's diagnosis in a terminal. It must load neither torch nor Gradio."""

import argparse
import json
import os
import sys
from collections.abc import Sequence
from pathlib import Path

from tokenglass.rl.logs.formats import NAMES
from tokenglass.rl.logs.opening import read_path
from tokenglass.rl.logs.report import markdown
from tokenglass.rl.logs.summary import summary
from tokenglass.runtime.base.config import put_in_force, read_config
from tokenglass.runtime.base.errors import Refusal
from tokenglass.runtime.base.tasks import finish


def main(arguments: Sequence[str]) -> None:
    parser = argparse.ArgumentParser("tokenglass report", description="Say how a training run is going, and why.")
    parser.add_argument("path", type=Path, help="a trainer's output folder, a log file, or an archive")
    parser.add_argument("--json", action="store_true", help="print what the /log endpoint returns")
    parser.add_argument(
        "--column",
        action="append",
        default=[],
        type=_column,
        metavar="NAME=COLUMN",
        help=f"the file's column for one of: {', '.join(NAMES)}",
    )
    parser.add_argument("--config", default=os.getenv("TOKENGLASS_CONFIG"), help="a TOML file, for its limits")
    options = parser.parse_args(arguments)
    try:
        if options.config:
            put_in_force(read_config(Path(options.config)))
        log = finish(read_path(options.path, dict(options.column)))
    except Refusal as refusal:
        hint = " Name one as in --column reply=COLUMN." if refusal.field == "fields" else ""
        sys.exit(refusal.sentence + hint)
    text = json.dumps(summary(None, log)) + "\n" if options.json else markdown(log)
    sys.stdout.buffer.write(text.encode(errors="replace"))  # a cluster's locale is often ASCII


def _column(text: str) -> tuple[str, str]:
    ours, equals, theirs = text.partition("=")
    if ours not in NAMES or not equals:
        raise argparse.ArgumentTypeError(f"write NAME=COLUMN, where NAME is one of: {', '.join(NAMES)}")
    return ours, theirs
