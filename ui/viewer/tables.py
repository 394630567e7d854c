"""An uploaded table whose columns the visitor may have to choose."""

from tokenglass.rl.tables import Table
from tokenglass.runtime.base.errors import Refusal
from tokenglass.service.services import services
from tokenglass.ui.framework import blocks
from tokenglass.ui.framework.block_types import Block

MOST_COLUMNS = 200  # to choose from

_SHOWN_ROWS = 3
_SHOWN_COLUMNS = 12


def kept_table(table_id: str | None) -> Table:
    if table_id is None:
        raise Refusal("There is no file yet.")
    if (table := services.store.find(table_id, Table)) is None:
        raise Refusal("The file has expired. Open it again.")
    return table


def column_names(table: Table) -> dict[str, str]:
    return {name: name[:60] for name in table.frame.columns[:MOST_COLUMNS]}


def first_rows(table: Table) -> Block:
    head = Table(table.name, table.frame.iloc[:_SHOWN_ROWS, :_SHOWN_COLUMNS])
    columns = [[cell[:100] for cell in head.texts(name)] for name in head.frame.columns]
    return blocks.table("First rows", list(column_names(head).values()), zip(*columns, strict=True))
