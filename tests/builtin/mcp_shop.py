"""A real MCP server: on stdio, or over HTTP on the listening socket whose descriptor is given."""

import asyncio
import os
import socket
import sys
from pathlib import Path

from mcp.server.mcpserver import Context, MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import CallToolResult, ImageContent, TextContent, ToolAnnotations


async def two_to_a_page(ctx, call_next):
    result = await call_next(ctx)
    if ctx.method == "tools/list":
        start = int((ctx.params or {}).get("cursor") or 0)
        more = {"nextCursor": str(start + 2)} if start + 2 < len(result["tools"]) else {}
        return result | {"tools": result["tools"][start : start + 2]} | more
    return result


server = MCPServer("shop", log_level="CRITICAL", middleware=[two_to_a_page])


@server.tool(name="shop.add")
async def add(a: int, b: int, ctx: Context) -> int:
    await ctx.report_progress(1, 2, "adding")
    await asyncio.sleep(0.05)
    return a + b


@server.tool()
def pid() -> int:
    return os.getpid()


@server.tool()
def refuse() -> str:
    raise ToolError("Out of stock")


@server.tool()
def die(log: str) -> str:
    with Path(log).open("a") as file:
        file.write("called\n")
    os._exit(1)


@server.tool()
async def hang() -> str:
    await asyncio.sleep(60)
    return ""


def stock() -> CallToolResult:
    return CallToolResult(content=[TextContent(type="text", text="In stock:")], structured_content={"tea": 4})


def export() -> CallToolResult:
    picture = ImageContent(type="image", data="AAAA" * 100_000, mime_type="image/png")
    rows = {"rows": [{"id": number} for number in range(60_000)], "total": 60_000}
    return CallToolResult(content=[picture, TextContent(type="text", text="All:")], structured_content=rows)


MARKS = {
    "wipe": {"destructiveHint": True},
    "change": {"readOnlyHint": False},
    "append": {"readOnlyHint": False, "destructiveHint": False},
    "look": {"readOnlyHint": True},
    "muddled": {"readOnlyHint": True, "destructiveHint": True},
    "titled": {"title": "A title", "openWorldHint": False},
}
if os.environ.get("MARKED"):
    server.add_tool(stock)
    for name, marks in MARKS.items():
        server.add_tool(pid, name=name, annotations=ToolAnnotations.model_validate(marks))
if os.environ.get("LARGE"):
    server.add_tool(export)

if len(sys.argv) > 1:
    import uvicorn

    app = server.streamable_http_app(json_response=os.environ.get("LARGE") == "json")
    config = uvicorn.Config(app, log_level="critical")
    uvicorn.Server(config).run([socket.socket(fileno=int(sys.argv[1]))])
else:
    server.run()
