"""The Train tab's inputs: problems and settings."""

from collections.abc import Iterator, Sequence

from tokenglass.rl.algorithms import ALGORITHMS
from tokenglass.rl.conversations import Turn
from tokenglass.rl.presets import PRESETS, matching_preset
from tokenglass.rl.problems import material
from tokenglass.rl.problems.files import SUFFIXES
from tokenglass.rl.problems.sets import ProblemSet
from tokenglass.rl.problems.tasks import TASKS
from tokenglass.runtime.base.errors import Refusal
from tokenglass.service.services import services
from tokenglass.ui.framework import blocks, controls
from tokenglass.ui.framework.block_types import Button, Slot, Text, Upload
from tokenglass.ui.framework.blocks import Child, caption, counted
from tokenglass.ui.tabs import inputs
from tokenglass.ui.tabs.results import guarded, off_default
from tokenglass.ui.tabs.train import method, scoring
from tokenglass.ui.tabs.train.state import TrainState
from tokenglass.ui.viewer import tables

_SHOWN_PROBLEMS = 5
_ALWAYS_IN_THE_TITLE = ("algorithm", "steps", "prompts_per_step", "group_size", "max_new_tokens", "tools")
_NOT_OF_THE_OBJECTIVE = ("objective", "kl", "reward", "reward_rule", "answer", "step_size")


def own_problems(state: TrainState) -> Iterator[Child]:
    kind = state.source.kind
    limits = services.limits
    if kind == "lines":
        yield controls.textarea(state, "source.lines", rows=4, placeholder="What is 2 + 3? | 5")
    elif kind == "file":
        yield blocks.row(
            Upload("Choose a file", "upload_problems", ",".join(SUFFIXES), limits.set_file_mb),
            caption(
                f"JSON Lines, JSON, CSV, TSV, parquet, Excel or plain lines: up to {limits.problems:,} problems and "
                f"{limits.set_file_mb:g} MB."
            ),
        )
    else:
        yield blocks.row(
            controls.text(state, "source.dataset", placeholder="owner/name"),
            controls.text(state, "source.dataset_file", placeholder="data/train.jsonl", submit="fetch_problems"),
            Button("Fetch", "fetch_problems"),
        )
    if kind != "lines" and state.table_id:
        yield from guarded(lambda: _columns(state))
    yield Slot("problems")


def _columns(state: TrainState) -> Iterator[Child]:
    table = tables.kept_table(state.table_id)
    names = tables.column_names(table)
    yield None if state.source.prompt_field else tables.first_rows(table)
    yield blocks.row(
        Text(table.name, "badge"),
        controls.select(state, "source.prompt_field", {None: "choose"} | names),
        controls.select(state, "source.second_field", {None: "nothing"} | names),
        controls.select(state, "source.answer_field", {"": "none"} | names),
    )


def preview(state: TrainState) -> Iterator[Child]:
    if not {"task": True, "lines": state.source.lines.strip()}.get(state.source.kind, state.table_id):
        return
    problems = state.problems()
    afresh = _uses(*state.split(problems))
    going_on = _uses(*state.split(problems, state.adapter_in_use()))
    uses = {"Used for": afresh} if going_on == afresh else {"In “Train”": afresh, "In “Train on”": going_on}
    shown = problems.items[:_SHOWN_PROBLEMS]
    shared = _shared_letters([item.question for item in shown])
    is_taught = state.algorithm.needs == "demonstration"  # many sets have worked solutions, which crowd a phone
    replies = {
        "Demonstration": [_reply(item.demonstration) for item in shown if is_taught],
        "Chosen": [_reply(item.chosen) for item in shown],
        "Rejected": [_reply(item.rejected) for item in shown],
    }
    columns = {
        "Prompt": [_shortened(item.question, shared) for item in shown],
        "Answer": [" or ".join((item.answer, *item.other_answers))[:80] for item in shown],
        **{title: cells for title, cells in replies.items() if any(cells)},
        **{title: [use.get(at, "left out") for at in range(len(shown))] for title, use in uses.items()},
    }
    yield blocks.table("Problems", list(columns), zip(*columns.values(), strict=True))
    yield caption(" ".join([_about_the_split(state, problems), *problems.notes]))
    yield from _as_read(state, problems)
    yield method.lack(state, problems)
    yield from scoring.warnings(state, problems)


def _shared_letters(texts: list[str]) -> int:
    columns = zip(*texts, strict=False)
    return next((at for at, letters in enumerate(columns) if len(set(letters)) > 1), 0)


def _shortened(text: str, shared: int) -> str:
    """Keeps where it begins to differ from the other prompts, and its end, where choices stand."""
    if len(text) > 400 and shared > 60:
        text = f"… {text[shared - 30 :]}"
    return _both_ends(text, 200)


def _reply(turns: Sequence[Turn]) -> str:
    """Keeps its end, where the answer stands."""
    text = " → ".join(said for turn in turns for said in (turn.content, turn.calls) if said)
    return _both_ends(text, 80)


def _both_ends(text: str, letters: int) -> str:
    return text if len(text) <= 2 * letters else f"{text[:letters]} … {text[-letters:]}"


def _as_read(state: TrainState, problems: ProblemSet) -> Iterator[Child]:
    model = inputs.known_model(state.bar)
    if model is None:
        yield caption("Once the model is loaded, the first problem is shown here as it will read it.")
        return
    form = state.form if model.template else state.form.model_copy(update={"mode": "raw"})
    try:
        prompt = problems.problem(0, model, form).prompt
    except Refusal as refusal:
        yield blocks.warning(refusal.sentence)
        return
    yield caption(
        f"The first problem, as {blocks.short_name(model.id)} will read it ({counted(len(prompt), 'token')}):"
    )
    yield Text("".join(token.text for token in model.vocabulary.spell(prompt.encoded.ids)), "code")


def _uses(trained_on: list[int], held_out: list[int]) -> dict[int, str]:
    return dict.fromkeys(trained_on, "training") | dict.fromkeys(held_out, "held out")


def _about_the_split(state: TrainState, problems: ProblemSet) -> str:
    trained_on, held_out = state.split(problems)
    sentences = [
        f"{counted(len(problems.items), 'problem')}: {len(trained_on):,} to train on and {len(held_out):,} held out."
    ]
    if left_out := len(problems.items) - len(trained_on) - len(held_out):
        or_else = "" if state.algorithm.needs == "reward" else ", or the method cannot use"
        sentences.append(f"That leaves out {left_out:,} that the reward cannot score{or_else}.")
    if not trained_on and state.algorithm.needs == "reward":
        sentences += _other_methods(problems)
    if trained_on and not held_out:
        sentences.append("With none held out, the run cannot show whether it generalises.")
    adapter = state.adapter_in_use()
    if adapter and (unseen := state.split(problems, adapter)[1]) != held_out:
        sentences.append(
            f"“Train on” makes its own choice of {len(unseen):,} to hold out, among those that the adapter never "
            "trained on."
        )
    if len(problems.items) > _SHOWN_PROBLEMS:
        sentences.append(f"The table shows the first {_SHOWN_PROBLEMS}.")
    return " ".join(sentences)


def _other_methods(problems: ProblemSet) -> list[str]:
    if any(material.has(item, "pair") for item in problems.items):
        return ["DPO can learn from their pairs, with no reward."]
    if any(material.has(item, "demonstration") for item in problems.items):
        return ["SFT can learn from their demonstrations, with no reward."]
    return []


def _preset(state: TrainState) -> str | None:
    return matching_preset(state.form.algorithm, state.settings.model_dump())


def settings_title(state: TrainState) -> str:
    form = state.form
    settings = state.settings
    replies = f"{form.group_size} replies of up to {counted(form.max_new_tokens, 'token')} to each"
    usual = TASKS[state.source.task].schedule if state.source.kind == "task" else {}
    as_the_task = [name for name in ("evaluate_every", "samples") if getattr(form, name) == usual.get(name)]
    phrases = [
        ALGORITHMS[form.algorithm](settings).method,
        f"{counted(form.prompts_per_step, 'problem')} a step",
        *([replies] if state.algorithm.needs in ("reward", "prompt") else []),
        *([f"with {blocks.listed(form.tools)} to call"] if form.tools else []),
        *off_default(state, "form", (*_ALWAYS_IN_THE_TITLE, *as_the_task)),
    ]
    if state.has_own_settings:
        preset = PRESETS[form.algorithm].get(_preset(state) or "", {})
        implied = set(preset) if "objective" in preset else set()
        phrases += off_default(state, form.algorithm, {*implied, *_NOT_OF_THE_OBJECTIVE})
    return f"Training: {', '.join(phrases)}"


def system_prompt(state: TrainState) -> Iterator[Child]:
    """It follows typing, so it cannot stand in the fold's title."""
    if state.form.system and not state.open.get("settings"):
        yield caption(f"The system prompt is {blocks.excerpt(state.form.system)}.")


def settings(state: TrainState) -> Iterator[Child]:
    algorithm = state.form.algorithm
    model = inputs.known_model(state.bar)
    presets = (
        Button(
            name,
            assign={f"{algorithm}.{key}": value for key, value in preset.items()},
            style="chip",
            pressed=name == _preset(state),
        )
        for name, preset in PRESETS.get(algorithm, {}).items()
    )
    yield blocks.row(
        *presets,
        controls.check(state, f"{algorithm}.kl") if state.has_own_settings else None,
        controls.number(state, f"{algorithm}.beta") if state.has_own_settings else None,
    )
    numbers = ["prompts_per_step", "group_size", "max_new_tokens", "temperature", "learning_rate", "rank", "epochs"]
    numbers += ["seed", "held_out", "evaluate_every", "evaluated", "samples"]
    yield blocks.box(
        "grid",
        *(controls.number(state, f"form.{name}") for name in numbers),
        controls.select(
            state, "form.mode", {None: "As the problems say", "chat": "Chat", "raw": "Raw text"}, hint=None
        ),
        controls.text(state, "form.system"),
        controls.text(state, "form.assistant_prefix"),
        controls.check(state, "form.thinking") if model and model.can_think else None,
        *inputs.tool_controls(state, state.form.tools),
    )
