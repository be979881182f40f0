"""The script for an agent that the scripted model has never met.

It calls each tool once, in the order offered, if it can find the tool's required arguments by
name in JSON in the prompt or in an earlier result. If the prompt has objects that name a tool,
such as {"call": "cancel", "order_id": "A1"}, it makes just those calls.
"""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from surestep_cli.local.converse import Json, Turn, call, say
from surestep_cli.local.scripted.conversation import Conversation


def script(talk: Conversation) -> Turn:
    if talk.calls and talk.calls[-1].failed:
        return say(f"I could not finish: {talk.calls[-1].name} failed.")
    known: Json = {}
    for text in (talk.prompt, *(made.text for made in talk.calls)):
        # One named call's arguments are not another's.
        known = dict(_fields([one for one in _objects(text) if not _is_call(one, talk)])) | known
    for tool, given in _still_to_call(talk):
        schema, values = talk.tools[tool], known | given
        if given or set(schema.get("required", [])) <= values.keys():
            arguments = {name: values[name] for name in schema["properties"] if name in values}
            if talk.misbehaviour == "model_wrong_args":
                arguments = {name: spoiled(value) for name, value in arguments.items()}
            return call(tool, **arguments)
    if talk.calls:
        return say("Done.")
    needs = "; ".join(
        f"{t} needs {', '.join(s.get('required', []))}" for t, s in talk.tools.items()
    )
    return say(
        f"The scripted model can call no tool: {needs}; the prompt's JSON has {list(known)}."
    )


def _still_to_call(talk: Conversation) -> list[tuple[str, Json]]:
    named = [one for one in _objects(talk.prompt) if _is_call(one, talk)]
    if named:
        return [(one["call"], one) for one in named[len(talk.calls) :]]
    return [(tool, {}) for tool in talk.tools if not talk.calls_to(tool)]


def _is_call(found: Json, talk: Conversation) -> bool:
    return isinstance(name := found.get("call"), str) and name in talk.tools


def _objects(text: str) -> Iterator[Any]:
    for brace in re.finditer(r"\{", text):
        with suppress(ValueError):
            yield json.JSONDecoder().raw_decode(text, brace.start())[0]


def _fields(objects: list[Json]) -> Iterator[tuple[str, Any]]:
    """Nested objects are found again on their own, and the outermost name wins."""
    for found in reversed(objects):
        yield from found.items()


def spoiled(value: Any) -> Any:
    """An argument as the fault model_wrong_args gives it."""
    if isinstance(value, str):
        return value + "1"
    return value + 1 if type(value) in (int, float) else value
