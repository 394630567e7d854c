"""Draws the Logs tab."""

import os
from collections.abc import Iterator
from functools import partial

from tokenglass.rl.logs import report
from tokenglass.rl.logs.files import NO_LOG
from tokenglass.rl.logs.record import Log
from tokenglass.service.services import services
from tokenglass.ui.framework import blocks, controls
from tokenglass.ui.framework.block_types import Block, Button, Text, Upload
from tokenglass.ui.framework.blocks import Child, caption, counted, fold
from tokenglass.ui.tabs import reward_editor
from tokenglass.ui.tabs.logs.state import Columns, LogsState
from tokenglass.ui.tabs.results import guarded
from tokenglass.ui.viewer import origins, tables, view
from tokenglass.ui.viewer.state import UNFILTERED

_NEEDED = ("prompt", "reply", "reward")


def draw(state: LogsState) -> Iterator[Child]:
    yield _opening(state)
    if state.table_id:
        yield blocks.card("Which column is which?", *guarded(lambda: _waiting_table(state)), style="card more")
    else:
        yield from view.draw(
            state,
            view.Extras(partial(_above, state), partial(_report, state), partial(_below, state)),
            findings_first=True,
        )


def _opening(state: LogsState) -> Block:
    limits = services.limits
    is_pasting = bool(state.open.get("paste"))
    pasting = [
        controls.textarea(
            state,
            "pasted",
            rows=4,
            placeholder="{'loss': 0.0, 'reward': 0.25, …} or step:1 - critic/score/mean:0.25 - …",
        ),
        blocks.row(Button("Read these lines", "paste", style="primary")),
    ]
    return blocks.box(
        "inputs dropzone",
        blocks.row(
            Text("Drop its log here, as it is.", "lead"),
            Upload("Choose files", "upload", "", limits.log_mb, skip=NO_LOG.pattern),
            Upload("Choose a folder", "upload", "", limits.log_mb, skip=NO_LOG.pattern, folder=True),
            Button("Paste console output", assign={"open.paste": not is_pasting}, pressed=is_pasting),
            caption(
                "trainer_state.json, TensorBoard events, a wandb export, console output, tables of replies, or an "
                f"archive of them. Up to {limits.log_mb:,g} MB and {limits.log_rollouts:,} rollouts. {_where_it_goes()}"
            ),
        ),
        *(pasting if is_pasting else []),
    )


def _above(state: LogsState, log: Log) -> Iterator[Child]:
    taken = [f"{ours} from “{log.columns[ours][:40]}”" for ours in Columns.model_fields if log.columns.get(ours)]
    if taken and origins.find(state.log_id, origins.Files):
        yield fold("columns", f"Columns: {', '.join(taken)}", state.open, lambda: [_other_columns(state, log)])
    if rescoring := origins.find(state.log_id, origins.Rescoring):
        lists = (
            Button(
                f"Show {counted(len(found), 'group')} {origins.AMONG[among]}",
                assign=UNFILTERED | {"view.among": among},
                style="quiet",
                reveals="groups",
            )
            for among, found in rescoring.groups.items()
            if len(found)
        )
        yield blocks.box("stack verdict", Text(rescoring.sentence, "lead"), blocks.row(*lists))


def _below(state: LogsState, log: Log) -> Iterator[Child]:
    if log.has_rollouts and log.has_texts:
        yield fold("rescore", "Score it with another reward", state.open, lambda: _rescoring(state))


def _report(state: LogsState, log: Log) -> Block:
    text = report.markdown(log, state.view.weights_for(log))
    return blocks.box(
        "row more",
        Button("Copy as Markdown", assign={"report": text}, command="copy", args={"field": "report"}),
        Button("Download the report", "report_file", style="quiet"),
    )


def _rescoring(state: LogsState) -> Iterator[Child]:
    yield from reward_editor.editor(state, "reward", "reward", state.reward)
    yield reward_editor.fault_of(state.reward)
    yield blocks.row(
        Button("Rescore", "rescore", style="primary", reveals="findings"),
        caption("This shows what the reward would have favoured, and not how a run with it would go."),
    )


def _other_columns(state: LogsState, log: Log) -> Block:
    names = {
        name: name[:60]
        for name in dict.fromkeys([*log.all_columns[: tables.MOST_COLUMNS], *log.columns.values()])
        if name
    }
    choices = (
        controls.select(
            state,
            f"columns.{ours}",
            names if ours in ("prompt", "reply") else {"": "none"} | names,
            fallback=log.columns.get(ours, ""),
            on_change="run",
        )
        for ours in Columns.model_fields
    )
    return blocks.box("grid", *choices)


def _where_it_goes() -> str:
    if not (space := os.getenv("SPACE_ID")):
        return ""
    hours = services.limits.store_seconds / 3600
    return (
        f"Your files are uploaded to the Space {space}, whose owner could read them. No other visitor can, unless you "
        f"share them. They are dropped after {hours:.3g} h without use. For a private run, use your own copy."
    )


def _waiting_table(state: LogsState) -> Iterator[Child]:
    table = tables.kept_table(state.table_id)
    chosen = state.columns
    names = {None: "choose"} | tables.column_names(table)
    yield caption(f"{table.name} is in no format that is known here. It opens once its columns are chosen.")
    yield tables.first_rows(table)
    yield blocks.row(
        *(controls.select(state, f"columns.{ours}", names) for ours in Columns.model_fields),
        Button("Open", "run", style="primary", disabled=not all(getattr(chosen, ours) for ours in _NEEDED)),
        Button("Cancel", assign={"table_id": None, "columns": Columns().model_dump()}, style="quiet"),
    )
