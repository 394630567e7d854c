"""Runs a task in its caller's thread, with a progress bar once it has taken a while."""

import time
from contextlib import ExitStack
from typing import TypeVar

from tokenglass.runtime.base.tasks import Task

T = TypeVar("T")

_QUIET_SECONDS = 1.0


def with_progress_bar(task: Task[T]) -> T:
    began = time.monotonic()
    bar = None
    with ExitStack() as stack:
        while True:
            try:
                progress = next(task)
            except StopIteration as end:
                return end.value
            if bar is None and time.monotonic() - began > _QUIET_SECONDS:
                from tqdm.auto import tqdm  # late: in a notebook without widgets, importing it warns

                layout = "{desc} {percentage:3.0f}%|{bar}| {elapsed}"
                bar = stack.enter_context(tqdm(total=1.0, leave=False, miniters=0, bar_format=layout))
            if bar is not None:
                bar.set_description_str(progress.message, refresh=False)
                bar.update(0 if progress.fraction is None else min(max(progress.fraction, 0), 1) - bar.n)
