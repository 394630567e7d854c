"""Checks that exported projects start. It needs a package index, and no GPU."""

import argparse
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import transformers

from scripts.exports import cases, with_trl, with_verl
from scripts.exports.commands import Failed

_CHECKS = {"verl": with_verl.check, "trl": with_trl.check}


def _report(lines: Iterator[str]) -> None:
    for line in lines:
        print(line, flush=True)


def main() -> None:
    parser = argparse.ArgumentParser("make exports", description=__doc__)
    parser.add_argument("only", nargs="*", help=f"any of {', '.join(_CHECKS)}")
    chosen = parser.parse_args().only or list(_CHECKS)
    if unknown := set(chosen) - set(_CHECKS):
        parser.error(f"there is no check of {', '.join(sorted(unknown))}")
    transformers.logging.disable_progress_bar()
    with tempfile.TemporaryDirectory() as scratch:
        cases.start_the_app(Path(scratch) / "models")
        try:
            with ThreadPoolExecutor() as pool:  # each mostly waits for its commands
                list(pool.map(_report, (_CHECKS[name](Path(scratch) / name) for name in chosen)))
        except Failed as failure:
            raise SystemExit(f"Failed: {failure}") from None


if __name__ == "__main__":
    main()
