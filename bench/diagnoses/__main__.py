"""`python -m bench.diagnoses [SEED]`. Runs are kept in build/diagnoses/SEED, so judging them again trains nothing."""

import shutil
import sys
from pathlib import Path

import torch
import transformers

from bench.diagnoses.judging import kinds_named, mistakes, table
from bench.diagnoses.runs import HEALTHY, PLANTED
from bench.diagnoses.training import train

_FOLDER = Path("build/diagnoses")


def main(seed: int) -> None:
    torch.set_num_threads(1)  # the model is too small to gain from more
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    runs = HEALTHY + PLANTED
    named = {}
    for number, run in enumerate(runs):
        folder = _FOLDER / str(seed) / run.name
        if not (folder / "trainer_state.json").exists():
            print(f"Training {run.name} ({number + 1} of {len(runs)})", file=sys.stderr)
            shutil.rmtree(folder, ignore_errors=True)
            train(run, folder, 1000 * seed + number)
        named[run.name] = kinds_named(folder)
    print(*table(runs, named), "", *mistakes(runs, named), sep="\n")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 1)
