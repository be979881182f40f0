"""Keeps a plain agent from making a call again while the first one's work is there or in doubt."""

import threading
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from types import CellType
from typing import Any, NamedTuple, Self

from pydantic import BaseModel

from surestep.core.terms import StepOutcome
from surestep.core.verdicts import Found
from surestep.engine.answers import NOT_SENT
from surestep.engine.contract import MESSAGE
from surestep.engine.effect_step import EffectStep, Function
from surestep.engine.holds import OF_THIS_PROCESS, Leftover
from surestep.replies import Reply
from surestep.values.fingerprint import attributes, fingerprint

# Of one agent, so that one which lives for ever does not grow for ever.
REMEMBERED_CALLS = 1_000
# For this long after a call was cancelled, any agent's equal call is taken for its retry.
RETRY_SECONDS = 600

REPEAT = Reply.failed(NOT_SENT[StepOutcome.REPEAT])
IN_DOUBT = Reply.failed("Not done again: the same call was made before, and may yet take effect.")
WENT_WRONG = Reply.failed(
    "Not done again: the same call was made before, and its record is not right."
)
DECLINED = Reply.failed("Not done again: the same call was refused for good.")

_lock = threading.Lock()
# Whoever tries such a call again has not heard how it went, and may be a new agent.
_cancelled: dict[str, "Call"] = {}


class Sent(NamedTuple):
    """How a call that was sent ended, and how to read its record again."""

    course: StepOutcome | None
    leftover: Leftover


@dataclass
class Call:
    """Once it is being sent it goes on to its read-back, even if its caller is cancelled."""

    name: str
    """A digest of its tool, its arguments and its request."""

    retry_name: str
    """The same without the request's message, since a user asks again in other words."""

    owner: str
    """A digest of the texts that its `on` and its tool hold, such as a customer's id."""

    cancelled_at: float | None = None
    is_sending: bool = False
    ended: threading.Event = field(default_factory=threading.Event)
    sent: Sent | None = None

    @classmethod
    def of(cls, step: EffectStep, tool: Function | None, request: Any) -> Self:
        fields = dict(request) if isinstance(request, Mapping | BaseModel) else {"": request}
        fields.pop(MESSAGE, None)
        name, retry_name = (fingerprint([step.signature, one], 2) for one in (request, fields))
        return cls(name, retry_name, fingerprint([_texts_in(step.declaration.on), _texts_in(tool)]))

    def may_send(self) -> bool:
        with _lock:
            self.is_sending |= self.cancelled_at is None
            return self.is_sending

    def cancel(self) -> None:
        with _lock:
            self.cancelled_at = time.monotonic()
            _forget_old_calls()
            if self.is_sending or self.sent:
                _cancelled[self.retry_name + self.owner] = self


class SentCalls:
    """The calls that one agent has sent."""

    def __init__(self) -> None:
        self._by_name: dict[str, Sent] = {}

    def note(self, call: Call, sent: Sent) -> None:
        call.sent = self._by_name[call.name] = sent
        if len(self._by_name) > REMEMBERED_CALLS:
            del self._by_name[next(iter(self._by_name))]

    def objection_to(self, call: Call, step: EffectStep, seconds: float) -> Reply | None:
        """What to tell the model, if the call must not be sent.

        It waits up to `seconds` for an equal call that was cancelled and is still being made.
        """
        with _lock:
            _forget_old_calls()
            earlier = _cancelled.get(call.retry_name + call.owner)
        if earlier and not earlier.ended.wait(seconds):
            return IN_DOUBT
        if earlier and earlier.sent:
            self.note(call, earlier.sent)
        with _lock:
            if call.cancelled_at is None:
                _cancelled.pop(call.retry_name + call.owner, None)
        for left in OF_THIS_PROCESS.leftovers:
            if left.call == call.retry_name and not left.is_elsewhere(step):
                if not OF_THIS_PROCESS.settle(left):
                    return IN_DOUBT
                self.note(call, Sent(StepOutcome.MATCHED, left))
        return _objection(sent, step) if (sent := self._by_name.get(call.name)) else None


def _objection(sent: Sent, step: EffectStep) -> Reply | None:
    if sent.course is StepOutcome.DECLINED:
        return DECLINED
    found = sent.leftover.look(step)
    if found is Found.MISMATCH:
        return None if sent.course is StepOutcome.MATCHED else WENT_WRONG
    if found is Found.MATCHES and not sent.leftover.settled_by:
        return IN_DOUBT  # Anybody may have moved the counter.
    return {Found.MATCHES: REPEAT, Found.UNKNOWN: IN_DOUBT}.get(found)


def _texts_in(function: Function | None) -> list[str]:
    """In its closure, or in the object whose method it is."""
    cells = getattr(function, "__closure__", None) or ()
    held = [cell.cell_contents for cell in cells if cell != CellType()]
    held += attributes(getattr(function, "__self__", None)).values()
    return [value for value in held if isinstance(value, str)]


def _forget_old_calls() -> None:
    long_ago = time.monotonic() - RETRY_SECONDS
    for name, call in list(_cancelled.items()):
        if call.ended.is_set() and (call.cancelled_at or 0) < long_ago:
            del _cancelled[name]
