"""The other records that a call changes, as its `also` names them."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from surestep.engine.contract import ContractError
from surestep.engine.declaration import Function, check_is_named, names
from surestep.engine.judging import Plus
from surestep.values.fingerprint import fingerprint

MAX_ALSO = 20


@dataclass(frozen=True)
class Also:
    """A further record that a call changes. It is held, read and judged as the first one is.

    Args:
        on: Reads the record. Every effect with this `on` knows it for the same record.
        arguments: What `on` takes, by name, but for `ctx`.
        expect: The fields that the call changes there, or `GONE`.

    Raises:
        ContractError: If `on` has no name, or does not take these arguments.
    """

    on: Function
    arguments: Mapping[str, Any]
    expect: Any

    def __post_init__(self) -> None:
        check_is_named(self.on, "Also")
        takes = set(names(self.on)) - {"ctx"}
        if not isinstance(self.arguments, Mapping) or self.arguments.keys() != takes:
            raise ContractError(
                f"Also must give {self.on.__name__} just {sorted(takes)}, as a dict"
            )


def each_record_once(listed: object) -> list[Also]:
    """Two payments may go back to one card, so what is expected of one record is joined."""
    if not (isinstance(listed, list | tuple) and all(isinstance(one, Also) for one in listed)):
        raise ContractError("`also` must give a list of Also, which may be empty")
    joined: dict[tuple[Function, str], Also] = {}
    for one in listed:
        if first := joined.get(place := (one.on, fingerprint(one.arguments, 3))):
            one = replace(one, expect=_sum_of(first.expect, one.expect))
        joined[place] = one
    if len(joined) > MAX_ALSO:
        raise ContractError(f"`also` can name at most {MAX_ALSO} records")
    return list(joined.values())


def _sum_of(first: Any, second: Any) -> Any:
    if isinstance(first, Plus) and isinstance(second, Plus):
        return Plus(second.added_to(first.amount))
    if isinstance(first, Mapping) and isinstance(second, Mapping):
        return {
            **first,
            **{n: _sum_of(first[n], one) if n in first else one for n, one in second.items()},
        }
    if first != second:
        raise ContractError("`also` expects two different things of one field")
    return first
