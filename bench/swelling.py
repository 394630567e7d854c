"""Small inputs that stand for much: the seconds and the memory that each takes until its answer or its refusal."""

import io
import json
import multiprocessing
import resource
import tempfile
import time
import zipfile
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import psutil
import pyarrow
import pyarrow.parquet
from gradio.utils import get_upload_folder

from bench.measure import Row, call
from tokenglass.runtime.base.errors import Refusal
from tokenglass.runtime.base.limits import GIGABYTE
from tokenglass.ui.framework import events
from tokenglass.ui.tabs import chat

_ROW = {"prompt": "Hi", "completion": "Hello.", "reward": 1, "step": 1}


def _repeated(size: int, rows: int) -> bytes:
    texts = pyarrow.DictionaryArray.from_arrays([0] * rows, ["a" * size])
    file = io.BytesIO()
    pyarrow.parquet.write_table(pyarrow.table({"prompt": texts}), file, compression="zstd", store_schema=False)
    return file.getvalue()


def _zipped(files: Mapping[str, bytes | str]) -> bytes:
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return file.getvalue()


def _lines(row: dict[str, Any]) -> str:
    return f"{json.dumps(row)}\n" * 8


def _conversation(reply: str) -> str:
    turns = [{"message": "Hi", "reply": f"{at}\n\n{reply}", "usage": "edited"} for at in range(32)]
    drawn = events.as_text(events.draw(chat.TAB, {"state": {"turns": turns}}))
    assert drawn.count("bubble assistant") == len(turns)
    return drawn


def _outcome(work: Callable[[], object]) -> str:
    try:
        work()
    except Refusal:
        return "refused"
    return "answered"


def _apart(work: Callable[[], object]) -> tuple[str, float, float]:
    """Its outcome, seconds and GB. In a fork, the peak is its own, and a parser that holds the GIL cannot hide it."""
    forking = multiprocessing.get_context("fork")
    reader, writer = forking.Pipe(duplex=False)

    def measure() -> None:
        before = psutil.Process().memory_info().rss
        began = time.perf_counter()
        outcome = _outcome(work)
        seconds = time.perf_counter() - began
        peak = 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        writer.send((outcome, seconds, (peak - before) / GIGABYTE))

    forking.Process(target=measure).start()
    writer.close()
    return reader.recv()


def _cases(folder: Path) -> Iterator[tuple[str, Callable[[], object]]]:
    def log(name: str, content: bytes) -> Callable[[], object]:
        (folder / name).write_bytes(content)
        return partial(call, "upload_log", files=[{"path": str(folder / name)}])

    def score(replies: list[str]) -> Callable[[], object]:
        return partial(call, "score", replies=replies, answer="2", reward=[{"rule": "contains"}] * 8)

    yield "Parquet with one text of 5 MB in 1,000 rows", log("a.parquet", _repeated(5_000_000, 1000))
    large = dict.fromkeys((f"{at}.parquet" for at in range(100)), _repeated(80_000, 1000))
    yield "A zip of 100 parquet files of 80 MB", log("large.zip", _zipped(large))
    wide = {f"{at}.jsonl": _lines(_ROW | {f"a{at}_{name}": 1 for name in range(100)}) for at in range(40)}
    yield "40 files with 100 column names each", log("wide.zip", _zipped(wide))
    yield "15 MB of `[{},{},…]`", log("a.json", b"[" + b"{}," * 5_000_000 + b"{}]")
    for count in (200, 2000):
        many = {f"{at}.jsonl": _lines(_ROW | {"step": at}) for at in range(count)}
        yield f"A log of {count:,} files", log("many.zip", _zipped(many))
    reference = f"[a]: https://a.b/{'c' * 15_000}\n\n{'[a] ' * 3700}"
    yield "32 replies that use a long Markdown reference 3,700 times", partial(_conversation, reference)
    table = "|a" * 250 + "|\n" + "|-" * 250 + "|\n" + "|a\n" * 250
    yield "32 replies with a table of 250 columns and 250 short rows", partial(_conversation, table)
    yield "`/score` with 8 parts on 256 equal replies of 50,000 numbers", score(["1 " * 50_000] * 256)
    different = [f"{at + 3} " + "1 " * 49_990 for at in range(256)]
    yield "… on 256 different ones, a job that can be stopped", score(different)


def run() -> Iterator[Row]:
    Path(get_upload_folder()).mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=get_upload_folder()) as folder:
        for what, work in _cases(Path(folder)):
            outcome, seconds, gigabytes = _apart(work)
            measured = f"{outcome} in {seconds:.2f} s, with {1000 * gigabytes:.0f} MB"
            if what.endswith("stopped"):
                yield Row(what, measured, "", "1 GB", gigabytes < 1)
            else:
                yield Row(what, measured, "", "2 s, 1 GB", seconds < 2 and gigabytes < 1)
