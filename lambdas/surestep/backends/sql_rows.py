"""Reads and changes one row of a table whose columns are learnt from the database."""

from collections.abc import Iterable
from typing import Any

import sqlalchemy as sa
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.compiler import SQLCompiler

from surestep.backends import changes, sql_losses
from surestep.backends.changes import Add, Change, Delete, Insert, Restore, Row, Update
from surestep.backends.sql_engine import is_refusal
from surestep.backends.sql_values import SqliteType, as_stored, untyped
from surestep.engine.contract import ContractError
from surestep.engine.effect_step import GONE
from surestep.replies import Refused


class Rows:
    """One table, on one connection. Its name may be "schema.table"."""

    def __init__(self, connection: sa.Connection, name: str, known: dict[str, sa.Table]) -> None:
        self.connection, self.name = connection, name
        schema, _, own = name.rpartition(".")
        if name not in known or not self._is_current(known[name]):
            within = sa.MetaData(schema=schema or None)
            try:
                table = sa.Table(own, within, autoload_with=connection, resolve_fks=False)
            except sa.exc.NoSuchTableError:
                raise ContractError(f"The database has no table {name}.") from None
            if connection.dialect.name == "sqlite":
                for column in table.c:
                    column.type = SqliteType(column.type)
            known[name] = table
        self.table = known[name]

    def get(self, key: Row, *, lock: bool = False) -> dict[str, Any] | None:
        query = self.table.select().where(*self._is(key)).limit(2)
        rows = self.connection.execute(query.with_for_update() if lock else query).mappings().all()
        if len(rows) > 1:
            raise ContractError(f"Several rows of {self.name} have that {', '.join(key)}.")
        return {str(name): value for name, value in rows[0].items()} if rows else None

    def apply(self, change: Change) -> Change:
        """Under the row's lock, so that nobody comes between the check and the change."""
        key, values = change.key, getattr(change, "values", {})
        before = self.get(key, lock=True)
        changes.check(change, before)
        self._require_writable({**key, **values} if isinstance(change, Insert) else values)
        if isinstance(change, Delete):
            sql_losses.require_whole_rows(self.connection, self.table)
        names = values if isinstance(change, Update | Add) else self.table.c.keys()
        were = self._stored(key, names)
        self._make(change, before)
        back: Change = Restore(change.table, key, were, self._stored(key, names))
        if isinstance(change, Add):
            back = changes.inverse(change, before, self.get(key))
        if were is not None:
            self._rehearse(back, were)
        return back

    def take_back(self, back: Change) -> None:
        """Raises Refused if somebody has written over the change, or it is not put back exactly."""
        now = self.get(back.key, lock=True)
        if not isinstance(back, Restore):
            changes.check(back, now)
            self._make(back, now)
            return
        key, were, left = back.key, back.were, back.left
        if left is None:
            changes.check(Insert(back.table, key), now)
        else:
            # To delete a row, a column that has been added since must be empty too.
            held = {**dict.fromkeys(self.table.c.keys() if were is None else ()), **left}
            changes.check(Delete(back.table, key, only_if=held), self._stored(key, held))
        if were is None:
            self._make(Delete(back.table, key), now)
            return
        values = {c: untyped(were[c.name]) for c in self._columns(were) if not c.computed}
        if left is None:
            self._execute(_InsertAsGiven(self.table).values(values), key)
        else:
            sql_losses.refuse_if_referred_to(self.connection, self.table, self._is(key), were)
            self._execute(self.table.update().where(*self._is(key)).values(values), key)
        self._require_as_it_was(key, were)

    def _rehearse(self, back: Change, were: Row) -> None:
        """Only the database knows whether its triggers and constraints let the old values back."""
        try:
            with self.connection.begin_nested() as rehearsal:
                self.take_back(back)
                self._require_as_it_was(back.key, were)
                rehearsal.rollback()
        except (Refused, sa.exc.SQLAlchemyError) as error:
            if not (isinstance(error, Refused) or is_refusal(error)):
                raise
            why = error if isinstance(error, Refused) else "The database refuses the old values."
            raise Refused(f"The change to {self.name} could not be undone. {why}") from None

    def _require_as_it_was(self, key: Row, were: Row) -> None:
        now = self._stored(key, were) or {}
        if wrong := [name for name in were if now.get(name) != were[name]]:
            raise Refused(f"{self.name} does not take back the same {', '.join(wrong)}.")

    def _require_writable(self, names: Iterable[str]) -> None:
        for column in self._columns(names):
            if column.computed or (column.identity and column.identity.always):
                raise ContractError(f"Only the database sets {column.name} in {self.name}.")

    def _stored(self, key: Row, names: Iterable[str]) -> Row | None:
        return as_stored(self.connection, sa.select(*self._columns(names)).where(*self._is(key)))

    def _is_current(self, table: sa.Table) -> bool:
        """A deleted row would come back without a column that a migration has added since."""
        nothing = sa.select(sa.text("*")).select_from(table).where(sa.false())
        with self.connection.execute(nothing) as result:
            return list(result.keys()) == table.c.keys()

    def _make(self, change: Change, row: Row | None) -> None:
        table, key, where = self.table, change.key, self._is(change.key)
        if isinstance(change, Insert):
            self._execute(table.insert().values(self._bound({**key, **change.values})), key)
        elif isinstance(change, Update | Add):
            after = changes.changed(change, row) or {}
            values = {name: after.get(name) for name in change.values}
            sql_losses.refuse_if_referred_to(self.connection, table, where, values)
            self._execute(table.update().where(*where).values(self._bound(values)), key)
        else:
            sql_losses.refuse_if_referred_to(self.connection, table, where, None)
            self._execute(table.delete().where(*where), key)

    def _execute(self, statement: sa.Insert | sa.Update | sa.Delete, key: Row) -> None:
        if not statement.is_delete and sql_losses.replaces_rows(self.connection, self.table):
            statement = statement.prefix_with("OR ABORT")
        count = self.connection.execute(statement).rowcount
        if count == 0 or (self.get(key) is None) != statement.is_delete:
            raise Refused(f"A trigger or a policy on {self.name} stopped the change.")

    def _is(self, key: Row) -> list[sa.ColumnElement[bool]]:
        """A model gives an id or a date as text, which PostgreSQL would compare only with text."""
        pairs = zip(self._columns(key), key.values(), strict=True)
        return [column == (untyped(v) if isinstance(v, str) else v) for column, v in pairs]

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
