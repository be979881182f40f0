"""The four things that a write can do to a row, and the change that takes each one back.

Messages here name tables and fields and never a value, because they reach logs and receipts.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any

from surestep.engine import typed_json
from surestep.engine.contract import ContractError
from surestep.engine.effect_step import GONE
from surestep.engine.fingerprint import fingerprint
from surestep.replies import Refused

Row = Mapping[str, Any]


@dataclass(frozen=True, repr=False)
class Change:
    table: str
    key: Row
    """The fields that pick out one row, such as its primary key."""

    def __post_init__(self) -> None:
        name, values = type(self).__name__, getattr(self, "values", {})
        if not (isinstance(self.key, Mapping) and self.key):
            raise ContractError(f"{name} on {self.table} needs a key, such as {{'id': 7}}.")
        if isinstance(self, Update | Add) and not values:
            raise ContractError(f"{name} on {self.table} needs at least one field to change.")
        if shared := self.key.keys() & values.keys():
            raise ContractError(f"{name} on {self.table} cannot set {min(shared)}, its own key.")
        if isinstance(self, Add) and any(type(n) not in (int, Decimal) for n in values.values()):
            raise ContractError(f"Add on {self.table} takes amounts that are int or Decimal.")

    @property
    def place(self) -> str:
        """The same for two changes to one row."""
        return fingerprint([self.table, self.key])


@dataclass(frozen=True, repr=False)
class Insert(Change):
    """Make a row from `key` and `values`. Refused if there is one with that key."""

    values: Row = field(default_factory=dict)


@dataclass(frozen=True, repr=False)
class Update(Change):
    """Set fields; `GONE` clears one. Refused unless the row exists and holds `only_if`."""

    values: Row
    only_if: Row = field(default_factory=dict, kw_only=True)


@dataclass(frozen=True, repr=False)
class Delete(Change):
    """Remove a row. Refused unless it exists and holds `only_if`."""

    only_if: Row = field(default_factory=dict, kw_only=True)


@dataclass(frozen=True, repr=False)
class Add(Change):
    """Move counters by these amounts. Refused if one would fall below `at_least`."""

    values: Mapping[str, int | Decimal]
    at_least: int | Decimal | None = field(default=0, kw_only=True)


@dataclass(frozen=True, repr=False)
class _Uninsert(Delete):
    """`only_if` is the whole row, so a field that somebody has added stops it too."""


_KINDS: dict[str, type[Change]] = {
    "insert": Insert,
    "update": Update,
    "delete": Delete,
    "add": Add,
    "uninsert": _Uninsert,
}


def check(change: Change, row: Row | None) -> None:
    """Raise Refused unless the change can be made to the row as it is now."""
    if why := _objection(change, row):
        raise Refused(why, final=True)


def _objection(change: Change, row: Row | None) -> str:
    if isinstance(change, Insert):
        return "" if row is None else f"There is such a row in {change.table} already."
    if row is None:
        return f"There is no such row in {change.table}."
    if isinstance(change, Update | Delete):
        others = dict.fromkeys(row) if isinstance(change, _Uninsert) else {}
        if wrong := differing(row, {**others, **change.only_if}):
            return f"The row in {change.table} has another {', '.join(wrong)}."
    if isinstance(change, Add):
        for name, amount in change.values.items():
            if type(row.get(name)) not in (int, float, Decimal):
                return f"The row in {change.table} has no number in {name}."
            if amount < 0 and change.at_least is not None and row[name] + amount < change.at_least:
                return f"The row in {change.table} has too little left in {name}."
    return ""


def differing(row: Row, wanted: Row) -> list[str]:
    """The wanted fields that the row does not hold. A missing field is the same as None."""

    def digest(value: Any) -> str:
        return fingerprint(None if value is GONE else value, only_data=True)

    return [name for name, value in wanted.items() if digest(row.get(name)) != digest(value)]


def changed(change: Change, row: Row | None) -> Row | None:
    """What the change makes of a row that `check` has passed."""
    after = {**(row or change.key)}
    if isinstance(change, Add):
        return after | {name: after[name] + amount for name, amount in change.values.items()}
    if isinstance(change, Insert | Update):
        return {name: v for name, v in {**after, **change.values}.items() if v is not GONE}
    return None


def inverse(change: Change, before: Row | None, after: Row | None) -> Change:
    """The change that takes this one back, and is refused if somebody has written over it."""
    table, key = change.table, change.key
    if before is None:
        return _Uninsert(table, key, only_if=after or {})
    if after is None:
        return Insert(table, key, {name: v for name, v in before.items() if name not in key})
    if isinstance(change, Add):
        # Not the old value: others may have moved the counter since, and their moves must stay.
        back = {name: before[name] - after[name] for name in change.values}
        exact = {n: Decimal(repr(v)) if isinstance(v, float) else v for n, v in back.items()}
        return Add(table, key, exact, at_least=change.at_least)
    assert isinstance(change, Update)
    old = {name: before.get(name, GONE) for name in change.values}
    return Update(table, key, old, only_if={name: after.get(name) for name in old})


def dumps(changes: Sequence[Change | None]) -> str:
    """None stands for the user's own SQL."""
    names = {kind: name for name, kind in _KINDS.items()}
    try:
        return typed_json.dumps([one and [names[type(one)], vars(one)] for one in changes])
    except TypeError as error:
        raise ContractError(f"The row cannot be kept for the undo: {error}.") from None


def loads(text: str) -> list[Change | None]:
    return [one and _KINDS[one[0]](**one[1]) for one in typed_json.loads(text)]
