"""One call of an effect, as a step. The user's functions are called from here, and only here."""

import copy
import inspect
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from enum import Enum
from typing import Any, NamedTuple, NoReturn, Protocol, Self
from weakref import WeakKeyDictionary

from pydantic import BaseModel

from surestep.core.effect_rules import behind_a_fence, to_look_for
from surestep.core.records import Intent, Report
from surestep.core.terms import StepOutcome
from surestep.core.verdicts import Verdict
from surestep.engine.context import Context
from surestep.engine.contract import CodeStep, ContractError
from surestep.engine.images import ErrorBody, NotComparable, Record, shown, verdict_on, with_images
from surestep.engine.record_names import what_finds_the_record
from surestep.replies import Refused
from surestep.values import typed_json
from surestep.values.error_bodies import is_only_error
from surestep.values.fingerprint import fingerprint

MAX_SAVED_BYTES = 100_000

Function = Callable[..., Any]


class Gone(Enum):
    GONE = "GONE"


GONE = Gone.GONE
"""What `expect` gives for a call that deletes its record."""


class Mark(NamedTuple):
    """What a fence holds for one step's key."""

    written: bool = False
    """A write of the step has landed, and has not been undone."""

    tombstone: int = 0
    """Writes of this attempt and earlier ones are refused."""


class Fence(Protocol):
    """A backend that takes a step's key in the same transaction as its write and its undo."""

    def mark(self, ctx: Context) -> Mark:
        """By a consistent read, which changes nothing."""

    def close(self, ctx: Context) -> None:
        """Unless a write has landed, leave a tombstone at `ctx.attempt`, so that none can."""


@dataclass(frozen=True, kw_only=True)
class Declaration:
    """What an effect says of itself. Its functions take what they need by name."""

    name: str
    on: Function
    expect: Function
    check: Function | None = None
    approve: bool | Function = False
    undo: Function | None = None
    visible_within: int | None = None
    idempotent: bool = False
    fence: Fence | None = None

    @property
    def kind(self) -> str:
        """Of record. It is the same in every process."""
        return f"{self.on.__module__}:{self.on.__qualname__}"

    def record(self, arguments: Mapping[str, Any]) -> str:
        """A digest of `on` and what it takes of these. Empty if any of that is missing.

        In place of `ctx` they have what `on` finds its record by.
        """
        if not arguments.keys() >= set(names(self.on)):
            return ""
        return fingerprint([self.kind, {name: arguments[name] for name in names(self.on)}], 3)


class EffectStep(CodeStep):
    """Args:
    arguments: The tool's, validated.
    send: Calls the tool.
    wait: Gives the result of a function that was async.
    """

    def __init__(
        self,
        declaration: Declaration,
        arguments: Mapping[str, Any],
        send: Callable[[Context], Report],
        wait: Callable[[Awaitable[Any]], Any],
    ) -> None:
        self._declaration, self._arguments = declaration, arguments
        self._send, self._wait = send, wait
        self._unless: Callable[[Context], bool] | None = None
        self.signature = f"{declaration.name}:{fingerprint([declaration.kind, arguments], 3)}"
        vars(self).update(
            visible_within=declaration.visible_within,
            idempotent=declaration.idempotent,
            fenced=declaration.fence is not None,
            irreversible=declaration.undo is None,
        )

    def unless(self, skip_if: Callable[[Context], bool]) -> Self:
        """The same step, skipped if this gives True, such as from `ctx.evidence(1)`."""
        step = copy.copy(self)
        step._unless = skip_if
        return step

    @property
    def declaration(self) -> Declaration:
        return self._declaration

    @property
    def label(self) -> str:
        return self._declaration.name

    @property
    def relative(self) -> bool:
        return "before" in names(self._declaration.expect)

    def as_read_by(self, other: "EffectStep") -> "EffectStep":
        """This call with that step's `on`, and without its tool, which may hold a whole agent."""
        declaration = replace(self._declaration, on=other._declaration.on)
        return EffectStep(declaration, self._arguments, _never_sent, other._wait)

    def skip_if(self, ctx: Context) -> bool:
        return self._unless(ctx) if self._unless else False

    def draft(self) -> Intent:
        """What is known of the call before any read. If `on` takes `ctx`, its record is not."""
        record = self._declaration.record(self._arguments)
        return Intent(arguments=shown(self._arguments), record=record)

    def with_record(self, draft: Intent, ctx: Context) -> Intent:
        """Name the record of an `on` that takes `ctx`. That may take a read, which may raise."""
        if draft.record:
            return draft
        on = self._declaration.on
        taken = [draft.arguments.get(name) for name in names(on) if name != "ctx"]
        found_by = what_finds_the_record(on, taken, self.look, ctx, is_relative=self.relative)
        record = self._declaration.record({**self._arguments, "ctx": found_by})
        return draft.model_copy(update={"record": record, "creates": found_by == ctx.key})

    def look(self, ctx: Context) -> Record:
        record = self._call(self._declaration.on, ctx)
        if hasattr(record, "keys") or isinstance(record, BaseModel):
            record = dict(record)  # Such as a row from sqlite3.
        if record is not None and not isinstance(record, Mapping):
            raise ContractError(f"`on` gave a {type(record).__name__}, not a dict or None")
        return record

    def look_before(self, ctx: Context) -> Record:
        """The record before the write. Raises ErrorBody."""
        record = self.look(ctx)
        if record and is_only_error(shown(record)):
            # A record that holds just what `expect` names is one, even {"status": "error"}.
            with suppress(Exception):
                if record.keys() <= (self.expected(ctx, record) or {}).keys():
                    return record
            raise ErrorBody
        return record

    def check(self, ctx: Context, record: Record) -> None:
        """Raises Refused, ContractError, or whatever else `check` raises."""
        if check := self._declaration.check:
            _require_pass(check, self._call(check, ctx, record))

    def expected(self, ctx: Context, before: Record) -> Record:
        """None for a delete. Raises ContractError, or whatever `expect` raises."""
        expected = self._call(self._declaration.expect, ctx, before)
        if expected is not GONE and not (isinstance(expected, Mapping) and expected):
            raise ContractError("`expect` must give a dict with at least one field, or GONE")
        if expected is GONE:
            return None
        return {name: None if value is GONE else value for name, value in expected.items()}

    def with_images(self, draft: Intent, before: Record, expected: Record) -> Intent:
        """Raises NotComparable or ErrorBody."""
        return with_images(draft, before, expected).model_copy(
            update={"saved": self._saved(before)}
        )

    @property
    def arguments(self) -> Mapping[str, Any]:
        return self._arguments

    def asks(self, ctx: Context, before: Record) -> bool:
        approve = self._declaration.approve
        return (self._call(approve, ctx, before) if callable(approve) else approve) is not False

    def write(self, ctx: Context) -> Report:
        return self._send(ctx)

    def read_back(self, ctx: Context, intent: Intent | None = None) -> Verdict:
        """Against the step's stored intent or, at the last read, what is left of that."""
        intent = intent or _intent(ctx)
        # A step that sent nothing has no mark.
        if not (fence := self._declaration.fence) or intent.outcome is not StepOutcome.SEND:
            return verdict_on(self.look(ctx), intent)
        mark, record = fence.mark(ctx), self.look(ctx)
        if fence.mark(ctx) != mark:
            return Verdict.unknown("a write or an undo landed during the read")
        return behind_a_fence(verdict_on(record, intent), *mark)

    def close_fence(self, ctx: Context) -> None:
        assert self._declaration.fence
        self._declaration.fence.close(ctx)

    def undo(self, ctx: Context) -> Any:
        assert self._declaration.undo
        saved = _intent(ctx).saved
        return self._call(self._declaration.undo, ctx, typed_json.loads(saved) if saved else None)

    def _saved(self, before: Record) -> str | None:
        if not (self._declaration.undo and "before" in names(self._declaration.undo)):
            return None
        try:
            saved = typed_json.dumps(before)
        except TypeError as error:
            raise NotComparable(f"the record cannot be kept for the undo: {error}") from None
        if len(saved) > MAX_SAVED_BYTES:
            raise NotComparable(f"the record is over {MAX_SAVED_BYTES:,} bytes: let `on` give less")
        return saved

    def _call(self, function: Function, ctx: Context, before: Record = None) -> Any:
        """With copies, since `on` may have returned the backend's own dict."""
        known = {**self._arguments, "before": None if before is None else dict(before)}
        given = {n: ctx if n == "ctx" else copy.deepcopy(known[n]) for n in names(function)}
        result = function(**given)
        return self._wait(result) if inspect.isawaitable(result) else result


_NAMES: WeakKeyDictionary[Function, tuple[str, ...]] = WeakKeyDictionary()


def names(function: Function) -> tuple[str, ...]:
    """Of its parameters. A function that was made for one request is not kept alive by this."""
    if not inspect.isfunction(function):
        return tuple(inspect.signature(function).parameters)
    if function not in _NAMES:
        _NAMES[function] = tuple(inspect.signature(function).parameters)
    return _NAMES[function]


def check_kinds(declarations: list[Declaration]) -> None:
    """Records are told apart by the name of their `on`, so two functions must not share one."""
    first: dict[str, Function] = {}
    for declared in declarations:
        if first.setdefault(declared.kind, declared.on) != declared.on:
            raise ContractError(
                f"Two different functions called {declared.on.__qualname__} are used as `on`. "
                "Use one for each kind of record, each with a name of its own."
            )


def _require_pass(check: Function, gave: object) -> None:
    """None may be a failed `get` or `match`, so it passes only where nothing else can be meant."""
    only_raises = gave is None and inspect.signature(check).return_annotation in (None, "None")
    if gave is False:
        raise Refused("The call is not allowed on this record.")
    if not (gave is True or only_raises):
        what = type(gave).__name__
        raise ContractError(f"`check` gave {what}: return True or False, or declare it `-> None`")


def _intent(ctx: Context) -> Intent:
    if not (intent := to_look_for(ctx.ledger.step(ctx.run_id, ctx.step))):
        raise LookupError(f"Step {ctx.step} was never prepared.")
    return intent


def _never_sent(ctx: Context) -> NoReturn:
    raise ContractError("This step is kept only to read its record.")
