"""A column's value in two forms: as Python's type for the user, and as stored for the undo."""

import json
from collections.abc import Callable
from contextlib import suppress
from datetime import date, datetime, time
from decimal import Decimal
from typing import Any
from uuid import UUID

import sqlalchemy as sa
from sqlalchemy.types import NullType, TypeEngine, UserDefinedType

# The text of a value is then the same for every role, and any role reads it back alike.
_ONE_SPELLING = sa.text(
    "SELECT set_config('TimeZone', 'UTC', true), set_config('DateStyle', 'ISO', true),"
    " set_config('IntervalStyle', 'iso_8601', true), set_config('bytea_output', 'hex', true)"
)
_READ_FROM_TEXT: dict[type, Callable[[str], Any]] = {
    sa.DateTime: datetime.fromisoformat,
    sa.Date: date.fromisoformat,
    sa.Time: time.fromisoformat,
    sa.JSON: json.loads,
}


def as_stored(connection: sa.Connection, query: sa.Select[Any]) -> dict[str, Any] | None:
    """The query's one row, with nothing lost: SQLite's own values, or PostgreSQL's own text."""
    columns = list(query.selected_columns)
    if connection.dialect.name == "sqlite":
        raw = [sa.type_coerce(column, NullType()) for column in columns]
        row = connection.execute(query.with_only_columns(*raw)).first()
    else:
        texts = [sa.case((sa.func.num_nulls(c) == 0, sa.func.concat(c))) for c in columns]
        with connection.begin_nested() as only_for_this_read:
            connection.execute(_ONE_SPELLING)
            row = connection.execute(query.with_only_columns(*texts)).first()
            only_for_this_read.rollback()
    return None if row is None else {str(c.name): v for c, v in zip(columns, row, strict=True)}


def untyped(value: Any) -> sa.ColumnElement[Any]:
    """Bound as it is, for the database to read as the column's type."""
    return sa.null() if value is None else sa.bindparam(None, value, type_=_Untyped())


class _Untyped(UserDefinedType[Any]):
    cache_ok = True


class SqliteType(UserDefinedType[Any]):
    """Any SQLite column can hold any value, so its declared type applies only where it fits."""

    cache_ok = True

    def __init__(self, declared: TypeEngine[Any]) -> None:
        self.declared = declared

    def bind_processor(self, dialect: sa.Dialect) -> Callable[[Any], Any]:
        declared = self.declared
        usual = declared.dialect_impl(dialect).bind_processor(dialect) or str

        def write(value: Any) -> Any:
            if isinstance(declared, sa.JSON | sa.Boolean):
                return usual(value)
            if isinstance(value, date | time):
                # SQLAlchemy's format has no place for a zone.
                fits = isinstance(declared, sa.DateTime | sa.Date | sa.Time)
                return usual(value) if fits and not getattr(value, "tzinfo", None) else str(value)
            if isinstance(value, Decimal) and not isinstance(declared, sa.String):
                return int(value) if value.as_tuple().exponent == 0 else float(value)
            return str(value) if isinstance(value, Decimal | UUID) else value

        return write

    def result_processor(self, dialect: sa.Dialect, coltype: object) -> Callable[[Any], Any]:
        declared = self.declared

        def read(value: Any) -> Any:
            if isinstance(declared, sa.Boolean) and value in (0, 1):
                return bool(value)
            if getattr(declared, "asdecimal", False) and isinstance(value, int | float):
                return Decimal(repr(value))
            for kind, parse in _READ_FROM_TEXT.items():
                if isinstance(declared, kind) and isinstance(value, str):
                    with suppress(ValueError):
                        return parse(value)
            return value

        return read
