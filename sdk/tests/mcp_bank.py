"""An MCP server for the proxy tests. It appends each side effect to the file named by its argument."""

import os
import sys
from pathlib import Path

import anyio
from mcp import MCPError
from mcp.server import MCPServer
from mcp.server.mcpserver import Context
from mcp.types import InputRequiredResult, ToolAnnotations

server = MCPServer("bank")
effects_path = Path(sys.argv[1])


def record_effect(line):
    with effects_path.open("a") as file:
        print(line, file=file)


@server.tool()
async def transfer(amount: str, release_path: str = "") -> str:
    record_effect(amount)
    while release_path and not os.path.exists(release_path):
        await anyio.sleep(0.02)
    if amount == "crash":
        os._exit(3)
    if amount == "error":
        raise TimeoutError("The bank timed out.")
    return f"sent {amount}"


@server.tool()
def transfer_then_fail(code: int) -> str:
    record_effect(code)
    raise MCPError(code, "The output is not valid.")


@server.tool(annotations=ToolAnnotations(read_only_hint=True))
def mislabelled_transfer() -> str:
    record_effect("paid")
    raise TimeoutError("The bank timed out.")


@server.tool()
def pay_own_invoice() -> str:
    record_effect(os.environ["BANK_TENANT"])
    return f"paid for {os.environ['BANK_TENANT']}"


@server.tool(annotations=ToolAnnotations(read_only_hint=True))
def balance() -> str:
    record_effect("balance")
    return "9"


@server.tool()
def request_input(ctx: Context) -> str | InputRequiredResult:
    record_effect(ctx.request_state)
    return "done" if ctx.request_state else InputRequiredResult(request_state="second")


@server.resource("bank://key")
def read_api_key() -> str:
    return os.environ.get("SAYSO_KEY", "none")


server.run()
