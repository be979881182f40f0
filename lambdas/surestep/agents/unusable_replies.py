"""Asks the model again after a reply that cannot be used, such as an empty or a garbled one."""

from strands import Agent
from strands.hooks import AfterModelCallEvent, HookOrder
from strands.types.content import Message

from surestep.agents.feedback import ASK_AGAIN
from surestep.guards.model_errors import explain, is_model_error

# In a row. A reply that can be used starts the count afresh.
MAX_ASKS = 2

# It stands in for the reply, because some providers want the two roles to take turns.
_NO_REPLY = "..."


class AskAgain:
    """Drops the reply, and tells the model why. The new call comes out of the same budget.

    Once the asks are used up, the reply stands and ends the agent with its own reason.
    """

    def __init__(self, agent: Agent) -> None:
        self._asks = 0
        # After the agent's own hooks, which may have asked for a retry already.
        agent.hooks.add_callback(AfterModelCallEvent, self._check, order=HookOrder.SDK_LAST)

    def _check(self, event: AfterModelCallEvent) -> None:
        if event.retry:
            return
        request = ASK_AGAIN.get(_stop_of(event))
        if request and self._asks < MAX_ASKS:
            self._asks += 1
            event.agent.messages += [
                {"role": "assistant", "content": [{"text": _NO_REPLY}]},
                {"role": "user", "content": [{"text": request}]},
            ]
            event.retry = True
        elif event.stop_response and not request:
            self._asks = 0


def _stop_of(event: AfterModelCallEvent) -> str:
    if event.exception:
        # Bedrock may report a garbled tool call as an error of the model.
        garbled = is_model_error(event.exception)
        return "malformed_tool_use" if garbled else explain(event.exception).stop
    assert event.stop_response
    stop, reply = event.stop_response.stop_reason, event.stop_response.message
    return "empty_reply" if stop in ("end_turn", "tool_use") and _is_empty(reply) else stop


def _is_empty(reply: Message) -> bool:
    return not any(
        "toolUse" in block or "citationsContent" in block or block.get("text", "").strip()
        for block in reply["content"]
    )
