"""The verify loop's decisions, as pure functions: a verdict in, the next state out."""

from collections.abc import Mapping
from dataclasses import dataclass

from surestep.engine.cursor import Cursor, Next
from surestep.engine.records import AttemptRecord
from surestep.engine.verdicts import Found, Verdict

# A rollback undoes as this attempt, so its tombstone stands above every real one.
ROLLBACK_ATTEMPT = 1000
# Pauses in one run: for a throttle to pass, or to give a reviewer an invocation of its own.
MAX_PAUSES = 60
# Pauses in a row, with no reply from the model in between, before a throttle is taken to last.
MODEL_PAUSES, JOB_SERVER_PAUSES = 3, 10
MAX_JOB_SERVER_PAUSE = 30


@dataclass(frozen=True)
class Rules:
    """The deployment's limits and one step's declarations, together."""

    first_step: int
    last_step: int
    attempts: int
    reads: int
    undos: int
    settle_seconds: int
    fenced: bool = True
    irreversible: bool = False
    visible_within: int | None = None

    @property
    def wait(self) -> int:
        return max(self.settle_seconds, self.visible_within or 0)

    def accounts_for(self, attempt: AttemptRecord) -> bool:
        """Whether no unfenced write of the attempt can still turn up after a settle period."""
        return not attempt.writes or (not attempt.in_doubt and self.visible_within is not None)


def after_read(
    cursor: Cursor, verdict: Verdict, rules: Rules, attempt: AttemptRecord, fatal: str = ""
) -> Cursor:
    """After reading an attempt back. `fatal` is why another attempt would be pointless."""
    if verdict.found is Found.MATCHES:
        # Of several unfenced writes, a surplus one may still be on its way.
        accounted = not attempt.in_doubt
        if attempt.writes <= 1 or (accounted and cursor.settled):
            if cursor.step == rules.last_step:
                return cursor.go(Next.READ_ALL)
            return cursor.go(Next.EXECUTE, step=cursor.step + 1, attempt=1)
    else:
        accounted = rules.accounts_for(attempt)

    seen = verdict.found is not Found.UNKNOWN and accounted
    if not (seen and cursor.settled):
        if (tries := cursor.tries + 1) < rules.reads:
            settled = seen or cursor.settled
            return cursor.go(Next.READ_AGAIN, tries=tries, wait=rules.wait, settled=settled)
        if accounted or verdict.found is Found.UNKNOWN:
            return _give_up(cursor, f"could not be read back in {tries} reads ({verdict})")
        return _give_up(cursor, f"sent a write that may yet land, so it sends no more ({verdict})")

    if fatal:
        return _give_up(cursor, f"cannot go on: {fatal}")
    if cursor.attempt >= rules.attempts:
        return _give_up(cursor, f"was not done in {cursor.attempt} attempts ({verdict})")
    if verdict.found is Found.ABSENT:
        return cursor.go(Next.EXECUTE, attempt=cursor.attempt + 1)
    if rules.irreversible:
        return _give_up(cursor, f"is wrong and cannot be undone ({verdict})")
    return cursor.go(Next.UNDO)


def is_undone(cursor: Cursor, verdict: Verdict, rules: Rules, *, accounted: bool) -> bool:
    """Nothing is live, and nothing can become live."""
    if verdict.found is not Found.ABSENT:
        return False
    if rules.fenced:
        return verdict.tombstone >= cursor.attempt
    return accounted and (cursor.settled or rules.visible_within == 0)


def after_undo(cursor: Cursor, rules: Rules, *, undone: bool, accounted: bool) -> Cursor:
    """After reading an undo back, before a retry or in a rollback."""
    if not undone and (tries := cursor.tries + 1) < rules.undos:
        return cursor.go(Next.UNDO_AGAIN, tries=tries, wait=rules.wait, settled=accounted)
    if cursor.rollback_from:
        # A step that would not come undone is named in the receipt; the others still get theirs.
        return roll_back(cursor, cursor.step - 1, rules.first_step)
    if undone:
        return cursor.go(Next.EXECUTE, attempt=cursor.attempt + 1)
    return _give_up(cursor, "left a wrong record that could not be undone")


def roll_back(cursor: Cursor, step: int, first_step: int) -> Cursor:
    if step < first_step:
        return cursor.go(Next.RECEIPT)
    return cursor.go(Next.UNDO, step=step, attempt=ROLLBACK_ATTEMPT)


def after_last_read(cursor: Cursor, verdicts: Mapping[int, Verdict], rules: Rules) -> Cursor:
    """After reading every step once more. RECEIPT here means that the run may commit."""
    steps = range(rules.first_step, rules.last_step + 1)
    step = next((n for n in steps if verdicts[n].found is not Found.MATCHES), None)
    if step is None:
        return cursor.go(Next.RECEIPT)
    seen = verdicts[step].found is not Found.UNKNOWN
    if not (seen and cursor.settled) and (tries := cursor.tries + 1) < rules.reads:
        return cursor.go(Next.READ_ALL_AGAIN, tries=tries, wait=rules.wait, settled=seen)
    reason = f"step {step} no longer held at the last read ({verdicts[step]})"
    return cursor.go(Next.ROLL_BACK, step=step, reason=reason)


def after_gather(cursor: Cursor, verdict: Verdict, rules: Rules, *, agent_failed: bool) -> Cursor:
    """After checking a Gather step. A bad source stays bad; an agent may get another go."""
    if verdict.found is Found.UNKNOWN and (tries := cursor.tries + 1) < rules.reads:
        return cursor.go(Next.READ_AGAIN, tries=tries, wait=rules.wait)
    if verdict.found is Found.MATCHES and agent_failed and cursor.attempt < rules.attempts:
        return cursor.go(Next.EXECUTE, attempt=cursor.attempt + 1)
    return cursor.go(Next.GATHERED)


def job_waits(job_seconds: int) -> list[int]:
    """The Wait states of one attempt: doubling, and adding up to its deadline."""
    waits: list[int] = []
    while left := job_seconds - sum(waits):
        waits.append(min(2 ** (len(waits) + 1), left))
    return waits


def model_pause(in_a_row: int, window: int, luck: float) -> int | None:
    """Seconds that outlast a quota's window, or None to give up. `luck`, 0 to 1, spreads runs."""
    return round(window * (1 + luck / 4)) if in_a_row < MODEL_PAUSES else None


def job_server_pause(in_a_row: int, luck: float) -> int | None:
    """Lambda limits how many functions run at once, so there is room as soon as one ends."""
    longest = min(4 << in_a_row, MAX_JOB_SERVER_PAUSE)
    return 1 + round((longest - 1) * luck) if in_a_row < JOB_SERVER_PAUSES else None


def _give_up(cursor: Cursor, why: str) -> Cursor:
    return cursor.go(Next.ROLL_BACK, reason=f"step {cursor.step} {why}")
