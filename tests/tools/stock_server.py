"""An MCP server on the official SDK, for the tests.

With a port it speaks HTTP, and otherwise stdio. With `newest` it refuses the handshake of the earlier revisions.
"""

import json
import os
import subprocess
import sys

from mcp.server import MCPServer
from mcp.server.mcpserver import Context, Image

server = MCPServer("stock")


@server.tool()
def count(sku: str) -> dict[str, int | str | list[str]]:
    """How many of an article are in stock."""
    if sku == "none":
        raise LookupError(sku)
    return {"sku": sku, "left": len(sku), "sees": sorted(name for name in os.environ if name.endswith("_KEY"))}


@server.tool()
def wipe() -> str:
    """Empties the warehouse."""
    return "wiped"


@server.tool()
def caller(context: Context) -> str:
    """The correlation id and the trace of the call."""
    meta = context.request_context.meta or {}
    return f"{meta.get('correlation_id')} {meta.get('traceparent')}"


@server.tool()
def photo() -> Image:
    """The shelf."""
    return Image(data=b"png", format="png")


@server.tool()
def cards() -> list[int]:
    """The numbers of the SIM cards in stock."""
    return [89490200001234567891, 89490200001234567892]


def serve_without_handshake() -> None:
    with subprocess.Popen([sys.executable, __file__], stdin=subprocess.PIPE, text=True) as inner:
        for line in sys.stdin:
            request = json.loads(line)
            if request.get("method") == "initialize":
                error = {"code": -32601, "message": "Method not found"}
                print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "error": error}), flush=True)
            else:
                print(line, end="", file=inner.stdin, flush=True)


if sys.argv[1:] == ["newest"]:
    serve_without_handshake()
elif len(sys.argv) > 1:
    server.run("streamable-http", host="127.0.0.1", port=int(sys.argv[1]))
else:
    server.run()
