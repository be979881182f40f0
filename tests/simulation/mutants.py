"""Each safety rule, and the edit that takes it out. The simulation must notice every one."""

from simulation.effects.mutants import OF_EFFECTS
from simulation.mutation import Mutant


def _in(function: str, *edits: tuple[str, str, str]) -> list[Mutant]:
    return [Mutant(function, *edit) for edit in edits]


MUTANTS = [
    *_in(
        "core.rules.is_overruled",
        ("run.decision is not Choice.ROLLBACK", "False", "STRAY_TASK"),
        ("not run.open_workflow", "False", "TASK_REPEATED TIMES_OUT keyless"),
        ("run.decision is not None", "False", "STOPPED"),
    ),
    *_in(
        "core.rules.is_over",
        ("attempt.sealed", "False", "TASK_OUTLIVES_ITS_CALLER"),
        ("attempt.report is not None", "False", "TASK_REPEATED"),
    ),
    *_in(
        "core.rules.writes_of",
        ("send.key == key", "True", "DROPPED TIMES_OUT idempotent bound"),
        ("send.answer is not Answer.NOT_RUN", "True", "BAD_ARGUMENTS keyless"),
        ("step.delivery is Delivery.KEYLESS", "False", "REFUSES_FALSELY CALLS_AGAIN keyless bound"),
        ("min(known, send, key=", "min([send], key=", "TIMES_OUT REFUSES idempotent"),
    ),
    *_in(
        "core.rules.objection",
        ("send.answer is Answer.DECLINED", "False", "DECLINES CALLS_AGAIN fenced"),
        ("(same or step.one_write)", "step.one_write", "CALLS_AGAIN keyless"),
        ("(same or step.one_write)", "same", "CALLS_AGAIN keyless one_write"),
        ("step.delivery is Delivery.FENCED", "True", "CALLS_AGAIN TIMES_OUT keyless"),
        ("and are_in_turn(step, [*writes, call])", "", "CALLS_AGAIN ANSWERS_IN_TEXT keyless"),
        (
            "(same and step.delivery is Delivery.IDEMPOTENT)",
            "same",
            "CALLS_AGAIN TIMES_OUT keyless",
        ),
        ("(same and step.delivery", "(step.delivery", "CALLS_AGAIN TIMES_OUT idempotent"),
    ),
    *_in(
        "core.rules.may_have_landed",
        ("step.visible_within is None", "True", "REFUSES_FALSELY CALLS_AGAIN keyless bound"),
    ),
    *_in(
        "core.rules.belief_in_match",
        ("len(sent) <= 1", "True", "CALLS_AGAIN keyless bound=30"),
        ("will_show(step, sent) or", "True or", "CALLS_AGAIN SHOWS_LATE keyless bound=None"),
        ("or are_in_turn(step, sent)", "", "put+post bound=None"),
        ("Belief.ONCE_SETTLED", "Belief.NOW", "CALLS_AGAIN keyless bound=30"),
    ),
    *_in(
        "core.rules.needs_a_read_before",
        ("len(step.writes) > 1", "False", "put+post bound=None"),
    ),
    *_in(
        "core.rules.has_shown",
        ("saw != write.saw", "True", "CALLS_ANOTHER_TOOL ANSWERS_IN_TEXT put+post"),
    ),
    *_in(
        "core.rules.are_in_turn",
        ("has_shown(last, then.saw)", "True", "CALLS_ANOTHER_TOOL ANSWERS_IN_TEXT keyless"),
        (
            "then.saw[0] is not Found.MATCHES",
            "True",
            "CALLS_ANOTHER_TOOL SHOWS_LATE keyless bound=None put alone agent",
        ),
    ),
    *_in(
        "core.rules.will_show",
        ("acknowledged and", "", "TIMES_OUT keyless bound"),
        ("and step.visible_within is not None", "", "SHOWS_LATE keyless bound=None"),
    ),
    *_in(
        "core.rules.is_accounted_for",
        (
            "belief_in_match(step, writes) is not Belief.NEVER",
            "True",
            "CALLS_AGAIN SHOWS_LATE keyless bound=None",
        ),
        ("Found.MISMATCH in seen and", "", "ANSWERS_IN_TEXT keyless bound"),
        (
            "and [write.answer for write in sent] == [Answer.UNCLEAR]",
            "",
            "TIMES_OUT keyless put+post",
        ),
        (
            "return step.visible_within is not None",
            "return True",
            "GARBLED ANSWERS_IN_TEXT UNDO_DROPPED keyless bound=None put once",
        ),
        ("return will_show(step, sent)", "return True", "TIMES_OUT keyless"),
    ),
    *_in("core.rules.is_settled", ("cursor.settled", "True", "keyless bound")),
    *_in(
        "core.rules.is_an_answer",
        ("verdict.found is not Found.UNKNOWN", "True", "READ_FAILS keyless bound"),
    ),
    *_in(
        "core.rules.may_repeat_key",
        ("step.delivery is Delivery.IDEMPOTENT", "True", "TIMES_OUT keyless"),
        ("and in_doubt", "and False", "TIMES_OUT idempotent"),
    ),
    *_in(
        "core.rules.may_undo",
        ("not step.irreversible", "True", "GARBLED irreversible"),
        ("step.delivery is Delivery.FENCED", "False", "SKIPS_A_WRITE fenced"),
        ("bool(unrefused(writes))", "bool(writes)", "lookalike"),
        ("bool(unrefused(writes))", "True", "lookalike SKIPS_A_WRITE"),
    ),
    *_in(
        "core.rules.is_beyond_recall",
        ("Found.MATCHES in seen", "False", "SOMEONE_MEDDLES irreversible"),
        ("Found.MISMATCH in seen", "False", "SOMEONE_MEDDLES GARBLED irreversible"),
    ),
    *_in(
        "core.rules.refusal_counts",
        ("verdict.found is Found.ABSENT", "True", "REFUSES_FALSELY GARBLED"),
    ),
    *_in(
        "core.rules.is_fenced_off",
        ("verdict.tombstone >= cursor.fence", "True", "TIMES_OUT UNDO_TIMES_OUT fenced"),
    ),
    *_in(
        "core.rules.undos_are_answered",
        ("Answer.NONE not in undos", "True", "GARBLED UNDO_TIMES_OUT bound"),
    ),
    *_in("core.rules.still_holds", ("verdict.found is Found.MATCHES", "True", "SOMEONE_MEDDLES")),
    *_in(
        "core.rules.unrefused",
        ("write.answer not in REFUSALS", "write.answer is Answer.SUCCESS", "TIMES_OUT keyless"),
    ),
    *_in(
        "core.decide._after_attempt",
        (
            "accounted = rules",
            "accounted = True or rules",
            "TIMES_OUT ANSWERS_IN_TEXT keyless",
        ),
        (
            "+ 1)\n    if (tries",
            "+ 1, key=cursor.key + 1)\n    if (tries",
            "TIMES_OUT idempotent",
        ),
    ),
    *_in(
        "core.decide._try_again",
        ("_declined(state)", "False", "DECLINES"),
        (
            "if rules.is_beyond",
            "if False and rules.is_beyond",
            "SOMEONE_MEDDLES GARBLED irreversible",
        ),
        ('"key": cursor.key + 1', '"key": cursor.key', "DROPPED idempotent bound"),
        ("verdict.found is not Found.MISMATCH", "True", "GARBLED"),
    ),
    *_in(
        "core.decide._may_repeat",
        ("not _declined(state)", "True", "DECLINES TIMES_OUT idempotent"),
    ),
    *_in(
        "core.decide._unless_vetoed",
        ("report.passed_review == verdict.evidence", "True", "VETOES reviewed"),
    ),
    *_in(
        "core.committing.after_last_read",
        ("and state.step.reviewed", "and False", "SOMEONE_MEDDLES reviewed"),
    ),
    *_in("core.decide._after_gathering", (">= run.min_gathered", ">= 0", "bad")),
    *_in(
        "core.undoing._in_rollback",
        ("accounted and not", "not", "TIMES_OUT keyless"),
        ("settled=accounted", "settled=True", "STOPPED_AT_A_WRITE bound=30"),
    ),
    *_in(
        "core.undoing._before_retry",
        ("key=cursor.key + 1", "key=cursor.key", "GARBLED idempotent bound"),
    ),
    *_in(
        "core.undoing._stays_absent",
        ("verdict.found is not Found.ABSENT", "False", "UNDO_DROPPED GARBLED"),
        ("state.step.visible_within == 0", "True", "STOPPED bound"),
    ),
    *_in(
        "core.undoing.seen_so_far",
        ("r.attempt >= since", "True", "GARBLED ANSWERS_IN_TEXT keyless bound"),
        (
            "state.step.irreversible",
            "False",
            "TASK_REPEATED SOMEONE_MEDDLES DROPPED irreversible bound",
        ),
    ),
    *_in("engine.verify.read_back", ("run.ledger.seal(", "(", "TASK_LATE keyless")),
    *_in(
        "engine.verify.read_undo_back",
        ("not attempt.sealed", "False", "STOPPED STALLS keyless"),
        ("tried + 1", "0", "GARBLED TASK_OUTLIVES_ITS_CALLER bound"),
    ),
    *_in(
        "engine.sender.Sender.announce", ("if not self", "if None is self", "TASK_REPEATED keyless")
    ),
    *_in(
        "engine.memory.MemoryLedger.announce",
        ("len(record.sends) < number", "True", "TASK_REPEATED keyless"),
    ),
    *_in(
        "engine.memory.MemoryLedger.choose",
        ("self._runs[run_id].decision is None", "True", "STOPPED STALLS alone"),
    ),
    *_in(
        "engine.sender.answer_to",
        ("return Answer.NONE", "return Answer.REFUSED", "TIMES_OUT by_code keyless"),
    ),
    *_in(
        "engine.undo.undo",
        (
            "not run.ledger.announce_undo",
            "None is run.ledger.announce_undo",
            "GARBLED TASK_OUTLIVES_ITS_CALLER bound",
        ),
    ),
    *_in("engine.execute.execute", ("run.reload()", "pass", "STOPPED")),
    *_in(
        "engine.run.Run.follow",
        ("self.record.decision is not decision.choice", "False", "STRAY_TASK"),
    ),
    *_in(
        "engine.run.Run.step",
        (
            "self.world.unused_steps[self.id].take(planned.identity, self._split)",
            "dict(enumerate(self._split().values(), 1)).get(number)",
            "DEPLOY",
        ),
    ),
    *_in("core.records.key_of", (", salt)))", ")))", "twins")),
    *_in("engine.close.store_once", (', IfNoneMatch="*"', "", "STOPPED")),
    *_in(
        "engine.validate._close",
        ("world.is_running(run, start.execution)", "False", "EARLY_CLOSE"),
    ),
    *OF_EFFECTS,
]
