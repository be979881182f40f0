"""A run as it happens, and how it ended."""

from typing import Any

from surestep.core.receipt import Receipt
from surestep.core.words import Phase
from surestep_cli import terminal

# The tasks that are about one attempt at one step.
OF_A_STEP = {"Execute", "Read back", "Undo", "Read undo back", "Gather source", "Check source"}


def show_task(name: str, before: dict[str, Any], after: dict[str, Any]) -> None:
    if error := after.get("error"):
        note, style = f"the task failed with {error.get('Error')}", "red"
    elif name == "Validate" or not (note := after.get("note", "")):
        return
    else:
        style = terminal.STYLES.get(note.partition(":")[0], "")
    where = ""
    if name in OF_A_STEP:
        attempt = (
            "rollback" if before.get("phase") == Phase.ROLLBACK else f"attempt {before['attempt']}"
        )
        where = f"step {before['step']}, {attempt}"
    again = (
        "; will look again" if after.get("next", "").endswith("_again") and name != "Undo" else ""
    )
    terminal.say(f"  {where:<18} {name.lower():<19} {note[:300]}{again}", style)


def show_outcome(receipt: Receipt) -> None:
    terminal.say(f"{receipt.status}: {receipt.reason}", terminal.STYLES[receipt.status])
    for left in receipt.left_behind:
        terminal.say(f"  may be left: {left}. Last seen: {left.evidence or 'nothing'}", "red")
