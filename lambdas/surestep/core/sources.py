"""The life of a `Gather` step. It only reads, so there is nothing to send again or to undo."""

from surestep.core import rules, runs
from surestep.core.cursor import Cursor
from surestep.core.events import Decision, Gathered, Read, State, StepEvent
from surestep.core.terms import FATAL, After, Next
from surestep.core.verdicts import Found, Verdict


def decide(state: State, read: StepEvent) -> Decision:
    """A bad source stays bad. An agent that did not finish may get another attempt."""
    assert isinstance(read, Read)
    cursor, verdict, report = state.cursor, read.verdict, state.report
    if not rules.is_an_answer(verdict) and (tries := cursor.tries + 1) < state.limits.reads:
        again = {"tries": tries, "wait": state.settle_seconds, "note": str(verdict)}
        return Decision(cursor.go(Next.READ_AGAIN, **again))
    after = cursor.go(Next.GATHERED)
    if verdict.found is Found.MATCHES and report.error:
        verdict = Verdict.absent(f"its agent did not finish: {report.error}")
        if report.stop not in FATAL and state.attempts_left:
            after = cursor.go(Next.EXECUTE, attempt=cursor.attempt + 1)
    return state.keep(Read(verdict, read.at), After.ATTEMPT, after.noting(str(verdict)))


def after_gathering(state: State, gathered: Gathered) -> Cursor:
    run, failed = state.run, [source for source in gathered.sources if not source.evidence]
    note = f"{run.gathers - len(failed)} of {run.gathers} sources are usable"
    if run.gathers - len(failed) >= run.min_gathered:
        return runs.begin(state, run.first_step).noting(note)
    problems = "; ".join(f"{run.plan[s.step - 1].label}: {s.problem}" for s in failed)
    reason = f"{note} and {run.min_gathered} required ({problems})"
    return state.cursor.go(Next.ROLL_BACK, step=failed[0].step, reason=reason, note=note)
