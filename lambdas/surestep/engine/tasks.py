"""The one entry to every task, for a Lambda and for the driver alike."""

from typing import Any, assert_never

from surestep.core.cursor import Cursor
from surestep.core.words import Task
from surestep.engine import close, verify
from surestep.engine.execute import execute
from surestep.engine.run import Run
from surestep.engine.undo import undo
from surestep.engine.validate import Start, validate
from surestep.engine.world import World

Json = dict[str, Any]


def run_task(world: World, event: Json, seconds: float) -> Json:
    """Do the event's task within `seconds`, and return the state that follows it."""
    return _run(world, Task(event["task"]), event, world.clock.monotonic() + seconds).model_dump()


def _run(world: World, task: Task, event: Json, deadline: float) -> Cursor:
    if task is Task.VALIDATE:
        return validate(world, Start.model_validate(event))
    cursor = Cursor.model_validate(event["cursor"])
    run = Run.load(world, cursor.run_id)
    match task:
        case Task.COUNT_GATHERED:
            return close.count_gathered(run, cursor)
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
            redriven = bool(event.get("execution", {}).get("RedriveCount"))
            return close.write_receipt(run, cursor, redriven=redriven)
        case _:
            assert_never(task)
