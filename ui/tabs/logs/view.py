"""Draws the Logs tab."""

import os
from collections.abc import Iterator

from tokenglass.rl.logs.files import NO_LOG
from tokenglass.rl.tables import SUFFIXES
from tokenglass.service.services import services
from tokenglass.ui.framework import blocks, controls
from tokenglass.ui.framework.block_types import Button, Text, Upload
from tokenglass.ui.framework.blocks import Child, caption
from tokenglass.ui.tabs.logs.state import Columns, LogsState
from tokenglass.ui.tabs.results import guarded
from tokenglass.ui.viewer import tables, view

LOG_FILES = ",".join((*SUFFIXES, ".zip"))


def draw(state: LogsState) -> Iterator[Child]:
    limits = services.limits
    yield blocks.box(
        "inputs dropzone",
        Text("Drop its log here: files, a folder or a zip, as they are.", "lead"),
        blocks.row(
            Upload("Choose files", "upload", LOG_FILES, limits.log_mb, skip=NO_LOG.pattern),
            Upload("Choose a folder", "upload", LOG_FILES, limits.log_mb, skip=NO_LOG.pattern, folder=True),
            caption(
                "From TRL, verl, verifiers or ms-swift, or any table of prompts, replies and rewards. Up to "
                f"{limits.log_mb:,g} MB and {limits.log_rollouts:,} rollouts. No model is used. {_where_it_goes()}"
            ),
        ),
    )
    if state.table_id:
        yield blocks.card("Which column is which?", *guarded(lambda: _columns(state)), style="card more")
    else:
        yield from view.draw(state, findings_first=True)


def _where_it_goes() -> str:
    if not (space := os.getenv("SPACE_ID")):
        return ""
    hours = services.limits.store_seconds / 3600
    return (
        f"Your files are uploaded to the Space {space}, whose owner could read them. No other visitor can, unless you "
        f"share them. They are dropped after {hours:.3g} h without use. For a private run, use your own copy."
    )


def _columns(state: LogsState) -> Iterator[Child]:
    table = tables.kept_table(state.table_id)
    chosen = state.columns
    names = {None: "choose"} | tables.column_names(table)
    yield caption(f"{table.name} is in no format that is known here. It opens once its columns are chosen.")
    yield tables.first_rows(table)
    yield blocks.row(
        *(controls.select(state, f"columns.{ours}", names) for ours in Columns.model_fields),
        Button("Open", "run", style="primary", disabled=not (chosen.prompt and chosen.reply and chosen.reward)),
        Button("Cancel", assign={"table_id": None}, style="quiet"),
    )
