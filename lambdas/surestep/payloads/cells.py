"""Makes records of the rows that a database gives as lists of cells."""

from collections.abc import Callable
from typing import Any


def named(rows: list[Any], parent: dict[str, Any]) -> list[Any]:
    """An object for each row, with the names that stand beside the rows. Other lists are kept."""
    if "ResultSetMetadata" in parent and rows is parent.get("Rows"):
        return _of_athena(rows, parent["ResultSetMetadata"])
    if not rows or not all(isinstance(row, list) for row in rows):
        return rows
    if _all_cells(rows, lambda cell: cell.keys() == {"field", "value"}):  # Logs Insights.
        return [{str(cell["field"]): cell["value"] for cell in row} for row in rows]
    if _all_cells(rows, _is_typed):  # The Data APIs of RDS and Redshift.
        columns = parent.get("columnMetadata") or parent.get("ColumnMetadata")
        return _zipped(_labels(columns), [[_value(cell) for cell in row] for row in rows])
    return _zipped(parent.get("columns") or parent.get("headers"), rows)


def _of_athena(rows: list[Any], metadata: Any) -> list[Any]:
    cells = [row.get("Data") if isinstance(row, dict) else None for row in rows]
    if not isinstance(metadata, dict) or not _all_cells(cells, lambda _: True):
        return rows
    names = _labels(metadata.get("ColumnInfo"))
    values = [[_value(cell) for cell in row or []] for row in cells]
    # The first page of a SELECT starts with the names.
    return _zipped(names, values[1:] if values[:1] == [names] else values)


def _all_cells(rows: list[Any], fits: Callable[[dict[str, Any]], bool]) -> bool:
    return any(rows) and all(
        isinstance(row, list) and all(isinstance(cell, dict) and fits(cell) for cell in row)
        for row in rows
    )


def _is_typed(cell: dict[str, Any]) -> bool:
    return len(cell) == 1 and all(key.endswith("Value") or key == "isNull" for key in cell)


def _value(cell: dict[str, Any]) -> Any:
    return None if "isNull" in cell else next(iter(cell.values()), None)


def _labels(columns: Any) -> list[Any]:
    described = [c for c in columns if isinstance(c, dict)] if isinstance(columns, list) else []
    return [c.get("label") or c.get("name") or c.get("Name") for c in described]


def _zipped(names: Any, rows: list[Any]) -> list[Any]:
    """Two columns of one name would lose a cell, so such rows stay lists."""
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        return rows
    if not all(len(row) == len(set(names)) == len(names) for row in rows):
        return rows
    return [dict(zip(names, row, strict=True)) for row in rows]
