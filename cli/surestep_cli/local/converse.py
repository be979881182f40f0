"""The Converse API's shapes, and the requests that Bedrock refuses but botocore lets through."""

import json
import re
import uuid
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

Json = dict[str, Any]
Responder = Callable[[Json], Json]

# Token counts are estimates from size. The window is that of a typical model.
BYTES_PER_TOKEN = 4
CONTEXT_TOKENS = 200_000

STATUS = {
    "ValidationException": 400,
    "AccessDeniedException": 403,
    "ResourceNotFoundException": 404,
    "ModelErrorException": 424,
    "ThrottlingException": 429,
    "ServiceUnavailableException": 503,
}


class BedrockError(Exception):
    def __init__(self, code: str, message: str) -> None:
        super().__init__(f"{code}: {message}")
        self.code, self.message, self.status = code, message, STATUS.get(code, 500)


@dataclass(frozen=True)
class Turn:
    """What a model says next: text, tool calls, or both."""

    text: str = ""
    calls: list[tuple[str, Json]] = field(default_factory=list)
    stop: str = ""


def call(tool: str, /, **arguments: Any) -> Turn:
    return Turn(calls=[(tool, arguments)])


def say(text: str) -> Turn:
    return Turn(text)


def reply(request: Json, turn: Turn) -> Json:
    content: list[Json] = [{"text": turn.text}] if turn.text else []
    for name, arguments in turn.calls:
        use = {"toolUseId": f"tooluse_{uuid.uuid4().hex[:22]}", "name": name, "input": arguments}
        content.append({"toolUse": use})
    return {
        "output": {"message": {"role": "assistant", "content": content}},
        "stopReason": turn.stop or ("tool_use" if turn.calls else "end_turn"),
        "usage": estimated_usage(request, content),
        "metrics": {"latencyMs": 0},
    }


def estimated_usage(request: Json, content: list[Json]) -> Json:
    sent, received = input_tokens(request), _tokens(content)
    return {"inputTokens": sent, "outputTokens": received, "totalTokens": sent + received}


def input_tokens(request: Json) -> int:
    return _tokens([request.get(part) or [] for part in ("system", "messages", "toolConfig")])


def check(request: Json) -> None:
    if problem := _problem(request):
        raise BedrockError("ValidationException", problem)


def _problem(request: Json) -> str | None:
    messages = request.get("messages", [])
    if not messages or messages[0]["role"] != "user":
        return "A conversation must start with a user message."
    if input_tokens(request) > CONTEXT_TOKENS:
        return "Input is too long for requested model."
    for tool in request.get("toolConfig", {}).get("tools", []):
        spec = tool.get("toolSpec")
        if spec and not (
            re.fullmatch(r"[a-zA-Z0-9_-]{1,64}", spec["name"]) and spec.get("description", "-")
        ):
            return "A tool needs a name of letters, digits, _ and -, and a description."
    asked: set[str] = set()
    for message in messages:
        blocks = message["content"]
        results = [block["toolResult"] for block in blocks if "toolResult" in block]
        if {result["toolUseId"] for result in results} != asked:
            return "Each toolUse must be answered by one toolResult in the next message."
        asked = {block["toolUse"]["toolUseId"] for block in blocks if "toolUse" in block}
        if asked and "toolConfig" not in request:
            return "The toolConfig field must be defined when using toolUse and toolResult blocks."
        if not blocks or any(r.get("status") == "error" and not r["content"] for r in results):
            return "The content field is empty."
        inner = [block for result in results for block in result["content"]]
        if any(not block.get("text", "-").strip() for block in blocks + inner):
            return "The text field in a ContentBlock is blank."
    return "The last toolUse has no toolResult." if asked else None


def _tokens(value: Any) -> int:
    return -(-len(json.dumps(value, separators=(",", ":"))) // BYTES_PER_TOKEN)
