"""An ordinary MCP server that knows nothing of Sayso. Gate it with `sayso mcp -- python mcp_notes.py FILE`."""

import sys
from pathlib import Path

from mcp.server import MCPServer
from mcp.types import ToolAnnotations

server = MCPServer("notes")
notes = Path(sys.argv[1])
notes.touch()


@server.tool(annotations=ToolAnnotations(read_only_hint=True))
def read_notes() -> str:
    """Read every note."""
    return notes.read_text()


@server.tool()
def add_note(text: str) -> str:
    """Add a note for the whole team."""
    with notes.open("a") as file:
        print(text, file=file)
    return "Added."


if __name__ == "__main__":
    server.run()
