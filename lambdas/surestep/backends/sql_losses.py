"""Refuses a change that would take data from outside its row, which no undo could bring back."""

from collections.abc import Sequence

import sqlalchemy as sa

from surestep.backends.changes import Row
from surestep.engine.contract import ContractError
from surestep.replies import Refused

# The tables, in any schema, whose rows may go or change with a row of this one.
_LINKED = {
    "postgresql": sa.text(
        "SELECT DISTINCT nspname, relname FROM pg_constraint"
        " JOIN pg_class c ON c.oid = conrelid JOIN pg_namespace n ON n.oid = relnamespace"
        " WHERE confrelid = to_regclass(:quoted) AND NOT relispartition"
        " AND (:deleting AND confdeltype IN ('c', 'n', 'd')"
        " OR NOT :deleting AND confupdtype IN ('n', 'd'))"
    ),
    "sqlite": sa.text(
        "SELECT DISTINCT NULL, t.name FROM sqlite_master t, pragma_foreign_key_list(t.name) link"
        ' WHERE link."table" = :name COLLATE NOCASE'
        " AND (:deleting AND link.on_delete IN ('CASCADE', 'SET NULL', 'SET DEFAULT')"
        " OR NOT :deleting AND link.on_update IN ('SET NULL', 'SET DEFAULT'))"
    ),
}
_MAY_HIDE_COLUMNS = {
    "postgresql": sa.text(
        "SELECT relkind = 'v' OR relkind = 'r'"
        " AND EXISTS (SELECT FROM pg_inherits WHERE inhparent = pg_class.oid)"
        " FROM pg_class WHERE oid = to_regclass(:quoted)"
    ),
    "sqlite": sa.text("SELECT type = 'view' FROM sqlite_master WHERE name = :name COLLATE NOCASE"),
}
_REPLACES = sa.text(
    "SELECT 1 FROM sqlite_master WHERE name = :name COLLATE NOCASE"
    " AND sql LIKE '%ON%CONFLICT%REPLACE%'"
)


def refuse_if_referred_to(
    connection: sa.Connection,
    table: sa.Table,
    where: Sequence[sa.ColumnElement[bool]],
    updated: Row | None,
) -> None:
    """`updated` is None for a delete."""
    given = {**_names(connection, table), "deleting": updated is None}
    own = {column.name.lower(): column for column in table.c}
    for schema, name in connection.execute(_LINKED[connection.dialect.name], given).all():
        for link in sa.inspect(connection).get_foreign_keys(name, schema):
            if link["referred_table"].lower() != table.name.lower():
                continue
            names = link["referred_columns"] or table.primary_key.columns.keys()
            referred = [table.c[one] if one in table.c else own[one.lower()] for one in names]
            if updated is not None and not any(column.name in updated for column in referred):
                continue
            theirs = sa.tuple_(*map(sa.column, link["constrained_columns"]))
            ours = sa.select(*referred).where(*where).correlate(None)
            child = sa.select(1).select_from(sa.table(name, schema=schema))
            if connection.scalar(child.where(theirs.in_(ours)).limit(1)):
                raise Refused(f"Rows of {name} refer to the row in {table.fullname}.")


def require_whole_rows(connection: sa.Connection, table: sa.Table) -> None:
    if connection.scalar(_MAY_HIDE_COLUMNS[connection.dialect.name], _names(connection, table)):
        raise ContractError(
            f"{table.fullname} is a view or is inherited from, so its rows may have other "
            "columns: delete from the table that holds the row."
        )


def replaces_rows(connection: sa.Connection, table: sa.Table) -> bool:
    """A SQLite table can be declared to delete whichever row is in a write's way."""
    is_sqlite = connection.dialect.name == "sqlite"
    return is_sqlite and bool(connection.scalar(_REPLACES, {"name": table.name}))


def _names(connection: sa.Connection, table: sa.Table) -> dict[str, str]:
    quoted = connection.dialect.identifier_preparer.format_table(table)
    return {"name": table.name, "quoted": quoted}
