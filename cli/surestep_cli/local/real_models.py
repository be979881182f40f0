"""Answers the offline stack's Converse calls with a real model. No key reaches a function."""

import asyncio
import os
from dataclasses import dataclass
from functools import partial
from typing import Any

import botocore.session
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError, HTTPClientError, NoCredentialsError
from botocore.exceptions import ConnectionError as NoConnection

from surestep_cli.aws_errors import explain
from surestep_cli.local.converse import BedrockError, Json, Responder
from surestep_cli.problem import Problem

OLLAMA_URL = "http://127.0.0.1:11434/v1"
TIMEOUT_SECONDS = 110


@dataclass(frozen=True)
class RealModel:
    id: str
    respond: Responder


def connect(model: str) -> RealModel:
    """Call it before the offline stack starts, which takes the user's AWS settings away."""
    provider, _, name = model.partition(":")
    if provider not in ("openai", "ollama"):
        return RealModel(model, partial(_ask_bedrock, _users_bedrock()))
    if not name:
        raise Problem(f"Name the model too: --model {provider}:NAME.")
    if provider == "ollama":
        # Never OPENAI_API_KEY, which is not this server's to see.
        url, key = os.environ.get("OLLAMA_BASE_URL", OLLAMA_URL), "unused"
    else:
        url, key = os.environ.get("OPENAI_BASE_URL", ""), os.environ.get("OPENAI_API_KEY", "")
        if not (url or key):
            raise Problem("Set OPENAI_API_KEY, or OPENAI_BASE_URL for a compatible server.")
    client = {"base_url": url or None, "api_key": key or "unused"}
    # OpenAI's newer models refuse the older name, and Ollama ignores the newer one.
    limit = "max_tokens" if provider == "ollama" else "max_completion_tokens"
    return RealModel(model, partial(_ask_openai, name, client, limit))


def _users_bedrock() -> Any:
    session = botocore.session.get_session()
    if not (credentials := session.get_credentials()):
        raise NoCredentialsError
    # Some are fetched only on first use, by which time the user's AWS settings are gone.
    credentials.get_frozen_credentials()
    config = Config(read_timeout=TIMEOUT_SECONDS, retries={"total_max_attempts": 1})
    region = os.environ.get("AWS_REGION")
    client = session.create_client("bedrock-runtime", region_name=region, config=config)
    # Credentials that refresh later must go to AWS, not to the endpoint the offline stack sets.
    session.set_config_variable("ignore_configured_endpoint_urls", True)
    return client


def _ask_bedrock(client: Any, request: Json) -> Json:
    try:
        reply = client.converse(**request)
    except ClientError as error:
        raise BedrockError(*(error.response["Error"][key] for key in ("Code", "Message"))) from None
    except BotoCoreError as error:
        passing = isinstance(error, NoConnection | HTTPClientError)
        code = "ServiceUnavailableException" if passing else "AccessDeniedException"
        raise BedrockError(code, explain(error)) from None
    return {part: reply[part] for part in ("output", "stopReason", "usage", "metrics")}


def _ask_openai(name: str, client: dict[str, Any], limit: str, request: Json) -> Json:
    import openai
    from strands.event_loop.streaming import process_stream
    from strands.models.openai import OpenAIModel
    from strands.types.exceptions import ContextWindowOverflowException, ModelThrottledException

    from surestep.guards.calls import garbled

    async def ask() -> Any:
        most = request.get("inferenceConfig", {}).get("maxTokens")
        model = OpenAIModel(
            client_args=client | {"max_retries": 0},
            model_id=name,
            params={limit: most} if most else {},
        )
        tools = request.get("toolConfig", {})
        chunks = model.stream(
            request["messages"],
            [tool["toolSpec"] for tool in tools.get("tools", [])],
            "\n".join(block["text"] for block in request.get("system", []) if "text" in block),
            tool_choice=tools.get("toolChoice"),
        )
        return [event async for event in process_stream(chunks)]

    try:
        # For the whole reply: the client's own timeout would start again at every chunk.
        events = asyncio.run(asyncio.wait_for(ask(), TIMEOUT_SECONDS))
    except ModelThrottledException:
        raise BedrockError("ThrottlingException", f"{name} is rate limited.") from None
    except ContextWindowOverflowException:
        raise BedrockError(
            "ValidationException", "Input is too long for requested model."
        ) from None
    except Exception as error:
        # Only the status: the server's own words may quote the key.
        status = error.status_code if isinstance(error, openai.APIStatusError) else None
        if status in (400, 401, 403, 404):
            problem = f"The server refused {name} with HTTP {status}: check the name and the key."
            raise BedrockError("AccessDeniedException", problem) from None
        problem = f"The server for {name} did not answer ({type(error).__name__})."
        raise BedrockError("ServiceUnavailableException", problem) from None
    stop, message, usage, metrics = events[-1]["stop"]
    content = message["content"]
    if stop == "tool_use" and garbled(events):
        # As Bedrock would say it. Strands has put {} for the arguments, and the tool would run.
        stop, content = "malformed_tool_use", [b for b in content if "toolUse" not in b]
    output = {"message": {"role": "assistant", "content": content}}
    return {"output": output, "stopReason": stop, "usage": usage, "metrics": metrics}
