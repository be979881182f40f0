"""Connections to PostgreSQL and SQLite, and errors that quote no address, password or value."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

from sqlalchemy import URL, Connection, Engine, NullPool, create_engine, exc, make_url, text

from surestep.engine.contract import ContractError
from surestep.replies import Refused

logger = logging.getLogger(__name__)

CONNECT_SECONDS = 5
# A function that is frozen or cut off keeps its locks until the server ends its transaction.
IDLE_SECONDS = 10
# This is longer, so that a statement that waits for such a lock gets it.
STATEMENT_SECONDS = 15
_WAITS = {"connect_timeout": f"{CONNECT_SECONDS}", "tcp_user_timeout": f"{STATEMENT_SECONDS}000"}
_NO_PRIVILEGE = "42501"
# PostgreSQL's codes for a trigger's RAISE, and for two ways in which a value is of the wrong type.
_REFUSALS = {"P0001", "42804", "42846"}
_BEGIN = text(
    "SELECT pg_is_in_recovery(), set_config('extra_float_digits', '3', true),"
    f" set_config('statement_timeout', '{STATEMENT_SECONDS}s', true),"
    f" set_config('idle_in_transaction_session_timeout', '{IDLE_SECONDS}s', true)"
)


class DatabaseError(Exception):
    """The database failed or could not be reached. A write may have landed all the same."""


@contextmanager
def connected(url: str | URL) -> Iterator[Connection]:
    """A new connection in a transaction, which is rolled back unless the caller commits it."""
    engine, doing = _engine(url), "Connecting to the database"
    try:
        with engine.connect() as connection:
            doing = "A statement"
            with connection.begin() as transaction:
                if engine.name == "sqlite":
                    connection.exec_driver_sql("PRAGMA foreign_keys = ON")
                elif connection.scalar(_BEGIN):
                    raise ContractError("The database is a replica, which lags: use the primary.")
                yield connection
                if transaction.is_active:
                    transaction.rollback()
    except exc.SQLAlchemyError as error:
        # Not chained: a driver quotes the values at fault, whatever SQLAlchemy is told to hide.
        raise _without_values(error, doing) from None


def is_refusal(error: exc.SQLAlchemyError) -> bool:
    """True if the database or its driver rejected a statement's values, so nothing changed."""
    if not isinstance(error, exc.StatementError):
        return False
    if not isinstance(error, exc.DBAPIError):
        return not isinstance(error.orig, exc.SQLAlchemyError)
    code = getattr(error.orig, "sqlstate", None)
    was_not_sent = isinstance(error, exc.ProgrammingError) and bool(error.statement) and not code
    return (
        was_not_sent or code in _REFUSALS or isinstance(error, exc.IntegrityError | exc.DataError)
    )


def _without_values(error: exc.SQLAlchemyError, doing: str) -> Exception:
    cause = getattr(error, "orig", None) or error
    code = getattr(cause, "sqlstate", None) or getattr(cause, "sqlite_errorname", None)
    what = f"{type(cause).__name__} ({code})" if code else type(cause).__name__
    if is_refusal(error):
        return Refused(f"The database refused a value: {what}.")
    if code == _NO_PRIVILEGE:
        return ContractError("The database user lacks a privilege on a table: see docs/sql.md.")
    # Logged here, because Surestep's engine logs only the type of an effect's error.
    logger.error("%s raised %s", doing, what)
    return DatabaseError(f"{doing} raised {what}.")


@lru_cache(maxsize=8)
def _engine(given: str | URL) -> Engine:
    try:
        url = make_url(given)
    except (exc.ArgumentError, ValueError):
        raise ContractError("The database's URL cannot be read: is its password escaped?") from None
    options: dict[str, Any]
    if url.drivername in ("postgres", "postgresql", "postgresql+psycopg"):
        url = url.set(drivername="postgresql+psycopg", query={**_WAITS, **url.query})
        # Row locks keep the fence. A stricter default would only fail whoever waited for one.
        options = {"isolation_level": "READ COMMITTED"}
        # Behind a pooler, a prepared statement would stay on a connection that others then get.
        options["connect_args"] = {"prepare_threshold": None}
    elif url.drivername == "sqlite" and url.database not in (None, "", ":memory:"):
        options = {"connect_args": {"timeout": STATEMENT_SECONDS}}
    else:
        raise ContractError("The database's URL must be postgresql://... or sqlite:///FILE.")
    # No pool: a connection that a frozen function has kept may be dead, and hang when it is used.
    return create_engine(url, poolclass=NullPool, hide_parameters=True, **options)
