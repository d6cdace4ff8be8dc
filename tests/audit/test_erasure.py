import subprocess
import threading
from datetime import timedelta
from io import StringIO
from pathlib import Path

import pytest
from django.core.management import CommandError, call_command
from django.db import connection
from django.utils import timezone

from approvals.models import Attachment
from approvals.services import erasure, rollback
from approvals.services.attachments import store_attachment
from approvals.services.erasure import erase_expired_proposals, erase_proposals
from approvals.services.notes import add_note
from audit.chain.verification import verify_log
from audit.legal_holds import lift_hold, place_hold
from audit.models import Event
from common.exceptions import ConflictError, InvalidInputError
from sayso.verify import verify_bundle
from tests.support.api_client import run_concurrently
from tests.support.export_files import AUDITOR, export_rows, write_bundle

SECRET = "zqxsecret"


def find_tables_containing(text):
    with connection.cursor() as cursor:
        tables = set()
        for table in connection.introspection.table_names():
            cursor.execute(f'SELECT * FROM "{table}"')
            if text in repr(cursor.fetchall()).lower():
                tables.add(table)
        return tables


def upload_attachment(api, name=f"{SECRET}.pdf"):
    return store_attachment(by=api.get_agent(), agent_name="expense-bot", name=name, content=SECRET.encode())


def erase_by_request(*proposals):
    return erase_proposals(actor=AUDITOR, proposal_ids=[proposal["id"] for proposal in proposals], reason="On request")


def get_erased_flags(api, *proposals):
    return [api.load_row(proposal).erased_at is not None for proposal in proposals]


@pytest.mark.django_db(transaction=True)
def test_erasure_removes_text_from_tables_and_files_and_chain_verifies(api, tmp_path):
    attachment = upload_attachment(api)
    fields = dict.fromkeys(("reason", "description"), SECRET) | {
        name: {SECRET: SECRET} for name in ("context", "labels")
    }
    paid = api.propose(
        claim={"employee": SECRET, "invoice": SECRET, "purpose": SECRET},
        attachments=[str(attachment.id)],
        checkpoint={"version": "1", "state": SECRET},
        **fields,
    )
    add_note(by=api.get_user("max"), via="admin", proposal_id=paid["id"], text=SECRET)
    api.claim(api.edit(paid, comment=SECRET, amount=8000))
    api.file_receipt(paid, result={"transfer": SECRET})
    api.send_request("expense-bot", "POST", f"proposals/{paid['id']}/rollback", {"comment": SECRET})
    compensation = api.load_row(paid).compensations.get()
    api.decide({"id": compensation.id, "revision": 1}, "omar", "reject", comment=SECRET)
    question = api.propose(question=SECRET, answer_schema={"enum": [SECRET]}, resume=True)
    api.decide(question, type="answer", result=SECRET)
    claim = {"employee": SECRET + "2", "invoice": "1"}
    rejected = api.decide(api.propose(claim=claim, run="run"), type="reject", comment=SECRET)
    assert api.propose(claim=claim, run="run")["state"] == "rejected"
    unrelated, earlier = api.pay(), write_bundle(tmp_path, "earlier.zip")
    digest = api.load_row(paid).digest
    assert find_tables_containing(SECRET) > {"audit_event", "agents_resumption", "approvals_revision", "approvals_note"}

    call_command(
        "erase", paid["id"], question["id"], rejected["id"], reason="On request", stdout=(stdout := StringIO())
    )

    assert stdout.getvalue().count("Erased") == 5
    assert find_tables_containing(SECRET) == find_tables_containing(digest) == set()
    assert not attachment.file.storage.exists(attachment.file.name)
    if connection.vendor == "sqlite":
        database = Path(connection.settings_dict["NAME"])
        # In another process: closing the file here would drop this one's locks on it.
        assert subprocess.run(["grep", "-qi", SECRET, *database.parent.glob(database.name + "*")]).returncode == 1
    assert api.get_proposal(unrelated)["arguments"] == unrelated["arguments"]
    manifest, _verifier = verify_bundle(write_bundle(tmp_path), since=earlier)
    assert (
        manifest.counts.erased
        == verify_log().aggregator.counts.erased
        == Event.objects.filter(body=None, salt=None).count()
    )
    assert manifest.counts.erased > 10
    first = export_rows("proposals.csv")[0]
    assert [first[name] for name in ("state", "amount", "approvers", "erased")] == ["succeeded", "8000", "mei", "true"]
    assert export_rows("evals.jsonl") == []
    for page in (
        "audit/",
        f"audit/proposals/{paid['id']}/",
        f"proposals/{paid['id']}/",
        f"proposals/{question['id']}/",
    ):
        assert api.create_admin_client("ada").get(f"/admin/{page}").status_code == 200


def test_erased_proposal_still_blocks_replays_and_flags_duplicates(api):
    claim = {"employee": "Li Si", "invoice": "INV-A"}
    paid = api.pay(100, claim=claim, key="first")
    erase_by_request(paid)
    replay = api.propose(100, claim=claim, key="first", claimant="again", expect=200)
    assert (replay["state"], replay["arguments"]) == ("succeeded", {})
    api.claim(paid, "again", expect=409)
    api.post_operation("expense-bot", "rollback", paid, expect=409)
    assert api.propose(100, claim=claim)["state"] == "pending"
    assert erase_by_request(paid) == []
    assert api.get_event_names(paid).count("erased") == 1


def test_erasure_is_rejected_for_an_open_or_unknown_proposal(api):
    closed, still_open = api.pay(), api.propose()
    with pytest.raises(ConflictError, match="not closed"):
        erase_by_request(closed, still_open)
    with pytest.raises(CommandError, match="no proposal with the id “oops”"):
        call_command("erase", closed["id"], "oops", reason="On request")
    with pytest.raises(CommandError, match="Say why"):
        call_command("erase", closed["id"], reason=" ")
    api.send_request("expense-bot", "POST", f"proposals/{closed['id']}/rollback", {})
    with pytest.raises(ConflictError, match="not closed"):
        erase_by_request(closed)
    assert get_erased_flags(api, closed) == [False]


@pytest.mark.django_db(transaction=True)
def test_erasure_yields_to_a_concurrent_compensation_receipt(api, monkeypatch):
    if connection.vendor == "sqlite":
        pytest.skip("SQLite has one writer at a time, so it cannot deadlock.")
    paid = api.pay()
    compensation = api.claim(api.decide(api.post_operation("mei", "rollback", paid), "omar"))
    complete_rollback, holds_compensation, erasure_attempted = (
        rollback.complete_rollback,
        threading.Event(),
        threading.Event(),
    )

    def pause_before_locking_the_original(*arguments):
        holds_compensation.set()
        assert erasure_attempted.wait(20)
        complete_rollback(*arguments)

    def try_to_erase():
        holds_compensation.wait()
        with pytest.raises(ConflictError, match="being changed"):
            erase_by_request(paid)
        erasure_attempted.set()

    monkeypatch.setattr(rollback, "complete_rollback", pause_before_locking_the_original)
    run_concurrently([lambda: api.file_receipt(compensation), try_to_erase])
    assert len(erase_by_request(paid)) == 2


def test_hold_on_a_non_proposal_id_is_rejected(api):
    with pytest.raises(InvalidInputError, match="Nothing in the log"):
        place_hold(actor=AUDITOR, scope="proposal", target=str(upload_attachment(api).id), reason="Matter 12")


def test_shared_attachment_is_erased_with_its_last_proposal(api):
    attachment = upload_attachment(api)
    first, second = (api.pay(attachments=[str(attachment.id)]) for _ in range(2))
    erase_by_request(first)
    assert Attachment.objects.get().file.read() == SECRET.encode()
    erase_by_request(second)
    assert not Attachment.objects.exists()


def test_bundle_of_an_earlier_period_extends_to_the_erasure_event(api, time_machine, tmp_path):
    time_machine.move_to("2090-01-10T12:00:00Z")
    paid = api.pay()
    write_bundle(tmp_path)
    time_machine.move_to("2090-03-10T12:00:00Z")
    api.pay()
    erase_by_request(paid)
    manifest, _verifier = verify_bundle(write_bundle(tmp_path, **{"from": "2090-01-01", "to": "2090-01-31"}))
    assert (manifest.counts.erased, manifest.counts.proposals) == (3, 1)


def test_retention_erases_only_proposals_closed_for_the_period(api, time_machine, monkeypatch):
    monkeypatch.setattr(erasure, "BATCH_SIZE", 2)
    compensated = [api.pay() for _ in range(2)]
    for proposal in compensated:  # Their compensations stay open, and fill the first batch.
        api.send_request("expense-bot", "POST", f"proposals/{proposal['id']}/rollback", {})
    old, unknown = [api.pay() for _ in range(3)], api.file_receipt(api.claim(api.propose(1)), "unknown")
    other = api.decide(api.propose(action="other", arguments={}), type="reject")
    time_machine.move_to(timezone.now() + timedelta(days=31))
    recent = api.pay()
    assert erase_expired_proposals() == 0
    api.update_action(retain_for="30d")
    assert (erase_expired_proposals(), erase_expired_proposals()) == (3, 0)
    assert get_erased_flags(api, *old) == [True] * 3
    assert not any(get_erased_flags(api, *compensated, unknown, other, recent))


@pytest.mark.parametrize("scope", ["proposal", "action", "agent", "everything"])
def test_legal_hold_blocks_erasure_until_lifted(api, time_machine, scope):
    api.update_action(retain_for="1d")
    paid = api.pay()
    target = {"proposal": paid["url"], "action": "pay_expense", "agent": "expense-bot"}.get(scope, "")
    hold = place_hold(actor=AUDITOR, scope=scope, target=target, reason="Matter 12")
    time_machine.move_to(timezone.now() + timedelta(days=2))
    assert erase_expired_proposals() == 0
    assert "legal hold" not in api.create_admin_client("mei").get(f"/admin/proposals/{paid['id']}/").text
    with pytest.raises(ConflictError, match="Matter 12"):
        erase_by_request(paid)
    lift_hold(actor=AUDITOR, hold_id=hold.id, reason="Settled")
    assert erase_expired_proposals() == 1
    assert Event.objects.filter(name__in=["hold.placed", "hold.lifted"], actor="ada").count() == 2
    assert export_rows("proposals.csv")[0]["state"] == "succeeded"


def test_hold_on_an_unknown_name_is_rejected(api):
    api.pay()
    with pytest.raises(InvalidInputError, match="Check the spelling"):
        place_hold(actor=AUDITOR, scope="action", target="pay_expenses", reason="Matter 12")


def test_orphaned_upload_is_erased_after_a_week(api, time_machine):
    orphaned, attached = upload_attachment(api), upload_attachment(api, "kept.pdf")
    api.propose(attachments=[str(attached.id)])
    time_machine.move_to(timezone.now() + timedelta(days=6))
    erase_expired_proposals()
    assert Attachment.objects.count() == 2
    time_machine.move_to(timezone.now() + timedelta(days=2))
    assert "Upload it" in api.propose(attachments=[str(orphaned.id)], expect=422)["detail"]
    recent = upload_attachment(api, "recent.pdf")
    erase_expired_proposals()
    erase_expired_proposals()
    assert set(Attachment.objects.all()) == {attached, recent}
    assert not orphaned.file.storage.exists(orphaned.file.name)
    assert api.get_event_names({"id": str(orphaned.id)}) == ["attachment.stored", "attachment.erased"]
    api.propose(attachments=[str(attached.id), str(recent.id)])


@pytest.mark.parametrize(("scope", "target"), [("agent", "expense-bot"), ("everything", "")])
def test_legal_hold_protects_an_orphaned_upload(api, time_machine, scope, target):
    upload_attachment(api)
    hold = place_hold(actor=AUDITOR, scope=scope, target=target, reason="Matter 12")
    time_machine.move_to(timezone.now() + timedelta(days=8))
    erase_expired_proposals()
    assert Attachment.objects.get().file.read() == SECRET.encode()
    lift_hold(actor=AUDITOR, hold_id=hold.id, reason="Settled")
    erase_expired_proposals()
    assert not Attachment.objects.exists()
