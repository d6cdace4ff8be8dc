"""init, apply, dump, key, invite and the account commands."""

import io
import re
import subprocess
import sys
from datetime import timedelta

import pytest
from django.core.management import CommandError, call_command
from django.test import Client
from django.utils import timezone

from agents.models import User
from approvals import permissions
from audit.models import Event
from tests.support.api_client import SETUP_YAML, ProductionClient
from tests.support.processes import REPOSITORY_ROOT, build_environment

pytestmark = pytest.mark.django_db


@pytest.fixture(autouse=True)
def skip_migration(monkeypatch):
    """Stub out migration, which closes the connection and with it the test's transaction."""
    monkeypatch.setattr("hitl_site.server.migration.migrate_database", lambda: None)


def run_command(*arguments):
    output = io.StringIO()
    call_command(*map(str, arguments), stdout=output, stderr=io.StringIO())
    return output.getvalue()


def is_key_accepted(key):
    return (
        ProductionClient().get("/api/v1/proposals", headers={"Authorization": f"Bearer {key.strip()}"}).status_code
        == 200
    )


def test_apply_reads_stdin_and_initializes_empty_data_directory(tmp_path):
    environment = build_environment(SAYSO_DATA_DIR=str(tmp_path))
    environment.pop("SAYSO_DATABASE_URL", None)
    command, text = [sys.executable, "manage.py", "apply", "-"], SETUP_YAML.replace("quorum: 2", "quorum: 3")
    process = subprocess.run(
        command, input=text, cwd=REPOSITORY_ROOT, env=environment, capture_output=True, text=True, check=True
    )
    assert process.stdout.endswith("Applied.\n")
    assert re.match(r"Warning: Line \d+: action pay_expense: A quorum of 3", process.stderr)


def test_init_prints_password_and_key_only_once():
    output = run_command("init")
    password, admin = re.search(r"Password: (\S+)", output)[1], User.objects.get()
    assert is_key_accepted(re.search(r"SAYSO_KEY=(\S+)", output)[1])
    assert (admin.is_policy_admin, admin.is_superuser, permissions.get_deciding_queues(admin)) == (
        True,
        False,
        {"default"},
    )
    assert "nothing changed" in run_command("init", "--username", "another")
    assert User.objects.get().check_password(password)


def test_apply_accepts_bom_and_crlf_and_rejects_gbk(tmp_path):
    path = tmp_path / "设置.yaml"
    text = SETUP_YAML.replace("Pay an expense claim", "差旅报销").replace("\n", "\r\n")
    path.write_bytes(text.encode("utf-8-sig"))
    assert run_command("apply", path, "--dry-run").endswith("This was a dry run: nothing changed.\n")
    assert run_command("apply", path).endswith("Applied.\n")
    path.write_text(dumped := run_command("dump"), encoding="utf-8")
    assert "title: 差旅报销\n" in dumped
    assert run_command("apply", path) == "Nothing to change.\n"
    path.write_bytes(text.encode("gbk"))
    with pytest.raises(CommandError, match=r"Line 19 of .* is not UTF-8"):
        run_command("apply", path)


def test_apply_rejects_missing_or_invalid_file(tmp_path):
    path = tmp_path / "setup.yaml"
    with pytest.raises(CommandError, match="Cannot read"):
        run_command("apply", path)
    path.write_text("users: []\nqueus: []")
    with pytest.raises(CommandError, match=r"nothing changed\.\nLine 2: “queus”"):
        run_command("apply", path)


def test_key_issues_rotates_lists_and_revokes(api, time_machine):
    old_key = run_command("key", "--agent", "expense-bot")
    new_key = run_command("key", "--agent", "expense-bot", "--rotate", "1h")
    expiring_key = run_command("key", "--user", "mei", "--expires", "1h")
    assert re.fullmatch(r"\S+\n", new_key)
    assert list(map(is_key_accepted, (old_key, new_key, expiring_key))) == [True, True, True]
    time_machine.move_to(timezone.now() + timedelta(minutes=61))
    assert list(map(is_key_accepted, (old_key, new_key, expiring_key))) == [False, True, False]
    [listing_line] = run_command("key", "--agent", "expense-bot", "--list").splitlines()
    run_command("key", "--agent", "expense-bot", "--revoke", listing_line.split()[0])
    assert not is_key_accepted(new_key)
    with pytest.raises(CommandError, match="Did you mean “expense-bot”"):
        run_command("key", "--agent", "expense_bot")


def test_invitation_link_is_single_use(api):
    link, client = run_command("invite", "mei").strip(), Client()
    form_url = client.get(link).url
    client.post(form_url, dict.fromkeys(("new_password1", "new_password2"), "a long fictional phrase"))
    assert api.get_user("mei").check_password("a long fictional phrase")
    assert "This link does not work" in Client().get(link, follow=True).text


def test_account_commands_record_events(monkeypatch):
    run_command("createsuperuser", "--no-input", "--username", "root", "--email", "root@example.com")
    monkeypatch.setattr("getpass.getpass", lambda prompt: "a long fictional phrase")
    run_command("changepassword", "root")
    assert User.objects.get().check_password("a long fictional phrase")
    events = Event.objects.filter(subject="root").order_by("id").values_list("name", flat=True)
    assert list(events) == ["person.created", "person.changed"]
