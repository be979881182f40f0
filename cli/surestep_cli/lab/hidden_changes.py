"""Finds what a write changed in the backend that its effect's `on` does not show. No I/O."""

import re
from collections.abc import Iterator
from decimal import Decimal
from typing import Any, NamedTuple

from surestep_cli.lab.snapshots import NUMBER, texts_in

# What a backend notes about any write. It does no harm if a second write changes it again.
BOOKKEEPING = re.compile(
    r"(?:^|_)(?:version|revision|rev|etag|seq|sequence|next_id|last_id|timestamp|at)$"
    r"|^(?:last_?)?(?:updated|modified|changed)"
)


class Difference(NamedTuple):
    """A field that changed, or a whole row that came or went."""

    path: tuple[str, ...]
    was: Any
    now: Any

    @property
    def texts(self) -> set[str]:
        return texts_in(self.was) ^ texts_in(self.now)

    @property
    def amounts(self) -> set[tuple[int, ...]]:
        """The digits of how far it could move a count or a total, in whatever unit."""
        numbers = [Decimal(text) for text in self.texts if NUMBER.fullmatch(text)]
        if self.was is None or self.now is None:
            moves = [Decimal(1), *numbers]
        else:
            moves = [numbers[0] - numbers[1]] if len(numbers) == 2 else []
        return {move.normalize().as_tuple().digits for move in moves}

    def __str__(self) -> str:
        place = ".".join(self.path) or "the snapshot"
        if self.was is None:
            return f"{place} gained {self.now!r:.80}"
        if self.now is None:
            return f"{place} lost {self.was!r:.80}"
        return f"{place} went from {self.was!r:.40} to {self.now!r:.40}"


def differences(was: Any, now: Any, path: tuple[str, ...] = ()) -> Iterator[Difference]:
    if isinstance(was, dict) and isinstance(now, dict):
        for name in was | now:
            yield from differences(was.get(name), now.get(name), (*path, name))
    elif isinstance(was, list) and isinstance(now, list):
        gone, came = _without(was, now), _without(now, was)
        if len(gone) == len(came):
            for old, new in zip(gone, came, strict=True):
                yield from differences(old, new, path)
        else:
            yield from (Difference(path, old, None) for old in gone)
            yield from (Difference(path, None, new) for new in came)
    elif was != now:
        yield Difference(path, was, now)


def hidden(stored: list[Difference], shown: list[Difference], key: str) -> list[Difference]:
    """Of the differences in the backend, those that no difference in the record stands for.

    Args:
        key: The write's idempotency key, which the backend may keep.
    """
    changes = [one for one in stored if not _is_bookkeeping(one, key)]
    seen: list[Difference] = []
    for change in shown:
        totals = [one for one in changes if change.amounts & one.amounts and one not in seen]
        seen += list(_sources(change, changes)) or totals[:1]
    unseen = [one for one in changes if one not in seen]
    # If `on` gives only what it has worked out, such as a flag, that stands for one change.
    return unseen[1:] if shown and not seen else unseen


def _sources(shown: Difference, stored: list[Difference]) -> Iterator[Difference]:
    """Where the values of a difference in the record come from. Each has only one source."""
    texts = shown.texts
    same_name = [one for one in stored if shown.path and one.path[-1:] == shown.path[-1:]]
    while sharing := [one for one in stored if one.texts & texts]:
        source = max(sharing, key=lambda one: (one in same_name, len(one.texts & texts)))
        texts -= source.texts
        yield source


def _without(items: list[Any], others: list[Any]) -> list[Any]:
    left = list(items)
    for other in others:
        if other in left:
            left.remove(other)
    return left


def _is_bookkeeping(one: Difference, key: str) -> bool:
    name = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", one.path[-1] if one.path else "").lower()
    is_the_key = any(key in part for part in one.path) or all(key in text for text in one.texts)
    return is_the_key or bool(BOOKKEEPING.search(name))
