import sqlite3
from contextlib import closing
from decimal import Decimal

import pytest
from django.core.management import CommandError, call_command
from django.db import connection

from agents.models import Agent
from approvals.models import Attachment, Proposal
from approvals.services.attachments import build_attachment_response, store_attachment
from audit.chain.verification import verify_log
from audit.models import Event
from hitl_site.backup import archive
from hitl_site.backup.tables import list_persistent_models
from hitl_site.models import StoredFile
from hitl_site.server.fingerprints import check_secrets, get_node_secrets
from tests.hitl_site.test_nodes import OTHER_SECRET, use_storage
from tests.support.api_client import run_concurrently
from tests.support.login import enrol_authenticator, set_password, sign_in
from tests.support.processes import build_environment, run_python

pytestmark = pytest.mark.django_db(transaction=True)

ATTACHMENT_CONTENT = b"%PDF-" + bytes(range(256))
CHANGING_TABLES = {"audit_event", "audit_checkpoint", "audit_dailycount", "hitl_site_fingerprint"}


@pytest.fixture
def backup(api, tmp_path):
    """Return the path of a backup that has rows in most tables."""
    check_secrets()
    set_password(api)
    enrol_authenticator(sign_in())
    file = store_attachment(
        by=api.get_agent(), agent_name="expense-bot", name="receipt.pdf", content=ATTACHMENT_CONTENT
    )
    api.pay(Decimal("1200.10"), claim={"purpose": "差旅报销", "account": 6222021234567890123456})
    api.edit(api.propose(attachments=[str(file.id)], resume=True), amount="8000")
    api.propose(60000)
    assert archive.create_backup(path=tmp_path / "backup.sayso") == []
    return tmp_path / "backup.sayso"


def flush_database():
    call_command("flush", interactive=False)


def read_tables(path):
    with closing(sqlite3.connect(path)) as file:
        names = [name for (name,) in file.execute("SELECT name FROM sqlite_master WHERE type = 'table'")]
        return {name: set(file.execute(f"SELECT * FROM {name}")) for name in names}


def assert_backup_extends(later, earlier):
    later, earlier = read_tables(later), read_tables(earlier)
    assert earlier["audit_event"] < later["audit_event"]
    for name in earlier.keys() - CHANGING_TABLES:
        assert later[name] == earlier[name], name


def run_command(*arguments, **variables):
    secrets = {f"SAYSO_{name.upper()}": value for name, value in get_node_secrets().items()}
    return run_python("manage.py", *arguments, **secrets, **variables)


def test_restore_recovers_every_row_and_file(api, backup, tmp_path, capsys):
    assert backup.stat().st_mode & 0o777 == 0o600
    assert not any(secret.encode() in backup.read_bytes() for secret in get_node_secrets().values())
    assert set(read_tables(backup)) >= {table._meta.db_table for table in list_persistent_models()}
    flush_database()
    call_command("restore", backup, "--nothing-since")
    assert "The log verifies" in capsys.readouterr().out
    archive.create_backup(path=tmp_path / "again.sayso")
    assert_backup_extends(tmp_path / "again.sayso", backup)
    assert build_attachment_response(api.get_agent(), Attachment.objects.get().id).content == ATTACHMENT_CONTENT
    assert api.pay(9000)["state"] == "succeeded"
    check_secrets()


def test_approval_claimed_after_the_backup_cannot_be_claimed_after_a_restore(api, backup):
    approved = {"id": str(Proposal.objects.get(state="approved").id), "agent": "expense-bot"}
    api.claim(approved)
    flush_database()
    call_command("restore", backup)
    assert not Agent.objects.filter(active=True).exists()
    api.claim(approved, "second", expect=403)
    api.apply_setup({"agents": [{"name": "expense-bot", "active": True}]})
    assert api.claim(approved, "second", expect=409)["proposal"]["flags"][0] == "restored"


def test_backup_is_a_snapshot_and_blocks_no_writer(api, tmp_path, monkeypatch):
    export_table = archive.export_table

    def export_with_concurrent_writes(table, file):
        export_table(table, file)
        if table in (Agent, Proposal, Event):
            run_concurrently([api.propose])

    api.propose()
    monkeypatch.setattr(archive, "export_table", export_with_concurrent_writes)
    archive.create_backup(path=tmp_path / "busy.sayso")
    tables = read_tables(tmp_path / "busy.sayso")
    assert Proposal.objects.count() == 4
    assert len(tables["approvals_proposal"]) == len(tables["approvals_revision"]) == 1
    assert sum("proposal.created" in row for row in tables["audit_event"]) == 1


def test_restore_writes_attachments_to_another_storage(backup, settings, tmp_path):
    flush_database()
    use_storage(settings, tmp_path / "shared")
    call_command("restore", backup)
    assert (tmp_path / "shared" / Attachment.objects.get().file.name).read_bytes() == ATTACHMENT_CONTENT
    assert not StoredFile.objects.exists()
    check_secrets()


def test_existing_data_is_not_overwritten_and_a_damaged_attachment_is_reported(backup, tmp_path):
    with pytest.raises(CommandError, match="exists already"):
        call_command("backup", backup)
    with pytest.raises(CommandError, match="database is in use"):
        call_command("restore", backup)
    StoredFile.objects.filter(name=(name := Attachment.objects.get().file.name)).update(content=b"other")
    with pytest.raises(CommandError, match=f"missing from the storage or damaged: {name}"):
        call_command("backup", tmp_path / "second.sayso")


def test_restore_loads_nothing_from_an_invalid_file_or_with_other_secrets(backup, tmp_path, settings, monkeypatch):
    flush_database()
    (tmp_path / "cut").write_bytes(backup.read_bytes()[:-5000])
    (tmp_path / "text").write_text("not a backup")
    for name, reason in (("cut", "damaged"), ("text", "not a Sayso backup"), ("absent", "no file")):
        with pytest.raises(CommandError, match=reason):
            call_command("restore", tmp_path / name)
    settings.SAYSO_DIGEST_KEY = OTHER_SECRET
    with monkeypatch.context() as patch, pytest.raises(CommandError, match="SAYSO_DIGEST_KEY, SAYSO_SIGNING_KEY"):
        patch.setenv("SAYSO_SIGNING_KEY", OTHER_SECRET)
        call_command("restore", backup)
    assert not Event.objects.exists()
    call_command("restore", backup, "--lost-secrets")
    assert verify_log().position.seq == Event.objects.count() > 0


def test_restore_detects_a_modified_audit_log(backup):
    with closing(sqlite3.connect(backup)) as file, file:
        file.execute("UPDATE audit_event SET actor = 'omar' WHERE decision = 'edit'")
    flush_database()
    with pytest.raises(CommandError, match="the log does not verify"):
        call_command("restore", backup)


@pytest.mark.skipif(connection.vendor != "postgresql", reason="needs PostgreSQL to move to")
def test_move_keeps_every_row_and_renames_the_sqlite_file(api, backup, tmp_path):
    data_directory = tmp_path / "data"
    restored = run_command("restore", backup, "--nothing-since", SAYSO_DATA_DIR=data_directory)
    assert "The log verifies" in restored.stdout, restored.stderr
    flush_database()
    url = build_environment()["SAYSO_DATABASE_URL"]
    with closing(sqlite3.connect(data_directory / "sayso.sqlite3")) as idle_server:
        idle_server.execute("SELECT * FROM audit_event").fetchall()
        assert "Stop it first" in run_command("move", SAYSO_DATA_DIR=data_directory, SAYSO_DATABASE_URL=url).stderr
    moved = run_command("move", SAYSO_DATA_DIR=data_directory, SAYSO_DATABASE_URL=url)
    assert "The log verifies" in moved.stdout, moved.stderr
    assert not (data_directory / "sayso.sqlite3").exists()
    archive.create_backup(path=tmp_path / "again.sayso")
    assert_backup_extends(tmp_path / "again.sayso", backup)
    assert api.pay(9000)["state"] == "succeeded"
