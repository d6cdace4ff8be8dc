"""Test the start-up, supervision and shutdown of `sayso serve`."""

import os
import signal
import socket
from contextlib import suppress

import psutil
import pytest
from django.core.management import CommandError, call_command
from django.db import connection

from agents.heartbeat import jobs_are_stale
from tests.support.processes import ServerProcess, wait_until


def is_any_alive(processes):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            if process.status() != psutil.STATUS_ZOMBIE:
                return True
    return False


@pytest.mark.parametrize("stop_method", ["ctrl-c", "terminate", "kill"])
def test_child_processes_exit_with_the_server(transactional_db, stop_method, capfd):
    with ServerProcess() as server:
        wait_until(lambda: not jobs_are_stale())
        processes = server.list_processes()
        assert len(processes) >= 9
        if stop_method == "ctrl-c":
            os.killpg(server.process.pid, signal.SIGINT)
        else:
            getattr(server.process, stop_method)()
        assert server.process.wait() == (-signal.SIGKILL if stop_method == "kill" else 0)
    wait_until(lambda: not is_any_alive(processes))
    assert "raceback" not in capfd.readouterr().err


def test_killed_web_process_is_restarted(server):
    web_process = min(server.list_processes()[1:], key=lambda process: (process.create_time(), process.pid))
    web_process.kill()
    wait_until(lambda: not is_any_alive([web_process]) and server.is_ready())


def test_port_in_use_is_reported_in_one_sentence():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        with pytest.raises(CommandError, match=f"^Port {port} is in use: .* --port.$"):
            call_command("serve", port=port)


def test_invalid_options_are_rejected():
    with pytest.raises(CommandError, match="between 0 and 65535"):
        call_command("serve", port=70000)
    with pytest.raises(CommandError, match=r"--workers must be 1 or more|SQLite serves from one process"):
        call_command("serve", workers=2 if connection.vendor == "sqlite" else 0)
