"""The `sayso` command. `mcp` and `verify` need only the SDK; the rest are the server's management commands."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from importlib.metadata import distribution, version
from importlib.util import find_spec

HELP = """\
usage: sayso COMMAND [OPTIONS]

Human approval for AI agents: pause, decide, act once, prove it.

Start
  demo          try it: a server with sample policy, users and a live agent
  init          first use: create an administrator and an agent
  serve         run the web server and the jobs
  jobs          run the jobs alone

Set up
  apply         load users, agents, queues and policy from a YAML file
  dump          print the set-up as YAML
  simulate      run a ledger through the policy, and store nothing
  import_payments load payments that were made before or outside Sayso
  key           issue, list or revoke API keys
  secret        print or rotate an agent's webhook secret
  invite        print a link with which a user sets their password
  reset_totp    remove a user's authenticator app and passkeys

Audit
  export        write decisions, proposals, evidence or evaluation sets to a file
  verify        check an evidence bundle offline
  erase         erase the content of closed proposals
  signing_key   print or rotate the key that signs the log

Operate
  migrate       create or upgrade the database's tables
  backup        write the database and attachments to a file
  restore       load a backup into an empty database
  after_restore prepare a database that was restored with its own tools
  end_restore_review stop reviewing an agent's every call after a restore
  move          move from SQLite to PostgreSQL
  node_secrets  print the secrets that every node must share
  accept        accept this node's secret or storage as the reference for all nodes

Agents
  mcp           gate an MCP server's tool calls: sayso mcp -- COMMAND...

`sayso COMMAND --help` lists a command's options. Django's own commands, such as
changepassword, work too.
"""

SDK_COMMANDS = ("mcp", "verify")


@contextmanager
def exit_quietly() -> Iterator[None]:
    """Exit with the shell's usual status and no traceback on Ctrl-C, or when a reader such as `head` closes stdout."""
    try:
        yield
        sys.stdout.flush()
    except KeyboardInterrupt:
        sys.exit(130)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes again at shutdown.
        sys.exit(141)


@exit_quietly()
def main(argv: list[str] | None = None) -> int:
    arguments = sys.argv[1:] if argv is None else argv
    if arguments in ([], ["help"], ["--help"], ["-h"]):
        print(HELP, end="")
        return 0
    if arguments == ["--version"]:
        print(f"sayso {version('sayso')}")
        return 0
    if arguments[0] in SDK_COMMANDS:
        return import_module(f"sayso.{arguments[0]}").main(arguments[1:])
    if find_spec("django_fsm") is None:
        print(f"`sayso {arguments[0]}` needs the server: install Sayso with its `server` extra.", file=sys.stderr)
        return 1
    [server_entry_point] = distribution("sayso").entry_points.select(group="sayso.commands", name="server")
    return server_entry_point.load()(["sayso", *arguments]) or 0
