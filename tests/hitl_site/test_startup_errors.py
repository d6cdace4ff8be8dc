"""Test that a failing command prints one sentence, with no traceback and no output on stdout."""

import os
import subprocess
import sys

import psycopg
import pytest
from django.core.management import CommandError, call_command
from django.db import connection

from tests.support.export_files import write_bundle
from tests.support.processes import REPOSITORY_ROOT, build_environment, run_python


def get_error_output(process):
    assert (process.returncode, process.stdout) == (1, "")
    assert "Traceback" not in process.stderr
    return process.stderr


def run_init(data_directory, **variables):
    return run_python("manage.py", "init", SAYSO_DATA_DIR=data_directory, **variables)


def test_unusable_data_directory_is_named(tmp_path):
    (tmp_path / "file").touch()
    assert "SAYSO_DATA_DIR" in get_error_output(run_init(tmp_path / "file" / "data"))


def test_malformed_database_url_does_not_reveal_the_password(tmp_path):
    error_output = get_error_output(
        run_init(tmp_path, SAYSO_DATABASE_URL="postgresql://sayso:hunter/2@127.0.0.1/sayso")
    )
    assert "SAYSO_DATABASE_URL" in error_output and "hunter" not in error_output


@pytest.mark.django_db(transaction=True)
def test_unwritable_backup_path_is_reported(api, tmp_path):
    with pytest.raises(CommandError, match="Cannot write"):
        call_command("backup", tmp_path / ("long" * 100))
    assert not list(tmp_path.iterdir())


@pytest.mark.skipif(connection.vendor != "postgresql", reason="SQLite is always UTF-8")
def test_non_utf8_database_is_rejected(db, tmp_path):
    url, name = build_environment()["SAYSO_DATABASE_URL"], f"latin_{os.getpid()}"
    with psycopg.connect(url, autocommit=True) as server:
        server.execute(f"CREATE DATABASE {name} ENCODING 'LATIN1' LOCALE 'C' TEMPLATE template0")
        try:
            process = run_init(tmp_path, SAYSO_DATABASE_URL=f"{url.rpartition('/')[0]}/{name}")
        finally:
            server.execute(f"DROP DATABASE {name} WITH (FORCE)")
    assert "LATIN1" in get_error_output(process)


@pytest.mark.parametrize("unbuffered", ["", "1"])
@pytest.mark.parametrize(("module", "command"), [("sayso", "verify"), ("hitl_site", "verify"), ("sayso", "check")])
def test_closed_stdout_pipe_exits_silently(api, tmp_path, module, command, unbuffered):
    arguments = [command, write_bundle(tmp_path)] if command == "verify" else [command]
    read_descriptor, write_descriptor = os.pipe()
    os.close(read_descriptor)
    process = subprocess.run(
        [sys.executable, "-m", module, *arguments],
        cwd=REPOSITORY_ROOT,
        env=build_environment(PYTHONUNBUFFERED=unbuffered),
        stdout=write_descriptor,
        stderr=subprocess.PIPE,
    )
    os.close(write_descriptor)
    assert (process.returncode, process.stderr) == (141, b"")
