"""Stand-ins on loopback for Bedrock, an OpenAI-compatible server and a refusing AWS."""

import json
import threading
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

from werkzeug import Request, Response
from werkzeug.serving import make_server

from surestep_cli.local import scripted
from surestep_lab.scripts import support, trip


@dataclass
class Server:
    url: str = ""
    requests: list[Request] = field(default_factory=list)


@contextmanager
def serving(answer):
    seen = Server()

    @Request.application
    def application(request):
        request.get_data()
        seen.requests.append(request)
        return answer(request)

    server = make_server("127.0.0.1", 0, application, threaded=True)
    seen.url = f"http://127.0.0.1:{server.port}"
    threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
    try:
        yield seen
    finally:
        server.shutdown()


def refusing(code, message, status=400):
    """In the protocol of whichever service was called."""

    def answer(request):
        if request.mimetype == "application/x-www-form-urlencoded":
            error = f"<Error><Code>{code}</Code><Message>{message}</Message></Error>"
            return Response(f"<ErrorResponse>{error}</ErrorResponse>", status)
        body = json.dumps({"__type": code, "message": message})
        return Response(body, status, {"x-amzn-ErrorType": code})

    return answer


def bedrock(request):
    scripts = [trip.script, support.script]
    return Response(json.dumps(scripted.respond(request.get_json(force=True), scripts)))


def openai(request):
    """The scripted model again, behind streamed chat completions."""
    reply = scripted.respond(_as_converse(request.get_json()), [trip.script, support.script])
    blocks, usage = reply["output"]["message"]["content"], reply["usage"]
    calls = [
        {
            "index": index,
            "id": use["toolUseId"],
            "type": "function",
            "function": {"name": use["name"], "arguments": json.dumps(use["input"])},
        }
        for index, use in enumerate(block["toolUse"] for block in blocks if "toolUse" in block)
    ]
    delta = {"content": "".join(block.get("text", "") for block in blocks), "tool_calls": calls}
    counts = {
        "prompt_tokens": usage["inputTokens"],
        "completion_tokens": usage["outputTokens"],
        "total_tokens": usage["totalTokens"],
    }
    chunks = [
        {"choices": [{"index": 0, "delta": delta}]},
        {
            "choices": [
                {"index": 0, "delta": {}, "finish_reason": "tool_calls" if calls else "stop"}
            ]
        },
        {"choices": [], "usage": counts},
    ]
    return _streamed(chunks)


def garbling(finish_reason, arguments):
    """Calls book_flight with these arguments, as a small model does."""
    function = {"name": "book_flight", "arguments": arguments}
    delta = {"tool_calls": [{"index": 0, "id": "call", "type": "function", "function": function}]}
    choice = {"index": 0, "delta": delta, "finish_reason": finish_reason}
    return lambda request: _streamed([{"choices": [choice]}])


def saying(text, finish_reason="stop"):
    """With no count of tokens."""
    choice = {"index": 0, "delta": {"content": text}, "finish_reason": finish_reason}
    return lambda request: _streamed([{"choices": [choice]}])


def silent(request):
    """Says nothing until the client has hung up."""
    with suppress(OSError):
        request.environ["werkzeug.socket"].recv(1)
    return Response()


def dripping(request):
    """Never silent for long, and never done."""

    def words():
        while True:
            time.sleep(0.05)
            yield 'data: {"choices": [{"index": 0, "delta": {"content": "and "}}]}\n\n'

    return Response(words(), mimetype="text/event-stream")


def _streamed(chunks):
    events = "".join(f"data: {data}\n\n" for data in (*map(json.dumps, chunks), "[DONE]"))
    return Response(events, mimetype="text/event-stream")


def _as_converse(chat):
    system, messages = [], []
    for message in chat["messages"]:
        content = message.get("content") or []
        texts = [content] if isinstance(content, str) else [part["text"] for part in content]
        blocks = [{"text": text} for text in texts]
        if message["role"] == "system":
            system += blocks
        elif message["role"] == "tool":
            result = {"toolUseId": message["tool_call_id"], "content": blocks, "status": "success"}
            messages.append({"role": "user", "content": [{"toolResult": result}]})
        else:
            for call in message.get("tool_calls", []):
                name, arguments = call["function"]["name"], call["function"]["arguments"]
                use = {"toolUseId": call["id"], "name": name, "input": json.loads(arguments)}
                blocks.append({"toolUse": use})
            messages.append({"role": message["role"], "content": blocks})
    specs = (tool["function"] for tool in chat.get("tools", []))
    tools = [{"toolSpec": spec | {"inputSchema": {"json": spec["parameters"]}}} for spec in specs]
    return {"system": system, "messages": messages, "toolConfig": {"tools": tools}}
