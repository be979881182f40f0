"""An MCP server that knows nothing of the guards, started by the tests over stdio."""

from mcp.server.mcpserver import MCPServer
from mcp.types import CallToolResult, TextContent, ToolAnnotations

server = MCPServer("fares", log_level="CRITICAL")


@server.tool()
def search(count: int) -> list[dict[str, str]]:
    """Search."""
    return [{"flight": f"F{n}", "price": f"{count + 98 - n}.00"} for n in range(count)]


@server.tool()
def leak() -> CallToolResult:
    """Fail with internal detail."""
    trace = "Traceback (most recent call last):\nKeyError: hunter2"
    return CallToolResult(content=[TextContent(text=trace)], is_error=True)


@server.tool()
def crash() -> str:
    """Raise."""
    raise KeyError("hunter2")


@server.tool()
def explain() -> CallToolResult:
    """Fail, and say what to do."""
    why = "No order ORD-9. Call list_orders"
    return CallToolResult(content=[TextContent(text=why)], is_error=True)


@server.tool(annotations=ToolAnnotations(read_only_hint=True))
def list_orders() -> list[str]:
    """Find nothing."""
    return []


@server.tool()
def structured(value: list[dict[str, int]] | dict[str, int]) -> CallToolResult:
    """Answer with structured content alone."""
    content = {"result": value} if isinstance(value, list) else value
    return CallToolResult(content=[], structured_content=content)


@server.tool()
def refuse() -> dict[str, str]:
    """Fail in the words of a Reply."""
    return {"status": "FAILED", "message": "Sold out."}


if __name__ == "__main__":
    server.run()
