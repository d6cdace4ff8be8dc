"""Test that no command creates an installation silently, or leaves files behind where it found none."""

import subprocess

import pytest

from tests.support.processes import REPOSITORY_ROOT
from tests.upgrade.installation import Installation, create_database
from tests.upgrade.releases import RELEASE_DIRECTORIES, SERVER_URL, Release

SETUP_FILE = REPOSITORY_ROOT / "tests" / "support" / "setup.yaml"
SECRET_FILES = {"secret_key", "digest_key", "signing_key"}


@pytest.fixture
def installation(tmp_path):
    with create_database(SERVER_URL) as database_url:
        yield Installation(tmp_path / "data", database_url)


def get_location(installation):
    return installation.database_url.rpartition("/")[2] or str(installation.data_directory)


def assert_creation_reported(installation, output):
    assert "Created a new installation" in output and get_location(installation) in output
    assert (installation.data_directory / "secret_key").stat().st_mode & 0o777 == 0o600


def list_secret_files(installation):
    return {path.name for path in installation.data_directory.glob("*")} & SECRET_FILES


@pytest.mark.parametrize(
    "arguments",
    [["migrate"], ["createsuperuser", "--no-input", "--username=root", "--email=a@example.com"]],
    ids=lambda arguments: arguments[0],
)
def test_command_reports_the_installation_that_it_creates(installation, arguments):
    assert_creation_reported(installation, installation.run_command(*arguments).stdout)


def test_apply_reports_a_new_installation_until_it_holds_data(installation):
    assert_creation_reported(installation, installation.run_command("apply", SETUP_FILE, "--dry-run").stdout)
    output = installation.run_command("apply", SETUP_FILE).stdout
    assert "new installation" in output and get_location(installation) in output
    assert installation.run_command("apply", SETUP_FILE).stdout == "Nothing to change.\n"


def test_serve_reports_the_installation_that_it_creates(installation, capfd):
    with installation.run_server({}):
        log = capfd.readouterr().err
    assert_creation_reported(installation, log)


def test_job_nodes_that_start_together_create_one_installation(installation):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    nodes = [subprocess.Popen(**installation.build_process_options("jobs"), **pipes) for _ in range(2)]
    try:
        outputs = [(node.stdout.readline(), node.stdout.readline()) for node in nodes]
    finally:
        for node in nodes:
            node.kill()
            node.communicate()
    assert [second_line for _, second_line in outputs] == ["Sayso's jobs are running.\n"] * 2
    assert sum("Created a new installation" in first_line for first_line, _ in outputs) == 1


@pytest.mark.parametrize(
    "command",
    [
        "dump",
        "backup {}/file",
        "key --agent bot",
        "node_secrets",
        "signing_key",
        "accept digest_key",
        "export access.csv -o -",
    ],
)
def test_command_that_needs_an_installation_creates_nothing(installation, tmp_path, command):
    process = installation.run_command(*command.format(tmp_path).split(), expected_status=1)
    assert "There is no Sayso database" in process.stderr and get_location(installation) in process.stderr
    assert process.stdout == "" and "Traceback" not in process.stderr
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(("command", "expected_status"), [("check", 0), ("apply --help", 0), ("aply", 1)])
def test_check_help_and_unknown_command_create_nothing(installation, command, expected_status):
    installation.run_command(*command.split(), expected_status=expected_status)
    assert not installation.data_directory.exists()


def test_restore_saves_generated_secrets_only_if_it_succeeds(installation, tmp_path):
    backup = Release(RELEASE_DIRECTORIES[0]).write_backup(tmp_path)
    error = installation.run_command("restore", backup, expected_status=1).stderr
    assert "needs the original SAYSO_DIGEST_KEY, SAYSO_SECRET_KEY, SAYSO_SIGNING_KEY" in error
    assert list_secret_files(installation) == set()
    assert "There is no Sayso database" in installation.run_command("dump", expected_status=1).stderr

    installation.run_command("restore", backup, "--lost-secrets")
    assert list_secret_files(installation) == SECRET_FILES
    assert "expense-bot" in installation.run_command("dump").stdout


def test_lost_secret_files_can_be_replaced(installation):
    assert "Created a new installation" in installation.run_command("init").stdout
    old_public_key = installation.run_command("signing_key").stdout
    installation.run_command("export", "access.csv", "-o", "-")  # Seals the log.
    for name in SECRET_FILES:
        (installation.data_directory / name).unlink()
    assert "set up with another" in installation.run_command("dump", expected_status=1).stderr
    assert list_secret_files(installation) == set()
    installation.run_command("accept", "secret_key", "digest_key")
    assert installation.run_command("signing_key", "--rotate", "--lost").stdout not in ("", old_public_key)
