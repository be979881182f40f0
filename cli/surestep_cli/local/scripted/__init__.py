"""The scripted model. It decides from the request alone, and believes what tools say."""

from collections.abc import Callable

from surestep_cli.local import converse
from surestep_cli.local.converse import BedrockError, Json, Turn, say
from surestep_cli.local.scripted import any_tools
from surestep_cli.local.scripted.conversation import Conversation

Script = Callable[[Conversation], Turn | None]
"""Returns the model's next turn, or None if the conversation is not its own."""


def respond(request: Json, scripts: list[Script] | None = None) -> Json:
    converse.check(request)
    talk = Conversation(request)
    turns = (script(talk) for script in (misbehave, *(scripts or []), any_tools.script))
    return converse.reply(request, next(turn for turn in turns if turn))


def misbehave(talk: Conversation) -> Turn | None:
    """The model faults that look the same in any workflow. A script plays model_wrong_args."""
    match talk.misbehaviour:
        case "model_throttle":
            raise BedrockError("ThrottlingException", "Too many tokens, please wait.")
        case "model_false_claim":
            return say("Done. Everything is confirmed.")
        case "model_malformed":
            return Turn('{"name": "', stop="malformed_tool_use")
        case "model_loop" if talk.calls:
            return Turn(calls=[(talk.calls[0].name, talk.calls[0].arguments)])
    return None
