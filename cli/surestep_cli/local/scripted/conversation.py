"""A Converse request, read as a model would read it."""

import json
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from surestep.agents.feedback import ASK_AGAIN
from surestep.faults.catalog import MISBEHAVE
from surestep_cli.local.converse import Json


@dataclass(frozen=True)
class Call:
    name: str
    arguments: Json
    text: str
    failed: bool

    @cached_property
    def result(self) -> Any:
        """The text as JSON, or None if it is not."""
        try:
            return json.loads(self.text)
        except ValueError:
            return None


class Conversation:
    def __init__(self, request: Json) -> None:
        blocks = [block for message in request["messages"] for block in message["content"]]
        results = {
            b["toolResult"]["toolUseId"]: b["toolResult"] for b in blocks if "toolResult" in b
        }
        specs = [
            t["toolSpec"] for t in request.get("toolConfig", {}).get("tools", []) if "toolSpec" in t
        ]
        self.request = request | {"messages": _without_asking_again(request["messages"])}
        self.system = _text(request.get("system", []))
        self.prompt = _text(request["messages"][0]["content"])
        self.tools: dict[str, Json] = {spec["name"]: spec["inputSchema"]["json"] for spec in specs}
        self.calls = [
            _call(b["toolUse"], results[b["toolUse"]["toolUseId"]])
            for b in blocks
            if "toolUse" in b
        ]
        self.turn = sum(message["role"] == "assistant" for message in request["messages"])
        self.misbehaviour: str = request.get("requestMetadata", {}).get(MISBEHAVE, "")

    def calls_to(self, tool: str) -> list[Call]:
        return [call for call in self.calls if call.name == tool]


def _without_asking_again(messages: list[Json]) -> list[Json]:
    """A script goes on with its task, and does not take "try again" for a new one."""
    kept: list[Json] = []
    for message in messages:
        if kept and _text(message["content"]) in ASK_AGAIN.values():
            kept.pop()
        else:
            kept.append(message)
    return kept


def _call(use: Json, result: Json) -> Call:
    text = _text(result["content"])
    # Strands sends the status only to some models, so a model goes by the words too.
    failed = result.get("status") == "error" or '"FAILED"' in text[:30] or text.startswith("Error")
    return Call(use["name"], use["input"], text, failed)


def _text(blocks: list[Json]) -> str:
    return "\n".join(
        block["text"] if "text" in block else json.dumps(block["json"])
        for block in blocks
        if "text" in block or "json" in block
    )
