"""The safety rules for effects, which are judged by images of their record.

Like those of `rules.py`, each is a function of what the ledger holds.
"""

from collections.abc import Collection, Mapping, Sequence
from itertools import product

from surestep.core import rules
from surestep.core.cursor import FENCE_FOR_GOOD, Cursor
from surestep.core.events import EqualCall
from surestep.core.records import (
    ANY_OTHER,
    AttemptRecord,
    History,
    Image,
    Intent,
    OtherFields,
    PlannedStep,
    RunRecord,
    Send,
    StepRecord,
)
from surestep.core.terms import Answer, Delivery, StepOutcome, Test
from surestep.core.verdicts import Found, Verdict

REFUSED = {StepOutcome.REFUSED, StepOutcome.DECLINED}
CHANGED_NOTHING = {StepOutcome.SKIPPED, StepOutcome.UNCHANGED, StepOutcome.REPEAT, *REFUSED}
# The record showed what these expected, so the last read looks for it again.
SHOWN = {StepOutcome.MATCHED, StepOutcome.UNCHANGED}
# The evidence of a match that is the lack of a record.
NO_RECORD = {"record": None}
# Of the other fields that have changed, a verdict names this many.
MAX_MOVED = 100
NO_FIELDS = Image(digests={}, shown={})


def judge(intent: Intent, seen: Image | None, near: Collection[str] = ()) -> Verdict:
    """The verdict on a record. Its detail names fields and no values, since it is logged.

    `near` are the fields that fit what is expected of them, without being equal to it.
    """
    if seen is None or intent.expected is None:
        if seen is intent.expected:
            return Verdict.matches(NO_RECORD)
    elif not (wrong := wrong_fields(intent, seen, near)):
        after = {name: seen.digests[name] for name in wrong_fields(intent, seen)}
        return Verdict(found=Found.MATCHES, evidence=seen.shown or NO_RECORD, after=after)
    if same(seen, intent.before):
        return Verdict.absent("the fields are as they were" if seen else "there is no record")
    if seen is None:
        return Verdict.mismatch("the record is gone")
    if intent.expected is None:
        return Verdict.mismatch("the record is still there, and has changed", seen.shown)
    return Verdict.mismatch(f"not as expected: {', '.join(wrong)}", seen.shown)


def wrong_fields(intent: Intent, seen: Image, near: Collection[str] = ()) -> list[str]:
    """A field that should change and is exactly as it was is wrong, however near that is."""
    before = intent.before.digests if intent.before else {}
    return [
        name
        for name, digest in (intent.expected.digests if intent.expected else {}).items()
        if seen.digests[name] != digest
        and (name not in near or seen.digests[name] == before.get(name))
    ]


def of_all_records(intent: Intent, verdicts: Sequence[Verdict]) -> Verdict:
    """All match, or all are as they were. Anything between is a mismatch."""
    first, pairs = verdicts[0], list(zip(intent.parts, verdicts, strict=True))
    if not intent.also:
        return first
    unmatched = [(part, one) for part, one in pairs if one.found is not Found.MATCHES]
    written = [part for part, one in pairs if one.found is Found.MATCHES and changes(part)]
    if not unmatched:
        whole = first
    elif written or any(one.found is Found.MISMATCH for _, one in unmatched):
        details = [(part, one.detail) for part, one in unmatched]
        details += [(part, "it shows the change") for part in written]
        told = (f"{part.on or 'its first record'}: {detail}" for part, detail in details)
        whole = Verdict.mismatch("; ".join(told), first.evidence)
    else:
        whole = Verdict.absent("its records are as they were").model_copy(
            update={"evidence": first.evidence if first.moved else {}}
        )
    moved = [f"{part.on}.{name}".lstrip(".") for part, one in pairs for name in one.moved]
    parts = (first.model_copy(update={"evidence": NO_RECORD}), *verdicts[1:])
    return whole.model_copy(update={"moved": tuple(moved[:MAX_MOVED]), "parts": parts})


def changes(part: Intent) -> bool:
    """Whether the call has anything to change in this record."""
    return not same(part.before, part.expected)


def only_counters_change(intent: Intent) -> bool:
    """Counters and `CHANGED` cannot show who wrote them. Any other field that changes can."""
    for part in filter(changes, intent.parts):
        before = part.before.digests if part.before else {}
        if part.expected is None or any(
            digest != before.get(name) and name not in (*part.counters, *part.computed)
            for name, digest in part.expected.digests.items()
        ):
            return False
    return True


def where_to_look(attempts: Sequence[AttemptRecord]) -> str | None:
    """For an effect that locates its record: the newest answer's location, if there is one.

    None if a send under the newest key may have made a record, and no answer says where.
    """
    sent = [one for one in attempts if was_taken(one.sends)]
    newest = [one for one in sent if one.sends[0].key == sent[-1].sends[0].key]
    located = [report.located for one in newest for report in one.reports if report.located]
    return located[-1] if located else None if newest else ""


def is_unlocated(history: History) -> bool:
    locates = history.read.intent is not None and history.read.intent.locates
    return locates and where_to_look(history.attempts) is None


def with_other_fields(verdict: Verdict, seen: Image, was: OtherFields, now: OtherFields) -> Verdict:
    """The whole record counts. A write that wipes a field outside `expect` has lost data."""
    if not (names := moved(was, now)):
        return verdict
    wiped = [name for name in names if name not in now.digests]
    if verdict.found is Found.MATCHES and (wiped or now.count < was.count):
        lost = ", ".join(wiped or names)
        verdict = Verdict.mismatch(f"now blank, and not named in expect: {lost}")
    return verdict.model_copy(update={"moved": tuple(names[:MAX_MOVED]), "evidence": seen.shown})


def moved(was: OtherFields, now: OtherFields) -> list[str]:
    names = was.digests | now.digests
    return [name for name in names if was.digests.get(name) != now.digests.get(name)]


def to_look_for(record: StepRecord) -> Intent | None:
    """Once a write has matched, the other fields of its record are anybody's to change."""
    in_rollback = (r.verdict.found for r in record.readings if r.attempt == FENCE_FOR_GOOD)
    if record.intent and (record.outcome is not StepOutcome.SEND or Found.MATCHES in in_rollback):
        return record.intent.with_each_part(lambda part: part.model_copy(update={"others": None}))
    return record.intent


def behind_a_fence(verdict: Verdict, written: bool, tombstone: int) -> Verdict:
    """A fence says whether this step wrote, and the record has to agree with it."""
    if verdict.found is Found.MATCHES and not written:
        verdict = Verdict.mismatch("the values are there, and not by this step", verdict.evidence)
    elif verdict.found is Found.ABSENT and written:
        verdict = Verdict.mismatch("the step wrote, and the record is as it was")
    return verdict.model_copy(update={"tombstone": tombstone})


def is_counted(step: PlannedStep) -> bool:
    """True for an unfenced relative write, such as an increment. No read shows who made it."""
    return step.relative and step.delivery is not Delivery.FENCED


def same(one: Image | None, other: Image | None) -> bool:
    return (one.digests if one else None) == (other.digests if other else None)


def is_current(step: PlannedStep, first_read: str, this_read: str) -> bool:
    """A backend that lags may show an old record, and an undo would then bring that back."""
    return not step.visible_within or first_read == this_read


def equal_calls(run: RunRecord, number: int) -> list[int]:
    """An agent's earlier calls that equal this one, newest first. A plan means what it repeats."""
    own = run.plan[number - 1].identity
    return [n for n in range(number - 1, 0, -1) if run.agent and run.plan[n - 1].identity == own]


def doubt_about(equal: EqualCall) -> str:
    """What keeps a call from following an equal one that was sent and never verified."""
    if equal.outcome is not StepOutcome.SEND:
        return ""
    # Anybody may have moved a counter to the value that was expected.
    if equal.is_open or equal.is_unresolved or (equal.found is Found.MATCHES and equal.is_counted):
        return "may yet take effect"
    return "its record is not right" if equal.found is Found.MISMATCH else ""


def match_is_own(step: PlannedStep, writes: Sequence[Send]) -> bool:
    """Anybody can move a counter, so its value shows only a write that the tool has answered."""
    return not is_counted(step) or any(write.answer in rules.SEEMS_DONE for write in writes)


def may_send_anew(step: PlannedStep, writes: Sequence[Send]) -> bool:
    """A counter may show its old value because somebody else has moved it back."""
    return not (is_counted(step) and rules.unrefused(writes))


def may_be_half_done(step: PlannedStep, sends: Sequence[Send], verdict: Verdict) -> bool:
    """A tool that charged and saved no seat has changed its record, and would charge again.

    Only a final refusal is taken at its word, since a declined payment often marks its record.
    """
    ran = any(send.answer not in (Answer.DECLINED, Answer.NOT_RUN) for send in sends)
    return bool(verdict.moved) and ran and step.delivery is not Delivery.FENCED


def would_overwrite(verdict: Verdict) -> bool:
    """A record that shows neither the old values nor the new may hold somebody else's work."""
    return verdict.found is Found.MISMATCH


def needs_no_second_read(step: PlannedStep, writes: Sequence[Send], verdict: Verdict) -> bool:
    """A refusal is believed at once if the record is as it was, and no lag is declared."""
    refused = bool(writes) and not rules.unrefused(writes)
    return refused and not step.visible_within and verdict.found is Found.ABSENT


def was_taken(sends: Sequence[Send]) -> bool:
    """Whether the backend may have acted on any of the sends."""
    return any(send.answer is not Answer.NOT_RUN for send in rules.unrefused(sends))


def has_nothing_to_undo(record: StepRecord | None) -> bool:
    """A rollback that was cut short does not come back to an effect that it has restored."""
    if not (record and record.intent):
        return False
    restored = bool(record.intent.record and record.rollback and record.rollback.undone)
    return restored or record.outcome in CHANGED_NOTHING


def has_let_go(records: Mapping[int, StepRecord], record: str, newest: int) -> bool:
    """Whether an open run's calls on a record were all refused, up to the newest that took it.

    Otherwise anybody could keep a record from its owner by asking for what they may not have.
    """
    on_it = [one for one in records.values() if one.intent and record in one.intent.records]
    return newest in (one.step for one in on_it) and all(one.outcome in REFUSED for one in on_it)


def may_restore(step: PlannedStep, history: History) -> bool:
    """Whether a match is this step's own work, and can be taken back."""
    own = was_taken(history.sends) and match_is_own(step, history.sends)
    return (own or step.delivery is Delivery.FENCED) and not step.irreversible


def is_covered(records: Mapping[int, StepRecord], cursor: Cursor) -> bool:
    """Whether a later step may still have, or make, a change in this step's fields.

    If they show `before`, that may then be the later step's work and not this one's absence.
    """
    later = (records.get(n) for n in range(cursor.step + 1, cursor.rollback_from + 1))
    left = (one.intent for one in later if one and not has_nothing_to_undo(one))
    return any(overlap(records[cursor.step].intent, intent) for intent in left)


def is_passed(records: Mapping[int, StepRecord], number: int) -> bool:
    """Whether a rollback has left this step, and gone on to an earlier one on the same fields.

    A second execution could take the earlier step's undo for this step's write, and undo that.
    """
    earlier = (one for n, one in records.items() if n < number)
    visited = (one for one in earlier if any(r.attempt == FENCE_FOR_GOOD for r in one.readings))
    return any(overlap(records[number].intent, one.intent) for one in visited)


def answers_in(history: History) -> str:
    undos = [undo for undo in history.undos if undo is not Answer.NOT_RUN]
    return f"{' '.join(send.answer for send in history.sends)}; {' '.join(undos)}"


def has_settled(cursor: Cursor, history: History) -> bool:
    """A wait settles only the answers before it, and another execution may have sent more."""
    return cursor.settled and cursor.first_read == answers_in(history)


def may_undo_again(step: PlannedStep, undos: Sequence[Answer], settled: bool) -> bool:
    """An undo is a write, and is sent again on the same terms as any other."""
    taken = [answer for answer in undos if answer not in (Answer.REFUSED, Answer.NOT_RUN)]
    dropped = set(taken) == {Answer.SUCCESS} and step.visible_within is not None and settled
    return step.delivery is Delivery.FENCED or not taken or (dropped and not step.relative)


def is_open_to_late_writes(step: PlannedStep, verdict: Verdict) -> bool:
    return step.delivery is Delivery.FENCED and verdict.tombstone < FENCE_FOR_GOOD


def is_restored(step: PlannedStep, history: History, verdict: Verdict, settled: bool) -> bool:
    """Whether a record that shows `before` has nothing of this step in it, now or later."""
    if step.delivery is Delivery.FENCED:
        return not is_open_to_late_writes(step, verdict)
    if not was_taken(history.sends):
        is_whole = not may_be_half_done(step, history.sends, verdict)
        return is_whole and (settled or not step.visible_within)
    if Found.MATCHES not in seen_by(history) or step.irreversible:
        # A write that no read has shown may yet land, or be where `on` does not look.
        return False
    if step.relative:
        return Answer.SUCCESS in history.undos
    undone = not {Answer.SUCCESS, Answer.NONE}.isdisjoint(history.undos)
    return undone or settled or not step.visible_within


def seen_by(history: History) -> set[Found]:
    return {reading.verdict.found for reading in history.read.readings}


def settled_by(step: PlannedStep, history: History) -> Collection[Found]:
    """What a later read must find, to show that nothing of a step is still on its way.

    No read can show that of a counter's write in doubt, since anybody can move a counter.
    """
    step = history.as_prepared(step)
    seen, taken = seen_by(history), rules.unrefused(history.sends)
    answered = all(send.answer in (Answer.SUCCESS, Answer.NOT_RUN) for send in taken)
    matched = Found.MATCHES in seen and match_is_own(step, history.sends)
    landed = matched or (Found.MISMATCH in seen and answered)
    fenced_off = any(r.verdict.tombstone >= FENCE_FOR_GOOD for r in history.read.readings)
    verdicts = (reading.verdict for reading in history.read.readings)
    half_done = any(may_be_half_done(step, history.sends, verdict) for verdict in verdicts)
    if (was_taken(history.sends) or half_done) and not (landed or fenced_off):
        return () if is_counted(step) else {Found.MATCHES}
    return {Found.ABSENT} if Answer.NONE in history.undos else {Found.MATCHES, Found.ABSENT}


def still_expected(records: Mapping[int, StepRecord], number: int) -> Intent | None:
    """What the last read looks for at an effect: the fields that no later step has written.

    Anybody may have moved a counter since, so it need only not show its old value again.
    """
    record = records.get(number)
    if not (record and record.outcome in SHOWN and (intent := to_look_for(record))):
        return None
    shown = (one.intent for n, one in records.items() if n > number and one.outcome in SHOWN)
    later = [part for other in shown if other for part in other.parts]
    intent = intent.with_each_part(
        lambda part: _moved_on(_not_written_over(part, later), part.counters)
    )
    return intent if any(map(has_fields_to_read, intent.parts)) else None


def still_shows(record: StepRecord) -> Intent | None:
    """What shows that a call's work is still there, so that an equal call would be a repeat.

    A field such as a status shows that best, and failing that a `CHANGED` field. A counter is read
    only if there is neither. It may be as it was again, since a customer can spend all of a refund.
    """
    intent = to_look_for(record)
    if not (intent and intent.is_fixed):
        return intent
    if intent.relative is False:
        return intent.with_each_part(lambda part: _without(part, part.counters + part.computed))
    if any(part.computed for part in intent.parts):
        return intent.with_each_part(lambda part: _without(part, part.counters))
    return intent


def has_fields_to_read(part: Intent) -> bool:
    return part.expected is None or bool(part.expected.digests)


def first_before(records: Mapping[int, StepRecord], number: int) -> Intent | None:
    """An effect's intent, with each field's `before` from the first of these steps to write it.

    An operator who puts a record right goes back to that, and not to what lay in between.
    """
    intents = (records[n].intent for n in sorted(records, reverse=True) if n < number)
    earlier_parts = [part for intent in intents if intent for part in intent.parts]

    def from_the_first(part: Intent) -> Intent:
        for earlier in earlier_parts:
            if earlier.record == part.record and part.before and earlier.expected:
                before = earlier.before and part.before.model_copy(
                    update={"digests": _overlaid(part.before.digests, earlier.before.digests)}
                )
                part = part.model_copy(update={"before": before})
        return part

    intent = records[number].intent if number in records else None
    return intent and intent.with_each_part(from_the_first)


def standing_refusals(run: RunRecord, records: Mapping[int, StepRecord]) -> list[int]:
    """A refusal stands until its effect matches on that record or, for a create, on any."""
    standing: list[tuple[int, Intent]] = []
    for number, step in enumerate(run.plan, 1):
        if not ((record := records.get(number)) and (intent := record.intent)):
            continue
        if record.outcome in REFUSED:
            standing.append((number, intent))
        elif record.outcome is StepOutcome.MATCHED:
            standing = [
                (n, refused)
                for n, refused in standing
                if run.plan[n - 1].label != step.label
                or not (intent.creates or refused.record in ("", intent.record))
            ]
    return [number for number, _ in standing]


def overlap(one: Intent | None, other: Intent | None) -> bool:
    """Whether two calls write any of the same fields."""
    for mine, theirs in product(one.parts, other.parts) if one and other else ():
        if mine.record != theirs.record:
            continue
        if not (mine.before and mine.expected and theirs.before and theirs.expected):
            return True  # A create or a delete is of the whole record.
        if not mine.expected.digests.keys().isdisjoint(theirs.expected.digests):
            return True
    return False


def _not_written_over(part: Intent, later_parts: Sequence[Intent]) -> Intent:
    for later in later_parts:
        # One that found no record did not write over this one.
        if later.record == part.record and (later.before or not part.expected):
            if not (part.expected and later.expected):
                return part.model_copy(update={"before": NO_FIELDS, "expected": NO_FIELDS})
            part = _without(part, later.expected.digests)
    return part


def _moved_on(part: Intent, fields: Collection[str]) -> Intent:
    """These fields may hold any number but their old one. If they had no other, anything."""
    before = part.before.digests if part.before else {}
    if not (part.expected and (fields := part.expected.digests.keys() & fields)):
        return part
    loose = {
        "digests": part.expected.digests | dict.fromkeys(fields, ANY_OTHER),
        "tests": part.expected.tests | dict.fromkeys(fields, Test.NUMBER),
    }
    unchanged = [name for name in fields if part.expected.digests[name] == before.get(name)]
    return _without(
        part.model_copy(update={"expected": part.expected.model_copy(update=loose)}), unchanged
    )


def _overlaid(digests: Mapping[str, str], earlier: Mapping[str, str]) -> dict[str, str]:
    return {name: earlier.get(name, digest) for name, digest in digests.items()}


def _without(intent: Intent, fields: Collection[str]) -> Intent:
    def rest(image: Image | None) -> Image | None:
        if image is None:
            return None
        digests = {name: digest for name, digest in image.digests.items() if name not in fields}
        return image.model_copy(update={"digests": digests})

    narrowed = {"before": rest(intent.before), "expected": rest(intent.expected)}
    return intent.model_copy(update=narrowed)
