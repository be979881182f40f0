"""How often each of a run's faults has fired, and what they are holding back."""

from typing import Any

from surestep.ledger.stores import Item, Store, change


class Counts:
    """Under `fault#ID`. On AWS only a chaos stack's roles may write there."""

    def __init__(self, store: Store) -> None:
        self._store = store

    def count(self, run_id: str, index: int, limit: int | None) -> bool:
        """Count one more firing of a fault, unless it has reached its limit."""
        key, counted, item = (f"fault#{run_id}", f"fired#{index}"), False, Item()
        while not counted and (limit is None or item.get("fired", 0) < limit):
            one_more = {"fired": item.get("fired", 0) + 1}
            counted, item = self._store.write(key, one_more, {"fired": item.get("fired")})
        return counted

    def fired(self, run_id: str) -> dict[int, int]:
        items = self._store.list(f"fault#{run_id}", "fired#")
        return {int(name.removeprefix("fired#")): int(items[name]["fired"]) for name in items}

    def hold(self, run_id: str, name: str, value: Any) -> None:
        """Keep something that a fault will bring back later, such as a delayed write."""
        key = f"fault#{run_id}", f"held#{name}"
        change(self._store, key, lambda item: {"held": [*item.get("held", ()), value]}, {})

    def release(self, run_id: str, name: str) -> list[Any]:
        """What has been held since the last release."""
        (item,) = self._store.get(key := (f"fault#{run_id}", f"held#{name}"))
        if held := item.get("held", [])[int(item.get("released", 0)) :]:
            self._store.write(key, {"released": len(item["held"])}, {})
        return list(held)
