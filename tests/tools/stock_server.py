"""An MCP server on the official SDK, for the tests. With a port it speaks HTTP, and otherwise stdio."""

import os
import sys

from mcp.server import MCPServer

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


if len(sys.argv) > 1:
    server.run("streamable-http", host="127.0.0.1", port=int(sys.argv[1]))
else:
    server.run()
