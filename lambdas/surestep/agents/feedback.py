"""What a model is told about its last attempt, or about its last reply."""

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

_GO_ON = "Do not repeat a call that succeeded. Do what is left, if anything, and say what was done."
_EMPTY = f"Your last reply was empty. {_GO_ON}"
_GARBLED = f"Your last reply could not be read, and was ignored. {_GO_ON}"
_TOO_LONG = f"Your last reply was cut off, and was ignored, so keep the next one short. {_GO_ON}"
# By what was wrong with a reply.
ASK_AGAIN = {
    "empty_reply": _EMPTY,
    "malformed_tool_use": _GARBLED,
    "malformed_model_output": _GARBLED,
    "cut_reply": _TOO_LONG,
    "max_tokens": _TOO_LONG,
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
