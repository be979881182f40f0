"""The one entry to every task, for a Lambda and for the driver alike."""

from typing import Any, assert_never

from surestep.core.cursor import Cursor
from surestep.core.words import Task
from surestep.engine import close, verify
from surestep.engine.converse import converse
from surestep.engine.execute import execute
from surestep.engine.prepare import prepare
from surestep.engine.run import Run
from surestep.engine.undo import undo
from surestep.engine.validate import Start, validate
from surestep.engine.world import World

Json = dict[str, Any]


def run_task(world: World, event: Json, seconds: float) -> Json:
    """Do the event's task within `seconds`, and return the state that follows it."""
    task, deadline = Task(event["task"]), world.clock.monotonic() + seconds
    if task is Task.VALIDATE:
        return validate(world, Start.model_validate(event)).model_dump()
    cursor = Cursor.model_validate(event["cursor"])
    redriven = bool(event.get("execution", {}).get("RedriveCount"))
    return do_task(Run.load(world, cursor.run_id), task, cursor, deadline, redriven).model_dump()


def do_task(
    run: Run, task: Task, cursor: Cursor, deadline: float, redriven: bool = False
) -> Cursor:
    assert task is not Task.VALIDATE
    match task:
        case Task.COUNT_GATHERED:
            return close.count_gathered(run, cursor)
        case Task.AGENT:
            return converse(run, cursor, deadline)
        case Task.PREPARE:
            return prepare(run, cursor)
        case Task.EXECUTE:
            return execute(run, cursor, deadline)
        case Task.READ_BACK:
            return verify.read_back(run, cursor)
        case Task.UNDO:
            return undo(run, cursor)
        case Task.READ_UNDO_BACK:
            return verify.read_undo_back(run, cursor)
        case Task.READ_ALL:
            return verify.read_all(run, cursor, deadline)
        case Task.CHOOSE_ROLLBACK:
            return close.choose_rollback(run, cursor)
        case Task.WRITE_RECEIPT:
            return close.write_receipt(run, cursor, redriven=redriven)
        case _:
            assert_never(task)
