"""Filters, sorts, counts, groups, totals and pages records in one pass and in bounded memory."""

import heapq
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, count, islice
from operator import itemgetter
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from surestep.payloads.currencies import Currencies
from surestep.payloads.fields import each_of, getter, having
from surestep.payloads.filters import Filter, passing
from surestep.payloads.groups import Keys, Total, tally
from surestep.payloads.scale import Scale
from surestep.payloads.values import Kind, shown

MAX_SORTED = 10_000
_PREVIEW = 200
TOTALS = ("sum", "min", "max", "mean")

_Name = Annotated[str, Field(max_length=1000)]


class Answer(BaseModel):
    """What a query found."""

    matched: int
    """The records that pass every filter, on all pages."""

    groups: int | None = Field(default=None, exclude_if=lambda groups: groups is None)
    rows: list[Any]
    """Records; or `count` and the totals, in one row or in a row for each group's `key`."""

    more: bool
    notes: list[str] = Field(default=[], exclude_if=lambda notes: not notes)
    """What a reader must know to report the answer truly, such as how many had no value."""


class Query(BaseModel):
    """A question whose JSON can be stored, and asked again of the same records with `run`.

    `where` filters. `sum`, `min`, `max` and `mean` each name a field, and cover every match or,
    with `group_by`, each of up to 100,000 groups. They leave blanks out. Groups come largest first,
    unless `sort_by` is "key", "count" or a total's name. Blanks sort last.

    Values are compared by how they are written: "$3,000.10" as an exact number with a unit, and
    ISO 8601 as an instant. A field with two kinds, units or currencies is refused, as is a name
    that no record has. Dots reach into nested data, as in `slices.0.origin`.
    """

    model_config = ConfigDict(frozen=True, extra="forbid")

    each: _Name | None = None
    """A list inside the records. Each of its items counts as a record."""

    where: list[Filter] = Field(default=[], max_length=20)
    sort_by: _Name | None = None
    descending: bool = False
    group_by: _Name | None = None
    group_prefix: int | None = Field(default=None, ge=1)
    """Group by this many characters: 16 of an ISO timestamp are its minute."""

    sum: _Name | None = None
    min: _Name | None = None
    max: _Name | None = None
    mean: _Name | None = None
    decimal_mark: Literal[".", ","] | None = None
    """Settles a number such as 1,234, which is refused without it."""

    fields: list[_Name] = Field(default=[], max_length=50)
    offset: int = Field(default=0, ge=0, le=2**40)
    limit: int = Field(default=10, ge=0, le=1000)
    """The rows of one page. With 0, the answer is only the count."""

    @model_validator(mode="before")
    @classmethod
    def _without_fillers(cls, given: Any) -> Any:
        """Some models fill in every optional argument, with 0, "" or an empty filter."""
        if not isinstance(given, dict):
            return given
        kept = {}
        for name, value in given.items():
            if isinstance(value, list):
                value = [item for item in value if not _is_filler(item)]
            if value or name not in cls.model_fields or (name == "limit" and value == 0):
                kept[name] = value
        return kept

    @model_validator(mode="after")
    def _answerable(self) -> Self:
        if self.group_prefix and not self.group_by:
            raise ValueError("group_prefix needs group_by")
        if self.group_by and self._group_order() is None:
            orders = ", ".join(["key", "count", *self._totals()])
            raise ValueError(f"groups can be sorted only by {orders}")
        if not self.group_by and (self.sum or self.mean) and (self.sort_by or self.offset):
            raise ValueError("sum and mean cover every match, so leave out sort_by and offset")
        if self.sort_by and not self.group_by and self.offset > MAX_SORTED:
            raise ValueError(f"a sorted offset is at most {MAX_SORTED}; filter on the field")
        return self

    def run(self, records: Iterable[Any]) -> Answer:
        """Raises BadQuery, saying what to change, where the answer would not be exact."""
        names = [test.field for test in self.where] + list(self._totals().values())
        names += [self.group_by] if self.group_by else [self.sort_by or "", *self.fields]
        if self.each:
            records = each_of(records, self.each)
        notes: list[str] = []
        records = having(records, filter(None, names))
        matching = passing(records, self.where, self.decimal_mark, notes)
        if self.group_by or self._totals():
            return self._groups(matching, notes)
        return self._page(matching, notes)

    def _totals(self) -> dict[str, str]:
        return {name: field for name in TOTALS if (field := getattr(self, name))}

    def _group_order(self) -> str | None:
        totals = self._totals()
        if self.sort_by in (None, "count", "key", *totals):
            return self.sort_by or "count"
        if self.sort_by == self.group_by:
            return "key"
        of_the_field = [name for name, field in totals.items() if field == self.sort_by]
        return of_the_field[0] if len(of_the_field) == 1 else None

    def _page(self, matching: Iterator[Any], notes: list[str]) -> Answer:
        counter, end = count(), self.offset + self.limit
        records = map(itemgetter(0), zip(matching, counter, strict=False))
        if self.sort_by:
            get, scale = getter(self.sort_by), Scale(self.sort_by, self.decimal_mark)
            records = map(Currencies(self.sort_by).check, records)
            start = list(islice(records, _PREVIEW))
            scale.preview(map(get, start))
            rows = _first(end, chain(start, records), get, scale.key, self.descending)
            rows = rows[self.offset :]
            notes += _alphabetical(scale)
        else:
            rows = list(islice(records, self.offset, end))
        deque(records, maxlen=0)
        if self.fields:
            getters = {name: getter(name) for name in self.fields}
            rows = [{name: get(row) for name, get in getters.items()} for row in rows]
        matched = next(counter)
        return Answer(matched=matched, rows=rows, more=end < matched, notes=notes)

    def _groups(self, matching: Iterator[Any], notes: list[str]) -> Answer:
        totals = {n: Total(n, field, self.decimal_mark) for n, field in self._totals().items()}
        keys = Keys(self.group_by, self.group_prefix) if self.group_by else None
        counts = tally(matching, keys, list(totals.values()), notes)

        def row(group: str | None) -> dict[str, Any]:
            cells = [cell for total in totals.values() for cell in total.cells(group).items()]
            return {"count": counts[group], **dict(cells)}

        if keys is None:
            return Answer(matched=counts[None], rows=[row(None)], more=False, notes=notes)
        by, end = self._group_order(), self.offset + self.limit
        for name, total in totals.items():
            notes += total.check_groups(keys.field, ranked=name == by)
        scale = Scale(self.group_by or "", self.decimal_mark)
        order: Callable[[Any], Any] = counts.get
        if by in totals:
            order = totals[by].key
        elif by == "key":
            scale.preview(islice(counts, _PREVIEW))
            # The start of an ISO time is no time, but on one clock it sorts as one.
            order = _itself if keys.zone else scale.key
        page = _first(end, counts, _itself, order, self.descending or not self.sort_by)
        return Answer(
            matched=sum(counts.values()),
            groups=len(counts),
            rows=[{"key": group} | row(group) for group in page[self.offset :]],
            more=end < len(counts),
            notes=notes + _alphabetical(scale),
        )


def _is_filler(item: Any) -> bool:
    if isinstance(item, dict):
        return not any(value for name, value in item.items() if name != "op")
    return not item


def _itself(value: Any) -> Any:
    return value


def _first(
    how_many: int,
    items: Iterable[Any],
    get: Callable[[Any], Any],
    order: Callable[[Any], Any],
    descending: bool,
) -> list[Any]:
    """Those with no value come last, whichever the direction. Ties keep their order."""
    last = (-1 if descending else 1, 0)

    def key(item: Any) -> tuple[int, Any]:
        found = order(get(item))
        return last if found is None else (0, found)

    return (heapq.nlargest if descending else heapq.nsmallest)(how_many, items, key=key)


def _alphabetical(scale: Scale) -> list[str]:
    note = f"{shown(scale.field)} is text, so the order is alphabetical."
    return [note] if scale.kind is Kind.TEXT else []
