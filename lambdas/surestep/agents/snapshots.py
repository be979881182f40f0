"""Puts an agent away while the run waits, and brings it back."""

from strands import Agent, Snapshot
from strands.types.agent import AgentInput
from strands.types.interrupt import InterruptResponseContent
from strands.types.session import decode_bytes_values, encode_bytes_values

from surestep.core.words import WaitFor
from surestep.engine.attempt import Progress, Suspend
from surestep.engine.contract import ContractError
from surestep.guards import Ending

# Only these are resumed: answering another, such as a request for approval, would grant it.
JOB_INTERRUPT = "surestep-job-"
# The reason of a job's interrupt, when it is the server and not the job that is being waited for.
SERVER_THROTTLED = "Lambda throttled the job server (HTTP 429)."


def suspended(agent: Agent, ending: Ending, progress: Progress) -> Suspend:
    """Keep an agent that was throttled or interrupted, and say what it waits for."""
    if not all(interrupt.name.startswith(JOB_INTERRUPT) for interrupt in ending.interrupts):
        raise ContractError("the agent raised an interrupt, and nobody is there to answer it")
    keep(agent, ending, progress)
    if ending.stop == "throttled":
        return Suspend(WaitFor.MODEL, ending.error)
    if any(interrupt.reason == SERVER_THROTTLED for interrupt in ending.interrupts):
        return Suspend(WaitFor.JOB_SERVER, SERVER_THROTTLED)
    return Suspend(WaitFor.JOB)


def keep(agent: Agent, ending: Ending, progress: Progress) -> None:
    progress.agent = encode_bytes_values(agent.take_snapshot(preset="session").to_dict())
    progress.interrupts = [interrupt.id for interrupt in ending.interrupts]


def resume(agent: Agent, progress: Progress) -> AgentInput:
    """Restore the agent, and return the prompt that makes it carry on where it was."""
    agent.load_snapshot(Snapshot.from_dict(decode_bytes_values(progress.agent)))
    answers: list[InterruptResponseContent] = [
        {"interruptResponse": {"interruptId": interrupt, "response": "check again"}}
        for interrupt in progress.interrupts
    ]
    return answers or None
