"""Calls a job from an ordinary MCP client. `url` is the stack's output JobsUrl."""

import asyncio
import json
from typing import Any

import httpx2
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

from surestep.jobs.signing import SigV4


async def search(url: str) -> tuple[list[str], Any]:
    async with (
        httpx2.AsyncClient(auth=SigV4()) as http,
        Client(streamable_http_client(url, http_client=http)) as client,
    ):

        async def call(tool: str, **arguments: str) -> Any:
            return json.loads((await client.call_tool(tool, arguments)).content[0].text)

        tools = [tool.name for tool in (await client.list_tools()).tools]
        reply = await call("search_flights", origin="JFK", destination="CDG", date="2030-03-01")
        while reply["status"] == "PENDING":
            await asyncio.sleep(0.5)
            reply = await call("check_job", handle=reply["data"]["handle"])
        return tools, reply
