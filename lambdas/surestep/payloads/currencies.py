"""Refuses to add or compare amounts whose currencies, named in another field, differ."""

import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import takewhile
from typing import Any

from surestep.payloads.errors import BadQuery
from surestep.payloads.fields import getter
from surestep.payloads.values import MONEY, Kind, read, shown, text_of


def _any_of(words: str) -> frozenset[str]:
    return frozenset(form for word in words.split() for form in (word, f"{word}s"))


_CURRENCY = _any_of("currency currencycode currencyid curr cur ccy devise moneda valuta währung")
_CODE = _any_of("code iso id")
_CODES = _any_of("usd eur gbp jpy chf cad aud nzd inr cny krw brl mxn sek nok dkk pln sgd hkd zar")
_MONEY = _any_of(
    "amount balance budget cent charge cost credit debit deposit discount due earning fare fee "
    "gross income money net owed paid pay payment price profit rate refund rent revenue salary "
    "sale spend spent subtotal tax tip total value wage"
)
# A number beside a currency is taken for money unless its name has one of these words. Erring that
# way is safe: a refused query can be asked for each currency, but a wrong sum would be believed.
_NEVER_MONEY = _any_of(
    "count cnt num number quantity quantities qty id index position rank version status code "
    "percent percentage pct ratio at time timestamp ts epoch date"
)
# These may also say what an amount is for, as in `price_adult`.
_MEASURES = _NEVER_MONEY | _any_of(
    "n unit piece item line stock inventory seat passenger pax guest adult children people person "
    "traveller traveler user customer employee headcount room bed bedroom bag ticket order booking "
    "transaction stop leg segment layover attempt retry retries click view impression visit review "
    "vote point capacity priority level sequence seq page zip rating score star age created "
    "updated year quarter month week day night hour minute second sec ms duration latency delay "
    "size byte length width height depth weight kg gram lb distance km mile meter metre area "
    "sqft sqm lat latitude lon lng longitude temperature"
)
_WORD = re.compile(r"[A-Z]+(?![^\W\dA-Z_])|[A-Z]?[^\W\dA-Z_]+|\d+")
_MAX_DEPTH = 4


class Currencies:
    """Remembers the currency of one field's amounts in each group, for one query."""

    def __init__(self, field: str) -> None:
        self.field, self._get, self._words = field, getter(field), frozenset(_words(field))
        self._may_be_money = may_be_money(field)
        # Of a list, only the items that the field's name picks are looked into.
        self._indexes = [int(word) for word in self._words if word.isdecimal()]
        self._nested = {dict, list} if self._indexes else {dict}
        # The first currency seen, by the group and by the field that names it.
        self._first: dict[tuple[str | None, str], str] = {}

    def check(self, record: Any, group: str | None = None) -> Any:
        """Returns the record. Raises BadQuery if its group has an amount in another currency."""
        if not (self._may_be_money and isinstance(record, dict)):
            return record
        for name, currency in self._currencies_of(record):
            if self._first.get((group, name)) != currency and self._has_amount(record):
                first = self._first.setdefault((group, name), currency)
                if first != currency:
                    raise BadQuery(
                        f"The records differ in {shown(name)}, so {shown(self.field)} may be in "
                        f"both {shown(first)} and {shown(currency)}. Filter on {shown(name)} or, "
                        "for a total, group_by it."
                    )
        return record

    def check_groups(self, group_by: str, total: str, sorted_by_it: bool) -> list[str]:
        """A note if groups differ in currency. Raises BadQuery if they are sorted by this total."""
        seen = {(name, currency) for (_, name), currency in self._first.items()}
        names = {name for name, _ in seen}
        if len(seen) == len(names) or any(f"{group_by}.".startswith(f"{n}.") for n in names):
            return []  # They do not differ, or each group's key shows its currency.
        differ = f"The groups differ in {shown(min(names))}"
        if sorted_by_it:
            raise BadQuery(f"{differ}, so {total} cannot order them. Filter on it.")
        return [f"{differ}, so one's {total} cannot be compared with another's."]

    def _currencies_of(self, record: dict[Any, Any]) -> list[tuple[str, str]]:
        """The fields that may give this one's currency, each with its value.

        For `tax.amount` that is `tax.currency` or `tax_currency`, or else plain `currency`.
        With none of those, it could be any currency that the record names.
        """
        found = list(self._named(record, "", _MAX_DEPTH))
        if len(found) < 2:
            return found
        fitting = [(name, value) for name, value in found if _subject(name) <= self._words]
        closest = max((len(_subject(name)) for name, _ in fitting), default=0)
        return [(name, value) for name, value in fitting if len(_subject(name)) == closest] or found

    def _named(self, part: dict[Any, Any], path: str, depth: int) -> Iterator[tuple[str, str]]:
        keys = _currency_keys(tuple(part))
        for key in keys:
            if part[key] and (currency := text_of(part[key]).strip().upper()):
                yield f"{path}{key}", currency
        if depth and not self._nested.isdisjoint(map(type, part.values())):
            for key, inner in part.items():
                if isinstance(inner, list):
                    inner = {n: inner[n] for n in self._indexes if n < len(inner)}
                if isinstance(inner, dict) and key not in keys:
                    yield from self._named(inner, f"{path}{key}.", depth - 1)

    def _has_amount(self, record: Any) -> bool:
        """Whether the field holds money. Even $5 needs checking: it may be American or Canadian."""
        found = read(self._get(record), ".")
        return found.kind is Kind.NUMBER and bool(not found.unit or MONEY(found.unit))


def may_be_money(field: str) -> bool:
    """False if its name is that of a count or a measure, or has a currency, as in `amount_usd`."""
    if not _CODES.isdisjoint(_words(field)):
        return False
    outer, _, name = field.rpartition(".")
    if name == "units":  # Google's APIs keep the whole part of an amount there.
        return not _MONEY.isdisjoint(_words(outer))
    # `cost_per_night` is a cost, `paid_to_date` is no date, and `total_seats` are seats.
    words = list(takewhile(lambda word: word not in ("per", "to"), _words(name)))
    if words[:1] == ["total"]:
        del words[0]
    if words and (words[-1] in _NEVER_MONEY or words[0] in ("num", "number", "count")):
        return False
    return _MEASURES.isdisjoint(words) or not _MONEY.isdisjoint(words)


def _words(name: str) -> list[str]:
    """The words of snake_case, camelCase, a dotted path or a column's heading."""
    return [word.lower() for word in _WORD.findall(name)]


@lru_cache(maxsize=1024)
def _subject(name: str) -> frozenset[str]:
    """What a currency's field is the currency of: `tax` for `tax_currency_code`."""
    return frozenset(_words(name)) - _CURRENCY - _CODE


@lru_cache(maxsize=1024)
def _currency_keys(keys: tuple[Any, ...]) -> list[Any]:
    names = {key: _words(str(key)) for key in keys}
    if sorted(names.values()) in ([["amount"], ["unit"]], [["unit"], ["value"]]):
        return [key for key, words in names.items() if words == ["unit"]]
    # `currency_rate` and `amount_in_local_currency` hold numbers, and name no currency.
    return [
        key
        for key, words in names.items()
        if not _CURRENCY.isdisjoint(words) and words[-1] not in _MONEY and "in" not in words
    ]
