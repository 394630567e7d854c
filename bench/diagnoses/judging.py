"""Reads each run as a visitor's upload is read, and counts what the diagnosis names."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from bench.diagnoses.runs import Run
from tokenglass.rl.logs.files import Found
from tokenglass.rl.logs.findings import examination
from tokenglass.rl.logs.reading import read_files
from tokenglass.rl.logs.record import Log
from tokenglass.runtime.base.tasks import finish

WAYS = ("with replies", "curves alone")
_LEAST_NAMED = 0.9
_MOST_BLAMED = 1 / 20

Named = Mapping[str, Mapping[str, set[str]]]  # the kinds, by a run's name and the way it was read


def read(folder: Path, way: str) -> Log:
    paths = [folder / "trainer_state.json"]
    if way == WAYS[0]:
        paths += sorted(folder.glob("completions/*.parquet"))
    return finish(read_files([Found(path.relative_to(folder).as_posix(), path) for path in paths], {}))


def kinds_named(folder: Path) -> dict[str, set[str]]:
    """A consequence that its cause's finding states is named too."""
    return {way: set(examination(read(folder, way), None).found) for way in WAYS}


def is_right(run: Run, kinds: set[str]) -> bool:
    return run.kind in kinds if run.kind else not kinds


def table(runs: Sequence[Run], named: Named) -> Iterator[str]:
    def right(among: Sequence[Run], way: str) -> int:
        return sum(is_right(run, named[run.name][way]) for run in among)

    def row(title: str, among: Sequence[Run], least: float | None = None) -> str:
        cells = [f"{right(among, way)} of {len(among)}" for way in WAYS]
        if least is not None:
            met = [right(among, way) >= least * len(among) - 1e-9 for way in WAYS]
            cells = [f"{cell}: {'met' if is_met else '**missed**'}" for cell, is_met in zip(cells, met, strict=True)]
        return f"| {title} | {' | '.join(cells)} |"

    planted = [run for run in runs if run.kind]
    yield "| Planted | Named, with replies | Named, from curves alone |"
    yield "|---|---|---|"
    for kind in dict.fromkeys(run.kind for run in planted):
        its = [run for run in planted if run.kind == kind]
        yield row(f"`{kind}`: {'; '.join(run.how for run in its)}", its)
    yield row("All faults (target 90%)", planted, _LEAST_NAMED)
    yield row("Those that a curve could show", [run for run in planted if not run.needs_replies], _LEAST_NAMED)
    yield row("Healthy runs without any finding (target 95%)", [run for run in runs if not run.kind], 1 - _MOST_BLAMED)


def mistakes(runs: Sequence[Run], named: Named) -> Iterator[str]:
    for run in runs:
        for way, kinds in named[run.name].items():
            if not is_right(run, kinds):
                yield f"{run.name} ({run.how}), {way}: {', '.join(sorted(kinds)) or 'no finding'}"
