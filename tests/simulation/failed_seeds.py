"""Every seed that has broken a guarantee, with the edit that would bring its fault back.

The tests run each seed as the code is, and with that edit. If a change makes a seed play another
run, so that the edit no longer shows, search for a seed that does and add it.
"""

from simulation.mutation import Mutant

COVERED_COUNTER = Mutant(
    "core.restoring.after_restoring", " or effects.is_counted(step)", "", needs=""
)
CALL_THAT_NEVER_LEFT = Mutant(
    "core.undoing._refusal_belies_the_read", " if send.answer is not Answer.NOT_RUN", "", needs=""
)
UNDO_WITH_NO_READ = Mutant("core.undoing.should_undo", "state.cursor.undo > 0", "True", needs="")
REFUSAL_BEHIND_A_DOUBT = Mutant(
    "core.rules.objection", "in earlier)", "in writes_of(step, earlier, call.key))", needs=""
)

FAILED_SEEDS = {
    1777143: COVERED_COUNTER,
    612622: CALL_THAT_NEVER_LEFT,
    622378: CALL_THAT_NEVER_LEFT,
    648998: CALL_THAT_NEVER_LEFT,
    538184661047: UNDO_WITH_NO_READ,
    538184678827: UNDO_WITH_NO_READ,
    538184772671: UNDO_WITH_NO_READ,
    752848195274: REFUSAL_BEHIND_A_DOUBT,
}
