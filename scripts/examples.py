"""Makes the recordings in assets/recordings again, each by a real run on the CPU."""

import argparse
import io
import shutil
import subprocess
import sys
import tempfile
import zipfile
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np

from scripts.circuits import CIRCUITS, record_circuit
from scripts.openings import OPENINGS, record_opening
from tokenglass.rl.algorithms import ALGORITHMS
from tokenglass.rl.export.projects import project
from tokenglass.rl.problems.lessons import LESSONS
from tokenglass.rl.problems.tasks import TASKS, problems_of
from tokenglass.rl.requests import TrainSetRequest, with_settings
from tokenglass.rl.rewards.parts import Part
from tokenglass.rl.settings import MethodSettings
from tokenglass.runtime.adapters import peft_files
from tokenglass.runtime.base.config import RECORDED_ADAPTER, RECORDED_FOLDER, SMALL_MODEL, load_config
from tokenglass.runtime.base.tasks import finish
from tokenglass.runtime.layers.reading import Reading
from tokenglass.runtime.requests import PolicyRequest, TraceRequest
from tokenglass.service import inspecting, lens, lenses
from tokenglass.service.lookup import get_adapter
from tokenglass.service.services import services
from tokenglass.service.startup import start
from tokenglass.service.stored import keep_set
from tokenglass.service.training import checkpoints
from tokenglass.service.training.runs import SetTraining, train_set
from tokenglass.ui.framework.portable import compact
from tokenglass.ui.framework.state import Bar
from tokenglass.ui.server.assets import examples
from tokenglass.ui.tabs.changes import actions
from tokenglass.ui.tabs.changes.state import RECORDINGS, ChangesForm, ChangesState, Given, recorded_bar
from tokenglass.ui.tabs.layers import recording
from tokenglass.ui.tabs.start import prediction
from tokenglass.ui.viewer.recordings import FOLDER, TRL_LOG, TRL_TASK

TUNING = "tuning"
LAYERS = "layers"
_BASE_MODEL = "HuggingFaceTB/SmolLM2-135M"
_GPT2 = "openai-community/gpt2"
_TUNING_PROBLEMS = 12


def asked(task: str, **fields: object) -> tuple[TrainSetRequest, MethodSettings]:
    given = TASKS[task].schedule | {"set_id": keep_set(problems_of(task)), "reward": TASKS[task].reward}
    if "algorithm" in fields:  # another method brings its own defaults
        given |= ALGORITHMS[str(fields["algorithm"])].defaults
    return with_settings(TrainSetRequest, given | fields)


@cache
def trained(name: str) -> SetTraining:
    if lesson := LESSONS.get(name):
        return finish(train_set(*asked(lesson.task, **lesson.fields)))
    fields: dict[str, object] = {"evaluate_every": 1} if name == "sums" else {}  # Start plays each step
    if earlier := TASKS[name].after:
        fields["adapter"] = trained(earlier).training.adapter_id
    return finish(train_set(*asked(name, **fields)))


def record_run(name: str) -> None:
    run = trained(name).log.run
    assert run is not None
    (FOLDER / f"{name}.json").write_text(run.model_dump_json(), encoding="utf-8")
    print(name, "held out:", ", ".join(f"{found.reward:.2f}" for found in run.evaluations), flush=True)
    if name == "sums":
        record_changes(trained(name))


def record_changes(result: SetTraining) -> None:
    """Keeps the adapter in half precision, and what the Changes tab finds in it as it is kept."""
    model = services.catalogue.model(None)
    adapter = result.training.adapter
    lora = {
        path: replace(factors, a=factors.a.astype(np.float16), b=factors.b.astype(np.float16))
        for path, factors in adapter.lora.items()
    }
    RECORDED_FOLDER.mkdir(exist_ok=True)
    for name, content in peft_files.write(lora, model, adapter.lineage).items():
        (RECORDED_FOLDER / name).write_bytes(content)
    model.spec.adapters[RECORDED_ADAPTER] = str(RECORDED_FOLDER)
    kept = replace(get_adapter(model, RECORDED_ADAPTER), training=adapter.training)
    earlier = PolicyRequest(adapter=result.training.adapter_id)
    checkpoints.CheckpointKeeper(kept, earlier).note(RECORDED_ADAPTER, kept)

    task = TASKS["sums"]
    bar = recorded_bar()
    assert bar is not None
    given = [Given.of(problems_of("sums").items[index]) for index in result.held_out]
    form = ChangesForm(
        source="given", given=given, given_as="held-out problem", mode="chat", max_new_tokens=task.max_new_tokens
    )
    state = ChangesState(bar=bar, form=form, reward=task.reward)
    finish(actions.run(state))
    RECORDINGS["sums"].write_text(state.findings().model_dump_json(), encoding="utf-8")


def record_tuning() -> None:
    """The small model against the one that it was tuned from."""
    given = list(map(Given.of, problems_of("capitals").items[:_TUNING_PROBLEMS]))
    form = ChangesForm(
        source="given", given=given, given_as="question", mode="chat", max_new_tokens=16, against_model=_BASE_MODEL
    )
    state = ChangesState(bar=Bar(model=SMALL_MODEL), form=form, reward=[Part(rule="contains")])
    finish(actions.run(state))
    RECORDINGS["tuning"].write_text(state.findings().model_dump_json(), encoding="utf-8")


def record_layers() -> None:
    """The opening text's trace, and what both lenses read after each of its tokens."""
    text = examples(LAYERS)[0]["text"]
    trace = finish(inspecting.trace(TraceRequest(text=text, mode="raw", backward=True))).record
    fitted = finish(lenses.fit(PolicyRequest()))
    outputs = trace.outputs
    assert outputs is not None

    def readings(lens_id: str | None) -> list[Reading]:
        return [compact(lens.reading(outputs, position, lens_id), 3) for position in range(len(trace.tokens))]

    kinds: list[str] = [layer.kind for layer in services.catalogue.model(None).anatomy.layers]
    found = recording.Recording(text, trace, kinds, fitted.record.fit, readings(fitted.id), readings(None))
    recording.PATH.write_bytes(recording.AS_JSON.dump_json(found))


def record_trl() -> None:
    """Exports a task as a project, runs it as its README says, and keeps the log that TRL wrote."""
    archive = project(services.catalogue.model(None), problems_of(TRL_TASK), *asked(TRL_TASK), "trl")
    with tempfile.TemporaryDirectory() as folder:
        zipfile.ZipFile(io.BytesIO(archive)).extractall(folder)
        subprocess.run([sys.executable, "train.py"], cwd=folder, check=True, stdout=subprocess.DEVNULL)
        shutil.make_archive(str(FOLDER / TRL_LOG), "zip", Path(folder) / "output", "completions")


def main() -> None:
    parser = argparse.ArgumentParser("make examples", description=__doc__)
    names = [*TASKS, *LESSONS, *OPENINGS, *CIRCUITS, prediction.NAME, LAYERS, TUNING, TRL_LOG]
    parser.add_argument("only", nargs="*", help=f"any of {', '.join(names)}")
    start(load_config(models=[SMALL_MODEL, _BASE_MODEL, _GPT2]))
    FOLDER.mkdir(exist_ok=True)
    for name in parser.parse_args().only or names:
        if name == TRL_LOG:
            record_trl()
        elif name in OPENINGS:
            record_opening(OPENINGS[name], SMALL_MODEL)
        elif name == prediction.NAME:
            prediction.PATH.write_text(finish(prediction.record()).model_dump_json(), encoding="utf-8")
        elif name == LAYERS:
            record_layers()
        elif name in CIRCUITS:
            record_circuit(CIRCUITS[name])
        elif name == TUNING:
            record_tuning()
        else:
            record_run(name)


if __name__ == "__main__":
    main()
