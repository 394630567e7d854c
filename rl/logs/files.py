"""Finds the logs among uploaded files, in archives, and in a folder."""

import gzip
import lzma
import posixpath
import re
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO, Any, NamedTuple

from tokenglass.rl.budget import Budget
from tokenglass.rl.tables import PICKLES, SUFFIXES
from tokenglass.runtime.base.errors import summary

_ENDINGS = "|".join(f"{suffix[1:]}|{suffix[1:].upper()}" for suffix in (*SUFFIXES, ".log", ".out", ".err"))
# What is no log by its name, and what trainers write beside their logs. The page uses it too, as JavaScript.
NO_LOG = re.compile(
    rf"^(?!.*(\.({_ENDINGS})(\.gz)?$|\.tfevents\.))"
    r"|(^|/)(\.[^./]|__MACOSX|checkpoint-[^/]*/(?!trainer_state\.json$)|global_step_\d+/(actor|critic))"
    r"|(config|tokenizer|metadata|vocab|tokens_map|added_tokens|index|wandb-summary)\.json$"
    r"|(^|/)((all|train)_results\.json|args\.json|(vocab|merges|requirements|latest_\w+)\.txt|debug(-\w+)?\.log)$"
)

_STATE = re.compile(r"(.*?)checkpoint-(\d{1,12})/trainer_state\.json")
_FAULTS = (zipfile.BadZipFile, tarfile.TarError, zlib.error, lzma.LZMAError, EOFError, RuntimeError, OSError)
_BLOCK_BYTES = 2**20
_TAR_MARK = slice(257, 262)
_MOST_MEMBERS = 100_000  # of a tar, with those that are no logs


class Found(NamedTuple):
    name: str
    path: Path


class _Packed(NamedTuple):
    name: str
    size: int  # as far as it is known before unpacking
    open: Callable[[], Any]


def is_likely_a_log(name: str) -> bool:
    return not NO_LOG.search(name)


def in_folder(folder: Path) -> list[Found]:
    """Links are not followed out of it."""
    named = (Found(path.relative_to(folder).as_posix(), path) for path in folder.rglob("*"))
    logs = [found for found in named if is_likely_a_log(found.name) and found.path.is_file()]
    inside = [found for found in logs if found.path.resolve().is_relative_to(folder.resolve())]
    older = _older_states(found.name for found in inside)
    return [found for found in inside if found.name not in older]


@contextmanager
def unpacked(files: Sequence[Found], budget: Budget, notes: list[str]) -> Iterator[list[Found]]:
    """The files with each archive's logs in its place. What its listing tells is checked before it is unpacked."""
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        plain = []
        members = []
        for_tars = replace(budget, names=set())
        for file in files:
            try:
                inside = _members(file, stack, for_tars, notes)
            except _FAULTS as error:
                notes.append(f"{file.name} is damaged: {summary(error)}.")
                continue
            if inside is None:
                plain.append(file)
            else:
                members += inside
        older = _older_states([*(file.name for file in plain), *(member.name for member in members)])
        plain = [file for file in plain if file.name not in older]
        members = [member for member in members if member.name not in older]
        budget.check_files(len(plain) + len(members))
        size = sum(file.path.stat().st_size for file in plain)
        budget.check(size=size + sum(member.size for member in members))
        for number, member in enumerate(members):
            name = member.name.removesuffix(".gz")
            path = folder / f"{number}{PurePosixPath(name).suffix[:20]}"  # never the archive's own path
            try:
                with member.open() as packed, path.open("wb") as copy:
                    source = gzip.GzipFile(fileobj=packed) if member.name.endswith(".gz") else packed
                    size += _copy(source, copy, budget, size)
            except _FAULTS as error:
                notes.append(f"{member.name} cannot be unpacked: {summary(error)}.")
                continue
            plain.append(Found(name, path))
        yield sorted(plain, key=_naturally)


def _members(file: Found, stack: ExitStack, budget: Budget, notes: list[str]) -> list[_Packed] | None:
    """None if it is no archive."""
    with file.path.open("rb") as opened:
        head = opened.read(512)
    is_gzip = head.startswith(b"\x1f\x8b")
    if is_gzip:
        with gzip.open(file.path) as inflated:
            head = inflated.read(512)
    if head[_TAR_MARK] == b"ustar":
        listed = _in_tar(gzip.open(file.path) if is_gzip else file.path.open("rb"), stack, budget)  # noqa: SIM115
    elif is_gzip:
        return [_Packed(file.name.removesuffix(".gz"), 0, partial(gzip.open, file.path))]
    elif head.startswith(b"PK") and file.name.lower().endswith(".zip"):
        archive = stack.enter_context(zipfile.ZipFile(file.path))
        listed = [_Packed(its.filename, its.file_size, partial(archive.open, its)) for its in archive.infolist()]
    else:
        return None
    named = (member._replace(name=posixpath.normpath(member.name.replace("\\", "/"))) for member in listed)
    logs = [member for member in named if is_likely_a_log(member.name)]
    if not logs:
        has_pickles = any(member.name.lower().endswith(PICKLES) for member in listed)
        notes.append(f"{file.name} holds no log{', and pickle files are never read' if has_pickles else ''}.")
    return logs


def _in_tar(source: Any, stack: ExitStack, budget: Budget) -> list[_Packed]:
    """A tar has no listing, so all of it is unpacked, and all of it counts."""
    copy = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
    with source:
        budget.spend(size=_copy(source, copy, budget))
    copy.seek(0)
    archive = stack.enter_context(tarfile.open(fileobj=copy, mode="r:"))  # noqa: SIM115
    listed = []
    for number, member in enumerate(archive):
        if number >= _MOST_MEMBERS:
            budget.check_files(number)
        if member.isfile():
            listed.append(_Packed(member.name, member.size, partial(archive.extractfile, member)))
    return listed


def _copy(source: Any, copy: IO[bytes], budget: Budget, spent: int = 0) -> int:
    """A .gz does not tell its size, so it is counted as it comes."""
    size = 0
    while block := source.read(_BLOCK_BYTES):
        size += len(block)
        budget.check(size=spent + size)
        copy.write(block)
    return size


def _older_states(names: Iterable[str]) -> set[str]:
    """Each checkpoint's state has the whole history up to it, so a run's latest is enough."""
    states = sorted((found for name in names if (found := _STATE.fullmatch(name))), key=lambda found: int(found[2]))
    latest = {found[1]: found[0] for found in states}
    return {found[0] for found in states} - set(latest.values())


def _naturally(file: Found) -> list[str]:
    """So that 2.jsonl comes before 10.jsonl."""
    return [piece.zfill(20) if piece.isdecimal() else piece for piece in re.split(r"(\d+)", file.name)]
