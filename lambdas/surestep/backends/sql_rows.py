"""Reads and changes one row of a table whose columns are learnt from the database."""

from collections.abc import Iterable
from typing import Any

import sqlalchemy as sa
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.compiler import SQLCompiler

from surestep.backends import changes
from surestep.backends.changes import Add, Change, Delete, Insert, Row, Update
from surestep.engine.contract import ContractError
from surestep.engine.effect_step import GONE
from surestep.replies import Refused

# The tables, in any schema, whose rows go or change when a row of this one is deleted.
_CASCADES_TO = {
    "postgresql": sa.text(
        "SELECT DISTINCT nspname, relname FROM pg_constraint"
        " JOIN pg_class c ON c.oid = conrelid JOIN pg_namespace n ON n.oid = relnamespace"
        " WHERE confrelid = to_regclass(:quoted) AND confdeltype IN ('c', 'n', 'd')"
        " AND NOT relispartition"
    ),
    "sqlite": sa.text(
        "SELECT DISTINCT NULL, t.name FROM sqlite_master t, pragma_foreign_key_list(t.name) link"
        ' WHERE link."table" = :name COLLATE NOCASE'
        " AND link.on_delete IN ('CASCADE', 'SET NULL', 'SET DEFAULT')"
    ),
}


class Rows:
    """One table, on one connection. Its name may be "schema.table"."""

    def __init__(self, connection: sa.Connection, name: str, known: dict[str, sa.Table]) -> None:
        self.connection, self.name = connection, name
        schema, _, own = name.rpartition(".")
        if name not in known or not self._is_current(known[name]):
            within = sa.MetaData(schema=schema or None)
            try:
                known[name] = sa.Table(own, within, autoload_with=connection, resolve_fks=False)
            except sa.exc.NoSuchTableError:
                raise ContractError(f"The database has no table {name}.") from None
        self.table = known[name]

    def get(self, key: Row, *, lock: bool = False) -> dict[str, Any] | None:
        query = self.table.select().where(*self._is(key)).limit(2)
        rows = self.connection.execute(query.with_for_update() if lock else query).mappings().all()
        if len(rows) > 1:
            raise ContractError(f"Several rows of {self.name} have that {', '.join(key)}.")
        return {str(name): value for name, value in rows[0].items()} if rows else None

    def apply(self, change: Change) -> Change:
        """Under the row's lock, so that nobody comes between the check and the change."""
        before = self.get(change.key, lock=True)
        changes.check(change, before)
        if isinstance(change, Delete):
            self._refuse_if_referred_to(change.key)
        result = self.connection.execute(self._statement(change))
        after = self.get(change.key)
        if result.rowcount == 0 or (after is None) != isinstance(change, Delete):
            raise Refused(f"A trigger or a policy on {self.name} stopped the change.", final=True)
        return changes.inverse(change, before, after)

    def _is_current(self, table: sa.Table) -> bool:
        """A deleted row would come back without a column that a migration has added since."""
        nothing = sa.select(sa.text("*")).select_from(table).where(sa.false())
        with self.connection.execute(nothing) as result:
            return list(result.keys()) == table.c.keys()

    def _statement(self, change: Change) -> sa.Executable:
        table, where = self.table, self._is(change.key)
        if isinstance(change, Insert):
            given = self._bound({**change.key, **change.values})
            stored = {column: value for column, value in given.items() if not column.computed}
            return _InsertAsGiven(table).values(stored)
        if isinstance(change, Add):
            moved = {column: column + n for column, n in self._bound(change.values).items()}
            return table.update().where(*where).values(moved)
        if isinstance(change, Update):
            return table.update().where(*where).values(self._bound(change.values))
        return table.delete().where(*where)

    def _refuse_if_referred_to(self, key: Row) -> None:
        """A delete that cascades takes rows that no undo could bring back."""
        dialect, inspector = self.connection.dialect, sa.inspect(self.connection)
        names = {
            "name": self.table.name,
            "quoted": dialect.identifier_preparer.format_table(self.table),
        }
        for schema, name in self.connection.execute(_CASCADES_TO[dialect.name], names).all():
            for link in inspector.get_foreign_keys(name, schema):
                if link["referred_table"].lower() != self.table.name.lower():
                    continue
                theirs = sa.tuple_(*map(sa.column, link["constrained_columns"]))
                referred = self._columns(
                    link["referred_columns"] or self.table.primary_key.columns.keys()
                )
                ours = sa.select(*referred).where(*self._is(key)).correlate(None)
                child = sa.select(1).select_from(sa.table(name, schema=schema))
                if self.connection.scalar(child.where(theirs.in_(ours)).limit(1)):
                    raise Refused(f"Rows of {name} refer to the row in {self.name}.", final=True)

    def _is(self, key: Row) -> list[sa.ColumnElement[bool]]:
        return [column == key[column.name] for column in self._columns(key)]

    def _bound(self, values: Row) -> dict[sa.Column[Any], Any]:
        """A JSON column would store None as the JSON value null."""
        pairs = zip(self._columns(values), values.values(), strict=True)
        return {column: sa.null() if v is None or v is GONE else v for column, v in pairs}

    def _columns(self, names: Iterable[str]) -> list[sa.Column[Any]]:
        if unknown := [name for name in names if name not in self.table.c]:
            raise ContractError(f"{self.name} has no column {unknown[0]}.")
        return [self.table.c[name] for name in names]


class _InsertAsGiven(sa.Insert):
    """A deleted row comes back under its own id, even one that is GENERATED ALWAYS."""

    inherit_cache = True


@compiles(_InsertAsGiven, "postgresql")
def _overriding(insert: _InsertAsGiven, compiler: SQLCompiler, **options: Any) -> str:
    text: str = compiler.visit_insert(insert, **options)  # type: ignore[no-untyped-call]
    return text.replace(") VALUES (", ") OVERRIDING SYSTEM VALUE VALUES (", 1)
