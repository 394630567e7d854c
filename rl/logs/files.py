"""Finds the tables among uploaded files, in zips, and in a folder."""

import re
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from tokenglass.rl.budget import Budget
from tokenglass.rl.tables import PICKLES, SUFFIXES
from tokenglass.runtime.base.errors import summary

# What trainers write beside their logs.
NO_LOG = re.compile(
    r"(^|/)(\.|__MACOSX|checkpoint-|global_step_\d+/(actor|critic))"
    r"|(config|tokenizer|trainer_state|metadata|vocab|merges|tokens_map|added_tokens|requirements|index)\.\w+$"
)


class Found(NamedTuple):
    name: str
    path: Path


def is_likely_a_log(name: str) -> bool:
    return name.lower().endswith(SUFFIXES) and not NO_LOG.search(name)


def in_folder(folder: Path) -> list[Found]:
    """Links are not followed out of it."""
    paths = (path for path in folder.rglob("*") if path.is_file() and path.resolve().is_relative_to(folder.resolve()))
    named = (Found(path.relative_to(folder).as_posix(), path) for path in paths)
    return [found for found in named if is_likely_a_log(found.name)]


@contextmanager
def unpacked(files: Sequence[Found], budget: Budget, notes: list[str]) -> Iterator[list[Found]]:
    """The files with each zip's logs in its place. The limits are checked before anything is unpacked."""
    with ExitStack() as stack:
        plain = []
        members = []
        for file in files:
            if not file.name.lower().endswith(".zip"):
                plain.append(file)
                continue
            try:
                archive = stack.enter_context(zipfile.ZipFile(file.path))
            except (zipfile.BadZipFile, OSError) as error:
                notes.append(f"{file.name} is damaged: {summary(error)}.")
                continue
            inside = [member for member in archive.infolist() if is_likely_a_log(member.filename)]
            members += [(archive, member) for member in inside]
            if not inside:
                has_pickles = any(name.lower().endswith(PICKLES) for name in archive.namelist())
                notes.append(f"{file.name} holds no table{', and pickle files are never read' if has_pickles else ''}.")
        budget.check_files(len(plain) + len(members))
        budget.check(
            size=sum(file.path.stat().st_size for file in plain) + sum(member.file_size for _, member in members)
        )
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        for number, (archive, member) in enumerate(members):
            path = folder / f"{number}{PurePosixPath(member.filename).suffix}"  # never the zip's own path
            try:
                with archive.open(member) as packed, path.open("wb") as copy:
                    shutil.copyfileobj(packed, copy)
            except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, OSError) as error:
                notes.append(f"{member.filename} cannot be unpacked: {summary(error)}.")
                continue
            plain.append(Found(member.filename, path))
        yield sorted(plain, key=_naturally)


def _naturally(file: Found) -> list[str]:
    """So that 2.jsonl comes before 10.jsonl."""
    return [piece.zfill(20) if piece.isdecimal() else piece for piece in re.split(r"(\d+)", file.name)]
