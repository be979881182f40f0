"""Fenced writes to PostgreSQL and SQLite. It needs the `sql` extra."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

try:
    import sqlalchemy as sa
except ImportError as error:
    error.add_note("surestep.sql needs SQLAlchemy: install Surestep with its `sql` extra.")
    raise
from sqlalchemy.dialects import postgresql, sqlite

from surestep.backends.changes import Change, Row
from surestep.backends.fence import FencedBackend, FenceRow
from surestep.backends.sql_engine import DatabaseError, connected
from surestep.backends.sql_rows import Rows
from surestep.core.verdicts import Verdict
from surestep.engine.context import Context
from surestep.engine.contract import ContractError
from surestep.replies import Reply

__all__ = ["DatabaseError", "FencedDatabase"]

OwnSql = Callable[[sa.Connection], object]


class FencedDatabase(FencedBackend[sa.Connection]):
    """Writes to PostgreSQL or SQLite that land once or never, in tables that stay as they are.

    Each call opens a connection of its own, to the primary. In PostgreSQL a statement may take
    15 seconds, and a transaction may be idle for 10.

    Before a change to an existing row is committed, its undo is tried in a savepoint, so triggers
    run for that too. The write is refused if the old values could not be put back, or if a foreign
    key would delete or empty other rows. What a trigger changes besides is not undone.

    Any method raises DatabaseError if the database fails, and ContractError for a missing table,
    column or privilege. Neither quotes the URL or a value.

    Args:
        url: postgresql://... or sqlite:///FILE, or a function that gives one. A function is
            called for each connection, so it can read a secret that rotates.
        fence_table: The side table, which `create_fence_table` makes. It may be "schema.table".
            It holds old values of your rows, so guard it as you do those. Delete its rows by
            `changed_at` once their runs have closed and been resolved.
    """

    def __init__(
        self, url: str | sa.URL | Callable[[], str | sa.URL], fence_table: str = "surestep_fences"
    ) -> None:
        self._url = url
        self._tables: dict[str, sa.Table] = {}
        self._has_fences = False
        schema, _, name = fence_table.rpartition(".")
        self._fences = sa.Table(
            name,
            sa.MetaData(schema=schema or None),
            sa.Column("step_key", sa.Text, primary_key=True),
            sa.Column("attempt", sa.Integer, nullable=False),
            sa.Column("journal", sa.Text),
            sa.Column("changed_at", sa.DateTime(timezone=True), nullable=False),
        )

    def create_fence_table(self) -> None:
        """Make the side table, unless it is there. Call it once, as a user who may make tables."""
        with self._connected() as connection:
            self._fences.create(connection, checkfirst=True)
            connection.commit()

    def get(self, table: str, key: Row) -> dict[str, Any] | None:
        """The row that `key` picks out, or None. Raises ContractError if there are several."""
        with self.reading() as connection:
            return Rows(connection, table, self._tables).get(Change(table, key).key)

    @contextmanager
    def reading(self) -> Iterator[sa.Connection]:
        """A connection for your own queries. Nothing that it does is committed."""
        with self._connected() as connection:
            # A read checks this too, so that an effect is refused before it sends anything.
            self._require_fence_table(connection)
            with _kept_open(connection):
                yield connection

    def write(self, ctx: Context, *wanted: Change | OwnSql) -> Reply:
        """Make all of the step's changes or none, at most once. A step calls it once.

        It takes 1 to 99 changes, each to its own row. One may be a function, which is given the
        connection for SQL of your own and must not commit; its undo is `undo_with`.

        Raises Refused if a change cannot be made, a constraint is broken, a value has the wrong
        type, or another attempt or an undo has come first.
        """
        if sum(map(callable, wanted)) > 1:
            raise ContractError("A write takes at most one function: put all your SQL in it.")
        return super().write(ctx, *wanted)  # type: ignore[arg-type]

    def undo_with(self, ctx: Context, take_back: OwnSql) -> None:
        """As `undo`, for a write with SQL of your own. `take_back` runs once, and only if that
        write has landed. It should raise Refused if the rows no longer hold the step's work."""
        self._undo(ctx, take_back)

    def verdict(self, ctx: Context, *wanted: Change | OwnSql) -> Verdict:
        """A `Step`'s read-back: it made these changes and no other, and the rows show them.

        In place of the write's function, give one that returns a list of what is wrong.
        """
        return super().verdict(ctx, *wanted)  # type: ignore[arg-type]

    def _problems(self, change: Change | OwnSql, made: Sequence[Change | None]) -> list[str]:
        if isinstance(change, Change):
            return super()._problems(change, made)
        with self.reading() as connection:
            problems = change(connection)
        if not isinstance(problems, list):
            raise ContractError("The function given to verdict() must return a list of problems.")
        return problems

    def _read_fence(self, key: str) -> FenceRow:
        with self.reading() as connection:
            return FenceRow(*connection.execute(self._select_fence(key)).first() or ())

    def _transact(self, key: str, work: Callable[[FenceRow, sa.Connection], FenceRow]) -> None:
        fences, now = self._fences, sa.func.now()
        with self._connected() as connection:
            self._require_fence_table(connection)
            # A row that does not exist cannot be locked. This waits for any rival that is making
            # it, and in SQLite it takes the one write lock.
            insert = sqlite.insert if connection.dialect.name == "sqlite" else postgresql.insert
            first = insert(fences).values(step_key=key, attempt=0, changed_at=now)
            connection.execute(first.on_conflict_do_nothing())
            held = FenceRow(*connection.execute(self._select_fence(key).with_for_update()).one())
            with _kept_open(connection):
                fence = work(held, connection)
            if fence != held:
                own = fences.update().where(fences.c.step_key == key)
                connection.execute(own.values(**fence._asdict(), changed_at=now))
                connection.commit()

    def _apply(self, connection: sa.Connection, change: Change | OwnSql) -> Change | None:
        if isinstance(change, Change):
            return Rows(connection, change.table, self._tables).apply(change)
        if not callable(change):
            raise ContractError("A write takes Insert, Update, Delete, Add or a function.")
        if isinstance(change(connection), sa.Executable):
            raise ContractError("The function returned a statement: it must execute it.")
        return None

    def _take_back(self, connection: sa.Connection, back: Change | OwnSql) -> None:
        if isinstance(back, Change):
            Rows(connection, back.table, self._tables).take_back(back)
        else:
            self._apply(connection, back)

    def _select_fence(self, key: str) -> sa.Select[Any, Any]:
        columns = self._fences.c
        return sa.select(columns.attempt, columns.journal).where(columns.step_key == key)

    def _require_fence_table(self, connection: sa.Connection) -> None:
        name, schema = self._fences.name, self._fences.schema
        if not (self._has_fences or sa.inspect(connection).has_table(name, schema)):
            raise ContractError(
                f"The database has no table {self._fences.fullname}. Make it once with "
                "create_fence_table(), as a user who may make tables."
            )
        self._has_fences = True

    def _connected(self) -> Any:
        return connected(self._url() if callable(self._url) else self._url)


@contextmanager
def _kept_open(connection: sa.Connection) -> Iterator[None]:
    """Refuse a commit in the user's own SQL, which would store the work without its fence."""

    def refuse(_: sa.Connection) -> None:
        connection.invalidate()
        raise ContractError("Do not commit: the fence and the write are committed together.")

    sa.event.listen(connection, "commit", refuse)
    yield
    sa.event.remove(connection, "commit", refuse)
