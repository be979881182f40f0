"""Which process is running a run, and how far it has got. On AWS, Step Functions knows both."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from secrets import token_hex
from typing import Any

from pydantic_core import from_json, to_json

from surestep.ledger.stores import Item, Store

POLL_SECONDS = 0.05


class LeaseLost(BaseException):
    """Another process has taken the run over, so this one must do nothing more for it."""


def abandoned_runs(store: Store, workflow: str) -> list[str]:
    """The ids of those whose process has died, and which no caller can ask for again."""
    leases, now = store.list("lease").items(), time.time_ns()
    return [run for run, it in leases if it.get("unnamed") == workflow and it.get("until", 0) < now]


class Lease:
    """Waits until no live process has the run, and then takes it.

    Args:
        unnamed: The run's workflow, if its caller has not chosen its id.
    """

    def __init__(self, store: Store, run_id: str, seconds: int, unnamed: str | None) -> None:
        self._store, self._key, self._seconds = store, ("lease", run_id), seconds
        self._owner = {"owner": token_hex(8)}
        taken, item, kind = False, Item(), {"unnamed": unnamed} if unnamed else {}
        while not taken:
            if item.get("until", 0) > time.time_ns():
                time.sleep(POLL_SECONDS)
                (item,) = store.get(self._key)
                continue
            as_seen = {"owner": item.get("owner"), "until": item.get("until")}
            taken, item = store.write(self._key, self._owner | self._renewal() | kind, as_seen)
        self.position: tuple[str, Any] | None = from_json(item.get("position", "null"))
        """The state that the last owner was in, and that state's input."""

    @contextmanager
    def renewed(self) -> Iterator[None]:
        """Keep the lease through the block, however long its tasks and waits take."""
        ended = threading.Event()

        def renew() -> None:
            while not ended.wait(self._seconds / 3):
                # If the store is out of reach the lease lapses, which `save` then finds.
                with suppress(Exception):
                    self._store.write(self._key, self._renewal(), self._owner)

        threading.Thread(target=renew, name="surestep-lease", daemon=True).start()
        try:
            yield
        finally:
            ended.set()

    def save(self, state: str, cursor: Any) -> None:
        """Note the task that is about to begin. Raises LeaseLost."""
        position = {"position": to_json([state, cursor]).decode()}
        if not self._store.write(self._key, position, self._owner).done:
            raise LeaseLost

    def give_back(self, *, run_is_open: bool) -> None:
        fields = ["owner", "until"] if run_is_open else ["owner", "until", "position", "unnamed"]
        self._store.write(self._key, dict.fromkeys(fields), self._owner)

    def _renewal(self) -> Item:
        return {"until": time.time_ns() + self._seconds * 10**9}
