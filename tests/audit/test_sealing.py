import multiprocessing
import threading
from io import StringIO

import pytest
from django.core.management import CommandError, call_command
from django.db import IntegrityError, connection, connections, transaction

from audit.chain import sealing, signing
from audit.chain.key_rotation import rotate_signing_key
from audit.chain.sealing import has_unsealed_events, seal_events
from audit.chain.verification import verify_log
from audit.models import Checkpoint, Event
from common.exceptions import ConflictError, UnavailableError
from sayso.verify import VerificationError, verify_bundle
from tests.support.export_files import (
    AUDITOR,
    parse_json_lines,
    read_zip_members,
    record_events,
    run_export,
    write_bundle,
)
from tests.support.triggers import disable_triggers

pytestmark = pytest.mark.django_db


def test_sealing_assigns_gapless_seq_across_batches(monkeypatch):
    monkeypatch.setattr(sealing, "BATCH_SIZE", 4)
    record_events(5)
    with pytest.raises(ZeroDivisionError), transaction.atomic():
        record_events(9)
        raise ZeroDivisionError
    record_events(5, body={"large": "差" * 20_000})
    assert has_unsealed_events()
    assert (seal_events(), seal_events(), has_unsealed_events()) == (10, 0, False)
    assert list(Event.objects.order_by("id").values_list("seq", flat=True)) == list(range(1, 11))
    assert verify_log().aggregator.counts.events == 10


def test_event_with_zero_microseconds_is_sealed(time_machine, tmp_path):
    time_machine.move_to("2027-01-03T10:00:00Z", tick=False)
    record_events()
    verify_bundle(path := write_bundle(tmp_path, **{"from": "2027-01-03", "to": "2027-01-03"}))
    assert parse_json_lines(read_zip_members(path)["events.jsonl"])[0]["at"] == "2027-01-03T10:00:00.000000Z"


@pytest.mark.django_db(transaction=True)
def test_late_commit_with_a_lower_id_is_sealed():
    if connection.vendor == "sqlite":
        pytest.skip("SQLite has one writer at a time, so ids commit in order.")
    recorded, may_commit = threading.Event(), threading.Event()

    def record_and_commit_late():
        with transaction.atomic():
            record_events(subject="slow")
            recorded.set()
            may_commit.wait()
        connection.close()

    (thread := threading.Thread(target=record_and_commit_late)).start()
    recorded.wait()
    record_events(subject="quick")
    first_count = seal_events()
    may_commit.set()
    thread.join()
    assert (first_count, seal_events()) == (1, 1)
    assert list(Event.objects.order_by("id").values_list("subject", "seq")) == [("slow", 2), ("quick", 1)]
    verify_log()


def write_and_seal(barrier):
    barrier.wait()
    for _ in range(10):
        record_events(2)
        seal_events()


@pytest.mark.django_db(transaction=True)
def test_concurrent_sealers_build_one_verifiable_chain():
    connections.close_all()
    fork_context = multiprocessing.get_context("fork")
    barrier = fork_context.Barrier(8)
    writers = [fork_context.Process(target=write_and_seal, args=[barrier]) for _ in range(8)]
    for writer in writers:
        writer.start()
    for writer in writers:
        writer.join()
    assert [writer.exitcode for writer in writers] == [0] * 8
    assert verify_log().aggregator.counts.events == 160
    with disable_triggers():
        Event.objects.filter(seq=77).update(actor="someone else")
    with pytest.raises(VerificationError, match="Event 77 was altered"):
        verify_log()


@pytest.mark.parametrize(
    "statement",
    [
        "UPDATE audit_event SET actor = 'x' WHERE seq = 1",
        "UPDATE audit_event SET amount = '1' WHERE seq IS NULL",
        "UPDATE audit_event SET body = '{}' WHERE seq = 1",
        "UPDATE audit_event SET body = '{}' WHERE seq IS NULL",
        "UPDATE audit_event SET body = '{}', seq = 9 WHERE seq IS NULL",
        "UPDATE audit_event SET body = NULL, salt = NULL WHERE seq = 1",
        "UPDATE audit_event SET seq = NULL WHERE seq = 1",
        "UPDATE audit_event SET link = 'x' WHERE seq = 1",
        "UPDATE audit_checkpoint SET link = 'x'",
        "DELETE FROM audit_event WHERE seq = 1",
        "DELETE FROM audit_checkpoint",
        {"sqlite": "REPLACE INTO audit_event SELECT * FROM audit_event", "postgresql": "TRUNCATE audit_event"},
    ],
)
def test_triggers_reject_changes_to_the_log(statement):
    record_events()
    seal_events()
    record_events()
    with pytest.raises(IntegrityError, match="append-only"), transaction.atomic(), connection.cursor() as cursor:
        cursor.execute(statement[connection.vendor] if isinstance(statement, dict) else statement)


def test_bundle_verifies_with_either_key_after_rotation(tmp_path):
    record_events(3)
    earlier, old_key, old_secret = (
        write_bundle(tmp_path, "earlier.zip"),
        signing.get_public_key(),
        signing.get_signing_key().secret,
    )
    call_command("signing_key", "--rotate", stdout=(stdout := StringIO()))
    new_key = stdout.getvalue().strip()
    record_events(3)
    later = write_bundle(tmp_path)
    assert new_key != old_key
    assert old_secret not in signing.get_key_file().read_text()
    assert signing.get_key_file().stat().st_mode & 0o077 == 0
    for trusted_key in (old_key, new_key, ""):
        assert verify_bundle(later, public_key=trusted_key, since=earlier)[0].key == new_key
    verify_log()


def test_retired_key_cannot_sign_later_events():
    record_events()
    retired = signing.get_signing_key()
    rotate_signing_key(actor=AUDITOR)
    record_events()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(signing, "get_signing_key", lambda: retired)
        seal_events()
    with pytest.raises(VerificationError, match="not signed by the log's key"):
        verify_log()


def test_missing_key_blocks_sealing_and_exports_until_declared_lost(tmp_path):
    record_events()
    seal_events()
    old_key = signing.get_public_key()
    with pytest.raises(CommandError, match="not lost"):
        call_command("signing_key", "--rotate", "--lost")
    signing.get_key_file().write_text("another secret")
    record_events()
    for operation in (seal_events, lambda: run_export("decisions.csv"), lambda: rotate_signing_key(actor=AUDITOR)):
        with pytest.raises(UnavailableError, match="--rotate --lost"):
            operation()
    new_key = rotate_signing_key(actor=AUDITOR, lost=True)
    verify_bundle(path := write_bundle(tmp_path), public_key=new_key)
    with pytest.raises(VerificationError, match="without the consent of the old one"):
        verify_bundle(path, public_key=old_key)


def test_environment_key_is_rotated_through_a_two_key_list(monkeypatch):
    monkeypatch.setenv("SAYSO_SIGNING_KEY", "first secret")
    record_events()
    with pytest.raises(ConflictError, match="OLD,NEW"):
        rotate_signing_key(actor=AUDITOR)
    monkeypatch.setenv("SAYSO_SIGNING_KEY", "first secret, second secret")
    new_key = rotate_signing_key(actor=AUDITOR)
    monkeypatch.setenv("SAYSO_SIGNING_KEY", "second secret")
    record_events()
    seal_events()
    assert Checkpoint.objects.order_by("last").last().key == new_key
    verify_log()
