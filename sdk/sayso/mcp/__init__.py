"""`sayso mcp -- COMMAND`: a stdio MCP proxy that gates the tool calls of another MCP server."""

import argparse
import asyncio
import logging
import math
import os
import sys
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from uuid import uuid4

from sayso.client import Client
from sayso.errors import SaysoError
from sayso.mcp.calls import ToolProxy
from sayso.mcp.pending_calls import PendingCallStore
from sayso.mcp.relay import Relay

__all__ = ["main"]


def _parse_seconds(text: str) -> float:
    if not 0 <= float(text) < math.inf:
        raise argparse.ArgumentTypeError("expected a number of seconds, 0 or more")
    return float(text)


def _build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="sayso mcp",
        usage="sayso mcp [OPTIONS] -- COMMAND...",
        description="Run an MCP server and propose each of its tool calls to Sayso. Reads SAYSO_URL and SAYSO_KEY.",
    )
    state_home = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state")
    add = parser.add_argument
    add("--wait", type=_parse_seconds, default=20, metavar="S", help="seconds until a call returns as pending (20)")
    add("--prefix", default="", help="prefix that turns a tool name into an action name")
    add("--requested-by", metavar="USER", help="the user whom the agent acts for, who then cannot decide")
    add("--accept-changes", action="store_true", help="let reviewers request changes, which the model responds to")
    add("--run", default=f"mcp-{uuid4().hex[:12]}", help="the run that the calls belong to (a new one)")
    add("--state-dir", type=Path, default=state_home / "sayso", metavar="DIR", help="where pending calls are stored")
    add("command", nargs="+", metavar="COMMAND", help="the MCP server to start, and its arguments")
    return parser


async def _serve_proxy(options: argparse.Namespace) -> int:
    # An MCP client times out long before the SDK's default `retry_for` ends.
    client = Client(retry_for=min(options.wait, 10))
    account = client.account
    owner = (account.origin, account.prefix, account.key, options.command, options.requested_by)
    with closing(PendingCallStore(options.state_dir, owner)) as pending_calls:
        relay = await Relay.start(options.command)
        settings = {"client": client, "wait": options.wait, "run": options.run, "requested_by": options.requested_by}
        settings["accepts_changes"] = options.accept_changes or None
        proxy = ToolProxy(relay, pending_calls, prefix=options.prefix, options=settings)
        return await relay.serve({"tools/list": proxy.list_tools, "tools/call": proxy.call_tool})


def main(argv: Sequence[str] | None = None) -> int:
    options = _build_parser().parse_args(argv)
    logging.basicConfig(format="sayso mcp: %(message)s")  # To standard error; standard output is the protocol's.
    try:
        return asyncio.run(_serve_proxy(options))
    except SaysoError as error:
        print(f"sayso mcp: {error}", file=sys.stderr)
        return 1
