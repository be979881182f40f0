"""The rules of the fence, which are the same in every database.

A side table has one row for each step. Every write, undo and close changes that row in the same
transaction as the user's rows, so of any two that race, the second sees all that the first did.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

from surestep.backends import changes
from surestep.backends.changes import Add, Change, Delete, Insert, Restore, Row, Update
from surestep.core.verdicts import Verdict
from surestep.engine.context import Context
from surestep.engine.contract import ContractError
from surestep.engine.effect_step import Mark
from surestep.replies import Refused, Reply

# A DynamoDB transaction holds 100 items, and the fence is one of them.
MAX_CHANGES = 99
ROWS_IN_EVIDENCE = 20


class FenceRow(NamedTuple):
    attempt: int = 0
    """Of the write that has landed or, with no journal, the newest attempt that is refused."""

    journal: str | None = None
    """While a write has landed: the changes that would take it back."""


class Transaction(Protocol):
    fence: FenceRow
    """Nobody else changes it before the commit. What is assigned here is committed too."""

    def apply(self, change: Any) -> Change | None:
        """Make the change and give its inverse, or raise Refused."""

    def take_back(self, back: Any) -> None:
        """Make a change that `apply` gave, or raise Refused."""


class FencedBackend(ABC):
    """What `FencedDatabase` and `FencedItems` share. Pass one to `effect` as `fence=`."""

    @abstractmethod
    def get(self, table: str, key: Row) -> dict[str, Any] | None:
        """One row by a consistent read, or None if there is none."""

    def write(self, ctx: Context, *wanted: Change) -> Reply:
        """Make all of the step's changes or none, at most once. A step calls it once.

        It takes 1 to 99 changes, each to its own row, and gives a `Reply.success`. Raises Refused
        if one cannot be made, or another attempt or an undo has come first.
        """
        places = [change.place for change in wanted if isinstance(change, Change)]
        if not 0 < len(wanted) <= MAX_CHANGES or len(set(places)) < len(places):
            raise ContractError(f"A write takes 1 to {MAX_CHANGES} changes, each to its own row.")

        def work(transaction: Transaction) -> None:
            attempt, journal = transaction.fence
            if journal and attempt == ctx.attempt:
                raise ContractError("A step writes once: give all its changes to one write().")
            if journal:
                raise Refused("Another attempt at this step has made its write.")
            if attempt >= ctx.attempt:
                raise Refused("This attempt has been undone.")
            inverses = [transaction.apply(change) for change in wanted]
            transaction.fence = FenceRow(ctx.attempt, changes.dumps(inverses))

        self._transact(ctx.key, work)
        return Reply.success("Done.")

    def undo(self, ctx: Context) -> None:
        """Take back what attempts up to this one wrote, and refuse any still on their way.

        Raises Refused, and changes nothing, if somebody has since changed what the step wrote.
        """
        self._undo(ctx, None)

    def close(self, ctx: Context) -> None:
        """Unless a write has landed, refuse those of this attempt and earlier ones."""

        def work(transaction: Transaction) -> None:
            if not transaction.fence.journal and transaction.fence.attempt < ctx.attempt:
                transaction.fence = FenceRow(ctx.attempt)

        self._transact(ctx.key, work)

    def mark(self, ctx: Context) -> Mark:
        """Whether the step's write has landed, and up to which attempt writes are undone."""
        attempt, journal = self._read_fence(ctx.key)
        return Mark(written=True, tombstone=attempt - 1) if journal else Mark(tombstone=attempt)

    def added(self, ctx: Context, table: str, key: Row) -> dict[str, Any] | None:
        """How far this step has moved a row's counters, whatever others have done to them.

        It gives the amounts of the step's `Add`, or None. Use it as that effect's `on`.
        """
        place = Change(table, key).place
        for back in changes.loads(self._read_fence(ctx.key).journal or changes.dumps([])):
            if isinstance(back, Add) and back.place == place:
                return _moves(back)
        return None

    def verdict(self, ctx: Context, *wanted: Change) -> Verdict:
        """A `Step`'s read-back: it made these changes and no other, and the rows show them."""
        fence = self._read_fence(ctx.key)
        if not fence.journal:
            return Verdict.absent("the step has not written", tombstone=fence.attempt)
        made = changes.loads(fence.journal)
        problems = ["it made other changes"] if len(made) != len(wanted) or not wanted else []
        for change in wanted:
            problems += self._problems(change, made)
        if self._read_fence(ctx.key) != fence:
            return Verdict.unknown("a write or an undo landed during the read")
        first = made[:ROWS_IN_EVIDENCE]
        rows = {"rows": [{"table": back.table, "key": back.key} for back in first if back]}
        return Verdict.mismatch("; ".join(problems), rows) if problems else Verdict.matches(rows)

    def _problems(self, change: Change, made: Sequence[Change | None]) -> list[str]:
        back = next((one for one in made if one and one.place == change.place), None)
        if back is None:
            return [f"it did not change the row in {change.table} that was asked for"]
        if isinstance(change, Add):
            moved = _moves(back) if isinstance(back, Add) else {}
            return [] if moved == change.values else [f"{change.table} moved by another amount"]
        row = self.get(change.table, change.key)
        if isinstance(change, Delete):
            return [] if row is None else [f"the row in {change.table} is still there"]
        if row is None:
            return [f"the row in {change.table} is gone"]
        assert isinstance(change, Insert | Update)
        wrong = changes.differing(row, change.values)
        if isinstance(back, Update | Add):
            wrong += [name for name in back.values if name not in change.values]
        if isinstance(back, Restore) and back.were:
            wrong += [name for name in back.were if name not in change.values]
        return [f"not as expected in {change.table}: {', '.join(wrong)}"] if wrong else []

    def _undo(self, ctx: Context, own: Callable[..., object] | None) -> None:
        def work(transaction: Transaction) -> None:
            attempt, journal = transaction.fence
            if attempt > ctx.attempt:
                return  # This undo is late, and what is there belongs to a later attempt.
            made = changes.loads(journal) if journal else []
            if None in made and not own:
                raise ContractError("This step ran SQL of its own, so it needs undo_with().")
            for back in reversed(made):
                transaction.take_back(back or own)
            transaction.fence = FenceRow(ctx.attempt)

        self._transact(ctx.key, work)

    @abstractmethod
    def _read_fence(self, key: str) -> FenceRow: ...

    @abstractmethod
    def _transact(self, key: str, work: Callable[[Transaction], None]) -> None:
        """Commit all that `work` does, or nothing if it raises."""


def _moves(back: Add) -> dict[str, Any]:
    return {name: changes.opposite(amount) for name, amount in back.values.items()}
