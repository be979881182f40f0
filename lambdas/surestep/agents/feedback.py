"""What a later attempt is told about the one before it."""

from collections.abc import Collection

from surestep.core.records import AttemptRecord, Reading
from surestep.core.verdicts import Found

FOUND = {
    Found.ABSENT: "Code read the backend and found nothing saved",
    Found.MISMATCH: "Code read the backend and found the wrong thing",
}
ADVICE = {
    "max_tokens": "Keep your replies and tool calls shorter.",
    "malformed_tool_use": "Give tool arguments as valid JSON, and keep them short.",
    "loop": "Do not repeat a call whose result you have.",
    **dict.fromkeys(["turns", "tool_calls", "tokens", "deadline"], "Use fewer, shorter steps."),
    "context_overflow": "Ask tools for less at a time.",
}


def feedback(last: AttemptRecord, reading: Reading | None, writes: Collection[str]) -> str:
    """Plain sentences: what code found, how the attempt ended, and what to do differently."""
    said = ["The last attempt does not stand."]
    if reading and writes:
        said.append(f"{FOUND.get(reading.verdict.found, 'Code read it')} ({reading.verdict}).")
    if not (report := last.report):
        said.append("It crashed or ran out of time.")
    elif report.error:
        said += [f"It stopped ({report.stop}): {report.error.rstrip('.')}."]
        said += [ADVICE.get(report.stop, "")]
    elif writes and not set(writes) & set(last.tools):
        said.append(f"It ended without calling {' or '.join(writes)}. Nobody can answer questions.")
    elif not report.claimed_done:
        said.append("Its last tool call failed.")
    return " ".join(filter(None, [*said, "Do the whole task again, from the start."]))
