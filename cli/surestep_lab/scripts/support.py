"""The scripted support agent. For each sentence it looks the order up, then goes by keywords."""

import re
from collections.abc import Iterator

from surestep_cli.local.converse import Json, Turn, say
from surestep_cli.local.scripted.any_tools import spoiled
from surestep_cli.local.scripted.conversation import Call, Conversation

ORDER = re.compile(r"\b[A-Z]\d+(?:-\d+)?\b")
SENTENCE_END = re.compile(r"(?<=[.?!])\s+")
ADDRESS = re.compile(r"\bto (\d+ .*?)[.?!]?$")
AMOUNT = re.compile(r"\$(\d+(?:\.\d+)?)")

Move = tuple[str, Json]


def script(talk: Conversation) -> Turn | None:
    if not {"get_order", "cancel_order", "remove_item"} <= talk.tools.keys():
        return None
    messages = talk.request["messages"]
    said = [
        (place, message["content"][0]["text"])
        for place, message in enumerate(messages)
        if message["role"] == "user" and "text" in message["content"][0]
    ]
    start, text = said[-1]
    this_turn = Conversation(talk.request | {"messages": messages[start:]})
    # A sentence that names no order is about the last one named, or else the first that will be.
    earlier = [found for _, words in said[:-1] for found in ORDER.findall(words)]
    if not (named := earlier[-1:] or ORDER.findall(text)):
        return say("Which order is this about?")

    order_id, replies = named[0], []
    for sentence in SENTENCE_END.split(text.strip()):
        order_id = next(iter(ORDER.findall(sentence)), order_id)
        lookup: Move = ("get_order", {"order_id": order_id})
        if not (found := _made(this_turn, lookup)):
            return Turn(calls=[lookup])
        for tool, arguments in () if found.failed else _wishes(sentence, found.result["data"]):
            if talk.misbehaviour == "model_wrong_args":
                arguments = {name: spoiled(value) for name, value in arguments.items()}
            move = tool, {"order_id": order_id} | arguments
            if not (made := _made(this_turn, move)):
                return Turn(calls=[move])
            replies.append(_told(made))
    return say(" ".join(replies) or _described(this_turn.calls[-1]))


def _wishes(sentence: str, order: Json) -> Iterator[Move]:
    words = sentence.lower()
    items = [name for name in order["items"] if name in words]
    if "refund" in words:
        stated = [float(amount) for amount in AMOUNT.findall(sentence)]
        prices = [float(order["items"][name]["price"]) for name in items]
        yield "refund", {"dollars": sum(stated or prices) or float(order["refundable"])}
    elif items and re.search(r"remove|take|drop|cancel", words):
        yield from (("remove_item", {"item": name}) for name in items)
    elif "cancel" in words:
        yield "cancel_order", {}
    elif address := ADDRESS.search(sentence):
        yield "change_address", {"address": address[1]}


def _made(talk: Conversation, move: Move) -> Call | None:
    return next((made for made in talk.calls_to(move[0]) if made.arguments == move[1]), None)


def _told(made: Call) -> str:
    return str(made.result["message"]) if isinstance(made.result, dict) else made.text


def _described(lookup: Call) -> str:
    if lookup.failed:
        return _told(lookup)
    return "Order {order_id} is {status}, for {address}.".format(**lookup.result["data"])
