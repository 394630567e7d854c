"""Makes the recordings in assets/recordings again, each by a real run on the CPU."""

import argparse
import io
import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

from rl.export.projects import project
from rl.problems.sets import keep_set
from rl.problems.tasks import TASKS, problems_of
from rl.requests import GrpoSettings, TrainSetRequest
from rl.training.runs import train_set
from runtime.base.config import SMALL_MODEL, load_config
from runtime.base.tasks import finish
from runtime.services import services
from runtime.startup import start
from ui.viewer.recordings import FOLDER, TRL_LOG, TRL_TASK


def asked(task: str, **fields: object) -> tuple[TrainSetRequest, GrpoSettings]:
    request = TASKS[task].schedule | {"set_id": keep_set(problems_of(task))} | fields
    return TrainSetRequest.model_validate(request), GrpoSettings(reward=TASKS[task].reward)


def record_task(task: str) -> None:
    run = finish(train_set(*asked(task))).log.run
    assert run is not None
    (FOLDER / f"{task}.json").write_text(run.model_dump_json(), encoding="utf-8")
    print(task, "held out:", ", ".join(f"{found.reward:.2f}" for found in run.evaluations), flush=True)


def record_trl() -> None:
    """Exports a task as a project, runs it as its README says, and keeps the log that TRL wrote."""
    archive = project(services.catalogue.model(None), *asked(TRL_TASK), "trl")
    with tempfile.TemporaryDirectory() as folder:
        zipfile.ZipFile(io.BytesIO(archive)).extractall(folder)
        subprocess.run([sys.executable, "train.py"], cwd=folder, check=True, stdout=subprocess.DEVNULL)
        shutil.make_archive(str(FOLDER / TRL_LOG), "zip", Path(folder) / "output", "completions")


def main() -> None:
    parser = argparse.ArgumentParser("make examples", description=__doc__)
    parser.add_argument("only", nargs="*", help=f"any of {', '.join(TASKS)} and {TRL_LOG}")
    start(load_config(models=[SMALL_MODEL]))
    FOLDER.mkdir(exist_ok=True)
    for name in parser.parse_args().only or [*TASKS, TRL_LOG]:
        if name == TRL_LOG:
            record_trl()
        else:
            record_task(name)


if __name__ == "__main__":
    main()
