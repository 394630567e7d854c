"""The metrics in what a trainer printed. Its lines are matched, and never evaluated."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import pairwise

import numpy as np

from tokenglass.rl.budget import Budget
from tokenglass.rl.logs.curves.history import STEPS, Column, History, Rows, of_columns
from tokenglass.rl.logs.metrics import known_among, parts_among
from tokenglass.runtime.base.tasks import Pace, Progress, Task

_COLOUR = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
_RAY = re.compile(r"\(\w{1,80} pid=\d+[^()]{0,80}\) ?")
_NUMBER = r"[-+]?(?:(?:\d++\.?\d*+|\.\d++)(?:[eE][-+]?\d++)?|(?i:nan|inf(?:inity)?))"
_WRAPPER = r"(?:np\.\w{1,10}\(|tensor\()?"
_VERL_STEP = re.compile(r"(?<![A-Za-z_/])step:(\d{1,10})(?= - )")
_VERL_PAIR = re.compile(rf" - ([^:]{{1,200}}+):{_WRAPPER}({_NUMBER})(?![A-Za-z])")
_DICT = re.compile(r"\{\s?['\"][^{}]*+\}")
_DICT_PAIR = re.compile(rf"""[{{,]\s*+['"]([^'"]{{1,200}}+)['"]: ?{_WRAPPER}['"]?({_NUMBER})(?:/\d+)?['"]?(?=[,)}}])""")
_HEADING = re.compile(r"\bStep (\d{1,10}): *$")  # SkyRL's, above a dict with a line for each metric
_PRIME_STEP = re.compile(r"\bStep (\d{1,10})(?= \| )")
_PRIME_PAIR = re.compile(rf"\| ([A-Z][A-Za-z. ]{{0,40}}?):? ({_NUMBER})(?![a-z]{{2}})")
_PRIME_NAMES = {
    "Reward": "reward/mean",
    "Val. Reward": "val_reward/mean",
    "Loss": "loss/mean",
    "Entropy": "entropy/mean",
    "Mismatch KL": "mismatch_kl/mean",
    "Grad. Norm": "optim/grad_norm",
    "LR": "optim/lr",
}
NOTEBOOK_HEADER = re.compile(r"\s*Step\s*\tTraining Loss")
_NOTEBOOK_NAMES = {"Step": "step", "Training Loss": "loss", "Validation Loss": "eval_loss"}
_BAR = re.compile(r"\| *(\d{1,10})/(\d{1,10}) \[")
_CUT_LINE = 4096  # characters, where a saved console may cut a line in the middle of a number
_MOST_BARS = 20  # of different lengths
_MOST_DICT_LINES = 500

_Pairs = tuple[tuple[str, ...], tuple[str, ...]]  # names, and their values


def read_console(name: str, lines: Iterable[str], budget: Budget) -> Task[History | None]:
    """The lines end as they were written, since a progress bar's end in a carriage return."""
    verl = Rows(budget)
    prime = Rows(budget)
    dicts = Rows(budget)
    bars = _Bars()
    notebook = Rows(budget)
    header: tuple[str, ...] = ()
    heading = None
    pace = Pace()
    for line in _whole(lines):
        if pace.due():
            yield Progress(f"Reading {name}")
        if "\t" in line and NOTEBOOK_HEADER.match(line):
            header = tuple(map(_notebook_name, line.strip().split("\t")))
            continue
        if header and (cells := line.strip().split("\t"))[0].strip().isdecimal() and 1 < len(cells) <= len(header):
            notebook.add(header[: len(cells)], cells)
            continue
        if "step:" in line and (step := _VERL_STEP.search(line)):
            names, values = _pairs(_VERL_PAIR, line[step.end() :])
            whole = len(names) - (len(line.rstrip("\r\n")) == _CUT_LINE)
            if whole > 0:
                verl.add(("step", *names[:whole]), (step[1], *values[:whole]))
            continue
        if "Step " in line and (step := _PRIME_STEP.search(line)):
            names, values = _pairs(_PRIME_PAIR, line[step.end() :])
            if _PRIME_NAMES.keys() & names:
                prime.add(("step", *(_PRIME_NAMES.get(key, key) for key in names)), (step[1], *values))
            continue
        at = 0
        for found in _DICT.finditer(line) if "{" in line else ():
            names, values = _pairs(_DICT_PAIR, found[0])
            if _are_metrics(names):
                bars.see(line[at : found.start()])
                bars.mark(_is_training(names))
                dicts.add(*((("step", *names), (heading, *values)) if heading else (names, values)))
                at = found.end()
        bars.see(line[at:])
        heading = step[1] if "Step " in line and (step := _HEADING.search(line.rstrip())) else None
    if verl.count:
        history = _without_rounded_rate(of_columns(name, verl.columns(), verl.count))
    elif prime.count:
        history = of_columns(name, prime.columns(), prime.count)
        history.trainer = "prime-rl"
    elif notebook.count:
        history = of_columns(name, notebook.columns(), notebook.count)
        history.trainer = "trl"
    elif dicts.count:
        history = _of_dicts(name, dicts, bars)
    else:
        return None
    history.is_rounded = True
    return history


def _whole(lines: Iterable[str]) -> Iterator[str]:
    """Without colours and Ray's prefixes, and with a dict that was printed over several lines as one."""
    begun: list[str] = []
    for written in lines:
        line = _COLOUR.sub("", written) if "\x1b" in written else written
        line = _RAY.sub("", line) if " pid=" in line else line
        if begun and (len(begun) > _MOST_DICT_LINES or not line.lstrip().startswith("'")):
            yield from begun
            begun = []
        if line.rstrip().endswith(",") and (begun or ("{'" in line and "}" not in line)):
            begun.append(line)
        else:
            yield "".join([*begun, line]) if begun else line
            begun = []
    yield from begun


def _notebook_name(title: str) -> str:
    """In a notebook the Trainer shows a table. An evaluation's names have capitals there, and Unsloth's have spaces."""
    name = title.strip().replace(" / ", "/")
    return _NOTEBOOK_NAMES.get(name, f"eval_{name.lower().replace(' ', '_')}" if name.istitle() else name)


def _pairs(pair: re.Pattern[str], text: str) -> _Pairs:
    pieces = pair.split(text)
    return tuple(pieces[1::3]), tuple(pieces[2::3])


@lru_cache(64)
def _are_metrics(names: tuple[str, ...]) -> bool:
    """A printed config has a learning rate too, and a reward function may print a score."""
    known = known_among(names).keys()
    if "train_runtime" in names or "eval_loss" in names or "loss" in known:
        return True
    is_placed = "epoch" in names or any(step in names for step in STEPS) or any("/" in name for name in names)
    return is_placed and bool(known - {"learning_rate"} or parts_among(names))


@lru_cache(64)
def _is_training(names: tuple[str, ...]) -> bool:
    return not any(name.startswith(("eval_", "train_runtime")) for name in names)


class _Bars:
    """The Trainer prints no step with its metrics, but its progress bar shows one."""

    def __init__(self) -> None:
        self.is_training: list[bool] = []  # for each dict
        self._shown: dict[int, int] = {}  # the latest count, by the bar's length
        self._before: list[dict[int, int]] = []
        self._was_wiped = False
        self._is_to_be_redrawn = False

    def see(self, text: str) -> None:
        if not text.strip():
            self._was_wiped |= text.startswith(" ") and text.endswith("\r")
            return
        self._was_wiped = False
        for count, total in _BAR.findall(text) if "|" in text else ():
            # tqdm skips updates, but is exact when it draws the bar again below a line that it wiped it for.
            if self._is_to_be_redrawn:
                self._before[-1] = self._before[-1] | {int(total): int(count)}
                self._is_to_be_redrawn = False
            kept = [(length, shown) for length, shown in self._shown.items() if length != int(total)]
            self._shown = dict([*kept[-_MOST_BARS:], (int(total), int(count))])

    def mark(self, is_training: bool) -> None:
        self.is_training.append(is_training)
        self._before.append(self._shown)
        self._is_to_be_redrawn = self._was_wiped
        self._was_wiped = False

    def steps(self) -> list[int] | None:
        """By the bar that has moved on at each line of training. Buffered output comes in bursts, and has none."""
        for total, _ in Counter(total for shown in self._before for total in shown).most_common(_MOST_BARS):
            steps = [shown.get(total, 0) for shown in self._before]
            training = [step for step, is_training in zip(steps, self.is_training, strict=True) if is_training]
            if len(training) > 1 and training[0] and all(earlier != later for earlier, later in pairwise(training)):
                return steps
        return None


def _of_dicts(name: str, dicts: Rows, bars: _Bars) -> History:
    columns = dicts.columns()
    if any(step in columns for step in STEPS):
        return of_columns(name, columns, dicts.count)
    shown = bars.steps()
    steps = np.array(shown or np.cumsum(bars.is_training), dtype=float)
    history = of_columns(name, columns | {"step": Column(np.arange(dicts.count), steps)}, dicts.count)
    if not shown:
        history.has_steps = False
        history.notes.append(
            f"{name} names no steps, so its lines are counted from 1. With logging_steps=10, line 3 is step 30."
        )
    return history


def _without_rounded_rate(history: History) -> History:
    """Older releases of verl print three decimals."""
    if "actor/lr" in history.metrics and len(history.metrics) > 1 and not history.metrics["actor/lr"].values.any():
        values = np.concatenate([metric.values for metric in history.metrics.values()])
        small = values[np.abs(values) < 1000]
        if np.allclose(small, small.round(3), rtol=0, atol=1e-9):
            del history.metrics["actor/lr"]
            history.notes.append(f"{history.name} has three decimals, too few to show the learning rate.")
    return history
