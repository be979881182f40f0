"""What the ledger needs of a database, and the store that is only memory."""

import threading
from collections.abc import Callable, Mapping
from secrets import token_hex
from typing import Any, NamedTuple, Protocol
from weakref import WeakValueDictionary

Key = tuple[str, str]
"""A partition, and a name within it."""

Item = dict[str, Any]
"""Fields whose values are JSON, or the core's records. A field called `body` is bytes.

A store may give a record, or a tuple of them, back as it is, as JSON, or as the text of that.
"""


class Written(NamedTuple):
    done: bool
    item: Item
    """As it is afterwards, whether or not the write was done."""


class Store(Protocol):
    """Every read sees every write that has returned. Callers do not change what they are given."""

    def get(self, *keys: Key) -> list[Item]:
        """The items, in the keys' order. One that is not there is empty."""

    def list(self, partition: str, prefix: str = "") -> dict[str, Item]:
        """The partition's items whose names start so, in the order of those names."""

    def write(self, key: Key, fields: Item, only_if: Item, *, sync: bool = False) -> Written:
        """Set the fields in one atomic step, if the item has the values in `only_if`.

        In both, None stands for no such field. An item with no fields is not there. With `sync`,
        this write and all before it survive a power cut; without, the newest may be lost.
        """


def change(store: Store, key: Key, fields_for: Callable[[Item], Item], guess: Item) -> Item:
    """Write the fields that follow from an item. If the guess at it was wrong, try again.

    A mark goes with them, since a write that was sent twice may be refused for its own first copy.
    """
    mark, item = f"mark{token_hex(4)}", guess
    while mark not in item:
        fields = fields_for(item)
        as_seen = {name: item.get(name) for name in fields}
        item = store.write(key, fields | {mark: True}, as_seen).item
    return item


def written_over(item: Item, fields: Item, only_if: Mapping[str, Any]) -> Written:
    """What a write makes of an item, for a store that has locked it."""
    if any(item.get(name) != value for name, value in only_if.items()):
        return Written(False, item)
    return Written(True, {name: one for name, one in (item | fields).items() if one is not None})


class _Partition(dict[str, Item]):
    """A plain dict cannot be referred to weakly."""


class MemoryStore:
    """Args:
    beside: A store whose items this one shares. A partition lasts while any store that wrote to
        it does, so a process forgets a run by letting go of that run's store.
    """

    def __init__(self, beside: "MemoryStore | None" = None) -> None:
        self._lock: threading.Lock = beside._lock if beside else threading.Lock()
        self._all: WeakValueDictionary[str, _Partition]
        self._all = beside._all if beside else WeakValueDictionary()
        self._written_to: dict[str, _Partition] = {}

    def get(self, *keys: Key) -> list[Item]:
        return [self._partition(partition).get(name, {}) for partition, name in keys]

    def list(self, partition: str, prefix: str = "") -> dict[str, Item]:
        with self._lock:
            items = self._partition(partition)
            return {name: items[name] for name in sorted(items) if name.startswith(prefix)}

    def write(self, key: Key, fields: Item, only_if: Item, *, sync: bool = False) -> Written:
        partition, name = key
        with self._lock:
            if (items := self._written_to.get(partition)) is None:
                items = self._written_to[partition] = self._all.setdefault(partition, _Partition())
            written = written_over(items.get(name, {}), fields, only_if)
            items[name] = written.item
            if not written.item:
                del items[name]
            return written

    def _partition(self, name: str) -> Mapping[str, Item]:
        return self._written_to.get(name) or self._all.get(name) or {}
